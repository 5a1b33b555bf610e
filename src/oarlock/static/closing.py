"""Copies operations between the compiler's closed form and a program's open one.

closed                                    open
def body(i, step):                        n = while(go, start):
    return less(i, step), add(i, step)        ^i
n = while(go, start, step)                    yield(less(i, step), add(i, step))
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from oarlock.core.control.branch import if_else
from oarlock.core.control.loop import while_loop
from oarlock.ir import Block, Kind, OpenBlock, Operation, Value
from oarlock.ir.location import located
from oarlock.static import boundary
from oarlock.static.body import ProgramBlock, ProgramBody, open_regions, outside_values
from oarlock.static.groups import members_of


class Snapshot(NamedTuple):
    """A program as it stands, in the closed form."""

    block: Block
    """Takes the feeds and the variables, and returns nothing."""
    copies: dict[Value, Value]
    originals: dict[Operation, Operation]


def _copy(op: Operation, operands: Sequence[Value], regions: Sequence[Block], copies: dict[Value, Value]) -> Operation:
    copy = Operation(op.definition, operands, op.attrs, [value.type for value in op.results], regions, op.location)
    copies.update(zip(op.results, copy.results))
    return copy


def open_copy(op: Operation, copies: dict[Value, Value]) -> Operation:
    """An open copy of an operation in either form. `copies` has what stands for some values, and gains the new ones."""
    operands = [copies.get(value, value) for value in op.operands]
    if op.definition not in (if_else, while_loop):
        return _copy(op, operands, op.regions, copies)
    carries = len(op.results) if op.definition is while_loop else 0
    own, captured = operands[: 1 + carries], operands[1 + carries :]
    return _copy(op, own, [_open_region(region, carries, captured, copies) for region in op.regions], copies)


def _open_region(region: Block, carries: int, captured: Sequence[Value], copies: dict[Value, Value]) -> ProgramBlock:
    block = ProgramBlock()
    arguments = [block.add_argument(value.type) for value in region.arguments[:carries]]
    copies.update(zip(region.arguments, [*arguments, *captured], strict=True))
    block.ops = [open_copy(op, copies) for op in region.ops]
    if not isinstance(region, ProgramBlock):
        block.ops.append(Operation(boundary.yield_, [copies[value] for value in region.results], {}, []))
    return block


def closed_copy(op: Operation, copies: dict[Value, Value]) -> Operation:
    """A closed copy of a program's operation, whose operands end with what its regions capture."""
    regions: Sequence[Block] = op.regions
    if op.regions and op.definition.kind is Kind.CONTROL and not open_regions(op):
        regions = [_without_groups(region) for region in regions]
    captured: list[Value] = []
    if blocks := open_regions(op):
        arguments = {argument for block in blocks for argument in block.arguments}
        used = outside_values(inner for block in blocks for inner in block.ops)
        captured = [value for value in used if value not in arguments]
        regions = [_closed_region(op, block, captured) for block in blocks]
    return _copy(op, [copies.get(value, value) for value in (*op.operands, *captured)], regions, copies)


def _closed_parts(op: Operation, copies: dict[Value, Value]) -> list[Operation]:
    """`closed_copy`, or for a group its members."""
    if not op.definition.is_group:
        return [closed_copy(op, copies)]
    members, results = members_of(op, [copies[value] for value in op.operands])
    copies.update(zip(op.results, results))
    return members


def _without_groups(region: Block) -> Block:
    if not any(op.definition.is_group for op in region.walk()):
        return region
    copies = {value: Value(value.type) for value in region.arguments}
    arguments, ops = list(copies.values()), [part for op in region.ops for part in _closed_parts(op, copies)]
    return Block(arguments, ops, [copies[value] for value in region.results])


def _closed_region(owner: Operation, region: ProgramBlock, captured: Sequence[Value]) -> Block:
    end = region.terminator
    if end is None and (owner.results or owner.definition is while_loop):
        raise ValueError(located("a block of this operation does not end with a cf_yield", owner.location))
    block = OpenBlock()
    copies = {value: block.add_argument(value.type) for value in (*region.arguments, *captured)}
    block.ops = [part for op in region.ops if op is not end for part in _closed_parts(op, copies)]
    has_results = end is not None and (owner.results or owner.definition is while_loop)
    return block.closed([copies[value] for value in end.operands] if end and has_results else [])


def snapshot(body: ProgramBody) -> Snapshot:
    block, copies, originals = OpenBlock(), dict[Value, Value](), {}
    for op in body.root.ops:
        if op.definition in boundary.INPUTS:
            copies[op.result] = block.add_argument(op.result.type)
        elif op.definition is boundary.fetch:
            copies[op.result] = copies[op.operands[0]]
        elif op.definition is not boundary.write_variable:
            parts = _closed_parts(op, copies)
            block.ops += parts
            originals.update(dict.fromkeys(parts, op))
    return Snapshot(block.closed([]), copies, originals)
