"""The kernel of a `Map`: nested loops, the innermost of which works on whole vectors.

A reduction accumulates in registers over the loops that it finds innermost, and in memory over the others.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from oarlock.compiler.backends.cpu.codegen import map_description, operations
from oarlock.compiler.backends.cpu.codegen.abi import Register, Status
from oarlock.compiler.backends.cpu.codegen.emitter import Function, Int, Local, Val, dot, unravel
from oarlock.compiler.backends.cpu.codegen.kernel import (
    Address,
    KernelArguments,
    KernelBuilder,
    KernelTerm,
    Write,
    read,
    spread,
    write_to,
)
from oarlock.compiler.backends.cpu.codegen.map_description import (
    RUN_LENGTH,
    MapDescription,
    block_rows_of,
    has_many_streams,
    looks_up_each_lane,
    places_of,
    reduced_loops,
)
from oarlock.compiler.backends.cpu.codegen.sliding import Sliding, in_order_of_loads
from oarlock.compiler.backends.cpu.codegen.target import CACHE_LINE_BYTES, Target
from oarlock.compiler.schedule import steps as S
from oarlock.core import primitives as P
from oarlock.ir import Dim, DType, dtypes

_BYTES_AHEAD = 2048
_LISTED_ROWS = 256
_ROWS_AHEAD, _PREFETCHED_BYTES = 6, 512
_GOLDEN_RATIO = 0x9E3779B97F4A7C15
"""Multiplying by it spreads neighbouring numbers evenly over the high bits."""


class MapKernel(NamedTuple):
    description: MapDescription

    def emit(self, f: Function, target: Target) -> None:
        _MapEmitter(self.description, f).run()


def describe(
    step: S.Map, target: Target, threads: int, *, is_exact: bool = False
) -> tuple[MapKernel, KernelArguments, Dim]:
    """The kernel, its arguments and its number of chunks."""
    description, arguments, chunks = map_description.describe(step, target, threads, is_exact=is_exact)
    return MapKernel(description), arguments, chunks


class _MapEmitter(KernelBuilder):
    def __init__(self, kernel: MapDescription, f: Function) -> None:
        super().__init__(f, kernel, kernel.expression)
        self.kernel, self.lanes = kernel, kernel.lanes
        self.extents, self.last = self.sizes(kernel.loops), len(kernel.loops) - 1
        self.indices: list[Any] = [0] * len(kernel.loops)
        places = places_of(kernel.expression)
        arguments = {number: self.argument(number) for number in sorted({place.argument for place in places})}
        self.starts = {place: arguments[place.argument] for place in places}
        self.shared_addresses: dict[Any, Val] = {}
        self.strides = {place: self.sizes(place.strides) for place in places}
        self.reductions = [write for write in self.writes if write.is_reduction]
        for write in self.reductions:
            self.starts[write.place] += self.chunk * self.size(write.chunk_stride) * self._dtype(write).itemsize
        self.reduced = reduced_loops(kernel.expression)
        self.totals: dict[Write, Local] = {}
        self.early_writes: dict[int, list[Write]] = {}
        for write in self.writes:
            if write.is_early:
                self.early_writes.setdefault(write.term, []).append(write)
        self.block_rows = block_rows_of(kernel)
        taps = (self.last - 1,) if self.block_rows else () if self.last in self.reduced else kernel.register_loops
        self.nesting = sorted(range(len(kernel.loops)), key=lambda loop: loop in taps)

    def _dtype(self, write: Write) -> DType:
        return self.terms[write.term].dtype

    def run(self) -> None:
        """Emit the loops: those shared among the chunks, the other outer ones, and those that fold in registers."""
        f, last, inner = self.f, self.last, self.kernel.register_loops
        shared = list(range(min(self.kernel.parallel_loops, last)))
        rest = [axis for axis in range(last) if axis not in shared]
        outer = [axis for axis in rest if axis not in inner]
        has_partials = any(write.chunk_stride != 0 for write in self.reductions)
        self.in_memory = has_partials or any(axis in self.reduced for axis in outer)
        if has_partials:
            self._start_in_memory([axis for axis in range(last + 1) if axis not in self.reduced])
        if self.block_rows and shared == [last - 1]:
            self._fold_blocks(*self._share(self.extents[0]))
            return
        with contextlib.ExitStack() as stack:
            if shared:
                extents = [self._turns_of(axis) for axis in shared]
                rows = (
                    self._own_rows(extents) if self.kernel.shares_targets else f.count(*self._share(math.prod(extents)))
                )
                row = stack.enter_context(rows)
                self.indices[: len(shared)] = unravel(row, extents)
            if self.in_memory and not has_partials:
                self._start_in_memory([axis for axis in (*rest, last) if axis not in self.reduced])
            if last in self.reduced:
                self._nest(outer, lambda: self._fold_row(inner))
            elif self.kernel.sliding is not None:
                self._nest(outer, functools.partial(self._slide, self.kernel.sliding), in_turns=True)
            elif self.block_rows and outer:
                self._nest(outer[:-1], lambda: self._fold_blocks(0, self.extents[last - 1]))
            else:
                self._nest(outer, lambda: self._vectors(lambda mask: self._fold_taps(inner, mask)))

    def _turns_of(self, axis: int) -> Int:
        """A sliding loop does several iterations in a turn."""
        sliding, extent = self.kernel.sliding, self.extents[axis]
        return (extent + sliding.together - 1) // sliding.together if sliding and axis == self.last - 1 else extent

    def _share(self, total: Int) -> tuple[Int, Int]:
        chunks = self.size(self.kernel.chunks)
        return self.chunk * total // chunks, (self.chunk + 1) * total // chunks

    @contextlib.contextmanager
    def _own_rows(self, extents: Sequence[Int]) -> Iterator[Val]:
        """A scatter's iterations whose target is this chunk's. Listing them first avoids an unpredictable branch."""
        f, total, listed = self.f, math.prod(extents), self.f.on_stack(8 * _LISTED_ROWS)
        place = next(write.place for write in self.writes if write.place.index_place)
        assert place.index_place is not None
        highest = f.maximum(self.size(place.index_limit) - 1, 0)
        with f.count(0, total, _LISTED_ROWS) as first:
            found = f.variable(0)
            with f.count(first, f.minimum(first + _LISTED_ROWS, total)) as row:
                where = (
                    self.start_of(place.index_place) + dot(unravel(row, extents), self.strides[place.index_place]) * 8
                )
                target = f.load(where).intrinsic("umin", highest)
                owner = ((target >> 2) * _GOLDEN_RATIO >> 32) * self.size(self.kernel.chunks) >> 32
                f.set_word(listed, found.value, row)
                found.value += owner.equals(self.chunk).convert("zext", "i64")
            with f.count(0, found.value) as number:
                self._prefetch_rows(unravel(f.word(listed, f.minimum(number + _ROWS_AHEAD, found.value - 1)), extents))
                yield f.word(listed, number)

    def _prefetch_rows(self, indices: Sequence[Int]) -> None:
        """Ask for the start of each row that a later iteration looks up. The hardware fetches the rest."""
        self.indices[: len(indices)], self.shared_addresses = indices, {}
        places = [(term.detail, term.dtype) for term in self.terms if term.op == S.LOAD]
        for place, dtype in dict.fromkeys([*places, *[(write.place, self._dtype(write)) for write in self.writes]]):
            if place.index_place and place.strides[-1] == 1 and not looks_up_each_lane(place):
                start, length = self._address(place, dtype.itemsize, None), self.extents[-1] * dtype.itemsize
                with self.f.count(0, self.f.minimum(length, _PREFETCHED_BYTES), CACHE_LINE_BYTES) as offset:
                    self.f.prefetch(start + offset)

    def _nest(self, axes: Sequence[int], body: Callable[[], None], *, in_turns: bool = False) -> None:
        with contextlib.ExitStack() as stack:
            for axis in axes:
                extent = self._turns_of(axis) if in_turns else self.extents[axis]
                self.indices[axis] = stack.enter_context(self.f.count(0, extent))
            body()

    def _vectors(self, body: Callable[[Val | None], None], *, every_chunk: bool = False) -> None:
        self._vectors_in(*self._innermost_range(every_chunk=every_chunk), body)

    def _vectors_in(self, start: Int, stop: Int, body: Callable[[Val | None], None]) -> None:
        def at(index: Int, mask: Val | None) -> None:
            self.indices[self.last] = index
            body(mask)

        self.over_lanes(start, stop, self.lanes, at, self.kernel.last_rest)

    def _innermost_range(self, *, every_chunk: bool = False) -> tuple[Int, Int]:
        """The whole loop, or this chunk's part of it if it is the only one."""
        start, stop, lanes = 0, self.extents[self.last], self.lanes
        if self.kernel.parallel_loops > self.last and not every_chunk:
            first, end = self._share((stop + lanes - 1) // lanes)
            start, stop = first * lanes, self.f.minimum(end * lanes, stop)
        return start, stop

    # Reductions

    def _identity(self, write: Write, lanes: int) -> Val:
        return operations.literal(
            self.f, S.identity_of(write.combine or "", self._dtype(write)), self._dtype(write), lanes
        )

    def _new_totals(self) -> dict[Write, Local]:
        return {write: self.f.variable(self._identity(write, self.lanes)) for write in self.reductions}

    def _combined(self, write: Write, a: Val, b: Val) -> Val:
        return operations.apply(write.combine or "", self._dtype(write), self._dtype(write), a, b)

    def _added_to(self, total: Val, write: Write, values: Sequence[Val]) -> Val:
        term = self.terms[write.term]
        if write.combine == S.ADD and term.op == P.multiply.name and term.dtype in (dtypes.float32, dtypes.float64):
            return values[term.inputs[0]].intrinsic("fmuladd", values[term.inputs[1]], total)
        return self._combined(write, total, values[write.term])

    def _start_in_memory(self, kept: Sequence[int]) -> None:
        def fill(mask: Val | None = None, lanes: int = self.lanes) -> None:
            for write in self.reductions:
                self._put(write, self._identity(write, lanes), mask, combine=False)

        outer = [axis for axis in kept if axis != self.last]
        self._nest(outer, lambda: self._vectors(fill, every_chunk=True) if self.last in kept else fill(None, 1))

    def _fold_row(self, inner: Sequence[int]) -> None:
        """The vector loop is reduced, so its lanes are folded at the end."""
        self.totals = self._new_totals()
        if self.kernel.sums_in_runs:
            self._fold_runs(inner)
        else:
            self._nest(inner, lambda: self._vectors(self._iteration))
        for write, total in self.totals.items():
            value = total.value
            while (half := value.type.lanes // 2) > 0:
                value = self._combined(
                    write, value.shuffle(value, range(half)), value.shuffle(value, range(half, 2 * half))
                )
            self._put(write, value, None, combine=self.in_memory)

    def _fold_runs(self, inner: Sequence[int]) -> None:
        """A run is a part of a long row, or several short rows."""
        f, totals, length = self.f, self.totals, RUN_LENGTH * self.lanes
        self.totals, added = self._new_totals(), f.variable(0)

        def end_run() -> None:
            for write, run in self.totals.items():
                totals[write].value = self._combined(write, totals[write].value, run.value)
                run.value = self._identity(write, self.lanes)
            added.value = 0

        def fold_row() -> None:
            start, stop = self._innermost_range()
            with f.count(start, stop, length) as first:
                end = f.minimum(first + length, stop)
                self._vectors_in(first, end, self._iteration)
                added.value += (end - first + self.lanes - 1) // self.lanes
                with f.when(added.value >= RUN_LENGTH):
                    end_run()

        self._nest(inner, fold_row)
        end_run()
        self.totals = totals

    def _fold_taps(self, inner: Sequence[int], mask: Val | None) -> None:
        self.totals = self._new_totals() if inner else {}
        self._nest(inner, lambda: self._iteration(mask))
        for write, total in self.totals.items():
            self._put(write, total.value, mask, combine=self.in_memory)

    def _fold_blocks(self, start: Int, stop: Int) -> None:
        """The last two loops. A few rows are summed in registers first, which is both faster and more accurate.

        They lie far apart, since memory serves several long streams faster than one, or than many short ones.
        """
        f, pitch = self.f, (stop - start + self.block_rows - 1) // self.block_rows

        def fold(first: Int, mask: Val | None) -> None:
            self.totals = self._new_totals()
            with f.count(first, stop, pitch) as row:
                self.indices[self.last - 1] = row
                self._iteration(mask)
            for write, total in self.totals.items():
                self._put(write, total.value, mask, combine=True)

        with f.count(start, start + pitch) as first:
            self._vectors(functools.partial(fold, first))

    # A sliding window

    def _slide(self, sliding: Sliding) -> None:
        """One turn of the last loop but one. Its last turn overlaps the one before."""
        together, may_be_short, may_overlap, prefetches = sliding
        f, length, wanted = self.f, self.extents[self.last - 1], self.indices[self.last - 1] * together
        with f.when(length >= together):
            first = f.minimum(wanted, length - together)
            done = wanted - first if may_overlap else 0
            self._vectors(functools.partial(self._iterations_from, first, together, done, prefetches))
        if may_be_short:
            with f.when(length < together), f.count(0, length) as first:
                self._vectors(functools.partial(self._iterations_from, first, 1, 0, False))

    def _iterations_from(self, first: Int, count: int, done: Int, prefetches: bool, mask: Val | None) -> None:
        loop, self.shared_addresses = self.last - 1, {}
        self.indices[loop] = first
        starts: dict[Address, Val] = {}
        loaded: dict[tuple[Address, int], Val] = {}

        def leaf(later: int, term: KernelTerm, operands: list[Val]) -> Val:
            place, strides = term.detail._replace(shift=0), self.strides[term.detail]
            ahead = 0 if place.strides[loop] == 0 else term.detail.shift + later
            if place not in starts:
                starts[place] = self._address(term.detail, term.dtype.itemsize, mask)
            if (place, ahead) not in loaded:
                address = starts[place] + strides[loop] * (ahead * term.dtype.itemsize)
                if prefetches and place.strides[-1] == 1:
                    self.f.prefetch(address + CACHE_LINE_BYTES, level=1)
                loaded[place, ahead] = read(self.f, address, strides[-1], term.dtype, self.lanes, mask)
            return loaded[place, ahead]

        values: list[list[Val]] = [[] for _ in range(count)]
        for term, later in in_order_of_loads(self.terms, count):
            values[later].append(self.value_of(term, values[later], self.lanes, functools.partial(leaf, later)))
        for write in self.writes:
            self._store_each(write, [own[write.term] for own in values], done, mask)

    def _store_each(self, write: Write, values: Sequence[Val], done: Int, mask: Val | None) -> None:
        """The results of neighbouring iterations. The first `done` were stored before, perhaps over what they read."""
        are_new = [later == len(values) - 1 or done <= later for later in range(len(values))]
        if write.is_reduction and write.place.strides[-2] == 0:
            total = self.f.variable(self._identity(write, self.lanes))
            for value, is_new in zip(values, are_new):
                with self.f.when(is_new):
                    total.value = self._combined(write, total.value, value)
            values, are_new = [total.value], [True]
        itemsize = self._dtype(write).itemsize
        address = self._address(write.place, itemsize, mask)
        for value, is_new in zip(values, are_new):
            with self.f.when(is_new):
                self._put_at(address, write, value, mask, combine=self._combines(write))
            address += self.strides[write.place][-2] * itemsize

    # One vector of iterations

    def _iteration(self, mask: Val | None) -> None:
        self.shared_addresses = {}
        values: list[Val] = []
        for term in self.terms:
            values.append(self.value_of(term, values, self.lanes, functools.partial(self._leaf, mask=mask)))
            self._store(self.early_writes.get(len(values) - 1, ()), values, mask)
        self._store([write for write in self.writes if not write.is_early], values, mask)

    def _store(self, writes: Sequence[Write], values: Sequence[Val], mask: Val | None) -> None:
        for write in writes:
            value = values[write.term]
            if write in self.totals:
                old = self.totals[write].value
                new = self._added_to(old, write, values)
                self.totals[write].value = new if mask is None else mask.select(new, old)
            else:
                self._put(write, value, mask, combine=self._combines(write))

    def _combines(self, write: Write) -> bool:
        return write.combine is not None and (self.in_memory or not write.is_reduction)

    def _leaf(self, term: KernelTerm, operands: list[Val], mask: Val | None) -> Val:
        place = term.detail
        if term.op == S.INDEX:
            return spread(
                self.f, self.starts[place] + dot(self.indices, self.strides[place]), self.strides[place][-1], self.lanes
            )
        if term.op != S.LOAD:
            return self._check(term, operands[0], operands[1], mask)
        address, stride = self._address(place, term.dtype.itemsize, mask), self.strides[place][-1]
        if self.reductions and place.is_streamed and term.dtype.itemsize < 4:
            # With so much work for each byte, the hardware asks too late.
            self.f.prefetch(address + _BYTES_AHEAD)
        elif self.last and place.is_streamed and has_many_streams(self.kernel.expression):
            self.f.prefetch(address + self.strides[place][-2] * term.dtype.itemsize)
        if place.may_have_no_rows:
            has_rows = (self.f.integer(self.size(place.index_limit)) > 0).splat(self.lanes)
            mask = has_rows if mask is None else has_rows & mask
            if place.strides[-1] == 0 and not address.type.lanes:  # such a read would ignore the mask
                address = address.splat(self.lanes)
        return read(self.f, address, stride, term.dtype, self.lanes, mask)

    def _address(self, place: Address, itemsize: int, mask: Val | None) -> Val:
        """The first lane's address, or a vector of addresses if the lanes look up different indices."""
        f, strides = self.f, self.strides[place]
        key = self.starts[place], place.strides
        if key not in self.shared_addresses:
            # Outer loops first, so that LLVM can move their part of the sum out of the inner ones.
            parts = [self.indices[loop] * (strides[loop] * itemsize) for loop in self.nesting]
            self.shared_addresses[key] = sum(parts, self.starts[place])
        address = self.shared_addresses[key] + self.displacement_of(place)
        if place.index_place is None:
            return address
        highest, step = f.maximum(self.size(place.index_limit) - 1, 0), self.size(place.index_stride) * itemsize
        where = self._address(place.index_place, 8, mask)
        if self.lanes == 1 or not looks_up_each_lane(place):
            return address + f.load(where).intrinsic("umin", highest) * step  # type: ignore[no-any-return]
        index = read(self.f, where, self.strides[place.index_place][-1], dtypes.int64, self.lanes, mask)
        offsets = index.intrinsic("umin", f.integer(highest).splat(self.lanes)) * f.integer(step).splat(self.lanes)
        return spread(self.f, address, strides[-1] * itemsize, self.lanes) + offsets  # type: ignore[no-any-return]

    def _put(self, write: Write, value: Val, mask: Val | None, *, combine: bool) -> None:
        place = write.place
        if write.is_reduction:  # it may come after the loop that the shared addresses belong to
            self.shared_addresses = {}
        address = self._address(place, self._dtype(write).itemsize, mask)
        with self.f.when(self.size(place.index_limit) > 0) if place.may_have_no_rows else contextlib.nullcontext():
            self._put_at(address, write, value, mask, combine=combine)

    def _put_at(self, address: Val, write: Write, value: Val, mask: Val | None, *, combine: bool) -> None:
        dtype, stride = self._dtype(write), self.strides[write.place][-1]
        if combine:
            value = self._combined(write, read(self.f, address, stride, dtype, value.type.lanes, mask), value)
        write_to(self.f, address, stride, value, dtype, mask)

    def _check(self, term: KernelTerm, x: Val, holds: Val, mask: Val | None) -> Val:
        f, fails = self.f, ~holds if mask is None else ~holds & mask
        with f.when(fails.any()), f.count(0, self.lanes) as lane:
            is_first = fails.lane(lane) & f.word(self.frame, Register.STATUS).equals(Status.RUNNING)
            with f.when(is_first):
                f.set_word(self.frame, Register.STATUS, Status.FAILED)
                f.set_word(self.frame, Register.ERROR_SITE, self.argument(term.detail))
                f.set_word(self.frame, Register.VALUE, operations.cast(x.lane(lane), term.dtype, dtypes.int64))
        return x
