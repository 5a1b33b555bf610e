"""Copies a product's right operand into panels, in which each depth's few vectors follow the last one's."""

from __future__ import annotations

import math
from typing import NamedTuple

from oarlock.compiler.backends.cpu.codegen import operations
from oarlock.compiler.backends.cpu.codegen.emitter import Function, Int, Val
from oarlock.compiler.backends.cpu.codegen.kernel import read
from oarlock.compiler.backends.cpu.codegen.subroutine import emit_apart
from oarlock.compiler.backends.cpu.codegen.target import CACHE_LINE_BYTES, Target
from oarlock.ir import DType

_QUICK_SHUFFLE_BITS = 128
PACKING_LOOKAHEAD = 8
"""How many steps along the depth packing asks for memory before it needs it."""


class Run(NamedTuple):
    """Depths that lie equally far apart. Strides are in elements."""

    columns: Int
    column_stride: Int
    depth_stride: Int
    panel_pitch: Int
    source: Int
    target: Int
    length: Int


class PanelPacker(NamedTuple):
    """A `Subroutine` that takes a `Run`. It fills the last panel up with zeros, or with its last column."""

    stored: DType
    dtype: DType
    lanes: int
    width: int
    column_stride: int | None
    """If it is 0 or 1."""
    transposes: bool
    """Whether the operand is dense along the depth instead."""
    has_rest: bool
    """Whether the columns may not fill the last panel."""

    @property
    def word_count(self) -> int:
        return len(Run._fields)

    def emit(self, f: Function, target: Target) -> None:
        emit_apart(self, f)

    def inline(self, f: Function, *words: Int) -> None:
        (self._transpose if self.transposes else self._copy)(f, Run(*words))

    def _read(self, f: Function, address: Int, stride: Int, count: Int) -> Val:
        mask = None if isinstance(count, int) and count == self.lanes else f.first_lanes(count, self.lanes)
        vector = read(f, address, stride, self.stored, self.lanes, mask)
        return vector if self.stored is self.dtype else operations.cast(vector, self.stored, self.dtype)

    def _copy(self, f: Function, run: Run) -> None:
        stride = run.column_stride if self.column_stride is None else self.column_stride
        column_step, depth_step = stride * self.stored.itemsize, run.depth_stride * self.stored.itemsize
        with f.count(0, run.length) as k:
            row, packed_row = run.source + k * depth_step, run.target + k * (self.width * self.dtype.itemsize)

            def copy_panel(panel: Int, columns: Int) -> None:
                source, target = row + panel * (self.width * column_step), packed_row + panel * run.panel_pitch
                if self.column_stride == 1:
                    for line in range(0, self.width * self.stored.itemsize, CACHE_LINE_BYTES):
                        f.prefetch(source + PACKING_LOOKAHEAD * depth_step + line)
                for column in range(0, self.width, self.lanes):
                    count = f.maximum(0, f.minimum(self.lanes, columns - column))
                    vector = self._read(f, source + column * column_step, stride, count)
                    f.store(target + column * self.dtype.itemsize, vector)

            with f.count(0, run.columns // self.width) as panel:
                copy_panel(panel, self.width)
            if self.has_rest:
                with f.when((rest := run.columns % self.width) > 0):
                    copy_panel(run.columns // self.width, rest)

    def _transpose(self, f: Function, run: Run) -> None:
        """Squares are loaded along the depth, and transposed in registers."""
        lanes, width, itemsize = self.lanes, self.width, self.dtype.itemsize
        with f.count(0, (run.columns + width - 1) // width * width, lanes) as first:
            columns = [first + lane for lane in range(lanes)]
            if self.has_rest:
                columns = [f.minimum(column, run.columns - 1) for column in columns]
            sources = [run.source + column * (run.column_stride * self.stored.itemsize) for column in columns]
            target = run.target + first // width * run.panel_pitch + first % width * itemsize
            with f.count(0, run.length, lanes) as k:
                count = f.minimum(lanes, run.length - k)
                square = [self._read(f, source + k * self.stored.itemsize, 1, count) for source in sources]
                for number, row in enumerate(_transposed(square)):
                    f.store(target + k * (width * itemsize) + number * width * itemsize, row)


def _transposed(rows: list[Val]) -> list[Val]:
    """A square of vectors. Shuffles within 128 bits are the quickest, so it first transposes squares of that width."""
    lanes = len(rows)
    side = min(lanes, _QUICK_SHUFFLE_BITS // rows[0].type.bits)
    half = side // 2
    low = [lane // side * side + lane % side // 2 + lanes * (lane % 2) for lane in range(lanes)]
    for _ in range(int(math.log2(side))):  # interleaving its two halves once for each bit transposes a square
        pairs = [n // side * side + n % side // 2 for n in range(lanes)]
        rows = [rows[a].shuffle(rows[a + half], [lane + half * (n % 2) for lane in low]) for n, a in enumerate(pairs)]
    while side < lanes:  # swapping the two off its diagonal does so for a square of four squares
        low = [lanes + lane - side if lane & side else lane for lane in range(lanes)]
        rows = [rows[n & ~side].shuffle(rows[n | side], [lane + (n & side) for lane in low]) for n in range(lanes)]
        side *= 2
    return rows
