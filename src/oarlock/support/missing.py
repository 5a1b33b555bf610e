"""What a package does about a name that it lacks, or has not imported yet."""

from __future__ import annotations

import difflib
import functools
import importlib
import importlib.util
import sys
from collections.abc import Callable, Mapping
from typing import Any

from oarlock.core.modules import namespace_of

_COMMON_HOMES = ("oarlock", "oarlock.nn", "oarlock.nn.functional", "oarlock.linalg", "oarlock.static")

_NEAR = 0.8
"""How alike two names must be for one to be a slip for the other."""


def _public_names(module_name: str) -> list[str]:
    module = sys.modules.get(module_name)
    names = getattr(module, "__all__", None) or dir(module) if module else ()
    return [name for name in names if not name.startswith("_")]


@functools.lru_cache(maxsize=256)  # scripts probe with `hasattr` in their loops
def nearest_name(module_name: str, name: str) -> str | None:
    """The name that we have which is most like `module_name.name`, as Paddle spells it."""
    for home in _COMMON_HOMES:
        if home != module_name and name in _public_names(home):
            return f"{_as_paddle(home)}.{name}"
    names = {known.lower(): known for known in _public_names(module_name)}
    close = difflib.get_close_matches(name.lower(), names, n=1, cutoff=_NEAR)
    return f"{_as_paddle(module_name)}.{names[close[0]]}" if close else None


def missing_name(module_name: str, name: str) -> AttributeError:
    """The error for a module's `__getattr__` to raise."""
    if name.startswith("_"):  # tools probe for these all the time
        return AttributeError(f"module {module_name!r} has no attribute {name!r}")
    message = f"oarlock does not have {_as_paddle(module_name)}.{name}"
    if nearest := nearest_name(module_name, name):
        message += f"; the nearest name that it has is {nearest}"
    return AttributeError(message, name=name)


def _as_paddle(full_name: str) -> str:
    return "paddle" + full_name.removeprefix("oarlock").removeprefix(".compat.names").removeprefix("paddle")


def module_getattr(module_name: str, lazy: Mapping[str, str] | None = None) -> Callable[[str], Any]:
    """A `__getattr__` for a package: it imports submodules on first use, and explains missing names.

    `lazy` maps further names to the modules that define them.
    """

    def __getattr__(name: str) -> Any:
        module = sys.modules[module_name]
        if lazy and name in lazy:
            setattr(module, name, getattr(importlib.import_module(lazy[name]), name))
            return namespace_of(module)[name]
        may_be_submodule = "__path__" in namespace_of(module) and name.isidentifier() and not name.startswith("_")
        if may_be_submodule and importlib.util.find_spec(f"{module_name}.{name}"):
            return importlib.import_module(f"{module_name}.{name}")
        raise missing_name(module_name, name)

    return __getattr__
