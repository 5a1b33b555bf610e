"""Decides when the memory that is kept for reuse goes back to the system.

Time is counted in native calls, and cut into periods. What lay unused for a whole period is released, if it is a
good part of all that is held. Periods are short, so a peak is soon gone. But if released memory has to be taken
again, that level is a habit, such as a long training step's, and periods get longer for as long as no more is held.
So a steady step soon pays nothing, and a new peak on top of it still goes quickly.
"""

from __future__ import annotations

from typing import NamedTuple, Protocol

from oarlock.core.locks import Lock
from oarlock.core.platform import memory

SHORTEST_PERIOD = 16
LONGEST_PERIOD = 4096
_FEWEST_RELEASED_BYTES = 16 << 20
_SLACK = 0.25
"""Levels that differ by less than this part count as the same."""


class KeptMemory(Protocol):
    """Memory that is kept from one call to the next."""

    def held_bytes(self) -> int: ...

    def unused_bytes(self) -> int:
        """Those that nothing has needed in this period."""

    def release_unused(self) -> None: ...

    def start_period(self) -> None: ...


class _Release(NamedTuple):
    before: int
    after: int
    time: int
    period: int


class Shrinker:
    def __init__(self) -> None:
        self.reserves: list[KeptMemory] = []
        self.countdown = SHORTEST_PERIOD
        """Each call takes one off, and asks for a `review` at zero."""
        self._lock = Lock()
        self._now = self._period_started = 0
        self._habit, self._habit_period = 0, SHORTEST_PERIOD
        self._releases: list[_Release] = []
        """The recent ones, unless their memory has been taken again."""

    def review(self) -> None:
        with self._lock:
            self.countdown = SHORTEST_PERIOD
            self._now += SHORTEST_PERIOD
            held = self._held_bytes()
            if self._releases:
                self._learn(held)
            period = self._habit_period if self._is_habitual(held) else SHORTEST_PERIOD
            if held >= _FEWEST_RELEASED_BYTES and self._now - self._period_started >= period:
                self._end_period(held, period)

    def release_all(self) -> int:
        """Release whatever no running call or live tensor needs, and return the number of bytes."""
        with self._lock:
            held = self._held_bytes()
            self._start_period()
            self._release_unused()
            self._releases = []
            return max(0, held - self._held_bytes())

    def _held_bytes(self) -> int:
        return sum([reserve.held_bytes() for reserve in self.reserves])

    def _is_habitual(self, level: int) -> bool:
        return level <= self._habit * (1 + _SLACK)

    def _learn(self, held: int) -> None:
        """Memory that is taken again shows a habit, and memory that stays away shows its end."""
        undecided = []
        for release in self._releases:
            if 2 * held > release.before + release.after:
                self._habit = max(self._habit, release.before)
                self._habit_period = min(4 * release.period, LONGEST_PERIOD)
            elif self._now - release.time <= LONGEST_PERIOD:
                undecided.append(release)
            elif self._is_habitual(release.before):
                self._habit = 0
        self._releases = undecided

    def _end_period(self, held: int, period: int) -> None:
        unused = sum([reserve.unused_bytes() for reserve in self.reserves])
        if unused >= max(_FEWEST_RELEASED_BYTES, held * _SLACK):
            self._release_unused()
            self._releases.append(_Release(held, self._held_bytes(), self._now, period))
        self._start_period()

    def _release_unused(self) -> None:
        for reserve in self.reserves:
            reserve.release_unused()
        memory.return_freed_memory()

    def _start_period(self) -> None:
        self._period_started = self._now
        for reserve in self.reserves:
            reserve.start_period()


shrinker = Shrinker()
