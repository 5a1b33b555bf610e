"""Finds a source pattern in a program, and builds the result pattern in its place.

Paddle passes some attributes as operands, from a `full` or a `full_int_array`, and a list from a `builtin.combine`.
Patterns are written that way, so here a pattern's tensor may stand for an attribute or for a list.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from oarlock.core.signatures import has_signature, signature_of
from oarlock.core.tensor import Tensor
from oarlock.interop.calls import call_operation, is_callable
from oarlock.ir import Operation, Value
from oarlock.pir.patterns import DrrPatternContext, MatchContext, NamedAttribute, PatternOp, SourcePattern
from oarlock.pir.rewriting import Rewrite, may_be_rewritten
from oarlock.static.body import Point
from oarlock.static.edits import substitute
from oarlock.static.operation_view import OperationView
from oarlock.static.program import Program

_CONSTANTS = ("pd_op.full", "pd_op.full_int_array")
_COMBINE = "builtin.combine"

Slot: TypeAlias = object
"""What one of Paddle's operands is here: a value, a tuple of values, an attribute, or None."""


class _Match(NamedTuple):
    tensors: dict[str, Slot]
    attributes: dict[str, object]
    ops: tuple[Operation, ...]


def rewrite_of(context: DrrPatternContext) -> Rewrite:
    source = context.source
    _check(source)
    *others, anchor = source.ops

    def rewrite(op: OperationView) -> bool:
        start = _with_op(_Match({}, {}, ()), anchor, op)
        matches = () if start is None else _completions(op.program, start, others)
        return any(_replace(op.program, source, match) for match in matches)

    return rewrite


def _check(source: SourcePattern) -> None:
    if not source.ops or not source.result.ops:
        raise ValueError("a rewrite rule needs an operation in its source pattern, and one in its result pattern")
    known = {None, *[name for op in source.ops for name in (*op.inputs, *op.outputs)]}
    for op in source.result.ops:
        if op.name not in (*_CONSTANTS, _COMBINE) and not is_callable(op.name):
            raise NotImplementedError(f"the result pattern has {op.name}, which oarlock lacks")
        if unknown := [name for name in op.inputs if name not in known]:
            raise ValueError(f"the result pattern uses the tensor {unknown[0]!r} before anything defines it")
        known.update(op.outputs)
    if not _replaced_names(source):
        raise ValueError("the result pattern must define a tensor that the source pattern defines")


def _replaced_names(source: SourcePattern) -> list[str]:
    defined = {name for op in source.ops for name in op.outputs}
    return [name for op in source.result.ops for name in op.outputs if name is not None and name in defined]


def _slots(op: OperationView) -> list[Slot] | None:
    """The operands in Paddle's positions. None if it has one for which Paddle has no position, such as a bias."""
    name, operand_names, attributes, _ = op.identity
    if not has_signature(bare := name.removeprefix("pd_op.")):
        return list(op.ir.operands)
    parameters, slots = signature_of(bare).operands, list[Slot]()
    for parameter in parameters:
        values = tuple(value for own, value in zip(operand_names, op.ir.operands) if own == parameter.name)
        if not parameter.is_tensor:
            slots.append(attributes.get(parameter.name))
        elif parameter.is_list or len(values) > 1:
            slots.append(values)
        else:
            slots.append(values[0] if values else None)
    return slots if set(operand_names) <= {parameter.name for parameter in parameters} else None


def _bind(known: dict[str, object], names: Sequence[str | None], items: Sequence[object]) -> bool:
    """Give each name its item, unless it has another. An absent operand has no name."""
    for name, item in zip(names, items):
        if (item is not None) if name is None else (known.setdefault(name, item) != item):
            return False
    return True


def _extended(
    match: _Match, pattern: PatternOp, inputs: Sequence[Slot], outputs: Sequence[Slot], attributes: Mapping[str, object]
) -> _Match | None:
    if len(pattern.inputs) > len(inputs) or any(isinstance(slot, Value) for slot in inputs[len(pattern.inputs) :]):
        return None
    if not pattern.attributes.keys() <= attributes.keys():
        return None
    match = _Match(dict(match.tensors), dict(match.attributes), match.ops)
    named = [(name, output) for name, output in zip(pattern.outputs, outputs) if name is not None]
    fits = _bind(match.tensors, pattern.inputs, inputs) and all(_bind(match.tensors, [n], [v]) for n, v in named)
    for key, wanted in pattern.attributes.items():
        if isinstance(wanted, NamedAttribute):
            fits = fits and _bind(match.attributes, [wanted.name], [attributes[key]])
        else:
            fits = fits and attributes[key] == (
                wanted(MatchContext({}, match.attributes)) if callable(wanted) else wanted
            )
    return match if fits else None


def _with_op(match: _Match, pattern: PatternOp, op: OperationView) -> _Match | None:
    if op.ir in match.ops or op.identity.name != pattern.name.removesuffix("_") or not may_be_rewritten(op):
        return None
    slots, with_op = _slots(op), match._replace(ops=(*match.ops, op.ir))
    return None if slots is None else _extended(with_op, pattern, slots, op.ir.results, op.identity.attributes)


def _completions(program: Program, match: _Match, rest: Sequence[PatternOp]) -> Iterator[_Match]:
    """Each way to match the remaining operations, taking first one whose result is known, as that leaves no choice."""
    if not rest:
        yield match
        return
    joined = [op for op in rest if any(name in match.tensors for name in op.outputs)]
    joined += [op for op in rest if any(name in match.tensors for name in op.inputs)]
    if not joined:
        raise ValueError(f"the {rest[0].name} of the source pattern is not connected to its other operations")
    for extended in _steps(program, match, joined[0]):
        if extended is not None:
            yield from _completions(program, extended, [op for op in rest if op is not joined[0]])


def _steps(program: Program, match: _Match, pattern: PatternOp) -> Iterator[_Match | None]:
    outputs = [match.tensors[name] for name in pattern.outputs if name in match.tensors]
    if not outputs:
        known = next(match.tensors[name] for name in pattern.inputs if name in match.tensors)
        for use in program.recording.body.uses(known) if isinstance(known, Value) else ():
            yield _with_op(match, pattern, program.view_of(use.op))
    elif isinstance(result := outputs[0], Value):
        yield None if result.op is None else _with_op(match, pattern, program.view_of(result.op))
    elif isinstance(result, tuple):
        yield _extended(match, pattern, result, outputs, {}) if pattern.name == _COMBINE else None
    elif pattern.name in _CONSTANTS and result is not None:
        yield _extended(match, pattern, [], outputs, dict.fromkeys(pattern.attributes) | {"value": result})


def _replace(program: Program, source: SourcePattern, match: _Match) -> bool:
    recording = program.recording
    old = {name: value for name in _replaced_names(source) if isinstance(value := match.tensors.get(name), Value)}
    point = _point_for(program, source, match, list(old.values()))
    if point is None:
        return False
    with recording.inserting(point):
        tensors = {name: _dressed(program, slot) for name, slot in match.tensors.items()}
        context = MatchContext(dict(tensors), match.attributes)
        if not all(holds(context) for holds in source.constraints):
            return False
        for process in source.post_processes:
            process(context)
        for op in source.result.ops:
            results = _built(op, [None if name is None else tensors[name] for name in op.inputs], context)
            tensors.update((name, result) for name, result in zip(op.outputs, results) if name is not None)
        new = MatchContext(tensors, {})
        substitute(recording, {value: recording.operand(new.Tensor(name)) for name, value in old.items()})
    return True


def _point_for(program: Program, source: SourcePattern, match: _Match, replaced: Sequence[Value]) -> Point | None:
    """Where the result can go: after its inputs, and before every use of what it replaces. None if it cannot."""
    body = program.recording.body
    used = [match.tensors.get(name) for op in source.result.ops for name in op.inputs if name is not None]
    slots = [item for slot in used for item in (slot if isinstance(slot, tuple) else [slot])]
    inputs = [value for value in slots if isinstance(value, Value) and value not in replaced]
    # A constant may serve others too, but what is computed along the way must not be needed.
    inner = [value for op in match.ops if op.operands for value in op.results if value not in (*replaced, *inputs)]
    if not replaced or any(use.op not in match.ops for value in inner for use in body.uses(value)):
        return None
    users = [use.op for value in replaced for use in body.uses(value) if use.op not in match.ops]
    for op in match.ops:
        is_after_inputs = all(body.dominates(value, body.before(op)) for value in inputs)
        if is_after_inputs and all(body.dominates(op, body.before(user)) for user in users):
            return body.before(op)
    return None


def _dressed(program: Program, slot: Slot) -> object:
    if isinstance(slot, tuple):
        return [_dressed(program, item) for item in slot]
    return program.recording.cell_of(slot) if isinstance(slot, Value) else slot


def _built(op: PatternOp, inputs: Sequence[object], context: MatchContext) -> Sequence[object]:
    attributes = {key: item(context) if callable(item) else item for key, item in op.attributes.items()}
    if op.name == _COMBINE:
        return [list(inputs)]
    is_attribute = op.name == "pd_op.full" and attributes.get("shape") is None  # as what it was matched with
    if op.name == "pd_op.full_int_array" or is_attribute:
        return [attributes["value"]]
    results = call_operation(op.name.removesuffix("_"), *inputs, **attributes)
    return [results] if isinstance(results, Tensor | list) else results
