"""Reads a legacy ProgramDesc (`.pdmodel`) into a stored program."""

from __future__ import annotations

from typing import Any

from oarlock.formats import limits
from oarlock.formats.errors import Damage, quoted
from oarlock.formats.messages import decoded, dtype_of_code
from oarlock.formats.program import (
    Port,
    Slots,
    StoredArray,
    StoredBlock,
    StoredOp,
    StoredProgram,
    StoredTensor,
    StoredType,
    Weight,
    checked_shape,
)

_TENSOR, _TENSOR_ARRAY = 7, 13
_ATTRIBUTE_FIELDS = (
    "int", "float", "string", "ints", "floats", "strings", "bool", "bools", "block", "long", "blocks", "longs",
    "doubles", "var", "vars", "double", "scalar", "scalars",
)  # fmt: skip
_BOOKKEEPING = {b"op_callstack", b"op_namescope", b"op_role", b"op_role_var", b"op_device"}


def from_protobuf(data: bytes) -> StoredProgram:
    problem = "the file is truncated or corrupt, or is not a Paddle program"
    description = decoded("Program", data, problem)
    if not description.blocks:
        raise Damage(problem)
    if sum(len(block.ops) for block in description.blocks) > limits.MOST_OPERATIONS:
        raise Damage(f"the program has more operations than the limit of {limits.MOST_OPERATIONS}")
    program = StoredProgram(is_legacy=True, version=description.version.number)
    for block in description.blocks:
        for variable in block.vars:
            name = _text(variable.name)
            program.types.setdefault(name, _type(variable.type))
            if variable.persistable and variable.type.kind == _TENSOR:
                program.weights.append(Weight(name, name, trainable=not variable.stop_gradient))
    ops = _block(description.blocks, 0, set(), 0).ops
    program.body = StoredBlock([op for op in ops if op.name not in ("feed", "fetch")])
    program.inputs = _ports([op for op in ops if op.name == "feed"], is_input=True)
    program.outputs = _ports([op for op in ops if op.name == "fetch"], is_input=False)
    return program


def _text(data: bytes) -> str:
    return data.decode(errors="backslashreplace")


def _type(entry: Any) -> StoredType:
    if entry.kind not in (_TENSOR, _TENSOR_ARRAY):
        return None
    description = (entry.dense if entry.kind == _TENSOR else entry.array).tensor
    tensor = StoredTensor(dtype_of_code(description.dtype), checked_shape(list(description.dims), allow_unknown=True))
    return tensor if entry.kind == _TENSOR else StoredArray(tensor)


def _ports(ops: list[StoredOp], *, is_input: bool) -> list[Port]:
    ports = []
    for op in ops:
        names = op.outputs.get("Out") if is_input else op.inputs.get("X")
        if not names or type(op.attrs.get("col")) is not int:
            raise Damage(f"the program is corrupt: a {op.name} operation lacks its variable or its column")
        ports.append((op.attrs["col"], Port(names[0], names[0])))
    return [port for _, port in sorted(ports)]


def _block(blocks: Any, index: int, seen: set[int], depth: int) -> StoredBlock:
    if not 0 <= index < len(blocks) or index in seen:
        raise Damage(f"the program is corrupt: block {index} is missing, or is used twice")
    if depth > limits.MOST_BLOCK_DEPTH:
        raise Damage(f"the program is nested deeper than the limit of {limits.MOST_BLOCK_DEPTH}")
    seen.add(index)
    ops = []
    for entry in blocks[index].ops:
        op = StoredOp(_text(entry.type), _slots(entry.inputs), _slots(entry.outputs))
        for attribute in entry.attrs:
            if attribute.name in _BOOKKEEPING:
                continue
            name = _text(attribute.name)
            if not 0 <= attribute.type < len(_ATTRIBUTE_FIELDS):
                raise Damage(f"the attribute {quoted(name)} has the unknown type {attribute.type}")
            field = _ATTRIBUTE_FIELDS[attribute.type]
            stored = getattr(attribute, field)
            values = [_value(item) for item in (stored if field.endswith("s") else [stored])]
            if field in ("block", "blocks"):
                op.blocks += [_block(blocks, number, seen, depth + 1) for number in values]
            elif field in ("var", "vars"):  # an attribute that a variable gives is one more input
                op.inputs[name] = values
            else:
                op.attrs[name] = values if field.endswith("s") else values[0]
        ops.append(op)
    return StoredBlock(ops)


def _slots(entries: Any) -> Slots:
    return {_text(entry.name): [_text(name) for name in entry.variables] for entry in entries}


def _value(item: Any) -> Any:
    if isinstance(item, bytes):
        return _text(item)
    if isinstance(item, int | float):
        return item
    pair = item.complex
    return {1: item.boolean, 2: item.integer, 4: complex(pair.real, pair.imaginary)}.get(item.kind, item.real)
