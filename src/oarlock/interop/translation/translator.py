"""Walks a stored program, calling each operation's rule. Under a recording, that builds our IR."""

from __future__ import annotations

import collections
import functools
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from typing import Any, TypeAlias

from oarlock.core import primitives as P
from oarlock.core.control.joining import Absence
from oarlock.core.conversion import astype
from oarlock.core.tensor import Tensor
from oarlock.formats import limits
from oarlock.formats.errors import FormatError, quoted
from oarlock.formats.program import (
    Float64,
    Int64,
    Scalar,
    StoredArray,
    StoredBlock,
    StoredOp,
    StoredProgram,
    StoredTensor,
    are_scalar_and_single,
)
from oarlock.interop.translation.table import Rule, find_rule
from oarlock.ir import TensorType

Variables: TypeAlias = MutableMapping[str, Any]
"""Holds tensors, and lists of them. A list is never changed once it is there."""

UNSET = Absence.IRRELEVANT
"""The value of a variable that no path so far has assigned."""
_MISSING: Any = object()
_UPDATE_THEIR_STATE = """batch_norm_ sync_batch_norm_ rnn_ quantize_linear_ dequantize_linear_
    fake_quantize_range_abs_max_ fake_quantize_moving_average_abs_max_
    fake_quantize_dequantize_moving_average_abs_max_"""
_OVERWRITTEN_OPERAND = {"assign_out_": 1, "where_": 1, **dict.fromkeys(_UPDATE_THEIR_STATE.split())}
"""The in-place operations whose first result is not their first operand. With None it is a new tensor."""


def overwritten_operand(name: str) -> int | None:
    """The position of the operand that an operation's first result replaces."""
    return _OVERWRITTEN_OPERAND.get(name, 0) if name.endswith("_") else None


def unsupported_operations(program: StoredProgram) -> collections.Counter[str]:
    return collections.Counter(op.name for op in program.body.walk() if not find_rule(op.name, program.is_legacy))


def _plain(attribute: Any) -> Any:
    if isinstance(attribute, list):
        return [_plain(item) for item in attribute]
    if isinstance(attribute, Int64):
        return int(attribute)
    if isinstance(attribute, Float64):
        return float(attribute)
    return attribute.value if isinstance(attribute, Scalar) else attribute


class Translator:
    def __init__(self, program: StoredProgram, *, training: bool = False) -> None:
        if unknown := unsupported_operations(program):
            listed = ", ".join(map(quoted, sorted(unknown)[:20]))
            raise FormatError(program.source, f"the program uses operations that oarlock cannot run: {listed}")
        if not program.outputs:
            raise FormatError(program.source, "the program has no outputs; it was not saved for inference")
        self.program, self.training = program, training
        self._homes: dict[str, str] = {}
        """The result of a PIR in-place operation is another name for the operand that it overwrites."""
        for op in program.body.walk():
            position = overwritten_operand(op.name)
            if position is not None and op.inputs.get(position) and op.outputs.get(0):
                self._homes[op.outputs[0][0]] = self.home(op.inputs[position][0])

    def __call__(self, inputs: Sequence[Tensor], weights: Mapping[str, Any]) -> list[Tensor]:
        """The program's outputs. `weights` are by name."""
        program = self.program
        variables = {weight.variable: weights.get(weight.name, UNSET) for weight in program.weights}
        variables.update(zip([port.variable for port in program.inputs], inputs, strict=True))
        self.run(program.body, variables)
        outputs = [variables.get(self.home(port.variable)) for port in program.outputs]
        for port, output in zip(program.outputs, outputs):
            if not isinstance(output, Tensor):
                raise FormatError(program.source, f"the output {quoted(port.name)} is never computed, or is no tensor")
        return [output.new_cell() for output in outputs]  # type: ignore[union-attr]

    def home(self, variable: str) -> str:
        return self._homes.get(variable, variable)

    def assigned_in(self, blocks: Sequence[StoredBlock]) -> list[str]:
        found = (name for block in blocks for op in block.walk() for names in op.outputs.values() for name in names)
        return list(dict.fromkeys(map(self.home, found)))

    def read(self, variables: Variables, name: str, *, may_be_unset: bool = False) -> Any:
        value, declared = variables.get(self.home(name), _MISSING), self.program.types.get(name)
        if value is not _MISSING and value is not UNSET:
            return value
        if isinstance(declared, StoredArray):
            return []
        if may_be_unset:
            return UNSET
        if value is _MISSING or not isinstance(declared, StoredTensor):
            raise ValueError(f"the variable {quoted(name)} is read before it is assigned")
        return P.filled(tuple(max(size, 0) for size in declared.shape), 0, declared.dtype)

    def write(self, variables: Variables, name: str, value: Any) -> None:
        variables[self.home(name)] = self.as_declared(name, value)

    def as_declared(self, name: str, value: Any) -> Any:
        """Versions of Paddle differ in whether one number has shape [] or [1], and in the width of integer results."""
        declared = self.program.types.get(name)
        if not isinstance(value, Tensor):
            return value
        found: TensorType = value.ir_type
        if type(found.numel) is int and found.numel * found.dtype.itemsize > limits.MOST_COMPUTED_BYTES:
            raise ValueError(f"a {found} is larger than the limit of {limits.MOST_COMPUTED_BYTES} bytes")
        if not isinstance(declared, StoredTensor):
            return value
        if are_scalar_and_single(found.shape, declared.shape):
            value = P.reshape(value, shape=declared.shape)
        return astype(value, declared.dtype) if found.dtype.is_integer and declared.dtype.is_integer else value

    def run(self, block: StoredBlock, variables: Variables) -> None:
        for op in block.ops:
            self.apply(op, variables)

    def rule_of(self, op: StoredOp) -> Rule:
        found = find_rule(op.name, self.program.is_legacy)
        assert found is not None
        return found

    def apply(self, op: StoredOp, variables: Variables) -> None:
        rule = self.rule_of(op)
        try:
            if rule.is_structural:
                rule.function(self, op, variables)
                return
            results = rule.apply(functools.partial(self._argument, op, variables), training=self.training)
            for name, value in self._assignments(op, rule, results):
                self.write(variables, name, value)
        except FormatError:
            raise
        except Exception as error:  # whatever a damaged file or an unfitting input makes the API raise
            cause = ascii(str(error)[:400])[1:-1] or type(error).__name__
            raise FormatError(self.program.source, f"cannot run the operation {quoted(op.name)}: {cause}") from error

    def _argument(self, op: StoredOp, variables: Variables, spellings: Sequence[Any]) -> Any:
        for spelling in spellings:
            slot = spelling.rstrip("*") if isinstance(spelling, str) else spelling
            if names := op.inputs.get(slot):
                values = [self.read(variables, name) for name in names]
                return values if slot != spelling or len(values) > 1 else values[0]
            if slot in op.attrs:
                return _plain(op.attrs[slot])
        return None

    def _assignments(self, op: StoredOp, rule: Rule, results: list[Any]) -> Iterator[tuple[str, Any]]:
        """A rule gives a tuple for several results, and may leave out the last ones if only training reads them."""
        for position, (slot, value) in enumerate(zip(rule.results, results)):
            if slot.endswith("*"):
                value = list(value)
                if names := op.outputs.get(slot[:-1]):
                    yield from zip(names, value, strict=True)
            if names := op.outputs.get(position) or op.outputs.get(slot):
                yield names[0], value
