"""Helpers that treat a tensor as a batch of lines along its last axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from oarlock.core import primitives as P
from oarlock.core.tensor import Tensor
from oarlock.ir import Dim, sizes
from oarlock.tensor.gathering import picked_along
from oarlock.tensor.sorting import argsort


def length(x: Tensor, axis: int = -1) -> Dim:
    return x._type.shape[axis]


def flat(x: Tensor) -> Tensor:
    return P.reshape(x, shape=(x._type.numel,))


def with_axis(x: Tensor, axis: int) -> Tensor:
    """A new axis of length one, which ends up at `axis`."""
    shape, position = x._type.shape, axis % (x.ndim + 1)
    return P.reshape(x, shape=(*shape[:position], 1, *shape[position:]))


def without_axes(x: Tensor, axes: Sequence[int]) -> Tensor:
    """Drop axes of length one."""
    return P.reshape(x, shape=tuple(size for axis, size in enumerate(x._type.shape) if axis not in axes))


def grouped(x: Tensor, *groups: Sequence[int]) -> Tensor:
    """One axis for each group of axes, in this order."""
    moved = P.transpose(x, perm=tuple(axis for group in groups for axis in group))
    return P.reshape(moved, shape=tuple(sizes.product(length(x, axis) for axis in group) for group in groups))


def as_lines(x: Tensor, axes: Sequence[int]) -> Tensor:
    """Merge `axes` into a last one."""
    return grouped(x, *[[axis] for axis in range(x.ndim) if axis not in axes], axes)


def picked(x: Tensor, index: Tensor) -> Tensor:
    """From each line, the elements at that line's own positions, which must be in range."""
    return picked_along(x, index, x.ndim - 1)


def shifted(x: Tensor, offset: int, fill: Any) -> Tensor:
    """Each line moved one place to the right (1) or the left (-1)."""
    padded = P.pad(x, [(0, 0)] * (x.ndim - 1) + [(1, 0) if offset > 0 else (0, 1)], fill)
    return P.narrow(padded, x.ndim - 1, int(offset < 0), length(x))


def line_order(keys: Tensor) -> Tensor:
    """The positions that sort each line, stably and with NaN last."""
    return argsort(keys, stable=True)
