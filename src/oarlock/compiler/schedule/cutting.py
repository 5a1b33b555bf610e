"""Cuts one step into equal tiles along one of its loops, and tells what a tile touches. All sizes must be known.

    map [64, 32]: b<2048:1> = exp(a<2048:1>)      in 8 tiles is      map [8, 32]: b<256:1> = exp(a<256:1>)

where each tile's `a` and `b` start 256 elements after those of the tile before.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias, cast

from oarlock.compiler.schedule import steps as S
from oarlock.compiler.schedule.memory import Buffer, BufferView, sequential
from oarlock.compiler.schedule.steps import Kernel, loops_of
from oarlock.ir import sizes
from oarlock.ir.patterns import Pattern, coalesce

Loops: TypeAlias = Sequence[tuple[int, int]]
"""(size, stride) pairs, outermost first."""


class Touch(NamedTuple):
    """The elements of a buffer that the first tile reads or writes. Each tile's lie `stride` after the last one's."""

    buffer: Buffer
    offset: int
    loops: Loops
    stride: int
    is_indexed: bool = False
    store: S.Store | None = None

    def is_within_own_part(self, count: int) -> bool:
        """Whether tile `t` stays in the elements `i` with `i // stride % count == t`, which no other tile has."""
        period = self.stride * count
        if self.stride <= 0 or self.is_indexed or cast(int, self.buffer.size) % period:
            return False
        reaches = [(size - 1) * stride for size, stride in self.loops if stride % period]
        first = self.offset % period
        return first + sum(r for r in reaches if r < 0) >= 0 and first + sum(r for r in reaches if r > 0) < self.stride

    @property
    def sums_over_tiles(self) -> bool:
        return self.store is not None and self.stride == 0


class Home(NamedTuple):
    """Where a tile finds what it touches."""

    buffer: Buffer
    moved: Callable[[int], int]
    """Gives an offset or a stride there, for one in the whole buffer."""


Placer: TypeAlias = Callable[[Touch], Home]


def _split(pattern: Pattern, run: int, count: int) -> tuple[Loops, int] | None:
    """The loops within a tile, and the stride between tiles, if each takes `run` iterations in its turn."""
    loops, inside = list(cast(Loops, pattern)), 1
    for position in reversed(range(len(loops))):
        size, stride = loops[position]
        if run < inside * size:
            if run % inside or inside * size % (run * count):
                return None
            low = run // inside
            loops[position : position + 1] = (size // (low * count), stride * low * count), (low, stride)
            return loops, stride * low
        inside *= size
    return None


def _runs_with_stride(pattern: Pattern, wanted: int) -> Iterator[int]:
    inside = 1
    for size, stride in reversed(cast(Loops, pattern)):
        if 0 < stride <= wanted < stride * size and wanted % stride == 0:
            yield inside * (wanted // stride)
        inside *= size


def _accesses(step: S.Map) -> Iterator[tuple[S.Access, S.Store | None]]:
    for access, store in [*[(access, None) for access in step.loads()], *[(s.access, s) for s in step.stores]]:
        yield access, store
        if access.lookup:
            yield access.lookup.source, None


class MapCut(NamedTuple):
    step: S.Map
    tiles: int
    run: int
    """The iterations that a tile takes in its turn."""

    def _touch(self, access: S.Access, store: S.Store | None = None) -> Touch | None:
        split = _split(access.pattern, self.run, self.tiles)
        return split and Touch(access.buffer, cast(int, access.offset), *split, access.lookup is not None, store)

    def touches(self) -> list[Touch] | None:
        """None if the loops cannot be cut so."""
        counted = [term.detail[1] for term in self.step.nodes() if term.op == S.INDEX]
        found = [self._touch(access, store) for access, store in _accesses(self.step)]
        if None in found or not all(_split(pattern, self.run, self.tiles) for pattern in counted):
            return None
        return cast("list[Touch]", found)

    def tile(self, place: Placer) -> S.Map:
        def placed(access: S.Access, store: S.Store | None = None) -> S.Access:
            touch = self._touch(access, store)
            assert touch is not None
            buffer, moved = place(touch)
            pattern = coalesce((size, moved(stride)) for size, stride in touch.loops)
            lookup = access.lookup and access.lookup._replace(source=placed(access.lookup.source))
            return S.Access(buffer, moved(touch.offset), pattern, lookup)

        def detail_of(term: S.Term) -> object:
            if term.op != S.INDEX:
                return placed(term.detail) if term.op == S.LOAD else term.detail
            split = _split(term.detail[1], self.run, self.tiles)
            assert split is not None
            return term.detail[0] + split[1] * S.TILE, coalesce(split[0])

        rebuilt = self.step.with_details(detail_of)
        stores = [new._replace(access=placed(old.access, old)) for old, new in zip(self.step.stores, rebuilt.stores)]
        return S.Map(self.step.count // self.tiles, stores, location=self.step.location)


class ContractionCut(NamedTuple):
    """If it cuts the depth, the epilogue must only store the product, which is then a sum over the tiles."""

    step: S.Contraction
    tiles: int
    axis: S.Axis
    run: int
    """How much of that axis a tile takes in its turn."""

    def _within_tile(self, axes: Sequence[S.Axis]) -> tuple[S.Axis, ...]:
        found: list[S.Axis] = []
        for axis in axes:
            if axis is self.axis:
                size, left, right, out = axis
                turn = self.run * self.tiles
                found += S.Axis(size // turn, left * turn, right * turn, out * self.run), axis._replace(size=self.run)
            else:
                is_outside = self.axis.out != 0 and cast(int, axis.out) > cast(int, self.axis.out)
                found.append(axis._replace(out=axis.out // self.tiles) if is_outside else axis)
        return tuple(axis for axis in found if axis.size != 1)

    def _operands(self) -> Iterator[Touch]:
        step = self.step
        axes = self._within_tile((*step.batch, *step.rows, step.column, *step.depth))
        for side, view in ((1, step.left), (2, step.right)):
            loops = cast(Loops, [(axis.size, axis[side]) for axis in axes])
            yield Touch(view.buffer, cast(int, view.offset), loops, cast(int, self.axis[side]) * self.run)

    def _epilogue(self) -> MapCut:
        return MapCut(self.step.epilogue, self.tiles, cast(int, self.axis.out) * self.run)

    def _partial_product(self) -> Touch:
        (store,) = self.step.epilogue.stores
        total = store._replace(combine=S.ADD, is_reduction=True)
        return Touch(store.access.buffer, 0, [(cast(int, store.access.buffer.size), 1)], 0, store=total)

    def touches(self) -> list[Touch] | None:
        if cast(int, self.axis.size) % (self.run * self.tiles):
            return None
        if self.axis.out == 0:
            can_add = self.step.only_stores_product() and self.tiles % self.step.splits == 0
            return [*self._operands(), self._partial_product()] if can_add else None
        results = self._epilogue().touches() if self.step.splits == 1 else None
        return results and [*self._operands(), *results]

    def tile(self, place: Placer) -> S.Contraction:
        step, (left, right) = self.step, self._operands()
        homes = place(left), place(right)

        def placed(axes: Sequence[S.Axis]) -> tuple[S.Axis, ...]:
            return tuple(
                axis._replace(left=homes[0].moved(cast(int, axis.left)), right=homes[1].moved(cast(int, axis.right)))
                for axis in axes
            )

        def view(touch: Touch, home: Home) -> BufferView:
            shape = tuple(size for size, stride in touch.loops if stride)
            strides = tuple(home.moved(stride) for _, stride in touch.loops if stride)
            return BufferView(home.buffer, home.moved(touch.offset), shape, strides)

        if self.axis.out == 0:
            count, (store,) = step.epilogue.count // step.splits, step.epilogue.stores
            access = S.Access(place(self._partial_product()).buffer, 0, sequential(count))
            epilogue = S.Map(count, [store._replace(access=access)])
        else:
            epilogue = self._epilogue().tile(place)
        batch, rows, depth = (placed(self._within_tile(axes)) for axes in (step.batch, step.rows, step.depth))
        return dataclasses.replace(
            step,
            left=view(left, homes[0]),
            right=view(right, homes[1]),
            batch=batch,
            rows=rows,
            column=placed([step.column])[0],
            depth=depth,
            epilogue=epilogue,
            splits=1,
        )


Cut: TypeAlias = MapCut | ContractionCut


def has_known_sizes(step: Kernel) -> bool:
    loops = loops_of(step)
    parts: list[object] = [(access.offset, access.pattern, access.buffer.size) for access, _ in _accesses(loops)]
    parts += [access.lookup[1:] for access, _ in _accesses(loops) if access.lookup]
    parts += [term.detail for term in loops.nodes() if term.op == S.INDEX]
    if isinstance(step, S.Contraction):
        parts += [step.batch, step.rows, step.depth, *[(*v[1:], v.buffer.size) for v in (step.left, step.right)]]
    return not sizes.symbols_of((loops.count, *parts))


def cuts_along_loops(step: Kernel, counts: Callable[[int], Sequence[int]]) -> Iterator[Cut]:
    """Those that divide a whole loop of the result, into one of the `counts` for its length."""
    if isinstance(step, S.Contraction):
        for axis in (*step.batch, *step.rows):
            size = cast(int, axis.size)
            yield from (ContractionCut(step, count, axis, size // count) for count in counts(size))
        return
    loops = cast("Sequence[int]", step.loops())
    for position, size in enumerate(loops[:-1] or loops):
        yield from (MapCut(step, count, math.prod(loops[position:]) // count) for count in counts(size))


def cuts_with_stride(step: Kernel, count: int, buffer: Buffer, stride: int) -> Iterator[Cut]:
    """Those whose tiles may lie `stride` elements apart in the buffer."""
    patterns = dict.fromkeys(access.pattern for access, _ in _accesses(loops_of(step)) if access.buffer is buffer)
    runs = [run for pattern in patterns for run in _runs_with_stride(pattern, stride)]
    if isinstance(step, S.Map):
        yield from (MapCut(step, count, run) for run in runs)
        return
    for axis in (*step.batch, *step.rows, *step.depth):
        required = [(axis.out, run) for run in runs]
        required += [
            (own, stride) for view, own in ((step.left, axis.left), (step.right, axis.right)) if view.buffer is buffer
        ]
        for own, wanted in required:
            yield from (
                ContractionCut(step, count, axis, run) for run in _runs_with_stride(((axis.size, own),), wanted)
            )
