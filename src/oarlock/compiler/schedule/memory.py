"""Buffers, and strided ways of addressing them."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from oarlock.ir import Dim, DType, Shape, TensorType, dtypes, sizes
from oarlock.ir.patterns import Pattern, coalesce, strides_on
from oarlock.ir.sizes import estimate

MOST_TILE_BYTES = 4 << 20
"""Of the arena in which the body of a `Tiled` step works."""
SUMMABLE = (dtypes.float32, dtypes.float64, dtypes.float16, dtypes.bfloat16)
"""The element types of sequences that the runtime can add up, by number."""
_REMEMBERED = 1024
"""Most steps of a program share their shapes and patterns with others, so what follows from those is kept."""


class Buffer:
    """Elements that are written before they are read. The memory planner gives each buffer its `place`."""

    __slots__ = ("dtype", "place", "size")

    def __init__(self, dtype: DType, size: Dim, place: Any = None) -> None:
        self.dtype, self.size, self.place = dtype, size, place

    @property
    def nbytes(self) -> Dim:
        return self.size * self.dtype.itemsize


class Argument(NamedTuple):
    """The place of an array that the caller passes: an input, or an output that it has allocated."""

    number: int


class ConstantMemory:
    def __init__(self, array: Any) -> None:
        self.array = array


class Arena(NamedTuple):
    offset: int


class GrowingMemory(NamedTuple):
    """Memory that grows when the program asks, for a buffer whose size only a run reveals."""

    slot: int


class BufferView(NamedTuple):
    """A tensor in a buffer. The offset and strides count elements."""

    buffer: Buffer
    offset: Dim
    shape: Shape
    strides: Shape

    @property
    def numel(self) -> Dim:
        return sizes.product(self.shape)

    @property
    def spread(self) -> int:
        """Roughly how many distinct elements it addresses."""
        return estimate(sizes.product(size for size, stride in zip(self.shape, self.strides) if stride != 0))

    def order(self) -> tuple[int, ...]:
        """Its axes from outermost in memory to innermost. An axis without a stride follows the one before it."""
        return _memory_order(self.shape, self.strides)

    def pattern(self, order: Iterable[int]) -> Pattern:
        return _pattern(self.shape, self.strides, tuple(order))

    def fills_buffer(self, order: Iterable[int]) -> bool:
        """Whether walking its axes in this order visits the whole buffer from start to end."""
        return self.offset == 0 and self.pattern(order) == sequential(self.buffer.size)

    def broadcast(self, shape: Shape) -> BufferView:
        own = [0 if size == 1 else stride for size, stride in zip(self.shape, self.strides)]
        return BufferView(self.buffer, self.offset, shape, (*[0] * (len(shape) - len(own)), *own))

    def transposed(self, perm: Sequence[int]) -> BufferView:
        return self._replace(shape=tuple(self.shape[a] for a in perm), strides=tuple(self.strides[a] for a in perm))

    def sliced(self, starts: Shape, shape: Shape, steps: Sequence[int]) -> BufferView:
        offset = self.offset + sum(start * stride for start, stride in zip(starts, self.strides))
        return BufferView(self.buffer, offset, shape, tuple(stride * step for stride, step in zip(self.strides, steps)))

    def reshaped(self, shape: Shape) -> BufferView | None:
        """None if no strides give that shape, so that it takes a copy."""
        if self.numel == 0:
            return BufferView(self.buffer, 0, shape, (0,) * len(shape))
        strides = strides_on(self.pattern(range(len(self.shape))), shape)
        return None if strides is None else BufferView(self.buffer, self.offset, shape, strides)


@functools.lru_cache(maxsize=_REMEMBERED)
def _memory_order(shape: Shape, strides: Shape) -> tuple[int, ...]:
    moving = [axis for axis, stride in enumerate(strides) if stride != 0 and shape[axis] != 1]
    ranks = _dense_ranks(shape, strides, moving) or {axis: abs(estimate(strides[axis])) for axis in moving}
    keys, key = [], float("inf")
    for axis in range(len(shape)):
        key = ranks.get(axis, key)
        keys.append(key)
    return tuple(sorted(range(len(keys)), key=lambda axis: -keys[axis]))


def _dense_ranks(shape: Shape, strides: Shape, axes: Sequence[int]) -> dict[int, int] | None:
    """Numbers the axes from the innermost, if they leave no gaps. An estimated size of 0 or 1 misorders them."""
    by_stride = {strides[axis]: axis for axis in axes}
    ranks: dict[int, int] = {}
    stride: Dim = 1
    while (axis := by_stride.pop(stride, None)) is not None:
        ranks[axis], stride = len(ranks), stride * shape[axis]
    return ranks if len(ranks) == len(axes) else None


Order: TypeAlias = Sequence[int]
"""A dense tensor's axes, outermost in memory first."""


@dataclass(frozen=True)
class Strided:
    """The layout of a slice or a broadcast. Its strides count elements, and none is negative."""

    strides: tuple[int, ...]


Layout: TypeAlias = Order | Strided


def argument_view(type_: TensorType, layout: Layout, number: int) -> BufferView:
    if not isinstance(layout, Strided):
        return dense_view(type_.dtype, type_.shape, layout, Argument(number))
    reach = 1 + sum((size - 1) * stride for size, stride in zip(type_.shape, layout.strides))
    return BufferView(Buffer(type_.dtype, reach, Argument(number)), 0, type_.shape, layout.strides)


def dense_strides(shape: Shape, order: Sequence[int]) -> Shape:
    strides: list[Dim] = [0] * len(shape)
    stride: Dim = 1
    for axis in reversed(order):
        strides[axis], stride = stride, stride * shape[axis]
    return tuple(strides)


def dense_view(dtype: DType, shape: Shape, order: Sequence[int] | None = None, place: Any = None) -> BufferView:
    """A new buffer, seen with its axes in this order in memory."""
    strides = dense_strides(shape, range(len(shape)) if order is None else order)
    return BufferView(Buffer(dtype, sizes.product(shape), place), 0, shape, strides)


@functools.lru_cache(maxsize=_REMEMBERED)
def _pattern(shape: Shape, strides: Shape, order: tuple[int, ...]) -> Pattern:
    return coalesce((shape[axis], strides[axis]) for axis in order)


def sequential(count: Dim) -> Pattern:
    return () if count == 1 else ((count, 1),)


@functools.lru_cache(maxsize=_REMEMBERED)
def boundaries(pattern: Pattern) -> frozenset[Dim]:
    """How many iterations pass between the steps of each axis but the innermost."""
    return frozenset(itertools.accumulate([size for size, _ in pattern[:0:-1]], lambda inner, size: inner * size))


def loop_sizes(cuts: Iterable[Dim], total: Dim) -> Shape | None:
    """The loops, outermost first, that have all these boundaries. None if they do not nest."""
    inner: Any = {*cuts} - {total, 1}
    if not inner:
        return (total,)
    depth = {cut: sum(sizes.exact_quotient(cut, other) is not None for other in inner) for cut in inner}
    chain = [1, *sorted(inner, key=depth.__getitem__), total]
    found: Any = [sizes.exact_quotient(outer, inner) for inner, outer in itertools.pairwise(chain)]
    return None if None in found else tuple(reversed(found))


def reordering(visit: Pattern, cuts: Iterable[Dim], total: Dim) -> Callable[[Pattern], Pattern] | None:
    """Given that `visit` reaches each of `total` iterations once, a function that puts their patterns in that order.

    `cuts` are the boundaries of those patterns. None if it does not reach each once, or the loops do not nest.
    """
    axes = sorted(range(len(visit)), key=lambda axis: -estimate(visit[axis][1]))
    in_order = tuple(visit[axis] for axis in axes)
    loops = loop_sizes({*cuts, *boundaries(in_order)}, total)
    if loops is None or coalesce(in_order) != ((total, 1),):
        return None
    rest, parts = list(range(len(loops))), {}
    for axis in axes:
        count = next(
            (n for n in range(len(rest) + 1) if sizes.product(loops[k] for k in rest[:n]) == visit[axis][0]), 0
        )
        parts[axis], rest = rest[:count], rest[count:]
    order = [loop for axis in range(len(visit)) for loop in parts[axis]]

    def walk(pattern: Pattern) -> Pattern:
        strides = strides_on(pattern, loops)
        assert strides is not None
        return coalesce((loops[loop], strides[loop]) for loop in order)

    return None if rest else walk
