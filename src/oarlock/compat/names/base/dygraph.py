"""`paddle.base.dygraph`: eager code in the middle of static mode."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import oarlock
from oarlock.core.state import in_static_program
from oarlock.utils.missing import module_getattr


@contextlib.contextmanager
def guard(place: Any = None) -> Iterator[None]:
    was_static, device = in_static_program(), oarlock.get_device()
    oarlock.disable_static()
    try:
        oarlock.set_device(place or device)
        yield
    finally:
        oarlock.set_device(device)
        if was_static:
            oarlock.enable_static()


__getattr__ = module_getattr(__name__, dict.fromkeys(["enable_grad", "grad", "no_grad"], "oarlock"))
