"""Planned schedules on disk: for most blocks, the passes take longer than loading all their kernels.

A key spells out everything that the passes read. A block that cannot be spelled out as plain data is not cached.
A schedule keeps the symbols of the process that planned it, which no one outside it sees.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping

from oarlock.compiler.cache import plain_data
from oarlock.compiler.schedule.steps import Schedule
from oarlock.ir import Block, sizes

FEWEST_OPS = 16
"""A smaller block is planned about as quickly as it is loaded, unless that takes arithmetic on symbols."""


def key_of(block: Block, donations: Mapping[int, int]) -> str | None:
    """None if the block's schedules are not to be cached."""
    is_symbolic = sizes.symbols_of(tuple([value.type for value in block.arguments]))
    if not is_symbolic and sum(1 for _ in block.walk()) < FEWEST_OPS:
        return None
    return plain_data.key_of(plain_data.flattened(block, plain_data.Renaming()), dict(donations))


def cached(key: str, plan: Callable[[], Schedule]) -> Schedule:
    schedule = plain_data.load(key, Schedule)
    if schedule is None:
        schedule = plan()
        plain_data.save(key, schedule)
    return schedule
