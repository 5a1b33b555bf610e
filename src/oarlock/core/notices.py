"""How the library's own code, which is not converted, tells a recording what converted code would reveal."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from oarlock.core.errors import CaptureError
from oarlock.core.state import grad_mode, in_static_program, local
from oarlock.ir.location import user_location

if TYPE_CHECKING:
    from oarlock.core.tensor import Tensor

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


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
