"""Keeps the eager backward of many small reads and writes of one large tensor linear.

Each such operation's rule makes a gradient of the whole tensor. Where the walk made the running total itself, and
nobody else has seen it, the rule's few elements are written into that instead.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from oarlock.core.autodiff.rules import RuleNode
from oarlock.core.autodiff.tape import Edge, Gradients, Node
from oarlock.core.mutation import shared_cells
from oarlock.core.primitives.row_gradient import RowGradient
from oarlock.core.state import thread_setting
from oarlock.core.tensor import Tensor, wrap

Through = Callable[[Node, list[Tensor | None], Sequence[bool]], Gradients]


class InPlaceTotals:
    def __init__(self, pending: dict[Node, list[Tensor | None]], goals: Collection[Edge], through: Through) -> None:
        """`pending` is the walk's running totals, and `through` its way to apply a node's rules."""
        self.pending, self.goals, self.through = pending, goals, through
        self.private: dict[Edge, Tensor] = {}

    def _may_overwrite(self, edge: Edge, total: Tensor) -> bool:
        return self.private.get(edge) is total and edge not in self.goals and not shared_cells([total])

    def step(self, node: RuleNode, grads: list[Tensor | None], wanted: Sequence[bool]) -> Gradients:
        """Like `through`, for a node that reads or replaces a part of its first operand."""
        (grad,), edge, op = grads, node.edges[0], node.template.op
        if grad is None or edge is None or not wanted[0]:
            return self.through(node, grads, wanted)
        totals = self.pending.get(edge[0])
        total = totals[edge[1]] if totals else None
        if op.add_vjp_to is not None and (total is None or type(total) is RowGradient):
            first, *others = self.through(node, grads, wanted)
            if total is None and type(first) is Tensor and first is not grad:
                self.private[edge] = first
            return [first, *others]
        results = list(self.through(node, grads, [False, *wanted[1:]]))
        if op.add_vjp_to is None:
            results[0] = self._of_written(node, grad, edge)
        else:
            assert totals is not None and total is not None
            if not self._may_overwrite(edge, total):
                total = totals[edge[1]] = self.private[edge] = wrap(total.current_value().copy(order="K"))
            op.add_vjp_to(total.raw_value, grad.current_value(), *node.saved_values, **node.attrs)
        self.private.pop((node, 0), None)
        return results

    def _of_written(self, node: RuleNode, grad: Tensor, edge: Edge) -> Tensor | None:
        is_private = self._may_overwrite((node, 0), grad)
        with thread_setting("donated", grad.raw_value if is_private else None):
            result = self.through(node, [grad], [True, *[False] * (len(node.edges) - 1)])[0]
        if result is not None and (is_private or result is not grad):
            self.private[edge] = result
        return result
