"""A program's operations and their operands, as Paddle presents them. Each has one view, however it is reached."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, TypeVar

from oarlock.core.control.branch import if_else
from oarlock.core.control.loop import while_loop
from oarlock.core.dispatch import Op
from oarlock.core.tensor import Tensor
from oarlock.interop.identity import Identity
from oarlock.ir import Kind, Operation
from oarlock.static import boundary
from oarlock.static.body import Use, open_regions
from oarlock.static.control_views import IfOp, WhileOp
from oarlock.static.copying import CloneOptions, IrMapping, copy_operation
from oarlock.static.editable import OpRole
from oarlock.static.edits import bypass_generator, is_only_drawing, replace_all_uses, replace_uses
from oarlock.static.groups import shown_operands, shown_results
from oarlock.static.naming import change_attributes, identity_in
from oarlock.static.open_recording import OpenRecording, open_recording
from oarlock.static.printing import text_of_operation
from oarlock.static.values import value_in

if TYPE_CHECKING:
    from oarlock.static.block_view import BlockView
    from oarlock.static.program import Program

Item = TypeVar("Item")
IN_PLACE = "is_inplace"
"""The note that `inplace_pass` leaves."""
_UPDATE_THEIR_STATE = ("pd_op.batch_norm", "pd_op.rnn")
"""Paddle only uses their in-place forms."""
_ids = itertools.count()


class OperandView:
    """One use of a value."""

    def __init__(self, owner: OperationView, position: int) -> None:
        self._owner, self._position = owner, position

    def owner(self) -> OperationView:
        return self._owner

    def index(self) -> int:
        return self._position

    def source(self) -> Tensor:
        return self._owner.operand_source(self._position)

    def set_source(self, value: Tensor) -> None:
        recording, op = self._owner.recording, self._owner.ir
        replace_uses(recording, op.operands[self._position], value_in(recording, value), [Use(op, self._position)])


class OperationView:
    """One operation. Its operands and results are tensors of the program."""

    def __init__(self, op: Operation, parent: BlockView) -> None:
        """`parent` is any block of its program, as the operation may move."""
        self.ir = op
        self.program: Program = parent.program
        self.recording: OpenRecording = parent.recording
        self._id = next(_ids)
        self._operands: dict[int, OperandView] = {}

    @property
    def identity(self) -> Identity:
        return identity_in(self.recording, self.ir)

    def id(self) -> int:
        return self._id

    def name(self) -> str:
        name = self.identity.name
        is_in_place = name in _UPDATE_THEIR_STATE or (self._notes.get(IN_PLACE) and self.may_overwrite_operand())
        return f"{name}_" if is_in_place else name

    @property
    def type(self) -> str:
        """The name without its dialect, as programs before PIR had it."""
        return self.identity.name.partition(".")[2]

    @property
    def callstack(self) -> list[str]:
        """The user's line that made it, as a traceback shows it."""
        return [] if self.ir.location is None else self.ir.location.excerpt().splitlines()

    def __repr__(self) -> str:
        return f"Operation({text_of_operation(self)})"

    # Operands and results

    def num_operands(self) -> int:
        return len(shown_operands(self.ir))

    def operand(self, index: int) -> OperandView:
        position = self._at(range(self.num_operands()), index, "operand")
        return self._operands.setdefault(position, OperandView(self, position))

    def operands(self) -> list[OperandView]:
        return [self.operand(position) for position in range(self.num_operands())]

    def operand_source(self, index: int) -> Tensor:
        return self.recording.cell_of(self._at(shown_operands(self.ir), index, "operand"))

    def operands_source(self) -> list[Tensor]:
        return [self.recording.cell_of(value) for value in shown_operands(self.ir)]

    def num_results(self) -> int:
        return len(shown_results(self.ir))

    def result(self, index: int) -> Tensor:
        return self.recording.cell_of(self._at(shown_results(self.ir), index, "result"))

    def results(self) -> list[Tensor]:
        return [self.recording.cell_of(value) for value in shown_results(self.ir)]

    def _at(self, items: Sequence[Item], index: int, what: str) -> Item:
        if not -len(items) <= index < len(items):
            raise ValueError(f"{self.name()} has no {what} {index}; it has {len(items)}")
        return items[index]

    def get_input_names(self) -> list[str]:
        return list(self.identity.operand_names)

    def get_output_names(self) -> list[str]:
        return list(self.identity.result_names)

    def get_output_intermediate_status(self) -> list[bool]:
        """No result exists only for the gradient's sake."""
        return [False] * self.num_results()

    def get_input_grad_semantics(self) -> list[bool]:
        """Whether each operand can get a gradient."""
        op, definition = self.ir, self.ir.definition
        if not isinstance(definition, Op) or not any(value.type.dtype.is_inexact for value in shown_results(op)):
            return [False] * self.num_operands()
        is_derived = op.regions and not definition.rules.exist
        unruled = [] if is_derived else definition.rules.select((True,) * len(op.operands)).unruled
        operands = enumerate(shown_operands(op))
        return [value.type.dtype.is_inexact and position not in unruled for position, value in operands]

    def is_no_need_buffer(self, value: Tensor) -> bool:
        """Whether it is known that the gradient of this operation needs at most the shape of that operand."""
        op, definition, operand = self.ir, self.ir.definition, value_in(self.recording, value)
        if not isinstance(definition, Op) or not definition.rules.exist or operand not in op.operands:
            return False
        read = definition.rules.select((True,) * len(op.operands)).read
        return all(op.operands[position] is not operand for position in read)

    def may_overwrite_operand(self) -> bool:
        """Whether its result can take the memory of its first operand, a computed value that only it uses."""
        op, body = self.ir, self.recording.body
        parts = list(op.regions[0].ops) if op.definition.kind is Kind.COMPOSITE else [op]
        if not op.operands or self.num_results() != 1 or op.operands[0].type != op.results[0].type or op not in body:
            return False
        source = op.operands[0].op
        is_own = (
            source is not None and source.definition not in boundary.ALL and source.definition.kind is not Kind.VIEW
        )
        is_last_use = len(body.uses(op.operands[0])) == 1 and body.block_of(op.operands[0]) is body.block_of(op)
        is_elementwise = bool(parts) and all(
            part.definition.kind is Kind.ELEMENTWISE or not part.operands for part in parts
        )
        return is_own and is_last_use and is_elementwise

    # Attributes

    @property
    def _notes(self) -> dict[str, object]:
        return self.recording.notes.setdefault(self.ir, {})

    def attrs(self) -> dict[str, object]:
        attributes = dict(self.identity.attributes)
        if cells := self.results():
            attributes["stop_gradient"] = [cell.grad_edge is None and not cell.wants_grad for cell in cells]
        if any(cell.persistable for cell in cells):
            attributes["persistable"] = [cell.persistable for cell in cells]
        return attributes | self._notes

    def get_attr_names(self) -> list[str]:
        return list(self.attrs())

    def has_attr(self, name: str) -> bool:
        return name in self.attrs()

    def int_attr(self, name: str) -> int | None:
        found = self.attrs().get(name)
        return found if isinstance(found, int) and not isinstance(found, bool) else None

    def str_attr(self, name: str) -> str | None:
        found = self.attrs().get(name)
        return found if isinstance(found, str) else None

    def _set_attrs(self, attributes: Mapping[str, object]) -> None:
        """One of the operation's own attributes changes what it computes. Any other is a note."""
        own = self.identity.attributes
        if flags := attributes.keys() & {"stop_gradient", "persistable"}:
            raise ValueError(f"{min(flags)} belongs to each result, so set it there")
        if changes := {name: value for name, value in attributes.items() if name in own and value != own[name]}:
            change_attributes(self.recording, self.ir, changes)
        self._notes.update({name: value for name, value in attributes.items() if name not in own})

    def set_bool_attr(self, name: str, value: bool) -> None:
        self._set_attrs({name: bool(value)})

    def set_int_attr(self, name: str, value: int) -> None:
        self._set_attrs({name: int(value)})

    def set_str_attr(self, name: str, value: str) -> None:
        self._set_attrs({name: str(value)})

    def set_int_array_attr(self, name: str, values: Sequence[int]) -> None:
        self._set_attrs({name: [int(value) for value in values]})

    def set_str_array_attr(self, name: str, values: Sequence[str]) -> None:
        self._set_attrs({name: [str(value) for value in values]})

    def set_execution_stream(self, stream: str) -> None:
        """A note, which the compiler's schedule does not follow."""
        self.set_str_attr("execution_stream", stream)

    def set_scheduling_priority(self, priority: int) -> None:
        """A note, which the compiler's schedule does not follow."""
        self.set_int_attr("scheduling_priority", priority)

    def erase_attr(self, name: str) -> None:
        if name not in self._notes and self.has_attr(name):
            raise ValueError(f"{self.name()} cannot do without its attribute {name}")
        self._notes.pop(name, None)

    def copy_attrs_from(self, other: OperationView) -> None:
        """Take its notes, and its attributes too if it is the same kind of operation."""
        is_alike = other.identity.name == self.identity.name
        self._set_attrs((other.identity.attributes if is_alike else {}) | other.recording.notes.get(other.ir, {}))

    @property
    def op_role(self) -> int:
        """0 in the forward part, 1 in the backward part, and 2 for an optimizer's write."""
        return int(self.recording.roles[self.ir])

    @op_role.setter
    def op_role(self, role: int) -> None:
        self.recording.roles[self.ir] = OpRole(role)
        self.recording.body.version += 1

    @property
    def chunk_id(self) -> object:
        return self._notes.get("chunk_id", -1)

    @chunk_id.setter
    def chunk_id(self, number: int) -> None:
        self.set_int_attr("chunk_id", number)

    # Structure

    def get_parent_block(self) -> BlockView:
        return self.program.view_of_block(self.recording.body.block_of(self.ir))

    def blocks(self) -> list[BlockView]:
        """The arms of a branch, or the body of a loop."""
        return [self.program.view_of_block(region) for region in open_regions(self.ir)]

    def num_regions(self) -> int:
        return len(open_regions(self.ir))

    def as_if_op(self) -> IfOp:
        if self.ir.definition is not if_else:
            raise ValueError(f"{self.name()} is not a pd_op.if")
        return IfOp(self)

    def as_while_op(self) -> WhileOp:
        if self.ir.definition is not while_loop:
            raise ValueError(f"{self.name()} is not a pd_op.while")
        return WhileOp(self)

    def replace_all_uses_with(self, values: Sequence[Tensor]) -> None:
        if len(values) != self.num_results():
            raise ValueError(f"{self.name()} has {self.num_results()} results, but is given {len(values)} values")
        new = [value_in(self.recording, value) for value in values]
        replace_all_uses(self.recording, dict(zip(self.ir.results, new)))

    def move_before(self, other: OperationView) -> None:
        self.recording.body.move(self.ir, self.recording.body.before(other.ir))

    def erase(self) -> None:
        self.recording.release_variables()
        if is_only_drawing(self.recording, self.ir):
            bypass_generator(self.recording, self.ir)
        self.recording.body.erase(self.ir)
        self.recording.frames[0].shared.clear()

    def clone(self, mapping: IrMapping, options: CloneOptions | None = None) -> OperationView:
        """Add a copy at the insertion point, on what `mapping` has for the operands. That gains the results.

        A program reads each variable once, so the copy of a `builtin.parameter` is that read.
        """
        options, target = options or CloneOptions(), open_recording("Operation.clone")
        if (self.ir.operands and not options.clone_operands) or (self.num_regions() and not options.clone_regions):
            raise NotImplementedError("an operation cannot be cloned without its operands and regions")
        with target.inserting(target.body.point):
            copy = copy_operation(self.recording, self.ir, target, mapping)
        return target.program.view_of(copy)
