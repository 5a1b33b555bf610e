"""Turning the tape off and on."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Generator
from typing import Any

from oarlock.core.notices import call_user
from oarlock.core.state import grad_mode, local, thread_setting

__all__ = ["enable_grad", "is_grad_enabled", "no_grad", "set_grad_enabled"]


def is_grad_enabled() -> bool:
    """Whether operations on this thread go on the tape."""
    return local.state.grad_enabled


def _in_mode(function: Callable[..., Any], enabled: bool) -> Callable[..., Any]:
    def call(*args: object, **kwargs: object) -> Any:
        with grad_mode(enabled):
            return call_user(function, *args, **kwargs)

    def generate(*args: object, **kwargs: object) -> Generator[Any, Any, Any]:
        """The mode holds while the generator runs, but not while it is suspended."""
        steps = call(*args, **kwargs)
        resume, sent = steps.send, None
        while True:
            try:
                with grad_mode(enabled):
                    item = resume(sent)
            except StopIteration as stop:
                return stop.value
            try:
                resume, sent = steps.send, (yield item)
            except BaseException as error:
                resume, sent = steps.throw, error

    return functools.wraps(function)(generate if inspect.isgeneratorfunction(function) else call)


class _GradMode(thread_setting):
    enabled: bool

    def __new__(cls, func: Any = None) -> Any:
        return super().__new__(cls) if func is None else _in_mode(func, cls.enabled)

    def __init__(self) -> None:
        super().__init__("grad_enabled", self.enabled)

    def __call__(self, func: Callable[..., Any]) -> Callable[..., Any]:
        return _in_mode(func, self.enabled)

    def clone(self) -> _GradMode:
        """Another context for the same mode."""
        return type(self)()


class no_grad(_GradMode):
    """A context or decorator within which results need no gradient."""

    enabled = False


class enable_grad(_GradMode):
    """A context or decorator that turns the tape back on inside `no_grad`."""

    enabled = True


class set_grad_enabled(thread_setting):
    """Turn the tape on or off at once. As a context or decorator, it also restores the earlier mode."""

    def __init__(self, mode: bool) -> None:
        if not isinstance(mode, bool):
            raise TypeError(f"set_grad_enabled takes a bool, not {type(mode).__name__}")
        super().__init__("grad_enabled", mode)
        self.mode, self._before = mode, local.state.grad_enabled
        local.state.grad_enabled = mode

    def __enter__(self) -> None:
        local.state.grad_enabled = self._before
        super().__enter__()

    def __call__(self, func: Callable[..., Any]) -> Callable[..., Any]:
        local.state.grad_enabled = self._before
        return _in_mode(func, self.mode)

    def clone(self) -> set_grad_enabled:
        """Another context for the same mode, which like any sets it at once."""
        return type(self)(self.mode)
