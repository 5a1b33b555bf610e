"""Makes one scan of those that run the same recurrence on the same operands, and only stack different values.

That is how a scan's backward gets what it needs from the forward loop, without running it again.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from oarlock.compiler.passes.merge_loops import ValueNumbering
from oarlock.core.builder import attribute_key
from oarlock.core.control.scan_op import scan_loop
from oarlock.ir import Block, OpenBlock, Operation, Value


def merge_scans(block: Block) -> Block:
    if sum(op.definition is scan_loop for op in block.ops) < 2:
        return block
    families, numbers = _families(block)
    merged = OpenBlock()
    copies = {value: merged.add_argument(value.type) for value in block.arguments}
    for op in block.ops:
        if op.definition is not scan_loop:
            merged.add_copy(op, copies)
        elif op in families:
            merged.ops.append(_joint_scan(families[op], numbers, copies))
    return merged.closed(copies[value] for value in block.results)


def _families(block: Block) -> tuple[dict[Operation, list[Operation]], dict[Value, int]]:
    """The scans that can be one, by the first of them, and a number for each value that equal ones share."""
    numbering, families = ValueNumbering(), defaultdict(list)
    numbers = {value: numbering.of(value) for value in block.arguments}
    for op in block.ops:
        if any(inner.definition.communicates for inner in Block((), [op]).walk()):
            numbers.update((value, numbering.of(value)) for value in op.results)
            loop = numbering.of(op)
        elif op.definition is scan_loop:
            (results, _), count = numbering.of_region(op.regions[0]), op.attrs["carries"]
            loop = numbering.of(attribute_key(op.attrs), *[numbers[value] for value in op.operands], results[:count])
            roles = [*range(count), *[(number,) for number in results[count:]]]
            numbers.update((value, numbering.of(loop, role)) for value, role in zip(op.results, roles))
        else:
            loop = numbering.add(op, numbers)
        if op.definition is scan_loop:
            families[loop].append(op)
    return {family[0]: family for family in families.values()}, numbers


def _joint_scan(family: Sequence[Operation], numbers: dict[Value, int], copies: dict[Value, Value]) -> Operation:
    """A scan that has every body of the family. A later pass merges what those have in common."""
    first, body = family[0], OpenBlock()
    arguments = [body.add_argument(value.type) for value in first.regions[0].arguments]
    sources: dict[int, tuple[Value, Value]] = {}
    for op in family:
        inner = dict(zip(op.regions[0].arguments, arguments, strict=True))
        for step in op.regions[0].ops:
            body.add_copy(step, inner)
        for result, source in zip(op.results, op.regions[0].results):
            sources.setdefault(numbers[result], (result, inner[source]))
    region, types = body.closed(source for _, source in sources.values()), [r.type for r, _ in sources.values()]
    joint = Operation(scan_loop, [copies[v] for v in first.operands], first.attrs, types, [region], first.location)
    by_number = dict(zip(sources, joint.results))
    copies.update((result, by_number[numbers[result]]) for op in family for result in op.results)
    return joint
