"""What each thread is doing: recording or not, with or without gradients."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import itertools
import operator
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from oarlock.core.autodiff.saving import SavingHooks
    from oarlock.core.recording import Recording

ForwardRunner = Callable[[Any, Sequence[Any], dict[str, Any]], Any]
"""Calls a layer's `forward` with these arguments and keywords."""


class ThreadState:
    __slots__ = ("autocast", "donated", "forward_runner", "grad_enabled", "quiet", "recording", "saving_hooks")
    default_forward_runner: ForwardRunner | None = None

    def __init__(self) -> None:
        self.recording: Recording | None = None
        self.grad_enabled = True
        self.autocast: Hashable = None
        """The mixed-precision policy in force. Capture guards on it; only `amp` interprets it."""
        self.donated: Any = None
        """An array that nobody else holds, which an update may overwrite."""
        self.saving_hooks: SavingHooks | None = None
        """What the tape does with the values that it saves."""
        self.forward_runner = ThreadState.default_forward_runner
        """Set while the layers that eager code calls are converted by themselves."""
        self.quiet = contextvars.Context()
        """Where NumPy does not warn about inf and NaN. Entering it is far cheaper than `np.errstate`."""
        self.quiet.run(np.seterr, all="ignore")


class _Local(threading.local):
    def __init__(self) -> None:
        self.state = ThreadState()


local = _Local()
captures: dict[Recording, ThreadState] = {}
"""The calls of converted functions that are being recorded now, each with the state of its thread."""


class _Action(functools.partial[object]):
    """A call that reading `done` makes."""

    done = property(operator.call)


_DO_AND_IGNORE_THE_REST = "{0.done!s:.0}".format
"""Does an action, takes the three arguments of an `__exit__`, and gives "", which swallows no exception."""


class _UninterruptibleExit:
    """Gives each instance an `__exit__` that runs no Python, since Ctrl-C can strike on entering any function."""

    def __get__(self, manager: thread_setting | None, owner: type | None = None) -> Callable[..., None]:
        if manager is None:  # `ExitStack` takes it from the class
            return lambda instance, *error: instance.__exit__(*error)
        restores = itertools.starmap(setattr, iter(manager._earlier.pop, None))
        return functools.partial(_DO_AND_IGNORE_THE_REST, _Action(next, restores))  # type: ignore[return-value]


class thread_setting:
    """Change one field of this thread's state for the length of a `with`, wherever Ctrl-C may strike."""

    def __init__(self, name: str, value: object) -> None:
        self._name, self._value = name, value
        self._earlier: list[tuple[ThreadState, str, object]] = []

    def __enter__(self) -> None:
        state = local.state
        self._earlier.append((state, self._name, getattr(state, self._name)))
        try:
            setattr(state, self._name, self._value)
        except BaseException:
            self.__exit__()
            raise

    __exit__ = _UninterruptibleExit()


def grad_mode(enabled: bool) -> contextlib.AbstractContextManager[None]:
    return thread_setting("grad_enabled", enabled)


def unrecorded() -> contextlib.AbstractContextManager[None]:
    """Run operations at once, even in the middle of a recording. Their operands must hold real data."""
    return thread_setting("recording", None)


def in_static_program() -> bool:
    recording = local.state.recording
    return recording is not None and not recording.ends
