"""The kernel of a `Contraction`, which serves matrix products and all three convolutions.

Each chunk computes a block of rows by columns. For each block of the depth it packs the right operand into
panels, then runs a register tile over them, broadcasting the left operand's elements from where they lie.
Rows and depths may each span several axes, which is all that a convolution's windows need. The epilogue runs
on each finished tile while that is still in the nearest cache.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from oarlock.compiler.backends.cpu.codegen import contraction_description, operations
from oarlock.compiler.backends.cpu.codegen.blocking import DEEPEST_BLOCK, parts
from oarlock.compiler.backends.cpu.codegen.contraction_description import Description, Loop
from oarlock.compiler.backends.cpu.codegen.dot_products import add_dot_products
from oarlock.compiler.backends.cpu.codegen.emitter import Function, Int, Type, Val, dot, unravel
from oarlock.compiler.backends.cpu.codegen.kernel import Address, KernelBuilder, Term
from oarlock.compiler.backends.cpu.codegen.target import CACHE_LINE_BYTES, Target
from oarlock.compiler.schedule import steps as S
from oarlock.ir import Dim

_DEPTHS_PER_TURN, _TURNS_PER_PREFETCH = 4, 4
_PACKING_LOOKAHEAD = 8
"""How many steps along the depth packing asks for memory before it needs it."""


class ContractionKernel(NamedTuple):
    description: Description

    def emit(self, f: Function, target: Target) -> None:
        _ContractionEmitter(self.description, f, target).run()


def describe(
    step: S.Contraction, target: Target, threads: int, *, is_exact: bool = False
) -> tuple[ContractionKernel, list[Any], Dim]:
    """The kernel, its arguments and its number of chunks."""
    description, arguments, chunks = contraction_description.describe(step, target, threads, is_exact=is_exact)
    return ContractionKernel(description), arguments, chunks


class _ContractionEmitter(KernelBuilder):
    def __init__(self, kernel: Description, f: Function, target: Target) -> None:
        super().__init__(f, kernel, kernel.epilogue)
        self.kernel, self.form = kernel, kernel.tile
        self.itemsize, self.right_itemsize = kernel.dtype.itemsize, kernel.right_dtype.itemsize
        self.vector = Type(operations.stored_element(kernel.dtype), self.form.lanes)
        self.batches, self.rows, self.depth = map(self._extent, (kernel.batch, kernel.rows, kernel.depth))
        self.columns, self.block = self.size(kernel.column.size), self.size(kernel.chunk.depth)
        self.row_bytes = self.form.width * self.itemsize
        self.epilogue_lanes = self.form.lanes * math.gcd(target.interleaving, self.form.vectors)
        layout = kernel.scratch
        self.panel_pitch, self.sums_pitch, self.tile_pitch, self.left_pitch = self.sizes(
            [layout.panel_pitch, layout.sums_pitch, layout.tile_pitch, layout.left_pitch]
        )
        # If LLVM sees that two buffers share a base, it gives each address in a loop a counter of its own.
        self.packed, self.sums, self.packed_left, self.gathered = (
            f.opaque(self.scratch + start)
            for start in self.sizes([0, layout.sums, layout.packed_left, layout.gathered])
        )
        self.offsets = f.on_stack(8 * DEEPEST_BLOCK)
        self.streams = self._streams() if self.form.prefetches else []
        self.prefetch_count = len(self.streams) * self.form.rows
        self.prefetches = f.on_stack(8 * self.prefetch_count)

    def _extent(self, loops: Sequence[Loop]) -> Any:
        return math.prod(self.sizes([loop.size for loop in loops]))

    def _offset(self, index: Int, loops: Sequence[Loop], side: str) -> Any:
        """Of a flat index over several loops: in elements of the left or right operand, or in rows of the result."""
        indices = unravel(index, self.sizes([loop.size for loop in loops]))
        return dot(indices, self.sizes([getattr(loop, side) for loop in loops]))

    def _part(self, number: Int, length: Int, total: Int) -> tuple[Int, Int]:
        """The first index and the length of a part."""
        if isinstance(total, int) and isinstance(length, int) and total <= length:
            return 0, total
        return number * length, self.f.minimum(length, total - number * length)

    def run(self) -> None:
        f, kernel, grid = self.f, self.kernel, self.sizes(self.kernel.grid)
        split, batch_part, row_part, column_part = unravel(self.chunk, grid)
        first_batch, batches = self._part(batch_part, self.size(kernel.chunk.batches), self.batches)
        self.first_row, self.row_count = self._part(row_part, self.size(kernel.chunk.rows), self.rows)
        self.first_column, self.column_count = self._part(column_part, self.size(kernel.chunk.columns), self.columns)
        split = 0 if kernel.grid[0] == 1 else split
        start, stop = (self.depth * number // grid[0] for number in (split, split + 1))
        with f.count(0, batches) as number:
            batch = first_batch + number
            left = self.argument(0) + self._offset(batch, kernel.batch, "left") * self.itemsize
            right = self.argument(1) + self._offset(batch, kernel.batch, "right") * self.right_itemsize
            out = self._offset(batch, kernel.batch, "out") + split * self.batches * self.rows
            # An empty depth still takes one block, which writes the zeros.
            with f.count(start, f.maximum(stop, start + 1), self.block) as first:
                length = f.minimum(self.block, stop - first)
                self._block(left, right, out, first, length, first <= start, first + length >= stop)

    def _block(
        self, left: Int, right: Int, out: Int, first: Int, length: Int, is_first: Val | bool, is_last: Val | bool
    ) -> None:
        """One block of the depth, for all the chunk's tiles."""
        f, depth, tile_rows = self.f, self.kernel.depth, self.form.rows
        if self.form.packs_right:
            self._pack_right(right, first, length)
        if self.form.packs_left:
            self._pack_left(left, first, length)
        elif len(depth) > 1:
            self._list_offsets(first, length)
        with f.count(0, (self.row_count + tile_rows - 1) // tile_rows) as tile:
            sums = self.sums + tile * self.tile_pitch
            self._list_prefetches(right, out, tile, first, is_last)
            self._multiply_tile(left, right, tile, sums, first, length, is_first)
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

    def _over_panels(self, body: Callable[[Int], None]) -> None:
        with self.f.count(0, (self.column_count + self.form.width - 1) // self.form.width) as panel:
            body(panel)

    def _valid_columns(self, column: Int) -> Any:
        """How many of the vector that starts at this column of the chunk exist."""
        lanes = self.form.lanes
        if self.kernel.last_columns == 0:
            return lanes
        return self.f.maximum(0, self.f.minimum(lanes, self.column_count - column))

    def _mask(self, count: Int) -> Val | None:
        lanes = self.form.lanes
        return None if isinstance(count, int) and count == lanes else self.f.first_lanes(count, lanes)

    def _read_right(self, address: Int, stride: Int, mask: Val | None) -> Val:
        stored, dtype = self.kernel.right_dtype, self.kernel.dtype
        vector = self.read(address, stride, stored, self.form.lanes, mask)
        return vector if stored is dtype else operations.cast(vector, stored, dtype)

    def _pack_right(self, right: Int, first: Int, length: Int) -> None:
        f, kernel, lanes = self.f, self.kernel, self.form.lanes
        stride = self.size(kernel.column.right)
        right = right + self.first_column * stride * self.right_itemsize
        if kernel.column.right not in (0, 1) and kernel.depth and kernel.depth[-1].right == 1:
            self._pack_transposed(right, stride, first, length)
            return
        with f.count(0, length) as k:
            source, later = (
                right + self._offset(first + k + ahead, kernel.right_depth, "right") * self.right_itemsize
                for ahead in (0, _PACKING_LOOKAHEAD)
            )

            def copy_row(panel: Int) -> None:
                if kernel.column.right == 1:
                    self._prefetch_row(later, panel, self.right_itemsize)
                for column in range(0, self.form.width, lanes):
                    at = panel * self.form.width + column
                    mask = self._mask(self._valid_columns(at))
                    row = self._read_right(source + at * stride * self.right_itemsize, stride, mask)
                    f.store(self.packed + panel * self.panel_pitch + k * self.row_bytes + column * self.itemsize, row)

            self._over_panels(copy_row)

    def _pack_transposed(self, right: Int, stride: Int, first: Int, length: Int) -> None:
        """The operand runs along the depth, so squares of it are loaded that way and transposed in registers."""
        f, form, lanes = self.f, self.form, self.form.lanes
        run = self.size(self.kernel.right_depth[-1].size)
        padded = (self.column_count + form.width - 1) // form.width * form.width
        with f.count(0, padded, lanes) as column:
            columns = [column + lane for lane in range(lanes)]
            if self.kernel.last_columns != 0:
                columns = [f.minimum(at, self.column_count - 1) for at in columns]
            target = self.packed + column // form.width * self.panel_pitch + column % form.width * self.itemsize
            done = f.variable(0)
            with f.repeat() as stop_if:
                k = done.value
                stop_if(k >= length)
                count = f.minimum(lanes, f.minimum(length - k, run - (first + k) % run))
                source = right + self._offset(first + k, self.kernel.right_depth, "right") * self.right_itemsize
                mask = self._mask(count)
                square = [self._read_right(source + at * stride * self.right_itemsize, 1, mask) for at in columns]
                for number, row in enumerate(_transposed(square)):
                    f.store(target + (k + number) * self.row_bytes, row)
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
                    for ahead in (0, _PACKING_LOOKAHEAD)
                )
                target = self.packed_left + k * self.left_pitch + done.value * self.itemsize

                def copy(at: Int, mask: Val | None) -> None:
                    f.prefetch(later + at * self.itemsize)
                    f.store(target + at * self.itemsize, f.load(source + at * self.itemsize, self.vector, mask))

                self.over_lanes(0, count, lanes, copy, None)
            done.value += count
            stop_if(done.value >= self.row_count)

    def _left_reader(self, left: Int, first: Int, tile: Int) -> Callable[[Int], list[Int]]:
        """A function that gives the addresses of a tile's elements of the left operand at one depth."""
        f, kernel, form = self.f, self.kernel, self.form
        rows = [tile * form.rows + number for number in range(form.rows)]
        if not isinstance(self.rows, int) or self.rows % form.rows:
            rows = [f.minimum(row, self.row_count - 1) for row in rows]  # rows beyond the end repeat the last
        if form.packs_left:
            starts: list[Int] = [self.packed_left + row * self.itemsize for row in rows]
        else:
            starts = [left + offset * self.itemsize for offset in self._row_offsets(rows)]

        def addresses(k: Int) -> list[Int]:
            if form.packs_left:
                along = k * self.left_pitch
            elif len(kernel.depth) > 1:
                along = f.word(self.offsets, k)
            else:
                along = self._offset(first + k, kernel.depth, "left") * self.itemsize
            return [start + along for start in starts]

        return addresses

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

    def _gathered(self, addresses: Callable[[Int], list[Int]], tile: Int, length: Int) -> Callable[[Int], list[Int]]:
        """Copies a tile whose rows lie side by side. In place, each depth would take a cache line for a few bytes."""
        f, tile_rows = self.f, self.form.rows
        column = Type(self.vector.element, 1 << (tile_rows - 1).bit_length())
        mask = f.first_lanes(f.minimum(tile_rows, self.row_count - tile * tile_rows), column.lanes)
        with f.count(0, length) as k:
            source = addresses(k)[0]
            f.prefetch(source + CACHE_LINE_BYTES)  # for the tiles that follow
            f.store(self.gathered + k * tile_rows * self.itemsize, f.load(source, column, mask))
        return lambda k: [self.gathered + (k * tile_rows + row) * self.itemsize for row in range(tile_rows)]

    def _panel_reader(self, right: Int, first: Int, panel: Int, vectors: int) -> Callable[[Int], list[Val]]:
        """A function that loads the right operand's vectors at one depth of a panel."""
        form = self.form
        columns = range(0, vectors * form.lanes, form.lanes)
        masks: list[Val | None] = [None] * len(columns)
        if form.packs_right:
            start, step = self.packed + panel * self.panel_pitch, self.row_bytes
        else:
            step = self._offset(1, self.kernel.right_depth, "right") * self.itemsize
            start = right + (self.first_column + panel * form.width) * self.itemsize + first * step
            masks = [self._mask(self._valid_columns(panel * form.width + column)) for column in columns]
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
        of_dtype = dict.fromkeys(place for place, dtype in places if dtype is self.kernel.dtype)
        return [place for place in of_dtype if place.strides[-1] == 1 and 0 not in place.strides]

    def _list_prefetches(self, right: Int, out: Int, tile: Int, first: Int, is_last: Val | bool) -> None:
        """List rows for a tile to prefetch: its epilogue's, or else its share of the right operand's next block."""
        f, kernel, form = self.f, self.kernel, self.form
        if not self.prefetch_count:
            return
        with f.when(is_last), f.count(0, form.rows) as number:
            row = self._result_row(out, tile * form.rows + number)
            for slot, place in enumerate(self.streams):
                f.set_word(self.prefetches, number * len(self.streams) + slot, self._row_of(place, row, self.itemsize))
        if isinstance(is_last, Val):
            with f.when(~is_last), f.count(0, self.prefetch_count) as number:
                k = first + self.block + f.minimum(tile * self.prefetch_count + number, self.block)
                row = right + (self._offset(k, kernel.right_depth, "right") + self.first_column) * self.right_itemsize
                f.set_word(self.prefetches, number, row if kernel.column.right == 1 else self.sums)

    def _prefetch_row(self, start: Int, panel: Int, itemsize: int) -> None:
        row_bytes = self.form.width * itemsize
        for line in range(0, row_bytes, CACHE_LINE_BYTES):
            self.f.prefetch(start + panel * row_bytes + line)

    def _over_depth(self, length: Int, panel: Int, body: Callable[[Int], None]) -> None:
        """The innermost loop. Each turn takes several depths and makes one prefetch."""
        f, turns = self.f, length // _DEPTHS_PER_TURN
        with f.count(0, turns) as turn:
            if self.prefetch_count:
                number = f.minimum(turn // _TURNS_PER_PREFETCH, self.prefetch_count - 1)
                self._prefetch_row(f.word(self.prefetches, number), panel, self.itemsize)
            for k in range(_DEPTHS_PER_TURN):
                body(turn * _DEPTHS_PER_TURN + k)
        with f.count(turns * _DEPTHS_PER_TURN, length) as k:
            body(k)

    # The register tile

    def _multiply_tile(
        self, left: Int, right: Int, tile: Int, sums: Int, first: Int, length: Int, is_first: Val | bool
    ) -> None:
        f, form = self.f, self.form
        factors_at = self._left_reader(left, first, tile)
        if form.gathers_left:
            factors_at = self._gathered(factors_at, tile, length)

        def multiply_panel(panel: Int, vector_count: int) -> None:
            homes = [
                sums + panel * self.row_bytes + row * self.sums_pitch + column * self.itemsize
                for row in range(form.rows)
                for column in range(0, vector_count * form.lanes, form.lanes)
            ]
            totals = [f.variable(f.constant(0, self.vector)) for _ in homes]
            vectors_at = self._panel_reader(right, first, panel, vector_count)

            def multiply(k: Int) -> None:
                vectors = vectors_at(k)
                for row, address in enumerate(factors_at(k)):
                    factor = f.load(address, Type(self.vector.element)).splat(form.lanes)
                    for total, vector in zip(totals[row * vector_count :], vectors):
                        total.value = _multiply_add(factor, vector, total.value, self.kernel.packing)

            if vector_count == form.vectors:
                self._over_depth(length, panel, multiply)
            else:  # one narrow panel is not worth the code
                with f.count(0, length) as k:
                    multiply(k)
            if isinstance(is_first, Val):  # each block is summed from zero, or a long sum would stall
                with f.when(~is_first):
                    for total, home in zip(totals, homes):
                        total.value += f.load(home, self.vector)
            for total, home in zip(totals, homes):
                f.store(home, total.value)

        last_vectors = parts(self.kernel.last_columns or 0, form.lanes)
        if last_vectors in (0, form.vectors):
            self._over_panels(lambda panel: multiply_panel(panel, form.vectors))
            return
        whole_panels = self.column_count // form.width
        with f.count(0, whole_panels) as panel:
            multiply_panel(panel, form.vectors)
        with f.when(self.column_count > whole_panels * form.width):
            multiply_panel(whole_panels, last_vectors)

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
        with f.count(0, f.minimum(form.rows, self.row_count - tile * form.rows)) as number:
            row = self._result_row(out, tile * form.rows + number)
            located = {place: (self._row_of(place, row, unit), self._along_row(place)) for place, unit in places}

            def finish(column: Int, mask: Val | None) -> None:
                def leaf(term: Term, operands: list[Val]) -> Val:
                    if term.op == S.PRODUCT:
                        row_of_sums = sums + number * self.sums_pitch
                        return f.load(row_of_sums + column * self.itemsize, self.vector._replace(lanes=lanes))
                    start, stride = located[term.detail]
                    if term.op == S.INDEX:
                        return self.spread(start + column * stride, stride, lanes)
                    return self.read(start + column * stride * term.dtype.itemsize, stride, term.dtype, lanes, mask)

                values = self.evaluate(lanes, leaf)
                for write in writes:
                    dtype, (start, stride) = terms[write.term].dtype, located[write.place]
                    self.write(start + column * stride * dtype.itemsize, stride, values[write.term], dtype, mask)

            self.over_lanes(0, self.column_count, lanes, finish, None if last is None else last % lanes)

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


def _multiply_add(a: Val, b: Val, total: Val, packing: int) -> Val:
    if packing > 1:
        return add_dot_products(a, b, total, packing)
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
