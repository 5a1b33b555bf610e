"""The Python objects that a model changes while it is recorded to be saved, which are then put back."""

from __future__ import annotations

from collections import deque
from typing import Any, NamedTuple

from oarlock.capture.guards import contents_of, refill
from oarlock.framework.parameter import Parameter
from oarlock.nn.layer.layers import Layer

_CONTAINERS = (dict, list, set, deque)


class Counter(NamedTuple):
    fields: dict[str, Any]
    name: str
    value: float


class PythonState:
    def __init__(self, model: object) -> None:
        self._owners: dict[int, object] = {}
        self._contents: dict[int, tuple[Any, list[Any]]] = {}
        for layer in model.sublayers(include_self=True) if isinstance(model, Layer) else ():
            self.remember(layer)

    def remember(self, owner: object) -> None:
        """Note an object's attributes, and what it and they hold, before the first change."""
        if id(owner) in self._owners:
            return
        self._owners[id(owner)] = owner
        fields = getattr(owner, "__dict__", {})
        for item in (owner, fields, *fields.values()):
            if isinstance(item, _CONTAINERS) and id(item) not in self._contents:
                self._contents[id(item)] = item, contents_of(item)

    def numbers(self) -> list[Counter]:
        """Every attribute and dict entry that is a number now."""
        dicts = [item for item, _ in self._contents.values() if isinstance(item, dict)]
        return [Counter(d, name, value) for d in dicts for name, value in dict.items(d) if type(value) in (int, float)]

    def restore(self) -> None:
        """Undo the changes, except that a layer keeps the parameters that it created on first use."""
        layers = [owner for owner in self._owners.values() if isinstance(owner, Layer)]
        members = [(layer, *member) for layer in layers for member in vars(layer).items() if _has_weights(member[1])]
        for container, contents in self._contents.values():
            refill(container, contents)
        for layer, name, member in members:
            if vars(layer).get(name) is None:
                setattr(layer, name, member)


def _has_weights(member: object) -> bool:
    return isinstance(member, Parameter) or (isinstance(member, Layer) and bool(member.parameters()))
