"""What a call in converted code does: convert the callee, trust it, or count it as an effect."""

from __future__ import annotations

import dataclasses
import enum
import functools
import inspect
import os
import types
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oarlock.capture import purity
from oarlock.capture.hooks import dataclass_init
from oarlock.capture.hooks.classes import class_attribute, is_users
from oarlock.capture.hooks.escapes import without_placeholders
from oarlock.capture.hooks.frames import call_as_user
from oarlock.capture.hooks.items import Items
from oarlock.capture.hooks.slots import VariableSlot, cells_of
from oarlock.capture.hooks.special_calls import SPECIAL_CALLS, UNDECIDED
from oarlock.capture.rewriting.conversion import conversion_of, is_block, is_defined_in_converted_code
from oarlock.core import primitives as P
from oarlock.core import pytree
from oarlock.core.control import arrays, list_edits
from oarlock.core.control.joining import Absence, sequence_in
from oarlock.core.tensor import Tensor
from oarlock.core.traits import accepts_sequences, only_passes_arguments_on
from oarlock.ir import Value

NOT_CONVERTED = "_oarlock_not_to_static"
"""The attribute that `not_to_static` sets."""
ignored_modules: set[str] = set()
_SPECIAL_KINDS = type, types.BuiltinFunctionType, type(np.prod)


class Calls(Items):
    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        kind = type(function)
        if kind is types.FunctionType:
            return self._call_function(function, args, kwargs)
        if kind is types.MethodType and function.__self__ is os.environ and function.__name__ == "get":
            return self.call(os.getenv, *args, **kwargs)
        if kind is types.MethodType:
            return self.call(function.__func__, function.__self__, *args, **kwargs)
        if isinstance(function, functools.partial):
            return self.call(function.func, *function.args, *args, **(function.keywords | kwargs))
        if hasattr(kind, "_inlined"):  # another converted function, whose Python becomes part of this recording
            return function._inlined(self, args, kwargs)
        is_special = isinstance(function, _SPECIAL_KINDS) and function in SPECIAL_CALLS and not kwargs
        if is_special and (result := SPECIAL_CALLS[function](self, *args)) is not UNDECIDED:
            return result
        if isinstance(function, type):
            return self._construct(function, args, kwargs)
        if isinstance(function, types.MethodDescriptorType | types.WrapperDescriptorType) and args:
            return self._call_builtin_method(function.__get__(args[0]), args[1:], kwargs)
        is_builtin = isinstance(function, types.BuiltinMethodType | types.MethodWrapperType)
        if is_builtin and not isinstance(function.__self__, types.ModuleType | None):
            return self._call_builtin_method(function, args, kwargs)
        method = getattr(kind, "__call__", None)  # noqa: B004
        if isinstance(method, types.FunctionType) and not purity.module_of(kind).startswith("numpy"):
            if not purity.is_library(method):
                self.guards.watch_attribute(kind, "__call__", method)
            return self.call(method, function, *args, **kwargs)
        return self._call_unconverted(function, args, kwargs)

    def callback(self, function: Any) -> Callable[..., Any]:
        """A function for unconverted code to call."""
        return functools.partial(self.call, function)

    def _call_function(self, function: types.FunctionType, args: Any, kwargs: Any) -> Any:
        if function is os.getenv and args and type(args[0]) is str:
            self.guards.watch_answer(function, args[0])
            self.guards.note_read(args[0])
            return function(*args, **kwargs)
        if function is Tensor.item and len(args) == 1 and (number := self.number_in(args[0])) is not None:
            return number
        if function is Tensor.numpy and self.recording.outlives_python and type(args[0].raw_value) is Value:
            return P.detach(args[0])  # as in Paddle, the tensor stands in for the array that Python will never get
        if purity.is_library(function):
            if function.__name__ == "__setattr__" and len(args) == 3 and self._repeats_attribute(function, *args):
                return None
            return self._call_library(function, args, kwargs)
        if function is dataclasses.fields and len(args) == 1 and dataclasses.is_dataclass(args[0]):
            self.attribute(args[0] if isinstance(args[0], type) else type(args[0]), "__dataclass_fields__")
            return function(*args, **kwargs)
        if function.__name__ == "__init__" and args and dataclass_init.can_relay(function, args[0]):
            return self._call_dataclass_init(function, args[0], args[1:], kwargs)
        if is_block(function.__code__):
            return function(*args, **kwargs)
        if getattr(function, NOT_CONVERTED, False) and not self.recording.outlives_python:
            return self._call_excluded(function, args, kwargs)
        return self._call_converted(function, args, kwargs)

    def _call_dataclass_init(
        self, init: types.FunctionType, made: object, args: Sequence[object], kwargs: dict[str, object]
    ) -> None:
        def post_init(*init_only: object) -> None:
            self.call(self.attribute(made, "__post_init__"), *init_only)

        self.guards.watch_code(init)
        dataclass_init.run_relayed(init, args, kwargs, functools.partial(self.set_attribute, made), post_init)

    def _call_excluded(self, function: types.FunctionType, args: Any, kwargs: Any) -> Any:
        """One marked `not_to_static` keeps its control flow in Python. If that needs no tensor, it can be guarded."""
        if not (self.recording.can_restart and self.may_put_off()):
            return self._call_unconverted(function, args, kwargs)
        self.python_decides += 1
        try:
            return self._call_converted(function, args, kwargs)
        finally:
            self.python_decides -= 1

    def _call_converted(self, function: types.FunctionType, args: Any, kwargs: Any) -> Any:
        conversion = conversion_of(function) if purity.is_worth_converting(function, ignored_modules) else None
        if conversion is None:
            return self._call_unconverted(function, args, kwargs)
        if function in self.guards or not is_defined_in_converted_code(function.__code__):
            self._watch_function(function)
        for name in conversion.global_names:
            self.guards.watch_global(function, name)
        self.has_seen_writes |= conversion.writes_in_place
        result = conversion.bound_to(function, self)(*args, **kwargs)
        if function.__code__.co_flags & inspect.CO_GENERATOR:
            self.generators.add(result)
        self.guards.unread.expose(result)  # the caller may be the library, or a built-in function
        return result

    def _watch_function(self, function: types.FunctionType) -> None:
        guards = self.guards
        for name, cell in cells_of(function).items():
            guards.note_read(VariableSlot(name, cell).get())
        if guards.is_new("function", id(function)):
            variable = guards.variable(function)
            guards.watch_code(function)
            for number, (name, cell) in enumerate(cells_of(function).items()):
                guards.watch(cell, f"{variable}.__closure__[{number}]", name)
                if (value := VariableSlot(name, cell).get()) is not Absence.UNDEFINED and guards.is_new(
                    "cell", id(cell)
                ):
                    guards.watch(value, f"{guards.variable(cell)}.cell_contents", name)

    def _call_library(self, function: Any, args: Any, kwargs: Any) -> Any:
        self.guards.watch_library_code(function)
        if not only_passes_arguments_on(function):
            self.guards.unread.expose(*args, *kwargs.values())
        is_method = bool(args) and "." in function.__qualname__ and not isinstance(args[0], Tensor | type)
        if not purity.is_pure_library(function):
            self.unseen(f"calls {function.__qualname__}")
        elif is_method and hasattr(type(args[0]), "_fingerprint") and function.__name__ != "__init__":
            self.recording.observe(args[0])
        elif is_method and args[0] in self.guards and _is_library_state(args[0]):
            if getattr(type(args[0]), "_reports_its_effects", False):
                self.guards.pin(args[0])
            else:
                self.unseen(f"calls {function.__qualname__}")
        if not accepts_sequences(function):
            for argument in (*args, *kwargs.values()):
                self._as_real_list(argument)
        if not is_method:  # a method, such as a layer's call, may only pass its arguments on to converted code
            for argument in (*args, *kwargs.values()):
                self.converted_by_library(argument)
        return function(*args, **kwargs)

    def _construct(self, kind: Any, args: Any, kwargs: Any) -> Any:
        self.guards.watch_class(kind)
        if is_users(class_attribute(kind, "__del__")):
            self.unseen(f"makes a {kind.__name__}, which has a __del__")
        if purity.is_library(kind):
            made = self._call_library(kind, args, kwargs)
        elif _only_stores_arguments(kind):
            if pytree.is_named_tuple_type(kind) or dataclasses.is_dataclass(kind):
                self.guards.watch_code(kind.__new__ if issubclass(kind, tuple) else kind.__init__)
            self.guards.unread.expose(*args, *kwargs.values())
            made = kind(*args, **kwargs)
        elif _is_made_by_init(kind):
            made = kind.__new__(kind, *args) if issubclass(kind, BaseException) else kind.__new__(kind)
            self.note_creation(made)
            self.call(self.attribute(kind, "__init__"), made, *args, **kwargs)
        else:
            made = self._call_unconverted(kind, args, kwargs)
        self.note_creation(made)
        return made

    def _call_builtin_method(self, method: Any, args: Any, kwargs: Any) -> Any:
        owner, name = method.__self__, method.__name__
        if name == "get" and args and owner in self.guards.unread:
            self.guards.unread.read(owner, args[0])
        else:
            self.guards.unread.expose(owner, *args, *kwargs.values())
        if sequence_in(owner) is not None and name in ("append", "extend") and len(args) == 1:
            return arrays.extend(owner, args if name == "append" else self.iterated(args[0]))
        if name in list_edits.METHODS and self._edits_sequence(owner) and not kwargs:
            return list_edits.METHODS[name](owner, *args)
        self._as_real_list(owner)
        if name in ("__init__", "__init_subclass__") and not args and not kwargs:
            return method()
        if name == "__getattribute__" and method.__objclass__ in (object, dict) and len(args) == 1:
            return self.stored_attribute(owner, args[0])
        is_store = name == "__setattr__" and len(args) == 2
        if is_store and self._repeats_attribute(method.__objclass__.__setattr__, owner, *args):
            return None
        is_known = purity.is_pure_method(owner, name) or name in purity.MUTATORS
        if not is_known or name in ("__getattribute__", "__next__"):
            return self._call_unconverted(method, args, kwargs)
        if name in purity.MUTATORS and not isinstance(owner, str | bytes):
            self._writes(owner, f"calls {name}() on")
            args = self.stored_in(owner, args)
        if name in ("format", "format_map") and isinstance(owner, str):
            self.formatted_by(owner, [*args, *kwargs.values()])
        if name in ("get", "pop", "setdefault") and args:
            self.compared(args[0])
        if name in purity.STORES or name.startswith("__"):
            return method(*args, **kwargs)
        return self._call_pure(method, args, kwargs, looks_at_items=name not in ("extend", "update"))

    def _call_unconverted(self, function: Any, args: Any, kwargs: Any) -> Any:
        self.guards.unread.expose(function, *args, *kwargs.values())
        is_listed = isinstance(function, types.BuiltinFunctionType | types.FunctionType | type)
        if is_listed and (function in purity.SEE_ONLY_TYPES):
            return function(*args, **kwargs)
        if purity.is_pure(function, kwargs):
            only_iterates = is_listed and function in purity.SEE_ONLY_CONTAINERS
            return self._call_pure(function, args, kwargs, looks_at_items=not only_iterates)
        is_output = function is print or function is warnings.warn or purity.module_of(function) == "logging"
        if is_output and self.recording.outlives_python:  # it happens now, and shows tensors by their types
            with self.recording.reported():
                return call_as_user(function, args, kwargs)
        self.unseen(f"calls {getattr(function, '__qualname__', type(function).__name__)}")
        if isinstance(function, types.FunctionType) and purity.is_worth_converting(function, set()):
            return self._call_unseen_code(function, args, kwargs)
        args, kwargs = [*map(self.concrete, args)], {key: self.concrete(item) for key, item in kwargs.items()}
        return call_as_user(function, args, kwargs) if is_output else function(*args, **kwargs)

    def _call_unseen_code(self, function: types.FunctionType, args: Any, kwargs: Any) -> Any:
        """The user's own code gets real numbers where a guard can give them. The rest keep it in one graph."""
        args, kwargs = without_placeholders((args, kwargs), self.is_outside, self._as_real_list, only_decidable=True)
        self.escaped += [*args, *kwargs.values()]
        before, self.recording.shows_plain_sizes = self.recording.shows_plain_sizes, True
        try:
            return function(*args, **kwargs)
        finally:
            self.recording.shows_plain_sizes = before

    def _call_pure(self, function: Any, args: Any, kwargs: Any, *, looks_at_items: bool) -> Any:
        def prepared(argument: Any) -> Any:
            is_iterable = hasattr(type(argument), "__iter__")
            if callable(argument) and not isinstance(argument, type | int) and not is_iterable:
                return self.callback(argument)
            if looks_at_items and hasattr(type(argument), "__next__"):
                return map(self._compared_key if _is_mapping_type(function) else self.compared, self.iterated(argument))
            if looks_at_items:
                return self.compared(argument)
            return self.iterated(argument) if is_iterable or hasattr(type(argument), "__getitem__") else argument

        return function(*map(prepared, args), **{key: prepared(item) for key, item in kwargs.items()})

    def _compared_key(self, pair: Any) -> Any:
        self.compared(pair[0] if type(pair) in pytree.SEQUENCES and pair else pair)
        return pair


def _is_mapping_type(function: object) -> bool:
    return isinstance(function, type) and issubclass(function, dict)


def _is_library_state(owner: Any) -> bool:
    """Whether it is one of the library's objects that keep state and have no fingerprint."""
    return not hasattr(type(owner), "_fingerprint") and any(map(purity.is_library, type(owner).__mro__[:-1]))


def _only_stores_arguments(kind: Any) -> bool:
    if pytree.is_named_tuple_type(kind) or issubclass(kind, enum.Enum):
        return True
    if issubclass(kind, BaseException):
        return not is_users(kind.__init__) and not is_users(kind.__new__)
    return dataclass_init.is_plain_dataclass(kind) or (
        kind.__init__ is object.__init__ and kind.__new__ is object.__new__
    )


def _is_made_by_init(kind: Any) -> bool:
    """Whether `__init__` is the only Python code that making an instance runs."""
    has_own_steps = type(kind).__call__ is not type.__call__ or isinstance(kind.__new__, types.FunctionType)
    return isinstance(kind.__init__, types.FunctionType) and not has_own_steps
