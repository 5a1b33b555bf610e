"""Makes `import torch` give Paddle's API, for code that is written for either."""

from __future__ import annotations

import builtins
import contextlib
import importlib
import sys
import traceback
from collections.abc import Collection, Iterator, Mapping, Sequence
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import ModuleType

from oarlock.compat import layout

__all__ = ["disable_compat", "enable_compat"]

_reports_its_effects = False  # it changes what imports give


def _is_torch(name: str) -> bool:
    return _is_within(name, ["torch"])


def _is_within(name: str, packages: Collection[str]) -> bool:
    return any(f"{name}.".startswith(f"{package}.") for package in packages)


def _overrides(suffix: str) -> dict[str, object]:
    """What `torch` + `suffix` has in place of Paddle's names. As in Paddle, `compat` serves only below the top."""
    if not suffix:
        return {"relu": importlib.import_module("paddle.nn.functional").relu}
    if not layout.exists(f"paddle.compat{suffix}"):
        return {}
    module = importlib.import_module(f"paddle.compat{suffix}")
    return {name: getattr(module, name) for name in module.__all__}


class _TorchFinder(Loader):
    """Answers for `torch` and everything below it."""

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        if _is_torch(name) and layout.exists("paddle" + name.removeprefix("torch")):
            return ModuleSpec(name, self, is_package=True)
        return None

    def exec_module(self, module: ModuleType) -> None:
        suffix = module.__name__.removeprefix("torch")
        source = importlib.import_module(f"paddle{suffix}")

        def __getattr__(name: str) -> object:
            found = getattr(source, name)
            if isinstance(found, ModuleType) and layout.exists(f"paddle{suffix}.{name}"):
                with _alias.switched(True):
                    return importlib.import_module(f"torch{suffix}.{name}")
            return found

        vars(module).update(_overrides(suffix), __getattr__=__getattr__)


class _Alias:
    """Which code gets Paddle's API. There is one `sys.modules`, so the other meaning's modules wait outside it."""

    def __init__(self) -> None:
        self.is_everywhere = False
        self.scope: set[str] = set()
        self.blocked: set[str] = set()
        self._finder, self._plain_import, self._is_hooked = _TorchFinder(), builtins.__import__, False
        self._waiting: dict[str, ModuleType] = {}

    @contextlib.contextmanager
    def switched(self, is_on: bool) -> Iterator[None]:
        was_on = self._finder in sys.meta_path
        self._switch(is_on)
        try:
            yield
        finally:
            self._switch(was_on)

    def _switch(self, is_on: bool) -> None:
        if is_on != (self._finder in sys.meta_path):
            leaving = {name: sys.modules.pop(name) for name in list(sys.modules) if _is_torch(name)}
            sys.modules.update(self._waiting)
            self._waiting = leaving
            if is_on:
                sys.meta_path.insert(0, self._finder)
            else:
                sys.meta_path.remove(self._finder)

    def apply(self) -> None:
        """Only exceptions need a look at each import statement."""
        self._switch(self.is_everywhere)
        has_exceptions = bool(self.scope or self.blocked)
        if has_exceptions and not self._is_hooked:
            self._plain_import, builtins.__import__, self._is_hooked = builtins.__import__, self._import, True
        elif not has_exceptions and builtins.__import__ == self._import:  # a later hook would still call this one
            builtins.__import__, self._is_hooked = self._plain_import, False

    def _suits_caller(self) -> bool:
        """The nearest caller that is named decides. PyTorch's own modules need PyTorch."""
        for frame, _ in traceback.walk_stack(sys._getframe()):
            name = str(frame.f_globals.get("__name__"))
            if _is_within(name, [*self.blocked, "torch"]):
                return False
            if _is_within(name, self.scope):
                return True
        return self.is_everywhere

    def _import(
        self,
        name: str,
        globals: Mapping[str, object] | None = None,
        locals: Mapping[str, object] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        if not _is_torch(str((globals or {}).get("__package__")) if level else name):
            return self._plain_import(name, globals, locals, fromlist, level)
        with self.switched(self._suits_caller()):
            return self._plain_import(name, globals, locals, fromlist, level)


_alias = _Alias()


def _names(packages: str | Collection[str] | None) -> set[str]:
    return {packages} if isinstance(packages, str) else set(packages or ())


def enable_compat(
    *,
    scope: str | Collection[str] | None = None,
    blocked_modules: str | Collection[str] | None = None,
    backend: str = "torch",
    silent: bool = False,
) -> None:
    """From now on `import torch` gives Paddle's API: in the packages of `scope` or else everywhere, but not in those
    of `blocked_modules`. Each call adds to the earlier ones.
    """
    if backend != "torch":
        raise ValueError(f"the backend must be 'torch', not {backend!r}")
    _alias.is_everywhere |= scope is None
    _alias.scope |= _names(scope)
    _alias.blocked |= _names(blocked_modules)
    _alias.apply()


def disable_compat() -> None:
    """Let `import torch` give PyTorch again."""
    _alias.is_everywhere, _alias.scope, _alias.blocked = False, set(), set()
    _alias.apply()
