"""What a class lets Python do to its instances without a call that conversion sees."""

from __future__ import annotations

import enum
import types
from collections import deque
from typing import Any

import numpy as np

from oarlock.capture import patches, purity
from oarlock.capture.guards import BY_VALUE, MISSING, SINGLETONS
from oarlock.core.symbolic import Number, SymbolicInt
from oarlock.core.tensor import Tensor
from oarlock.core.tensor_shape import ElementCount

INERT = frozenset({*BY_VALUE, *SINGLETONS, float, slice, Tensor, Number, SymbolicInt, ElementCount})
MUTABLE = (list, dict, set, deque, np.ndarray, bytearray)


def class_attribute(kind: type, name: str) -> Any:
    for base in kind.__mro__:
        if name in (members := base.__dict__):
            return members[name]
    return MISSING


def is_users(member: Any) -> bool:
    """Whether a class's member is Python code that is not the library's."""
    function = getattr(member, "fget", None) or getattr(member, "__func__", member)
    return isinstance(function, types.FunctionType) and not purity.is_library(function)


def is_librarys_member(member: object) -> bool:
    """Whether a class's member is a method or a property, and not the user's."""
    return hasattr(type(member), "__get__") and not is_users(member)


def has_own_lookup(kind: type) -> bool:
    is_custom = is_users(class_attribute(kind, "__getattribute__")) or is_users(class_attribute(kind, "__getattr__"))
    return is_custom and not issubclass(kind, type | types.ModuleType)


_FIXED_MODULES = ("abc", "enum")
"""The operators of their classes read no state."""
_NOT_OPERATORS = frozenset(
    f"__{name}__"
    for names in (
        ("new", "init", "post_init", "init_subclass", "class_getitem", "call", "enter", "exit"),
        ("getattr", "setattr", "delattr", "getnewargs", "getstate", "setstate", "deepcopy", "replace"),
    )
    for name in names
)


@patches.per_class_version
def has_operators(kind: type) -> bool:
    """Whether Python could run the user's code for an instance without a call that conversion sees."""
    members = [(name, member) for base in kind.__mro__ for name, member in vars(base).items() if name.startswith("__")]
    special = {name for name, member in members if is_users(member) and purity.module_of(member) not in _FIXED_MODULES}
    generated = {"__repr__"} if issubclass(kind, tuple) else set()
    return bool(special - _NOT_OPERATORS - generated)


@patches.per_class_version
def has_conversions(kind: type) -> bool:
    names = ("__array__", "__bool__", "__float__", "__getitem__", "__index__", "__int__", "__iter__", "__len__")
    is_data = not hasattr(kind, "_fingerprint") and not issubclass(kind, dict | enum.Enum)
    return is_data and any(is_users(class_attribute(kind, name)) for name in names)
