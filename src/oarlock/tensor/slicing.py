"""Regular parts of a tensor: slices and windows."""

from __future__ import annotations

import builtins
from collections.abc import Sequence

from oarlock.core import primitives as P
from oarlock.core.argument_types import IntLike, IntsLike, Operand, ShapeLike
from oarlock.core.indexing import set_item
from oarlock.core.shapes import as_shape, as_size, at_least, expect_at_least, normalize_axis
from oarlock.core.tensor import Tensor
from oarlock.tensor.arguments import distinct_axes, integers, is_literal
from oarlock.tensor.creation import clone

__all__ = ["crop", "narrow", "select_scatter", "slice", "slice_scatter", "strided_slice"]


def _index(
    x: Tensor,
    axes: IntsLike,
    starts: Tensor | Sequence[IntLike],
    ends: Tensor | Sequence[IntLike],
    strides: IntsLike | None,
) -> tuple[builtins.slice, ...]:
    positions = distinct_axes(axes, x.ndim)
    steps = [1] * len(positions) if strides is None else integers(strides)
    if not len(positions) == len(starts) == len(ends) == len(steps):
        raise ValueError(f"each of the axes {positions} needs one start, one end and one stride")
    parts = {axis: builtins.slice(starts[n], ends[n], steps[n]) for n, axis in enumerate(positions)}
    return tuple(parts.get(axis, builtins.slice(None)) for axis in range(x.ndim))


def slice(
    input: Tensor, axes: Sequence[int], starts: Tensor | Sequence[IntLike], ends: Tensor | Sequence[IntLike]
) -> Tensor:
    """A view from `starts` up to `ends` along `axes`. Bounds are clamped, as in Python's slices."""
    return input[_index(input, axes, starts, ends, None)]


def strided_slice(
    x: Tensor,
    axes: Sequence[int],
    starts: Tensor | Sequence[IntLike],
    ends: Tensor | Sequence[IntLike],
    strides: IntsLike,
    name: str | None = None,
) -> Tensor:
    """`slice`, with a step along each axis."""
    return x[_index(x, axes, starts, ends, strides)]


def narrow(input: Tensor, dim: int, start: IntLike, length: IntLike) -> Tensor:
    """A view of `length` elements from `start` along one axis."""
    axis, start, length = normalize_axis(dim, input.ndim), as_size(start), as_size(length)
    size = input.shape[axis]
    problem = f"narrow: {length!r} elements from {start!r} do not fit in axis {axis} of shape {input.shape}"
    first = start + size if at_least(start, 0) is False else start
    for margin in (first, length, size - first - length):
        expect_at_least(margin, 0, problem)
    return slice(input, [axis], [first], [first + length])


def crop(x: Tensor, shape: ShapeLike | None = None, offsets: IntsLike | None = None, name: str | None = None) -> Tensor:
    """A copy of the block of `shape` that starts at `offsets`. A size of -1 reaches to the end."""
    own = x.shape
    starts = (0,) * len(own) if offsets is None else as_shape(offsets)
    sizes = own if shape is None else as_shape(shape)
    problem = f"crop: a block of shape {list(sizes)} at {list(starts)} does not fit in shape {own}"
    if not len(own) == len(starts) == len(sizes):
        raise ValueError(problem)
    sizes = [whole - start if is_literal(size, -1) else size for whole, start, size in zip(own, starts, sizes)]
    for whole, start, size in zip(own, starts, sizes):
        for margin in (start, size, whole - start - size):
            expect_at_least(margin, 0, problem)
    return P.strided_slice(x, starts=starts, shape=tuple(sizes), steps=(1,) * len(own))


def assigned(x: Tensor, index: object, value: Operand, *, accumulate: bool = False) -> Tensor:
    """What `x` would be after `x[index] = value`."""
    result = clone(x)
    set_item(result, index, value, accumulate=accumulate)
    return result


def slice_scatter(
    x: Tensor,
    value: Tensor,
    axes: Sequence[int],
    starts: Tensor | Sequence[IntLike],
    ends: Tensor | Sequence[IntLike],
    strides: IntsLike,
    name: str | None = None,
) -> Tensor:
    """A copy of `x` with `value` in place of a strided slice."""
    return assigned(x, _index(x, axes, starts, ends, strides), value)


def select_scatter(x: Tensor, values: Tensor, axis: int, index: int, name: str | None = None) -> Tensor:
    """A copy of `x` with `values` in place of one slice along an axis."""
    return assigned(x, (*[builtins.slice(None)] * normalize_axis(axis, x.ndim), index), values)
