"""Values that Python itself is about to look into: operands, conditions and what is iterated over."""

from __future__ import annotations

import itertools
import string
import types
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

from oarlock.capture import purity
from oarlock.capture.guards import contents_of
from oarlock.capture.hooks.attributes import Attributes
from oarlock.capture.hooks.classes import (
    INERT,
    MUTABLE,
    has_conversions,
    has_operators,
)
from oarlock.capture.rewriting.expressions import Pattern
from oarlock.core import primitives as P
from oarlock.core import pytree
from oarlock.core.control import arrays
from oarlock.core.control.arm import as_condition
from oarlock.core.control.joining import sequence_in
from oarlock.core.errors import GraphBreak
from oarlock.core.symbolic import PYTHON_DTYPES, Number
from oarlock.core.tensor import Tensor

_CONTAINERS: tuple[Any, ...] = (list, tuple, set, frozenset, deque, *map(type, ({}.values(), {}.items(), {}.keys())))


class Operands(Attributes):
    def operand(self, item: Any) -> Any:
        kind: type = type(item)
        if kind is Number:
            item.is_checked = not self.recording.outlives_python
        elif kind not in INERT:
            self.guards.unread.expose(item)
            self._as_real_list(item)
            self.guards.watch_class(kind)
            if has_operators(kind):
                self.unseen(f"applies an operator to a {kind.__name__}")
        return item

    def converted_by_library(self, item: Any) -> None:
        """An argument that the library may turn into numbers, through methods that conversion does not see."""
        kind: type = type(item)
        if kind in pytree.SEQUENCES:
            for part in item:
                self.converted_by_library(part)
        elif kind is slice:
            self.converted_by_library((item.start, item.stop, item.step))
        elif kind not in INERT and has_conversions(kind):
            self.unseen(f"reads a {kind.__name__} as numbers")

    def compared(self, item: Any) -> Any:
        """Compared, hashed or formatted, which looks into containers too."""
        if isinstance(item, Tensor):
            self._identify(item)
        if type(item) in INERT:
            return item
        self.operand(item)
        if isinstance(item, (*_CONTAINERS, dict)):
            parts: Any = contents_of(item) if isinstance(item, dict) else item
            for part in parts:
                self.compared(part)
        elif hasattr(type(item), "__next__"):
            self.iterated(item)
        elif not isinstance(item, purity.DATA):
            self.guards.pin(item)
            self.guards.identify(item)
            if item in self.guards and purity.is_plain_object(item):  # `==`, `str` or `copy` may read every attribute
                self.guards.watch_attribute(item, "__dict__", vars(item))
            if isinstance(item, types.SimpleNamespace) and self.guards.is_new("fields", id(item)):
                self.compared(self.attribute(item, "__dict__"))
        return item

    def searched(self, items: Any) -> Any:
        """The right side of `in`, which looks only at a dict's keys."""
        return items if items in self.guards.unread else self.compared(items)

    def _identify(self, tensor: Tensor) -> None:
        if getattr(tensor, "persistable", False) and self.is_outside(tensor):  # it may have come from `parameters()`
            self.guards.variable(tensor)
        self.guards.identify(tensor)

    def formatted(self, item: Any) -> Any:
        if any(hasattr(type(leaf), "_fingerprint") for leaf in pytree.leaves(item)):
            self.recording.effect("describes a layer or an optimizer in words")
        return self.compared(item)

    def formatted_by(self, template: str, items: Iterable[object]) -> None:
        if any("." in (field or "") for _, field, _, _ in string.Formatter().parse(template)):
            self.recording.effect("formats an attribute with str.format")
        for item in items:
            self.formatted(item)

    def matched(self, subject: Any) -> Any:
        leaves = [leaf for leaf in pytree.leaves(self.compared(subject)) if type(leaf) not in INERT]
        if any(map(self.is_outside, leaves)):
            self.recording.effect("matches a pattern against an object")
        return self.concrete(subject)

    def truth(self, value: Any) -> Any:
        if type(value) in INERT:
            return value
        if sequence_in(value) is not None:
            return arrays.length(value) > 0
        method = self.special_method(value, "__bool__", "__len__")
        return self.call(method, value) if method else value

    def as_bool(self, value: Any) -> Any:
        condition = as_condition(value)
        return Number(condition) if isinstance(condition, Tensor) else condition

    def number_in(self, item: Any, kind: type | None = None) -> Number | None:
        """A tensor's one element as a placeholder, where no break could read it, or none may be needed."""
        if not isinstance(item, Tensor) or item.ir_type.numel != 1 or item.dtype.is_complex:
            return None
        if self.may_break_here():
            if (kind is int and item.dtype.is_inexact) or not self.may_put_off():  # `int` refuses NaN
                return None
            self.python_decides += 1
        element = Number(P.reshape(P.detach(item), shape=()))
        number = Number(P.cast(element.tensor, dtype=PYTHON_DTYPES[kind or element.python_type]))
        return self.operand(number)  # type: ignore[no-any-return]

    def iterated(self, items: Any) -> Any:
        kind = type(items)
        if kind is tuple or kind in INERT:
            return items
        self._as_real_list(items)
        if hasattr(kind, "__next__"):
            if items in self.guards or self.special_method(items, "__next__"):
                self.unseen(f"advances the iterator {self.guards.paths.get(id(items), '')}".strip())
            if self.recording.is_speculative and any(items is known for known in self.iterators):
                raise GraphBreak("advances an iterator under a tensor condition", "make a list of it first")
        elif method := self.special_method(items, "__iter__"):
            return self.iterated(self.call(method, items))
        elif not isinstance(items, (*purity.DATA, *_CONTAINERS, Tensor, type)) and not _reports_itself(kind):
            self.unseen(f"iterates over a {kind.__name__}")
        return items

    def unpacked(self, items: Any) -> Any:
        return self.operand(items) if hasattr(type(items), "keys") else self.iterated(items)

    def destructured(self, items: Any, pattern: Pattern) -> Any:
        """What is assigned to a target such as `a, (b, c)`."""
        items = self.unpacked(items)
        if not any(type(part) is tuple for part in pattern):
            return items
        parts = list(items if ... in pattern else itertools.islice(items, len(pattern) + 1))
        for position, inner in enumerate(pattern):
            index = position - len(pattern) if ... in pattern[:position] else position
            if type(inner) is tuple and -len(parts) <= index < len(parts):
                parts[index] = self.destructured(parts[index], inner)
        return parts

    def each_destructured(self, items: Any, pattern: Pattern) -> Iterator[Any]:
        return (self.destructured(item, pattern) for item in self.iterated(items))

    def is_same(self, a: Any, b: Any) -> bool:
        if type(a) is Number and type(b) is bool:
            return a.value() is b
        if a is not b and a in self.guards and b in self.guards:
            self.guards.require(f"{self.guards.variable(a)} is not {self.guards.variable(b)}", self.guards.paths[id(a)])
        return a is b

    def updated(self, item: Any) -> Any:
        """The left side of `+=` and its like."""
        if isinstance(item, MUTABLE):
            self._writes(item, "changes")
        return self.extended(item)

    def extended(self, item: Any) -> Any:
        """The left side of `+`."""
        return self.operand(item) if sequence_in(item) is None else arrays.Extensible(item)


def _reports_itself(kind: type) -> bool:
    return hasattr(kind, "_fingerprint") or (purity.is_library(kind) and purity.is_pure_library(kind))
