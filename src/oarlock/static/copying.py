"""Copies single operations within a program, or from one to another."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from oarlock.core.random import generator
from oarlock.core.tensor import Tensor
from oarlock.ir import Dim, Operation, Value
from oarlock.ir.sizes import fresh_symbol, substitute
from oarlock.ir.types import bindings
from oarlock.static import boundary
from oarlock.static.body import nested, outside_values, refusal, resize, sizes_defined_in
from oarlock.static.edits import check_type, conformed
from oarlock.static.groups import facade_of
from oarlock.static.open_recording import OpenRecording
from oarlock.static.values import checked_value


class CloneOptions(NamedTuple):
    clone_regions: bool = True
    clone_operands: bool = True
    clone_successors: bool = True


class IrMapping:
    """What stands for each value in a copy."""

    def __init__(self) -> None:
        self.copies: dict[Value, Value] = {}
        self.sizes: dict[str, Dim] = {}
        """What stands for each unknown size."""
        self._homes: dict[Value, OpenRecording] = {}

    def add(self, old: Tensor, new: Tensor) -> None:
        source, target = checked_value(old), checked_value(new)
        check_type(target.ir.type, source.ir.type)
        self.add_copies(target.recording, {source.ir: target.ir})
        for name, size in bindings(source.ir.type, target.ir.type):
            self.sizes.setdefault(name, size)

    def add_copies(self, home: OpenRecording, copies: Mapping[Value, Value]) -> None:
        self.copies.update(copies)
        self._homes.update(dict.fromkeys(copies, home))

    def has(self, old: Tensor) -> bool:
        return checked_value(old).ir in self.copies

    def look_up(self, old: Tensor) -> Tensor:
        value = checked_value(old).ir
        if value not in self.copies:
            raise ValueError(f"the mapping has nothing for this {value.type}")
        return self._homes[value].cell_of(self.copies[value])

    def size(self) -> int:
        return len(self.copies)


def copy_operation(source: OpenRecording, op: Operation, target: OpenRecording, mapping: IrMapping) -> Operation:
    """Copy an operation to the insertion point of `target`, which is active."""
    sizes, facade = mapping.sizes, facade_of(op)
    copies = {}
    if facade is not None and facade.random_state:  # a copy draws numbers of its own
        mapping.add_copies(target, {op.operands[facade.random_state[0]]: target.value_of(generator.cell)})
    for value in outside_values([op]):
        given = mapping.copies.get(value, value)
        if not target.knows(given):
            raise refusal(f"the mapping lacks a value of the target program for the {value.type} that {op.name} uses")
        copies[value] = target.operand(conformed(target.cell_of(given), substitute(value.type, sizes)))
    if op.definition in (boundary.read_variable, boundary.write_variable):
        return _copy_access(source, op, target, mapping, copies)
    point = source.body.before(op)
    sizes.update({name: fresh_symbol() for name in sizes_defined_in(op) if not source.body.reveals([name], point)})
    used = set(copies)
    copy = target.copy_of(source, op, copies)
    for inner in nested([copy]) if sizes else ():
        resize(inner, sizes)
    for value in copy.results:
        target.edges.pop(value, None)
    target.place(copy)
    if facade is not None and facade.random_state:
        generator.cell.hold_value(copy.results[facade.random_state[1]], None)
    target.body.note_edit()
    mapping.add_copies(target, {old: new for old, new in copies.items() if old not in used})
    return copy


def _copy_access(
    source: OpenRecording, op: Operation, target: OpenRecording, mapping: IrMapping, copies: Mapping[Value, Value]
) -> Operation:
    variable = op.attrs["variable"]
    if id(variable) in source.shared_cells:
        variable = target.stand_in(source.shared_cells[id(variable)])
    if not op.results:
        return target.add_write(variable, copies[op.operands[0]])
    value = target.value_of(variable)
    target.wake(value, target.body.point)
    mapping.add_copies(target, {op.result: value})
    return value.op or op
