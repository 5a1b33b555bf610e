"""Finds the Python state that a branch or a loop's body could change, by following what it can reach.

Outside objects are not followed: writing to one is an effect, which abandons the region before it happens.
"""

from __future__ import annotations

import functools
import types
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from oarlock.capture.guards import contents_of
from oarlock.capture.rewriting.expressions import TRACER
from oarlock.capture.rewriting.statements import JUMP, RESULT, SITES
from oarlock.core.control.joining import Absence, Slot, sequence_in
from oarlock.core.errors import GraphBreak
from oarlock.core.state import local
from oarlock.core.symbolic import is_placeholder
from oarlock.core.tensor import Tensor

_NAMES = {RESULT: "the returned value", JUMP: "the way out of the statement"}
_LEAVES = (Tensor, type, types.ModuleType, int, float, str, bytes, type(None), Absence)


class VariableSlot(Slot):
    def __init__(self, name: str, cell: types.CellType) -> None:
        self.name, self.cell = _NAMES.get(name, f"`{name}`"), cell

    def get(self) -> Any:
        try:
            return self.cell.cell_contents
        except ValueError:
            return Absence.UNDEFINED

    def set(self, value: Any) -> None:
        if value is not Absence.UNDEFINED:
            self.cell.cell_contents = value
        elif self.get() is not Absence.UNDEFINED:
            del self.cell.cell_contents


class Contents(Slot):
    """The items of a list, deque or set, or of a dict, which may be an object's attributes."""

    def __init__(self, name: str, container: Any) -> None:
        self.name, self.container = name, container

    def get(self) -> Any:
        return dict(self.container) if isinstance(self.container, dict) else list(self.container)

    def set(self, value: Any) -> None:
        now = self.get()
        flat = [[*side, *side.values()] if isinstance(side, dict) else side for side in (now, value)]
        if len(flat[0]) != len(flat[1]) or any(
            a is not b for a, b in zip(*flat)
        ):  # or an iterator over it would object
            self.container.clear()
            (self.container.update if isinstance(self.container, dict | set) else self.container.extend)(value)
            if sequence_in(value) is not None and (recording := local.state.recording) is not None:
                recording.holds_sequence(self.container)


class Attribute(Slot):
    """An outside object's attribute that holds a tensor."""

    def __init__(self, name: str, owner: Any, attribute: str) -> None:
        self.name, self.owner, self.attribute = name, owner, attribute

    def get(self) -> Any:
        return getattr(self.owner, self.attribute)

    def set(self, value: Any) -> None:
        assert local.state.recording is not None
        with local.state.recording.reported():
            setattr(self.owner, self.attribute, value)


class AttributeRebound(GraphBreak):
    """Abandons a region, which can be recorded again with one more slot."""

    def __init__(self, slot: Attribute) -> None:
        self.slot, self.effect = slot, f"sets {slot.name}"
        super().__init__(f"{self.effect} under a tensor condition", "change the tensor in place instead")


def cells_of(function: Any) -> dict[str, types.CellType]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or ()))


class Reach:
    def __init__(self, roots: Iterable[Any], is_outside: Callable[[Any], bool]) -> None:
        self.slots: list[Slot] = []
        self.iterators: list[Any] = []
        """Their progress cannot be undone."""
        seen: set[int] = set()
        pending = deque(("a value", root) for root in roots)
        while pending:
            name, item = pending.popleft()
            if (
                id(item) not in seen
                and not is_placeholder(item)
                and not isinstance(item, _LEAVES)
                and not is_outside(item)
            ):
                seen.add(id(item))
                pending.extend(self._parts(name, item))

    def _parts(self, name: str, item: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(item, types.FunctionType):
            yield from ((label, cell) for label, cell in cells_of(item).items() if label not in (TRACER, SITES))
            yield from ((name, default) for default in item.__defaults__ or ())
        elif isinstance(item, types.CellType):
            self.slots.append(VariableSlot(name, item))
            yield self.slots[-1].name, self.slots[-1].get()
        elif isinstance(item, list | tuple | deque | set | dict):
            if not isinstance(item, tuple):
                self.slots.append(Contents(name, item))
            yield from ((name, part) for part in contents_of(item))
        elif isinstance(item, types.MethodType | types.BuiltinMethodType):
            yield from ((name, part) for part in (item.__self__, getattr(item, "__func__", None)))
        elif isinstance(item, functools.partial):
            yield from ((name, part) for part in (item.func, item.args, *item.keywords.values()))
        elif hasattr(type(item), "__next__"):
            self.iterators.append(item)
        elif hasattr(item, "__dict__"):
            yield name, vars(item)
