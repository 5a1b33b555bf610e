"""Spellings of the composites that are operations of Paddle's too. Each declines what Paddle's cannot do exactly.

`interpolate` has no export rule on purpose: the predictor of Paddle 3.3 fails on its own resizing operations unless
oneDNN is turned off.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any

from oarlock.core import primitives as P
from oarlock.core.symbolic import wrap_size
from oarlock.formats.program import Float64, Int64
from oarlock.interop.export.builder import StoredValue, is_literal, wide_ints
from oarlock.interop.export.exporter import Exporter, export_rule
from oarlock.ir import Dim, Shape, TensorType, dtypes, sizes

Steps = tuple[int, ...]
Padding = tuple[tuple[Any, Any], ...]
Emit = Callable[[StoredValue, TensorType], StoredValue]


@export_rule("relu6 hardswish silu gelu hardsigmoid")
def _activation(out: Exporter, x: StoredValue, **attrs: Any) -> StoredValue | None:
    if out.op.name == "hardsigmoid" and x.dtype is dtypes.float64:  # its attributes are single precision
        return None
    return out.emit(out.op.name, [x], out.type, **attrs)


@export_rule("leaky_relu")
def _leaky_relu(out: Exporter, x: StoredValue, *, negative_slope: float) -> StoredValue:
    return out.emit("leaky_relu", [x], out.type, negative_slope=Float64(negative_slope))


@export_rule("softmax")  # not log_softmax, which Paddle cuts off at -64
def _softmax(out: Exporter, x: StoredValue, *, axis: int) -> StoredValue | None:
    return out.emit("softmax", [x], out.type, axis=axis) if x.ndim and 0 not in x.shape else None


@export_rule("linear")
def _linear(out: Exporter, x: StoredValue, weight: StoredValue, bias: StoredValue | None = None) -> StoredValue | None:
    if weight.ndim != 2 or (bias and (bias.shape != weight.shape[1:] or bias.dtype is not x.dtype)):
        return None
    product = out.emit("matmul", [x, weight], out.type, transpose_x=False, transpose_y=False)
    return out.emit("add", [product, bias], out.type) if bias else product


@export_rule("embedding")
def _embedding(out: Exporter, ids: StoredValue, weight: StoredValue, *, padding_idx: int | None) -> StoredValue | None:
    if not weight.dtype.is_floating_point or not ids.ndim or not is_literal(padding_idx):
        return None
    padding = Int64(-1 if padding_idx is None else padding_idx)
    return out.emit("embedding", [ids, weight], out.type, padding_idx=padding, sparse=False)


@export_rule("grid_sample")
def _grid_sample(out: Exporter, x: StoredValue, grid: StoredValue, **attrs: str | bool) -> StoredValue | None:
    if attrs["mode"] != "bilinear" or grid.dtype is not x.dtype:
        return None
    return out.emit("grid_sample", [x, grid], out.type, **attrs)


def _layout(rank: int) -> str:
    return "NCDHW" if rank == 3 else "NCHW"


def _paddings(padding: Padding) -> list[int]:
    is_even = all(before == after for before, after in padding)
    return [before for before, _ in padding] if is_even else list(itertools.chain(*padding))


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


def _two_axes(items: tuple[Any, ...], first: Any) -> tuple[Any, ...]:
    return (first, *items) if len(items) == 1 else items


def _convolved(
    out: Exporter,
    x: StoredValue,
    weight: StoredValue,
    channels_last: bool,
    *,
    strides: Steps,
    padding: Padding,
    dilations: Steps,
    groups: int,
    output_padding: Steps | None = None,
) -> StoredValue:
    """A transposed convolution if `output_padding` is given. The weight has Paddle's layout."""
    rank = max(len(strides), 2)
    attrs: dict[str, Any] = {
        "strides": list(_two_axes(strides, 1)),
        "paddings": _paddings(_two_axes(padding, (0, 0))),
        "padding_algorithm": "EXPLICIT",
        "dilations": list(_two_axes(dilations, 1)),
        "groups": groups,
        "data_format": _layout(rank),
    }
    name, operands = f"conv{rank}d", [out.reshaped(weight, _one_row(weight.shape)) if x.ndim == 3 else weight]
    if output_padding is not None:
        name += "_transpose"
        attrs["output_padding"] = list(_two_axes(output_padding, 0)) if any(output_padding) else []
        if rank == 2:
            operands.append(out.size_vector([]))
        else:
            attrs["output_size"] = []
    elif rank == 2 and groups > 1 and weight.shape[1] == 1:
        name = "depthwise_conv2d"
    return _as_images(out, x, out.type, channels_last, lambda x, type_: out.emit(name, [x, *operands], type_, **attrs))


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
    given = x.shape[1:-1] if channels_last else x.shape[2:]
    axes = zip(spatial, given, weight.shape[2:], geometry["strides"], geometry["dilations"], geometry["padding"])
    extra = tuple(
        size - ((count - 1) * stride + dilation * (window - 1) + 1 - sum(pair))
        for size, count, window, stride, dilation, pair in axes
    )
    if not is_literal(geometry["padding"], extra):
        return None
    return _biased(
        out, _convolved(out, x, weight, channels_last, output_padding=extra, **geometry), bias, channels_last
    )


def _pooled(
    out: Exporter, x: StoredValue, type_: TensorType, kind: str, window: Steps, channels_last: bool, **options: Any
) -> StoredValue:
    rank, window = max(len(window), 2), _two_axes(window, 1)
    attrs = {
        "strides": wide_ints(_two_axes(options.get("strides", (1,) * rank), 1)),
        "paddings": wide_ints(_paddings(_two_axes(options.get("padding", ((0, 0),) * rank), (0, 0)))),
        "ceil_mode": options.get("ceil_mode", False),
        "exclusive": options.get("exclusive", True),
        "data_format": _layout(rank),
        "pooling_type": kind,
        "global_pooling": False,
        "adaptive": options.get("adaptive", False),
        "padding_algorithm": "EXPLICIT",
    }

    def pool(x: StoredValue, type_: TensorType) -> StoredValue:
        if rank == 3:
            return out.emit("pool3d", [x], type_, kernel_size=wide_ints(window), **attrs)
        return out.emit("pool2d", [x, out.size_vector(window)], type_, **attrs)

    return _as_images(out, x, type_, channels_last, pool)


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
    weight, bias = [*[out.reshaped(vector, (vector.type.numel,)) for vector in vectors], None, None][:2]
    types = [out.type, *[x.type.with_shape(x.shape[:begin_axis])] * 2]
    return out.emit_many("layer_norm", [x, weight, bias], types, epsilon=epsilon, begin_norm_axis=begin_axis)[0]


@export_rule("group_norm")
def _group_norm(
    out: Exporter, x: StoredValue, *vectors: StoredValue, groups: Any, axis: int, epsilon: float
) -> StoredValue | None:
    if not _are_vectors(x, *vectors) or len(vectors) != 2 or not is_literal(groups) or axis != 1 or x.ndim != 4:
        return None
    types = [out.type, *[x.type.with_shape((x.shape[0], groups))] * 2]
    attrs = {"epsilon": Float64(epsilon), "groups": groups, "data_format": "NCHW"}
    return out.emit_many("group_norm", [x, *vectors], types, **attrs)[0]
