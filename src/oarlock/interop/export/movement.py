"""Spellings of the operations that make, reshape, cut, join and index tensors."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from oarlock.core import primitives as P
from oarlock.core.primitives.rules import replaced
from oarlock.core.tensor import Array, Tensor
from oarlock.formats.program import StoredPlace
from oarlock.interop.export.builder import MOST_KERNEL_DIMENSIONS, StoredValue, is_literal
from oarlock.interop.export.exporter import Exporter, export_rule
from oarlock.ir import Dim, DType, Shape, TensorType, dtypes, sizes

_THE_END = 2**31 - 1
_FOLDS = {"multiply": "mul", "maximum": "amax", "minimum": "amin"}


@export_rule("constant")
def _constant(out: Exporter, *, value: Array) -> StoredValue:
    return out.constant(value)


@export_rule("iota")
def _iota(out: Exporter, *, size: Dim) -> StoredValue:
    return out.emit(
        "arange", [out.size(0), out.size(size), out.size(1)], out.type, dtype=dtypes.int64, place=StoredPlace(0)
    )


@export_rule("size_value")
def _size_value(out: Exporter, *, size: Dim) -> StoredValue:
    return out.reshaped(out.size(size), ())


@export_rule("define_size")
def _define_size(out: Exporter, count: StoredValue) -> StoredValue:
    out.define_size(out.type.shape[0], out.reshaped(out.traced(P.relu, count), (1,)))
    return out.full(out.type.shape, False, dtypes.bool_)


@export_rule("random_uniform random_normal")
def _random(out: Exporter, key: StoredValue, *, shape: Shape, dtype: DType) -> StoredValue | None:
    if out.op.operands[0].produced_by(P.constant) or dtype.is_half:  # a fixed seed must give oarlock's numbers
        return None
    attrs = {"seed": 0, "dtype": dtype, "place": StoredPlace(0)}
    if out.op.name == "random_normal":
        return out.emit("gaussian", [out.size_vector(shape)], out.type, mean=0.0, std=1.0, **attrs)
    bounds = [out.full((1,), bound, dtypes.float32) for bound in (0, 1)]
    return out.emit("uniform", [out.size_vector(shape), *bounds], out.type, **attrs)


def _mere_fill(out: Exporter, x: StoredValue) -> StoredValue | None:
    """The result of rearranging `x`, if it is empty or all one number."""
    if x.splat is None and 0 not in out.type.shape:
        return None
    return out.full(out.type.shape, 0 if x.splat is None else x.splat, x.dtype)


@export_rule("reshape", widens_from=None)
def _reshape(out: Exporter, x: StoredValue, *, shape: Shape) -> StoredValue:
    if fill := _mere_fill(out, x):
        return fill
    # A 0 copies the operand's size and a -1 takes what is left, which spares most models any arithmetic on sizes.
    pattern = [0 if not is_literal(size) and x.shape[n : n + 1] == (size,) else size for n, size in enumerate(shape)]
    unknown = [axis for axis, size in enumerate(pattern) if not is_literal(size)]
    # In an empty tensor a 0 is a size, so it may only copy an axis that nothing else can leave empty.
    is_ambiguous = 0 in pattern and sum(not is_literal(size) for size in x.shape) > 1
    if len(unknown) == 1:
        pattern[unknown[0]] = -1
    return out.emit("reshape", [x, out.size_vector(shape if len(unknown) > 1 or is_ambiguous else pattern)], out.type)


@export_rule("transpose")
def _transpose(out: Exporter, x: StoredValue, *, perm: tuple[int, ...]) -> StoredValue:
    return out.emit("transpose", [x], out.type, perm=list(perm))


@export_rule("broadcast stretch", widens_from=None)
def _broadcast(out: Exporter, x: StoredValue, **attrs: Any) -> StoredValue:
    shape = out.type.shape
    if fill := _mere_fill(out, x):
        return fill
    x = out.reshaped(x, (1,) * (len(shape) - x.ndim) + x.shape) if x.ndim < len(shape) else x
    pattern = [-1 if old == new else new for old, new in zip(x.shape, shape)]
    return out.emit("expand", [x, out.size_vector(pattern)], out.type)._replace(source=x.source or x)


def _places(start: Dim, count: Dim, step: int) -> Any:
    return P.iota(size=count) * step + P.size_value(size=start)


def _bound(position: Dim, size: Dim) -> Dim:
    """A position as a literal, counted from the end, where that is possible."""
    beyond = position - size
    if is_literal(position) or not isinstance(beyond, int):
        return position
    return beyond if beyond < 0 else _THE_END


@export_rule("strided_slice")
def _strided_slice(
    out: Exporter, x: StoredValue, *, starts: Shape, shape: Shape, steps: tuple[int, ...]
) -> StoredValue:
    if fill := _mere_fill(out, x):
        return fill
    backwards = [axis for axis, step in enumerate(steps) if step < 0 and shape[axis] != 1]
    cuts = {}
    for axis, (start, count, step) in enumerate(zip(starts, shape, steps)):
        if step < 0:  # it is cut going forwards, and flipped below
            start += (count - 1) * step
        step = 1 if count == 1 else abs(step)
        if (start, count, step) != (0, x.shape[axis], 1):
            cuts[axis] = start, count, step
    if x.ndim > MOST_KERNEL_DIMENSIONS:
        for axis, cut in cuts.items():
            x = out.traced(lambda whole, axis=axis, cut=cut: P.gather(whole, _places(*cut), axis=axis), x)
    elif cuts:
        firsts = [_bound(start, x.shape[axis]) for axis, (start, _, _) in cuts.items()]
        ends = [_bound(start + count * step, x.shape[axis]) for axis, (start, count, step) in cuts.items()]
        strides = [step for _, _, step in cuts.values()]
        if set(strides) == {1}:
            x = out.slice(x, list(cuts), firsts, ends, out.type)
        else:
            x = out.write("strided_slice", [x], out.type, axes=list(cuts), starts=firsts, ends=ends, strides=strides)
    return out.emit("flip", [x], out.type, axis=backwards) if backwards else x


@export_rule("concatenate")
def _concatenate(out: Exporter, *parts: StoredValue, axis: int) -> StoredValue:
    kept = [part for part in parts if part.shape[axis] != 0] or parts[:1]
    return kept[0] if len(kept) == 1 else out.emit("concat", [out.packed(kept), out.axis(axis)], out.type)


def _spliced(x: Tensor, update: Tensor, *, starts: Shape, steps: tuple[int, ...], first_axis: int = 0) -> Any:
    """`update_slice`, one axis at a time."""
    for axis in range(first_axis, x.ndim):
        start, count, step, size = starts[axis], update.ir_type.shape[axis], steps[axis], x.ir_type.shape[axis]
        if (start, count, step) != (0, size, 1):
            part = _spliced(
                P.narrow(x, axis, start, count, step), update, starts=starts, steps=steps, first_axis=axis + 1
            )
            if step != 1:
                return P.scatter(x, _places(start, count, step), part, axis=axis, accumulate=False)
            before, after = P.narrow(x, axis, 0, start), P.narrow(x, axis, start + count, size - start - count)
            return P.concatenate(before, part, after, axis=axis)
    return update


@export_rule("update_slice")
def _update_slice(
    out: Exporter, x: StoredValue, update: StoredValue, *, starts: Shape, steps: tuple[int, ...]
) -> StoredValue:
    if 0 in update.shape:
        return x
    widths = [(start, size - start - count) for start, size, count in zip(starts, x.shape, update.shape)]
    is_padding = x.splat is not None and float(np.float32(x.splat)) == x.splat and set(steps) == {1}
    has_kernel = x.ndim <= MOST_KERNEL_DIMENSIONS and (x.dtype is not dtypes.float32 or out.pads_float32)
    if is_padding and is_literal(*widths) and has_kernel:
        return out.write("pad", [update], out.type, paddings=list(itertools.chain(*widths)), pad_value=x.splat)
    return out.traced(_spliced, x, update, starts=starts, steps=steps)


@export_rule("gather")
def _gather(out: Exporter, x: StoredValue, index: StoredValue, *, axis: int) -> StoredValue:
    if 0 in x.shape or 0 in index.shape:
        return out.full(out.type.shape, 0, x.dtype)
    return out.emit("gather", [x, index, out.axis(axis)], out.type)


@export_rule("scatter")
def _scatter(
    out: Exporter, x: StoredValue, index: StoredValue, updates: StoredValue, *, axis: int, accumulate: bool
) -> StoredValue:
    if 0 in x.shape or 0 in index.shape:
        return x
    if x.dtype.is_complex:

        def by_parts(x: Tensor, index: Tensor, updates: Tensor) -> Any:
            parts = [P.scatter(part(x), index, part(updates), **out.op.attrs) for part in (P.real, P.imag)]
            return P.make_complex(*parts)

        return out.traced(by_parts, x, index, updates)
    rows, updates = (out.traced(P.move_axis, operand, source=axis, destination=0) for operand in (x, updates))
    if accumulate:
        rows = out.emit("scatter_nd_add", [rows, out.reshaped(index, (*index.shape, 1)), updates], rows.type)
    else:
        rows = out.emit("scatter", [rows, index, updates], rows.type, overwrite=True)
    return out.traced(P.move_axis, rows, source=0, destination=axis)


@export_rule("nonzero", widens_from=None)
def _nonzero(out: Exporter, mask: StoredValue) -> StoredValue:
    flat = out.reshaped(out.cast(mask, dtypes.bool_), (mask.type.numel,))
    return out.reshaped(out.emit("nonzero", [flat], out.type.with_shape((*out.type.shape, 1))), out.type.shape)


@export_rule("repeated_positions")
def _repeated_positions(out: Exporter, counts: StoredValue) -> StoredValue:
    positions = out.traced(P.iota, size=counts.shape[0])
    return out.write("repeat_interleave_with_tensor_index", [positions, counts], out.type, axis=0)


def _tap_places(count: Dim, window: Dim, stride: int, dilation: int) -> Any:
    """Along one axis, where each tap of each window is."""
    places = P.positions((count, window), 0) * stride + P.positions((count, window), 1) * dilation
    return P.reshape(places, shape=(count * window,))


def _taps_last(rank: int) -> tuple[int, ...]:
    """Takes `[batch, position, tap, position, tap, ..., channels]` to the order of `windows`."""
    return (0, *range(1, 2 * rank, 2), *range(2, 2 * rank + 1, 2), 2 * rank + 1)


@export_rule("windows")
def _windows(out: Exporter, x: StoredValue, *, window: Shape, strides: Any, dilations: Any) -> StoredValue:
    counts = out.type.shape[1 : 1 + len(window)]

    def gathered(seen: Tensor) -> Any:
        for axis, geometry in enumerate(zip(counts, window, strides, dilations), 1):
            seen = P.gather(seen, _tap_places(*geometry), axis=axis)
        paired = P.reshape(seen, shape=(x.shape[0], *itertools.chain(*zip(counts, window)), x.shape[-1]))
        return P.transpose(paired, perm=_taps_last(len(window)))

    return out.traced(gathered, x)


@export_rule("overlap_add")
def _overlap_add(out: Exporter, x: StoredValue, *, spatial: Shape, strides: Any, dilations: Any) -> StoredValue:
    counts, window = x.shape[1 : 1 + len(spatial)], x.shape[1 + len(spatial) : -1]

    def scattered(seen: Tensor) -> Any:
        paired = P.transpose(seen, perm=P.inverse_permutation(_taps_last(len(spatial))))
        total = P.reshape(paired, shape=(x.shape[0], *map(sizes.product, zip(counts, window)), x.shape[-1]))
        for axis, (size, *geometry) in enumerate(zip(spatial, counts, window, strides, dilations), 1):
            zeros = P.filled(replaced(total.ir_type.shape, axis, size), 0, x.dtype)
            total = P.scatter(zeros, _tap_places(*geometry), total, axis=axis, accumulate=True)
        return total

    return out.traced(scattered, x)


@export_rule("fold_groups")
def _fold_groups(out: Exporter, values: StoredValue, groups: StoredValue, *, size: Dim, how: str) -> StoredValue | None:
    if values.dtype.is_complex:
        return None
    start = out.traced(P.narrow, values, axis=0, start=0, size=size)
    if 0 in start.shape:
        return start
    if how == "multiply":  # an extreme may see the first values twice
        start = out.full(start.shape, 1, values.dtype)
    return out.write("put_along_axis", [start, groups, values], out.type, axis=0, reduce=_FOLDS[how])


def _equal_neighbours(rows: Tensor) -> list[Tensor]:
    count = rows.ir_type.shape[0]
    before = P.narrow(P.pad(rows, [(1, 0), (0, 0)]), 0, 0, count)
    differences = P.reduce_sum(P.cast(rows != before, dtype=dtypes.int64), axes=(1,))
    starts = (P.reshape(differences, shape=(count,)) > 0) | (P.iota(size=count) == 0)
    firsts = P.nonzero(starts)
    bounds = P.concatenate(firsts, P.reshape(P.size_value(size=count), shape=(1,)), axis=0)
    groups = P.cumulative_sum(P.cast(starts, dtype=dtypes.int64), axis=0) - 1
    return [firsts, groups, P.narrow(bounds, 0, 1, firsts.ir_type.shape[0]) - firsts]


def _unique(out: Exporter, x: StoredValue, axis: list[int]) -> list[StoredValue]:
    """Along the first axis: each group's first member, each member's group, and each group's size."""
    count, index = sizes.fresh_symbol(), TensorType(dtypes.int64, x.shape[:1])
    types = [x.type.with_shape((count, *x.shape[1:])), index.with_shape((count,)), index, index.with_shape((count,))]
    wanted = dict.fromkeys(("return_index", "return_inverse", "return_counts", "is_sorted"), True)
    return out.write_many("unique", [x], types, axis=axis, **wanted)[1:]


@export_rule("equal_rows")
def _equal_rows(out: Exporter, rows: StoredValue, *, sort: bool) -> list[StoredValue]:
    if not sort or 0 in rows.shape:
        return out.traced_many(_equal_neighbours, rows)
    if rows.shape[1] == 1:
        return _unique(out, out.reshaped(rows, rows.shape[:1]), [])
    # Paddle's search for whole rows crashes when there are none, so it gets one more, and only ranks them.
    _, ranks, _ = _unique(out, out.traced(P.pad, rows, widths=[(0, 1), (0, 0)]), [0])
    return _unique(out, out.traced(P.narrow, ranks, axis=0, start=0, size=rows.shape[0]), [])
