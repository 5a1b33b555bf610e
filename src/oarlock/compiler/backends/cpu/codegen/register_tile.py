"""The innermost loops of a product: a few rows by a few vectors of sums, which stay in registers along the depth."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from oarlock.compiler.backends.cpu.codegen.dot_products import add_dot_products
from oarlock.compiler.backends.cpu.codegen.emitter import Function, Int, Local, Type, Val
from oarlock.compiler.backends.cpu.codegen.subroutine import emit_apart
from oarlock.compiler.backends.cpu.codegen.target import CACHE_LINE_BYTES, Target

_DEPTHS_PER_TURN, _TURNS_PER_PREFETCH = 4, 4
DEPTHS_PER_PREFETCH = _DEPTHS_PER_TURN * _TURNS_PER_PREFETCH


class TileOperands(NamedTuple):
    """What is the same for all the tiles of a block. Distances are in bytes."""

    length: Int
    """Of the depth."""
    left_step: Int
    """From one depth to the next; or the address of a list with each depth's offset."""
    right: Int
    right_step: Int
    panel_pitch: Int
    columns: Int
    sums_pitch: Int
    adds_to_sums: Int
    prefetches: Int
    """The address of a list of rows to ask for meanwhile."""
    last_prefetch: Int


class RegisterTile(NamedTuple):
    """A `Subroutine` that multiplies a tile's rows by one panel after another.

    It takes the `TileOperands`, then the address of its sums, then that of each row of the left operand.
    """

    vector: Type
    rows: int
    vectors: int
    packing: int
    lists_depths: bool
    left_step: int | None
    right_step: int | None
    """If not None, these stand for the operands of the same name."""
    is_masked: bool
    """Whether the right operand may end within a vector."""
    prefetches: bool

    @property
    def word_count(self) -> int:
        return len(TileOperands._fields) + 1 + self.rows

    def emit(self, f: Function, target: Target) -> None:
        emit_apart(self, f)

    def inline(self, f: Function, *words: Int) -> None:
        count = len(TileOperands._fields)
        given, (sums, *rows) = TileOperands(*words[:count]), words[count:]
        given = given._replace(
            left_step=self.left_step or given.left_step, right_step=self.right_step or given.right_step
        )
        width = self.vectors * self.vector.lanes
        with f.count(0, (given.columns + width - 1) // width) as panel:
            _Panel(self, f, given, rows, panel).add_to(sums)


class _Panel:
    def __init__(self, form: RegisterTile, f: Function, given: TileOperands, rows: Sequence[Int], number: Int) -> None:
        self.form, self.f, self.given, self.rows = form, f, given, rows
        lanes, self.vector_bytes = form.vector.lanes, form.vector.lanes * form.vector.bits // 8
        self.row_bytes = form.vectors * self.vector_bytes
        self.offset = number * self.row_bytes
        """Of its first column, in a row of the sums or of what is prefetched."""
        self.masks = [
            f.first_lanes(f.maximum(0, f.minimum(lanes, given.columns - (number * form.vectors + n) * lanes)), lanes)
            if form.is_masked
            else None
            for n in range(form.vectors)
        ]
        self.totals = [[f.variable(f.constant(0, form.vector)) for _ in self.masks] for _ in rows]
        self.next_row = self._next_tiles_row(number)
        self.left, self.right = f.variable(0), f.variable(given.right + number * given.panel_pitch)

    def _next_tiles_row(self, panel: Int) -> Int | None:
        """Each panel asks for one, as the hardware does not follow so many short runs. Uneven rows make it a guess."""
        form, rows = self.form, self.rows
        if not form.prefetches or form.lists_depths or form.left_step or len(rows) == 1:
            return None
        row: Int = rows[0] + (len(rows) + self.f.minimum(panel, len(rows) - 1)) * (rows[1] - rows[0])
        return row

    def add_to(self, sums: Int) -> None:
        f, given = self.f, self.given
        turns = given.length // _DEPTHS_PER_TURN
        with f.count(0, turns) as turn:
            if self.form.prefetches:
                row = f.word(given.prefetches, f.minimum(turn // _TURNS_PER_PREFETCH, given.last_prefetch))
                for line in range(0, self.row_bytes, CACHE_LINE_BYTES):
                    f.prefetch(row + self.offset + line)
            if self.next_row is not None:
                f.prefetch(self.next_row + self.left.value, level=1)
            self._multiply(_DEPTHS_PER_TURN)
        with f.count(0, given.length % _DEPTHS_PER_TURN):
            self._multiply(1)
        if isinstance(given.adds_to_sums, Val):  # each block is summed from zero, or a long sum would stall
            with f.when(given.adds_to_sums.differs(0)):
                for home, total in self._homes(sums):
                    total.value += f.load(home, self.form.vector)
        for home, total in self._homes(sums):
            f.store(home, total.value)

    def _homes(self, sums: Int) -> list[tuple[Int, Local]]:
        """Worked out where they are used. LLVM would keep each of them from one block to the next, on the stack."""
        homes, start = [], sums + self.offset
        for totals in self.totals:
            homes += [(start + number * self.vector_bytes, total) for number, total in enumerate(totals)]
            start += self.given.sums_pitch
        return homes

    def _multiply(self, depths: int) -> None:
        f, form, given = self.f, self.form, self.given
        left: Int = self.left.value
        right: Int = self.right.value
        for _ in range(depths):
            along = f.load(given.left_step + left) if form.lists_depths else left
            vectors = [f.load(right + n * self.vector_bytes, form.vector, mask) for n, mask in enumerate(self.masks)]
            for start, totals in zip(self.rows, self.totals):
                factor = f.load(start + along, Type(form.vector.element)).splat(form.vector.lanes)
                for total, vector in zip(totals, vectors):
                    total.value = _multiply_add(factor, vector, total.value, form.packing)
            left, right = left + (8 if form.lists_depths else given.left_step), right + given.right_step
        self.left.value, self.right.value = left, right


def _multiply_add(a: Val, b: Val, total: Val, packing: int) -> Val:
    if packing > 1:
        return add_dot_products(a, b, total, packing)
    return a.intrinsic("fmuladd", b, total) if a.type.is_float else a * b + total
