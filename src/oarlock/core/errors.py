"""Errors of recording, and warnings."""

from __future__ import annotations

import sys
import warnings

from oarlock.ir.location import Location, located, user_frame, user_location


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Issue a warning at the user's line, however deep in the library this is called."""
    frame = user_frame() or sys._getframe(1)
    module, shown = frame.f_globals.get("__name__", "<string>"), frame.f_globals.setdefault("__warningregistry__", {})
    warnings.warn_explicit(message, category, frame.f_code.co_filename, frame.f_lineno, module, shown)


class CaptureError(RuntimeError):
    """The user's code cannot become one graph."""

    def __init__(self, problem: str, at: Location | None = None, hint: str | None = None) -> None:
        super().__init__(located(problem, at) + (f"\nhint: {hint}" if hint else ""))


class Restart(BaseException):
    """Abandons a whole recording that has had no effect yet, to be made again with a break at `site`."""

    def __init__(self, site: Location | None) -> None:
        self.site = site


class GraphBreak(BaseException):
    """Abandons a speculative region. It is no `Exception`, so that the user's handlers let it pass."""

    def __init__(self, reason: str, hint: str | None = None, error: Exception | None = None) -> None:
        """`error` is what the region raised, if that is why it is abandoned."""
        self.reason, self.hint, self.error, self.location = reason, hint, error, user_location()

    def as_error(self) -> Exception:
        return self.error or CaptureError(self.reason, self.location, self.hint)
