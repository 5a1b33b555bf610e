"""Blocks and operations of a program, to look at."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from oarlock.core.tensor import Tensor, wrap
from oarlock.ir import Block, Operation

if TYPE_CHECKING:
    from oarlock.static.program import Program


class OperationView:
    """One operation. Its operands and results are tensors of the program."""

    def __init__(self, op: Operation, parent: BlockView) -> None:
        self._op, self._parent = op, parent

    def name(self) -> str:
        return self._op.name

    @property
    def type(self) -> str:
        return self._op.name

    def attrs(self) -> dict[str, Any]:
        return dict(self._op.attrs)

    def has_attr(self, name: str) -> bool:
        return name in self._op.attrs

    def operands_source(self) -> list[Tensor]:
        return [wrap(value) for value in self._op.operands]

    def operand_source(self, index: int) -> Tensor:
        return self.operands_source()[index]

    def num_operands(self) -> int:
        return len(self._op.operands)

    def results(self) -> list[Tensor]:
        return [wrap(value) for value in self._op.results]

    def result(self, index: int) -> Tensor:
        return self.results()[index]

    def num_results(self) -> int:
        return len(self._op.results)

    def blocks(self) -> list[BlockView]:
        """The arms of a branch, or the body of a loop."""
        regions = () if self._op.definition.regions_are_implied else self._op.regions
        return [BlockView(region, self._parent.program, self) for region in regions]

    def get_parent_block(self) -> BlockView:
        return self._parent

    def __repr__(self) -> str:
        return repr(self._op)


class BlockView:
    """A list of operations."""

    def __init__(self, block: Block, program: Program, parent_op: OperationView | None = None) -> None:
        self._block, self.program, self.parent_op = block, program, parent_op

    @property
    def ops(self) -> list[OperationView]:
        return [OperationView(op, self) for op in self._block.ops]

    def num_ops(self) -> int:
        return len(self._block.ops)

    def args(self) -> list[Tensor]:
        return [wrap(value) for value in self._block.arguments]

    def all_parameters(self) -> list[Tensor]:
        return self.program.all_parameters()

    def var(self, name: str) -> Tensor:
        """The program's input or variable of that name."""
        return self.program.recording.cell_named(name)

    def walk(self) -> Iterator[BlockView]:
        """This block, and all blocks inside it."""
        yield self
        for op in self.ops:
            for block in op.blocks():
                yield from block.walk()

    def __iter__(self) -> Iterator[OperationView]:
        return iter(self.ops)

    def __len__(self) -> int:
        return len(self._block.ops)

    def __str__(self) -> str:
        return str(self._block)
