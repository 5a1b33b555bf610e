"""Reading images at fractional positions."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence

from oarlock.core import primitives as P
from oarlock.core.argument_types import ShapeLike
from oarlock.core.composite import composite, when_large
from oarlock.core.conversion import astype, widened
from oarlock.core.declaration import declared
from oarlock.core.shapes import as_shape, expect_at_least
from oarlock.core.tensor import Tensor
from oarlock.core.views import without_gradient
from oarlock.ir import DType, dtypes
from oarlock.nn.functional.arguments import expect_shape
from oarlock.nn.functional.lookups import looked_up
from oarlock.nn.functional.shorthands import kept
from oarlock.tensor.keywords import with_extra_keywords

__all__ = ["affine_grid", "grid_sample"]


def sampled(images: Tensor, image: Tensor, coordinates: Sequence[Tensor], *, nearest: bool = False) -> Tensor:
    """Interpolate `[count, *spatial, channels]` linearly, with zeros outside.

    `image` says which one to read, and `coordinates` where along each spatial axis. They broadcast
    against each other, and the result has their shape followed by the channels.
    """
    spatial = images.shape[1:-1]
    table = P.reshape(images, shape=(math.prod(images.shape[:-1]), images.shape[-1]))
    taps: list[list[tuple[Tensor, Tensor]]] = []
    for position in coordinates:
        if nearest:
            taps.append([(P.round_even(position), P.scalar(1, position.dtype))])
        else:
            below = P.floor(without_gradient(position))
            taps.append([(below, 1 - (position - below)), (below + 1, position - below)])
    terms = []
    for corner in itertools.product(*taps):
        row, inside = image, P.scalar(True, dtypes.bool_)
        for (position, _), size in zip(corner, spatial, strict=True):
            is_within = (position >= 0) & (position < size)
            row, inside = row * size + astype(kept(is_within, position), dtypes.int64), inside & is_within
        weight = astype(functools.reduce(P.multiply, [share for _, share in corner]), images.dtype)
        terms.append(kept(inside[..., None], looked_up(table, row) * weight[..., None]))
    return functools.reduce(P.add, terms)


def _pixel_position(unit: Tensor, size: int, padding_mode: str, align_corners: bool) -> Tensor:
    """Where a coordinate between -1 and 1 falls along an axis."""
    span, start = (size - 1, 0.0) if align_corners else (size, -0.5)
    position = (unit + 1) * 0.5 * span
    if padding_mode == "reflection":
        period = P.maximum(P.scalar(2 * span, unit.dtype), P.scalar(1, unit.dtype))
        position = P.remainder(position, period)
        position = P.where(position <= span, position, period - position)
    position = position + start
    if padding_mode == "zeros":
        return position
    return P.where(position >= size - 1, P.scalar(size - 1, unit.dtype), P.relu(position))


@composite(fuses=when_large, paddle_name="grid_sample")
def _grid_sample(x: Tensor, grid: Tensor, *, mode: str, padding_mode: str, align_corners: bool) -> Tensor:
    coordinates = [
        _pixel_position(widened(grid)[..., -1 - axis], size, padding_mode, align_corners)
        for axis, size in enumerate(x.shape[2:])
    ]
    image = P.positions(grid.ir_type.shape[:-1], 0)
    return P.move_axis(sampled(P.move_axis(x, 1, -1), image, coordinates, nearest=mode == "nearest"), -1, 1)


@with_extra_keywords
def grid_sample(
    x: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = True,
    name: str | None = None,
) -> Tensor:
    """Read images or volumes at a grid of `(x, y)` or `(x, y, z)` points, which span them from -1 to 1."""
    if mode not in ("bilinear", "nearest"):
        raise ValueError(f"mode must be 'bilinear' or 'nearest', not {mode!r}")
    if padding_mode not in ("zeros", "border", "reflection"):
        raise ValueError(f"padding_mode must be 'zeros', 'border' or 'reflection', not {padding_mode!r}")
    if x.ndim not in (4, 5) or grid.ndim != x.ndim:
        raise ValueError(f"the input and the grid must both have 4 or 5 dimensions, not {x.ndim} and {grid.ndim}")
    expect_shape(grid, [x.shape[0], *grid.shape[1:-1], x.ndim - 2], "the grid")
    for size in x.shape[2:]:
        expect_at_least(size, 1, "grid_sample cannot read an empty image")
    return _grid_sample(x, grid, mode=mode, padding_mode=padding_mode, align_corners=bool(align_corners))


def _unit_positions(shape: Sequence[int], axis: int, align_corners: bool, dtype: DType) -> Tensor:
    index, size = astype(P.positions(tuple(shape), axis), dtype), P.scalar(shape[axis], dtype)
    return 2 * index / kept(size > 1, size - 1, 1) - 1 if align_corners else (2 * index + 1) / size - 1


@with_extra_keywords
@declared(output_shape="out_shape")
def affine_grid(theta: Tensor, out_shape: ShapeLike, align_corners: bool = True, name: str | None = None) -> Tensor:
    """The grid for `grid_sample` that applies `[batch, 2, 3]` or `[batch, 3, 4]` affine maps."""
    shape = as_shape(out_shape)
    if len(shape) not in (4, 5):
        raise ValueError(f"out_shape must have 4 or 5 entries, not {len(shape)}")
    spatial, rank = shape[2:], len(shape) - 2
    expect_shape(theta, [shape[0], rank, rank + 1], "theta")
    columns = P.reshape(theta, shape=(theta.shape[0], *[1] * rank, rank, rank + 1))
    grid = columns[..., rank]
    for axis in range(rank):
        grid = grid + columns[..., rank - 1 - axis] * _unit_positions((*spatial, 1), axis, align_corners, theta.dtype)
    return grid
