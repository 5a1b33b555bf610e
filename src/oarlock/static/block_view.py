"""A program's blocks, as Paddle presents them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from oarlock.core.tensor import Tensor
from oarlock.framework.param_attr import ParamAttr
from oarlock.framework.parameter import Parameter, create_parameter
from oarlock.ir import DTypeLike, Operation, TensorType
from oarlock.ir.sizes import fresh_symbol
from oarlock.static import boundary
from oarlock.static.body import Point, ProgramBlock
from oarlock.static.printing import text_of_block
from oarlock.static.values import ValueType

if TYPE_CHECKING:
    from oarlock.framework.initializers import Initializer
    from oarlock.static.operation_view import OperationView
    from oarlock.static.program import Program


def _is_keyword(op: Operation) -> bool:
    return op.definition is boundary.feed and op.attrs["is_keyword"]


class BlockView:
    """A list of operations. Inside a `with` of it, new operations go to its end."""

    def __init__(self, block: ProgramBlock, program: Program, parent_op: OperationView | None = None) -> None:
        self.ir, self.program, self.recording, self.parent_op = block, program, program.recording, parent_op
        self._outer_points: list[Point] = []

    @property
    def ops(self) -> list[OperationView]:
        self.recording.release_variables()
        return [self.program.view_of(op) for op in self.ir.ops if self.recording.is_shown(op)]

    def num_ops(self) -> int:
        return len(self.ops)

    def empty(self) -> bool:
        return not self.ops

    def front(self) -> OperationView:
        return self._end(0)

    def back(self) -> OperationView:
        return self._end(-1)

    def _end(self, index: int) -> OperationView:
        if self.empty():
            raise ValueError("the block has no operations")
        return self.ops[index]

    def get_values_by_op_idx(self, indices: Sequence[int]) -> list[Tensor]:
        """The results of the operations at these positions."""
        ops = self.ops
        return [result for index in indices for result in ops[index].results()]

    @property
    def parent_block(self) -> BlockView | None:
        return None if self.parent_op is None else self.parent_op.get_parent_block()

    def args(self) -> list[Tensor]:
        """A loop's variables, as an iteration gets them."""
        return [self.recording.cell_of(value) for value in self.ir.arguments]

    def kwargs(self) -> dict[str, Tensor]:
        return {op.attrs["name"]: self.recording.cell_of(op.result) for op in self.ir.ops if _is_keyword(op)}

    def add_kwarg(self, name: str, type_: ValueType) -> Tensor:
        """An input of the program that no operation defines. It is fed by its name."""
        if self.ir.owner is not None or name in self.recording.feeds:
            raise ValueError(
                f"only the global block takes keyword arguments, and only under new names, unlike {name!r}"
            )
        sizes = tuple(fresh_symbol() if size < 0 else size for size in type_.shape)
        return self.recording.add_feed(name, TensorType(type_.dtype, sizes), is_keyword=True)

    def erase_kwarg(self, name: str) -> None:
        if name not in self.kwargs():
            raise ValueError(f"the block has no keyword argument {name!r}")
        self.recording.body.erase(self.recording.feeds[name])

    def all_parameters(self) -> list[Tensor]:
        return self.program.all_parameters()

    def var(self, name: str) -> Tensor:
        """The program's input or variable of that name."""
        return self.recording.cell_named(name)

    def create_parameter(
        self,
        *,
        shape: Sequence[int],
        dtype: DTypeLike,
        name: str | None = None,
        initializer: Initializer | None = None,
        trainable: bool = True,
    ) -> Parameter:
        """A parameter that this program initializes itself, each time that it runs."""
        recording = self.recording
        startup, recording.startup = recording.startup, recording
        try:
            with recording.inserting(Point(recording.body.root)):
                return create_parameter(shape, dtype, attr=ParamAttr(name, initializer, trainable=trainable))
        finally:
            recording.startup = startup

    def remove_op(self, op: OperationView) -> None:
        if op.get_parent_block() is not self:
            raise ValueError(f"this {op.name()} is in another block")
        op.erase()

    def move_op(self, op: OperationView, offset: int) -> None:
        """Move an operation before the one that is now at this position."""
        ops = self.ops
        if not 0 <= offset <= len(ops):
            raise ValueError(f"the block has no position {offset}; it has {len(ops)} operations")
        self.recording.body.move(op.ir, Point(self.ir, ops[offset].ir if offset < len(ops) else None))

    def move_op_to_block_end(self, op: OperationView) -> None:
        self.move_op(op, len(self))

    def refresh_stopgradient(self) -> None:
        """Work out again which results need gradients, from the inputs and variables that do now."""
        self.recording.body.note_edit()
        self.recording.retape()
        for value, cell in list(self.recording.cells.items()):
            if cell.raw_value is value and self.recording.body.dominates(value, Point(self.recording.body.root)):
                self.recording.refresh_edge(cell)

    def walk(self) -> Iterator[BlockView]:
        """This block, and all blocks inside it."""
        yield self
        for op in self.ops:
            for block in op.blocks():
                yield from block.walk()

    def __enter__(self) -> BlockView:
        self._outer_points.append(self.recording.body.point)
        self.recording.set_point(Point(self.ir))
        return self

    def __exit__(self, *error: object) -> None:
        self.recording.set_point(self._outer_points.pop())

    def __iter__(self) -> Iterator[OperationView]:
        return iter(self.ops)

    def __len__(self) -> int:
        return self.num_ops()

    def __str__(self) -> str:
        return text_of_block(self)
