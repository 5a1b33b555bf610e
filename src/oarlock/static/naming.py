"""A program's operations in Paddle's terms, and the way back from a changed attribute to our operations."""

from __future__ import annotations

from collections.abc import Mapping

from oarlock.core.tensor import Tensor
from oarlock.interop.identity import Identity, identity
from oarlock.ir import Operation
from oarlock.static import boundary
from oarlock.static.body import open_regions
from oarlock.static.edits import bypass_generator, check_type
from oarlock.static.groups import facade_of, shown_results
from oarlock.static.open_recording import OpenRecording
from oarlock.static.values import ValueType

_UPDATE_RULES = ("adadelta", "adagrad", "adam", "adamax", "adamw", "lamb", "momentum", "rmsprop", "sgd")
"""They have Paddle's names, but our operands."""


def identity_in(recording: OpenRecording, op: Operation) -> Identity:
    """`interop.identity`, for the operations that only a program has as well."""
    inputs = ("x",) * len(op.operands)
    if op.definition is boundary.feed:
        type_ = ValueType(op.result.type)
        return Identity(
            "pd_op.data", (), {"name": op.attrs["name"], "shape": type_.shape, "dtype": type_.dtype}, ("out",)
        )
    if op.definition is boundary.fetch and op.attrs["is_shadow"]:
        return Identity("builtin.shadow_output", inputs, {"output_name": op.attrs["name"]}, ())
    if op.definition is boundary.fetch:
        return Identity("pd_op.fetch", inputs, {"name": op.attrs["name"]}, ("out",))
    if op.definition is boundary.yield_:
        return Identity("cf.yield", inputs, {}, ())
    if op.definition in (boundary.read_variable, boundary.write_variable):
        attributes: dict[str, object] = {"parameter_name": recording.name_of(op.attrs["variable"])}
        if op.results:
            return Identity("builtin.parameter", (), attributes, ("out",))
        return Identity("builtin.set_parameter", inputs, attributes, ())
    if (facade := facade_of(op)) is not None:
        attributes = {key: list(item) if isinstance(item, tuple) else item for key, item in facade.attributes}
        return Identity(facade.name, facade.operand_names, attributes, facade.result_names)
    found = identity(op)
    if op.name in _UPDATE_RULES:
        return found._replace(name=f"pd_op.{op.name}_")
    return found._replace(operand_names=("cond", *["inputs"] * len(inputs[1:]))) if open_regions(op) else found


def change_attributes(recording: OpenRecording, op: Operation, changes: Mapping[str, object]) -> None:
    """Make an operation compute what it would with other attributes. Its results must keep their types."""
    from oarlock.interop.calls import call_operation, is_callable  # the rules take a while to load

    body, (name, operand_names, attributes, _) = recording.body, identity_in(recording, op)
    problem = f"the attribute {min(changes)} of this {name} cannot be changed; insert another operation in its place"
    count, facade = len(shown_results(op)), facade_of(op)
    state = [op.results[position] for position in facade.random_state[1:]] if facade else []
    if not is_callable(name) or any(body.uses(value) for value in op.results[count:] if value not in state):
        raise NotImplementedError(problem)
    with recording.inserting(body.before(op)) as placed:
        operands: dict[str, list[Tensor]] = {}
        for key, value in zip(operand_names, op.operands):
            operands.setdefault(key, []).append(recording.cell_of(value))
        given = {key: tensors if len(tensors) > 1 else tensors[0] for key, tensors in operands.items()}
        results = call_operation(name, **given, **(attributes | dict(changes)))
        first = results[0] if isinstance(results, list | tuple) else results
        new = recording.operand(first).op
        if new is None or new not in placed or len(shown_results(new)) != count:
            raise NotImplementedError(problem)
        for own, other in zip(new.results, op.results[:count]):
            check_type(own.type, other.type)
            if own.type != other.type:
                raise ValueError(f"{name} would give a {own.type} in place of a {other.type}")
    bypass_generator(recording, op)
    op.definition, op.attrs, op.regions = new.definition, new.attrs, new.regions
    op.results, new.results = (*op.results[:count], *new.results[count:]), new.results[:count]
    for value in op.results:
        value.op = op
    body.set_operands(op, new.operands)
    body.erase(new)
