"""Gives a program the lowest version of PIR that holds it, so that Paddle 3.0 reads it too.

Later versions widened attributes and added a few. Paddle upgrades an older file as it reads it.
"""

from __future__ import annotations

from typing import Any

from oarlock.core.signatures import has_signature, oldest_signature_of, signature_of
from oarlock.formats.program import StoredOp, StoredProgram, StoredTensor
from oarlock.interop.export.builder import stored_attribute
from oarlock.ir import dtypes

_OLDEST = 1
_WIDEST_INT = 2**31 - 1


def lower_version(program: StoredProgram) -> None:
    """Change it to the first version, unless some operation needs a later one."""
    ops = list(program.body.walk())
    attributes = [_oldest_attributes(program, op) for op in ops]
    if None not in attributes:
        for op, attrs in zip(ops, attributes):
            op.attrs = attrs or {}
        program.version = _OLDEST


def _oldest_attributes(program: StoredProgram, op: StoredOp) -> dict[str, Any] | None:
    name = op.name.removesuffix("_")
    if not has_signature(name):
        return op.attrs
    new, old = signature_of(name), oldest_signature_of(name)
    if old is new:
        return op.attrs
    if old is None or old.operands != new.operands:
        return None
    attrs, old_types = dict(op.attrs), {parameter.name: parameter.type for parameter in old.attributes}
    for parameter in new.attributes:
        if parameter.name not in old_types:
            if attrs.pop(parameter.name) != parameter.default:
                return None
        elif old_types[parameter.name] != parameter.type:
            if not _narrows(attrs[parameter.name], program.types[op.outputs[0][0]]):
                return None
            attrs[parameter.name] = stored_attribute(old_types[parameter.name], attrs[parameter.name])
    return attrs


def _narrows(value: Any, result: object) -> bool:
    """Whether 32 bits serve as well. Single precision does for any result but one of double precision."""
    if isinstance(value, list):
        return all(_narrows(item, result) for item in value)
    if isinstance(value, int):
        return abs(value) <= _WIDEST_INT
    return isinstance(result, StoredTensor) and result.dtype is not dtypes.float64
