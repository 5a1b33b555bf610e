"""Convolution and its two transposes. Each of the three has the other two as its VJP.

They are channels-last: `x` is `[batch, *spatial, channels]` and `weight` is `[*window, channels / groups, filters]`.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from oarlock.core import primitives as P
from oarlock.core.primitive import in_single_precision, primitive
from oarlock.core.primitives.contractions import contract, labelled_sizes, matmul, multiply_add, swap_last
from oarlock.core.primitives.rules import FLOAT, shared_dtype
from oarlock.core.primitives.windows import overlap_add, window_count, windows
from oarlock.core.shapes import expect_at_least, expect_equal
from oarlock.core.tensor import Array, Tensor
from oarlock.ir import Dim, Kind, Shape, TensorType, sizes

_MOST_UNROLLED_TAPS = 25
COST_OF_AN_ELEMENT = 10
"""Of moving it to or from memory, in multiply-adds."""
_TYPICAL_LANES = 16


class Geometry(NamedTuple):
    """A convolution's attributes. `padding` has a (before, after) pair for each spatial axis."""

    strides: tuple[int, ...]
    padding: tuple[tuple[Any, Any], ...]
    dilations: tuple[int, ...]
    groups: int

    def output_sizes(self, spatial: Sequence[Dim], window: Sequence[Dim]) -> Shape:
        padded = [before + size + after for size, (before, after) in zip(spatial, self.padding, strict=True)]
        return tuple(map(window_count, padded, window, self.strides, self.dilations))

    def labels(self) -> tuple[str, str, str]:
        """Einsum labels of the grouped windows, weight and output."""
        positions, taps = "pqr"[: len(self.strides)], "uvw"[: len(self.strides)]
        return f"n{positions}{taps}gc", f"{taps}cgo", f"n{positions}go"

    def grouped(self, shape: Sequence[Dim]) -> Any:
        return (*shape[:-1], self.groups, shape[-1] // self.groups)

    def windows_of(self, x: Tensor, window: Shape) -> Tensor:
        padded = P.pad(x, [(0, 0), *self.padding, (0, 0)])
        seen = windows(padded, window=window, strides=self.strides, dilations=self.dilations)
        return P.reshape(seen, shape=self.grouped(seen.ir_type.shape))

    def window_array(self, x: Array, window: tuple[int, ...]) -> Array:
        padded = np.pad(x, [(0, 0), *self.padding, (0, 0)])
        seen: Array = windows.reference(padded, window=window, strides=self.strides, dilations=self.dilations)
        return seen.reshape(self.grouped(seen.shape))


def _convolution_type(x: TensorType, weight: TensorType, **attrs: Any) -> TensorType:
    geometry = Geometry(**attrs)
    if not x.ndim == weight.ndim == len(geometry.strides) + 2:
        raise ValueError(f"the input and the weight must both have {len(geometry.strides) + 2} dimensions")
    if geometry.groups < 1 or min(*geometry.strides, *geometry.dilations) < 1:
        raise ValueError("groups, strides and dilations must be positive")
    channels = weight.shape[-2] * geometry.groups
    expect_equal(x.shape[-1], channels, f"the input has {x.shape[-1]} channels but the weight takes {channels}")
    expect_equal(weight.shape[-1] % geometry.groups, 0, f"the filters do not divide into {geometry.groups} groups")
    counts = geometry.output_sizes(x.shape[1:-1], weight.shape[:-2])
    for count in counts:
        expect_at_least(count, 1, f"a kernel of {list(weight.shape[:-2])} does not fit in {list(x.shape[1:-1])}")
    return TensorType(shared_dtype([x, weight], FLOAT), (x.shape[0], *counts, weight.shape[-1]))


def _contracted(x: Tensor, y: Tensor, x_axes: str, y_axes: str, out_axes: str) -> Tensor:
    size_of = labelled_sizes(x.ir_type, y.ir_type, x_axes, y_axes)
    if size_of["g"] == 1 or size_of["c"] != 1 or size_of["o"] != 1:
        return contract(x, y, x_axes=x_axes, y_axes=y_axes, out_axes=out_axes)
    # Depthwise: no operand is reused across channels, so a plain loop over them beats a register tile.
    every = max(x_axes, y_axes, key=len) + "o"

    def spread(tensor: Tensor, axes: str) -> Tensor:
        ordered = P.transpose(tensor, perm=tuple(axes.index(label) for label in every if label in axes))
        return P.reshape(ordered, shape=tuple(size_of[label] if label in axes else 1 for label in every))

    summed = tuple(axis for axis, label in enumerate(every) if label not in out_axes)
    x, y = spread(x, x_axes), spread(y, y_axes)
    taps: list[Any] = [size_of[every[axis]] for axis in summed]
    if sizes.symbols_of(tuple(taps)) or math.prod(taps) > _MOST_UNROLLED_TAPS:
        total = P.reduce_sum(x * y, axes=summed)
    else:  # written out, the sum is elementwise, and so fuses with what follows
        pairs = ((_at(x, summed, tap), _at(y, summed, tap)) for tap in itertools.product(*map(range, taps)))
        total = P.multiply(*next(pairs))
        for pair in pairs:
            total = multiply_add(*pair, total)
    return P.reshape(total, shape=tuple(size_of[label] for label in out_axes))


def _at(x: Tensor, axes: Sequence[int], position: Sequence[int]) -> Tensor:
    starts = dict(zip(axes, position))
    shape = tuple(1 if axis in starts else size for axis, size in enumerate(x.ir_type.shape))
    return P.strided_slice(x, starts=tuple(starts.get(a, 0) for a in range(x.ndim)), shape=shape, steps=(1,) * x.ndim)


def _merge_groups(x: Tensor) -> Tensor:
    *leading, groups, each = x.ir_type.shape
    return P.reshape(x, shape=(*leading, groups * each))


def _lower_convolution(x: Tensor, weight: Tensor, **attrs: Any) -> Tensor:
    geometry, shape = Geometry(**attrs), weight.ir_type.shape
    is_depthwise = geometry.groups > 1 and shape[-2:] == (1, geometry.groups)
    if is_depthwise and _covers_first_axis(geometry, x.ir_type.shape[1], shape[0]):
        return _lower_over_short_axis(x, weight, geometry)
    grouped = P.reshape(weight, shape=geometry.grouped(shape))
    return _merge_groups(_contracted(geometry.windows_of(x, shape[:-2]), grouped, *geometry.labels()))


def _covers_first_axis(geometry: Geometry, size: Dim, window: Dim) -> bool:
    """Whether the window is longer than the axis, and has all of it in view wherever it stands."""
    (before, after), stride = geometry.padding[0], geometry.strides[0]
    if sizes.symbols_of((size, window, before, after)) or geometry.dilations[0] != 1:
        return False
    size, window = sizes.estimate(size), sizes.estimate(window)
    last_start = (before + size + after - window) // stride * stride
    return bool(0 < size < window and last_start <= before <= window - size)


def _lower_over_short_axis(x: Tensor, weight: Tensor, geometry: Geometry) -> Tensor:
    """The input slides along the weight instead, so that no tap is spent on that axis's padding."""
    (_, size, *_), (window, *others) = x.ir_type.shape, weight.ir_type.shape
    (before, after), stride = geometry.padding[0], geometry.strides[0]
    count = window_count(before + size + after, window, stride, 1)
    seen = geometry._replace(padding=((0, 0), *geometry.padding[1:])).windows_of(x, (size, *others[:-2]))
    seen = P.broadcast(seen, shape=(seen.ir_type.shape[0], count, *seen.ir_type.shape[2:]))
    reach = (count - 1) * stride
    rows = P.reshape(P.narrow(weight, 0, before - reach, reach + size), shape=(1, reach + size, sizes.product(others)))
    taps = P.flip(windows(rows, window=(size,), strides=(stride,), dilations=(1,)), (1,))
    taps = P.reshape(taps, shape=geometry.grouped((count, size, *others)))
    seen_axes, weight_axes, out_axes = geometry.labels()
    return _merge_groups(_contracted(seen, taps, seen_axes, "p" + weight_axes, out_axes))


def _attrs(strides: Any, padding: Any, dilations: Any, groups: int) -> dict[str, Any]:
    return Geometry(strides, padding, dilations, groups)._asdict()


def _always(*types: TensorType, **attrs: Any) -> bool:
    return True


@primitive(
    Kind.CONTRACTION,
    _convolution_type,
    {
        "x": lambda grad, x_type, weight, strides, padding, dilations, groups: convolution_transposed(
            grad, weight, spatial=x_type.shape[1:-1], **_attrs(strides, padding, dilations, groups)
        ),
        "weight": lambda grad, x, weight_type, strides, padding, dilations, groups: convolution_weight(
            x, grad, window=weight_type.shape[:-2], **_attrs(strides, padding, dilations, groups)
        ),
    },
    lowering=_lower_convolution,
    scaled_weight=lambda weight, factor, *, groups: P.multiply(weight, factor),
    prefers_native=_always,
    weights=(0, 1),
)
@in_single_precision
def convolution(x: Array, weight: Array, **attrs: Any) -> Any:
    """Cross-correlation, with the attributes of `Geometry`."""
    geometry = Geometry(**attrs)
    seen, grouped = geometry.window_array(x, weight.shape[:-2]), weight.reshape(geometry.grouped(weight.shape))
    out = np.einsum("{},{}->{}".format(*geometry.labels()), seen, grouped, optimize=True)
    return out.reshape(*out.shape[:-2], weight.shape[-1])


def _transposed_type(y: TensorType, weight: TensorType, *, spatial: Shape, **attrs: Any) -> TensorType:
    if y.ndim != weight.ndim:
        raise ValueError(f"the input and the weight must both have {len(spatial) + 2} dimensions")
    x = y.with_shape((y.shape[0], *spatial, weight.shape[-2] * attrs["groups"]))
    wanted = _convolution_type(x, weight, **attrs).shape
    for a, b in zip(y.shape, wanted):
        expect_equal(a, b, f"an output of {list(spatial)} needs an input of shape {list(wanted)}, channels last")
    return x


class _Phase(NamedTuple):
    """Along one axis: the positions `offset, offset + stride, ...` of a transposed convolution's result.

    Only some taps reach them, so they are a plain convolution of the operand with those taps, reversed.
    """

    offset: int
    length: Dim
    last_tap: int
    taps: int
    tap_step: int
    first_source: int
    dilation: int

    @property
    def source_count(self) -> Dim:
        return self.length + (self.taps - 1) * self.dilation


def _phases(size: Dim, window: int, stride: int, before: int, dilation: int) -> list[_Phase]:
    phases = []
    for offset in range(stride):
        taps = [tap for tap in range(window) if (offset + before - tap * dilation) % stride == 0]
        count = sizes.ceildiv(size - offset, stride)
        if taps and count != 0:
            step = taps[1] - taps[0] if len(taps) > 1 else stride
            first = (offset + before - taps[-1] * dilation) // stride
            phases.append(_Phase(offset, count, taps[-1], len(taps), step, first, step * dilation // stride))
    return phases


def _lower_transposed(y: Tensor, weight: Tensor, *, spatial: Shape, **attrs: Any) -> Tensor:
    """One plain convolution for each phase. With stride 2 and 3 taps, taps 0 and 2 are one, and tap 1 another."""
    geometry, shape, rank = Geometry(**attrs), weight.ir_type.shape, len(spatial)
    has_symbolic_taps = sizes.symbols_of((shape[:-2], geometry.padding))
    if has_symbolic_taps or _overlap_is_cheaper(y.ir_type.shape, shape, spatial, geometry):
        return _lower_transposed_by_overlap(y, weight, spatial, geometry)
    befores = [before for before, _ in geometry.padding]
    window = cast("tuple[int, ...]", shape[:-2])
    by_axis = list(map(_phases, spatial, window, geometry.strides, befores, geometry.dilations))
    out = P.zeros_of(_transposed_type(y.ir_type, weight.ir_type, spatial=spatial, **attrs))
    widths: list[tuple[Any, Any]] = []
    for phases, size in zip(by_axis, y.ir_type.shape[1:]):
        after: Dim = 0
        for phase in phases:
            after = sizes.maximum(after, phase.first_source + phase.source_count - size)
        widths.append((max([0, *(-phase.first_source for phase in phases)]), after))
    padded = P.pad(y, [(0, 0), *widths, (0, 0)])
    seen_axes, weight_axes, out_axes = geometry.labels()
    for phase_set in itertools.product(*by_axis):
        source, taps = padded, weight
        for axis, phase in enumerate(phase_set):
            source = P.narrow(source, axis + 1, widths[axis][0] + phase.first_source, phase.source_count)
            taps = P.narrow(taps, axis, phase.last_tap, phase.taps, -phase.tap_step)
        plain = Geometry((1,) * rank, ((0, 0),) * rank, tuple(phase.dilation for phase in phase_set), geometry.groups)
        seen = plain.windows_of(source, taps.ir_type.shape[:-2])
        taps = P.reshape(taps, shape=geometry.grouped(taps.ir_type.shape))
        part = _merge_groups(_contracted(seen, taps, seen_axes, weight_axes[:-3] + "ogc", out_axes))
        if set(geometry.strides) == {1}:
            return part
        starts = (0, *(phase.offset for phase in phase_set), 0)
        out = P.update_slice(out, part, starts=starts, steps=(1, *geometry.strides, 1))
    return out


def _overlap_is_cheaper(y: Shape, weight: Shape, spatial: Shape, geometry: Geometry) -> bool:
    """Phases also multiply the padding, and fill their vectors with channels alone. Overlapping goes through memory."""
    *window, channels, filters = map(sizes.estimate, weight)
    if geometry.groups != 1:
        return False
    if tuple(window) == geometry.strides and set(geometry.dilations) == {1}:  # nothing overlaps, so nothing is added
        return True

    def in_vectors(count: int) -> int:
        return -(-count // _TYPICAL_LANES) * _TYPICAL_LANES

    taps, sources, targets = (math.prod(map(sizes.estimate, axes)) for axes in (window, y[1:-1], spatial))
    by_phases = targets * taps * filters * in_vectors(channels) // math.prod(geometry.strides)
    return sources * in_vectors(taps * channels) * (filters + 3 * COST_OF_AN_ELEMENT) < by_phases


def _scaled_transposed_weight(weight: Tensor, factor: Tensor, *, groups: int) -> Tensor:
    """The result's channels are spread over two of its axes: the group is the outer part of the last."""
    *window, channels, filters = shape = weight.ir_type.shape
    grouped = P.reshape(weight, shape=(*window, channels, groups, filters // groups))
    spread = P.transpose(P.reshape(factor, shape=(groups, channels, 1)), perm=(1, 0, 2))
    return P.reshape(P.multiply(grouped, spread), shape=shape)


def _lower_transposed_by_overlap(y: Tensor, weight: Tensor, spatial: Shape, geometry: Geometry) -> Tensor:
    (*positions, filters), shape = y.ir_type.shape, weight.ir_type.shape
    if geometry.groups == 1:  # one product, whose columns are a whole window
        rows = P.reshape(y, shape=(sizes.product(positions), filters))
        columns = swap_last(P.reshape(weight, shape=(sizes.product(shape[:-1]), filters)))
        spread = P.reshape(matmul(rows, columns), shape=(*positions, *shape[:-1]))
    else:
        seen_axes, weight_axes, out_axes = geometry.labels()
        y, weight = (P.reshape(tensor, shape=geometry.grouped(tensor.ir_type.shape)) for tensor in (y, weight))
        spread = _merge_groups(contract(y, weight, x_axes=out_axes, y_axes=weight_axes, out_axes=seen_axes))
    padded = tuple(before + size + after for size, (before, after) in zip(spatial, geometry.padding))
    out = overlap_add(spread, spatial=padded, strides=geometry.strides, dilations=geometry.dilations)
    for axis, (size, (before, _)) in enumerate(zip(spatial, geometry.padding)):
        out = P.narrow(out, axis + 1, before, size)
    return out


@primitive(
    Kind.CONTRACTION,
    _transposed_type,
    {
        "y": lambda grad, weight, strides, padding, dilations, groups: convolution(
            grad, weight, **_attrs(strides, padding, dilations, groups)
        ),
        "weight": lambda grad, y, weight_type, strides, padding, dilations, groups: convolution_weight(
            grad, y, window=weight_type.shape[:-2], **_attrs(strides, padding, dilations, groups)
        ),
    },
    lowering=_lower_transposed,
    scaled_weight=_scaled_transposed_weight,
    prefers_native=_always,
    weights=(0, 1),
)
@in_single_precision
def convolution_transposed(y: Array, weight: Array, *, spatial: tuple[int, ...], **attrs: Any) -> Any:
    """The gradient that `y` gives the input, of size `spatial`, of the convolution with these attributes."""
    geometry = Geometry(**attrs)
    seen_axes, weight_axes, out_axes = geometry.labels()
    operands = [array.reshape(geometry.grouped(array.shape)) for array in (y, weight)]
    spread = np.einsum(f"{out_axes},{weight_axes}->{seen_axes}", *operands, optimize=True)
    spread = spread.reshape(*spread.shape[:-2], weight.shape[-2] * geometry.groups)
    padded = tuple(before + size + after for size, (before, after) in zip(spatial, geometry.padding))
    out = overlap_add.reference(spread, spatial=padded, strides=geometry.strides, dilations=geometry.dilations)
    return out[(slice(None), *[slice(before, before + size) for size, (before, _) in zip(spatial, geometry.padding)])]


def _weight_type(x: TensorType, y: TensorType, *, window: Shape, **attrs: Any) -> TensorType:
    weight = x.with_shape((*window, x.shape[-1] // attrs["groups"], y.shape[-1]))
    _transposed_type(y, weight, spatial=x.shape[1:-1], **attrs)
    return weight


def _lower_weight(x: Tensor, y: Tensor, *, window: Shape, **attrs: Any) -> Tensor:
    geometry = Geometry(**attrs)
    seen_axes, weight_axes, out_axes = geometry.labels()
    grouped = P.reshape(y, shape=geometry.grouped(y.ir_type.shape))
    return _merge_groups(_contracted(geometry.windows_of(x, window), grouped, seen_axes, out_axes, weight_axes))


@primitive(
    Kind.CONTRACTION,
    _weight_type,
    {
        "x": lambda grad, x_type, y, strides, padding, dilations, groups: convolution_transposed(
            y, grad, spatial=x_type.shape[1:-1], **_attrs(strides, padding, dilations, groups)
        ),
        "y": lambda grad, x, strides, padding, dilations, groups: convolution(
            x, grad, **_attrs(strides, padding, dilations, groups)
        ),
    },
    lowering=_lower_weight,
    prefers_native=_always,
    weights=(0, 1),
)
@in_single_precision
def convolution_weight(x: Array, y: Array, *, window: tuple[int, ...], **attrs: Any) -> Any:
    """The gradient that `y` gives the weight of the convolution of `x` with these attributes."""
    geometry = Geometry(**attrs)
    seen_axes, weight_axes, out_axes = geometry.labels()
    operands = geometry.window_array(x, window), y.reshape(geometry.grouped(y.shape))
    out = np.einsum(f"{seen_axes},{out_axes}->{weight_axes}", *operands, optimize=True)
    return out.reshape(*out.shape[:-2], y.shape[-1])
