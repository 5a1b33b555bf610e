"""Which steps a profiler records."""

from __future__ import annotations

import enum
from collections.abc import Callable


class ProfilerState(enum.Enum):
    """What a profiler does in one step. After `RECORD_AND_RETURN` it hands over what it has recorded."""

    CLOSED = 0
    READY = 1
    RECORD = 2
    RECORD_AND_RETURN = 3

    @property
    def records(self) -> bool:
        return self in (ProfilerState.RECORD, ProfilerState.RECORD_AND_RETURN)


Scheduler = Callable[[int], ProfilerState]


def make_scheduler(*, closed: int, ready: int, record: int, repeat: int = 0, skip_first: int = 0) -> Scheduler:
    """After `skip_first` steps, cycles of closed, ready and recorded steps: `repeat` of them, or with 0 no end."""
    if min(closed, ready, repeat, skip_first) < 0 or record < 1:
        raise ValueError("a scheduler must record at least one step, and none of its counts can be negative")
    period = closed + ready + record

    def state_at(step: int) -> ProfilerState:
        cycle, place = divmod(step - skip_first, period)
        if cycle < 0 or 0 < repeat <= cycle or place < closed:
            return ProfilerState.CLOSED
        if place < closed + ready:
            return ProfilerState.READY
        return ProfilerState.RECORD if place < period - 1 else ProfilerState.RECORD_AND_RETURN

    return state_at


def as_scheduler(scheduler: object) -> Scheduler:
    if scheduler is None:
        return lambda step: ProfilerState.RECORD
    if callable(scheduler):
        return scheduler
    if not isinstance(scheduler, tuple | list) or len(scheduler) != 2:
        raise TypeError(f"a scheduler is a function or a pair of steps (start, end), not {scheduler!r}")
    start, end = max(scheduler[0], 0), scheduler[1]
    return make_scheduler(closed=max(start - 1, 0), ready=min(start, 1), record=end - start, repeat=1)
