"""The methods through which converted code reads, writes and calls.

Each does what Python would, but first tells the guards about an outside read, or the recording about an effect.
The base classes have the hooks of expressions and control flow, and this one adds those of the other statements.
"""

from __future__ import annotations

import contextlib
import importlib
import sys
from typing import Any

from oarlock.capture import purity
from oarlock.capture.hooks.calls import Calls
from oarlock.capture.hooks.control_flow import ControlFlow
from oarlock.core.errors import GraphBreak
from oarlock.ir.location import PACKAGE_FOLDER


class Tracer(Calls, ControlFlow):
    def attributes_of(self, owner: Any, is_updated: bool = False) -> _Subscriptable:
        return _Subscriptable(self, owner, self.attribute, self.set_attribute, is_updated)

    def items_of(self, owner: Any, is_updated: bool = False) -> _Subscriptable:
        return _Subscriptable(self, owner, self.item, self.set_item, is_updated)

    def imported(self, module: str, name: str) -> None:
        """After `from module import name`. The module's name may be relative."""
        package = sys._getframe(1).f_globals.get("__package__")
        self.attribute(importlib.import_module(module, package), name)

    def writes_global(self, name: str) -> None:
        self.unseen(f"sets the global {name}")
        self.written_globals.append((sys._getframe(1).f_globals, name))

    def writes_closure(self, name: str, mention: Any) -> None:
        if mention.__closure__[0] in self.guards:
            self.unseen(f"sets the nonlocal {name}")
            self.written_cells.append(mention.__closure__[0])

    # Exceptions

    def raises(self) -> None:
        if self.recording.is_speculative:
            raise GraphBreak("raises an exception under a tensor condition", "use `assert`, which the graph can check")

    def catching(self) -> contextlib.AbstractContextManager[None]:
        return self.recording.catching()

    def managed(self, manager: Any) -> Any:
        code = getattr(getattr(manager, "gen", None), "gi_code", None)  # what `contextlib.contextmanager` made it from
        is_library = purity.is_library(type(manager)) or (
            code is not None and code.co_filename.startswith(PACKAGE_FOLDER)
        )
        if is_library:
            self.guards.pin(manager)
        return manager if is_library else _Managed(self, manager)


class _Subscriptable:
    """Stands for an object's items or attributes as the target of an assignment."""

    def __init__(self, tracer: Tracer, owner: Any, getter: Any, setter: Any, is_updated: bool) -> None:
        self.tracer, self.owner, self.is_updated = tracer, owner, is_updated
        self.getter, self.setter = getter, setter

    def __getitem__(self, key: Any) -> Any:
        value = self.getter(self.owner, key)
        return self.tracer.updated(value) if self.is_updated else value

    def __setitem__(self, key: Any, value: Any) -> None:
        self.setter(self.owner, key, value)

    def __delitem__(self, key: Any) -> None:
        self.setter(self.owner, key)


class _Managed:
    """The user's context manager, which may swallow exceptions as a `try` does."""

    def __init__(self, tracer: Tracer, manager: Any) -> None:
        if not hasattr(type(manager), "__enter__") or not hasattr(type(manager), "__exit__"):
            raise TypeError(f"{type(manager).__name__!r} object does not support the context manager protocol")
        self.tracer, self.manager = tracer, manager
        self.catching = tracer.catching() if tracer.may_break_here() else contextlib.nullcontext()

    def __enter__(self) -> Any:
        value = self.tracer.call(type(self.manager).__enter__, self.manager)
        self.catching.__enter__()
        return value

    def __exit__(self, *error: Any) -> Any:
        self.catching.__exit__(*error)
        swallows = self.tracer.call(type(self.manager).__exit__, self.manager, *error)
        return swallows and not isinstance(error[1], Tracer.ABANDON)
