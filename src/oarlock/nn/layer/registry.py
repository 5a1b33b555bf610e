"""The dicts in which a layer keeps its members and hooks. They tell the layer when they change."""

from __future__ import annotations

import itertools
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from oarlock.core.notices import changes

_hook_numbers = itertools.count()


class Registry(OrderedDict[Any, Any]):
    """Each change advances the owner's `_revision`. Named members are also plain attributes of the owner."""

    def __init__(self, owner: object) -> None:
        super().__init__()
        self._owner = weakref.ref(owner)

    def _begin_change(self) -> dict[str, Any]:
        owner = self._owner()
        changes(owner, "changes a layer's members or hooks")
        fields = {"_revision": 0} if owner is None else vars(owner)
        fields["_revision"] += 1
        return fields

    def __setitem__(self, key: Any, member: object) -> None:
        if key in self and self[key] is member:
            return
        fields = self._begin_change()
        if key in fields:
            is_attribute = key in self and fields[key] is self[key]
        else:  # a member called `keys` must not hide the method
            is_attribute = isinstance(key, str) and not callable(getattr(type(self._owner()), key, None))
        super().__setitem__(key, member)
        if is_attribute:
            fields[key] = member

    def rebind(self, key: Hashable, member: object) -> None:
        """Replace a member, and leave the owner's `_revision` and attributes alone."""
        super().__setitem__(key, member)

    def __delitem__(self, key: Any) -> None:
        member, fields = self[key], self._begin_change()
        super().__delitem__(key)
        if key in fields and fields[key] is member:
            del fields[key]

    def pop(self, key: Hashable, *default: object) -> Any:
        if default and key not in self:
            return default[0]
        member = self[key]
        del self[key]
        return member

    def popitem(self, last: bool = True) -> tuple[Any, Any]:
        if not self:
            raise KeyError("there is nothing to pop")
        key = next(reversed(self) if last else iter(self))
        return key, self.pop(key)

    def clear(self) -> None:
        for key in list(self):
            del self[key]

    def move_to_end(self, key: Hashable, last: bool = True) -> None:
        self._begin_change()
        super().move_to_end(key, last)

    def replace(self, members: Any) -> None:
        items = list(dict(members).items())
        self.clear()
        self.update(items)

    def copy(self) -> Any:
        return OrderedDict(self)

    def __reduce__(self) -> tuple[object, ...]:
        return OrderedDict, (), None, None, iter(self.items())


class Hook(NamedTuple):
    function: Callable[..., Any]
    with_kwargs: bool = False
    always_call: bool = False

    def __call__(self, *args: object) -> object:
        return self.function(*args)


class HookRemoveHelper:
    """Removes the hook whose registration returned it."""

    def __init__(self, hooks: Registry, hook: Hook, prepend: bool = False) -> None:
        if not callable(hook.function):
            raise TypeError(f"a hook must be callable, not {type(hook.function).__name__}")
        self._hooks, self._hook_id = hooks, next(_hook_numbers)
        while self._hook_id in hooks:  # an unpickled layer brings numbers of its own
            self._hook_id = next(_hook_numbers)
        hooks[self._hook_id] = hook
        if prepend:
            hooks.move_to_end(self._hook_id, last=False)

    def remove(self) -> None:
        self._hooks.pop(self._hook_id, None)

    def __enter__(self) -> HookRemoveHelper:
        return self

    def __exit__(self, *error: object) -> None:
        self.remove()
