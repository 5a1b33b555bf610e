"""Finds the user's code that the library runs without a hook, such as a property in place of a layer's attribute.

That takes a profile function, which slows Python, so it is set only once a recording meets a reason for it.
"""

from __future__ import annotations

import sys
from types import FrameType

from oarlock.capture import patches, purity
from oarlock.capture.rewriting.conversion import is_converted

_ALWAYS_HOOKED = ("__init__", "forward")
_LOOKUPS = ("__getattr__", "__getattribute__")


@patches.per_class_version
def _library_may_run_users_code(kind: type) -> bool:
    ours = [base for base in kind.__mro__ if purity.is_library(base)]
    known = {name for base in ours for name in (*vars(base), *vars(base).get("__annotations__", ()), *_LOOKUPS)}
    reads_any = getattr(kind, "_library_reads_attributes", True)
    return bool(ours) and any(
        (reads_any or name in known) and name not in _ALWAYS_HOOKED and purity.runs_users_code(member)
        for base in kind.__mro__
        for name, member in vars(base).items()
    )


class Lookout:
    def __init__(self) -> None:
        self.finding: str | None = None
        """Why the call cannot replay."""
        self._is_over = False

    def meet_modules(self) -> None:
        patches.watch_modules()
        if any(map(purity.runs_users_code, patches.module_patches())):
            self._start()

    def meet_class(self, kind: type) -> None:
        if _library_may_run_users_code(kind):
            self._start()

    def _start(self) -> None:
        if self._is_over or sys.getprofile() == self._see:
            return
        if sys.getprofile() is None:
            sys.setprofile(self._see)
        else:
            self.finding = "overrides or patches the library, whose calls cannot be followed under a profiler"

    def stop(self) -> None:
        self._is_over = True
        if sys.getprofile() == self._see:
            sys.setprofile(None)

    def _see(self, frame: FrameType, event: str, _: object) -> None:
        if event != "call" or not purity.is_users_code(frame.f_code, frame.f_globals) or is_converted(frame.f_code):
            return
        if frame.f_back is not None and patches.is_api_module(frame.f_back.f_globals.get("__name__") or ""):
            self.finding = f"runs {frame.f_code.co_qualname} unconverted"
            self.stop()
