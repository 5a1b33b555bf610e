"""The kernel of a `Contraction`, which serves matrix products and all three convolutions.

Each chunk computes a block of rows by columns. For each block of the depth it packs the right operand into
panels, then runs a register tile over them, broadcasting the left operand's elements from where they lie.
Rows and depths may each span several axes, which is all that a convolution's windows need. The epilogue runs
on each finished tile while that is still in the nearest cache.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from oarlock.compiler.backends.cpu.codegen import operations
from oarlock.compiler.backends.cpu.codegen.blocking import Blocking, choose_blocking, extent, parts
from oarlock.compiler.backends.cpu.codegen.emitter import Function, Int, Type, Val, dot, unravel
from oarlock.compiler.backends.cpu.codegen.kernel import (
    Address,
    Expression,
    KernelArguments,
    KernelBuilder,
    Pointer,
    Term,
)
from oarlock.compiler.backends.cpu.codegen.target import CACHE_LINE_BYTES, Target
from oarlock.compiler.schedule import steps as S
from oarlock.ir import Dim, DType, sizes

_PACKING_LOOKAHEAD = 8
"""How many steps along the depth packing asks for memory before it needs it."""


class ContractionKernel(NamedTuple):
    dtype: DType
    batch: tuple[S.Axis, ...]
    rows: tuple[S.Axis, ...]
    column: S.Axis
    depth: tuple[S.Axis, ...]
    splits: int
    epilogue: Expression
    blocking: Blocking

    def emit(self, f: Function, target: Target) -> None:
        _ContractionEmitter(self, f, target).run()

    def grid(self) -> list[Dim]:
        """The chunks along the splits, the batch, the rows and the columns."""
        blocking = self.blocking
        return [
            self.splits,
            sizes.ceildiv(extent(self.batch), blocking.batches),
            sizes.ceildiv(extent(self.rows), blocking.tiles * blocking.tile_rows),
            sizes.ceildiv(self.column.size, blocking.panels * blocking.width),
        ]


def describe(step: S.Contraction, target: Target, threads: int) -> tuple[ContractionKernel, list[Any], Dim]:
    """The kernel, its arguments and its number of chunks."""
    arguments = KernelArguments([Pointer(view.buffer, view.offset) for view in (step.left, step.right)])
    epilogue, dtype = arguments.expression(step.epilogue), step.left.buffer.dtype
    blocking = choose_blocking(step, target, threads)
    kernel = ContractionKernel(dtype, step.batch, step.rows, step.column, step.depth, step.splits, epilogue, blocking)
    return arguments.with_symbols(kernel), arguments, sizes.product(kernel.grid())


class _ContractionEmitter(KernelBuilder):
    def __init__(self, kernel: ContractionKernel, f: Function, target: Target) -> None:
        super().__init__(f, kernel)
        self.kernel, self.blocking, self.itemsize = kernel, kernel.blocking, kernel.dtype.itemsize
        self.vector = Type(operations.stored_element(kernel.dtype), self.blocking.lanes)
        self.batches, self.rows, self.depth = (
            self.size(extent(axes)) for axes in (kernel.batch, kernel.rows, kernel.depth)
        )
        self.columns = self.size(kernel.column.size)
        blocking = self.blocking
        self.is_one_block = isinstance(self.depth, int) and parts(self.depth, kernel.splits) <= blocking.depth
        self.row_bytes = blocking.width * self.itemsize
        self.panel_bytes = (blocking.depth + blocking.lanes) * self.row_bytes  # transposing writes whole squares
        self.tile_bytes = blocking.tile_rows * blocking.panels * self.row_bytes
        self.packed = self.scratch(blocking.panels * self.panel_bytes * blocking.packs_right)
        self.sums = self.scratch(self.tile_bytes * (1 if self.is_one_block else blocking.tiles))
        self.offsets = f.on_stack(8 * blocking.depth)
        # An odd number of lines, so that the depths spread over all the sets of the cache, with room for a last vector.
        packed_rows = blocking.tiles * blocking.tile_rows + blocking.lanes
        self.left_pitch = CACHE_LINE_BYTES * (parts(packed_rows * self.itemsize, CACHE_LINE_BYTES) | 1)
        self.epilogue_lanes = blocking.lanes * math.gcd(target.interleaving, blocking.tile_vectors)
        self.packed_left = self.scratch(self.left_pitch * blocking.depth * blocking.packs_left)
        self.gathered = self.scratch((blocking.depth + 2) * blocking.tile_rows * self.itemsize * blocking.gathers_tile)
        self.streams = self._streams() if blocking.prefetches else []
        self.prefetch_count = len(self.streams) * blocking.tile_rows
        self.prefetches = f.on_stack(8 * self.prefetch_count)

    def _offset(self, index: Int, axes: Sequence[S.Axis], side: str) -> Any:
        """In elements, of a flat index over several axes, in the left or right operand or the result."""
        indices = unravel(index, self.sizes([axis.size for axis in axes]))
        return dot(indices, self.sizes([getattr(axis, side) for axis in axes]))

    def _part(self, number: Int, length: int, total: Int, count: Dim) -> tuple[Int, Int]:
        """The first index and the length of a part."""
        if count == 1:
            return 0, total
        is_even = isinstance(total, int) and total % length == 0
        return number * length, length if is_even else self.f.minimum(length, total - number * length)

    def run(self) -> None:
        f, kernel, blocking, grid = self.f, self.kernel, self.blocking, self.kernel.grid()
        split, batch_part, row_part, column_part = unravel(self.chunk, self.sizes(grid))
        first_batch, batches = self._part(batch_part, blocking.batches, self.batches, grid[1])
        self.first_row, self.row_count = self._part(row_part, blocking.tiles * blocking.tile_rows, self.rows, grid[2])
        self.first_column, self.column_count = self._part(
            column_part, blocking.panels * blocking.width, self.columns, grid[3]
        )
        start, stop = (
            (0, self.depth) if kernel.splits == 1 else (self.depth * n // kernel.splits for n in (split, split + 1))
        )
        with f.count(0, batches) as number:
            batch = first_batch + number
            left, right = (
                self.argument(n) + self._offset(batch, kernel.batch, side) * self.itemsize
                for n, side in enumerate(("left", "right"))
            )
            out = (
                self._offset(batch, kernel.batch, "out")
                + (split if kernel.splits > 1 else 0) * self.batches * self.rows * self.columns
            )
            # An empty depth still takes one block, which writes the zeros.
            with (
                contextlib.nullcontext(start)
                if self.is_one_block
                else f.count(start, f.maximum(stop, start + 1), blocking.depth) as first
            ):
                length = f.minimum(blocking.depth, stop - first)
                if blocking.packs_right:
                    self._pack_right(right, first, length)
                if blocking.packs_left:
                    self._pack_left(left, first, length)
                elif len(kernel.depth) > 1:
                    with f.count(0, length) as k:
                        f.set_word(self.offsets, k, self._offset(first + k, kernel.depth, "left") * self.itemsize)
                is_first, is_last = (
                    (True, True) if self.is_one_block else (f.integer(first).equals(start), first + length >= stop)
                )
                with f.count(0, (self.row_count + blocking.tile_rows - 1) // blocking.tile_rows) as tile:
                    sums = self.sums + (0 if self.is_one_block else tile * self.tile_bytes)
                    self._list_prefetches(right, out, tile, first, is_last)
                    self._multiply_tile(left, right, tile, sums, first, length, is_first)
                    with f.when(is_last):
                        self._finish_tile(out, tile, sums)

    # Packing

    def _over_panels(self, body: Callable[[Int], None]) -> None:
        with self.f.count(0, (self.column_count + self.blocking.width - 1) // self.blocking.width) as panel:
            body(panel)

    def _valid_columns(self, column: Int) -> Any:
        """How many of the vector that starts at this column of the chunk exist."""
        lanes = self.blocking.lanes
        if isinstance(self.columns, int) and self.columns % self.blocking.width == 0:
            return lanes
        return self.f.maximum(0, self.f.minimum(lanes, self.column_count - column))

    def _mask(self, count: Int) -> Val | None:
        return (
            None
            if isinstance(count, int) and count == self.blocking.lanes
            else self.f.first_lanes(count, self.blocking.lanes)
        )

    def _pack_right(self, right: Int, first: Int, length: Int) -> None:
        f, kernel, lanes = self.f, self.kernel, self.blocking.lanes
        stride = self.size(kernel.column.right)
        right = right + self.first_column * stride * self.itemsize
        if kernel.column.right not in (0, 1) and kernel.depth and kernel.depth[-1].right == 1:
            self._pack_transposed(right, stride, first, length)
            return
        with f.count(0, length) as k:
            source, later = (
                right + self._offset(first + k + ahead, kernel.depth, "right") * self.itemsize
                for ahead in (0, _PACKING_LOOKAHEAD)
            )

            def copy_row(panel: Int) -> None:
                if kernel.column.right == 1:
                    self._prefetch_row(later, panel)
                for column in range(0, self.blocking.width, lanes):
                    at = panel * self.blocking.width + column
                    mask = self._mask(self._valid_columns(at))
                    row = self.read(source + at * stride * self.itemsize, stride, kernel.dtype, lanes, mask)
                    f.store(self.packed + panel * self.panel_bytes + k * self.row_bytes + column * self.itemsize, row)

            self._over_panels(copy_row)

    def _pack_transposed(self, right: Int, stride: Int, first: Int, length: Int) -> None:
        """The operand runs along the depth, so squares of it are loaded that way and transposed in registers."""
        f, blocking, lanes = self.f, self.blocking, self.blocking.lanes
        run, padded = (
            self.size(self.kernel.depth[-1].size),
            (self.column_count + blocking.width - 1) // blocking.width * blocking.width,
        )
        with f.count(0, padded, lanes) as column:
            columns = [column + lane for lane in range(lanes)]
            if not isinstance(self.columns, int) or self.columns % blocking.width:
                columns = [f.minimum(at, self.column_count - 1) for at in columns]
            target = self.packed + column // blocking.width * self.panel_bytes + column % blocking.width * self.itemsize
            done = f.variable(0)
            with f.repeat() as stop_if:
                k = done.value
                stop_if(k >= length)
                count = f.minimum(lanes, f.minimum(length - k, run - (first + k) % run))
                source, mask = (
                    right + self._offset(first + k, self.kernel.depth, "right") * self.itemsize,
                    self._mask(count),
                )
                square = [f.load(source + at * stride * self.itemsize, self.vector, mask) for at in columns]
                for number, row in enumerate(_transposed(square)):
                    f.store(target + (k + number) * self.row_bytes, row)
                done.value = k + count

    def _pack_left(self, left: Int, first: Int, length: Int) -> None:
        """Copies the chunk's rows at each depth, one contiguous run of them at a time."""
        f, kernel, lanes = self.f, self.kernel, self.blocking.lanes
        run, done = self.size(kernel.rows[-1].size), f.variable(0)
        with f.repeat() as stop_if:
            row = self.first_row + done.value
            count = f.minimum(self.row_count - done.value, run - row % run)
            start = left + self._offset(row, kernel.rows, "left") * self.itemsize
            with f.count(0, length) as k:
                source, later = (
                    start + self._offset(first + k + ahead, kernel.depth, "left") * self.itemsize
                    for ahead in (0, _PACKING_LOOKAHEAD)
                )
                target = self.packed_left + k * self.left_pitch + done.value * self.itemsize

                def copy(at: Int, mask: Val | None) -> None:
                    f.prefetch(later + at * self.itemsize)
                    f.store(target + at * self.itemsize, f.load(source + at * self.itemsize, self.vector, mask))

                self.over_lanes(0, count, lanes, copy, whole=count)
            done.value += count
            stop_if(done.value >= self.row_count)

    def _left_reader(self, left: Int, first: Int, tile: Int) -> Callable[[Int], list[Int]]:
        """A function that gives the addresses of a tile's elements of the left operand at one depth."""
        f, kernel, blocking = self.f, self.kernel, self.blocking
        rows = [tile * blocking.tile_rows + number for number in range(blocking.tile_rows)]
        if not isinstance(self.rows, int) or self.rows % blocking.tile_rows:
            rows = [f.minimum(row, self.row_count - 1) for row in rows]  # rows beyond the end repeat the last
        if blocking.packs_left:
            starts = [self.packed_left + row * self.itemsize for row in rows]
        else:
            starts = [left + self._offset(self.first_row + row, kernel.rows, "left") * self.itemsize for row in rows]

        def addresses(k: Int) -> list[Int]:
            if blocking.packs_left:
                along = k * self.left_pitch
            elif len(kernel.depth) > 1:
                along = f.word(self.offsets, k)
            else:
                along = self._offset(first + k, kernel.depth, "left") * self.itemsize
            return [start + along for start in starts]

        return addresses

    def _gathered(self, addresses: Callable[[Int], list[Int]], tile: Int, length: Int) -> Callable[[Int], list[Int]]:
        """Copies a tile whose rows lie side by side. In place, each depth would take a cache line for a few bytes."""
        f, tile_rows = self.f, self.blocking.tile_rows
        column = Type(self.vector.element, 1 << (tile_rows - 1).bit_length())
        mask = f.first_lanes(f.minimum(tile_rows, self.row_count - tile * tile_rows), column.lanes)
        with f.count(0, length) as k:
            f.store(self.gathered + k * tile_rows * self.itemsize, f.load(addresses(k)[0], column, mask))
        return lambda k: [self.gathered + (k * tile_rows + row) * self.itemsize for row in range(tile_rows)]

    def _panel_reader(self, right: Int, first: Int, panel: Int, vectors: int) -> Callable[[Int], list[Val]]:
        """A function that loads the right operand's vectors at one depth of a panel."""
        blocking = self.blocking
        columns = range(0, vectors * blocking.lanes, blocking.lanes)
        masks: list[Val | None] = [None] * len(columns)
        if blocking.packs_right:
            start, step = self.packed + panel * self.panel_bytes, self.row_bytes
        else:
            step = self._offset(1, self.kernel.depth, "right") * self.itemsize
            start = right + (self.first_column + panel * blocking.width) * self.itemsize + first * step
            masks = [self._mask(self._valid_columns(panel * blocking.width + column)) for column in columns]
        return lambda k: [
            self.f.load(start + k * step + column * self.itemsize, self.vector, mask)
            for column, mask in zip(columns, masks)
        ]

    # Prefetching: the tile keeps the arithmetic units busy and memory idle, so it fetches what the copying loops need

    def _streams(self) -> list[Address]:
        """The epilogue's places that have an element of their own for each of the result's, in rows."""
        terms, writes = self.kernel.epilogue
        places = [(term.detail, term.dtype) for term in terms if term.op == S.LOAD]
        places += [(write.place, terms[write.term].dtype) for write in writes]
        strides = {place: [s for _, s in place.pattern] for place, dtype in places if dtype is self.kernel.dtype}
        return [place for place, along in strides.items() if along[-1:] == [1] and 0 not in along]

    def _list_prefetches(self, right: Int, out: Int, tile: Int, first: Int, is_last: Val | bool) -> None:
        """List rows for a tile to prefetch: its epilogue's, or else its share of the right operand's next block."""
        f, kernel, blocking = self.f, self.kernel, self.blocking
        if not self.prefetch_count:
            return
        with f.when(is_last), f.count(0, blocking.tile_rows) as number:
            flat = out + self._offset(self.first_row + tile * blocking.tile_rows + number, kernel.rows, "out")
            for slot, place in enumerate(self.streams):
                f.set_word(
                    self.prefetches, number * len(self.streams) + slot, self._row_of(place, flat, self.itemsize)[0]
                )
        if isinstance(is_last, Val):
            with f.when(~is_last), f.count(0, self.prefetch_count) as number:
                k = first + blocking.depth + f.minimum(tile * self.prefetch_count + number, blocking.depth)
                row = right + (self._offset(k, kernel.depth, "right") + self.first_column) * self.itemsize
                f.set_word(self.prefetches, number, row if kernel.column.right == 1 else self.sums)

    def _prefetch_row(self, start: Int, panel: Int) -> None:
        for line in range(0, self.row_bytes, CACHE_LINE_BYTES):
            self.f.prefetch(start + panel * self.row_bytes + line)

    @contextlib.contextmanager
    def _over_depth(self, length: Int, panel: Int) -> Iterator[Int]:
        """The innermost loop, in strips that each make one prefetch."""
        f = self.f
        if not self.prefetch_count:
            with f.count(0, length) as k:
                yield k
            return
        strip = max(4, self.blocking.depth // self.prefetch_count)
        with f.count(0, (length + strip - 1) // strip) as number:
            self._prefetch_row(f.word(self.prefetches, f.minimum(number, self.prefetch_count - 1)), panel)
            with f.count(number * strip, f.minimum(number * strip + strip, length)) as k:
                yield k

    # The register tile

    def _multiply_tile(
        self, left: Int, right: Int, tile: Int, sums: Int, first: Int, length: Int, is_first: Val | bool
    ) -> None:
        f, blocking = self.f, self.blocking
        factors_at = self._left_reader(left, first, tile)
        if blocking.gathers_tile:
            factors_at = self._gathered(factors_at, tile, length)

        def multiply_panel(panel: Int, vector_count: int) -> None:
            homes = [
                sums + panel * self.row_bytes + (row * blocking.panels * blocking.width + column) * self.itemsize
                for row in range(blocking.tile_rows)
                for column in range(0, vector_count * blocking.lanes, blocking.lanes)
            ]
            totals = [f.variable(f.constant(0, self.vector)) for _ in homes]
            vectors_at = self._panel_reader(right, first, panel, vector_count)
            with self._over_depth(length, panel) as k:
                vectors = vectors_at(k)
                for row, address in enumerate(factors_at(k)):
                    factor = f.load(address, Type(self.vector.element)).splat(blocking.lanes)
                    for total, vector in zip(totals[row * vector_count :], vectors):
                        total.value = _multiply_add(factor, vector, total.value)
            if isinstance(is_first, Val):  # each block is summed from zero, or a long sum would stall
                with f.when(~is_first):
                    for total, home in zip(totals, homes):
                        total.value += f.load(home, self.vector)
            for total, home in zip(totals, homes):
                f.store(home, total.value)

        last_vectors = parts(self.columns % blocking.width, blocking.lanes) if isinstance(self.columns, int) else 0
        if last_vectors in (0, blocking.tile_vectors):
            self._over_panels(lambda panel: multiply_panel(panel, blocking.tile_vectors))
            return
        whole_panels = self.column_count // blocking.width
        with f.count(0, whole_panels) as panel:
            multiply_panel(panel, blocking.tile_vectors)
        with f.when(self.column_count > whole_panels * blocking.width):
            multiply_panel(whole_panels, last_vectors)

    # The epilogue

    def _finish_tile(self, out: Int, tile: Int, sums: Int) -> None:
        f, blocking, (terms, writes) = self.f, self.blocking, self.kernel.epilogue
        lanes = self.epilogue_lanes
        places = [
            (term.detail, term.dtype.itemsize if term.op == S.LOAD else 1)
            for term in terms
            if isinstance(term.detail, Address)
        ]
        places += [(write.place, terms[write.term].dtype.itemsize) for write in writes]
        with f.count(0, f.minimum(blocking.tile_rows, self.row_count - tile * blocking.tile_rows)) as number:
            row = self.first_row + tile * blocking.tile_rows + number
            flat = out + self._offset(row, self.kernel.rows, "out")
            located = {place: self._row_of(place, flat, unit) for place, unit in places}

            def finish(column: Int, mask: Val | None) -> None:
                def leaf(term: Term, operands: list[Val]) -> Val:
                    if term.op == S.PRODUCT:
                        row_of_sums = sums + number * blocking.panels * self.row_bytes
                        return f.load(row_of_sums + column * self.itemsize, self.vector._replace(lanes=lanes))
                    start, stride = located[term.detail]
                    if term.op == S.INDEX:
                        return self.spread(start + column * stride, stride, lanes)
                    return self.read(start + column * stride * term.dtype.itemsize, stride, term.dtype, lanes, mask)

                values = self.evaluate(terms, lanes, leaf)
                for write in writes:
                    dtype, (start, stride) = terms[write.term].dtype, located[write.place]
                    self.write(start + column * stride * dtype.itemsize, stride, values[write.term], dtype, mask)

            self.over_lanes(0, self.column_count, lanes, finish, whole=self.columns)

    def _row_of(self, place: Address, flat: Int, unit: int) -> tuple[Any, Int]:
        """Where a place is at the chunk's first column of the result's row that starts at `flat`, and its stride."""
        extents, strides = self.sizes([size for size, _ in place.pattern]), self.sizes([s for _, s in place.pattern])
        start = self.start_of(place) + dot(unravel(flat + self.first_column, extents), strides) * unit
        return start, strides[-1] if strides else 0


def _multiply_add(a: Val, b: Val, total: Val) -> Val:
    return a.intrinsic("fmuladd", b, total) if a.type.is_float else a * b + total


def _transposed(rows: list[Val]) -> list[Val]:
    """A square of vectors, by interleaving its two halves once for each bit of its size."""
    lanes, half = len(rows), len(rows) // 2
    low = [lane // 2 + lanes * (lane % 2) for lane in range(lanes)]
    for _ in range(int(math.log2(lanes))):
        rows = [
            rows[n // 2].shuffle(rows[n // 2 + half], [lane + half * (n % 2) for lane in low]) for n in range(lanes)
        ]
    return rows
