"""Where new operations go, and branches and loops that are built block by block."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from oarlock.core import primitives as P
from oarlock.core.control.branch import if_else
from oarlock.core.control.joining import tensor_in
from oarlock.core.control.loop import while_loop
from oarlock.core.shapes import expect_equal
from oarlock.core.tensor import Tensor
from oarlock.ir import OpDef, Operation, TensorType, Type, Value, dtypes
from oarlock.ir.sizes import fresh_symbol, symbols_of
from oarlock.static import boundary
from oarlock.static.block_view import BlockView
from oarlock.static.body import Point, ProgramBlock, outside_values, refusal
from oarlock.static.control_views import IfOp, WhileOp
from oarlock.static.copying import IrMapping
from oarlock.static.editable import OpRole
from oarlock.static.edits import check_type, conformed
from oarlock.static.groups import shown_operands
from oarlock.static.open_recording import OpenRecording, open_recording
from oarlock.static.operation_view import IN_PLACE, OperationView
from oarlock.static.program import Program, checked_program
from oarlock.static.values import ValueType, value_in


class InsertionPoint(NamedTuple):
    recording: OpenRecording
    point: Point

    def block(self) -> BlockView:
        return self.recording.program.view_of_block(self.point.block)

    def get_operation(self) -> OperationView:
        """The operation before which new ones go."""
        return self._neighbour(0, "the insertion point is at the end of its block")

    def next(self) -> OperationView:
        """The operation after `get_operation()`."""
        return self._neighbour(1, "the insertion point is before the last operation of its block")

    def prev(self) -> OperationView:
        """The operation after which new ones go."""
        return self._neighbour(-1, "the insertion point is at the start of its block")

    def _neighbour(self, offset: int, problem: str) -> OperationView:
        ops, (block, before) = self.block().ops, self.point
        earlier = block.ops if before is None else block.ops[: self.recording.body.index_of(before)]
        index = sum(map(self.recording.is_shown, earlier)) + offset
        if not 0 <= index < len(ops):
            raise ValueError(problem)
        return ops[index]


def get_current_insertion_point() -> InsertionPoint:
    recording = open_recording("get_current_insertion_point")
    return InsertionPoint(recording, recording.body.point)


def set_insertion_point(point: InsertionPoint | OperationView) -> None:
    """Add a program's new operations before this one, or at a point that was saved."""
    point.recording.set_point(
        point.point if isinstance(point, InsertionPoint) else point.recording.body.before(point.ir)
    )


def set_insertion_point_after(op: OperationView) -> None:
    op.recording.release_variables()
    recording, point = op.recording, op.recording.body.after(op.ir)
    while (write := point.before) and write.definition is boundary.write_variable and not recording.is_shown(write):
        point = recording.body.after(write)  # it belongs to the draw before it
    recording.set_point(point)


def set_insertion_point_to_block_end(block: BlockView) -> None:
    block.recording.set_point(Point(block.ir))


def reset_insertion_point_to_start() -> None:
    recording = open_recording("reset_insertion_point_to_start")
    recording.set_point(recording.body.at(recording.body.root, 0))


def reset_insertion_point_to_end() -> None:
    recording = open_recording("reset_insertion_point_to_end")
    recording.set_point(Point(recording.body.root))


def get_op_role() -> int:
    """The `op_role` that new operations get."""
    return int(open_recording("get_op_role").role)


def set_op_role(role: int) -> None:
    """Give new operations this `op_role`. -1 is the default, forward."""
    open_recording("set_op_role").role = OpRole(max(role, 0))


def get_chunk_id() -> int:
    """The `chunk_id` that new operations get."""
    return open_recording("get_chunk_id").chunk_id


def set_chunk_id(chunk_id: int) -> None:
    open_recording("set_chunk_id").chunk_id = chunk_id


def _flag(recording: OpenRecording, condition: Tensor) -> Value:
    if not isinstance(condition, Tensor) or condition.dtype is not dtypes.bool_:
        raise TypeError("a condition must be a bool tensor")
    expect_equal(condition.ir_type.numel, 1, f"a condition must have one element, not the shape {condition.shape}")
    return recording.operand(P.reshape(condition, shape=()) if condition.ndim else condition)


def _outermost(function: str) -> OpenRecording:
    recording = open_recording(function)
    if recording.is_speculative:
        raise NotImplementedError(f"{function} cannot be used inside the functions of static.nn.cond or while_loop")
    return recording


def _with_regions(
    recording: OpenRecording, definition: OpDef, operands: Sequence[Value], regions: Sequence[ProgramBlock]
) -> OperationView:
    types = [value.type for value in regions[0].arguments]
    op = recording.place(Operation(definition, operands, {}, types, regions, recording.where()))
    recording.body.note_edit()
    return recording.program.view_of(op)


def build_if_op(cond: Tensor) -> IfOp:
    """A branch with two empty blocks. End each with `cf_yield`, then call `update_output`."""
    recording = _outermost("build_if_op")
    return _with_regions(recording, if_else, [_flag(recording, cond)], [ProgramBlock(), ProgramBlock()]).as_if_op()


def build_while_op(cond: Tensor, loop_vars: Sequence[Tensor]) -> WhileOp:
    """A loop with an empty body, which must `cf_yield` the next condition and variables. These keep their shapes."""
    recording, body = _outermost("build_while_op"), ProgramBlock()
    operands = [_flag(recording, cond), *[recording.operand(tensor_in(item)) for item in loop_vars]]
    for value in operands[1:]:
        body.add_argument(value.type)
    return _with_regions(recording, while_loop, operands, [body]).as_while_op()


def cf_yield(values: Sequence[Tensor]) -> None:
    """End the block that has the insertion point, with these results."""
    recording, tensors = _outermost("cf_yield"), [tensor_in(item) for item in values]
    block = recording.body.point.block
    if block.owner is None or block.terminator is not None:
        raise refusal("cf_yield ends a block of a branch or a loop, once")
    is_loop, types = block.owner.definition is while_loop, [value.type for value in block.owner.results]
    if (is_loop or types) and len(tensors) != is_loop + len(types):
        raise refusal(f"this block must yield {is_loop + len(types)} values, not {len(tensors)}")
    with recording.inserting(Point(block)):
        operands = [_flag(recording, tensors.pop(0))] if is_loop else []
        for position, type_ in enumerate(types):
            tensors[position] = conformed(tensors[position], _as_yielded(recording, tensors[position], type_))
        operands += map(recording.operand, tensors)
        recording.place(Operation(boundary.yield_, operands, {}, [], (), recording.where()))


def _as_yielded(recording: OpenRecording, tensor: Tensor, result: Type) -> Type:
    """A result's type, but with the tensor's own sizes where a branch's blocks may differ."""
    check_type(tensor.ir_type, result)
    if not isinstance(result, TensorType):
        return result
    body, pairs = recording.body, zip(result.shape, tensor.ir_type.shape)
    return result.with_shape(size if body.reveals(symbols_of(size), body.point) else own for size, own in pairs)


def append_shadow_output(program: Program, value: Tensor, name: str, offset: int | None = None) -> None:
    """Make a value an output called `name`, which passes keep and a run leaves in the scope.

    `offset` is the new operation's position.
    """
    output, block = program.recording.add_fetch(name, value, is_shadow=True), program.global_block()
    if offset is not None:
        block.move_op(program.view_of(output.raw_value.op), offset)


def append_shadow_outputs(program: Program, values: Sequence[Tensor], offset: int, name_prefix: str) -> None:
    for number, value in enumerate(values):
        append_shadow_output(program, value, f"{name_prefix}{number}", offset + number)


def fetch(x: Tensor, name: str, col: int) -> Tensor:
    """Make a value the next result of a run that is given no `fetch_list`."""
    recording = open_recording("fetch")
    if col != (count := len(recording.outputs(is_shadow=False))):
        raise ValueError(f"the program has {count} fetches, so the next one's col is {count}, not {col}")
    return recording.add_fetch(name, x)


def get_used_external_value(user: OperationView | BlockView) -> list[Tensor]:
    """What a block uses from outside. For an operation, the operands come first."""
    if isinstance(user, BlockView):
        values = [value for value in outside_values(user.ir.ops) if value not in user.ir.arguments]
    else:
        values = outside_values([user.ir]) if user.num_regions() else list(shown_operands(user.ir))
    return [user.recording.cell_of(value) for value in values]


def get_op_inplace_info(op: OperationView) -> dict[int, int]:
    """For each result that takes an operand's memory, that operand's position."""
    return {0: 0} if op.has_attr(IN_PLACE) and op.may_overwrite_operand() else {}


def clone_program(program: Program) -> tuple[Program, tuple[list[Tensor], list[Tensor]]]:
    """A copy, with the values of the original and their copies."""
    mapping = IrMapping()
    twin = program.clone(mapping)
    originals = [result for block in program.blocks for op in block.ops for result in op.results()]
    return twin, (
        originals,
        [twin.recording.cell_of(mapping.copies[value_in(program.recording, x)]) for x in originals],
    )


def translate_to_pir(legacy_program: Program) -> Program:
    """A copy of the program whose `desc` is given, as every program is PIR already."""
    return checked_program(legacy_program).clone()


def create_shaped_type(type_: ValueType, shape: Sequence[int]) -> ValueType:
    return ValueType(TensorType(type_.dtype, tuple(fresh_symbol() if size < 0 else size for size in shape)))


def value_is_persistable(value: Tensor) -> bool:
    return bool(value.persistable)
