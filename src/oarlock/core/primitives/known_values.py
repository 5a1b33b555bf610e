"""Finds the contents of small recorded tensors that follow from constants and sizes alone.

This is what lets `reshape(x, paddle.shape(y))` keep `y`'s sizes, and `int(paddle.to_tensor(3))` not break.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from oarlock.core import primitives as P
from oarlock.core.primitive import primitive_of
from oarlock.core.recording import Recording
from oarlock.core.state import local
from oarlock.core.symbolic import wrap_size
from oarlock.core.tensor import Array, Tensor
from oarlock.ir import Kind, Operation, Size, TensorType, Value
from oarlock.ir.sizes import symbols_of

_MOST_ELEMENTS = 64
_MOST_STEPS = 200
_FOLDABLE = (Kind.CREATION, Kind.ELEMENTWISE, Kind.REDUCTION, Kind.VIEW, Kind.MOVEMENT)


def known_contents(recording: Recording, tensor: Tensor) -> Array | None:
    """The tensor's elements, in an array of objects if some are symbolic sizes. None if they are not known."""
    outer = {i.argument: i.value for frame in recording.frames[1:] for i in frame.imports.values()}
    found: dict[Value, Array | None] = {}

    def contents(value: Value) -> Array | None:
        if value not in found:
            found[value] = None
            if len(found) < _MOST_STEPS:
                found[value] = contents(outer[value]) if value in outer else computed(value)
        return found[value]

    def computed(value: Value) -> Array | None:
        op, type_ = value.op, value.type
        if op is not None and op.definition.is_group:
            outer.update(zip(op.regions[0].arguments, op.operands))
            return contents(op.regions[0].results[op.results.index(value)])
        if op is None or op.definition.kind not in _FOLDABLE or not isinstance(type_, TensorType):
            return None
        if symbols_of(type_) or type_.numel > _MOST_ELEMENTS or len(op.results) != 1:  # type: ignore[operator]
            return None
        if op.definition is P.size_value:
            return np.array(op.attrs["size"], dtype=object if type(op.attrs["size"]) is Size else np.int64)
        operands: list[Any] = [contents(operand) for operand in op.operands]
        if any(operand is None for operand in operands) or symbols_of(tuple(op.attrs.values())):
            return None
        if any(operand.dtype == object for operand in operands):
            if op.definition is P.cast:
                return operands[0] if type_.dtype.is_integer else None
            if not primitive_of(op).works_on_sizes:
                return None
            operands = [operand.astype(object) for operand in operands]
        try:
            result = np.asarray(local.state.quiet.run(primitive_of(op).reference, *operands, **op.attrs))
        except (ArithmeticError, LookupError, ValueError, AssertionError):
            return None  # the graph raises this when it runs
        is_symbolic = result.dtype == object and any(type(item) is Size for item in result.flat)
        return result if is_symbolic else result.astype(type_.dtype.numpy)

    return contents(tensor.current_value())


def contents_at_hand(tensor: Tensor) -> Array | None:
    """The tensor's elements if no graph has to run to find them, as `known_contents` gives them."""
    recording = local.state.recording
    return tensor.host_array() if recording is None else known_contents(recording, tensor)


def known_array(recording: Recording, tensor: Tensor) -> Array | None:
    """The tensor's data if it needs no run, fixing the sizes in it at this call's values."""
    contents = known_contents(recording, tensor)
    if contents is None or contents.dtype != object:
        return contents
    if not symbols_of(tuple(contents.flat)) <= recording.hints.keys():
        return None
    return np.array([int(wrap_size(size)) for size in contents.flat], tensor.dtype.numpy).reshape(contents.shape)


def splat_of(value: Value) -> Any:
    """The number in every element of a value, if that is known. Otherwise None."""
    op = value.op
    while op is not None and op.definition.kind is Kind.VIEW:
        op = op.operands[0].op
    return op.attrs["value"].item() if op and op.definition is P.constant and op.attrs["value"].size == 1 else None


def adds_rows_to_zeros(op: Operation) -> bool:
    """Whether an operation is what the gradient of a table comes from."""
    if op.definition is not P.scatter:
        return False
    return op.attrs["accumulate"] and not op.attrs["axis"] and splat_of(op.operands[0]) == 0
