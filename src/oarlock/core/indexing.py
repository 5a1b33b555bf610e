"""`x[index]` and `x[index] = value`, with NumPy's rules. Integers and slices give views; arrays give copies."""

from __future__ import annotations

import functools
import operator
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from oarlock.core import primitives as P
from oarlock.core.builder import unwrap_size
from oarlock.core.conversion import as_tensor, astype
from oarlock.core.mutation import modify
from oarlock.core.primitives.known_values import contents_at_hand
from oarlock.core.shapes import (
    are_known,
    as_size,
    at_least,
    expect_at_least,
    expect_equal,
    size_max,
    size_min,
    sizes_equal,
)
from oarlock.core.symbolic import Number, SymbolicInt, number_tensor, wrap_size
from oarlock.core.tensor import Tensor
from oarlock.core.views import Step, apply_steps, view_of
from oarlock.ir import Shape, dtypes, sizes

_PLAIN_BOUNDS = frozenset([int, type(None)])


class _Pick(NamedTuple):
    """An array index, which covers `rank` axes of the view from `axis` on."""

    axis: int
    rank: int
    tensor: Tensor


def _is_dynamic(item: object) -> bool:
    return isinstance(item, Tensor) or (type(item) is Number and not item.is_decidable)


def _dynamic_tensor(item: object) -> Tensor:
    tensor = item if isinstance(item, Tensor) else number_tensor(item)
    if not tensor.dtype.is_integer:
        raise TypeError(f"an index must be an integer, not {tensor.dtype.label}")
    return astype(P.reshape(tensor, shape=()), dtypes.int64)


def _known_integer(item: Any) -> Any:
    """An integer or a size if the item's value can be had without running the graph, else a 0-d tensor."""
    if not _is_dynamic(item):
        return item if type(item) in (int, SymbolicInt) else operator.index(item)
    tensor = _dynamic_tensor(item)
    known = contents_at_hand(tensor)
    return tensor if known is None else wrap_size(known.item())


def position_in(item: Any, size: int, axis: int = 0) -> Any:
    """An integer index as a size in `[0, size)`. Raises IndexError, now or when the graph runs."""
    item = _known_integer(item)
    is_forward = None if isinstance(item, Tensor) else at_least(item, 0)
    if is_forward is None:
        return as_size(P.checked_index(_dynamic_tensor(item), unwrap_size(size)))
    position = item if is_forward else item + size
    if type(position) is not int or type(size) is not int or not 0 <= position < size:
        problem = f"index {unwrap_size(item)} is out of range for axis {axis} of size {unwrap_size(size)}"
        expect_at_least(size, position + 1 if is_forward else -item, problem, IndexError)
    return position


def _bound(item: Any, size: int, lowest: int) -> Any:
    """A slice's start or stop, counted from the front and clamped to `[lowest, size + lowest]`."""
    item = _known_integer(item)
    is_forward = None if isinstance(item, Tensor) else at_least(item, 0)
    if is_forward is not None:
        if type(item) is int and item >= 2**31 - 1 and type(size) is not int:  # Paddle's way to say "the end"
            return size + lowest
        return size_min(item, size + lowest) if is_forward else size_max(item + size, lowest)
    tensor, limit = _dynamic_tensor(item), number_tensor(size)
    tensor = P.where(tensor < 0, tensor + limit, tensor) - lowest
    return as_size(P.minimum(P.relu(tensor), limit)) + lowest


def slice_bounds(part: slice, size: int) -> tuple[int, int, int]:
    """The start, the number of elements and the step of a slice of an axis."""
    start, stop = part.start, part.stop
    step = 1 if part.step is None else operator.index(part.step)
    if step == 0:
        raise ValueError("a slice's step cannot be zero")
    if step > 0:
        start = 0 if start is None else _bound(start, size, 0)
        stop = size if stop is None else _bound(stop, size, 0)
        return start, size_max((stop - start + step - 1) // step, 0), step
    start = size - 1 if start is None else _bound(start, size, -1)
    stop = -1 if stop is None else _bound(stop, size, -1)
    return start, size_max((start - stop - step - 1) // -step, 0), step


def _as_item(item: Any) -> Any:
    if isinstance(item, list | tuple | range) and not len(item):
        return as_tensor(item, dtypes.int64)
    if isinstance(item, list | tuple | range | np.ndarray | bool | np.bool_):
        item = as_tensor(item)
    if isinstance(item, float) or (isinstance(item, Tensor) and item.dtype.is_inexact):
        raise IndexError("an index must be made of integers or bools")
    return item


def _is_mask(item: object) -> bool:
    return isinstance(item, Tensor) and item.dtype is dtypes.bool_


def _parse(own: list[int], index: object) -> tuple[list[Step], list[_Pick]]:
    """The view that an index's basic parts make of this shape, and the arrays that then pick from it."""
    items = [_as_item(item) for item in (index if type(index) is tuple else (index,))]
    used = sum(item.ndim if _is_mask(item) else item is not None and item is not Ellipsis for item in items)
    if used > len(own) or sum(item is Ellipsis for item in items) > 1:
        raise IndexError(f"too many indices, or more than one ellipsis, for a tensor of shape {own}")
    has_arrays = any(isinstance(item, Tensor) and (item.ndim or _is_mask(item)) for item in items)
    starts, counts, steps = [0] * len(own), list(own), [1] * len(own)
    shape: list[int] = []
    picks, axis = [], 0
    for item in items:
        if item is None:
            shape.append(1)
        elif item is Ellipsis:
            shape += own[axis : axis + len(own) - used]
            axis += len(own) - used
        elif type(item) is slice:
            starts[axis], counts[axis], steps[axis] = slice_bounds(item, own[axis])
            shape.append(counts[axis])
            axis += 1
        elif has_arrays:
            tensor = item if isinstance(item, Tensor) else number_tensor(item)
            rank = tensor.ndim if _is_mask(tensor) else 1
            picks.append(_Pick(len(shape), max(rank, 1), tensor if rank else P.reshape(tensor, shape=(1,))))
            shape += own[axis : axis + rank] or [1]
            axis += rank
        else:
            starts[axis], counts[axis] = position_in(item, own[axis], axis), 1
            axis += 1
    shape += own[axis:]
    sliced = {"starts": unwrap_size(tuple(starts)), "shape": unwrap_size(tuple(counts)), "steps": tuple(steps)}
    view: list[Step] = []
    if sliced["shape"] != unwrap_size(tuple(own)) or set(steps) - {1} or set(sliced["starts"]) - {0}:
        view.append((P.strided_slice, sliced))
    if unwrap_size(tuple(shape)) != sliced["shape"]:
        view.append((P.reshape, {"shape": unwrap_size(tuple(shape))}))
    return view, picks


class _Flattened(NamedTuple):
    """Array indices as one vector of positions along one axis of a view."""

    steps: list[Step]
    axis: int
    positions: Tensor
    result_shape: Shape


def _flatten(shape: Shape, picks: list[_Pick]) -> _Flattened:
    covered = [axis for pick in picks for axis in range(pick.axis, pick.axis + pick.rank)]
    rest = [axis for axis in range(len(shape)) if axis not in covered]
    first = covered[0] if covered[-1] - covered[0] + 1 == len(covered) else 0
    linear = None
    for axis, rank, index in picks:
        span = shape[axis : axis + rank]
        if _is_mask(index):
            for a, b in zip(index.ir_type.shape, span):
                expect_equal(
                    a, b, f"a mask of shape {index.shape} does not match axes of sizes {list(span)}", IndexError
                )
            positions = P.nonzero(index)
        else:
            positions = P.checked_index(index, span[0])
        linear = positions if linear is None else linear * P.size_value(size=sizes.product(span)) + positions
    assert linear is not None
    before, after = (tuple(shape[axis] for axis in axes) for axes in (rest[:first], rest[first:]))
    steps: list[Step] = [
        (P.transpose, {"perm": (*rest[:first], *covered, *rest[first:])}),
        (P.reshape, {"shape": (*before, sizes.product(shape[axis] for axis in covered), *after)}),
    ]
    if covered == [first]:  # they would change nothing, but each would need a gradient of the whole tensor
        steps = []
    flat = P.reshape(linear, shape=(linear.ir_type.numel,))
    return _Flattened(steps, first, flat, (*before, *linear.ir_type.shape, *after))


def _view_shape(x: Tensor, steps: list[Step]) -> Shape:
    return steps[-1][1]["shape"] if steps else x.ir_type.shape


def _as_key(index: object) -> tuple[Hashable, ...] | None:
    """An index of plain integers and slices, with a tuple for each slice. None for any other."""
    key: list[Hashable] = []
    for item in index if type(index) is tuple else (index,):
        if type(item) is slice:
            item = item.start, item.stop, item.step
            if not _PLAIN_BOUNDS.issuperset(map(type, item)):
                return None
        elif not (type(item) is int or item is None or item is Ellipsis):
            return None
        key.append(item)
    return tuple(key)


@functools.lru_cache(maxsize=1024)
def _plain_steps(shape: tuple[int, ...], key: tuple[Hashable, ...]) -> list[Step]:
    """Parsing takes several times as long as a small view, and loops ask for the same ones again."""
    return _parse(list(shape), tuple([slice(*item) if type(item) is tuple else item for item in key]))[0]


def get_item(x: Tensor, index: object) -> Tensor:
    shape = x.shape
    if (key := _as_key(index)) is not None and are_known(shape):
        return view_of(x, *_plain_steps(tuple(shape), key))
    steps, picks = _parse(shape, index)
    if not picks:
        return view_of(x, *steps)
    flat = _flatten(_view_shape(x, steps), picks)
    picked = P.gather(apply_steps(x, steps + flat.steps), flat.positions, axis=flat.axis)
    return P.reshape(picked, shape=flat.result_shape)


def _fitted(value: Tensor, shape: Shape) -> Tensor:
    own = value.ir_type.shape
    while len(own) > len(shape) and sizes_equal(own[0], 1) is not False:  # the reshape checks what is unknown
        own = own[1:]
    return P.broadcast_to(P.reshape(value, shape=own), shape)


def set_item(x: Tensor, index: object, value: object, *, accumulate: bool = False) -> None:
    """`accumulate` adds to the elements instead, once for each time that array indices name them."""
    new = as_tensor(value, x.dtype)
    steps, picks = _parse(x.shape, index)
    shape = _view_shape(x, steps)
    if not picks:
        new = _fitted(new, shape)
        if not x.stop_gradient and all(step is not P.strided_slice for step, _ in steps):
            # What is overwritten whole gets a gradient of zeros, as it would if the sizes were symbols.
            steps.append((P.strided_slice, {"starts": (0,) * len(shape), "shape": shape, "steps": (1,) * len(shape)}))
        modify(x, steps, (lambda part: part + new) if accumulate else (lambda part: new))
    elif len(picks) == 1 and _is_mask(picks[0].tensor) and new.ir_type.numel == 1 and not accumulate:
        axis, rank, mask = picks[0]
        for a, b in zip(mask.ir_type.shape, shape[axis:]):
            expect_equal(a, b, f"a mask of shape {mask.shape} does not match a tensor of shape {x.shape}", IndexError)
        mask = P.reshape(mask, shape=mask.ir_type.shape + (1,) * (len(shape) - axis - rank))
        modify(x, steps, lambda part: P.where(mask, P.reshape(new, shape=()), part))
    else:
        flat = _flatten(shape, picks)
        merged = _view_shape(x, steps + flat.steps)
        updates_shape = (*merged[: flat.axis], *flat.positions.ir_type.shape, *merged[flat.axis + 1 :])
        updates = P.reshape(_fitted(new, flat.result_shape), shape=updates_shape)
        attrs = {"axis": flat.axis, "accumulate": accumulate}
        modify(x, steps + flat.steps, lambda part: P.scatter(part, flat.positions, updates, **attrs))
