"""Finds the loads of a window that slides along a loop, as in a depthwise convolution or a pooling.

Neighbouring iterations of that loop read mostly the same elements. A kernel that does several at once loads each of
those once, and has independent sums to overlap.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from oarlock.compiler.backends.cpu.codegen.kernel import KernelTerm, known_rest
from oarlock.compiler.schedule import steps as S
from oarlock.compiler.schedule.memory import Buffer
from oarlock.ir import Shape
from oarlock.ir.patterns import Pattern, strides_on
from oarlock.ir.sizes import estimate

_WIDEST_WINDOW = 8
_FEWEST_SHIFTED, _MOST_STORES = 4, 4
_FEW_TOGETHER, _MANY_TOGETHER = 4, 8
"""Eight sums hide a multiply-add's latency, and fit in 16 registers with a row of weights."""
_LONG_ROW_BYTES = 512
"""A wide window of such rows outgrows the nearest cache. Multiples of it crowd so few sets that prefetching harms."""


class Sliding(NamedTuple):
    together: int
    """How many iterations are done at once."""
    may_be_short: bool
    """Whether the loop may have fewer."""
    may_overlap: bool
    """Whether its last turn may have to do some again."""
    prefetches: bool
    """Whether each load asks for its next line. They are too many for the hardware to follow."""


def sliding_along(loops: Shape, shifts: Mapping[S.Access, int]) -> Sliding:
    length, is_wide = loops[-2], max(shifts.values()) >= _FEW_TOGETHER
    row_bytes = estimate(loops[-1]) * next(iter(shifts)).buffer.dtype.itemsize
    prefetches = is_wide and row_bytes >= _LONG_ROW_BYTES and row_bytes % _LONG_ROW_BYTES != 0
    together = _MANY_TOGETHER if is_wide and estimate(length) > _MANY_TOGETHER else _FEW_TOGETHER
    return Sliding(together, not isinstance(length, int), known_rest(length, together) != 0, prefetches)


def shifts_of(step: S.Map, loops: Shape) -> dict[S.Access, int]:
    """The loads that read what another does some iterations of the last loop but one later, with that number.

    Empty unless the step can gain by it.
    """
    loads = step.loads()
    if len(loops) < max(2, step.parallel_loops + 1) or len(loads) <= _FEWEST_SHIFTED or len(step.stores) > _MOST_STORES:
        return {}
    if isinstance(loops[-2], int) and loops[-2] < _FEW_TOGETHER:
        return {}
    has_lookups = any(access.lookup for access in (*loads, *[store.access for store in step.stores]))
    if has_lookups or step.is_serial or step.checks or any(term.op == S.INDEX for term in step.nodes()):
        return {}
    if not set(step.writes()).isdisjoint(step.reads()):
        return {}
    alike: dict[tuple[Buffer, Pattern], set[S.Access]] = defaultdict(set)
    for access in loads:
        alike[access.buffer, access.pattern].add(access)
    shifts = {}
    for (_, pattern), taps in alike.items():
        *_, stride, innermost = strides_on(pattern, loops) or (0, 0)
        if isinstance(stride, int) and stride > 0 and innermost == 1:
            offsets = {access.offset for access in taps}
            for access in taps:
                if shift := max(n for n in range(_WIDEST_WINDOW) if access.offset - n * stride in offsets):
                    shifts[access] = shift
    return shifts if len(shifts) >= _FEWEST_SHIFTED else {}


def in_order_of_loads(terms: Sequence[KernelTerm], count: int) -> list[tuple[KernelTerm, int]]:
    """Each term of each of `count` iterations, so ordered that a shared load is done with before the next is made.

    Along a row of the window, iteration 1 takes its first tap when iteration 0 takes its second, and so on.
    """
    last_tap = max(number for number, term in enumerate(terms) if term.op == S.LOAD and term.detail.shift)
    window_end = next((number for number, term in enumerate(terms) if last_tap in term.inputs), last_tap)
    turns, row, shift = [], 0, 0
    for number, term in enumerate(terms):
        if term.op == S.LOAD and term.detail.strides[-2] != 0:
            row, shift = row + int(term.detail.shift < shift), term.detail.shift
        if number > window_end:  # what follows goes in step, so that its constants are loaded once
            row += 1
        turns += [(row, shift + later, number, later) for later in range(count)]
    return [(terms[number], later) for *_, number, later in sorted(turns)]
