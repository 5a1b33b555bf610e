"""Small conveniences that Paddle projects take from `paddle.utils`."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import Any

from oarlock.core.errors import warn
from oarlock.core.tensor import Tensor
from oarlock.version import full_version

__all__ = ["deprecated", "require_version", "run_check"]


def deprecated(update_to: str = "", since: str = "", reason: str = "", level: int = 0) -> Callable[[Any], Any]:
    """Mark a function as deprecated: in its docstring (level 0), by a warning (1), or by an error (2)."""
    if level not in (0, 1, 2):
        raise ValueError(f"level must be 0, 1 or 2, not {level!r}")

    def mark(function: Callable[..., Any]) -> Callable[..., Any]:
        message = f"{function.__module__}.{function.__name__} is deprecated"
        message += "".join(
            text.format(value)
            for text, value in ((" since {}", since), ("; use {} instead", update_to), (": {}", reason))
            if value
        )

        @functools.wraps(function)
        def call(*args: object, **kwargs: object) -> object:
            if level == 2:
                raise RuntimeError(message)
            if level == 1:
                warn(message, DeprecationWarning)
            return function(*args, **kwargs)

        call.__doc__ = f"{message}.\n\n{function.__doc__ or ''}".strip()
        return call

    return mark


def _release(version: str) -> list[int]:
    if not isinstance(version, str):
        raise TypeError(f"a version is a string, not {type(version).__name__}")
    if not re.fullmatch(r"\d+(\.\d+){0,3}", version):
        raise ValueError(f"{version!r} is not a version such as '2.6.0'")
    return [*map(int, version.split(".")), 0, 0, 0][:4]


def require_version(min_version: str, max_version: str | None = None) -> None:
    """Raise unless the API level lies between these versions."""
    level = _release(full_version)
    if level < _release(min_version) or (max_version is not None and level > _release(max_version)):
        wanted = f"{min_version} to {max_version}" if max_version else f"{min_version} or later"
        raise RuntimeError(f"Paddle {wanted} is required, but oarlock has the API of {full_version}")


def run_check() -> None:
    """Compile and differentiate a small function, to show that the installation works."""
    from oarlock.core.conversion import as_tensor
    from oarlock.jit import to_static

    x = as_tensor([[1.0, 2.0], [3.0, 4.0]])
    x.stop_gradient = False
    to_static(_square, full_graph=True)(x).backward()
    if x.grad.tolist() != [[7.0, 11.0], [9.0, 13.0]]:
        raise RuntimeError(f"compiled code gave a wrong gradient: {x.grad.tolist()}")
    print("oarlock works on this CPU.")


def _square(x: Tensor) -> Tensor:
    return x @ x
