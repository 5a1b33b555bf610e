"""Sorting and selection."""

from __future__ import annotations

import numpy as np

from oarlock.core.primitive import from_size, primitive
from oarlock.core.primitives.rules import ORDERED, replaced, shared_dtype
from oarlock.core.primitives.selection import selected
from oarlock.core.tensor import Array
from oarlock.ir import Dim, Kind, TensorType, dtypes

_PARTITION_FROM = 64
"""Along a shorter axis, sorting everything is as quick as selecting first."""


def _stable_order(x: Array, axis: int, descending: bool) -> Array:
    if not descending:
        return np.argsort(x, axis, kind="stable")
    order: Array = x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, kind="stable"), axis)
    return order


def _leading(lines: Array, count: int, descending: bool) -> Array:
    """The positions of each row's first `count` elements, with ties in any order."""
    size = lines.shape[1]
    if size < _PARTITION_FROM or count >= size // 4:
        return _stable_order(lines, 1, descending)[:, :count]
    parted = np.argpartition(lines, size - count if descending else count - 1, 1)
    chosen = parted[:, -count:] if descending else parted[:, :count]
    return np.take_along_axis(chosen, _stable_order(np.take_along_axis(lines, chosen, 1), 1, descending), 1)


def order_type(x: TensorType, *, axis: int, count: Dim, descending: bool, stable: bool = True) -> TensorType:
    shared_dtype([x], ORDERED)
    return TensorType(dtypes.int64, replaced(x.shape, axis, count))


@primitive(Kind.HOST, order_type, prefers_native=from_size(1 << 16))
def sorted_positions(x: Array, *, axis: int, count: int, descending: bool, stable: bool = True) -> Array:
    """Where the first `count` elements in sorted order are. NaN is the largest.

    Equal ones keep their order if it is `stable`. If not, they fall as `selection` says.
    """
    if stable or not count:
        return np.take(_stable_order(x, axis, descending), np.arange(count), axis)
    moved = np.moveaxis(x, axis, -1)
    lines = moved.reshape(-1, x.shape[axis])
    order = _leading(lines, count + 1, descending)
    values = np.take_along_axis(lines, order, 1)
    earlier, later, order = values[:, :-1], values[:, 1:], order[:, :count]
    for row in np.flatnonzero(((earlier == later) | (np.isnan(earlier) & np.isnan(later))).any(1)):
        ranks = np.unique(lines[row], return_inverse=True)[1]
        order[row] = selected(-ranks if descending else ranks, count)
    return np.moveaxis(order.reshape(*moved.shape[:-1], count), -1, axis).copy()
