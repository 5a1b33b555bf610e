"""Order: sorting, selection, distinct values and insertion points.

A primitive finds positions; the values are then gathered, which gives them their gradient.
"""

from __future__ import annotations

import math
from typing import Any, Literal, NamedTuple

import numpy as np

from oarlock.core import primitives as P
from oarlock.core.argument_types import IntLike, TensorLike
from oarlock.core.composite import composite, when_large
from oarlock.core.conversion import as_tensor, astype, wider_dtype
from oarlock.core.declaration import declared
from oarlock.core.primitive import primitive
from oarlock.core.primitives.ordering import order_type
from oarlock.core.primitives.rules import ORDERED, shared_dtype
from oarlock.core.primitives.selection import HEAP_RATIO
from oarlock.core.shapes import as_size, expect_at_least, expect_equal, normalize_axis
from oarlock.core.tensor import Array, Tensor
from oarlock.core.views import without_gradient
from oarlock.ir import DTypeLike, Kind, TensorType, dtypes
from oarlock.ir.sizes import fresh_symbol
from oarlock.tensor.arguments import index_dtype, is_literal
from oarlock.tensor.gathering import picked_along, take_along_axis
from oarlock.tensor.lines import flat, without_axes

__all__ = [
    "argsort",
    "bucketize",
    "kthvalue",
    "mode",
    "msort",
    "searchsorted",
    "sort",
    "topk",
    "unique",
    "unique_consecutive",
]


class Selection(NamedTuple):
    """Elements, and where along the axis they were."""

    values: Tensor
    indices: Tensor


@composite(fuses=when_large)
def first_extreme(x: Tensor, *, axis: int, largest: bool) -> Tensor:
    """Where along an axis, which keeps a size of 1, the largest or the smallest element first occurs."""
    return P.first_position(x, (P.reduce_max if largest else P.reduce_min)(x, axes=(axis,)), axis)


def _keys(x: Tensor) -> Tensor:
    return astype(without_gradient(x), dtypes.float32 if x.dtype.is_half else x.dtype)


@declared(gives=("indices",))
def argsort(
    x: Tensor, axis: int = -1, descending: bool = False, stable: bool = False, name: str | None = None
) -> Tensor:
    """The positions that put an axis in order. Equal elements always keep theirs, and NaN is the largest."""
    axis = normalize_axis(axis, x.ndim)
    if not x.ndim:
        return P.scalar(0, dtypes.int64)
    return P.sorted_positions(_keys(x), axis=axis, count=x.ir_type.shape[axis], descending=bool(descending))


def sort(x: Tensor, axis: int = -1, descending: bool = False, stable: bool = False, name: str | None = None) -> Tensor:
    """The elements in order along an axis. NaN is the largest."""
    order = argsort(x, axis, descending)
    return picked_along(x, order, normalize_axis(axis, x.ndim)) if x.ndim else x.new_cell()


def msort(input: Tensor) -> Tensor:
    """`sort` along the first axis."""
    return sort(input, 0)


def _checked_count(x: Tensor, k: IntLike, axis: int, lowest: int, function: str) -> Any:
    count = as_size(k)
    problem = f"{function}: k must be between {lowest} and the size of axis {axis} of shape {x.shape}"
    expect_at_least(count, lowest, problem)
    expect_at_least(x.shape[axis] if x.ndim else 1, count, problem)
    return count


def _selection(x: Tensor, positions: Tensor, axis: int, keepdim: bool) -> Selection:
    values = picked_along(x, positions, axis)
    if keepdim:
        return Selection(values, positions)
    return Selection(without_axes(values, [axis]), without_axes(positions, [axis]))


def _only_element(x: Tensor) -> Selection:
    return Selection(x.new_cell(), P.scalar(0, dtypes.int64))


@declared(absent={"axis": -1}, packs=Selection)
def topk(
    x: Tensor, k: IntLike, axis: int | None = None, largest: bool = True, sorted: bool = True, name: str | None = None
) -> Selection:
    """The `k` largest or smallest elements along an axis, always in order, and their positions."""
    axis = normalize_axis(-1 if axis is None else axis, x.ndim)
    count, keys = _checked_count(x, k, axis, 0, "topk"), _keys(x)
    if not x.ndim:
        return _only_element(x)
    size = x.ir_type.shape[axis]
    if largest and is_literal(count, 1) and type(size) is int and size > HEAP_RATIO:  # the same, with vectors
        return _selection(x, first_extreme(keys, axis=axis, largest=True), axis, True)
    order = P.sorted_positions(keys, axis=axis, count=count, descending=bool(largest), stable=False)
    return _selection(x, order, axis, True)


@declared(absent={"axis": -1}, packs=Selection)
def kthvalue(x: Tensor, k: int, axis: int | None = None, keepdim: bool = False, name: str | None = None) -> Selection:
    """The `k`-th smallest element along an axis, counted from 1, and its position."""
    axis = normalize_axis(-1 if axis is None else axis, x.ndim)
    count = _checked_count(x, k, axis, 1, "kthvalue")
    if not x.ndim:
        return _only_element(x)
    order = P.sorted_positions(_keys(x), axis=axis, count=count, descending=False, stable=False)
    return _selection(x, P.narrow(order, axis, count - 1, 1), axis, keepdim)


@primitive(Kind.HOST, lambda x, *, axis: order_type(x, axis=axis, count=1, descending=False))
def mode_position(x: Array, *, axis: int) -> Array:
    """Where the commonest element last occurs. Of equally common ones, the smallest counts."""
    order = np.argsort(x, axis, kind="stable")
    ranked = np.moveaxis(np.take_along_axis(x, order, axis), axis, -1)
    places = np.arange(ranked.shape[-1])
    run_starts = np.maximum.accumulate(np.where(ranked != np.roll(ranked, 1, -1), places, 0), -1)
    return np.take_along_axis(order, np.expand_dims(np.argmax(places - run_starts, -1), axis), axis)


@declared(packs=Selection)
def mode(x: Tensor, axis: int = -1, keepdim: bool = False, name: str | None = None) -> Selection:
    """The commonest element along an axis, and where it last occurs. Of equally common ones, the smallest."""
    axis = normalize_axis(axis, x.ndim)
    if not x.ndim:
        return _only_element(x)
    expect_at_least(x.shape[axis], 1, f"mode: axis {axis} of shape {x.shape} is empty")
    return _selection(x, mode_position(_keys(x), axis=axis), axis, keepdim)


def _groups_type(rows: TensorType, *, sort: bool) -> list[TensorType]:
    shared_dtype([rows], ORDERED)
    per_group = TensorType(dtypes.int64, (fresh_symbol(),))
    return [per_group, TensorType(dtypes.int64, rows.shape[:1]), per_group]


@primitive(Kind.HOST, _groups_type, defines_sizes=True, result_count=3)
def equal_rows(rows: Array, *, sort: bool) -> tuple[Array, Array, Array]:
    """Groups equal rows, or only neighbours: each group's first row, each row's group, and each group's size."""
    order = np.lexsort(rows.T[::-1]) if sort and rows.size else np.arange(len(rows))
    ranked, starts, groups = rows[order], np.ones(len(rows), bool), np.empty(len(rows), np.int64)
    starts[1:] = (ranked[1:] != ranked[:-1]).any(1)
    groups[order] = np.cumsum(starts) - 1
    return order[starts], groups, np.bincount(groups)


def _distinct(x: Tensor, axis: int | None, wanted: tuple[bool, ...], dtype: DTypeLike, *, sort: bool) -> Any:
    x = without_gradient(x)
    if axis is None or not x.ndim:
        x, axis = flat(x), 0
    axis = normalize_axis(axis, x.ndim)
    slices = P.move_axis(_keys(x), axis, 0)
    facts = equal_rows(P.reshape(slices, shape=(slices.shape[0], math.prod(slices.shape[1:]))), sort=sort)
    extras = [astype(fact, index_dtype(dtype)) for fact, is_wanted in zip(facts, wanted) if is_wanted]
    values = P.gather(x, facts[0], axis=axis)
    return (values, *extras) if extras else values


def unique(
    x: Tensor,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    dtype: DTypeLike = "int64",
    sorted: bool = True,
    name: str | None = None,
) -> Any:
    """The distinct elements, or slices along an axis, always in order.

    On request also: where each first occurs, which of them each input is, and how often each occurs.
    """
    return _distinct(x, axis, (return_index, return_inverse, return_counts), dtype, sort=True)


def unique_consecutive(
    x: Tensor,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    dtype: DTypeLike = "int64",
    name: str | None = None,
) -> Any:
    """`unique`, but merging only equal neighbours."""
    return _distinct(x, axis, (False, return_inverse, return_counts), dtype, sort=False)


def _insertion_type(rows: TensorType, values: TensorType, *, side: str) -> TensorType:
    shared_dtype([rows, values], ORDERED)
    return values.with_dtype(dtypes.int64)


@primitive(Kind.HOST, _insertion_type)
def insertion_points(rows: Array, values: Array, *, side: Literal["left", "right"]) -> Array:
    """For each row of values, where they belong in the same row of `rows`."""
    found = [np.searchsorted(row, wanted, side) for row, wanted in zip(rows, values)]
    return np.array(found, np.int64).reshape(values.shape)


@declared()
def searchsorted(
    sorted_sequence: Tensor,
    values: TensorLike,
    out_int32: bool = False,
    right: bool = False,
    name: str | None = None,
    *,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """Where along the last, sorted axis each value belongs: before equal elements, or with `right` after them."""
    if side not in (None, "left", "right") or (right and side == "left"):
        raise ValueError(f"searchsorted: side must be 'left' or 'right', and agree with right={right}, not {side!r}")
    values = as_tensor(values)
    problem = f"searchsorted: shapes {sorted_sequence.shape} and {values.shape} differ before their last axes"
    if not sorted_sequence.ndim or sorted_sequence.ndim not in (1, values.ndim):
        raise ValueError(problem)
    *batch, length = sorted_sequence.shape
    for own, other in zip(batch, values.shape):
        expect_equal(own, other, problem)
    if sorter is not None:
        sorted_sequence = take_along_axis(sorted_sequence, sorter, -1)
    dtype, count = wider_dtype(sorted_sequence.dtype, values.dtype), math.prod(batch)
    rows = P.reshape(_keys(astype(sorted_sequence, dtype)), shape=(count, length))
    wanted = P.reshape(_keys(astype(values, dtype)), shape=(count, values.shape[-1] if batch else values.size))
    found = insertion_points(rows, wanted, side=side or ("right" if right else "left"))
    return astype(P.reshape(found, shape=values.ir_type.shape), dtypes.int32 if out_int32 else dtypes.int64)


def bucketize(
    x: Tensor, sorted_sequence: Tensor, out_int32: bool = False, right: bool = False, name: str | None = None
) -> Tensor:
    """The bucket of each element, given a sorted vector of the buckets' boundaries."""
    if sorted_sequence.ndim != 1:
        raise ValueError(f"bucketize: the boundaries must be a vector, not of shape {sorted_sequence.shape}")
    return searchsorted(sorted_sequence, x, out_int32, right)
