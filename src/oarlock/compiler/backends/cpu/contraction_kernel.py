"""The kernel of a `Contraction`, which serves matrix products and all three convolutions.

Each chunk computes a block of rows by columns. For each block of the depth it packs the right operand into
panels, then runs a register tile over them, broadcasting the left operand's elements from where they lie.
Rows and depths may each span several axes, which is all that a convolution's windows need. The epilogue runs
on each finished tile while that is still in the nearest cache.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from oarlock.compiler.backends.cpu import operations
from oarlock.compiler.backends.cpu.emitter import Function, Int, Type, Val, dot, unravel
from oarlock.compiler.backends.cpu.kernel import Arguments, Context, Expression, Place, Pointer, Term
from oarlock.compiler.backends.cpu.target import Target
from oarlock.compiler.passes.contraction_axes import FEW_ROWS
from oarlock.compiler.schedule import steps as S
from oarlock.compiler.schedule.memory import estimate
from oarlock.ir import Dim, DType, sizes

_PACKED_BYTES = 1 << 17
"""The packed block of the right operand, which should stay in the second-level cache."""
_PARTIAL_BYTES = 1 << 18
"""A chunk's unfinished sums, between two blocks of the depth."""
_DEEPEST_BLOCK = 256
_WORK_PER_CHUNK = 1 << 19
"""Multiply-adds."""
_ENOUGH_CHUNKS = 8
_ROWS_PER_PACKING = 96
"""Fewer rows than this in a chunk would spend too much of its time packing."""


class Blocking(NamedTuple):
    lanes: int
    tile_rows: int
    tile_vectors: int
    tiles: int
    """Of rows, in a chunk."""
    panels: int
    """Of columns, in a chunk."""
    depth: int
    batches: int
    """In a chunk."""
    packs: bool
    """False if the right operand is read where it lies."""

    @property
    def width(self) -> int:
        return self.tile_vectors * self.lanes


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
        _Emitter(self, f).run()

    def grid(self) -> list[Dim]:
        """The chunks along the splits, the batch, the rows and the columns."""
        blocking = self.blocking
        return [
            self.splits,
            sizes.ceildiv(_extent(self.batch), blocking.batches),
            sizes.ceildiv(_extent(self.rows), blocking.tiles * blocking.tile_rows),
            sizes.ceildiv(self.column.size, blocking.panels * blocking.width),
        ]


def _extent(axes: Sequence[S.Axis]) -> Dim:
    return sizes.product(axis.size for axis in axes)


def describe(step: S.Contraction, target: Target) -> tuple[ContractionKernel, list[Any], Dim]:
    """The kernel, its arguments and its number of chunks."""
    arguments = Arguments([Pointer(view.buffer, view.offset) for view in (step.left, step.right)])
    epilogue, dtype = arguments.expression(step.epilogue), step.left.buffer.dtype
    kernel = ContractionKernel(
        dtype, step.batch, step.rows, step.column, step.depth, step.splits, epilogue, _blocking(step, target)
    )
    return arguments.with_symbols(kernel), arguments, sizes.product(kernel.grid())


def _parts(total: int, largest: int) -> int:
    return -(-total // max(1, largest))


def _evenly(total: int, largest: int) -> int:
    """The size of equal parts, as few as possible, none larger than `largest`."""
    return _parts(total, _parts(total, largest))


def _blocking(step: S.Contraction, target: Target) -> Blocking:
    itemsize = step.left.buffer.dtype.itemsize
    batch, rows, columns, depth = (
        size if isinstance(size := _extent(axes), int) else max(estimate(size), typical)
        for axes, typical in ((step.batch, 1), (step.rows, 1024), ([step.column], 256), (step.depth, _DEEPEST_BLOCK))
    )
    lanes = target.vector_bytes // max(4, itemsize)
    tile_vectors = _evenly(_parts(columns, lanes), target.registers // 8)
    # Each row needs an address register, and each row and vector an accumulator.
    most_rows = min(8, (target.registers - tile_vectors - 1) // tile_vectors)
    tile_rows = (
        min(range(most_rows, most_rows // 2, -1), key=lambda n: _parts(rows, n) * (n + 1)) if rows > most_rows else rows
    )
    depth = _parts(depth, step.splits)
    block, panel_bytes = _evenly(depth, _DEEPEST_BLOCK), tile_vectors * lanes * itemsize
    all_tiles, all_panels = _parts(rows, tile_rows), _parts(columns, tile_vectors * lanes)
    panels = _evenly(all_panels, _PACKED_BYTES // (block * panel_bytes))
    is_one_block = depth == block and isinstance(_extent(step.depth), int)
    tiles = _evenly(all_tiles, 128 if is_one_block else _PARTIAL_BYTES // (tile_rows * panels * panel_bytes))
    wanted = max(1, min(_ENOUGH_CHUNKS, batch * rows * columns * depth * step.splits // _WORK_PER_CHUNK))

    def chunks() -> int:
        return step.splits * batch * _parts(all_tiles, tiles) * _parts(all_panels, panels)

    while chunks() < wanted or (chunks() % 2 and 1 < chunks() < 4 * _ENOUGH_CHUNKS):
        fewer_tiles = _parts(all_tiles, _parts(all_tiles, tiles) + 1)
        if fewer_tiles < tiles and (
            fewer_tiles * tile_rows >= _ROWS_PER_PACKING or (panels == 1 and chunks() < min(wanted, 2))
        ):
            tiles = fewer_tiles
        elif panels > 1:
            panels = _evenly(all_panels, panels - 1)
        else:
            break
    is_dense = step.column.right == 1 and len(step.depth) <= 1
    is_compact = is_dense and all(
        isinstance(a.right, int) and 0 < a.right * itemsize <= panel_bytes for a in step.depth
    )
    packs = not (is_dense and rows <= FEW_ROWS) and not (
        is_compact and columns % lanes == 0 and tiles * tile_rows <= _ROWS_PER_PACKING
    )
    batches = _evenly(batch, max(1, _WORK_PER_CHUNK // (rows * columns * depth)))
    return Blocking(lanes, tile_rows, tile_vectors, tiles, panels, block, batches, packs)


class _Emitter(Context):
    def __init__(self, kernel: ContractionKernel, f: Function) -> None:
        super().__init__(f, kernel)
        self.kernel, self.blocking, self.itemsize = kernel, kernel.blocking, kernel.dtype.itemsize
        self.vector = Type(operations.stored_element(kernel.dtype), self.blocking.lanes)
        self.batches, self.rows, self.depth = (
            self.size(_extent(axes)) for axes in (kernel.batch, kernel.rows, kernel.depth)
        )
        self.columns = self.size(kernel.column.size)
        blocking, extent = self.blocking, _extent(kernel.depth)
        self.is_one_block = isinstance(extent, int) and _parts(extent, kernel.splits) <= blocking.depth
        self.row_bytes = blocking.width * self.itemsize
        self.panel_bytes = (blocking.depth + blocking.lanes) * self.row_bytes  # transposing writes whole squares
        self.tile_bytes = blocking.tile_rows * blocking.panels * self.row_bytes
        self.packed = f.scratch(blocking.panels * self.panel_bytes * blocking.packs)
        self.sums = f.scratch(self.tile_bytes * (1 if self.is_one_block else blocking.tiles))
        self.offsets = f.scratch(8 * blocking.depth)

    def _offset(self, index: Int, axes: Sequence[S.Axis], side: str) -> Any:
        """In elements, of a flat index over several axes, in the left or right operand or the result."""
        indices = unravel(index, self.sizes([axis.size for axis in axes]))
        return dot(indices, self.sizes([getattr(axis, side) for axis in axes]))

    def _part(self, number: Int, length: int, total: Int, parts: Dim) -> tuple[Int, Int]:
        """The first index and the length of a part."""
        if parts == 1:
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
                if blocking.packs:
                    self._pack(right, first, length)
                if len(kernel.depth) > 1:
                    with f.count(0, length) as k:
                        f.set_word(self.offsets, k, self._offset(first + k, kernel.depth, "left") * self.itemsize)
                is_first, is_last = (
                    (True, True) if self.is_one_block else (f.integer(first).equals(start), first + length >= stop)
                )
                with f.count(0, (self.row_count + blocking.tile_rows - 1) // blocking.tile_rows) as tile:
                    sums = self.sums + (0 if self.is_one_block else tile * self.tile_bytes)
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

    def _pack(self, right: Int, first: Int, length: Int) -> None:
        f, kernel, lanes = self.f, self.kernel, self.blocking.lanes
        stride = self.size(kernel.column.right)
        right = right + self.first_column * stride * self.itemsize
        if kernel.column.right not in (0, 1) and kernel.depth and kernel.depth[-1].right == 1:
            self._pack_transposed(right, stride, first, length)
            return
        with f.count(0, length) as k:
            source = right + self._offset(first + k, kernel.depth, "right") * self.itemsize

            def copy_row(panel: Int) -> None:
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

    def _panel_reader(self, right: Int, first: Int, panel: Int) -> Callable[[Int], list[Val]]:
        """A function that loads the right operand's vectors at one depth of a panel."""
        blocking = self.blocking
        columns = range(0, blocking.width, blocking.lanes)
        masks: list[Val | None] = [None] * len(columns)
        if blocking.packs:
            start, step = self.packed + panel * self.panel_bytes, self.row_bytes
        else:
            step = self._offset(1, self.kernel.depth, "right") * self.itemsize
            start = right + (self.first_column + panel * blocking.width) * self.itemsize + first * step
            masks = [self._mask(self._valid_columns(panel * blocking.width + column)) for column in columns]
        return lambda k: [
            self.f.load(start + k * step + column * self.itemsize, self.vector, mask)
            for column, mask in zip(columns, masks)
        ]

    # The register tile

    def _multiply_tile(
        self, left: Int, right: Int, tile: Int, sums: Int, first: Int, length: Int, is_first: Val | bool
    ) -> None:
        f, kernel, blocking = self.f, self.kernel, self.blocking
        rows = [self.first_row + tile * blocking.tile_rows + number for number in range(blocking.tile_rows)]
        if not isinstance(self.rows, int) or self.rows % blocking.tile_rows:
            rows = [f.minimum(row, self.rows - 1) for row in rows]  # rows beyond the end repeat the last
        starts = [left + self._offset(row, kernel.rows, "left") * self.itemsize for row in rows]
        vector_bytes = blocking.lanes * self.itemsize
        homes = [
            [
                (number * blocking.panels) * self.row_bytes + vector * vector_bytes
                for vector in range(blocking.tile_vectors)
            ]
            for number in range(blocking.tile_rows)
        ]

        def multiply_panel(panel: Int) -> None:
            base = sums + panel * self.row_bytes
            totals = [[f.variable(f.constant(0, self.vector)) for _ in row] for row in homes]
            pairs = [pair for both in zip(totals, homes) for pair in zip(*both)]
            if isinstance(is_first, Val):
                with f.when(~is_first):
                    for total, home in pairs:
                        total.value = f.load(base + home, self.vector)
            vectors_at = self._panel_reader(right, first, panel)
            with f.count(0, length) as k:
                vectors = vectors_at(k)
                along = (
                    f.word(self.offsets, k)
                    if len(kernel.depth) > 1
                    else self._offset(first + k, kernel.depth, "left") * self.itemsize
                )
                for start, row in zip(starts, totals):
                    factor = f.load(start + along, Type(self.vector.element)).splat(blocking.lanes)
                    for total, vector in zip(row, vectors):
                        total.value = (
                            factor.intrinsic("fmuladd", vector, total.value)
                            if self.vector.is_float
                            else factor * vector + total.value
                        )
            for total, home in pairs:
                f.store(base + home, total.value)

        self._over_panels(multiply_panel)

    # The epilogue

    def _finish_tile(self, out: Int, tile: Int, sums: Int) -> None:
        f, blocking, (terms, writes) = self.f, self.blocking, self.kernel.epilogue
        places = [
            (term.detail, term.dtype.itemsize if term.op == S.LOAD else 1)
            for term in terms
            if isinstance(term.detail, Place)
        ]
        places += [(write.place, terms[write.term].dtype.itemsize) for write in writes]
        with f.count(0, f.minimum(blocking.tile_rows, self.row_count - tile * blocking.tile_rows)) as number:
            row = self.first_row + tile * blocking.tile_rows + number
            flat = out + self._offset(row, self.kernel.rows, "out")
            located = {place: self._row_of(place, flat, unit) for place, unit in places}

            def finish(column: Int, mask: Val | None) -> None:
                def leaf(term: Term, operands: list[Val]) -> Val:
                    if term.op == S.PRODUCT:
                        return f.load(
                            sums + number * blocking.panels * self.row_bytes + column * self.itemsize, self.vector
                        )
                    start, stride = located[term.detail]
                    if term.op == S.INDEX:
                        return self.spread(start + column * stride, stride, blocking.lanes)
                    return self.read(
                        start + column * stride * term.dtype.itemsize, stride, term.dtype, blocking.lanes, mask
                    )

                values = self.evaluate(terms, blocking.lanes, leaf)
                for write in writes:
                    dtype, (start, stride) = terms[write.term].dtype, located[write.place]
                    self.write(start + column * stride * dtype.itemsize, stride, values[write.term], dtype, mask)

            is_ragged = not isinstance(self.columns, int) or self.columns % blocking.lanes != 0
            self.over_lanes(0, self.column_count, blocking.lanes, finish, is_ragged=is_ragged)

    def _row_of(self, place: Place, flat: Int, unit: int) -> tuple[Any, Int]:
        """Where a place is at the chunk's first column of the result's row that starts at `flat`, and its stride."""
        extents, strides = self.sizes([size for size, _ in place.pattern]), self.sizes([s for _, s in place.pattern])
        start = self.start_of(place) + dot(unravel(flat + self.first_column, extents), strides) * unit
        return start, strides[-1] if strides else 0


def _transposed(rows: list[Val]) -> list[Val]:
    """A square of vectors, by interleaving its two halves once for each bit of its size."""
    lanes, half = len(rows), len(rows) // 2
    low = [lane // 2 + lanes * (lane % 2) for lane in range(lanes)]
    for _ in range(int(math.log2(lanes))):
        rows = [
            rows[n // 2].shuffle(rows[n // 2 + half], [lane + half * (n % 2) for lane in low]) for n in range(lanes)
        ]
    return rows
