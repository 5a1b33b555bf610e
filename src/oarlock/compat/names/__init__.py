"""Paddle's private modules, as far as real scripts use them. `paddle.X` is `names.X` where oarlock has no `X`."""

from __future__ import annotations

import importlib
import pkgutil

import oarlock
from oarlock.compat.alias import MOVED
from oarlock.utils import missing


def attach() -> None:
    """Give the package the attributes that it has only when it is imported as `paddle`."""
    for found in pkgutil.iter_modules(__path__):
        if not found.name.startswith("_"):
            setattr(oarlock, found.name, importlib.import_module(f"{__name__}.{found.name}"))
    vars(oarlock).update(paddle=oarlock)
    missing.moved_modules.update(MOVED)
