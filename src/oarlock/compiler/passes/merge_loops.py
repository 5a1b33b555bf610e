"""Runs a loop once where a later one repeats it.

A loop's backward starts by running the loop again, to save what it needs. In a program that has both, that second
loop can give the first one's results too.

    y = while_loop(go, x)
    again, saved = while_loop(go, x, empty)     become     y, saved = while_loop(go, x, empty)
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from oarlock.core import primitives as P
from oarlock.core.builder import attribute_key
from oarlock.core.control.loop import while_loop
from oarlock.ir import Block, OpenBlock, Operation, Value

_MOST_RIVALS = 8
"""How many earlier loops one is compared with, which keeps the pass linear."""


class StandIn(NamedTuple):
    loop: Operation
    carries: list[int]
    """Which of its results replaces each of the earlier loop's."""


def merge_loops(block: Block) -> Block:
    if sum(op.definition is while_loop for op in block.ops) < 2:
        return block
    sources, last_size_check = block.symbol_sources(), -1
    defined_at: dict[Value, int] = {}
    by_condition: dict[Value, list[Operation]] = defaultdict(list)
    stand_ins: dict[Operation, StandIn] = {}
    for position, op in enumerate(block.ops):
        if not _is_movable(op):
            defined_at.update(dict.fromkeys(op.results, position))
        if op.definition is P.require_size:
            last_size_check = position
        if op.definition is not while_loop or not op.results or _communicates(op):
            continue
        needs = [*op.operands, *[sources[name] for name in op.symbols() if name in sources]]
        earliest = max(last_size_check if op.symbols() else -1, *[defined_at.get(value, -1) for value in needs])
        rivals = by_condition[op.operands[0]]
        for first in reversed(rivals[-_MOST_RIVALS:]):
            if earliest < defined_at[first.results[0]] and (carries := _repeated_carries(first, op)) is not None:
                stand_ins[first] = StandIn(op, carries)
                rivals.remove(first)
                break
        else:
            rivals.append(op)
    return _with_stand_ins(block, stand_ins) if stand_ins else block


def _communicates(loop: Operation) -> bool:
    return any(op.definition.communicates for op in loop.regions[0].walk())


def _is_movable(op: Operation) -> bool:
    return not op.operands and not op.can_fail and not op.symbols()


class ValueNumbering:
    """Gives values the same number if they are computed alike from values that have the same numbers."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}

    def of(self, *description: Hashable) -> int:
        return self._numbers.setdefault(description, len(self._numbers))

    def run(self, block: Block, arguments: Sequence[int]) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The numbers of the block's results, and of its operations that can fail."""
        numbers, checks = dict(zip(block.arguments, arguments, strict=True)), []
        for op in block.ops:
            number = self.add(op, numbers)
            if op.can_fail:
                checks.append(number)
        return tuple(numbers[value] for value in block.results), tuple(checks)

    def of_region(self, region: Block) -> tuple[tuple[int, ...], tuple[int, ...]]:
        return self.run(region, [self.of(position) for position in range(len(region.arguments))])

    def add(self, op: Operation, numbers: dict[Value, int]) -> int:
        """An operation's number, given those of its operands. `numbers` gains its results."""
        operands = [numbers[value] for value in op.operands]
        number = self.of(op.definition, attribute_key(op.attrs), *operands, *map(self.of_region, op.regions))
        numbers.update((value, self.of(number, at, value.type)) for at, value in enumerate(op.results))
        return number


def _repeated_carries(first: Operation, later: Operation) -> list[int] | None:
    """For each carry of the first loop, one of the later loop that equals it on every iteration. None if there is none.

    Carries that start alike are taken to be equal, until their next values tell them apart.
    """
    numbering, loops = ValueNumbering(), (first, later)
    carries = [[numbering.of(start, end.type) for start, end in zip(op.operands[1:], op.results)] for op in loops]
    captured = [[numbering.of(value) for value in op.operands[1 + len(op.results) :]] for op in loops]
    while True:
        iterations = [numbering.run(op.regions[0], own + outer) for op, own, outer in zip(loops, carries, captured)]
        refined = [list(map(numbering.of, own, results[1:])) for own, (results, _) in zip(carries, iterations)]
        if len({*refined[0], *refined[1]}) == len({*carries[0], *carries[1]}):
            break
        carries = refined
    first_ends, later_ends = ((results[0], checks) for results, checks in iterations)
    if first_ends != later_ends or not set(carries[0]) <= set(carries[1]):
        return None
    return [carries[1].index(number) for number in carries[0]]


def _with_stand_ins(source: Block, stand_ins: dict[Operation, StandIn]) -> Block:
    block = OpenBlock()
    copies = {value: block.add_argument(value.type) for value in source.arguments}

    def copy(op: Operation) -> None:
        if op.results and op.results[0] in copies:
            return
        for value in op.operands:
            if value not in copies and value.op:  # a constant or an empty sequence, which moves up with the loop
                copy(value.op)
        block.add_copy(op, copies)

    for op in source.ops:
        later, carries = stand_ins.get(op) or StandIn(op, [])
        copy(later)
        copies.update((value, copies[later.results[number]]) for value, number in zip(op.results, carries))
    return block.closed(copies[value] for value in source.results)
