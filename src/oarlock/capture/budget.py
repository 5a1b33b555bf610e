"""Decides whether a call that cannot replay is recorded, or runs eagerly.

On small tensors, recording takes about 40 times as long as eager code, and compiling longer still. So beyond a first
few of each, replays must have paid for them. Only counts are used, never times, so that a run repeats exactly.
"""

from __future__ import annotations

from oarlock.capture.report import Report

_FREE_RECORDINGS = 24
_FREE_OPTIONAL_RECORDINGS = 8
_OPTIONAL_DECLINES = 2
"""An optional conversion gives up after these, as the first may be for something that happens once."""
_REPLAYS_FOR_A_DECLINE = 8
_REPLAYS_FOR_A_RECORDING = 64
_REPLAYS_FOR_A_COMPILATION = 256
_FIRST_RETRY = 64


class Budget:
    def __init__(self, report: Report, *, is_optional: bool) -> None:
        self._stats = report.stats
        self._free = _FREE_OPTIONAL_RECORDINGS if is_optional else _FREE_RECORDINGS
        self._free_declines = _OPTIONAL_DECLINES if is_optional else _FREE_RECORDINGS
        self.recordings = self.recompilations = self.refusals = 0
        self.declined = 0
        """Recordings and replays that came to nothing, so that the call ran eagerly as well."""
        self._next_retry = _FIRST_RETRY

    def spend(self) -> bool:
        """Whether this call may be recorded. A program may change its ways, so one is tried ever more rarely."""
        if not self._has_credit():
            self.refusals += 1
            if self.refusals < self._next_retry:
                return False
            self._next_retry *= 2
        self.recordings += 1
        return True

    @property
    def declines_too_often(self) -> bool:
        """Whether even the replays that exist are not worth trying."""
        return self.declined > self._free_declines + self._stats.replays

    @property
    def has_declined_enough(self) -> bool:
        return self.declined >= self._free_declines + self._stats.replays // _REPLAYS_FOR_A_DECLINE

    def _has_credit(self) -> bool:
        replays = self._stats.replays
        return (
            self.recordings < self._free + replays // _REPLAYS_FOR_A_RECORDING
            and self.recompilations < self._free + replays // _REPLAYS_FOR_A_COMPILATION
            and not self.has_declined_enough
        )
