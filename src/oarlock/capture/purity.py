"""What is known about functions that are not converted. Anything not named here is assumed to have effects."""

from __future__ import annotations

import builtins
import collections
import datetime
import decimal
import functools
import operator
import re
import sys
import threading
import types
import typing
from collections.abc import Mapping
from typing import Any

import numpy as np

from oarlock.core.traits import reports_its_effects
from oarlock.ir.location import PACKAGE_FOLDER


def _names(*lines: str) -> frozenset[str]:
    return frozenset(name for line in lines for name in line.split())


_PURE_MODULES = frozenset(
    {"math", "cmath", "operator", "_operator", "itertools", "_functools", "bisect", "_bisect", "typing"}
)
_CONVERTED_STANDARD_MODULES = frozenset({"contextlib", "_collections_abc", "collections"})
_IMPURE_NUMPY = (
    "numpy.random",
    "numpy.testing",
    *("numpy.lib._npyio_impl", "numpy._core.arrayprint", "numpy._core._ufunc_config"),
    *("numpy.lib.npyio", "numpy.core.arrayprint", "numpy.core._ufunc_config"),  # the same three in NumPy 1
)
_IMPURE_OPERATORS = _names(
    "call iadd iand iconcat ifloordiv ilshift imatmul imod imul ior ipow irshift isub itruediv ixor",
)
_NUMPY_WRITERS = _names(
    "put putmask place copyto fill_diagonal put_along_axis load loadtxt genfromtxt fromfile save savez",
    "savez_compressed savetxt memmap seterr set_printoptions at",
    "recfromcsv recfromtxt seterrobj set_string_function",  # NumPy 1 only
)

SEE_ONLY_TYPES = frozenset(
    {
        isinstance,
        issubclass,
        callable,
        slice,
        super,
        functools.partial,
        functools.wraps,
        functools.update_wrapper,
        object,
    }
)
"""They do not look inside their arguments."""
SEE_ONLY_CONTAINERS = frozenset({list, tuple, zip, enumerate, reversed, iter, next, map, filter, collections.deque})
"""They iterate over their arguments, but do not look at the items."""
_PURE_BUILTIN_NAMES = _names(
    "abs all any ascii bin bool bytes chr complex dict divmod float format frozenset hash hex int len max min oct",
    "ord pow range repr round set sorted str sum type",
)
_PURE_BUILTINS = {getattr(builtins, name) for name in _PURE_BUILTIN_NAMES}
_PURE_BUILTINS |= SEE_ONLY_CONTAINERS | {collections.OrderedDict, collections.defaultdict, types.SimpleNamespace}
MUTATORS = _names(
    "append appendleft extend extendleft insert pop popleft popitem remove clear sort reverse rotate update",
    "setdefault add discard move_to_end difference_update intersection_update symmetric_difference_update fill",
    "put resize partition itemset setflags byteswap __setitem__ __delitem__ __iadd__ __setattr__ __delattr__",
    "__init__",
)
STORES = _names(
    "append appendleft insert pop popleft popitem clear reverse copy items keys values get setdefault",
)
"""Methods that do not look at the container's items, nor at what they are given."""
DATA = (
    list,
    tuple,
    dict,
    set,
    frozenset,
    collections.deque,
    str,
    bytes,
    int,
    float,
    complex,
    range,
    slice,
    np.ndarray,
    np.generic,
    np.dtype,
)
IMMUTABLE = (
    *(int, float, complex, str, bytes, decimal.Decimal, datetime.date, datetime.time, datetime.timedelta),
    *(datetime.tzinfo, re.Pattern, property, staticmethod, classmethod, types.UnionType, types.CodeType),
)
"""The same object is the same value."""
_ATTRIBUTE_HOLDERS = (
    object,
    types.SimpleNamespace,
    types.FunctionType,
    types.CellType,
    threading.local,
    typing.Generic,
)
_IMMUTABLE_TYPE, _HEAP_TYPE = 1 << 8, 1 << 9
"""Flags of a class. Those written in C have the first, and those written in Python the second."""
_NDARRAY_IO = frozenset({"tofile", "dump"})


def module_of(function: Any) -> str:
    module = getattr(function, "__module__", None)
    return module if isinstance(module, str) else type(function).__module__


def is_library(item: Any) -> bool:
    if isinstance(item, types.FunctionType):  # by its file, since `functools.wraps` copies the module's name
        return item.__code__.co_filename.startswith(PACKAGE_FOLDER)
    return module_of(item).startswith("oarlock.")


def is_pure_library(item: Any) -> bool:
    """Whether it belongs to a part of oarlock that reports its own effects and reads."""
    module = item.__globals__["__name__"] if isinstance(item, types.FunctionType) else module_of(item)
    return reports_its_effects(module)


def is_pure(function: Any, keywords: Any = ()) -> bool:
    """Whether its result follows from its arguments, which it leaves alone."""
    if isinstance(function, types.BuiltinFunctionType | type) and function in _PURE_BUILTINS:
        return True
    if isinstance(function, operator.attrgetter | operator.methodcaller):
        return False
    module, name = module_of(function), getattr(function, "__name__", "")
    if module == "_operator" and name in _IMPURE_OPERATORS:
        return False
    if isinstance(function, np.ufunc):  # one made by `frompyfunc` calls Python, and takes only objects
        return "out" not in keywords and not all("O" in signature for signature in function.types)
    if module.partition(".")[0] in ("numpy", "ml_dtypes") and not _is_top_level(function, module, name):
        return False  # an object such as a `vectorize`, or a method of one, which may hold anything
    if module.partition(".")[0] in ("numpy", "ml_dtypes"):
        return not module.startswith(_IMPURE_NUMPY) and name not in _NUMPY_WRITERS and "out" not in keywords
    return (module in _PURE_MODULES and not name.startswith(("set", "del", "insort"))) or (module, name) == (
        "copy",
        "copy",
    )


def _is_top_level(function: Any, module: str, name: str) -> bool:
    return any(getattr(sys.modules.get(home), name, None) is function for home in (module, "numpy"))


def is_pure_method(owner: Any, name: str) -> bool:
    """For a method written in C, of an owner that is not a module."""
    if isinstance(owner, np.ufunc):
        return name not in _NUMPY_WRITERS
    kind = owner if isinstance(owner, type) else type(owner)
    return (
        (issubclass(kind, DATA) or kind.__module__ == "builtins")
        and name not in _NDARRAY_IO
        and not hasattr(kind, "send")
    )


def is_plain_object(item: Any) -> bool:
    """Whether its attributes are all there is to it."""
    return _adds_only_attributes(item, (object,))


def is_plain_mapping(item: Any) -> bool:
    """Whether it is of a subclass of dict, and its items and attributes are all there is to it."""
    return isinstance(item, dict) and _adds_only_attributes(item, (object, dict, collections.OrderedDict))


def _adds_only_attributes(item: Any, bases: tuple[type, ...]) -> bool:
    kinds = [kind for kind in type(item).__mro__ if kind not in bases]
    is_python = all(kind.__flags__ & _HEAP_TYPE and not vars(kind).get("__slots__") for kind in kinds)
    return hasattr(item, "__dict__") and is_python and not any(map(is_library, kinds))


def is_library_value(item: Any) -> bool:
    """Whether it is one of the library's small objects, such as a place or an initializer, that report nothing."""
    kind = type(item)
    is_ours = any(map(is_library, kind.__mro__[:-1])) and hasattr(item, "__dict__")
    return is_ours and not hasattr(kind, "_reports_its_effects") and not hasattr(kind, "_inlined")


def is_fixed_module(item: Any) -> bool:
    """Whether it is a module whose attributes nobody sets."""
    top = item.__name__.partition(".")[0] if isinstance(item, types.ModuleType) else None
    return top in ("oarlock", "paddle", "numpy", "math")


def is_transparent(item: Any) -> bool:
    """Whether all its state is in attributes, so that only Python code, which conversion sees, can depend on it."""
    return all(kind in _ATTRIBUTE_HOLDERS or not kind.__flags__ & _IMMUTABLE_TYPE for kind in type(item).__mro__)


def is_worth_converting(function: types.FunctionType, ignored_modules: set[str]) -> bool:
    """Most of the standard library exists for its effects, so converting it would only take time."""
    module = function.__globals__.get("__name__") or ""
    top = module.partition(".")[0]
    if any(module == ignored or module.startswith(ignored + ".") for ignored in ignored_modules):
        return False
    if is_standard(function.__code__, function.__globals__):
        return top in _CONVERTED_STANDARD_MODULES
    return top not in ("numpy", "scipy", "tqdm")


def is_standard(code: types.CodeType, namespace: Mapping[str, Any]) -> bool:
    top = (namespace.get("__name__") or "").partition(".")[0]
    return top in sys.stdlib_module_names and code.co_filename.startswith((_STANDARD_FOLDER, "<frozen"))


def is_users_code(code: types.CodeType, namespace: Mapping[str, Any]) -> bool:
    """Whether it is neither the library's, nor NumPy's, nor Python's own."""
    if code.co_filename.startswith(PACKAGE_FOLDER) or is_standard(code, namespace):
        return False
    return not (namespace.get("__name__") or "").startswith(("oarlock.", "numpy.", "ml_dtypes.", "namedtuple_"))


def runs_users_code(member: object) -> bool:
    """Whether calling it, or reading it as a class's member, runs the user's Python."""
    if isinstance(member, types.FunctionType):
        return is_users_code(member.__code__, member.__globals__)
    if isinstance(member, property):
        return runs_users_code(member.fget)
    if isinstance(member, functools.partial):
        return runs_users_code(member.func)
    if isinstance(member, types.MethodType | staticmethod | classmethod):
        return runs_users_code(member.__func__)
    methods = (getattr(type(member), name, None) for name in ("__get__", "__call__"))
    return any(isinstance(method, types.FunctionType) and runs_users_code(method) for method in methods)


def can_change(kind: type) -> bool:
    """Whether Python lets a class's attributes be set."""
    return not kind.__flags__ & _IMMUTABLE_TYPE


_STANDARD_FOLDER = functools.__file__.removesuffix("functools.py")
