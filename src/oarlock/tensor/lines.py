"""Helpers that add, drop and merge axes, or treat a tensor as a batch of lines along its last axis."""

from __future__ import annotations

from collections.abc import Sequence

from oarlock.core import primitives as P
from oarlock.core.argument_types import Operand
from oarlock.core.tensor import Tensor
from oarlock.ir import Dim, dtypes, sizes


def length(x: Tensor, axis: int = -1) -> Dim:
    return x.ir_type.shape[axis]


def flat(x: Tensor) -> Tensor:
    return P.reshape(x, shape=(x.ir_type.numel,))


def with_axis(x: Tensor, axis: int) -> Tensor:
    """A new axis of length one, which ends up at `axis`."""
    shape, position = x.ir_type.shape, axis % (x.ndim + 1)
    return P.reshape(x, shape=(*shape[:position], 1, *shape[position:]))


def without_axes(x: Tensor, axes: Sequence[int]) -> Tensor:
    """Drop axes of length one."""
    return P.reshape(x, shape=tuple([size for axis, size in enumerate(x.ir_type.shape) if axis not in axes]))


def grouped(x: Tensor, *groups: Sequence[int]) -> Tensor:
    """One axis for each group of axes, in this order."""
    moved = P.transpose(x, perm=tuple(axis for group in groups for axis in group))
    return P.reshape(moved, shape=tuple(sizes.product(length(x, axis) for axis in group) for group in groups))


def as_lines(x: Tensor, axes: Sequence[int]) -> Tensor:
    """Merge `axes` into a last one."""
    return grouped(x, *[[axis] for axis in range(x.ndim) if axis not in axes], axes)


def shifted(x: Tensor, offset: int, fill: Operand) -> Tensor:
    """Each line moved one place to the right (1) or the left (-1)."""
    padded = P.pad(x, [(0, 0)] * (x.ndim - 1) + [(1, 0) if offset > 0 else (0, 1)], fill)
    return P.narrow(padded, x.ndim - 1, int(offset < 0), length(x))


def unraveled(position: Tensor, shape: Sequence[Dim]) -> list[Tensor]:
    """Positions in a row-major array of this shape, as one tensor of coordinates for each axis."""
    coordinates: list[Tensor] = []
    for size in shape[:0:-1]:
        divisor = P.maximum(P.size_value(size=size), P.scalar(1, dtypes.int64))  # an empty axis has no positions
        coordinates.insert(0, P.remainder(position, divisor))
        position = P.floor_divide(position, divisor)
    return [position, *coordinates]


def zeros_with_gradient(x: Tensor) -> Tensor:
    """Zeros whatever `x` holds, NaN included, through which `x` gets a gradient of zeros rather than none."""
    return P.where(P.scalar(False, dtypes.bool_), x, P.scalar(0, x.dtype))
