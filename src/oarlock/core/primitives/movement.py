"""Primitives that copy elements to new places."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.core import primitives as P
from oarlock.core.primitive import from_size, primitive
from oarlock.core.primitives.layout import check_slice, python_slices
from oarlock.core.primitives.reductions import in_double_precision
from oarlock.core.primitives.row_gradient import gradient_of_table
from oarlock.core.primitives.rules import from_first_row, replaced, shared_dtype
from oarlock.core.shapes import expect_equal
from oarlock.core.state import thread_setting
from oarlock.core.tensor import Array, Tensor, wrap
from oarlock.ir import Dim, Kind, Shape, TensorType, dtypes
from oarlock.ir.sizes import fresh_symbol

LONGEST_SCATTER = 1 << 20
"""More updates than this are added up in double precision, as they may all go to one place."""
_NATIVE_FROM = from_size(1 << 18)
_MOST_NATIVE_PARTS = 8


def _concat_type(*parts: TensorType, axis: int) -> TensorType:
    first = parts[0]
    problem = f"shapes {' and '.join(str(list(part.shape)) for part in parts[:8])} differ outside axis {axis}"
    for part in parts[1:]:
        expect_equal(part.ndim, first.ndim, problem)
        for a, b in zip(replaced(first.shape, axis, 0), replaced(part.shape, axis, 0)):
            expect_equal(a, b, problem)
    return TensorType(shared_dtype(parts), replaced(first.shape, axis, sum(part.shape[axis] for part in parts)))


def _concat_vjp(grad: Tensor, position: int, types: Sequence[TensorType], axis: int, memo: dict[str, Any]) -> Tensor:
    if "starts" not in memo:
        memo["starts"] = list(itertools.accumulate((part.shape[axis] for part in types), initial=0))
    return P.narrow(grad, axis, memo["starts"][position], types[position].shape[axis])


@primitive(
    Kind.MOVEMENT,
    _concat_type,
    {"parts": _concat_vjp},
    shortcut=lambda *parts, axis: parts[0] if len(parts) == 1 else None,
    prefers_native=lambda *parts, axis: len(parts) <= _MOST_NATIVE_PARTS and _NATIVE_FROM(*parts),
    works_on_sizes=True,
)
def concatenate(*parts: Array, axis: int) -> Array:
    return np.concatenate(parts, axis)


def _split_type(x: TensorType, *, axis: int, lengths: Shape) -> list[TensorType]:
    expect_equal(sum(lengths), x.shape[axis], f"sections of {list(lengths)} do not add up to {x.shape[axis]}")
    return [x.with_shape(replaced(x.shape, axis, length)) for length in lengths]


def _lower_split(x: Tensor, *, axis: int, lengths: Shape) -> list[Tensor]:
    return [
        P.narrow(x, axis, start, length) for start, length in zip(itertools.accumulate(lengths, initial=0), lengths)
    ]


@primitive(
    Kind.MOVEMENT,
    _split_type,
    {"x": lambda grad, axis: concatenate(*grad, axis=axis)},
    result_count=None,
    lowering=_lower_split,
)
def split_by_lengths(x: Array, *, axis: int, lengths: tuple[int, ...]) -> list[Array]:
    """Consecutive slices. Unlike separate ones, their gradient is one concatenation."""
    return np.split(x, list(itertools.accumulate(lengths[:-1])), axis)


def _owned_copy(x: Array, like: Array) -> Array:
    """A writable copy. A mere fill has no layout of its own, so it takes that of what is written into it."""
    if any(x.strides) or x.ndim != like.ndim:
        return x.copy(order="K")
    copy = np.empty_like(like, shape=x.shape)
    copy[...] = x
    return copy


def _update_type(x: TensorType, update: TensorType, *, starts: Shape, steps: tuple[int, ...]) -> TensorType:
    shared_dtype([x, update])
    check_slice(x.shape, starts, update.shape, steps)
    return x


def _write_slice(x: Array, update: Array, *, starts: tuple[int, ...], steps: tuple[int, ...]) -> None:
    x[python_slices(starts, update.shape, steps)] = update


@primitive(
    Kind.MOVEMENT,
    _update_type,
    {
        "x": lambda grad, update_type, starts, steps: update_slice(
            grad, P.zeros_of(update_type), starts=starts, steps=steps
        ),
        "update": lambda grad, update_type, starts, steps: P.strided_slice(
            grad, starts=starts, shape=update_type.shape, steps=steps
        ),
    },
    overwrite=_write_slice,
    works_on_sizes=True,
    keeps_rows=from_first_row,
)
def update_slice(x: Array, update: Array, *, starts: tuple[int, ...], steps: tuple[int, ...]) -> Array:
    """`x` with a strided slice replaced."""
    out = _owned_copy(x, update)
    _write_slice(out, update, starts=starts, steps=steps)
    return out


def pad(x: Tensor, widths: Sequence[tuple[Dim, Dim]], value: Any = 0) -> Tensor:
    """Add elements before and after along each axis. The widths must not be negative."""
    if all(type(width) is int and width == 0 for pair in widths for width in pair):
        return x.new_cell()
    shape = tuple(before + size + after for size, (before, after) in zip(x.shape, widths, strict=True))
    starts = tuple(before for before, _ in widths)
    return update_slice(P.filled(shape, value, x.dtype), x, starts=starts, steps=(1,) * x.ndim)


def _gather_type(x: TensorType, index: TensorType, *, axis: int) -> TensorType:
    if index.dtype is not dtypes.int64 or index.ndim != 1 or not 0 <= axis < x.ndim:
        raise TypeError(f"expected a vector of int64 indices into axis {axis}")
    return x.with_shape(replaced(x.shape, axis, index.shape[0]))


def _gather_vjp(grad: Tensor, x_type: TensorType, index: Tensor, axis: int) -> Tensor:
    return gradient_of_table(x_type, index, grad, axis)


def _add_to_gathered(total: Array, grad: Array, index: Array, *, axis: int) -> None:
    with thread_setting("donated", total):
        result = scatter(wrap(total), wrap(index), wrap(grad), axis=axis, accumulate=True).raw_value
    if result is not total:  # a large part is scattered by a kernel, into a new array
        total[...] = result


def _gathers_much(x: TensorType, index: TensorType, *, axis: int) -> bool:
    return _NATIVE_FROM(_gather_type(x, index, axis=axis))


@primitive(Kind.MOVEMENT, _gather_type, {"x": _gather_vjp}, add_vjp_to=_add_to_gathered, prefers_native=_gathers_much)
def gather(x: Array, index: Array, *, axis: int) -> Array:
    """The slices of `x` at `index` along `axis`. Indices come from `checked_index`, so this cannot fail."""
    if not x.shape[axis]:
        return np.zeros((*x.shape[:axis], len(index), *x.shape[axis + 1 :]), x.dtype)
    return np.take(x, index, axis, mode="clip")


def _scatter_type(x: TensorType, index: TensorType, updates: TensorType, *, axis: int, accumulate: bool) -> TensorType:
    shared_dtype([x, updates])
    wanted = _gather_type(x, index, axis=axis).shape
    problem = f"the updates must have shape {list(wanted)}, not {list(updates.shape)}"
    for a, b in [(updates.ndim, x.ndim), *zip(updates.shape, wanted)]:
        expect_equal(a, b, problem)
    return x


def _write_at(x: Array, index: Array, updates: Array, *, axis: int, accumulate: bool) -> None:
    if not x.size:
        return
    index = np.clip(index, 0, x.shape[axis] - 1)
    if not accumulate:
        x[_along(axis, index)] = updates
    elif (wide := _summing_dtype(x, len(index))) == x.dtype:
        np.add.at(x, _along(axis, index), updates)
    else:
        touched, positions = np.unique(index, return_inverse=True)
        totals = np.take(x, touched, axis).astype(wide)
        np.add.at(totals, _along(axis, positions), updates.astype(wide))
        x[_along(axis, touched)] = totals


def _along(axis: int, index: Array) -> Any:
    return (*[slice(None)] * axis, index)


def _summing_dtype(x: Array, update_count: int) -> np.dtype[np.generic]:
    dtype = dtypes.float32.numpy if dtypes.BY_NUMPY[x.dtype].is_half else x.dtype
    return in_double_precision(dtype) if update_count > LONGEST_SCATTER else dtype


def _scatter_base_vjp(grad: Tensor, index: Tensor, updates_type: TensorType, axis: int, accumulate: bool) -> Tensor:
    return grad if accumulate else scatter(grad, index, P.zeros_of(updates_type), axis=axis, accumulate=False)


def _scatter_updates_vjp(grad: Tensor, index: Tensor, axis: int, accumulate: bool) -> Tensor:
    picked = gather(grad, index, axis=axis)
    if accumulate or index.ir_type.shape == (1,):
        return picked
    count, rows = index.ir_type.shape[0], grad.ir_type.shape[axis]
    order = P.iota(size=count)
    if type(count) is int and type(rows) is int and count * count < rows:  # comparing all pairs is the less work
        is_same = P.equal(P.reshape(index, shape=(count, 1)), index)
        last_writers = P.reshape(
            P.reduce_max(P.where(is_same, order, P.scalar(0, order.dtype)), axes=(1,)), shape=(count,)
        )
    else:
        last_writers = gather(
            scatter(P.filled((rows,), 0, dtypes.int64), index, order, axis=0, accumulate=False), index, axis=0
        )
    survives = P.equal(last_writers, order)
    spread = replaced((1,) * grad.ndim, axis, index.ir_type.shape[0])
    return P.where(P.reshape(survives, shape=spread), picked, P.scalar(0, grad.dtype))


@primitive(
    Kind.MOVEMENT,
    _scatter_type,
    {"x": _scatter_base_vjp, "updates": _scatter_updates_vjp},
    overwrite=_write_at,
    prefers_native=lambda x, index, updates, *, axis, accumulate: (
        accumulate and updates.numel >= max(1 << 14, x.numel // 256) and not x.dtype.is_complex
    ),
)
def scatter(x: Array, index: Array, updates: Array, *, axis: int, accumulate: bool) -> Array:
    """`x` with the slices at `index` added to or replaced. Of several replacements, the last one stays."""
    out = _owned_copy(x, updates)
    _write_at(out, index, updates, axis=axis, accumulate=accumulate)
    return out


_OUT_OF_RANGE = " {value} is out of range for an axis of size {size}"


def _spell_out_positions(index: Tensor, *, size: Dim, wrap_negative: bool, what: str) -> Tensor:
    limit = P.size_value(size=size)
    holds = (index >= (-limit if wrap_negative else 0)) & (index < limit)
    index = P.require(index, holds, error="IndexError", problem=what + _OUT_OF_RANGE, size=size)
    return P.where(index < 0, index + limit, index) if wrap_negative else index


@primitive(Kind.ELEMENTWISE, lambda index, **attrs: index, shortcut=_spell_out_positions, can_fail=True)
def checked_positions(index: Array, *, size: int, wrap_negative: bool, what: str) -> Array:
    """One operation in eager code, where most indices need only one pass. A graph gets its parts."""
    if not index.size or index.view(np.uint64).max() < size:
        return index
    holds = (index >= (-size if wrap_negative else 0)) & (index < size)
    P.require.reference(index, holds, error="IndexError", problem=what + _OUT_OF_RANGE, size=size)
    return np.where(index < 0, index + size, index)


def checked_index(index: Tensor, size: Dim, *, wrap_negative: bool = True, what: str = "index") -> Tensor:
    """Integers as int64 positions in `[0, size)`. Any that is out of range raises IndexError, in every mode."""
    if not index.dtype.is_integer:
        raise TypeError(f"an {what} must be an integer, not {index.dtype.label}")
    return checked_positions(P.cast(index, dtype=dtypes.int64), size=size, wrap_negative=wrap_negative, what=what)


@primitive(Kind.HOST, lambda mask: TensorType(dtypes.int64, (fresh_symbol(),)), defines_sizes=True)
def nonzero(mask: Array) -> Array:
    """The flat position of each element that is not zero."""
    return np.flatnonzero(mask).astype(np.int64, copy=False)
