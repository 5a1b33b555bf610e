"""Which objects are outside the call that is being recorded, and what crosses over to them."""

from __future__ import annotations

import abc
import contextlib
import types
import weakref
from collections.abc import Generator, Iterator
from typing import Any

import numpy as np

from oarlock.capture.guards import Guards
from oarlock.capture.hooks.classes import (
    MUTABLE,
)
from oarlock.capture.hooks.escapes import without_placeholders
from oarlock.capture.hooks.slots import Attribute
from oarlock.capture.hooks.writes import Writes
from oarlock.core.builder import Frame
from oarlock.core.control.joining import sequence_in
from oarlock.core.errors import GraphBreak, Restart
from oarlock.core.recording import Recording
from oarlock.core.tensor import Tensor
from oarlock.ir import Value


class Boundary(abc.ABC):
    """The state that all hooks share."""

    ABANDON = (GraphBreak, Restart)

    def __init__(self, recording: Recording, guards: Guards) -> None:
        self.recording, self.guards = recording, guards
        self.iterators: list[Iterator[object]] = []
        self.attribute_slots: list[Attribute] = []
        self.created: dict[int, tuple[object, Frame]] = {}
        """Layers and the like that were made during the recording, each with the block that was open then."""
        self.escaped: list[object] = []
        """What was stored outside, or given to unconverted code."""
        self.written_globals: list[tuple[dict[str, Any], str]] = []
        self.written_cells: list[types.CellType] = []
        self.tagged: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()
        """The recorded tensors that were given attributes."""
        self.has_seen_writes = False
        """Whether any function that was entered has what looks like a write in place."""
        self.writes = Writes(guards)
        self.generators: weakref.WeakSet[Generator[object, None, object]] = weakref.WeakSet()
        self.is_optimistic = False
        """The call is expected to replay. Until it is seen not to, writes and `item()` wait for the graph."""
        self.has_put_off = False
        """Something relies on that, so the call must be recorded again if it turns out to need Python."""
        self.python_decides = 0
        """Counts the reasons why a tensor condition here must be Python's."""

    @abc.abstractmethod
    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Call a function as converted code does."""

    def retire(self) -> None:
        """A generator may outlive the recording. From now on it just runs."""
        self.recording, self.guards = Recording(), Guards(lambda reason: None)
        self.iterators, self.attribute_slots, self.created, self.escaped = [], [], {}, []
        self.writes, self.is_optimistic = Writes(self.guards), False

    def may_put_off(self) -> bool:
        """Whether what would otherwise prevent a replay can wait for the graph. The caller must then let it."""
        may = self.is_optimistic and not (self.recording.is_speculative or self.recording.is_trying)
        self.has_put_off |= may
        return may

    def may_break_here(self) -> bool:
        return self.recording.may_break and not self.recording.is_speculative

    def close_generators(self) -> None:
        """Run the `finally` of each that an abandoned recording leaves, while its effects can still be stopped."""
        self.has_put_off = True
        for generator in list(self.generators):
            with contextlib.suppress(Exception, *self.ABANDON):
                generator.close()

    def is_outside(self, item: Any) -> bool:
        if item in self.guards or isinstance(item, type | types.ModuleType):
            return True
        if isinstance(item, Tensor):
            dense = vars(item).get("_parts") or [item]  # a sparse tensor has its coordinates and its values
            return all(type(vars(part).get("raw_value")) is not Value for part in dense)
        return hasattr(type(item), "_fingerprint") and id(item) not in self.created

    def note_creation(self, made: Any) -> None:
        if hasattr(type(made), "_fingerprint") and made not in self.guards and id(made) not in self.created:
            self.created[id(made)] = made, self.recording.frame

    def is_made_in(self, item: Any, frame: Frame) -> bool:
        """Whether a change to it can be forgotten: nothing outside the call, or outside the region, knows it."""
        if id(item) in self.created:
            return not self.recording.is_speculative or self.created[id(item)][1] is frame
        return not self.is_outside(item)

    def unseen(self, reason: str) -> None:
        """Something is about to happen that may read or change anything."""
        self._refuse_under_condition(reason)
        self.recording.effect(reason)

    def _refuse_under_condition(self, reason: str) -> None:
        if self.recording.is_speculative:
            raise GraphBreak(f"{reason} under a tensor condition", "move it out of the branch or loop")

    def _writes(self, owner: Any, what: str) -> None:
        if owner in self.guards.unread:  # a replay stores all that it holds
            self.guards.unread.expose(owner)
        if self.writes.can_repeat_edit(owner) and self.may_put_off():
            self.writes.containers[id(owner)] = owner
        elif self.is_outside(owner):
            reason = f"{what} {self.guards.name_of(owner)}"
            self._refuse_under_condition(reason)
            self.recording.changes(owner, reason)
        elif isinstance(owner, np.ndarray | bytearray) and (
            self.recording.is_speculative or getattr(owner, "base", None) in self.guards
        ):
            self.unseen(f"{what} an array")
        elif isinstance(owner, Tensor) and owner.raw_value not in self.recording.frame.carries_gradient:
            self.unseen(f"{what} a tensor")  # a region could not undo it
        elif self.recording.is_speculative and not hasattr(owner, "__dict__") and not isinstance(owner, MUTABLE):
            self.unseen(f"{what} a {type(owner).__name__}")

    def concrete(self, value: Any) -> Any:
        """A value that is about to leave the recording's sight, with real numbers and items in it."""
        return without_placeholders(value, self.is_outside, self._as_real_list)

    def settle_escaped(self) -> None:
        """Give real numbers to what left the recording's sight, and was given a placeholder after that."""
        with self.recording.reported():
            self.writes.replace_values(self.concrete)
        for value in self.escaped:
            self.concrete(value)
        for tensor in list(self.tagged.values()):
            vars(tensor).update(self.concrete(tensor.user_attributes()))
        for namespace, name in self.written_globals:
            if name in namespace:
                namespace[name] = self.concrete(namespace[name])
        for cell in self.written_cells:
            with contextlib.suppress(ValueError):  # it is empty
                cell.cell_contents = self.concrete(cell.cell_contents)

    def stored_in(self, owner: Any, values: Any) -> Any:
        """What to give an object in place of these values. One that outlives the call needs real numbers."""
        is_put_off = self.is_optimistic and id(owner) in self.writes.containers
        if not self.is_outside(owner) or self.recording.outlives_python or is_put_off:
            return values
        values = tuple(map(self.concrete, values))
        self.escaped += values
        return values

    def _as_real_list(self, items: Any) -> None:
        if sequence_in(items) is not None:
            hint = "keep to its own methods, len, indexing, slicing, for, sum, stack and concat"
            self.recording.interrupt(GraphBreak("needs the items of a list whose length depends on a tensor", hint))
