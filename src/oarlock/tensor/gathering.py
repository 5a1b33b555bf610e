"""Reading and writing the elements that index tensors and masks name."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from oarlock.core import primitives as P
from oarlock.core.argument_types import FloatLike, IntLike, IntsLike, Operand, ShapeLike, TensorLike
from oarlock.core.conversion import as_tensor, astype
from oarlock.core.declaration import declared
from oarlock.core.primitive import primitive
from oarlock.core.primitives.rules import replaced
from oarlock.core.shapes import as_size, expect_at_least, expect_equal, normalize_axis, size_max, size_min, sizes_equal
from oarlock.core.tensor import Array, Tensor
from oarlock.ir import Dim, Kind, TensorType, dtypes
from oarlock.ir.sizes import fresh_symbol
from oarlock.tensor.arguments import expect_same_shape, is_literal
from oarlock.tensor.creation import as_scalar, zeros
from oarlock.tensor.keywords import axis_may_lead
from oarlock.tensor.lines import flat, without_axes
from oarlock.tensor.shaping import broadcast_tensors, joint_shape
from oarlock.tensor.slicing import assigned

__all__ = [
    "gather",
    "gather_nd",
    "index_add",
    "index_fill",
    "index_put",
    "index_sample",
    "index_select",
    "masked_fill",
    "masked_scatter",
    "put_along_axis",
    "repeat_interleave",
    "scatter",
    "scatter_add",
    "scatter_nd",
    "scatter_nd_add",
    "scatter_reduce",
    "shard_index",
    "take_along_axis",
    "take_along_dim",
]


def _positions(index: Tensor, x: Tensor, axis: int, function: str) -> Tensor:
    """A 0-d, vector or column index as a checked vector of positions along an axis."""
    if not isinstance(index, Tensor):
        raise TypeError(f"{function}: the index must be a tensor, not {type(index).__name__}")
    if not x.ndim:
        raise ValueError(f"{function}: a 0-d tensor has no axis to index")
    if index.ndim > 1:
        problem = f"{function}: the index must be a vector or a column, not of shape {index.shape}"
        expect_same_shape(index.shape[1:], [1], problem)
    return P.checked_index(flat(index), x.ir_type.shape[axis])


@declared(absent={"axis": 0})
@axis_may_lead("dim", "index")
def gather(
    x: Tensor, index: Tensor, axis: IntLike | None = None, name: str | None = None, *, dim: int | None = None
) -> Tensor:
    """The slices at `index` along an axis. Called as `gather(x, dim, index)`, it picks single elements instead."""
    if dim is not None:
        return take_along_axis(x, index, dim, broadcast=False)
    axis = normalize_axis(0 if axis is None else axis, x.ndim)
    picked = P.gather(x, _positions(index, x, axis, "gather"), axis=axis)
    return picked if index.ndim else without_axes(picked, [axis])


@declared()
@axis_may_lead("axis", "index")
def index_select(x: Tensor, index: Tensor, axis: IntLike = 0, name: str | None = None) -> Tensor:
    """The slices at `index` along an axis. The axis may also come before the index."""
    axis = normalize_axis(axis, x.ndim)
    return P.gather(x, _positions(index, x, axis, "index_select"), axis=axis)


def _linear_nd(x: Tensor, index: Tensor, function: str) -> tuple[Tensor, Tensor, tuple[int, ...]]:
    """`x` with the indexed axes merged, positions along that axis, and the shape of what they name."""
    if not index.ndim or int(index.shape[-1]) > x.ndim:
        raise ValueError(f"{function}: an index of shape {index.shape} does not fit shape {x.shape}")
    own, leading, depth = x.shape, index.shape[:-1], int(index.shape[-1])
    rows = P.reshape(index, shape=(math.prod(leading), depth))
    linear = P.filled((math.prod(leading),), 0, dtypes.int64)
    for axis in range(depth):
        positions = P.checked_index(flat(P.narrow(rows, 1, axis, 1)), x.ir_type.shape[axis])
        linear = linear * own[axis] + positions if axis else positions
    return P.reshape(x, shape=(math.prod(own[:depth]), *own[depth:])), linear, (*leading, *own[depth:])


@declared()
def gather_nd(x: Tensor, index: Tensor, name: str | None = None) -> Tensor:
    """The slices of `x` whose leading indices are the last axis of `index`."""
    merged, linear, shape = _linear_nd(x, index, "gather_nd")
    return P.reshape(P.gather(merged, linear, axis=0), shape=shape)


@declared()
def scatter_nd_add(x: Tensor, index: Tensor, updates: Tensor, name: str | None = None) -> Tensor:
    """`x` with `updates` added to the slices that `gather_nd` would read."""
    merged, linear, shape = _linear_nd(x, index, "scatter_nd_add")
    problem = f"scatter_nd_add: the updates must have shape {list(shape)}, not {updates.shape}"
    expect_same_shape(updates.shape, shape, problem)
    rows = P.reshape(updates, shape=(*linear.ir_type.shape, *merged.ir_type.shape[1:]))
    return P.reshape(P.scatter(merged, linear, rows, axis=0, accumulate=True), shape=x.ir_type.shape)


def scatter_nd(index: Tensor, updates: Tensor, shape: ShapeLike, name: str | None = None) -> Tensor:
    """`scatter_nd_add` on zeros of `shape`."""
    return scatter_nd_add(zeros(shape, updates.dtype), index, updates)


@axis_may_lead("dim", "index", "src", "reduce")
def scatter(
    x: Tensor,
    index: Tensor,
    updates: Tensor | None = None,
    overwrite: bool = True,
    name: str | None = None,
    *,
    dim: int | None = None,
    src: Tensor | None = None,
    value: Operand | None = None,
    reduce: str | None = None,
) -> Tensor:
    """`x` with the rows at `index` replaced: by the last update for each, or without `overwrite` by their sum.

    Called as `scatter(x, dim, index, src)`, it replaces single elements instead, as `put_along_axis` does.
    """
    source = value if src is None else src
    if dim is not None and source is not None and updates is None:
        return put_along_axis(x, index, source, dim, reduce or "assign", broadcast=False)
    if not isinstance(updates, Tensor) or any(option is not None for option in (dim, source, reduce)):
        raise TypeError("scatter takes either an index and a tensor of updates, or dim, index, src and perhaps reduce")
    positions = _positions(index, x, 0, "scatter")
    if updates.ndim < x.ndim and not index.ndim:
        updates = P.reshape(updates, shape=(1, *updates.ir_type.shape))
    count = positions.shape[0]
    expect_at_least(updates.shape[0] if updates.ndim else -1, count, "scatter: there are fewer updates than indices")
    updates = P.narrow(updates, 0, 0, count)
    if not overwrite:
        x = P.scatter(x, positions, P.zeros_of(updates.ir_type), axis=0, accumulate=False)
    return P.scatter(x, positions, updates, axis=0, accumulate=not overwrite)


@declared(add_value="value")
@axis_may_lead("axis", "index", "value", "alpha")
def index_add(
    x: Tensor, index: Tensor, axis: IntLike, value: Tensor, alpha: FloatLike = 1, name: str | None = None
) -> Tensor:
    """`x` with `alpha * value` added to the slices at `index`. The axis may also come before the index."""
    axis = normalize_axis(axis, x.ndim)
    scaled = value if type(alpha) is int and alpha == 1 else value * alpha
    return P.scatter(x, _positions(index, x, axis, "index_add"), scaled, axis=axis, accumulate=True)


def index_fill(x: Tensor, index: Tensor, axis: int, value: Operand, name: str | None = None) -> Tensor:
    """`x` with the slices at `index` along an axis set to one value."""
    axis = normalize_axis(axis, x.ndim)
    positions = _positions(index, x, axis, "index_fill")
    filling = P.broadcast(as_scalar(value, x.dtype), shape=replaced(x.ir_type.shape, axis, positions.ir_type.numel))
    return P.scatter(x, positions, filling, axis=axis, accumulate=False)


def index_put(
    x: Tensor, indices: Sequence[Tensor], value: Tensor, accumulate: bool = False, name: str | None = None
) -> Tensor:
    """What `x` would be after `x[indices] = value`, or with `accumulate` after adding there."""
    return assigned(x, tuple(indices), value, accumulate=accumulate)


def _spread_if_single(values: Tensor, shape: Sequence[int]) -> Tensor:
    """Broadcast to `shape` if the tensor turns out to have one element."""
    count = math.prod(values.shape)
    once = size_min(count, 1) * size_max(2 - count, 0)
    return P.broadcast_to(values, [own + once * (size - 1) for own, size in zip(values.shape, shape)])


def _linear_along(x: Tensor, index: Tensor, axis: int) -> Tensor:
    """For each element of `index`, the flat position in `x` that it names along `axis`."""
    own, shape = x.shape, index.ir_type.shape
    linear = P.checked_index(index, x.ir_type.shape[axis])
    if axis < x.ndim - 1:
        linear = linear * math.prod(own[axis + 1 :])
    for other in range(x.ndim):
        if other != axis and shape[other] != 1:
            linear = linear + P.positions(shape, other) * math.prod(own[other + 1 :])
    return flat(linear)


def picked_along(x: Tensor, index: Tensor, axis: int) -> Tensor:
    """`take_along_axis` for shapes that are known to fit."""
    return P.reshape(P.gather(flat(x), _linear_along(x, index, axis), axis=0), shape=index.ir_type.shape)


def picked_from_lines(x: Tensor, index: Tensor) -> Tensor:
    """`picked_along` the last axis."""
    return picked_along(x, index, x.ndim - 1)


def _check_rank(x: Tensor, index: Tensor, axis: int, function: str) -> int:
    if index.ndim != x.ndim or not x.ndim:
        raise ValueError(f"{function}: shapes {x.shape} and {index.shape} need the same, positive number of axes")
    return normalize_axis(axis, x.ndim)


def _expect_within(index: Tensor, whole: Tensor, axis: int | None, function: str) -> None:
    problem = f"{function}: an index of shape {index.shape} reaches beyond shape {whole.shape}"
    expect_equal(whole.ndim, index.ndim, problem)
    for other, (limit, size) in enumerate(zip(whole.shape, index.shape)):
        if other != axis:
            expect_at_least(limit, size, problem)


def _needs_no_broadcast(arr: Tensor, *others: Tensor, axis: int, **options: object) -> bool:
    shape = others[0].ir_type.shape
    if arr.ndim != len(shape) or not -arr.ndim <= axis < arr.ndim:
        return False
    fits = replaced(arr.ir_type.shape, axis % arr.ndim, shape[axis]) == shape
    return fits and all(other.ir_type.shape == shape for other in others)


@declared(when=_needs_no_broadcast)
def take_along_axis(arr: Tensor, indices: Tensor, axis: int, broadcast: bool = True) -> Tensor:
    """For each index, the element that it names along `axis`, at the index's own place along the other axes."""
    axis = _check_rank(arr, indices, axis, "take_along_axis")
    if broadcast:
        outlines = [P.filled(replaced(t.ir_type.shape, axis, 1), 0, dtypes.bool_) for t in (arr, indices)]
        shape = joint_shape(outlines)
        arr, indices = (P.broadcast_to(t, replaced(shape, axis, t.shape[axis])) for t in (arr, indices))
    else:
        _expect_within(indices, arr, axis, "take_along_axis")
    return picked_along(arr, indices, axis)


take_along_dim = take_along_axis


@declared()
def index_sample(x: Tensor, index: Tensor) -> Tensor:
    """From each row of a matrix, the elements that the same row of `index` names."""
    problem = f"index_sample takes two matrices with as many rows, not shapes {x.shape} and {index.shape}"
    if not x.ndim == index.ndim == 2:
        raise ValueError(problem)
    expect_equal(x.shape[0], index.shape[0], problem)
    return picked_along(x, P.checked_index(index, x.ir_type.shape[1], wrap_negative=False), 1)


def _group_totals(values: Tensor, groups: Tensor, size: Dim) -> Tensor:
    """For each value, the sum of its group."""
    totals = P.scatter(P.filled((size,), 0, values.dtype), groups, values, axis=0, accumulate=True)
    return P.gather(totals, groups, axis=0)


def _fold_vjp(grad: Tensor, out: Tensor, values: Tensor, groups: Tensor, size: Dim, how: str) -> Tensor:
    if grad.dtype.is_integer:  # its quotients need fractions
        wide_grad, wide_out, wide_values = (astype(x, dtypes.float64) for x in (grad, out, values))
        return astype(_fold_vjp(wide_grad, wide_out, wide_values, groups, size, how), grad.dtype)
    grad, zero, one = P.gather(grad, groups, axis=0), P.scalar(0, grad.dtype), P.scalar(1, grad.dtype)
    if how != "multiply":
        reached = astype(values == P.gather(out, groups, axis=0), grad.dtype)
        return grad * reached / P.maximum(_group_totals(reached, groups, size), one)
    # The product of the others, which dividing would get wrong at zeros.
    is_zero = values == 0
    safe, zeroed, counted = P.where(is_zero, one, values), P.where(is_zero, values, zero), astype(is_zero, dtypes.int64)
    other_zeros = _group_totals(counted, groups, size) - counted
    factor = P.where(
        other_zeros == 0, one, P.where(other_zeros == 1, _group_totals(zeroed, groups, size) - zeroed, zero)
    )
    product = P.gather(fold_groups(safe, groups, size=size, how=how), groups, axis=0)
    return grad * P.conjugate(product / safe * factor)


@primitive(Kind.HOST, lambda values, groups, *, size, how: values.with_shape((size,)), {"values": _fold_vjp})
def fold_groups(values: Array, groups: Array, *, size: int, how: str) -> Array:
    """The product, maximum or minimum of each group. The first `size` values are one from each, in order."""
    out = values[:size].copy()
    getattr(np, how).at(out, groups[size:], values[size:])
    return out


_FOLDS = {"mul": "multiply", "multiply": "multiply", "prod": "multiply", "amax": "maximum", "amin": "minimum"}
_SUMS = ("add", "sum", "mean")


def _reduced_at(x: Tensor, linear: Tensor, updates: Tensor, reduce: str, include_self: bool) -> Tensor:
    how, size = _FOLDS.get(reduce), x.ir_type.numel
    if not include_self:
        neutral = dtypes.extreme(x.dtype, highest=how == "minimum") if reduce in ("amax", "amin") else bool(how)
        x = P.scatter(x, linear, P.filled(updates.ir_type.shape, neutral, x.dtype), axis=0, accumulate=False)
    if how is not None:
        groups = P.concatenate(P.iota(size=size), linear, axis=0)
        return fold_groups(P.concatenate(x, updates, axis=0), groups, size=size, how=how)
    total = P.scatter(x, linear, updates, axis=0, accumulate=True)
    if reduce != "mean":
        return total
    ones = P.filled(updates.ir_type.shape, 1, dtypes.int64)
    counts = P.scatter(P.filled((size,), include_self, dtypes.int64), linear, ones, axis=0, accumulate=True)
    divisor = astype(P.maximum(counts, P.scalar(1, dtypes.int64)), x.dtype)
    return P.divide(total, divisor) if x.dtype.is_inexact else P.floor_divide(total, divisor)


@declared(when=_needs_no_broadcast)
def put_along_axis(
    arr: Tensor,
    indices: Tensor,
    values: TensorLike,
    axis: int,
    reduce: str = "assign",
    include_self: bool = True,
    broadcast: bool = True,
) -> Tensor:
    """`arr` with the elements that `take_along_axis` would read replaced by, or combined with, `values`."""
    if reduce not in ("assign", *_SUMS, *_FOLDS):
        raise ValueError(f"put_along_axis: reduce must be assign, add, mul, mean, amax or amin, not {reduce!r}")
    axis, values = _check_rank(arr, indices, axis, "put_along_axis"), as_tensor(values, arr.dtype)
    if broadcast:
        indices = P.broadcast_to(indices, replaced(arr.shape, axis, indices.shape[axis]))
    else:
        _expect_within(indices, arr, axis, "put_along_axis")
    is_single = sizes_equal(values.ir_type.numel, 1)
    if broadcast or is_single:
        values = P.broadcast_to(values, indices.shape)
    else:
        if is_single is None and values.ndim == indices.ndim:
            values = _spread_if_single(values, indices.shape)
        _expect_within(indices, values, None, "put_along_axis")
        values = P.strided_slice(values, starts=(0,) * arr.ndim, shape=indices.ir_type.shape, steps=(1,) * arr.ndim)
    elements, linear, updates = flat(arr), _linear_along(arr, indices, axis), flat(values)
    if reduce == "assign":
        return P.reshape(P.scatter(elements, linear, updates, axis=0, accumulate=False), shape=arr.ir_type.shape)
    return P.reshape(_reduced_at(elements, linear, updates, reduce, include_self), shape=arr.ir_type.shape)


def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """`input` with each element of `src` added at the place that `index` names along `dim`."""
    return put_along_axis(input, index, src, dim, "add", broadcast=False)


def scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """`scatter_add` with a choice of reduction: sum, prod, mean, amax or amin."""
    return put_along_axis(input, index, src, dim, reduce, include_self, broadcast=False)


@declared()
def masked_fill(x: Tensor, mask: Tensor, value: Operand, name: str | None = None) -> Tensor:
    """`x` with `value` wherever `mask` is true."""
    return P.where(astype(mask, dtypes.bool_), as_tensor(value, x.dtype), x)


def masked_scatter(x: Tensor, mask: Tensor, value: Tensor, name: str | None = None) -> Tensor:
    """`x` with the elements of `value`, in order, wherever `mask` is true."""
    if mask.dtype is not dtypes.bool_ or value.dtype is not x.dtype:
        raise TypeError(f"masked_scatter: a {x.ir_type} needs a bool mask and values of its own dtype")
    x, mask = broadcast_tensors([x, mask])
    taken = P.cumulative_sum(astype(flat(mask), dtypes.int64), axis=0)
    problem = "masked_scatter: the mask has more true elements than there are values"
    taken = P.require(taken, taken <= value.size, error="ValueError", problem=problem)
    filling = P.gather(flat(value), P.relu(taken - 1), axis=0)
    return P.where(mask, P.reshape(filling, shape=x.ir_type.shape), x)


@primitive(Kind.HOST, lambda counts: TensorType(dtypes.int64, (fresh_symbol(),)), defines_sizes=True)
def repeated_positions(counts: Array) -> Array:
    """Each position, as many times as its count says."""
    return np.repeat(np.arange(len(counts), dtype=np.int64), counts)


@declared(absent={"output_size": -1})
def repeat_interleave(
    x: Tensor, repeats: IntsLike, axis: int | None = None, name: str | None = None, *, output_size: int | None = None
) -> Tensor:
    """Each slice along an axis repeated in place: all equally often, or as often as a vector says."""
    if axis is None or not x.ndim:
        x, axis = flat(x), 0
    axis, shape = normalize_axis(axis, x.ndim), x.shape
    problem = "repeat_interleave: repeats must not be negative"
    if isinstance(repeats, Tensor) and repeats.ndim:
        if not repeats.dtype.is_integer or repeats.ndim != 1:
            raise TypeError(f"repeat_interleave: repeats must be a vector of integers, not a {repeats.ir_type}")
        expect_equal(repeats.size, shape[axis], f"repeat_interleave: axis {axis} of {shape} needs one count per slice")
        counts = P.require(repeats, repeats >= 0, error="ValueError", problem=problem)
        result = P.gather(x, repeated_positions(counts), axis=axis)
    else:
        count, before, after = as_size(repeats), shape[: axis + 1], shape[axis + 1 :]
        expect_at_least(count, 0, problem)
        copies = P.broadcast(P.reshape(x, shape=(*before, 1, *after)), shape=(*before, count, *after))
        result = P.reshape(copies, shape=replaced(shape, axis, shape[axis] * count))
    if output_size is not None and not is_literal(output_size, -1):
        expect_equal(result.shape[axis], output_size, f"repeat_interleave: the output's size is not {output_size}")
    return result


@declared()
def shard_index(input: Tensor, index_num: int, nshards: int, shard_id: int, ignore_value: int = -1) -> Tensor:
    """Indices counted from the start of one of `nshards` equal shards; `ignore_value` for those outside it."""
    if not 0 <= shard_id < nshards:
        raise ValueError(f"shard_index: shard {shard_id} is not one of {nshards}")
    width = -(-index_num // nshards)
    index = astype(P.checked_index(input, index_num, wrap_negative=False), input.dtype)
    return P.where(index // width == shard_id, index % width, P.scalar(ignore_value, input.dtype))
