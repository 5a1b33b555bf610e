"""Branches, loops, tensor arrays, and PIR's lists of values."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Sequence
from typing import Any

from oarlock import tensor as T
from oarlock.core import primitives as P
from oarlock.core.callback import Printer, call_python
from oarlock.core.control import arrays
from oarlock.core.control.branch import branch
from oarlock.core.control.joining import sequence_in
from oarlock.core.control.loop import carry
from oarlock.core.conversion import as_tensor
from oarlock.core.symbolic import number_tensor
from oarlock.core.tensor import Tensor
from oarlock.formats.program import Slots, StoredBlock, StoredOp, StoredTensor, are_scalar_and_single
from oarlock.interop.translation.arguments import number
from oarlock.interop.translation.table import rule, structural_rule
from oarlock.interop.translation.translator import UNSET, Translator, Variables


def _names(slots: Slots) -> list[str]:
    return [name for names in slots.values() for name in names]


def _values(translator: Translator, variables: Variables, names: Sequence[str]) -> list[Any]:
    return [translator.read(variables, name, may_be_unset=True) for name in names]


def _assign(translator: Translator, variables: Variables, names: Sequence[str], values: Sequence[Any]) -> None:
    for name, value in zip(names, values, strict=True):
        translator.write(variables, name, value)


def _yielded(block: StoredBlock) -> list[str]:
    return _names(block.ops[-1].inputs) if block.ops and block.ops[-1].name == "cf.yield" else []


def _changed_outside(translator: Translator, op: StoredOp, variables: Variables) -> list[str]:
    """The variables of enclosing blocks that an operation's blocks assign."""
    listed = set(op.outputs.get("Out", ()))
    return [name for name in translator.assigned_in(op.blocks) if name in variables or name in listed]


@structural_rule("cf.yield")
def _yield(translator: Translator, op: StoredOp, variables: Variables) -> None:
    """The operation that owns the block reads these operands."""


@structural_rule("builtin.combine")
def _combine(translator: Translator, op: StoredOp, variables: Variables) -> None:
    translator.write(variables, op.outputs[0][0], [translator.read(variables, name) for name in _names(op.inputs)])


@structural_rule("builtin.split")
def _split(translator: Translator, op: StoredOp, variables: Variables) -> None:
    items = translator.read(variables, op.inputs[0][0], may_be_unset=True)
    if items is not UNSET:  # else it is a result that only training reads
        _assign(translator, variables, _names(op.outputs), items)


rule("builtin.slice", "X | index")(lambda items, index: items[index])


@structural_rule("assign assign_array share_data memcpy memcpy_d2h memcpy_h2d c_identity")
def _copy(translator: Translator, op: StoredOp, variables: Variables) -> None:
    source = op.inputs.get(0) or op.inputs["X"]
    _assign(translator, variables, _names(op.outputs), _values(translator, variables, source))


@structural_rule("assign_out")
def _copy_into(translator: Translator, op: StoredOp, variables: Variables) -> None:
    _assign(translator, variables, op.inputs[1], _values(translator, variables, op.inputs[0]))


@structural_rule("if conditional_block conditional_block_infer")
def _branch(translator: Translator, op: StoredOp, variables: Variables) -> None:
    changed = _changed_outside(translator, op, variables)
    results = _names(op.outputs) if op.name == "if" else []

    def path(block: StoredBlock) -> list[Any]:
        inner = ChainMap({}, variables)
        translator.run(block, inner)
        values = _values(translator, inner, _yielded(block) + changed)
        return [translator.as_declared(name, value) for name, value in zip(results + changed, values, strict=True)]

    on_true, on_false = [*op.blocks, StoredBlock()][:2]
    condition = translator.read(variables, (op.inputs.get(0) or op.inputs["Cond"])[0])
    _assign(translator, variables, results + changed, branch(condition, lambda: path(on_true), lambda: path(on_false)))


@structural_rule("select_input")
def _select(translator: Translator, op: StoredOp, variables: Variables) -> None:
    (result,) = op.outputs["Out"]
    first, second = (translator.as_declared(result, value) for value in _values(translator, variables, op.inputs["X"]))
    mask = translator.read(variables, op.inputs["Mask"][0])
    translator.write(variables, result, branch(mask, lambda: second, lambda: first))


def _like(value: Any, before: Any) -> Any:
    """One number may change between shapes [] and [1] from iteration to iteration, which a carry may not."""
    are_tensors = isinstance(value, Tensor) and isinstance(before, Tensor)
    if are_tensors and are_scalar_and_single(value.ir_type.shape, before.ir_type.shape):
        return P.reshape(value, shape=before.ir_type.shape)
    return value


def _initial(translator: Translator, variables: Variables, name: str) -> Any:
    """Paddle 2 puts a 0-d stand-in where only the loop will assign a tensor."""
    value, declared = translator.read(variables, name, may_be_unset=True), translator.program.types.get(name)
    is_stand_in = isinstance(value, Tensor) and not value.ndim and isinstance(declared, StoredTensor) and declared.shape
    return UNSET if is_stand_in else value


@structural_rule("while")
def _loop(translator: Translator, op: StoredOp, variables: Variables) -> None:
    (body,), changed = op.blocks, _changed_outside(translator, op, variables)
    if translator.program.is_legacy:
        first = last = op.inputs["Condition"]
        arguments, results = [], []
    else:
        first, last, arguments, results = _names(op.inputs), _yielded(body), body.arguments, _names(op.outputs)

    def iteration(*state: Any) -> list[Any]:
        inner = ChainMap(dict(zip(arguments + changed, state[1:], strict=True)), variables)
        translator.run(body, inner)
        return [_like(*pair) for pair in zip(_values(translator, inner, last + changed), state, strict=True)]

    initial = _values(translator, variables, first) + [_initial(translator, variables, name) for name in changed]
    final = carry(lambda condition, *_: condition, iteration, initial)
    _assign(translator, variables, results + changed, final[1:])


@rule("assert", "Cond | problem")
def _assert(condition: Tensor, problem: str = "an assertion of the saved model fails") -> None:
    holds = T.all(condition)
    P.require(holds, holds, error="ValueError", problem=str(problem))


@rule("print", "In | message first_n summarize shows_type=print_tensor_type shows_shape=print_tensor_shape print_phase")
def _print(x: Tensor, message: str = "", first_n: int = -1, print_phase: str = "BOTH", **options: Any) -> Tensor:
    options = {"summarize": 20, "shows_type": True, "shows_shape": True} | options
    if print_phase.upper() != "BACKWARD":
        call_python(x, function=Printer([message] if message else [], first_n or -1, **options), types=())
    return x.new_cell()


rule("create_array", "")(list)


@rule("array_length lod_array_length")
def _length(items: list[Any]) -> Tensor:
    return P.reshape(number_tensor(arrays.length(items)), shape=(1,))


@rule("array_read read_from_array slice_array_dense", "X I")
def read_element(items: list[Any], position: Any) -> Tensor:
    return arrays.read(items, position if isinstance(position, Tensor) else as_tensor(position))


def _with_element(items: list[Any], item: Tensor, position: Tensor) -> list[Any]:
    copy = [cell.new_cell() for cell in items]
    arrays.write(copy, position, item)
    return copy


rule("array_write", "Array X I")(_with_element)


@structural_rule("write_to_array")
def _write_to_array(translator: Translator, op: StoredOp, variables: Variables) -> None:
    operands = [translator.read(variables, name) for name in op.outputs["Out"] + op.inputs["X"] + op.inputs["I"]]
    translator.write(variables, op.outputs["Out"][0], _with_element(*operands))


def joined(items: list[Any], axis: Any, use_stack: bool = False) -> Tensor:
    sequence = sequence_in(items)
    if sequence is not None:
        return arrays.joined(sequence, number(axis), stack=use_stack)
    return (T.stack if use_stack else T.concat)(items, number(axis))


rule("array_to_tensor tensor_array_to_tensor", "X | axis use_stack")(joined)
