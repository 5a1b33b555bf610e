"""Rules for sequences, which become calls of the runtime's routines."""

from __future__ import annotations

from typing import Any

import numpy as np

from oarlock.compiler.lowering.builder import HANDLE, ScheduleBuilder, constant_view, lowers, stored_type
from oarlock.compiler.schedule import steps as S
from oarlock.compiler.schedule.memory import SUMMABLE, BufferView
from oarlock.core import primitives as P
from oarlock.ir import Operation, SequenceType, dtypes, sizes


def _call(builder: ScheduleBuilder, routine: str, *arguments: Any, **options: Any) -> BufferView:
    out = builder.new(*HANDLE)
    builder.call(
        routine,
        S.Output(out),
        *[builder.contiguous(a) if isinstance(a, BufferView) else a for a in arguments],
        **options,
    )
    return out


@lowers(P.sequence_empty)
def _empty(builder: ScheduleBuilder, op: Operation) -> BufferView:
    return constant_view(np.zeros((), np.int64))


@lowers(P.sequence_length)
def _length(builder: ScheduleBuilder, op: Operation, items: BufferView) -> BufferView:
    return _call(builder, "sequence_length", items)


@lowers(P.sequence_holds)
def _holds(builder: ScheduleBuilder, op: Operation, items: BufferView, index: BufferView) -> BufferView:
    out = builder.new(dtypes.bool_, ())
    builder.call("item_exists", _call(builder, "sequence_find", items, index, 0, op), S.Output(out))
    return out


@lowers(P.sequence_write)
def _write(
    builder: ScheduleBuilder, op: Operation, items: BufferView, index: BufferView, item: BufferView
) -> BufferView:
    nbytes = item.numel * item.buffer.dtype.itemsize
    return _call(builder, "sequence_write", items, index, item, nbytes, len(item.shape), *item.shape, can_fail=True)


@lowers(P.sequence_drop)
def _drop(
    builder: ScheduleBuilder, op: Operation, items: BufferView, index: BufferView, drops: BufferView
) -> BufferView:
    return _call(builder, "sequence_drop", items, index, drops, can_fail=True)


@lowers(P.sequence_read, P.sequence_read_gradient)
def _read(builder: ScheduleBuilder, op: Operation, items: BufferView, index: BufferView) -> BufferView:
    type_ = stored_type(op.result.type)
    item = _call(builder, "sequence_find", items, index, int(op.can_fail), op, can_fail=op.can_fail)
    for axis, size in enumerate(type_.shape):
        if isinstance(size, sizes.Size) and size.is_symbol and size.text not in builder.symbols:
            builder.call("item_size", item, axis, S.Output(size.text), is_barrier=True)
            builder.symbols.add(size.text)
    out = builder.new(*type_)
    builder.call("item_copy", item, S.Output(out), out.buffer.nbytes)
    return out


@lowers(P.sequence_add)
def _add(builder: ScheduleBuilder, op: Operation, a: BufferView, b: BufferView) -> BufferView:
    assert isinstance(op.result.type, SequenceType)
    depth, element = 0, op.result.type.element
    while isinstance(element, SequenceType):
        depth, element = depth + 1, element.element
    return _call(
        builder, "sequence_add", a, b, depth, SUMMABLE.index(dtypes.real_part_of(op.result.type.dtype)), can_fail=True
    )
