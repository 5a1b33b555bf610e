"""What each thread is doing: recording or not, with or without gradients."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import itertools
import operator
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

import numpy as np

from oarlock.core.errors import CaptureError
from oarlock.ir.location import user_location

if TYPE_CHECKING:
    from oarlock.core.autodiff.saving import SavingHooks
    from oarlock.core.recording import Recording
    from oarlock.core.tensor import Tensor

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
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


# The library's own code is not converted, so it tells a capture what converted code would reveal.


def observe(owner: object) -> None:
    """Say that what follows depends on `owner`, whose `_fingerprint` changes whenever it does."""
    if (recording := local.state.recording) is not None:
        recording.observe(owner)


def observe_attribute(owner: object, name: str) -> None:
    """Say that what follows depends on an attribute whose contents can change while the `_fingerprint` stays."""
    if (recording := local.state.recording) is not None and recording.tracer is not None:
        recording.tracer.attribute(owner, name)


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
    if (recording := local.state.recording) is not None and recording.tracer is not None:
        recording.tracer.note_creation(owner)


def call_user(function: Callable[..., Result], /, *args: object, **kwargs: object) -> Result:
    """Call what may be the user's code: a `forward`, a hook, a callback."""
    recording = local.state.recording
    return function(*args, **kwargs) if recording is None else recording.call(function, *args, **kwargs)


def call_forward(layer: Any, inputs: Sequence[object], kwargs: dict[str, object]) -> Any:
    """`call_user` for a layer's `forward`, which depends on the layer and may be converted by itself."""
    state = local.state
    if (recording := state.recording) is not None:
        recording.observe(layer)
        return recording.call(layer.forward, *inputs, **kwargs)
    runner = state.forward_runner
    return layer.forward(*inputs, **kwargs) if runner is None else runner(layer, inputs, kwargs)


def as_api_call(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Let a static program see the function's calls. `tensor.keywords.with_extra_keywords` does so too."""

    @functools.wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        recording = local.state.recording
        return function(*args, **kwargs) if recording is None else recording.api_call(function, function, args, kwargs)

    return call


def made(tensor: Tensor) -> None:
    """Say that a cell is new, unless `wrap` made it."""
    if (recording := local.state.recording) is not None:
        recording.made(tensor)


def persists(tensor: Tensor) -> None:
    """Say that the user has marked a tensor as persistable."""
    if (recording := local.state.recording) is not None:
        recording.persists(tensor)


def got_name(tensor: Tensor, name: str) -> None:
    """Say that a name was made up for a tensor, by which a static program may be asked for it."""
    if in_static_program():
        local.state.recording.named[name] = tensor  # type: ignore[union-attr]


def unless_recorded(action: Callable[[], None]) -> None:
    """Do what concerns operations as they run, such as timing them. A graph runs them later, and all at once."""
    if local.state.recording is None:
        action()


def forbid_in_graphs(problem: str, hint: str) -> None:
    """Refuse what no graph can hold, and no graph break can make up for."""
    if local.state.recording is not None:
        raise CaptureError(problem, user_location(), hint)


def repeatable(action: Callable[[], None], cell: Tensor) -> None:
    """Do a Python effect that graphs notice only through one cell, such as a scheduler's step.

    A capture does it again on each call, so that it does not stand in the way of replay.
    """
    recording = local.state.recording
    if recording is None:
        action()
    else:
        recording.repeatable(action, cell)


def create_once(make: Callable[[], Result]) -> Result:
    """`make()`, a new parameter. In a static loop's body, each recording of the body gets the same one."""
    recording = local.state.recording
    return make() if recording is None else recording.create_once(make)


def unless_testing(training: Callable[..., Result], testing: Callable[..., Result], *operands: object) -> Result:
    """`training(*operands)`, one tensor or a tuple. A program cloned for testing, or saved, has `testing` instead.

    Neither writes to a tensor, and whatever they pass a gradient to must be among the operands.
    """
    recording = local.state.recording
    return training(*operands) if recording is None else recording.unless_testing(training, testing, operands)


def initialize(cell: Tensor, make: Callable[[], Any], *, draws: bool = False) -> None:
    """Give long-lived state (a parameter, an optimizer's slot) its first value, the tensor that `make` returns.

    That happens once rather than on each call of a graph: at once, or in a static startup program.
    `draws` says that `make` may use the random generator.
    """
    recording = local.state.recording
    if recording is None:
        with grad_mode(False):
            cell.raw_value = make().current_value()
    else:
        recording.initialize(cell, make, draws=draws)
