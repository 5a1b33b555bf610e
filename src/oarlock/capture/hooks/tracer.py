"""The methods through which converted code reads, writes and calls.

Each does what Python would, but first tells the guards about an outside read, or the recording about an effect.
"""

from __future__ import annotations

import contextlib
import enum
import functools
import operator
import sys
import types
import weakref
from collections import defaultdict, deque
from collections.abc import Container
from typing import Any

import numpy as np

from oarlock.capture import purity
from oarlock.capture.guards import BY_VALUE, MISSING, SINGLETONS, Guards, Reader
from oarlock.capture.hooks.calls import Calls
from oarlock.capture.hooks.control_flow import ControlFlow
from oarlock.capture.hooks.escapes import without_placeholders
from oarlock.capture.hooks.slots import Attribute, AttributeRebound
from oarlock.capture.hooks.writes import Setter, Writes
from oarlock.core import pytree
from oarlock.core.builder import Frame
from oarlock.core.control import arrays, list_edits
from oarlock.core.control.joining import sequence_in
from oarlock.core.errors import GraphBreak, Restart
from oarlock.core.recording import Recording
from oarlock.core.symbolic import Number, SymbolicInt
from oarlock.core.tensor import Tensor
from oarlock.core.tensor_shape import ElementCount
from oarlock.ir import Value
from oarlock.ir.location import PACKAGE_FOLDER

_INERT = frozenset({*BY_VALUE, *SINGLETONS, float, slice, Tensor, Number, SymbolicInt, ElementCount})
_MUTABLE = (list, dict, set, deque, np.ndarray, bytearray)
_CONTAINERS: tuple[Any, ...] = (list, tuple, set, frozenset, deque, *map(type, ({}.values(), {}.items(), {}.keys())))


def class_attribute(kind: type, name: str) -> Any:
    return next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), MISSING)


def _is_users(member: Any) -> bool:
    """Whether a class's member is Python code that is not the library's."""
    function = getattr(member, "fget", None) or getattr(member, "__func__", member)
    return isinstance(function, types.FunctionType) and not purity.is_library(function)


def _has_own_lookup(kind: type) -> bool:
    is_custom = _is_users(class_attribute(kind, "__getattribute__")) or _is_users(class_attribute(kind, "__getattr__"))
    return is_custom and not issubclass(kind, type | types.ModuleType)


def _fields_of(owner: object, read: Reader) -> Container[str]:
    try:
        fields: Container[str] = read(owner, "__dict__")
        return fields
    except AttributeError:
        return ()


class Tracer(Calls, ControlFlow):
    ABANDON = (GraphBreak, Restart)

    def __init__(self, recording: Recording, guards: Guards) -> None:
        self.recording, self.guards = recording, guards
        self.iterators, self.attribute_slots = [], []
        self.created = {}
        """Layers and the like that were made during the recording, each with the block that was open then."""
        self.escaped = []
        """What was stored outside, or given to unconverted code."""
        self.written_globals: list[tuple[dict[str, Any], str]] = []
        self.written_cells: list[types.CellType] = []
        self.tagged: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()
        """The recorded tensors that were given attributes."""
        self.has_seen_writes = False
        """Whether any function that was entered has what looks like a write in place."""
        self.writes, self.generators = Writes(guards), weakref.WeakSet()
        self.is_optimistic = False
        """The call is expected to replay. Until it is seen not to, writes and `item()` wait for the graph."""
        self.has_put_off = False
        """Something relies on that, so the call must be recorded again if it turns out to need Python."""
        self.python_decides = 0
        """Counts the reasons why a tensor condition here must be Python's."""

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
            return type(getattr(item, "raw_value", None)) is not Value
        return hasattr(type(item), "_fingerprint") and id(item) not in self.created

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
        elif self.recording.is_speculative and not hasattr(owner, "__dict__") and not isinstance(owner, _MUTABLE):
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

    # Attributes

    def attribute(self, owner: Any, name: str) -> Any:
        kind = type(owner)
        if kind in _INERT and (kind is not Tensor or hasattr(Tensor, name)):
            return getattr(owner, name)
        if kind is super:
            return self._inherited_attribute(owner, name)
        try:
            custom = class_attribute(kind, "__getattribute__")
            return self.call(custom, owner, name) if _is_users(custom) else self.stored_attribute(owner, name)
        except AttributeError:
            if not _is_users(fallback := class_attribute(kind, "__getattr__")):
                raise
        return self.call(fallback, owner, name)

    def stored_attribute(self, owner: Any, name: str) -> Any:
        """An attribute, without the `__getattribute__` and `__getattr__` of the user's own."""
        kind = type(owner)
        read = object.__getattribute__ if _has_own_lookup(kind) else getattr
        member, is_own = class_attribute(kind, name), name in _fields_of(owner, read)
        is_enum = isinstance(owner, enum.Enum)
        if isinstance(member, property) and _is_users(member) and not is_enum:
            self.guards.watch_attribute(kind, name, member)
            self.guards.pin(member)
            return self.call(member.fget, owner)
        if not is_own and not is_enum and _is_users(class_attribute(type(member), "__get__")):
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
        is_guarded = isinstance(owner, Tensor) or type(owner) in purity.DATA  # by contents; their class is fixed
        if is_guarded and is_inherited:
            return read(owner, name)
        try:
            value = read(owner, name)
        except AttributeError:
            if self.is_outside(owner):
                self.guards.watch_attribute(owner, name, MISSING, read)
            raise
        if self.is_outside(owner):
            self.guards.watch_attribute(owner, name, value, read)
        elif is_inherited and not purity.is_library(type(owner)):
            self.guards.watch_attribute(type(owner), name, getattr(type(owner), name, MISSING))
        return value

    def set_attribute(self, owner: Any, name: str, value: Any = MISSING) -> None:
        """Without a value, delete it."""
        hook, setter, given = ("__delattr__", "fdel", ()) if value is MISSING else ("__setattr__", "fset", (value,))
        member, custom = class_attribute(type(owner), name), class_attribute(type(owner), hook)
        if _is_users(custom):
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
            with self.recording.reported():
                (delattr if value is MISSING else setattr)(owner, name, *given)

    def _repeats_attribute(self, setter: Setter, owner: Any, name: str, value: Any) -> bool:
        """Set an attribute in a way that a replay does again, if that can be."""
        if not (self.writes.can_repeat_attribute(setter, owner, name, value) and self.may_put_off()):
            return False
        if hasattr(type(owner), "_fingerprint"):
            self.recording.observe(owner)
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

    def attributes_of(self, owner: Any, is_updated: bool = False) -> _Subscriptable:
        return _Subscriptable(self, owner, self.attribute, self.set_attribute, is_updated)

    # Items

    def item(self, owner: Any, key: Any) -> Any:
        if isinstance(owner, Tensor):
            return owner[key]
        if _is_users(method := class_attribute(type(owner), "__getitem__")):
            return self.call(method, owner, key)
        if self._graph_must_index(owner, key):
            return arrays.read(owner, key)
        if self._edits_sequence(owner):
            return list_edits.sliced(owner, key)
        self._as_real_list(owner)
        if isinstance(owner, dict):
            if self.compared(key) not in owner and hasattr(owner, "__missing__"):
                if isinstance(owner, defaultdict):
                    self._writes(owner, "adds a key to")
                else:
                    self.unseen("calls __missing__")
        elif not isinstance(owner, (*purity.DATA, type)) and not purity.is_library(type(owner)):
            self.unseen(f"indexes a {type(owner).__name__}")
        return owner[key]

    def _graph_must_index(self, items: Any, key: Any) -> bool:
        if sequence_in(items) is not None:
            return not isinstance(key, slice)
        is_dynamic = isinstance(key, Tensor) or (type(key) is Number and not key.is_decidable)
        return is_dynamic and _are_alike(items) and not self._may_break()

    def _edits_sequence(self, items: Any) -> bool:
        """Whether the graph must rearrange a list. That copies its items, so a break is preferred where allowed."""
        return sequence_in(items) is not None and not self._may_break()

    def _may_break(self) -> bool:
        return self.recording.may_break and not self.recording.is_speculative

    def set_item(self, owner: Any, key: Any, value: Any = MISSING) -> None:
        """Without a value, delete it."""
        hook, given = ("__delitem__", ()) if value is MISSING else ("__setitem__", (value,))
        if _is_users(method := class_attribute(type(owner), hook)):
            self.call(method, owner, key, *given)
            return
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

    def items_of(self, owner: Any, is_updated: bool = False) -> Any:
        return owner if type(owner) is Tensor else _Subscriptable(self, owner, self.item, self.set_item, is_updated)

    # Values that Python itself is about to look into

    def _special(self, item: Any, *names: str) -> Any:
        """The first of these methods that the item's class has, if it is the user's own."""
        method = next((found for name in names if (found := class_attribute(type(item), name)) is not MISSING), None)
        return method if _is_users(method) else None

    def operand(self, item: Any) -> Any:
        kind: type = type(item)
        if kind is Number:
            item.is_checked = not self.recording.outlives_python
        elif kind not in _INERT:
            self._as_real_list(item)
            if _has_operators(kind):
                self.unseen(f"applies an operator to a {kind.__name__}")
        return item

    def converted_by_library(self, item: Any) -> None:
        """An argument that the library may turn into numbers, through methods that conversion does not see."""
        kind: type = type(item)
        if kind in pytree.SEQUENCES:
            for part in item:
                self.converted_by_library(part)
        elif kind not in _INERT and _has_conversions(kind):
            self.unseen(f"reads a {kind.__name__} as numbers")

    def compared(self, item: Any) -> Any:
        """Compared, hashed or formatted, which looks into containers too."""
        if type(item) in _INERT:
            return item
        self.operand(item)
        if isinstance(item, (*_CONTAINERS, dict)):
            parts: Any = dict.values(item) if isinstance(item, dict) else item
            for part in parts:
                self.compared(part)
        elif hasattr(type(item), "__next__"):
            self.iterated(item)
        elif not isinstance(item, purity.DATA):
            self.guards.pin(item)
            if item in self.guards and purity.is_plain_object(item):  # `==`, `str` or `copy` may read every attribute
                self.guards.watch_attribute(item, "__dict__", vars(item))
            if isinstance(item, types.SimpleNamespace) and self.guards.is_new("fields", id(item)):
                self.compared(self.attribute(item, "__dict__"))
        return item

    def matched(self, subject: Any) -> Any:
        leaves = [leaf for leaf in pytree.leaves(self.compared(subject)) if type(leaf) not in _INERT]
        if any(map(self.is_outside, leaves)):
            self.recording.effect("matches a pattern against an object")
        return self.concrete(subject)

    def truth(self, value: Any) -> Any:
        if type(value) in _INERT:
            return value
        if sequence_in(value) is not None:
            return arrays.length(value) > 0
        method = self._special(value, "__bool__", "__len__")
        return self.call(method, value) if method else value

    def iterated(self, items: Any) -> Any:
        kind = type(items)
        if kind is tuple or kind in _INERT:
            return items
        self._as_real_list(items)
        if hasattr(kind, "__next__"):
            if items in self.guards or self._special(items, "__next__"):
                self.unseen(f"advances the iterator {self.guards.paths.get(id(items), '')}".strip())
            if self.recording.is_speculative and any(items is known for known in self.iterators):
                raise GraphBreak("advances an iterator under a tensor condition", "make a list of it first")
        elif method := self._special(items, "__iter__"):
            return self.iterated(self.call(method, items))
        elif not isinstance(items, (*purity.DATA, *_CONTAINERS, Tensor, type)) and not _reports_itself(kind):
            self.unseen(f"iterates over a {kind.__name__}")
        return items

    def unpacked(self, items: Any) -> Any:
        return self.operand(items) if hasattr(type(items), "keys") else self.iterated(items)

    def is_same(self, a: Any, b: Any) -> bool:
        if type(a) is Number and type(b) is bool:
            return a.value() is b
        if a is not b and a in self.guards and b in self.guards:
            self.guards.require(f"{self.guards.variable(a)} is not {self.guards.variable(b)}", self.guards.paths[id(a)])
        return a is b

    def updated(self, item: Any) -> Any:
        """The left side of `+=` and its like."""
        if isinstance(item, _MUTABLE):
            self._writes(item, "changes")
        return self.extended(item)

    def extended(self, item: Any) -> Any:
        """The left side of `+`."""
        return self.operand(item) if sequence_in(item) is None else arrays.Extensible(item)

    def imported(self, item: Any) -> None:
        if not callable(item) and not isinstance(item, types.ModuleType):
            self.recording.effect("imports a value that may change")

    def writes_global(self, name: str) -> None:
        self.unseen(f"sets the global {name}")
        self.written_globals.append((sys._getframe(1).f_globals, name))

    def writes_closure(self, name: str, mention: Any) -> None:
        if mention.__closure__[0] in self.guards:
            self.unseen(f"sets the nonlocal {name}")
            self.written_cells.append(mention.__closure__[0])

    # Exceptions

    def raises(self) -> None:
        if self.recording.is_speculative:
            raise GraphBreak("raises an exception under a tensor condition", "use `assert`, which the graph can check")

    def catching(self) -> contextlib.AbstractContextManager[None]:
        return self.recording.catching()

    def managed(self, manager: Any) -> Any:
        code = getattr(getattr(manager, "gen", None), "gi_code", None)  # what `contextlib.contextmanager` made it from
        is_library = purity.is_library(type(manager)) or (
            code is not None and code.co_filename.startswith(PACKAGE_FOLDER)
        )
        return manager if is_library else _Managed(self, manager)


def _reports_itself(kind: type) -> bool:
    return hasattr(kind, "_fingerprint") or (purity.is_library(kind) and purity.is_pure_library(kind))


def _are_alike(items: Any) -> bool:
    """Whether a list could be a sequence."""
    return (
        isinstance(items, list)
        and all(isinstance(item, Tensor) for item in items)
        and len({(t.dtype, t.ndim) for t in items}) == 1
    )


_NOT_OPERATORS = frozenset(
    f"__{name}__"
    for names in (
        ("new", "init", "post_init", "init_subclass", "class_getitem", "call", "enter", "exit"),
        ("getattr", "setattr", "delattr", "getnewargs", "getstate", "setstate", "deepcopy", "replace"),
    )
    for name in names
)


@functools.lru_cache(maxsize=1024)
def _has_operators(kind: type) -> bool:
    """Whether Python could run the user's code for an instance without a call that conversion sees."""
    if issubclass(kind, enum.Enum):
        return False
    special = {
        n for base in kind.__mro__ for n, member in vars(base).items() if n.startswith("__") and _is_users(member)
    }
    generated = {"__repr__"} if issubclass(kind, tuple) else set()
    return bool(special - _NOT_OPERATORS - generated)


@functools.lru_cache(maxsize=1024)
def _has_conversions(kind: type) -> bool:
    names = ("__array__", "__bool__", "__float__", "__getitem__", "__index__", "__int__", "__iter__", "__len__")
    is_data = not hasattr(kind, "_fingerprint") and not issubclass(kind, dict | enum.Enum)
    return is_data and any(_is_users(class_attribute(kind, name)) for name in names)


class _Subscriptable:
    """Stands for an object's items or attributes as the target of an assignment."""

    def __init__(self, tracer: Tracer, owner: Any, getter: Any, setter: Any, is_updated: bool) -> None:
        self.tracer, self.owner, self.is_updated = tracer, owner, is_updated
        self.getter, self.setter = getter, setter

    def __getitem__(self, key: Any) -> Any:
        value = self.getter(self.owner, key)
        return self.tracer.updated(value) if self.is_updated else value

    def __setitem__(self, key: Any, value: Any) -> None:
        self.setter(self.owner, key, value)

    def __delitem__(self, key: Any) -> None:
        self.setter(self.owner, key)


class _Managed:
    """The user's context manager, which may swallow exceptions as a `try` does."""

    def __init__(self, tracer: Tracer, manager: Any) -> None:
        if not hasattr(type(manager), "__enter__") or not hasattr(type(manager), "__exit__"):
            raise TypeError(f"{type(manager).__name__!r} object does not support the context manager protocol")
        self.tracer, self.manager = tracer, manager
        self.catching = tracer.catching() if tracer._may_break() else contextlib.nullcontext()

    def __enter__(self) -> Any:
        value = self.tracer.call(type(self.manager).__enter__, self.manager)
        self.catching.__enter__()
        return value

    def __exit__(self, *error: Any) -> Any:
        self.catching.__exit__(*error)
        swallows = self.tracer.call(type(self.manager).__exit__, self.manager, *error)
        return swallows and not isinstance(error[1], Tracer.ABANDON)
