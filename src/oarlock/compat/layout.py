"""Gives each of Paddle's module paths a module, by the table in `layout_table`."""

from __future__ import annotations

import contextlib
import functools
import importlib
import importlib.util
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib.abc import Loader
from importlib.machinery import ModuleSpec, PathFinder
from types import CodeType, ModuleType

from oarlock.compat import layout_table
from oarlock.core.modules import namespace_of
from oarlock.ir.location import PACKAGE_FOLDER
from oarlock.support.missing import missing_name


def _as_ours(name: str) -> str:
    return "oarlock" + name.removeprefix("paddle")


def _as_paddle(name: str) -> str:
    return "paddle" + name.removeprefix("oarlock")


def _read_table() -> tuple[dict[str, str], dict[str, list[str]]]:
    renamed = {f"paddle.{path}": ours for path, ours in layout_table.RENAMED.items()}
    sources = {f"paddle.{path}".rstrip("."): modules for path, modules in layout_table.SOURCES.items()}
    for package, parts in layout_table.PARTS.items():
        home = renamed.get(f"paddle.{package}", f"oarlock.{package}")
        for part in parts.split():
            while part:
                path = f"paddle.{package}.{part}"
                sources[path] = list(dict.fromkeys([*sources.get(path, []), home]))
                part = part.rpartition(".")[0]
    for path in [*renamed, *sources]:
        while path := path.rpartition(".")[0]:
            sources.setdefault(path, [])
    return renamed, sources


def _by_package(names: Iterable[str]) -> dict[str, set[str]]:
    children: dict[str, set[str]] = {}
    for name in names:
        children.setdefault(name.rpartition(".")[0], set()).add(name)
    return children


_RENAMED, _SOURCES = _read_table()
_CHILDREN = _by_package([*_SOURCES, *_RENAMED])
_waiting: dict[str, Callable[[ModuleType], None]] = {}
"""What to do with each of these packages of ours once it is imported."""
_own_getattr: dict[str, Callable[[str], object] | None] = {}
"""Each extended module's `__getattr__`, as it defined it."""


@functools.cache
def _we_have(name: str) -> bool:
    """Whether a module of ours exists. Unlike `find_spec`, it imports no package to find out."""
    path = os.path.join(PACKAGE_FOLDER, *name.split(".")[1:])
    return os.path.isfile(f"{path}.py") or os.path.isfile(os.path.join(path, "__init__.py"))


def target_of(name: str) -> str | None:
    """The name of our module that is one of Paddle's. None if it is absent, or only a view of others."""
    if name in _RENAMED:
        return _RENAMED[name]
    return _as_ours(name) if _we_have(_as_ours(name)) else None


def exists(name: str) -> bool:
    return name in _SOURCES or target_of(name) is not None


def module_for(name: str) -> ModuleType:
    """The module that stands for one of Paddle's."""
    if target := target_of(name):
        return importlib.import_module(target)
    return _view(name)


@functools.cache
def _view(name: str) -> ModuleType:
    view = importlib.util.module_from_spec(ModuleSpec(name, None, is_package=True))
    _extend(view, name)
    return view


def _own_attribute(module: ModuleType, name: str) -> object:
    """A module's attribute, leaving out what the table adds, so that rows may name each other."""
    if name in namespace_of(module):
        return namespace_of(module)[name]
    getter = _own_getattr.get(module.__name__, namespace_of(module).get("__getattr__"))
    if getter is None:
        raise missing_name(module.__name__, name)
    return getter(name)


def _offered(path: str) -> list[str]:
    modules = map(importlib.import_module, _SOURCES[path])
    names = {name for module in modules for name in vars(module).get("__all__") or dir(module)}
    return sorted(name for name in names if not name.startswith("_"))


def _extend(module: ModuleType, path: str) -> None:
    """Let a module answer for the submodules and the names that the table gives `path`."""
    if module.__name__ in _own_getattr:
        return
    _own_getattr[module.__name__] = vars(module).get("__getattr__")
    is_view = module.__name__ == path

    def __getattr__(name: str) -> object:
        if name == "__all__" and is_view:
            return _offered(path)
        try:
            return _own_attribute(module, name)
        except AttributeError:
            if name.startswith("__"):  # a source's own facts, such as `__file__`
                raise
            for source in _SOURCES[path]:
                with contextlib.suppress(AttributeError):
                    found = _own_attribute(importlib.import_module(source), name)
                    if not (isinstance(found, ModuleType) and exists(f"{path}.{name}")):
                        return found
            if exists(f"{path}.{name}"):
                return module_for(f"{path}.{name}")
            raise

    vars(module)["__getattr__"] = __getattr__
    if path in _CHILDREN:
        vars(module).setdefault("__path__", [])


def publish(name: str) -> None:
    """Put a module in `sys.modules` under Paddle's name, with those of its submodules that need no import.

    Importing a submodule binds its name in its package, which may have given that name to a function
    (`paddle.amp.auto_cast`). Python skips that for a module that is already there.
    """
    module_for(name)  # first, as that may import submodules
    _publish(name, _by_package([_as_paddle(ours) for ours in list(sys.modules) if ours.startswith("oarlock.")]))


def _publish(name: str, loaded: Mapping[str, set[str]]) -> None:
    module = sys.modules[name] = module_for(name)
    if name in _SOURCES:
        _extend(module, name)
    for child in {*_CHILDREN.get(name, ()), *loaded.get(name, ())}:
        if child not in sys.modules and child != "paddle.paddle":
            target = target_of(child)
            if target is None or target in sys.modules:
                _publish(child, loaded)


def when_imported(package: str, action: Callable[[ModuleType], None]) -> None:
    """Act on one of our packages that the table names: now, or when it is imported, which some programs never do."""
    if package in sys.modules:
        action(sys.modules[package])
    else:
        _waiting[package] = action


class _Extender(Loader):
    """Extends our modules as they are imported, since `paddle.nn.layer` reaches one without importing its alias."""

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        if not name.startswith("oarlock.") or _as_paddle(name) not in _SOURCES:
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is not None:
            spec.loader_state, spec.loader = spec.loader, self
        return spec

    def get_code(self, name: str) -> CodeType | None:
        """For `python -m`."""
        spec = PathFinder.find_spec(name, sys.modules[name.rpartition(".")[0]].__path__)
        return spec.loader.get_code(name)  # type: ignore[union-attr, no-any-return]

    def exec_module(self, module: ModuleType) -> None:
        spec = module.__spec__
        assert spec is not None
        module.__loader__ = spec.loader = spec.loader_state
        spec.loader_state.exec_module(module)
        _extend(module, _as_paddle(module.__name__))
        if action := _waiting.pop(module.__name__, None):
            action(module)


@functools.cache
def attach() -> None:
    """From now on, our modules and classes have the names that Paddle's have."""
    sys.meta_path.insert(0, _Extender())
    for path in _SOURCES:
        if module := sys.modules.get(_as_ours(path)):
            _extend(module, path)
    importlib.import_module("oarlock.compat.names.members")
