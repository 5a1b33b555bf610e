"""The backward of a loop: the loop again, pushing what backward needs on stacks, then a loop that pops it.

Both are ordinary loops over differentiable operations, so this works to any order.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from oarlock.core import primitives as P
from oarlock.core.autodiff.linearize import Linearization, linearize
from oarlock.core.autodiff.presence import Presence, absent, add_gradients, pack, unpack, with_presence
from oarlock.core.autodiff.tape import Gradients
from oarlock.core.control.loop import carry
from oarlock.core.evaluate import evaluate
from oarlock.core.state import local
from oarlock.core.tensor import Tensor, element_of
from oarlock.ir import Block, Operation, SequenceType, dtypes


def derive(
    tracked_carries: Sequence[bool], op: Operation, operands: list[Tensor], grads: Gradients, wanted: Sequence[bool]
) -> Gradients:
    count, differentiable = len(op.results), local.state.grad_enabled
    if not differentiable:
        operands = [P.detach(operand) for operand in operands]
    condition, initial, captured = operands[0], operands[1 : 1 + count], operands[1 + count :]
    linearization, kinds = _settled_linearization(
        op.regions[0],
        [*tracked_carries, *wanted[1 + count :]],
        grads,
        differentiable and [t.grad_edge is not None for t in captured],
    )
    iterations, finals, stacks = _run_forward(linearization, condition, initial, captured)

    def reverse_iteration(remaining: Tensor, carried: list[Tensor], totals: list[Tensor]) -> tuple[Any, ...]:
        remaining = remaining - 1
        saved = [
            _popped(stacks[source], remaining) if source in stacks else captured[source - count]
            for source in linearization.saved
        ]
        found = unpack(evaluate(linearization.backward, saved + carried), linearization.gradients)
        carried = pack([_as_kind(grad, kind, None) for grad, kind in zip(found, kinds)])
        added = map(add_gradients, unpack(totals, total_kinds), found[count:])
        return remaining, carried, pack([_as_kind(grad, kind, None) for grad, kind in zip(added, total_kinds)])

    total_kinds = [
        Presence.CONDITIONAL if is_wanted and kind is not Presence.ABSENT else Presence.ABSENT
        for kind, is_wanted in zip(linearization.gradients[count:], wanted[1 + count :])
    ]
    carried = pack([_as_kind(grad, kind, final) for grad, kind, final in zip(grads, kinds, finals)])
    totals = pack([_as_kind(None, kind, operand) for kind, operand in zip(total_kinds, captured)])
    _, carried, totals = carry(lambda remaining, *_: remaining > 0, reverse_iteration, [iterations, carried, totals])
    return [None, *unpack(carried, kinds), *unpack(totals, total_kinds)]


def _settled_linearization(
    body: Block, tracked: Sequence[bool], grads: Gradients, also_tracked: Any
) -> tuple[Linearization, list[Presence]]:
    """Differentiate the body for the carries that get a gradient on some iteration, which takes a fixed point."""
    kinds = [Presence.of(grad) for grad in grads]
    if also_tracked:  # a later derivative may ask for captured values that this one does not
        tracked = [*tracked[: len(kinds)], *also_tracked]
    while True:
        needed = [position for position, kind in enumerate(kinds) if kind is not Presence.ABSENT]
        linearization = linearize(body, tracked, [Presence.ABSENT, *kinds], final=False, always=needed)
        joined = [kind.join(found) for kind, found in zip(kinds, linearization.gradients)]
        if joined == kinds:
            return linearization, kinds
        kinds = joined


def _run_forward(
    linearization: Linearization, condition: Tensor, initial: list[Tensor], captured: list[Tensor]
) -> tuple[Tensor, list[Tensor], dict[int, Tensor]]:
    """The number of iterations, the final carries, and a stack for each saved value that changes between iterations."""
    count = len(initial)
    varying = [source for source in linearization.saved if not count <= source < count + len(captured)]
    values = [*linearization.forward.arguments, *linearization.forward.results]

    def iteration(condition: Tensor, number: Tensor, carries: list[Tensor], stacks: list[Tensor]) -> tuple[Any, ...]:
        results = evaluate(linearization.forward, carries + captured)
        every = carries + captured + results
        pushed = [P.sequence_write(stack, number, every[source]) for stack, source in zip(stacks, varying)]
        return results[0], number + 1, results[1 : 1 + count], pushed

    empty = [P.sequence_empty(type=SequenceType(values[source].type.dtype, None)) for source in varying]
    state = [condition, P.scalar(0, dtypes.int64), initial, empty]
    _, iterations, finals, stacks = carry(lambda condition, *_: condition, iteration, state)
    return iterations, finals, dict(zip(varying, stacks))


def _popped(stack: Tensor, position: Tensor) -> Any:
    element = element_of(stack)
    assert element is not None
    if isinstance(element, SequenceType) or None not in element.shape:
        return P.sequence_read_gradient(stack, position, type=element)  # unlike a plain read, it cannot fail
    return P.sequence_read(stack, position)


def _as_kind(grad: Tensor | None, kind: Presence, like: Any) -> Tensor | None:
    """A gradient in the form in which it is carried. An absent one becomes zeros of `like`'s type."""
    if kind is not Presence.CONDITIONAL:
        return None if kind is Presence.ABSENT else grad
    if grad is None:
        return absent(like.ir_type)
    return with_presence(grad, P.scalar(True, dtypes.bool_)) if grad.grad_presence is None else grad
