"""The ways in which a call falls back to a slower tier."""

from __future__ import annotations

from oarlock.core.errors import Restart
from oarlock.ir import Location

DIFFERS = "a converted function may differ from eager code, and its effects keep it from running eagerly instead"


class Unreplayable(Exception):
    """The call is right as it ran, but a later one could not be reproduced without Python."""


class NeedsPython(Restart):
    """Abandons a recording that was expected to replay, to be made again with nothing put off."""


class NeedsEager(Restart):
    """Abandons a call that has changed nothing, which then runs eagerly."""

    def __init__(self, reason: str, site: Location | None = None, hint: str | None = None) -> None:
        super().__init__(site)
        self.reason, self.hint = reason, hint

    @classmethod
    def after(cls, error: Exception) -> NeedsEager:
        """For a graph that failed. Eager code shows whether the call does too, and how far it comes."""
        return cls(f"its graph stopped: {str(error).partition(chr(10))[0]}")
