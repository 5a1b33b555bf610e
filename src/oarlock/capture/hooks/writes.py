"""Writes to outside objects that a replay can do again, after its graph.

They happen at once, so that the function reads them back, and are noted here. A container's guards cover all that it
held, so what it holds at the end is enough to repeat any edit.
"""

from __future__ import annotations

import operator
import types
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from oarlock.capture import purity
from oarlock.capture.guards import MISSING, Guards, contents_of, refill
from oarlock.core import pytree
from oarlock.core.tensor import Tensor
from oarlock.ir import Value

Setter = Callable[[Any, str, Any], None]
"""A class's `__setattr__`."""
_REFILLABLE = (list, dict, OrderedDict)


class AttributeWrite(NamedTuple):
    owner: object
    name: str
    setter: Setter
    old: object
    was_read: bool

    @property
    def value(self) -> object:
        return _fields_of(self.owner)[self.name]

    def store(self, value: object) -> None:
        if value is MISSING:
            _fields_of(self.owner).pop(self.name, None)
        else:
            self.setter(self.owner, self.name, value)


class Writes:
    def __init__(self, guards: Guards) -> None:
        self.guards = guards
        self.attributes: dict[tuple[int, str], AttributeWrite] = {}
        self.containers: dict[int, Any] = {}
        self._overwritten: list[AttributeWrite] = []
        guards.stored_values = self.values

    @property
    def owners(self) -> list[object]:
        """Each object that was written, once."""
        holders = {id(write.owner): write.owner for write in self.attributes.values()}
        return list((holders | self.containers).values())

    def values(self) -> Iterator[object]:
        """What the written places hold now."""
        for write in self.attributes.values():
            yield _fields_of(write.owner).get(write.name)
        for container in self.containers.values():
            yield from contents_of(container)

    def can_repeat_attribute(self, setter: Setter, owner: object, name: str, value: object) -> bool:
        if owner not in self.guards or hasattr(getattr(type(owner), name, None), "__set__"):
            return False
        if purity.is_library(setter):
            return hasattr(type(owner), "_keeps_fingerprint") and owner._keeps_fingerprint(name, value)  # type: ignore[attr-defined]
        is_plain = type(owner) is types.SimpleNamespace or purity.is_plain_object(owner)
        return is_plain and isinstance(setter, types.WrapperDescriptorType)

    def can_repeat_edit(self, container: object) -> bool:
        return type(container) in _REFILLABLE and id(container) in self.guards.snapshots

    def set_attribute(self, setter: Setter, owner: object, name: str, value: object) -> None:
        write = AttributeWrite(
            owner, name, setter, _fields_of(owner).get(name, MISSING), self.guards.was_read(owner, name)
        )
        self.attributes.setdefault((id(owner), name), write)
        self.guards.ignore_attribute(owner, name)
        write.store(value)

    def note_effect(self, owner: object, name: str) -> None:
        """An attribute is about to be set in a way that no replay repeats."""
        if hasattr(owner, "__dict__") and name in (fields := _fields_of(owner)):
            self._overwritten.append(AttributeWrite(owner, name, setattr, fields[name], was_read=False))

    def undo_unfinished(self) -> None:
        """After Ctrl-C, take back those effects that stored a tensor which will never get its data."""
        for write in reversed(self._overwritten):
            leaves = pytree.leaves(_fields_of(write.owner).get(write.name))
            if any(isinstance(leaf, Tensor) and type(vars(leaf).get("raw_value")) is Value for leaf in leaves):
                write.store(write.old)

    def changed_containers(self) -> list[Any]:
        return [item for item in self.guards.changed_containers() if id(item) in self.containers]

    def outdated_by_themselves(self) -> bool:
        """Whether they count or log something, so that the next call's guards would fail."""
        pairs = [(write.old, write.value) for write in self.attributes.values() if write.was_read]
        for container in self.changed_containers():
            before, now = self.guards.snapshots[id(container)][1], contents_of(container)
            if isinstance(container, list) and len(now) > len(before):
                return True
            pairs += zip(before, now)
        return any(type(old) in (int, float) and (type(new) is not type(old) or new != old) for old, new in pairs)

    def replace_values(self, replaced: Callable[[Any], Any]) -> None:
        for write in self.attributes.values():
            if (new := replaced(write.value)) is not write.value:
                write.store(new)
        for container in self.containers.values():
            old = contents_of(container)
            if not all(map(operator.is_, old, new := [replaced(part) for part in old])):
                refill(container, new)

    def undo(self) -> None:
        for write in self.attributes.values():
            write.store(write.old)
        for item in self.guards.changed_containers():
            is_array = isinstance(item, np.ndarray) and item.flags.writeable  # which NumPy can write unseen
            if is_array or id(item) in self.containers:
                refill(item, self.guards.snapshots[id(item)][1])


def _fields_of(owner: object) -> dict[str, object]:
    fields: dict[str, object] = object.__getattribute__(owner, "__dict__")
    return fields
