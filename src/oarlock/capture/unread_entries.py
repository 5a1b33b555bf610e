"""The entries of a call's dict arguments that nothing has read yet, and that therefore need no guard.

A batch often carries more than a model uses, such as the number of the epoch. An entry is guarded when converted code
reads it by its key. All are, as soon as the dict gets to anything that could look into it without a hook.
"""

from __future__ import annotations

import gc
import types
from collections.abc import Callable, Iterable

from oarlock.core.symbolic import is_placeholder
from oarlock.core.tensor import Tensor

_MOST_SEARCHED = 256
_DEAD_ENDS = (int, float, str, type(None), Tensor, type, types.ModuleType)
"""Only converted code takes a dict out of the last three, or out of what has a `_fingerprint`."""


class UnreadEntries:
    def __init__(self) -> None:
        self._by_dict: dict[int, dict[str, Callable[[], None]]] = {}
        """By a dict's id and a key: what guards that entry."""

    def __contains__(self, owner: object) -> bool:
        return id(owner) in self._by_dict

    def put_off(self, owner: object, key: str, guard: Callable[[], None]) -> None:
        self._by_dict.setdefault(id(owner), {})[key] = guard

    def read(self, owner: object, key: object) -> None:
        if type(key) is not str:  # it may still be equal to one
            self._guard(id(owner))
        elif guard := self._by_dict.get(id(owner), {}).pop(key, None):
            guard()

    def expose(self, *values: object) -> None:
        """Guard the dicts that can be reached from these values. If that cannot be known, guard all."""
        pending, seen = list(values), dict[int, object]()
        while pending and self._by_dict:
            item = pending.pop()
            if id(item) in seen or _is_dead_end(item):
                continue
            if isinstance(item, types.GeneratorType) or len(seen) == _MOST_SEARCHED:
                self.expose_all()
            seen[id(item)] = item
            self._guard(id(item))
            pending += _parts_of(item)

    def expose_all(self) -> None:
        for identity in list(self._by_dict):
            self._guard(identity)

    def forget(self) -> None:
        """They refer to the guards, and that cycle would keep the call's arguments alive."""
        self._by_dict.clear()

    def _guard(self, identity: int) -> None:
        for guard in self._by_dict.pop(identity, {}).values():
            guard()


def _is_dead_end(item: object) -> bool:
    return issubclass(type(item), _DEAD_ENDS) or is_placeholder(item) or hasattr(type(item), "_fingerprint")


def _parts_of(item: object) -> Iterable[object]:
    if isinstance(item, types.FunctionType):
        return item.__closure__, item.__defaults__, item.__kwdefaults__
    return gc.get_referents(item)
