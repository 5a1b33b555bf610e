"""Questions about sizes and axes, answered alike for integers and for symbols."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import Any, SupportsIndex

from oarlock.core import intrinsics
from oarlock.core.builder import unwrap_size
from oarlock.core.errors import GraphBreak
from oarlock.core.state import local
from oarlock.core.symbolic import Number, SizeLike, SymbolicInt, wrap_size
from oarlock.core.tensor import Tensor
from oarlock.ir import Dim, Size, sizes

_INTEGERS = frozenset([int])


def _decide(difference: Dim, relation: str) -> bool | None:
    if type(difference) is int:
        return sizes.holds(difference, relation)
    recording = local.state.recording
    return recording.decide(difference, relation) if recording else None


def are_known(shape: Iterable[object]) -> bool:
    """Whether all the sizes are plain integers."""
    return _INTEGERS.issuperset(map(type, shape))


def sizes_equal(a: SizeLike, b: SizeLike) -> bool | None:
    """Whether two sizes are equal, or None if only running the graph can tell."""
    return _decide(unwrap_size(a) - unwrap_size(b), "==")


def at_least(a: SizeLike, b: SizeLike) -> bool | None:
    """Whether `a >= b`, or None if only running the graph can tell."""
    return _decide(unwrap_size(a) - unwrap_size(b), ">=")


def size_min(a: SizeLike, b: SizeLike) -> Any:
    larger = at_least(a, b)
    if larger is None:
        return wrap_size(sizes.minimum(unwrap_size(a), unwrap_size(b)))
    return b if larger else a


def size_max(a: SizeLike, b: SizeLike) -> Any:
    larger = at_least(a, b)
    if larger is None:
        return wrap_size(sizes.maximum(unwrap_size(a), unwrap_size(b)))
    return a if larger else b


def expect_equal(a: SizeLike, b: SizeLike, problem: str, error: type[Exception] = ValueError) -> None:
    """Raise `error(problem)` unless the sizes are equal: now, or else when the graph runs."""
    if type(a) is not int or type(b) is not int or a != b:
        _expect(unwrap_size(a) - unwrap_size(b), "==", problem, error)


def expect_at_least(a: SizeLike, b: SizeLike, problem: str, error: type[Exception] = ValueError) -> None:
    """Raise `error(problem)` unless `a >= b`: now, or else when the graph runs."""
    _expect(unwrap_size(a) - unwrap_size(b), ">=", problem, error)


def _expect(difference: Dim, relation: str, problem: str, error: type[Exception]) -> None:
    recording = local.state.recording
    if type(difference) is Size and (recording is None or recording.trusts_sizes):
        return
    holds = _decide(difference, relation)
    if holds is None:
        intrinsics.primitives.require_size(size=difference, relation=relation, error=error.__name__, problem=problem)
    elif not holds:
        raise error(problem)


def learn_sizes(function: str) -> bool:
    """Run what is recorded so far, so that every size is known. False where there can be no graph break."""
    recording = local.state.recording
    if recording is None or not recording.may_break:
        return False
    recording.interrupt(GraphBreak(f"{function} depends on a size that is only known when the graph runs"))
    return True


def choose_equal(a: Sequence[SizeLike], b: Sequence[SizeLike], function: str, *, assumed: bool, problem: str) -> bool:
    """Whether two lists of sizes are equal, for a choice that cannot wait for the graph, such as that of a rank.

    If not even a graph break can tell, the answer is `assumed`, and a run that proves it wrong raises `problem`.
    """
    answers = list(map(sizes_equal, a, b))
    if len(a) != len(b) or False in answers:
        return False
    if None not in answers:
        return True
    if learn_sizes(function):
        return all(map(sizes_equal, a, b))
    distance = sum((unwrap_size(m) - unwrap_size(n)) * (unwrap_size(m) - unwrap_size(n)) for m, n in zip(a, b))
    if assumed:
        expect_equal(distance, 0, wrong_assumption(function, problem))
    else:
        expect_at_least(distance, 1, wrong_assumption(function, problem))
    return assumed


def wrong_assumption(function: str, problem: str) -> str:
    return f"{function}: {problem}, but that size was unknown when the graph was built"


def as_size(item: Any, for_minus_one: Dim | None = None) -> Any:
    """An integer argument that may be a size: an int, a symbolic size, or a tensor of one integer.

    A tensor's value becomes a symbol rather than a graph break. Unless it is known, it must not be negative,
    or -1 if there is a size `for_minus_one`.
    """
    if type(item) is int or type(item) is SymbolicInt:
        return item
    if type(item) is Size:
        return wrap_size(item)
    if type(item) is Number and not item.is_decidable and item.python_type is not float:
        item = item.tensor
    if not isinstance(item, Tensor):
        return operator.index(item)
    if item.dtype.is_inexact:
        raise TypeError(f"a size must be an integer, not a {item.dtype.label} tensor")
    return intrinsics.primitives.size_from(item, for_minus_one)


def as_shape(shape: Any, for_minus_ones: Sequence[Dim] = ()) -> tuple[Any, ...]:
    """A shape argument as a tuple of sizes. It may be a tensor, one size, or a list that holds tensors.

    `for_minus_ones` goes with its last entries, for `as_size`.
    """
    if type(shape) in (list, tuple) and not for_minus_ones and are_known(shape):
        return tuple(shape)
    if isinstance(shape, Tensor) and shape.ndim:
        shape = [shape[position] for position in range(len(shape))]
    elif not isinstance(shape, Iterable) or getattr(shape, "ndim", 1) == 0:
        shape = [shape]
    if not for_minus_ones:
        return tuple(map(as_size, shape))
    items = list(shape)
    return tuple(map(as_size, items, [*[None] * (len(items) - len(for_minus_ones)), *for_minus_ones]))


def normalize_axis(axis: SupportsIndex, ndim: int) -> int:
    """An axis counted from the front. As in Paddle, a 0-d tensor accepts 0 and -1."""
    position, limit = operator.index(axis), max(ndim, 1)
    if not -limit <= position < limit:
        raise ValueError(f"axis {position} is out of range for a tensor of {ndim} dimensions")
    return position % limit


def normalize_axes(axes: Any, ndim: int) -> tuple[int, ...]:
    """The sorted axes of a reduction. None and an empty list both mean all of them."""
    if axes is None:
        return tuple(range(ndim))
    if type(axes) is int and ndim:
        return (normalize_axis(axes, ndim),)
    if isinstance(axes, Tensor):
        axes = axes.tolist()
    listed = list(axes) if isinstance(axes, Iterable) else [axes]
    positions = sorted(normalize_axis(axis, ndim) for axis in listed)
    if len(set(positions)) != len(positions):
        raise ValueError(f"axes {listed} name one axis twice")
    return tuple(positions) if positions and ndim else tuple(range(ndim))
