"""Sorting and selection."""

from __future__ import annotations

import numpy as np

from oarlock.core.primitive import from_size, primitive
from oarlock.core.primitives.rules import ORDERED, replaced, shared_dtype
from oarlock.core.tensor import Array
from oarlock.ir import Dim, Kind, TensorType, dtypes

_PARTITION_FROM = 64
"""Along a shorter axis, sorting everything is as quick as selecting first."""


def _stable_order(x: Array, axis: int, descending: bool) -> Array:
    if not descending:
        return np.argsort(x, axis, kind="stable")
    order: Array = x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, kind="stable"), axis)
    return order


def order_type(x: TensorType, *, axis: int, count: Dim, descending: bool) -> TensorType:
    shared_dtype([x], ORDERED)
    return TensorType(dtypes.int64, replaced(x.shape, axis, count))


@primitive(Kind.HOST, order_type, prefers_native=from_size(1 << 16))
def sorted_positions(x: Array, *, axis: int, count: int, descending: bool) -> Array:
    """Where the first `count` elements in sorted order are. Equal ones keep their order, and NaN is the largest."""
    size = x.shape[axis]
    if size >= _PARTITION_FROM and 0 < count < size // 4:
        first, border = (size - count, size - count) if descending else (0, count - 1)
        parted = np.argpartition(x, border, axis)
        chosen = np.sort(np.take(parted, np.arange(count) + first, axis), axis)
        values, last = (np.take_along_axis(x, at, axis) for at in (chosen, np.take(parted, [border], axis)))
        if np.count_nonzero(x == last) == np.count_nonzero(values == last) and (last == last).all():  # no tie was cut
            return np.take_along_axis(chosen, _stable_order(values, axis, descending), axis)
    return np.take(_stable_order(x, axis, descending), np.arange(count), axis)
