"""The kernel of a `Contraction`, which serves matrix products and all three convolutions.

Each chunk computes a block of rows by columns. For each block of the depth it packs the right operand into
panels (`panel_packer`), then runs a `register_tile` over them, which reads the left operand where it lies.
Rows and depths may each span several axes, which is all that a convolution's windows need. The epilogue runs
on each finished tile while that is still in the nearest cache.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, cast

from oarlock.compiler.backends.cpu.codegen import contraction_description, operations
from oarlock.compiler.backends.cpu.codegen.blocking import DEEPEST_BLOCK
from oarlock.compiler.backends.cpu.codegen.contraction_description import ContractionDescription, KernelAxis
from oarlock.compiler.backends.cpu.codegen.emitter import Function, Int, Type, Val, dot, unravel
from oarlock.compiler.backends.cpu.codegen.kernel import (
    Address,
    KernelArguments,
    KernelBuilder,
    KernelTerm,
    read,
    spread,
    write_to,
)
from oarlock.compiler.backends.cpu.codegen.panel_packer import PACKING_LOOKAHEAD
from oarlock.compiler.backends.cpu.codegen.register_tile import DEPTHS_PER_PREFETCH, TileOperands
from oarlock.compiler.backends.cpu.codegen.subroutine import Callee
from oarlock.compiler.backends.cpu.codegen.target import CACHE_LINE_BYTES, Target
from oarlock.compiler.schedule import steps as S
from oarlock.ir import Dim


class ContractionKernel(NamedTuple):
    description: ContractionDescription

    def emit(self, f: Function, target: Target) -> None:
        _ContractionEmitter(self.description, f, target).run()


def describe(
    step: S.Contraction, target: Target, threads: int, *, is_exact: bool = False
) -> tuple[ContractionKernel, KernelArguments, Dim]:
    """The kernel, its arguments and its number of chunks."""
    description, arguments, chunks = contraction_description.describe(step, target, threads, is_exact=is_exact)
    return ContractionKernel(description), arguments, chunks


class _ContractionEmitter(KernelBuilder):
    def __init__(self, kernel: ContractionDescription, f: Function, target: Target) -> None:
        super().__init__(f, kernel, kernel.epilogue)
        self.kernel, self.form = kernel, kernel.tile
        self.itemsize, self.right_itemsize = kernel.dtype.itemsize, kernel.right_dtype.itemsize
        self.vector = Type(operations.stored_element(kernel.dtype), self.form.lanes)
        self.batches, self.rows, self.depth = map(self._extent, (kernel.batch, kernel.rows, kernel.depth))
        self.columns, self.block, self.column_stride = self.sizes(
            [kernel.column.size, kernel.chunk.depth, kernel.column.right]
        )
        self.row_bytes = self.form.width * self.itemsize
        self.epilogue_lanes = self.form.lanes * math.gcd(target.interleaving, self.form.vectors)
        layout = kernel.scratch
        self.panel_pitch, self.sums_pitch, self.tile_pitch, self.left_pitch = self.sizes(
            [layout.panel_pitch, layout.sums_pitch, layout.tile_pitch, layout.left_pitch]
        )
        self.packed, self.sums, self.packed_left, self.gathered = (
            self.scratch + start for start in self.sizes([0, layout.sums, layout.packed_left, layout.gathered])
        )
        self.offsets = f.on_stack(8 * DEEPEST_BLOCK)
        self.streams = kernel.streams
        self.prefetches = f.on_stack(8 * max(len(self.streams) * self.form.rows, DEEPEST_BLOCK // DEPTHS_PER_PREFETCH))

    def _extent(self, loops: Sequence[KernelAxis]) -> Any:
        return math.prod(self.sizes([loop.size for loop in loops]))

    def _offset(self, index: Int, loops: Sequence[KernelAxis], side: str) -> Int:
        """Of a flat index over several loops: in elements of the left or right operand, or in rows of the result."""
        indices = unravel(index, self.sizes([loop.size for loop in loops]))
        return cast(Int, dot(indices, self.sizes([getattr(loop, side) for loop in loops])))

    def _offset_of_next(self, loops: Sequence[KernelAxis], side: str) -> Int:
        """Along the last of the loops."""
        return self.size(getattr(loops[-1], side)) if loops else 0

    def _part(self, number: Int, length: Int, total: Int) -> tuple[Int, Int]:
        """The first index and the length of a part."""
        if isinstance(total, int) and isinstance(length, int) and total <= length:
            return 0, total
        return number * length, self.f.minimum(length, total - number * length)

    def _right_of(self, batch: Int) -> Int:
        return self.argument(1) + self._offset(batch, self.kernel.batch, "right") * self.right_itemsize

    def _corner(self, right: Int, depth: Int, column: Int) -> Int:
        """Where a block of the right operand starts. Any address will do if the depth is empty."""
        loops = self.kernel.right_depth
        indices = unravel(depth, [self.f.maximum(self.size(loop.size), 1) for loop in loops])
        offset: Int = dot(indices, self.sizes([loop.right for loop in loops])) + column * self.column_stride
        return right + offset * self.right_itemsize

    def run(self) -> None:
        f, kernel, grid = self.f, self.kernel, self.sizes(self.kernel.grid)
        split, batch_part, row_part, column_part = unravel(self.chunk, grid)
        first_batch, batches = self._part(batch_part, self.size(kernel.chunk.batches), self.batches)
        self.first_row, self.row_count = self._part(row_part, self.size(kernel.chunk.rows), self.rows)
        self.first_column, self.column_count = self._part(column_part, self.size(kernel.chunk.columns), self.columns)
        split = 0 if kernel.grid[0] == 1 else split
        start, stop = (self.depth * number // grid[0] for number in (split, split + 1))
        next_chunk = self._next_chunks_corner() if self.form.prefetches else 0
        with f.count(0, batches) as number:
            batch = first_batch + number
            left = self.argument(0) + self._offset(batch, kernel.batch, "left") * self.itemsize
            right = self._right_of(batch)
            following = next_chunk
            if kernel.batch and self.form.prefetches:
                next_batch = self._corner(self._right_of(batch + 1), start, self.first_column)
                following = (f.integer(number) + 1 < batches).select(next_batch, next_chunk)
            out = self._offset(batch, kernel.batch, "out") + split * self.batches * self.rows
            # An empty depth still takes one block, which writes the zeros.
            with f.count(start, f.maximum(stop, start + 1), self.block) as first:
                self._block(left, right, out, first, start, stop, following)

    def _block(self, left: Int, right: Int, out: Int, first: Int, start: Int, stop: Int, following: Int) -> None:
        """One block of the depth, for all the chunk's tiles. `following` is what gets packed after the last."""
        f, form = self.f, self.form
        length = f.minimum(self.block, stop - first)
        is_first, is_last = first <= start, first + length >= stop
        upcoming = self._corner(right, first + length, self.first_column) if form.prefetches else 0
        if isinstance(is_last, Val):
            upcoming = is_last.select(following, upcoming)
        if self.kernel.packer is not None:
            self._pack_right(self.kernel.packer, right, first, length)
        if form.packs_left:
            self._pack_left(left, first, length)
        elif self.kernel.lists_depths:
            self._list_offsets(first, length)
        else:
            left += self._offset(first, self.kernel.depth, "left") * self.itemsize
        multiply = self._multiplier(self._tile_operands(right, first, length, is_first))
        with f.count(0, (self.row_count + form.rows - 1) // form.rows) as tile:
            sums = self.sums + tile * self.tile_pitch
            if form.prefetches:
                self._list_prefetches(upcoming, out, tile, length, is_last)
            rows = self._left_rows(left, tile)
            multiply(sums, self._gathered(rows[0], tile, length) if form.gathers_left else rows)
            with f.when(is_last):
                self._finish_tile(out, tile, sums)

    def _list_offsets(self, first: Int, length: Int) -> None:
        """In bytes, of each depth of a block in the left operand."""
        f, loops = self.f, self.kernel.depth
        extents, strides = self.sizes([loop.size for loop in loops]), self.sizes([loop.left for loop in loops])
        counters = [f.variable(index) for index in unravel(first, [f.maximum(extent, 1) for extent in extents])]
        with f.count(0, length) as k:
            indices = [counter.value for counter in counters]
            f.set_word(self.offsets, k, dot(indices, strides) * self.itemsize)
            for counter, index in zip(counters, _counted_on(indices, extents, 1)):
                counter.value = index

    # Packing

    def _pack_right(self, packer: Callee, right: Int, first: Int, length: Int) -> None:
        """One run of the depth's last loop at a time."""
        f, loops = self.f, self.kernel.right_depth
        strides = self.column_stride, self._offset_of_next(loops, "right")
        pack = packer.bound(f, [self.column_count, *strides, self.panel_pitch])

        def pack_run(k: Int, count: Int) -> None:
            pack(self._corner(right, first + k, self.first_column), self.packed + k * self.row_bytes, count)

        if len(loops) <= 1:
            pack_run(0, length)
            return
        run, done = self.size(loops[-1].size), f.variable(0)
        with f.repeat() as stop_if:
            k = done.value
            stop_if(k >= length)
            count = f.minimum(length - k, run - (first + k) % run)
            pack_run(k, count)
            done.value = k + count

    def _pack_left(self, left: Int, first: Int, length: Int) -> None:
        """Copies the chunk's rows at each depth, one contiguous run of them at a time."""
        f, kernel, lanes = self.f, self.kernel, self.form.lanes
        run, done = self.size(kernel.rows[-1].size), f.variable(0)
        with f.repeat() as stop_if:
            row = self.first_row + done.value
            count = f.minimum(self.row_count - done.value, run - row % run)
            start = left + self._offset(row, kernel.rows, "left") * self.itemsize
            with f.count(0, length) as k:
                source, later = (
                    start + self._offset(first + k + ahead, kernel.depth, "left") * self.itemsize
                    for ahead in (0, PACKING_LOOKAHEAD)
                )
                target = self.packed_left + k * self.left_pitch + done.value * self.itemsize

                def copy(at: Int, mask: Val | None) -> None:
                    f.prefetch(later + at * self.itemsize)
                    f.store(target + at * self.itemsize, f.load(source + at * self.itemsize, self.vector, mask))

                self.over_lanes(0, count, lanes, copy, None)
            done.value += count
            stop_if(done.value >= self.row_count)

    def _left_rows(self, left: Int, tile: Int) -> list[Int]:
        """The address of each of a tile's rows in the left operand."""
        f, form = self.f, self.form
        rows = [tile * form.rows + number for number in range(1 if form.gathers_left else form.rows)]
        if not isinstance(self.rows, int) or self.rows % form.rows:
            rows[1:] = [f.minimum(row, self.row_count - 1) for row in rows[1:]]  # rows beyond the end repeat the last
        if form.packs_left:
            return [self.packed_left + row * self.itemsize for row in rows]
        return [left + offset * self.itemsize for offset in self._row_offsets(rows)]

    def _row_offsets(self, rows: Sequence[Int]) -> list[Int]:
        """In the left operand, of rows that each follow or repeat the last."""
        loops = self.kernel.rows
        if len(loops) <= 1:
            return [self._offset(self.first_row + row, loops, "left") for row in rows]
        extents, strides = self.sizes([loop.size for loop in loops]), self.sizes([loop.left for loop in loops])
        indices = list(map(self.f.integer, unravel(self.first_row + rows[0], extents)))
        offsets = [dot(indices, strides)]
        for earlier, row in itertools.pairwise(rows):
            indices = _counted_on(indices, extents, row - earlier)
            offsets.append(dot(indices, strides))
        return offsets

    def _left_step(self) -> Int:
        """From one depth to the next, unless they are listed."""
        if self.form.packs_left:
            return self.left_pitch
        return self._offset_of_next(self.kernel.depth, "left") * self.itemsize

    def _gathered(self, start: Int, tile: Int, length: Int) -> list[Int]:
        """Copies a tile whose rows lie side by side. In place, each depth would take a cache line for a few bytes."""
        f, tile_rows, is_listed = self.f, self.form.rows, self.kernel.lists_depths
        column = Type(self.vector.element, 1 << (tile_rows - 1).bit_length())
        mask = f.first_lanes(f.minimum(tile_rows, self.row_count - tile * tile_rows), column.lanes)
        with f.count(0, length) as k:
            source = start + (f.word(self.offsets, k) if is_listed else k * self._left_step())
            f.prefetch(source + CACHE_LINE_BYTES)  # for the tiles that follow
            f.store(self.gathered + k * (tile_rows * self.itemsize), f.load(source, column, mask))
        return [self.gathered + row * self.itemsize for row in range(tile_rows)]

    # Prefetching: the tile keeps the arithmetic units busy and memory idle, so it fetches what the copying loops need

    def _prefetch_count(self, length: Int) -> Int:
        return cast(Int, self.f.maximum(length // DEPTHS_PER_PREFETCH, 1))

    def _next_chunks_corner(self) -> Int:
        """A thread mostly takes chunks in order."""
        chunk, grid = self.kernel.chunk, self.sizes(self.kernel.grid)
        split, batch_part, _, column_part = unravel(self.chunk + 1, grid)
        right = self._right_of(batch_part * self.size(chunk.batches))
        return self._corner(right, self.depth * (split % grid[0]) // grid[0], column_part * self.size(chunk.columns))

    def _list_prefetches(self, upcoming: Int, out: Int, tile: Int, length: Int, is_last: Val | bool) -> None:
        """List rows for a tile to prefetch: its epilogue's, then its share of the right operand's upcoming block."""
        f, form, streams = self.f, self.form, len(self.streams)
        taken = f.variable(0)
        with f.when(is_last):
            with self._result_rows(out, tile, form.rows) as (number, row):
                for slot, place in enumerate(self.streams):
                    f.set_word(self.prefetches, number * streams + slot, self._row_of(place, row, self.itemsize))
            taken.value = streams * form.rows
        count = self._prefetch_count(length) - taken.value
        with f.count(0, count) as number:
            f.set_word(self.prefetches, taken.value + number, self._upcoming_row(upcoming, tile * count + number))

    def _upcoming_row(self, corner: Int, number: Val) -> Val:
        """The start of a run that is as long as the chunk has columns. After the last, what is in the cache anyway."""
        kernel, columns = self.kernel, self.column_count
        if kernel.column.right == 1:
            depth, offset = number, number * self._offset_of_next(kernel.right_depth, "right")
        else:  # it is dense along the depth
            depth = number // columns * columns
            offset = depth + (number - depth) * self.column_stride
        return (depth < self.block).select(corner + offset * self.right_itemsize, self.sums)

    # The register tile

    def _tile_operands(self, right: Int, first: Int, length: Int, is_first: Val | bool) -> TileOperands:
        if self.form.packs_right:
            right, right_step, panel_pitch = self.packed, self.row_bytes, self.panel_pitch
        else:
            right_step = self._offset_of_next(self.kernel.right_depth, "right") * self.itemsize
            right, panel_pitch = right + self.first_column * self.itemsize + first * right_step, self.row_bytes
        return TileOperands(
            length,
            self.offsets if self.kernel.lists_depths else self._left_step(),
            right,
            right_step,
            panel_pitch,
            self.column_count,
            self.sums_pitch,
            (~is_first).convert("zext", "i64") if isinstance(is_first, Val) else 0,
            self.prefetches,
            self._prefetch_count(length) - 1,
        )

    def _multiplier(self, operands: TileOperands) -> Callable[[Int, Sequence[Int]], None]:
        """A function that multiplies a tile by all the chunk's panels, given its sums and its rows."""
        f, kernel = self.f, self.kernel
        if kernel.narrow_tile is None:
            multiply = kernel.register_tile.bound(f, operands)
            return lambda sums, rows: multiply(sums, *rows)
        panels, rest = self.column_count // self.form.width, self.column_count % self.form.width
        multiply_whole = kernel.register_tile.bound(f, operands._replace(columns=self.column_count - rest))
        multiply_rest = kernel.narrow_tile.bound(
            f, operands._replace(right=operands.right + panels * operands.panel_pitch, columns=rest)
        )

        def multiply_both(sums: Int, rows: Sequence[Int]) -> None:
            with f.when(panels > 0):
                multiply_whole(sums, *rows)
            with f.when(rest > 0):
                multiply_rest(sums + panels * self.row_bytes, *rows)

        return multiply_both

    # The epilogue

    def _finish_tile(self, out: Int, tile: Int, sums: Int) -> None:
        f, form, (terms, writes) = self.f, self.form, self.kernel.epilogue
        lanes, last = self.epilogue_lanes, self.kernel.last_columns
        places = [
            (term.detail, term.dtype.itemsize if term.op == S.LOAD else 1)
            for term in terms
            if isinstance(term.detail, Address)
        ]
        places += [(write.place, terms[write.term].dtype.itemsize) for write in writes]
        with self._result_rows(out, tile, f.minimum(form.rows, self.row_count - tile * form.rows)) as (number, row):
            located = {place: (self._row_of(place, row, unit), self._along_row(place)) for place, unit in places}

            def finish(column: Int, mask: Val | None) -> None:
                def leaf(term: KernelTerm, operands: list[Val]) -> Val:
                    if term.op == S.PRODUCT:
                        row_of_sums = sums + number * self.sums_pitch
                        return f.load(row_of_sums + column * self.itemsize, self.vector._replace(lanes=lanes))
                    start, stride = located[term.detail]
                    if term.op == S.INDEX:
                        return spread(self.f, start + column * stride, stride, lanes)
                    return read(
                        self.f, start + column * (stride * term.dtype.itemsize), stride, term.dtype, lanes, mask
                    )

                values = self.evaluate(lanes, leaf)
                for write in writes:
                    dtype, (start, stride) = terms[write.term].dtype, located[write.place]
                    write_to(
                        self.f, start + column * (stride * dtype.itemsize), stride, values[write.term], dtype, mask
                    )

            self.over_lanes(0, self.column_count, lanes, finish, None if last is None else last % lanes)

    @contextlib.contextmanager
    def _result_rows(self, out: Int, tile: Int, count: Int) -> Iterator[tuple[Int, list[Int]]]:
        """A loop over a tile's first rows, with each one's number and `_result_row`. A run shares its divisions."""
        f, kernel, first = self.f, self.kernel, tile * self.form.rows
        if len(kernel.result_rows) <= 1 or [loop.out for loop in kernel.out_rows] != [1]:
            with f.count(0, count) as number:
                yield number, self._result_row(out, first + number)
            return
        done = f.variable(0)
        with f.repeat() as stop_if:
            start = done.value
            *outer, inner, column = self._result_row(out, first + start)
            run = f.minimum(count - start, self.size(kernel.result_rows[-1]) - inner)
            with f.count(0, run) as number:
                yield start + number, [*outer, inner + number, column]
            done.value = start + run
            stop_if(start + run >= count)

    def _result_row(self, out: Int, row: Int) -> list[Int]:
        """The epilogue's indices at the first column of one of the chunk's rows."""
        flat = out + self._offset(self.first_row + row, self.kernel.out_rows, "out")
        return [*unravel(flat, self.sizes(self.kernel.result_rows)), self.first_column]

    def _row_of(self, place: Address, indices: Sequence[Int], unit: int) -> Val:
        return self.start_of(place) + dot(indices, self.sizes(place.strides)) * unit  # type: ignore[no-any-return]

    def _along_row(self, place: Address) -> Int:
        return self.size(place.strides[-1]) if self.kernel.column.size != 1 else 1


def _counted_on(indices: Sequence[Val], extents: Sequence[Int], carry: Int) -> list[Val]:
    """The indices that come 0 or 1 iterations later, which is quicker than `unravel`'s divisions."""
    inner = []
    for index, extent in zip(indices[:0:-1], extents[:0:-1]):
        wraps = (index + carry).equals(extent)
        inner.append(wraps.select(0, index + carry))
        carry = wraps.convert("zext", "i64")
    return [indices[0] + carry, *reversed(inner)]
