"""Rules for what decides how a program goes on: branches, loops, run-time sizes and returns to Python."""

from __future__ import annotations

from collections.abc import Sequence

from oarlock.compiler.lowering.builder import ScheduleBuilder, counting_view, load, lowers, stored_type
from oarlock.compiler.schedule import steps as S
from oarlock.compiler.schedule.memory import BufferView
from oarlock.core import primitives as P
from oarlock.core.control.branch import if_else
from oarlock.core.control.loop import while_loop
from oarlock.core.control.scan_op import grouped, scan_loop
from oarlock.ir import Block, Dim, Kind, Operation, TensorType, dtypes, sizes


def call_host(builder: ScheduleBuilder, op: Operation, *operands: BufferView) -> list[BufferView]:
    dense = [builder.contiguous(view) for view in operands]
    builder.steps.append(S.HostCall(op, dense, op.symbols() - builder.symbols, builder.location))
    builder.symbols |= op.symbols()
    results = [builder.new(value.type.dtype, value.tensor_type.shape) for value in op.results]
    builder.steps.append(S.HostResults(results))
    return results


lowers(Kind.HOST)(call_host)


@lowers(P.define_size)
def _define_size(builder: ScheduleBuilder, op: Operation, count: BufferView) -> BufferView:
    for name in builder.unbound([op.result.type], [op.result.type]):
        builder.call("load_size", builder.in_memory(count), S.Output(name), is_barrier=True)
        builder.symbols.add(name)
    return builder.new(dtypes.bool_, op.result.tensor_type.shape)


@lowers(P.require_size)
def _require_size(builder: ScheduleBuilder, op: Operation) -> list[BufferView]:
    builder.call(
        "require_size", op.attrs["size"], int(op.attrs["relation"] == "=="), op, can_fail=True, is_barrier=True
    )
    return []


def _body(
    builder: ScheduleBuilder, region: Block, arguments: Sequence[BufferView], symbols: set[str]
) -> tuple[ScheduleBuilder, list[BufferView]]:
    inner = ScheduleBuilder(builder.symbols | symbols)
    return inner, inner.block(region, arguments)


@lowers(if_else)
def _branch(builder: ScheduleBuilder, op: Operation, condition: BufferView, *captured: BufferView) -> list[BufferView]:
    lowered = [_body(builder, region, captured, set()) for region in op.regions]
    types = [stored_type(value.type) for value in op.results]
    targets = [builder.new(*type_, view.order()) for type_, view in zip(types, lowered[0][1])]
    arms = []
    for inner, results in lowered:
        moves = [(inner.owned(view, target.order()).buffer, target.buffer) for view, target in zip(results, targets)]
        arms.append(S.Body(inner.steps, moves, builder.unbound(types, results)))
    builder.symbols |= arms[0].sizes.keys()
    builder.steps.append(S.Branch(builder.in_memory(condition), arms, [target.buffer for target in targets]))
    return targets


@lowers(while_loop)
def _loop(builder: ScheduleBuilder, op: Operation, *operands: BufferView) -> list[BufferView]:
    (region,), count = op.regions, 1 + len(op.results)
    types = [TensorType(dtypes.bool_, ()), *[stored_type(value.type) for value in region.arguments[: count - 1]]]
    before = builder.unbound(types, operands)
    orders = [view.order() for view in operands[:count]]
    if before:
        builder.steps.append(S.SetSizes(before))
    carries = [
        builder.copy(view._replace(shape=type_.shape), order, replaces=view.buffer)
        for type_, view, order in zip(types, operands, orders)
    ]
    inner, results = _body(builder, region, [*carries[1:], *operands[count:]], set(before))
    moves = [
        (inner.owned(view, order).buffer, carry.buffer)
        for view, carry, order in zip(results, carries, orders)
        if view != carry
    ]
    finals = [stored_type(value.type) for value in op.results]
    after = builder.unbound(finals, carries[1:])
    body = S.Body(inner.steps, moves, builder.unbound(types, results))
    builder.steps.append(S.Loop(carries[0], body, [carry.buffer for carry in carries]))
    if after:
        builder.steps.append(S.SetSizes(after))
        builder.symbols |= after.keys()
    return carries[1:]


@lowers(scan_loop)
def _scan(builder: ScheduleBuilder, op: Operation, *operands: BufferView) -> list[BufferView]:
    """A symbol counts the iterations, so a slice is a view, and what is stacked is stored straight into its row."""
    (region,), (starts, sliced, captured), length = op.regions, grouped(operands, op.attrs), op.attrs["length"]
    done = sizes.symbol(f"t{len(builder.symbols)}")
    position = length - 1 - done if op.attrs["reverse"] else done
    carries = [builder.copy(view, view.order(), replaces=view.buffer) for view in starts]
    arguments = [*carries, *[_row(view, position) for view in sliced], *_ready_to_multiply(builder, op, captured)]
    inner, results = _body(builder, region, arguments, {done.text})
    first, stacks = ScheduleBuilder(inner.symbols), []
    for view in results[len(carries) :]:
        order = view.order()
        stacks.append(builder.new(view.buffer.dtype, (length, *view.shape), (0, *[axis + 1 for axis in order])))
        is_carry = any(view.buffer is carry.buffer for carry in carries)  # stored first, it can be updated in place
        (first if is_carry else inner).piece(_row(stacks[-1], position), order, view)
    moves = [
        (inner.owned(view._replace(shape=carry.shape), carry.order()).buffer, carry.buffer)
        for view, carry in zip(results, carries)
        if view != carry
    ]
    goes_on = _is_less(builder, 0, length)
    moves += [(_is_less(inner, done + 1, length).buffer, goes_on.buffer), *[(s.buffer, s.buffer) for s in stacks]]
    body = S.Body(first.steps + inner.steps, moves, {done.text: done + 1})
    builder.steps.append(S.SetSizes({done.text: 0}))
    builder.steps.append(S.Loop(goes_on, body, [view.buffer for view in (goes_on, *carries, *stacks)]))
    return [*carries, *stacks]


def _row(stack: BufferView, position: Dim) -> BufferView:
    return BufferView(stack.buffer, stack.offset + position * stack.strides[0], stack.shape[1:], stack.strides[1:])


def _is_less(builder: ScheduleBuilder, a: Dim, b: Dim) -> BufferView:
    operands = tuple(load(counting_view(size, ()), ()) for size in (a, b))
    return builder.store(builder.new(dtypes.bool_, ()), (), S.Term(P.less.name, dtypes.bool_, operands))


def _ready_to_multiply(builder: ScheduleBuilder, op: Operation, captured: Sequence[BufferView]) -> list[BufferView]:
    """The captured values. A transposed weight is rearranged once here, and not by each iteration's product."""
    (region,) = op.regions
    weights = {inner.operands[1] for inner in region.ops if inner.definition is P.matmul}
    return [
        builder.copy(view) if argument in weights and view.strides[-1] not in (0, 1) else view
        for argument, view in zip(grouped(region.arguments, op.attrs).captured, captured)
    ]
