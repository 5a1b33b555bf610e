"""Gradients that may not exist.

One that was never reached is None. One that a tensor condition may have cut off has a `grad_presence` flag, and holds
zeros where that is false.
"""

from __future__ import annotations

import enum
from collections.abc import Sequence

from oarlock.core import primitives as P
from oarlock.core.primitives.row_gradient import RowGradient
from oarlock.core.state import local
from oarlock.core.tensor import Tensor
from oarlock.ir import SequenceType, TensorType, Type, dtypes

FLAG = TensorType(dtypes.bool_, ())


def with_presence(gradient: Tensor, present: Tensor | None) -> Tensor:
    if gradient.grad_presence is not present:
        gradient = gradient.new_cell()
        gradient.grad_presence = present
    return gradient


def absent(type_: Type) -> Tensor:
    """Zeros that stand for a gradient which does not exist."""
    return with_presence(P.zeros_of(type_), P.scalar(False, dtypes.bool_))


def only_if(condition: Tensor, gradient: Tensor) -> Tensor:
    """The gradient, which counts as absent unless a bool scalar holds."""
    present = gradient.grad_presence
    both = condition if present is None or present is condition else P.bitwise_and(condition, present)
    return with_presence(gradient, both)


def either_present(gradients: Sequence[Tensor]) -> Tensor | None:
    """Whether any of the gradients exists. None if one certainly does."""
    flags = [gradient.grad_presence for gradient in gradients]
    result = flags[0]
    for flag in flags[1:]:
        if result is None or flag is None:
            return None
        result = result if flag is result else P.bitwise_or(result, flag)
    return result


def add_gradients(a: Tensor | None, b: Tensor | None) -> Tensor | None:
    if a is None or b is None:
        return b if a is None else a
    if type(a) is RowGradient and type(b) is RowGradient:
        return a.plus(b)
    state = local.state
    if state.recording is None:
        total: Tensor = P.add.run(state, (a, b), {})
    else:
        total = P.sequence_add(a, b) if isinstance(a.ir_type, SequenceType) else P.add(a, b)
    if a.grad_presence is not None and b.grad_presence is not None:
        total.grad_presence = either_present([a, b])
    return total


def masked(gradient: Tensor, present: Tensor) -> Tensor:
    if gradient.grad_presence is not None:
        present = P.bitwise_and(present, gradient.grad_presence)
    if not isinstance(gradient.ir_type, SequenceType):  # an absent gradient's zeros may have met an infinite slope
        if local.state.grad_enabled and gradient.grad_edge is not None:  # a higher order will pass through it
            gradient = P.if_present(present, gradient)
        else:
            gradient = P.where(present, gradient, P.scalar(0, gradient.dtype))
    return with_presence(gradient, present)


class Presence(enum.Enum):
    """Its value is how many tensors `pack` gives for such a gradient."""

    ABSENT = 0
    CERTAIN = 1
    CONDITIONAL = 2
    """The gradient is followed by a flag that says whether it exists."""

    @staticmethod
    def of(gradient: Tensor | None) -> Presence:
        if gradient is None:
            return Presence.ABSENT
        return Presence.CERTAIN if gradient.grad_presence is None else Presence.CONDITIONAL

    def join(self, other: Presence) -> Presence:
        return self if self is other else Presence.CONDITIONAL


def pack(gradients: Sequence[Tensor | None]) -> list[Tensor]:
    """Gradients as a block takes and returns them."""
    return [t for grad in gradients if grad is not None for t in (grad, grad.grad_presence) if t is not None]


def unpack(tensors: Sequence[Tensor], kinds: Sequence[Presence]) -> list[Tensor | None]:
    rest = iter(tensors)

    def take(kind: Presence) -> Tensor:
        return with_presence(next(rest), next(rest) if kind is Presence.CONDITIONAL else None)

    return [None if kind is Presence.ABSENT else take(kind) for kind in kinds]
