"""Runs chains of kernels a tile of rows at a time, so that what passes between them stays in one core's cache.

    scores = q @ k              for each of 12 heads, on any thread:
    weights = softmax(scores)       scores = q[head] @ k[head]         # the thread's own, and reused
    out = weights @ v               weights = softmax(scores)
                                    out[head] = weights @ v[head]

A sum over the rows, such as a weight's gradient, gets a partial result for each tile. The tiles follow from the
problem's size alone, so results do not depend on how many threads there are.

A window reads its neighbours' rows, so only whole samples can pass through a chain of convolutions. A batch may
therefore give fewer tiles than there are threads. They then share each kernel of one tile after another.
"""

from __future__ import annotations

import functools
import itertools
import math
import statistics
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import cast

from oarlock.compiler.schedule import steps as S
from oarlock.compiler.schedule.cutting import (
    ContractionCut,
    Cut,
    Home,
    Touch,
    cuts_along_loops,
    cuts_with_stride,
    has_known_sizes,
)
from oarlock.compiler.schedule.memory import MOST_TILE_BYTES, Argument, Buffer, sequential
from oarlock.compiler.schedule.parallelize import in_chunks
from oarlock.compiler.schedule.plan_memory import ALIGNMENT, plan_closed_body
from oarlock.compiler.schedule.steps import Kernel, loops_of
from oarlock.ir import sizes
from oarlock.ir.patterns import coalesce

_TILED_FROM_BYTES = 1 << 17
_BYTES_PER_TILE = 1 << 17
"""Of the first step's result."""
_FEWEST_TILES, _USUAL_TILES = 8, 16
_FEWEST_STEPS_FOR_SAMPLES = 32
_MOST_SAMPLE_BYTES = 5 << 18
"""Of a step's result, where a tile is a whole sample."""
_ELEMENTS_PER_THREAD, _COST_OF_SHARING = 1 << 12, 1.15
"""What a kernel needs to keep a thread busy, and how much longer all threads together then take."""
_CROWDING_RUNS = 8
"""As many as a cache has ways."""
_SHORTEST_RUN = 32
"""Of elements that lie together in a tile's part of a buffer."""
_FEWEST_ROWS = 24
"""Of a product's tile. Fewer would leave much of its last register tile empty."""
_FAR_SMALLER = 8
_MOST_STEPS = 128
_LOOKAHEAD = 12
"""How many steps in a row may fail to join a chain before it ends."""

# Costs, in times the cost of reading a byte from beyond the core's own caches.
_COST_OF_WRITING = 2
_COST_OF_PACKING_AGAIN = 4
_COST_OF_A_PARTIAL_SUM = 3
_COST_OF_A_CALL = 1 << 12


def tile_rows(schedule: S.Schedule) -> S.Schedule:
    steps = schedule.body.steps
    if not any(isinstance(b.size, int) and _nbytes(b) >= _TILED_FROM_BYTES for step in steps for b in step.writes()):
        return schedule
    uses = Counter(buffer for step in steps for buffer in {*step.reads(), *step.writes()})
    uses.update(view.buffer for view in schedule.results)
    # A result that overwrites an input can only do so in a step of its own.
    able = {step for step in steps if _can_be_tiled(step) and schedule.overwritten.keys().isdisjoint(step.writes())}
    rest, done, samples = steps[::-1], [], _few_samples([step for step in steps if step in able])
    while rest:
        step = rest.pop()
        starts = _first_cuts(step, samples) if step in able else []
        chains = [_Chain(cut, touches, reversed(rest), able, uses) for cut, touches in starts]
        best = max(chains, key=_Chain.gain, default=None)
        if best is None or best.gain() <= 0 or (tiled := _Tiling(best).steps()) is None:
            done.append(step)
        else:
            del rest[len(rest) - best.length :]
            rest += [*best.before, *tiled, *best.after][::-1]
    schedule.body.steps = done
    return schedule


def goes_tile_by_tile(step: S.Tiled, threads: int) -> bool:
    """Whether the threads had better share each of its kernels, because too many of them would get no tile."""
    if step.count >= _FEWEST_TILES:
        return False
    elements = statistics.fmean(sizes.estimate(loops_of(cast(Kernel, inner)).count) for inner in step.body.steps)
    busy_threads = min(threads, max(elements / _ELEMENTS_PER_THREAD, 1))
    return step.count * _COST_OF_SHARING / busy_threads < math.ceil(step.count / threads)


def _can_be_tiled(step: S.Step) -> bool:
    if isinstance(step, S.Map) and (step.checks or step.is_serial or step.replaces):
        return False
    return isinstance(step, Kernel) and has_known_sizes(step)


def _nbytes(buffer: Buffer) -> int:
    return cast(int, buffer.nbytes)


def _total_bytes(buffers: Collection[Buffer]) -> int:
    return sum(sizes.estimate(buffer.nbytes) for buffer in buffers)


def _few_samples(steps: Collection[S.Step]) -> int | None:
    """The size of the batch, if it is too small for the usual tiles, and there are enough steps for a long chain."""
    if len(steps) < _FEWEST_STEPS_FOR_SAMPLES:
        return None
    outermost = Counter(cast(int, step.loops()[0]) for step in steps if isinstance(step, S.Map))
    return next((size for size, _ in outermost.most_common(1) if size in range(2, _FEWEST_TILES)), None)


def _first_cuts(step: S.Step, samples: int | None) -> list[tuple[Cut, list[Touch]]]:
    """The ways in which a step could start a chain."""
    assert isinstance(step, Kernel)
    largest = max(map(_nbytes, step.writes()), default=0)
    if largest < _TILED_FROM_BYTES:
        return []
    wanted = max(_USUAL_TILES, largest // _BYTES_PER_TILE)
    found = list(cuts_along_loops(step, functools.partial(_divisors_near, wanted)))
    if samples and largest <= samples * _MOST_SAMPLE_BYTES:
        found += itertools.islice(cuts_along_loops(step, lambda length: [] if length % samples else [samples]), 1)
    cuts = [(cut, cut.touches()) for cut in found]
    return [(cut, touches) for cut, touches in cuts if touches and all(_is_apart(t, cut.tiles) for t in touches)]


def _divisors_near(wanted: int, length: int) -> list[int]:
    """The nearest on each side."""
    sides = range(min(wanted, length), _FEWEST_TILES - 1, -1), range(wanted, min(4 * wanted, length) + 1)
    nearest = {next((count for count in side if length % count == 0), 0) for side in sides}
    return sorted(nearest - {0})


def _is_apart(touch: Touch, tiles: int) -> bool:
    """Whether the tiles' writes cannot meet, and a tile's elements lie together in runs that are worth it."""
    if 0 < touch.stride < _SHORTEST_RUN and any(stride > touch.stride for size, stride in touch.loops if size > 1):
        return False
    if touch.store is None or touch.store.is_reduction:
        return True
    return touch.is_within_own_part(tiles) if touch.store.combine or touch.is_indexed else touch.stride != 0


class _Chain:
    """The steps that can share the tiles of a first one, and the steps among them that must come before or after."""

    def __init__(
        self, first: Cut, touches: list[Touch], later: Iterable[S.Step], able: Collection[S.Step], uses: Counter[Buffer]
    ) -> None:
        self.tiles, self.uses = first.tiles, uses
        self.cuts: list[Cut] = []
        self.touches: dict[Buffer, list[Touch]] = {}
        self.inner_uses: Counter[Buffer] = Counter()
        self.written: dict[Buffer, None] = {}
        self.overhead = 0.0
        self.before: list[S.Step] = []
        self.after: list[S.Step] = []
        self.length = 0
        """How many of the later steps it has dealt with."""
        self._add(first, touches)
        self._grow(later, able)

    def _grow(self, later: Iterable[S.Step], able: Collection[S.Step]) -> None:
        before: list[S.Step] = []
        after: list[S.Step] = []
        read_after: set[Buffer] = set()
        written_after: set[Buffer] = set()
        room = _total_bytes(self.written)  # what moves ahead of the chain takes memory for longer
        for length, step in enumerate(later, 1):
            if step.is_barrier or step.can_fail or length - self.length > _LOOKAHEAD or len(self.cuts) == _MOST_STEPS:
                break
            reads, writes = {*step.reads()}, {*step.writes()}
            waits = not (written_after.isdisjoint(reads | writes) and read_after.isdisjoint(writes))
            if not waits and step in able and self._join(cast(Kernel, step)):
                self.before, self.after, self.length = list(before), list(after), length
            elif not waits and self._is_independent(reads, writes) and (hoisted := _total_bytes(writes)) <= room:
                before.append(step)
                room -= hoisted
            else:
                after.append(step)
                read_after |= reads
                written_after |= writes

    def _is_independent(self, reads: set[Buffer], writes: set[Buffer]) -> bool:
        return self.written.keys().isdisjoint(reads) and self.touches.keys().isdisjoint(writes)

    def _join(self, step: Kernel) -> bool:
        shared = [buffer for buffer in dict.fromkeys([*step.reads(), *step.writes()]) if buffer in self.touches]
        guide = max(shared, key=lambda buffer: (buffer in self.written, _nbytes(buffer)), default=None)
        if guide is None or (stride := self.touches[guide][0].stride) <= 0:
            return False
        if guide not in self.written and 2 * _nbytes(guide) < _total_bytes({*step.writes()}):
            return False
        if self.tiles < _FEWEST_TILES and _total_bytes({*step.writes()}) > self.tiles * _MOST_SAMPLE_BYTES:
            return False
        for cut in cuts_with_stride(step, self.tiles, guide, stride):
            touches = cut.touches()
            if touches and all(map(self._admits, touches)) and self._most_saved(touches) > _overhead(cut, touches):
                self._add(cut, touches)
                return True
        return False

    def _admits(self, touch: Touch) -> bool:
        """If one step writes what another touches, each tile must have a part of it to itself."""
        if not _is_apart(touch, self.tiles):
            return False
        if touch.buffer not in self.touches or not (touch.store or touch.buffer in self.written):
            return True
        both = [touch, *self.touches[touch.buffer]]
        return all(other.stride == touch.stride and other.is_within_own_part(self.tiles) for other in both)

    def _most_saved(self, touches: Sequence[Touch]) -> int:
        near = {t.buffer for t in touches if t.stride and (t.store or t.buffer in self.touches)}
        return _COST_OF_WRITING * (_total_bytes(near) + self._bridged_bytes(near))

    def _bridged_bytes(self, near: Collection[Buffer]) -> int:
        """Of a sample's result that waits for a far smaller step, as it does for its channel attention."""
        if self.tiles >= _FEWEST_TILES:
            return 0
        awaited = max((_nbytes(b) for b in self.written if self.inner_uses[b] < self.uses[b]), default=0)
        return awaited if awaited >= _FAR_SMALLER * _total_bytes(near) else 0

    def _add(self, cut: Cut, touches: Sequence[Touch]) -> None:
        self.cuts.append(cut)
        self.overhead += _overhead(cut, touches)
        self.inner_uses.update({touch.buffer for touch in touches})
        for touch in touches:
            self.touches.setdefault(touch.buffer, []).append(touch)
            if touch.store:
                self.written[touch.buffer] = None

    def is_private(self, buffer: Buffer) -> bool:
        """Whether nothing else needs it, so that a thread can reuse one tile's worth of memory."""
        return buffer in self.written and 1 < self.inner_uses[buffer] == self.uses[buffer]

    def gain(self) -> float:
        divided = [buffer for buffer, touches in self.touches.items() if touches[0].stride]
        if self.tiles < _FEWEST_TILES:  # a whole sample outgrows the nearer caches, so only reused memory counts
            divided = list(filter(self.is_private, divided))
        saved = [self.inner_uses[buffer] - 1 + _COST_OF_WRITING * self.is_private(buffer) for buffer in divided]
        return sum(times * _nbytes(buffer) for times, buffer in zip(saved, divided)) - self.overhead


def _overhead(cut: Cut, touches: Sequence[Touch]) -> float:
    each: float = _COST_OF_A_CALL + _COST_OF_A_PARTIAL_SUM * sum(
        _nbytes(t.buffer) for t in touches if t.sums_over_tiles
    )
    if isinstance(cut, ContractionCut) and cut.axis.right == 0:
        each += _COST_OF_PACKING_AGAIN * cut.step.right.spread * cut.step.right.buffer.dtype.itemsize
        rows = sizes.estimate(sizes.product(axis.size for axis in cut.step.rows))
        is_row_a_sample = rows == cut.tiles < _FEWEST_TILES
        if rows < _FEWEST_ROWS * cut.tiles and not is_row_a_sample:
            return math.inf
    return cut.tiles * each


class _Tiling:
    """Builds a chain's step."""

    def __init__(self, chain: _Chain) -> None:
        self.chain, self.tiles = chain, chain.tiles
        self.homes: dict[tuple[Buffer, int], Home] = {}
        self.operands: list[S.TiledOperand] = []
        self.totals: list[S.Map] = []

    def steps(self) -> list[S.Step] | None:
        """The tiled step, and those that add up its partial sums. None if a tile needs too much memory."""
        body = S.Body([cut.tile(self._home_of) for cut in self.chain.cuts])
        if self.tiles < _FEWEST_TILES:  # where there are many threads, they share each of its steps instead
            body.expand_maps(in_chunks)
        if plan_closed_body(body) > MOST_TILE_BYTES:
            return None
        return [S.Tiled(self.tiles, self.operands, body, body.steps[-1].location), *self.totals]

    def _home_of(self, touch: Touch) -> Home:
        key = touch.buffer, touch.stride
        if key not in self.homes:
            if touch.sums_over_tiles:
                self.homes[key] = self._partial_sums(touch)
            elif self.chain.is_private(touch.buffer):
                self.homes[key] = self._private(touch)
            else:
                self.homes[key] = self._passed(touch.buffer, touch.stride, touch.buffer in self.chain.written)
        return self.homes[key]

    def _passed(self, buffer: Buffer, stride: int, is_written: bool) -> Home:
        inner = Buffer(buffer.dtype, buffer.size, Argument(len(self.operands)))
        self.operands.append(S.TiledOperand(buffer, stride, is_written))
        return Home(inner, int)

    def _private(self, touch: Touch) -> Home:
        period, line = touch.stride * self.tiles, ALIGNMENT // touch.buffer.dtype.itemsize
        runs = cast(int, touch.buffer.size) // period
        # An odd number of lines spreads the runs over all the sets of a cache.
        pitch = (-(-touch.stride // line) | 1) * line if runs >= _CROWDING_RUNS else touch.stride

        def without_other_tiles(distance: int) -> int:
            turns, rest = divmod(abs(distance), period)
            return (turns * pitch + rest) * (-1 if distance < 0 else 1)

        return Home(Buffer(touch.buffer.dtype, runs * pitch), without_other_tiles)

    def _partial_sums(self, touch: Touch) -> Home:
        assert touch.store is not None
        total = touch.buffer
        writer = next(cut.step for cut in self.chain.cuts if total in cut.step.writes())
        slots = writer.splits if isinstance(writer, S.Contraction) else 1  # a later step adds these up
        each = cast(int, total.size) // slots
        partials = Buffer(total.dtype, self.tiles * each)
        term = S.Term(S.LOAD, total.dtype, (), S.Access(partials, 0, sequential(partials.size)))
        access = S.Access(total, 0, coalesce([(self.tiles // slots, 0), (total.size, 1)]))
        self.totals.append(S.Map(partials.size, [S.Store(access, term, touch.store.combine, is_reduction=True)]))
        return self._passed(partials, each, is_written=True)
