"""Finds the loads of a window that slides along a loop, as in a depthwise convolution or a pooling.

Neighbouring iterations of that loop read mostly the same elements. A kernel that does several at once loads each of
those once, and has independent sums to overlap.
"""

from __future__ import annotations

from collections import defaultdict

from oarlock.compiler.schedule import steps as S
from oarlock.compiler.schedule.memory import Buffer, Pattern, strides_on
from oarlock.ir import Shape

_WIDEST_WINDOW = 8
_FEWEST_SHIFTED, _MOST_STORES = 4, 4


def shifts_of(step: S.Map, loops: Shape) -> dict[S.Access, int]:
    """The loads that read what another does some iterations of the last loop but one later, with that number.

    Empty unless the step can gain by it.
    """
    loads = step.loads()
    if len(loops) < step.parallel_loops + 2 or len(loads) <= _FEWEST_SHIFTED or len(step.stores) > _MOST_STORES:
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
