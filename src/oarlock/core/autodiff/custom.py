"""Gradients that the user supplies: `PyLayer.backward` and hooks.

In a recording, a backward without Python effects becomes the region of a `custom_gradient` operation.
Any other stays Python, on the tape between two compiled segments.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from oarlock.core import primitives as P
from oarlock.core.autodiff.tape import Gradients, Node, next_number
from oarlock.core.control.arm import Arm, close_over
from oarlock.core.dispatch import Op, Tensors
from oarlock.core.errors import GraphBreak
from oarlock.core.evaluate import evaluate
from oarlock.core.notices import call_user
from oarlock.core.recording import Recording
from oarlock.core.state import grad_mode, local, unrecorded
from oarlock.core.tensor import Tensor, wrap
from oarlock.ir import Attributes, Block, Dim, Kind, Operation, Type, Value
from oarlock.ir.graph import Data, RegionRunner

Backward: TypeAlias = Callable[[Gradients], Gradients]
"""From the outputs' gradients to the inputs'. It must run the user's code through `call_user`."""


class CustomNode(Node):
    def __init__(
        self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], backward: Backward, *, is_recorded: bool
    ) -> None:
        self.function: Backward | None = backward
        self.edges = [tensor.grad_edge for tensor in inputs]
        self.number, self.output_count, self.runs_user_code = next_number(), len(outputs), not is_recorded
        for number, output in enumerate(outputs):
            output.grad_edge = (self, number) if output.dtype.is_inexact else None

    def backward(self, grads: Gradients, wanted: Sequence[bool]) -> Gradients:
        assert self.function is not None
        return self.function(grads)

    def release(self) -> None:
        self.released, self.function = True, None


def attach_backward(
    inputs: Sequence[Tensor],
    outputs: Sequence[Tensor],
    backward: Backward,
    *,
    uses: Sequence[Callable[..., object]] = (),
) -> None:
    """Make `outputs`, cells that were computed without the tape, send their gradients through `backward`.

    `uses` are the user's functions that it calls, whose surroundings a recording must not let it change.
    """
    recording = local.state.recording
    if not local.state.grad_enabled or all(tensor.stop_gradient or tensor.grad_edge is None for tensor in inputs):
        return
    if recording is not None:
        try:
            record_backward(recording, inputs, outputs, backward, uses)
            return
        except GraphBreak as cause:
            recording.interrupt_softly(cause)
    with unrecorded():
        for tensor in (*inputs, *outputs):
            tensor.current_value()
        CustomNode(inputs, outputs, backward, is_recorded=False)


def record_backward(
    recording: Recording,
    inputs: Sequence[Tensor],
    outputs: Sequence[Tensor],
    backward: Backward,
    uses: Sequence[Callable[..., object]] = (),
) -> None:
    """`attach_backward`, as a region. Raises GraphBreak if `backward` has effects."""

    def path() -> Gradients:
        grads = [recording.frame.argument(type_, tracked=type_.dtype.is_inexact) for type_ in types]
        with grad_mode(True):
            return backward(grads)

    types, slots = [output.ir_type for output in outputs], recording.slots_of(*uses)
    before = [slot.get() for slot in slots]
    with recording.custom_backward() as on_tape:
        arm = Arm(recording, slots, path)
    if arm.written_cells() or not all(map(is_unchanged, before, arm.values)):
        raise GraphBreak("a custom backward changes state outside it")
    reached = tuple(grad is not None for grad in arm.result)
    arm.finish([grad for grad in arm.result if grad is not None])
    (region,), captured = close_over([arm], len(outputs))
    with grad_mode(True):
        op, results = recording.emit(
            custom_gradient,
            [*outputs, *inputs, *captured],
            {"outputs": len(outputs), "reached": reached},
            types,
            [region],
        )
    on_tape(_attach_region(op, [*outputs, *inputs, *captured], results, {}))
    for output, result in zip(outputs, results):
        output.hold_value(result.raw_value, result.grad_edge)


def is_unchanged(before: object, after: object) -> bool:
    if isinstance(before, dict) and isinstance(after, dict):
        before, after = [*before, *before.values()], [*after, *after.values()]
    if isinstance(before, list) and isinstance(after, list):
        return len(before) == len(after) and all(a is b for a, b in zip(before, after))
    return before is after


def _saved(op: Operation, operands: Sequence[Tensor], results: Sequence[Tensor]) -> list[Tensor]:
    """What the region captures. An output counts as the result, so that a second derivative comes back through it."""
    as_result, first = dict(zip(op.operands, results)), len(results) + len(op.attrs["reached"])
    return [as_result.get(value, tensor) for value, tensor in zip(op.operands[first:], operands[first:])]


def _region_gradients(op: Operation, arguments: Sequence[Tensor], sizes: Mapping[str, Dim]) -> Gradients:
    found = iter(evaluate(op.regions[0], arguments, sizes))
    return [next(found) if is_reached else None for is_reached in op.attrs["reached"]]


def _attach_region(
    op: Operation, operands: Sequence[Tensor], results: Sequence[Tensor], sizes: Mapping[str, Dim]
) -> Node:
    count, reached = len(results), op.attrs["reached"]
    types = [result.ir_type for result in results]

    def backward(grads: Gradients) -> Gradients:
        given = [P.zeros_of(type_) if grad is None else grad for grad, type_ in zip(grads, types)]
        saved = [wrap(value, edge if local.state.grad_enabled else None) for value, edge in captured]
        return _region_gradients(op, given + saved, sizes)

    node = CustomNode(operands[count : count + len(reached)], results, backward, is_recorded=True)
    captured = [(tensor.current_value(), tensor.grad_edge) for tensor in _saved(op, operands, results)]
    assert local.state.recording is not None
    local.state.recording.track(results)
    return node


def record_hook(recording: Recording, tensor: Tensor, hook: Callable[[Tensor], Tensor | None]) -> bool:
    """Make a hook part of the graph. False if it has to stay Python, to be put on the tape as in eager."""

    def backward(grads: Gradients) -> Gradients:
        changed = call_user(hook, grads[0])
        return [grads[0] if changed is None else changed]

    value, cause = tensor.raw_value, GraphBreak("registers a hook on a tensor that has been used already")
    if type(value) is not Value:
        recording.effect("registers a gradient hook")
        return False
    is_unused = value in recording.frame.carries_gradient and not any(
        value in op.operands for op in recording.frame.block.walk()
    )
    if is_unused and not tensor.is_leaf:
        hooked = P.detach(tensor)
        try:
            record_backward(recording, [tensor], [hooked], backward, [hook])
        except GraphBreak as impure:
            cause = impure
        else:
            tensor.raw_value, tensor.grad_edge = hooked.raw_value, hooked.grad_edge
            return True
    recording.interrupt_softly(cause)
    return False


class _CustomGradient(Op[Tensors]):
    result_count = None
    marks_gradient = True

    def result_types(self, operands: Sequence[Type], attrs: Attributes, regions: Sequence[Block]) -> list[Type]:
        return list(operands[: attrs["outputs"]])

    def interpret(self, op: Operation, operands: Sequence[Data], run: RegionRunner[Data]) -> list[Data]:
        return list(operands[: len(op.results)])

    def replay(self, op: Operation, operands: Sequence[Tensor], sizes: Mapping[str, Dim]) -> Sequence[Tensor]:
        recording, count, reached = local.state.recording, len(op.results), op.attrs["reached"]
        assert recording is not None
        results, inputs = [P.detach(tensor) for tensor in operands[:count]], operands[count : count + len(reached)]
        if all(tensor.grad_edge is None for tensor in inputs):
            return results
        if recording.drops_gradient_markers:
            _attach_region(op, operands, results, sizes)
            return results

        def backward(grads: Any) -> Gradients:
            return _region_gradients(op, [*grads, *_saved(op, operands, results)], sizes)

        record_backward(recording, inputs, results, backward)
        return results


def _custom_gradient(*outputs_inputs_and_captured: Tensor) -> None:
    """Passes its first `outputs` operands on. Its region is their VJP, for the next operands that are `reached`."""


custom_gradient = _CustomGradient(_custom_gradient, Kind.CONTROL, None, "custom_gradient")
