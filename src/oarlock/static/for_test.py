"""Turns a training program into one for testing.

A layer that differs in eval mode records both results, and a `training_choice` between them.
"""

from __future__ import annotations

from oarlock.core.dispatch import Kind
from oarlock.core.evaluate import evaluate
from oarlock.core.primitive import primitive
from oarlock.core.recording import trace
from oarlock.core.state import local, unrecorded
from oarlock.core.tensor import Array, Tensor
from oarlock.ir import Block
from oarlock.ir.liveness import pruned


def _chosen(training: Tensor, testing: Tensor) -> Tensor | None:
    recording = local.state.recording
    assert recording is not None
    return None if not recording.ends else testing if getattr(recording, "is_test", False) else training


@primitive(Kind.CONTROL, lambda training, testing: training, {"training": lambda grad: grad}, shortcut=_chosen)
def training_choice(training: Array, testing: Array) -> Array:
    """The first operand, or in a program cloned for testing the second. Only static programs hold it."""
    return training


def with_choices_made(block: Block, *, is_test: bool) -> Block:
    """The block without `training_choice` operations, or what only their other side needs."""
    if not any(op.definition is training_choice for op in block.walk()):
        return block
    types = [argument.type for argument in block.arguments]
    with unrecorded():
        return pruned(trace(lambda *tensors: evaluate(block, tensors), types, [False] * len(types), is_test=is_test))
