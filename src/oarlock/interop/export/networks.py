"""Spellings of the composites that are operations of Paddle's too. Each declines what Paddle's cannot do exactly."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from oarlock.core import primitives as P
from oarlock.core.symbolic import wrap_size
from oarlock.interop.export.builder import StoredValue, is_literal
from oarlock.interop.export.declared import keeps_precision
from oarlock.interop.export.exporter import Exporter, export_rule
from oarlock.interop.identity import (
    convolution_description,
    description_of,
    output_padding_of,
    pooling_description,
)
from oarlock.ir import Dim, Shape, TensorType, dtypes, sizes
from oarlock.nn.functional.rnn import rnn_operands

Steps = tuple[int, ...]
Padding = tuple[tuple[Any, Any], ...]
Emit = Callable[[StoredValue, TensorType], StoredValue]


@export_rule("celu elu gelu hardsigmoid hardswish hardtanh leaky_relu logsigmoid relu6 selu silu softplus")
def _activation(out: Exporter, x: StoredValue, **attrs: Any) -> StoredValue | None:
    return out.write(out.op.name, [x], out.type, **attrs) if keeps_precision(out.op.name, x.dtype, attrs) else None


@export_rule("softmax")  # not log_softmax, which Paddle cuts off at -64
def _softmax(out: Exporter, x: StoredValue, *, axis: int) -> StoredValue | None:
    return out.emit("softmax", [x], out.type, axis=axis) if x.ndim and 0 not in x.shape else None


@export_rule("linear")
def _linear(out: Exporter, x: StoredValue, weight: StoredValue, bias: StoredValue | None = None) -> StoredValue | None:
    if weight.ndim != 2 or (bias and (bias.shape != weight.shape[1:] or bias.dtype is not x.dtype)):
        return None
    product = out.write("matmul", [x, weight], out.type)
    return out.emit("add", [product, bias], out.type) if bias else product


@export_rule("embedding")
def _embedding(out: Exporter, ids: StoredValue, weight: StoredValue, *, padding_idx: int | None) -> StoredValue | None:
    if not weight.dtype.is_floating_point or not ids.ndim or not is_literal(padding_idx):
        return None
    return out.write("embedding", [ids, weight], out.type, padding_idx=-1 if padding_idx is None else padding_idx)


@export_rule("grid_sample")
def _grid_sample(out: Exporter, x: StoredValue, grid: StoredValue, **attrs: str | bool) -> StoredValue | None:
    if attrs["mode"] != "bilinear" or grid.dtype is not x.dtype:
        return None
    return out.emit("grid_sample", [x, grid], out.type, **attrs)


def _one_row(shape: Shape) -> Shape:
    return (*shape[:2], 1, *shape[2:])


def _channels_first(out: Exporter, x: StoredValue, type_: TensorType, channels_last: bool, emit: Emit) -> StoredValue:
    """`emit(x, type_)` in the one layout that Paddle's predictor handles reliably."""
    if not channels_last:
        return emit(x, type_)
    first, *spatial, channels = type_.shape
    y = emit(out.traced(P.move_axis, x, source=-1, destination=1), type_.with_shape((first, channels, *spatial)))
    return out.traced(P.move_axis, y, source=1, destination=-1)


def _as_images(out: Exporter, x: StoredValue, type_: TensorType, channels_last: bool, emit: Emit) -> StoredValue:
    """Paddle has no 1-D windows, so a signal becomes an image of one row."""

    def on_signal(x: StoredValue, type_: TensorType) -> StoredValue:
        image = emit(out.reshaped(x, _one_row(x.shape)), type_.with_shape(_one_row(type_.shape)))
        return out.reshaped(image, type_.shape)

    return _channels_first(out, x, type_, channels_last, on_signal if x.ndim == 3 else emit)


def _convolved(out: Exporter, x: StoredValue, weight: StoredValue, channels_last: bool, **geometry: Any) -> StoredValue:
    """A transposed convolution if `output_padding` is given. The weight has Paddle's layout."""
    name, attrs = convolution_description(weight.shape, **geometry)
    weight = out.reshaped(weight, _one_row(weight.shape)) if x.ndim == 3 else weight
    return _as_images(out, x, out.type, channels_last, lambda x, type_: out.write(name, [x, weight], type_, **attrs))


def _biased(out: Exporter, y: StoredValue, bias: StoredValue | None, channels_last: bool) -> StoredValue:
    if bias is None:
        return y
    count, filters = bias.type.numel, y.shape[-1 if channels_last else 1]
    if count not in (1, filters):  # the sum would also broadcast a single channel
        check = {"relation": "==", "error": "ValueError", "problem": "the bias does not match the output channels"}
        out.traced_many(lambda: P.require_size(size=(count - 1) * (count - filters), **check))
    shape = (count,) if channels_last else (1, count, *[1] * (y.ndim - 2))
    return out.emit("add", [y, out.reshaped(bias, shape)], y.type)


@export_rule("conv")
def _conv(
    out: Exporter,
    x: StoredValue,
    weight: StoredValue,
    bias: StoredValue | None = None,
    *,
    channels_last: bool,
    **geometry: Any,
) -> StoredValue | None:
    if not is_literal(geometry["padding"]):
        return None
    return _biased(out, _convolved(out, x, weight, channels_last, **geometry), bias, channels_last)


@export_rule("convolution")
def _convolution(
    out: Exporter, x: StoredValue, weight: StoredValue, *, padding: Padding, **geometry: Any
) -> StoredValue:
    if not is_literal(padding):
        widths = [(0, 0), *padding, (0, 0)]
        x = out.traced(lambda x: P.pad(x, [(wrap_size(before), wrap_size(after)) for before, after in widths]), x)
        padding = ((0, 0),) * len(padding)
    rank = len(padding)
    filters_first = out.traced(P.transpose, weight, perm=(rank + 1, rank, *range(rank)))
    return _convolved(out, x, filters_first, True, padding=padding, **geometry)


@export_rule("conv_transpose")
def _conv_transpose(
    out: Exporter,
    x: StoredValue,
    weight: StoredValue,
    bias: StoredValue | None = None,
    *,
    channels_last: bool,
    spatial: Shape,
    **geometry: Any,
) -> StoredValue | None:
    extra = output_padding_of(out.op)
    if not is_literal(geometry["padding"], extra):
        return None
    return _biased(
        out, _convolved(out, x, weight, channels_last, output_padding=extra, **geometry), bias, channels_last
    )


def _pooled(
    out: Exporter, x: StoredValue, type_: TensorType, kind: str, window: Steps, channels_last: bool, **options: Any
) -> StoredValue:
    name, attrs = pooling_description(kind, window, **options)
    return _as_images(out, x, type_, channels_last, lambda x, type_: out.write(name, [x], type_, **attrs))


def _without_overhang(size: Dim, window: Dim, widths: tuple[Dim, Dim]) -> tuple[Dim, Dim]:
    """Paddle's pooling itself lets a lone window overhang the input, for which oarlock's is padded."""
    before, after = widths
    given = after if isinstance(after, int) else after.terms.get((), 0)
    return (before, given) if after == given + P.overhang(size, window, before, given) else widths


@export_rule("max_pool avg_pool")
def _pool(out: Exporter, x: StoredValue, *, window: Steps, channels_last: bool, **options: Any) -> StoredValue | None:
    spatial = x.shape[1:-1] if channels_last else x.shape[2:]
    options["padding"] = tuple(map(_without_overhang, spatial, window, options["padding"]))
    if not is_literal(window, *options.values()):
        return None
    return _pooled(out, x, out.type, out.op.name[:3], window, channels_last, **options)


@export_rule("adaptive_avg_pool")
def _adaptive_pool(out: Exporter, x: StoredValue, *, output_size: Any, channels_last: bool) -> StoredValue | None:
    if not is_literal(output_size):
        return None
    return _pooled(out, x, out.type, "avg", output_size, channels_last, adaptive=True)


def pooled_windows(out: Exporter, reduction: str, axes: tuple[int, ...]) -> StoredValue | None:
    """The current reduction as a pooling, if it takes the maximum or the sum of each whole window."""
    source = out.op.operands[0].produced_by(P.windows)
    if source is None or reduction not in ("max", "sum") or not out.type.dtype.is_floating_point:
        return None
    window, strides, rank = source.attrs["window"], source.attrs["strides"], len(source.attrs["window"])
    if axes != tuple(range(1 + rank, 1 + 2 * rank)) or set(source.attrs["dilations"]) != {1} or not is_literal(window):
        return None
    x, shape = out.cast(out.values[source.operands[0]], out.type.dtype), out.type.shape
    type_ = out.type.with_shape((*shape[: 1 + rank], shape[-1]))
    pooled = _pooled(out, x, type_, "max" if reduction == "max" else "avg", window, True, strides=strides)
    if reduction == "sum":
        pooled = out.traced(lambda mean: mean * math.prod(window), pooled)
    return out.reshaped(pooled, shape)


def _are_vectors(x: StoredValue, *others: StoredValue | None) -> bool:
    return all(other is None or (other.ndim == 1 and other.dtype is x.dtype) for other in others)


@export_rule("batch_norm_inference")
def _batch_norm(out: Exporter, x: StoredValue, *vectors: StoredValue, axis: int, epsilon: float) -> StoredValue | None:
    if not _are_vectors(x, *vectors) or not 2 <= x.ndim <= 5 or axis not in (1, x.ndim - 1):
        return None
    neutral = [out.full(vectors[0].shape, fill, x.dtype) for fill in (1, 0)[len(vectors) - 2 :]]
    attrs = {"is_test": True, "momentum": 0.9, "epsilon": epsilon, "data_format": "NCHW", "use_global_stats": True}

    def normalize(x: StoredValue, type_: TensorType) -> StoredValue:
        types = [type_, *[vectors[0].type] * 4, TensorType(dtypes.uint8, (sizes.fresh_symbol(),))]
        return out.emit_many("batch_norm_", [x, *vectors, *neutral], types, **attrs, trainable_statistics=False)[0]

    return _channels_first(out, x, out.type, axis != 1, normalize)


@export_rule("layer_norm")
def _layer_norm(
    out: Exporter, x: StoredValue, *vectors: StoredValue, begin_axis: int, epsilon: float
) -> StoredValue | None:
    if any(vector.dtype is not x.dtype for vector in vectors) or begin_axis < 1 or not 0 <= epsilon <= 1e-3:
        return None
    flat = [out.reshaped(vector, (vector.type.numel,)) for vector in vectors]
    types = [out.type, *[x.type.with_shape(x.shape[:begin_axis])] * 2]
    return out.write_many("layer_norm", [x, *flat], types, epsilon=epsilon, begin_norm_axis=begin_axis)[0]


@export_rule("group_norm")
def _group_norm(
    out: Exporter, x: StoredValue, *vectors: StoredValue, groups: Any, axis: int, epsilon: float
) -> StoredValue | None:
    if not _are_vectors(x, *vectors) or len(vectors) != 2 or not is_literal(groups) or axis != 1 or x.ndim != 4:
        return None
    types = [out.type, *[x.type.with_shape((x.shape[0], groups))] * 2]
    return out.write_many("group_norm", [x, *vectors], types, epsilon=epsilon, groups=groups)[0]


@export_rule("interpolate", widens_from=None)
def _interpolate(out: Exporter, x: StoredValue, *, first_axis: int, sizes: Shape, **attrs: Any) -> StoredValue | None:
    if attrs["antialias"] or x.dtype not in (dtypes.float32, dtypes.float64):
        return None
    name, described = description_of(out.op) or ("", {})
    described["data_format"], out_size = "NCHW", None
    if not described["scale"] and not is_literal(sizes):
        described |= dict.fromkeys(("out_d", "out_h", "out_w"), -1)
        out_size = out.cast(out.size_vector(sizes), dtypes.int32)
    return _channels_first(
        out, x, out.type, first_axis == 1, lambda x, type_: out.write(name, [x, out_size], type_, **described)
    )


@export_rule("unfold")
def _unfold(out: Exporter, x: StoredValue, **attrs: Any) -> StoredValue | None:
    return (
        out.write("unfold", [x], out.type, **attrs)
        if x.dtype.is_floating_point and is_literal(*attrs.values())
        else None
    )


@export_rule("rnn", widens_from=None)
def _rnn(out: Exporter, x: StoredValue, *others: StoredValue, **attrs: Any) -> list[StoredValue] | None:
    states, weights, lengths = rnn_operands(others, attrs["mode"], attrs["num_layers"] * (1 + attrs["is_bidirec"]))
    if x.dtype not in (dtypes.float32, dtypes.float64) or any(
        each.dtype is not x.dtype for each in (*states, *weights)
    ):
        return None
    scratch = out.full((0,), 0, dtypes.uint8)  # where Paddle keeps the state of its dropout
    operands = [x, list(states), list(weights), out.cast(lengths[0], dtypes.int32) if lengths else None, scratch]
    types = [out.type, scratch.type, out.types[1:], scratch.type]
    y, _, last, _ = out.write_many("rnn", operands, types, **attrs, is_test=True)
    return [y, *out.emit_many("builtin.split", [last], last.type)]
