"""What reading, setting and deleting an item do in converted code."""

from __future__ import annotations

import operator
from collections import defaultdict
from typing import Any

from oarlock.capture import purity
from oarlock.capture.guards import MISSING
from oarlock.capture.hooks.operands import Operands
from oarlock.core.control import arrays, list_edits
from oarlock.core.control.joining import sequence_in
from oarlock.core.symbolic import Number
from oarlock.core.tensor import Tensor


class Items(Operands):
    def item(self, owner: Any, key: Any) -> Any:
        if method := self.special_method(owner, "__getitem__"):
            return self.call(method, owner, key)
        self._looks_up(owner, key)
        self.guards.unread.read(owner, key)
        if isinstance(owner, Tensor):
            return owner[key]
        if self._graph_must_index(owner, key):
            return arrays.read(owner, key)
        if self._edits_sequence(owner):
            return list_edits.sliced(owner, key)
        self._as_real_list(owner)
        if isinstance(owner, dict):
            if key not in owner and hasattr(owner, "__missing__"):
                if isinstance(owner, defaultdict):
                    self._writes(owner, "adds a key to")
                else:
                    self.unseen("calls __missing__")
        elif not isinstance(owner, (*purity.DATA, type)) and not purity.is_library(type(owner)):
            self.unseen(f"indexes a {type(owner).__name__}")
        return owner[key]

    def _looks_up(self, owner: Any, key: Any) -> None:
        self.guards.unread.expose(key)
        (self.compared if isinstance(owner, dict) else self.converted_by_library)(key)

    def _graph_must_index(self, items: Any, key: Any) -> bool:
        if sequence_in(items) is not None:
            return not isinstance(key, slice)
        is_dynamic = isinstance(key, Tensor) or (type(key) is Number and not key.is_decidable)
        return is_dynamic and _are_alike(items) and not self.may_break_here()

    def _edits_sequence(self, items: Any) -> bool:
        """Whether the graph must rearrange a list. That copies its items, so a break is preferred where allowed."""
        return sequence_in(items) is not None and not self.may_break_here()

    def set_item(self, owner: Any, key: Any, value: Any = MISSING) -> None:
        """Without a value, delete it."""
        hook, given = ("__delitem__", ()) if value is MISSING else ("__setitem__", (value,))
        if method := self.special_method(owner, hook):
            self.call(method, owner, key, *given)
            return
        self._looks_up(owner, key)
        if not isinstance(owner, Tensor):
            self._writes(owner, "changes an item of")
            if isinstance(value, Tensor) and self._graph_must_index(owner, key):
                arrays.write(owner, key, value, may_append=False)
                return
            if value is MISSING and self._edits_sequence(owner) and not isinstance(key, slice):
                list_edits.pop(owner, key)
                return
            self._as_real_list(owner)
            key, given = self.concrete(key), self.stored_in(owner, given)
        (operator.delitem if value is MISSING else operator.setitem)(owner, key, *given)


def _are_alike(items: Any) -> bool:
    """Whether a list could be a sequence."""
    return (
        isinstance(items, list)
        and all(isinstance(item, Tensor) for item in items)
        and len({(t.dtype, t.ndim) for t in items}) == 1
    )
