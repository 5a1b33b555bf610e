"""Scopes, which hold the data of programs' persistable variables by name."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from oarlock.core.devices import DeviceArray
from oarlock.core.tensor import Array, Tensor, wrap

__all__ = ["Scope", "global_scope", "scope_guard"]


def has_data(cell: Tensor) -> bool:
    return type(cell.raw_value) in (np.ndarray, DeviceArray)


class ScopeEntry:
    """One name's data. It plays both of Paddle's parts: the scope's variable and the tensor in it."""

    def __init__(self, name: str) -> None:
        self.name, self.cell = name, wrap(None)

    def get_tensor(self) -> ScopeEntry:
        return self

    def set(self, array: Any, place: Any = None) -> None:
        """Replace the data by a copy of `array`."""
        self.cell.raw_value = np.array(array)

    def _is_initialized(self) -> bool:
        return self.cell.raw_value is not None

    def shape(self) -> list[int]:
        return list(self.cell.raw_value.shape) if self._is_initialized() else []

    _get_dims = shape

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if not self._is_initialized():
            raise RuntimeError(f"{self.name} has no data yet")
        return np.array(self.cell.raw_value, dtype, order="C")

    def __reduce_ex__(self, protocol: Any) -> Any:
        return np.array(self).__reduce_ex__(protocol)


class Scope:
    """Variables by name. Those that it lacks are looked up in the scope that made it."""

    def __init__(self) -> None:
        self._entries: dict[str, ScopeEntry] = {}
        self._parent: Scope | None = None

    def var(self, name: str) -> ScopeEntry:
        """This scope's variable of that name, which is created if need be."""
        if name not in self._entries:
            self._entries[name] = ScopeEntry(name)
        return self._entries[name]

    def find_var(self, name: str) -> ScopeEntry | None:
        """The variable of that name, or None."""
        return self._entries.get(name) or (self._parent.find_var(name) if self._parent else None)

    def local_var_names(self) -> list[str]:
        return list(self._entries)

    def erase(self, names: list[str]) -> None:
        for name in names:
            self._entries.pop(name, None)

    def new_scope(self) -> Scope:
        """A scope that also sees this one's variables."""
        child = Scope()
        child._parent = self
        return child

    def home_of(self, variable: Tensor) -> Tensor:
        """The cell with a program variable's data, whose value is None until it gets some.

        A tensor that was made eagerly has data of its own, and is its own home.
        """
        if has_data(variable):
            return variable
        return (self.find_var(variable.name) or self.var(variable.name)).cell


_scopes = [Scope()]


def global_scope() -> Scope:
    """The scope that executors use unless they are given one."""
    return _scopes[-1]


@contextlib.contextmanager
def scope_guard(scope: Scope) -> Iterator[None]:
    """Make `scope` the global one for the length of a `with`."""
    if not isinstance(scope, Scope):
        raise TypeError(f"scope_guard takes a Scope, not {type(scope).__name__}")
    _scopes.append(scope)
    try:
        yield
    finally:
        _scopes.pop()
