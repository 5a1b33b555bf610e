"""A loop whose body is a `with` block, and whose state is the tensors that the body changes in place."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from oarlock.core.control.arm import cell_value, set_cell
from oarlock.core.control.loop import carry
from oarlock.core.evaluate import evaluate
from oarlock.core.state import grad_mode
from oarlock.core.tensor import Tensor
from oarlock.ir import Block, dtypes
from oarlock.static.edits import conformed
from oarlock.static.open_recording import InPlaceLoop, open_recording


class While:
    """`with While(cond).block(): ...` repeats as long as `cond` holds, so the block must assign to `cond`."""

    def __init__(self, cond: Tensor, is_test: bool = False, name: str | None = None) -> None:
        if not isinstance(cond, Tensor) or cond.dtype is not dtypes.bool_ or cond.ir_type.numel != 1:
            raise TypeError("the condition of While must be a bool tensor of one element")
        self.cond_var = cond

    @contextlib.contextmanager
    def block(self) -> Iterator[None]:
        """Python runs the body once, which is recorded apart, and then replayed as an ordinary loop's."""
        recording, frame = open_recording("While"), InPlaceLoop()
        recording.frames.append(frame)
        try:
            yield
            written = [cell for cell, fields in frame.undo.values() if cell.write_stamp != fields.get("write_stamp", 0)]
            written = [cell for cell in written if cell.view_link is None or cell.view_link.owns_gradient]
            keeps = [
                cell.grad_edge is not None and cell.grad_edge == frame.undo[id(cell)][1].get("grad_edge")
                for cell in written
            ]
            with grad_mode(True):
                results = [recording.operand(cell_value(*pair)) for pair in zip(written, keeps)]
        finally:
            recording.frames.pop()
            frame.roll_back()
        if not any(cell is self.cond_var for cell in written):
            raise ValueError("the block of a While must assign to its condition, or the loop would never end")
        read = [cell for cell, _ in frame.reads.values()]
        self._repeat(Block(frame.block.arguments, frame.block.ops, results), read, written, keeps)

    def _repeat(self, body: Block, read: list[Tensor], written: list[Tensor], keeps_gradient: list[bool]) -> None:
        places = {id(cell): place for place, cell in enumerate(written)}

        def step(*state: Tensor) -> list[Tensor]:
            operands = [state[places[id(cell)]] if id(cell) in places else cell for cell in read]
            return evaluate(body, [conformed(x, argument.type) for x, argument in zip(operands, body.arguments)])

        with grad_mode(True):
            start = [cell_value(*pair) for pair in zip(written, keeps_gradient)]
            finals = carry(lambda *state: state[places[id(self.cond_var)]], step, start)
        for cell, keeps, final in zip(written, keeps_gradient, finals):
            set_cell(cell, keeps, final)
