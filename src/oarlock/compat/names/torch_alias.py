"""Makes `import torch` give Paddle's API, for code that is written for either."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Collection, Sequence
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import ModuleType

from oarlock.compat import layout

__all__ = ["disable_compat", "enable_compat"]

_reports_its_effects = False  # it changes what imports give


def _is_torch(name: str) -> bool:
    return name.partition(".")[0] == "torch"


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

    def __init__(self) -> None:
        self.hidden: dict[str, ModuleType] = {}
        """The modules of the real PyTorch, if it had been imported."""

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        if _is_torch(name) and layout.exists("paddle" + name.removeprefix("torch")):
            return ModuleSpec(name, self, is_package=True)
        return None

    def exec_module(self, module: ModuleType) -> None:
        suffix = module.__name__.removeprefix("torch")
        source = importlib.import_module(f"paddle{suffix}")

        def __getattr__(name: str) -> object:
            found = getattr(source, name)
            if isinstance(found, ModuleType) and self in sys.meta_path and layout.exists(f"paddle{suffix}.{name}"):
                return importlib.import_module(f"torch{suffix}.{name}")
            return found

        vars(module).update(_overrides(suffix), __getattr__=__getattr__)


_finder = _TorchFinder()


def _forget_torch() -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in list(sys.modules) if _is_torch(name)}


def enable_compat(
    *,
    scope: str | Collection[str] | None = None,
    blocked_modules: str | Collection[str] | None = None,
    backend: str = "torch",
    silent: bool = False,
) -> None:
    """From now on, `import torch` in this process gives Paddle's API. `silent` concerns only changes of `scope`."""
    if backend != "torch":
        raise ValueError(f"the backend must be 'torch', not {backend!r}")
    if scope is not None or blocked_modules:
        raise NotImplementedError("enable_compat applies to the whole process; it takes no scope or blocked_modules")
    if _finder not in sys.meta_path:
        _finder.hidden = _forget_torch()
        sys.meta_path.insert(0, _finder)


def disable_compat() -> None:
    """Let `import torch` give PyTorch again."""
    if _finder in sys.meta_path:
        sys.meta_path.remove(_finder)
        _forget_torch()
        sys.modules.update(_finder.hidden)
