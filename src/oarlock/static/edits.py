"""Edits that put one value in the place of another, which must have its type."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from oarlock.core import primitives as P
from oarlock.core.shapes import expect_equal
from oarlock.core.tensor import Tensor
from oarlock.ir import OpenBlock, Operation, TensorType, Type, Value
from oarlock.ir.liveness import pruned
from oarlock.ir.location import located, user_location
from oarlock.ir.verifier import compatible
from oarlock.static import boundary
from oarlock.static.body import Use, nested, outside_values
from oarlock.static.for_test import training_choice, training_fork
from oarlock.static.groups import facade_of, shown_results
from oarlock.static.open_recording import OpenRecording

_TRUE_IN_EVAL_MODE = ("is_test", "use_global_stats")


def check_type(given: Type, expected: Type) -> None:
    if not compatible(given, expected):
        error = ValueError if type(given) is type(expected) and given.dtype is expected.dtype else TypeError
        raise error(located(f"a {given} cannot take the place of a {expected}", user_location()))


def conformed(tensor: Tensor, expected: Type) -> Tensor:
    """The tensor with exactly this type. Sizes that cannot be compared now are checked when the program runs."""
    given = tensor.ir_type
    check_type(given, expected)
    if given == expected or not isinstance(expected, TensorType):
        return tensor
    for own, other in zip(given.shape, expected.shape):
        expect_equal(own, other, "a value has other sizes than the one whose place it took")
    return P.reshape(tensor, shape=expected.shape)


def _check_replacement(recording: OpenRecording, old: Value, new: Value, uses: Sequence[Use]) -> None:
    check_type(new.type, old.type)
    if uses:
        recording.wake(new, recording.body.before(uses[0].op))
    for use in uses:
        recording.body.check_reaches(new, use.op)


def replace_uses(recording: OpenRecording, old: Value, new: Value, uses: Sequence[Use]) -> None:
    """Make these uses of one value use another."""
    body, expected = recording.body, old.type
    _check_replacement(recording, old, new, uses)
    if new.type != expected and len(uses) == len(body.uses(old)):
        expected = body.rename_sizes(old, new)
    for use in uses:
        value = new
        if new.type != expected:
            with recording.inserting(body.before(use.op)):
                value = recording.operand(conformed(recording.cell_of(new), expected))
        body.set_operand(use, value)


def replace_all_uses(recording: OpenRecording, replacements: Mapping[Value, Value]) -> None:
    """A use from which the new value is itself computed stays, so `x.replace_all_uses_with(f(x))` inserts `f`."""
    uses = {old: _uses_outside(recording, old, new) for old, new in replacements.items()}
    for old, new in replacements.items():
        _check_replacement(recording, old, new, uses[old])
    for old, new in replacements.items():
        replace_uses(recording, old, new, uses[old])


def _uses_outside(recording: OpenRecording, old: Value, new: Value) -> list[Use]:
    body, uses = recording.body, recording.body.uses(old)
    if all(body.dominates(new, body.before(use.op)) for use in uses):
        return uses
    sources, pending = set[Operation](), [new]
    while pending:
        op = pending.pop().op
        if op is not None and op is not old.op and op not in sources:
            sources.update(nested([op]))
            pending += outside_values([op])
    return [use for use in uses if use.op not in sources]


def substitute(recording: OpenRecording, replacements: Mapping[Value, Value]) -> None:
    """Replace values for good, as a pass does: their tensors stand for the new ones, and what only they needed goes."""
    replace_all_uses(recording, replacements)
    recording.aliases.update(replacements)
    recording.body.note_edit()
    body, kept = recording.body, {new.op for new in replacements.values()}
    pending = [old.op for old in replacements if old.op is not None]
    while pending:
        op = pending.pop()
        if (
            op in body
            and op not in kept
            and op.definition not in (boundary.feed, boundary.fetch)
            and body.is_unused(op)
        ):
            pending += [value.op for value in outside_values([op]) if value.op is not None]
            recording.retire(op)


def cut_at(recording: OpenRecording, value: Value, name: str) -> None:
    """Make a computed value an input. It keeps its sizes' symbols, which it now reveals."""
    if not all(isinstance(size, int) or size.is_symbol for size in value.tensor_type.shape):
        raise NotImplementedError(f"{name} cannot become an input, because its sizes are computed from unknown ones")
    with recording.inserting(recording.body.at(recording.body.root, 0)):
        fed = recording.add_feed(name, value.type).raw_value
    substitute(recording, {value: fed})


def bypass_generator(recording: OpenRecording, op: Operation) -> None:
    """Let later draws start where this operation's did, so that it is only needed for its results."""
    facade = facade_of(op)
    if facade is not None and facade.random_state:
        before, after = facade.random_state
        replace_all_uses(recording, {op.results[after]: op.operands[before]})


def is_only_drawing(recording: OpenRecording, op: Operation) -> bool:
    """Whether nothing uses an operation, but for the generator that it has advanced."""
    facade = facade_of(op)
    if facade is None or not facade.random_state:
        return False
    state = op.results[facade.random_state[1]]
    return not any(recording.body.uses(value) for value in op.results if value is not state)


def _choose_testing_in(recording: OpenRecording, group: Operation) -> None:
    bypass_generator(recording, group)
    (region,), facade, count = group.regions, group.attrs["facade"], len(shown_results(group))
    chosen = OpenBlock()
    copies = {value: chosen.add_argument(value.type) for value in region.arguments}
    for op in region.ops:
        if op.definition in (training_choice, training_fork):
            copies.update(dict.fromkeys(op.results, copies[op.operands[-1]]))
        else:
            chosen.add_copy(op, copies)
    results = [copies[value] for value in region.results]
    attributes = tuple((name, name in _TRUE_IN_EVAL_MODE or item) for name, item in facade.attributes)
    group.regions = (pruned(chosen.closed(results)),)
    group.attrs = {"facade": facade._replace(attributes=attributes, random_state=())}
    sources = dict(zip(chosen.arguments, group.operands))
    unchanged = {old: sources[new] for old, new in list(zip(group.results, results))[count:] if new in sources}
    replace_all_uses(recording, unchanged)
    recording.body.note_edit()


def choose_testing(recording: OpenRecording) -> None:
    """Leave only the eval-mode side of each layer that has two. See `for_test`."""
    body = recording.body
    for op in body.walk():
        if op.definition.is_group and any(inner.definition is training_choice for inner in op.regions[0].ops):
            _choose_testing_in(recording, op)
    for op in body.walk():
        if op in body and op.definition is training_choice:
            substitute(recording, {op.result: op.operands[1]})
    for op in body.walk():
        if op in body and op.definition is training_fork:
            substitute(recording, dict.fromkeys(op.results, op.operands[0]))
        elif op.definition is boundary.write_variable and _keeps_its_value(op):
            body.erase(op)


def _keeps_its_value(write: Operation) -> bool:
    read = write.operands[0].produced_by(boundary.read_variable)
    return read is not None and read.attrs["variable"] is write.attrs["variable"]
