"""Notices that a class, or one of the library's modules, has been assigned to since a recording."""

from __future__ import annotations

import ctypes
import functools
import importlib
import operator
import sys
from collections.abc import Callable, Iterable, Sequence
from types import ModuleType
from typing import NamedTuple

from oarlock.capture import purity
from oarlock.core.modules import namespace_of

_ABSENT = object()
_VERSION_OFFSET = object.__basicsize__ + 46 * ctypes.sizeof(ctypes.c_void_p)
"""Of `tp_version_tag`, which Python resets when a class or a base changes. No hook reports that: a metaclass
would, but it would conflict with those of users' layers."""
_value = operator.attrgetter("value")


def _tag(kind: type) -> ctypes.c_uint:
    return ctypes.c_uint.from_address(id(kind) + _VERSION_OFFSET)


def version_of(kind: type) -> object:
    """Equal only for as long as the class and its bases stay as they are."""
    hasattr(kind, "__init__")  # a lookup gives it a tag, unless Python has run out of them
    return _tag(kind).value or object()


def per_class_version(question: Callable[[type], bool]) -> Callable[[type], bool]:
    """Remember the answer for each class until it changes."""
    cached = functools.lru_cache(maxsize=1024)(lambda kind, _: question(kind))
    return lambda kind: cached(kind, version_of(kind))


def _behaviour(kind: type) -> dict[tuple[int, str], object]:
    """The members that may be used without a hook. The rest is data, which is guarded where it is read."""
    ours = {name for base in kind.__mro__ if purity.is_library(base) for name in vars(base) if name[:2] != "__"}
    return {
        (id(base), name): member
        for base in kind.__mro__[:-1]
        for name, member in vars(base).items()
        if name in ours or callable(member) or hasattr(type(member), "__get__")
    }


def _identities(members: dict[tuple[int, str], object]) -> dict[tuple[int, str], int]:
    return {key: id(member) for key, member in members.items()}


class ClassGuard:
    """Checks that classes have the methods, operators and descriptors that they had."""

    def __init__(self, kinds: Iterable[type]) -> None:
        self._kinds = list(kinds)
        self._tags = list(map(_tag, self._kinds))
        self._versions = list(map(version_of, self._kinds))
        self._members = list(map(_behaviour, self._kinds))

    def holds(self) -> bool:
        return [*map(_value, self._tags)] == self._versions or self._only_data_changed()

    def _only_data_changed(self) -> bool:
        for number, kind in enumerate(self._kinds):
            if (version := version_of(kind)) != self._versions[number]:
                if _identities(_behaviour(kind)) != _identities(self._members[number]):
                    return False
                self._versions[number] = version
        return True


# Modules

_MACHINERY = ("capture", "comm", "compiler", "core", "ir")
"""No part of the API. Python reads the attributes of a plain module faster, so these stay plain."""


class _Loan(NamedTuple):
    contents: dict[str, object]
    holders: int
    """The dictionary's reference count before it was lent."""


_originals: dict[tuple[int, str], object] = {}
_replacements: dict[tuple[int, str], object] = {}
_replaced: dict[tuple[int, str], int] = {}
_lent: dict[ModuleType, _Loan] = {}
"""The modules whose `__dict__` someone has asked for, and may write into."""
_watched: set[str] = set()
_found_at_first: list[object] = []


def is_api_module(name: str) -> bool:
    top, _, rest = name.partition(".")
    return top == "oarlock" and rest.partition(".")[0] not in _MACHINERY


def _note(module: ModuleType, name: str, old: object, value: object) -> None:
    key = id(module), name
    if old is _ABSENT and isinstance(value, ModuleType) and key not in _originals:  # an import
        return
    if value is _originals.setdefault(key, old):
        _replaced.pop(key, None)
        _replacements.pop(key, None)
    else:
        _replaced[key], _replacements[key] = id(value), value


def _holders(module: ModuleType) -> int:
    return sys.getrefcount(namespace_of(module))


def _note_writes(module: ModuleType, loan: _Loan) -> None:
    """Compare a lent dictionary with what it held, and do so again only if someone may still have it."""
    is_returned, now, before = _holders(module) <= loan.holders, namespace_of(module).copy(), loan.contents
    if len(now) != len(before) or not all(map(operator.is_, now.values(), before.values())):
        for name in now.keys() | before.keys():
            if (old := before.get(name, _ABSENT)) is not (value := now.get(name, _ABSENT)):
                _note(module, name, old, value)
    if is_returned:
        _lent.pop(module, None)
    else:
        _lent[module] = loan._replace(contents=now)


def replacements() -> dict[tuple[int, str], int]:
    """The id of each module attribute that is not the original. Undoing a patch makes earlier replays valid again."""
    if _lent:
        for module, loan in list(_lent.items()):
            _note_writes(module, loan)
    return _replaced


class _WatchedModule(ModuleType):
    @property
    def __dict__(self) -> dict[str, object]:  # type: ignore[override]
        if self not in _lent:
            _lent[self] = _Loan(namespace_of(self).copy(), _holders(self))
        return namespace_of(self)

    def __setattr__(self, name: str, value: object) -> None:
        replacements()
        _note(self, name, namespace_of(self).get(name, _ABSENT), value)
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        replacements()
        _note(self, name, namespace_of(self).get(name, _ABSENT), _ABSENT)
        super().__delattr__(name)

    def __reduce__(self) -> tuple[object, ...]:
        """Picklers that take modules know them by their exact type."""
        return importlib.import_module, (self.__name__,)


def _watched_kind(kind: type[ModuleType]) -> type[ModuleType]:
    return _WatchedModule if kind is ModuleType else type(kind.__name__, (_WatchedModule, kind), {})


def watch_modules() -> None:
    """From now on, the API's modules that are loaded report assignments."""
    if sys.modules.keys() <= _watched:
        return
    for name, module in list(sys.modules.items()):
        is_new = name not in _watched and is_api_module(name) and isinstance(module, ModuleType)
        if is_new and not isinstance(module, _WatchedModule) and is_api_module(module.__name__):
            _found_at_first.extend(filter(purity.runs_users_code, list(vars(module).values())))
            module.__class__ = _watched_kind(type(module))
        _watched.add(name)


def module_patches() -> Sequence[object]:
    """What the user has put in the API's modules."""
    replacements()
    return [*_found_at_first, *_replacements.values()]
