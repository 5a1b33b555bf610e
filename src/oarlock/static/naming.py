"""A program's operations in Paddle's terms, and the way back from a changed attribute to our operations."""

from __future__ import annotations

from collections.abc import Mapping

from oarlock.core.tensor import Tensor
from oarlock.interop.identity import Identity, identity
from oarlock.ir import Operation
from oarlock.static import boundary
from oarlock.static.body import open_regions
from oarlock.static.edits import check_type
from oarlock.static.open_recording import OpenRecording
from oarlock.static.values import ValueType


def identity_in(recording: OpenRecording, op: Operation) -> Identity:
    """`interop.identity`, for the operations that only a program has as well."""
    inputs = ("x",) * len(op.operands)
    if op.definition is boundary.feed:
        type_ = ValueType(op.result.type)
        return Identity(
            "pd_op.data", (), {"name": op.attrs["name"], "shape": type_.shape, "dtype": type_.dtype}, ("out",)
        )
    if op.definition is boundary.fetch:
        return Identity("pd_op.fetch", inputs, {"name": op.attrs["name"]}, ("out",))
    if op.definition is boundary.yield_:
        return Identity("cf.yield", inputs, {}, ())
    if op.definition in (boundary.read_variable, boundary.write_variable):
        attributes = {"parameter_name": recording.name_of(op.attrs["variable"])}
        if op.results:
            return Identity("builtin.parameter", (), attributes, ("out",))
        return Identity("builtin.set_parameter", inputs, attributes, ())
    found = identity(op)
    return found._replace(operand_names=("cond", *["inputs"] * len(inputs[1:]))) if open_regions(op) else found


def change_attributes(recording: OpenRecording, op: Operation, changes: Mapping[str, object]) -> None:
    """Make an operation compute what it would with other attributes. Its results must keep their types."""
    from oarlock.interop.calls import call_operation, is_callable  # the rules take a while to load

    body, (name, operand_names, attributes, _) = recording.body, identity_in(recording, op)
    problem = f"the attribute {min(changes)} of this {name} cannot be changed; insert another operation in its place"
    if not is_callable(name):
        raise NotImplementedError(problem)
    with recording.inserting(body.before(op)) as placed:
        operands: dict[str, list[Tensor]] = {}
        for key, value in zip(operand_names, op.operands):
            operands.setdefault(key, []).append(recording.cell_of(value))
        given = {key: tensors if len(tensors) > 1 else tensors[0] for key, tensors in operands.items()}
        results = call_operation(name, **given, **(attributes | dict(changes)))
        first = results[0] if isinstance(results, list | tuple) else results
        new = recording.operand(first).op
        if new not in placed or new is None or len(new.results) != len(op.results):
            raise NotImplementedError(problem)
        for own, other in zip(new.results, op.results):
            check_type(own.type, other.type)
            if own.type != other.type:
                raise ValueError(f"{name} would give a {own.type} in place of a {other.type}")
    op.definition, op.attrs, op.regions = new.definition, new.attrs, new.regions
    body.set_operands(op, new.operands)
    body.erase(new)
