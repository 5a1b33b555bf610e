"""What reading, setting and deleting an attribute do in converted code."""

from __future__ import annotations

import enum
from collections.abc import Container
from types import ModuleType
from typing import Any

from oarlock.capture import purity
from oarlock.capture.guards import MISSING, Reader
from oarlock.capture.hooks.boundary import Boundary
from oarlock.capture.hooks.classes import (
    INERT,
    class_attribute,
    has_own_lookup,
    is_librarys_member,
    is_users,
)
from oarlock.capture.hooks.slots import Attribute, AttributeRebound
from oarlock.capture.hooks.writes import Setter
from oarlock.core.modules import namespace_of
from oarlock.core.tensor import Tensor
from oarlock.ir import Value


class Attributes(Boundary):
    def special_method(self, item: Any, *names: str) -> Any:
        """The first of these methods that the item's class has, if it is the user's own."""
        self.guards.watch_class(type(item))
        for name in names:
            if is_users(method := class_attribute(type(item), name)):
                self.guards.watch_attribute(type(item), name, getattr(type(item), name))
                return method
            if method is not MISSING:
                break
        return None

    def attribute(self, owner: Any, name: str) -> Any:
        kind = type(owner)
        if kind in INERT and kind is not Tensor:
            return getattr(owner, name)
        if isinstance(owner, Tensor) and is_librarys_member(class_attribute(kind, name)):
            return self._tensor_member(owner, name)
        if kind is super:
            return self._inherited_attribute(owner, name)
        try:
            custom = self.special_method(owner, "__getattribute__")
            return self.call(custom, owner, name) if custom else self.stored_attribute(owner, name)
        except AttributeError:
            if not (fallback := self.special_method(owner, "__getattr__")):
                raise
        return self.call(fallback, owner, name)

    def _tensor_member(self, tensor: Tensor, name: str) -> Any:
        """The graph's own guards cover the type of a tensor, but not such things as its name."""
        guards, value = self.guards, getattr(tensor, name)
        guards.watch_class(type(tensor))
        is_as_given = tensor in guards and type(tensor.raw_value) is not Value
        if is_as_given and type(value) in (bool, int, str) and id(tensor) not in self.recording.frames[0].undo:
            guards.watch_attribute(tensor, name, value, is_state=False)
        return value

    def stored_attribute(self, owner: Any, name: str) -> Any:
        """An attribute, without the `__getattribute__` and `__getattr__` of the user's own."""
        kind = type(owner)
        read = object.__getattribute__ if has_own_lookup(kind) else getattr
        member, is_own = class_attribute(kind, name), name in _fields_of(owner, read)
        is_enum = isinstance(owner, enum.Enum)
        if isinstance(member, property) and is_users(member) and not is_enum:
            self.guards.watch_attribute(kind, name, member)
            self.guards.pin(member)
            return self.call(member.fget, owner)
        if not is_own and not is_enum and is_users(class_attribute(type(member), "__get__")):
            self.unseen(f"reads {name} through a descriptor")
            return read(owner, name)
        return self._plain_attribute(owner, name, read, is_inherited=member is not MISSING and not is_own)

    def _inherited_attribute(self, proxy: Any, name: str) -> Any:
        order = proxy.__self_class__.__mro__
        for base in order[order.index(proxy.__thisclass__) + 1 : -1]:
            found = vars(base).get(name, MISSING)
            if not purity.is_library(base):
                self.guards.watch_attribute(base, name, getattr(base, name, MISSING))
            if isinstance(found, property):
                return self.call(found.fget, proxy.__self__)
            if found is not MISSING:
                break
        return getattr(proxy, name)

    def _plain_attribute(self, owner: Any, name: str, read: Reader, *, is_inherited: bool) -> Any:
        if is_inherited and type(owner) in purity.DATA:  # guarded by its contents, and its class is fixed
            return read(owner, name)
        try:
            value = read(owner, name)
        except AttributeError:
            if self.is_outside(owner):
                self.guards.watch_attribute(owner, name, MISSING, read)
            raise
        if self.is_outside(owner) and not (is_inherited and isinstance(owner, Tensor) and owner not in self.guards):
            self.guards.watch_attribute(owner, name, value, read)
        elif is_inherited and (isinstance(owner, Tensor) or not purity.is_library(type(owner))):
            self.guards.watch_attribute(type(owner), name, getattr(type(owner), name, MISSING))
        return value

    def set_attribute(self, owner: Any, name: str, value: Any = MISSING) -> None:
        """Without a value, delete it."""
        hook, setter, given = ("__delattr__", "fdel", ()) if value is MISSING else ("__setattr__", "fset", (value,))
        member, custom = class_attribute(type(owner), name), class_attribute(type(owner), hook)
        if self.special_method(owner, hook):
            self.call(custom, owner, name, *given)
        elif isinstance(member, property) and getattr(member, setter) is not None:
            self.call(getattr(member, setter), owner, *given)
        elif self._rebinds_tensor(owner, name, value):
            self._attribute_slot(owner, name).set(value)
        elif value is MISSING or not self._repeats_attribute(custom, owner, name, value):
            self._writes(owner, f"sets the attribute {name} of")
            given = self.stored_in(owner, given)
            if isinstance(owner, Tensor) and not self.is_outside(owner):
                self.tagged[id(owner)] = owner
            elif self.is_outside(owner) and not isinstance(owner, type):
                self.writes.note_effect(owner, name)
            with self.recording.reported():
                (delattr if value is MISSING else setattr)(owner, name, *given)

    def _repeats_attribute(self, setter: Setter, owner: Any, name: str, value: Any) -> bool:
        """Set an attribute in a way that a replay does again, if that can be."""
        if not (self.writes.can_repeat_attribute(setter, owner, name, value) and self.may_put_off()):
            return False
        if hasattr(type(owner), "_fingerprint"):
            self.recording.observe(owner)
        if getattr(type(owner), "_library_reads_attributes", False):
            self.guards.unread.expose(value)
        with self.recording.reported():
            self.writes.set_attribute(setter, owner, name, value)
        return True

    def _rebinds_tensor(self, owner: Any, name: str, value: Any) -> bool:
        """Whether a region gives an outside attribute another tensor, where no break can do that."""
        is_in_region = self.recording.is_speculative and not self.recording.may_break
        return (
            is_in_region
            and self.is_outside(owner)
            and isinstance(value, Tensor)
            and isinstance(getattr(owner, name, None), Tensor)
        )

    def _attribute_slot(self, owner: Any, name: str) -> Attribute:
        for slot in self.attribute_slots:
            if slot.owner is owner and slot.attribute == name:
                return slot
        raise AttributeRebound(Attribute(f"`{self.guards.name_of(owner)}.{name}`", owner, name))


def _fields_of(owner: object, read: Reader) -> Container[str]:
    if isinstance(owner, ModuleType):
        return namespace_of(owner)
    try:
        fields: Container[str] = read(owner, "__dict__")
        return fields
    except AttributeError:
        return ()
