"""What each thread is doing: recording or not, with or without gradients."""

from __future__ import annotations

import contextlib
import contextvars
import threading
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from oarlock.core.autodiff.saving import SavingHooks
    from oarlock.core.recording import Recording


class ThreadState:
    __slots__ = ("autocast", "donated", "grad_enabled", "quiet", "recording", "saving_hooks")

    def __init__(self) -> None:
        self.recording: Recording | None = None
        self.grad_enabled = True
        self.autocast: Hashable = None
        """The mixed-precision policy in force. Capture guards on it; only `amp` interprets it."""
        self.donated: Any = None
        """An array that nobody else holds, which an update may overwrite."""
        self.saving_hooks: SavingHooks | None = None
        """What the tape does with the values that it saves."""
        self.quiet = contextvars.Context()
        """Where NumPy does not warn about inf and NaN. Entering it is far cheaper than `np.errstate`."""
        self.quiet.run(np.seterr, all="ignore")


class _Local(threading.local):
    def __init__(self) -> None:
        self.state = ThreadState()


local = _Local()


class thread_setting:
    """Change one field of this thread's state for the length of a `with`.

    It is not a generator, because one that Ctrl-C leaves unfinished would restore the field when it is collected.
    """

    def __init__(self, name: str, value: Any) -> None:
        self.name, self.value = name, value

    def __enter__(self) -> None:
        self.before = getattr(local.state, self.name)
        setattr(local.state, self.name, self.value)

    def __exit__(self, *error: object) -> None:
        setattr(local.state, self.name, self.before)


def grad_mode(enabled: bool) -> contextlib.AbstractContextManager[None]:
    return thread_setting("grad_enabled", enabled)


def unrecorded() -> contextlib.AbstractContextManager[None]:
    """Run operations at once, even in the middle of a recording. Their operands must hold real data."""
    return thread_setting("recording", None)


def in_static_program() -> bool:
    recording = local.state.recording
    return recording is not None and not recording.ends


# The library's own code is not converted, so it tells a capture what converted code would reveal.


def observe(owner: Any) -> None:
    """Say that what follows depends on `owner`, whose `_fingerprint` changes whenever it does."""
    if (recording := local.state.recording) is not None:
        recording.observe(owner)


def effect(reason: str) -> None:
    """Say that Python state which outlives the call is about to change, or to be read unguarded."""
    if (recording := local.state.recording) is not None:
        recording.effect(reason)


def changes(owner: object, reason: str) -> None:
    """Say that `owner` is about to change. That is an effect, unless the function being recorded made it."""
    if (recording := local.state.recording) is not None:
        recording.changes(owner, reason)


def created(owner: object) -> None:
    """Say that `owner`, which has a `_fingerprint`, is new."""
    if (recording := local.state.recording) is not None and recording.interpreter is not None:
        recording.interpreter.note_creation(owner)


def call_user(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call what may be the user's code: a `forward`, a hook, a callback."""
    recording = local.state.recording
    return function(*args, **kwargs) if recording is None else recording.call(function, *args, **kwargs)


def repeatable(action: Callable[[], None], cell: Any) -> None:
    """Do a Python effect that graphs notice only through one cell, such as a scheduler's step.

    A capture does it again on each call, so that it does not stand in the way of replay.
    """
    recording = local.state.recording
    if recording is None:
        action()
    else:
        recording.repeatable(action, cell)


def create_once(make: Callable[[], Any]) -> Any:
    """`make()`, a new parameter. In a static loop's body, each recording of the body gets the same one."""
    recording = local.state.recording
    return make() if recording is None else recording.create_once(make)


def unless_testing(result: Any, alternative: Callable[[], Any]) -> Any:
    """`result`, a tensor computed for training. A static program cloned for testing has `alternative()` instead."""
    recording = local.state.recording
    return result if recording is None else recording.unless_testing(result, alternative)


def initialize(cell: Any, make: Callable[[], Any], *, draws: bool = False) -> None:
    """Give long-lived state (a parameter, an optimizer's slot) its first value, the tensor that `make` returns.

    That happens once rather than on each call of a graph: at once, or in a static startup program.
    `draws` says that `make` may use the random generator.
    """
    recording = local.state.recording
    if recording is None:
        with grad_mode(False):
            cell._value = make()._current()
    else:
        recording.initialize(cell, make, draws=draws)
