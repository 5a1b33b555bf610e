"""Branches and loops, to look into or to build by hand."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from oarlock.core.control.arm import Generalizer
from oarlock.core.control.joining import Unjoinable
from oarlock.core.tensor import Tensor
from oarlock.ir import Type, Value
from oarlock.ir.sizes import fresh_symbol, symbols_of
from oarlock.static.body import open_regions, refusal
from oarlock.static.values import value_in

if TYPE_CHECKING:
    from oarlock.static.block_view import BlockView
    from oarlock.static.operation_view import OperationView


class _ControlOp:
    def __init__(self, op: OperationView) -> None:
        self._op = op

    def as_operation(self) -> OperationView:
        return self._op

    def results(self) -> list[Tensor]:
        return self._op.results()

    def _add_values(self, results: Sequence[Type], arguments: Sequence[Type] = ()) -> None:
        op, recording = self._op.ir, self._op.recording
        recording.body.add_values(op, [Value(type_, op) for type_ in results], [Value(type_) for type_ in arguments])
        recording.adopt(op)


class IfOp(_ControlOp):
    def cond(self) -> Tensor:
        return self._op.operand_source(0)

    def true_block(self) -> BlockView:
        return self._op.blocks()[0]

    def false_block(self) -> BlockView:
        return self._op.blocks()[1]

    def update_output(self) -> None:
        """Give it a result for each pair of values that its two blocks yield."""
        op = self._op.ir
        first, second = (region.terminator.operands if region.terminator else () for region in open_regions(op))
        if len(first) != len(second):
            raise refusal(f"one block yields {len(first)} values, and the other {len(second)}")
        generalizer = _Outside(self._op)
        pairs = list(enumerate(zip(first, second)))[len(op.results) :]
        try:
            self._add_values([generalizer.common(f"result {number}", a.type, b.type) for number, (a, b) in pairs])
        except Unjoinable as problem:
            raise refusal(problem.reason) from None


class _Outside(Generalizer):
    """Finds types that mention only the sizes that are known before an operation."""

    def __init__(self, op: OperationView) -> None:
        super().__init__(op.recording, fresh_symbol(), ("in the true block", "in the false block"))
        self._body, self._point = op.recording.body, op.recording.body.before(op.ir)

    def is_hidden(self, size: object) -> bool:
        return not self._body.reveals(symbols_of(size), self._point)


class WhileOp(_ControlOp):
    def body(self) -> BlockView:
        return self._op.blocks()[0]

    def block_arguments(self) -> list[Tensor]:
        return self.body().args()

    def add_extra_input(self, value: Tensor) -> None:
        """Add a loop variable that starts as this value. If the body is finished, it passes the variable on."""
        op, recording = self._op.ir, self._op.recording
        start, (region,) = value_in(recording, value), open_regions(op)
        recording.wake(start, recording.body.before(op))
        recording.body.set_operands(op, [*op.operands, start])
        self._add_values([start.type], [start.type])
        if (end := region.terminator) is not None:
            recording.body.set_operands(end, [*end.operands, region.arguments[-1]])

    def optimize_update(self) -> list[Tensor]:
        """The loop variables' final values. One that the body leaves unchanged is its initial value."""
        op, (region,) = self._op.ir, open_regions(self._op.ir)
        if region.terminator is None:
            raise refusal("the loop's body does not end with a cf_yield")
        carries = zip(op.operands[1:], region.arguments, region.terminator.operands[1:], op.results)
        finals = [start if update is argument else result for start, argument, update, result in carries]
        return [self._op.recording.cell_of(value) for value in finals]
