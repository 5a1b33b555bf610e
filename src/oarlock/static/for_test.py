"""Turns a training program into one for testing.

A layer that differs in eval mode records both results, and a `training_choice` between them. Both are
computed from a `training_fork` of their operands. Each of the two operations is the other's VJP, so a derivative of any
order is such a choice too.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from oarlock.core.evaluate import evaluate
from oarlock.core.primitive import primitive
from oarlock.core.recording import trace
from oarlock.core.state import local, unrecorded
from oarlock.core.tensor import Array, Tensor
from oarlock.ir import Block, Kind
from oarlock.ir.liveness import pruned


def _is_testing() -> bool | None:
    """The mode that `with_choices_made` is recording for. Any other recording, such as a loop's VJP, keeps both."""
    return getattr(local.state.recording, "chooses_testing", None)


def _chosen(training: Tensor, testing: Tensor) -> Tensor | None:
    if _is_testing() is None:
        return None
    return testing if _is_testing() else training


def _forked(x: Tensor) -> tuple[Tensor, Tensor] | None:
    return None if _is_testing() is None else (x.new_cell(), x.new_cell())


def _fork_vjp(grad: tuple[Tensor, Tensor]) -> Any:
    return training_choice(*grad)


def _side_of(number: int) -> Callable[[Tensor], Any]:
    return lambda grad: training_fork(grad)[number]


@primitive(Kind.CONTROL, lambda x: [x, x], {"x": _fork_vjp}, shortcut=_forked, result_count=2)
def training_fork(x: Array) -> tuple[Array, Array]:
    """The operand for training, and again for testing. Only static programs hold it."""
    return x, x


@primitive(
    Kind.CONTROL,
    lambda training, testing: training,
    {"training": _side_of(0), "testing": _side_of(1)},
    shortcut=_chosen,
)
def training_choice(training: Array, testing: Array) -> Array:
    """The first operand, or in a program cloned for testing the second. Only static programs hold it."""
    return training


def in_both_modes(training: Callable[..., Any], testing: Callable[..., Any], operands: Sequence[object]) -> Any:
    """Record both functions of the operands, and choose between their results. See `state.unless_testing`."""
    forks = [training_fork(x) if isinstance(x, Tensor) and not x.stop_gradient else (x, x) for x in operands]
    trained, tested = training(*[fork[0] for fork in forks]), testing(*[fork[1] for fork in forks])
    if isinstance(trained, Tensor):
        return training_choice(trained, tested)
    return tuple(map(training_choice, trained, tested))


def with_choices_made(block: Block, *, is_test: bool) -> Block:
    """The block without forks and choices, or what only the other mode needs."""
    if not any(op.definition in (training_choice, training_fork) for op in block.walk()):
        return block
    types = [argument.type for argument in block.arguments]
    with unrecorded():
        chosen = trace(lambda *tensors: evaluate(block, tensors), types, [False] * len(types), chooses_testing=is_test)
    return pruned(chosen)
