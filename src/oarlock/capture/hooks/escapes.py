"""Puts real numbers in the place of placeholders, in whatever outlives a recording."""

from __future__ import annotations

import operator
import types
from collections import deque
from collections.abc import Callable
from typing import Any

from oarlock.capture import purity
from oarlock.capture.hooks.slots import cells_of
from oarlock.capture.rewriting.expressions import TRACER
from oarlock.capture.rewriting.statements import SITES
from oarlock.core import pytree
from oarlock.core.symbolic import is_placeholder
from oarlock.core.tensor import Tensor

_LEAVES = frozenset({int, float, str, bool, bytes, type(None)})


def without_placeholders(
    value: Any, is_outside: Callable[[Any], bool], visit: Callable[[Any], None], *, only_decidable: bool = False
) -> Any:
    """The value, changed in place where it can be. `visit` is told of each part before it is looked into."""
    return _Replacer(is_outside, visit, only_decidable).replaced(value)


class _Replacer:
    def __init__(self, is_outside: Callable[[Any], bool], visit: Callable[[Any], None], only_decidable: bool) -> None:
        self.is_outside, self.visit, self.only_decidable = is_outside, visit, only_decidable
        self.seen: set[int] = set()

    def replaced(self, value: Any) -> Any:
        if type(value) in _LEAVES:
            return value
        if is_placeholder(value):
            return value if self.only_decidable and not value.is_decidable else value.value()
        self.visit(value)
        if self.is_outside(value):
            return value
        if isinstance(value, tuple | frozenset | slice):
            return self._rebuilt(value)
        if id(value) not in self.seen:
            self.seen.add(id(value))
            self._replace_contents(value)
            self._replace_attributes(value)
        return value

    def _changed(self, parts: list[Any]) -> list[Any] | None:
        new = [self.replaced(part) for part in parts]
        return None if all(map(operator.is_, new, parts)) else new

    def _rebuilt(self, value: Any) -> Any:
        parts = self._changed([value.start, value.stop, value.step] if isinstance(value, slice) else list(value))
        if parts is None:
            return value
        return type(value)(*parts) if isinstance(value, slice) or pytree.is_named_tuple(value) else type(value)(parts)

    def _replace_contents(self, value: Any) -> None:
        if isinstance(value, dict):
            if (items := self._changed(list(dict.items(value)))) is not None:
                value.clear()
                for key, item in items:
                    value[key] = item
        elif isinstance(value, list | deque | set) and (parts := self._changed(list(value))) is not None:
            value.clear()
            (value.update if isinstance(value, set) else value.extend)(parts)

    def _replace_attributes(self, value: Any) -> None:
        holders: list[tuple[object, str]]
        if isinstance(value, types.FunctionType):
            holders = [(cell, "cell_contents") for name, cell in cells_of(value).items() if name not in (TRACER, SITES)]
        elif isinstance(value, Tensor):
            holders = [(value, name) for name in value.user_attributes()]
        elif not any(map(purity.is_library, type(value).__mro__[:-1])):
            slots = [
                name for kind in type(value).__mro__ for name, member in vars(kind).items() if _is_slot(member, kind)
            ]
            holders = [(value, name) for name in (*getattr(value, "__dict__", ()), *slots)]
        else:
            return
        for owner, name in holders:
            try:
                old = object.__getattribute__(owner, name)
            except (AttributeError, ValueError):  # an empty slot or cell
                continue
            if (new := self.replaced(old)) is not old:
                object.__setattr__(owner, name, new)


def _is_slot(member: object, owner: type) -> bool:
    return isinstance(member, types.MemberDescriptorType) and "__slots__" in vars(owner)
