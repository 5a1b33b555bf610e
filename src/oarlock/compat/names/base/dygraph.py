"""`paddle.base.dygraph`: eager code in the middle of static mode."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import oarlock
from oarlock.autograd import no_grad
from oarlock.core.state import in_static_program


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


def in_to_static_mode() -> bool:
    """Whether `to_static` or `jit.save` is recording a whole graph."""
    return not oarlock.in_dynamic_mode() and not in_static_program()


in_declarative_mode = in_to_static_mode
no_grad_ = no_grad


def enable_dygraph(place: Any = None) -> None:
    oarlock.disable_static(place)


def disable_dygraph() -> None:
    oarlock.enable_static()
