"""The tape node of an operation with regions. It saves the operands, and derives the rest from the regions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from oarlock.core.autodiff.tape import Gradients, Node, next_number
from oarlock.core.tensor import Tensor, wrap
from oarlock.ir import Operation

Derivation: TypeAlias = Callable[[Operation, list[Tensor], Gradients, Sequence[bool]], Gradients]
"""Takes the operation, its operands, its results' gradients, and which operands want one."""


class RegionNode(Node):
    handles_presence = True

    def __init__(
        self,
        op: Operation,
        operands: Sequence[Tensor],
        results: Sequence[Tensor],
        tracked: Sequence[bool],
        derive: Derivation,
    ) -> None:
        self.op, self.derive, self.location = op, derive, op.location
        self.edges = [operand.grad_edge for operand in operands]
        self.number, self.output_count = next_number(), len(results)
        for number, (result, is_tracked) in enumerate(zip(results, tracked, strict=True)):
            result.grad_edge = (self, number) if is_tracked else None

    def backward(self, grads: Gradients, wanted: Sequence[bool]) -> Gradients:
        return self.derive(
            self.op, [wrap(value, edge) for value, edge in zip(self.op.operands, self.edges)], grads, wanted
        )
