"""Reading a tensor at positions that are already known to be in range."""

from __future__ import annotations

import math

from oarlock.core import primitives as P
from oarlock.core.tensor import Tensor


def looked_up(table: Tensor, positions: Tensor) -> Tensor:
    """The rows of `table` at checked positions of any shape."""
    rows = P.gather(table, P.reshape(positions, shape=(math.prod(positions.shape),)), axis=0)
    return P.reshape(rows, shape=(*positions.shape, *table.shape[1:]))


def picked(x: Tensor, positions: Tensor, axis: int) -> Tensor:
    """`take_along_axis`, for checked positions that have the shape of `x` outside `axis`."""
    outer, inner = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
    shape = (outer, positions.shape[axis], inner)
    linear = P.positions(shape, 0) * x.shape[axis] + P.reshape(positions, shape=shape)
    if axis < x.ndim - 1:
        linear = linear * inner + P.positions(shape, 2)
    flat = P.reshape(x, shape=(math.prod(x.shape),))
    return P.reshape(looked_up(flat, linear), shape=tuple(positions.shape))
