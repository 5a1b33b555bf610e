"""Rules for constants, views, elementwise operations, reductions, and operations that move elements."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from oarlock.compiler.lowering.builder import (
    COUNTING,
    ScheduleBuilder,
    access,
    constant_view,
    counting_view,
    load,
    lowers,
    recast,
)
from oarlock.compiler.schedule import steps as S
from oarlock.compiler.schedule.memory import BufferView, Order, dense_view
from oarlock.core import primitives as P
from oarlock.core.primitive import primitive_of
from oarlock.core.primitives.movement import LONGEST_SCATTER
from oarlock.core.primitives.reductions import LONGEST_CHAIN
from oarlock.core.primitives.rules import replaced
from oarlock.ir import Attributes, Dim, DType, Kind, Operation, Shape, Value, dtypes, sizes

_REREAD_FROM = 4
_BORDERS_FROM = 1 << 14
"""For fewer elements, filling a whole buffer is quicker than calling a kernel for each border."""


def _leading_order(views: Sequence[BufferView]) -> tuple[int, ...]:
    return max(views, key=lambda view: view.spread if view.buffer.place is not COUNTING else 0).order()


# Values that need no step


@lowers(P.constant)
def _constant(builder: ScheduleBuilder, op: Operation) -> BufferView:
    return constant_view(op.attrs["value"])


@lowers(P.iota)
def _iota(builder: ScheduleBuilder, op: Operation) -> BufferView:
    return counting_view(0, op.result.tensor_type.shape)


@lowers(P.size_value)
def _size_value(builder: ScheduleBuilder, op: Operation) -> BufferView:
    return counting_view(op.attrs["size"], ())


@lowers(P.broadcast)
def _broadcast(builder: ScheduleBuilder, op: Operation, x: BufferView) -> BufferView:
    return x.broadcast(op.result.tensor_type.shape)


@lowers(P.transpose)
def _transpose(builder: ScheduleBuilder, op: Operation, x: BufferView) -> BufferView:
    return x.transposed(op.attrs["perm"])


@lowers(P.strided_slice)
def _strided_slice(builder: ScheduleBuilder, op: Operation, x: BufferView) -> BufferView:
    return x.sliced(**op.attrs)


@lowers(P.reshape)
def _reshape(builder: ScheduleBuilder, op: Operation, x: BufferView) -> BufferView:
    shape = op.result.tensor_type.shape
    if (view := x.reshaped(shape)) is not None:
        return view
    is_repeated = x.spread < sizes.estimate(x.numel)
    if is_repeated and dense_view(x.buffer.dtype, x.shape, x.order()).reshaped(shape):  # as an upsampling is
        view = builder.copy(x, x.order()).reshaped(shape)
    return view or recast(builder.contiguous(x), shape)


def _windows_of(x: BufferView, shape: Shape, attrs: Attributes) -> BufferView:
    first, *spatial, last = x.strides
    scaled = [stride * factor for name in ("strides", "dilations") for stride, factor in zip(spatial, attrs[name])]
    return BufferView(x.buffer, x.offset, shape, (first, *scaled, last))


@lowers(P.windows)
def _windows(builder: ScheduleBuilder, op: Operation, x: BufferView) -> BufferView:
    return _windows_of(x, op.result.tensor_type.shape, op.attrs)


# Arithmetic


def _dense_along(builder: ScheduleBuilder, view: BufferView, axis: int) -> BufferView:
    """A small operand that is read again and again, such as a depthwise weight, is not worth gathering each time.

    If the axis is the outermost of its buffer, the view moves to a transposed copy, which the other taps then share.
    """
    buffer, length, pitch = view.buffer, view.shape[axis], view.strides[axis]
    others = [(size, stride) for other, (size, stride) in enumerate(zip(view.shape, view.strides)) if other != axis]
    if not isinstance(pitch, int) or pitch <= 1 or length * pitch != buffer.size or buffer.place is COUNTING:
        return view
    reach = view.offset + sum((size - 1) * stride for size, stride in others)
    is_forward = all(sizes.is_nonnegative(stride) for _, stride in others)
    if not (is_forward and sizes.is_nonnegative(pitch - 1 - reach)):
        return view
    if sizes.estimate(view.numel) < _REREAD_FROM * sizes.estimate(buffer.size):
        return view
    transposed = builder.shared_copy(BufferView(buffer, 0, (pitch, length), (1, pitch)))
    strides = replaced([stride * length for stride in view.strides], axis, 1)
    return BufferView(transposed.buffer, view.offset * length, view.shape, strides)


@lowers(Kind.ELEMENTWISE)
def _elementwise(builder: ScheduleBuilder, op: Operation, *operands: BufferView) -> BufferView:
    shape, dtype = op.result.tensor_type.shape, op.result.type.dtype
    views = [view.broadcast(shape) for view in operands]
    order = _leading_order(views)
    if long_axes := [axis for axis in order if shape[axis] != 1]:
        views = [_dense_along(builder, view, long_axes[-1]) for view in views]
    node = S.Term(op.name, dtype, tuple(load(view, order) for view in views), op if op.can_fail else None)
    return builder.store(builder.new(dtype, shape, order), order, node, checks=[node] if op.can_fail else [])


@lowers(Kind.REDUCTION)
def _reduction(builder: ScheduleBuilder, op: Operation, x: BufferView) -> BufferView:
    combine = primitive_of(op).combines_with
    assert combine is not None
    return builder.reduce(x, op.result.tensor_type.shape, combine.name)


@lowers(P.cumulative_sum)
def _cumulative_sum(builder: ScheduleBuilder, op: Operation, x: BufferView) -> BufferView:
    axis, order = op.attrs["axis"], x.order()
    if x.buffer.dtype is not dtypes.float32 or sizes.is_nonnegative(LONGEST_CHAIN - x.shape[axis]):
        return _added_up(builder, builder.updatable(x, x), axis, order)
    wide = _added_up(builder, _converted(builder, x, dtypes.float64), axis, order)
    return _converted(builder, wide, dtypes.float32)


def _converted(builder: ScheduleBuilder, x: BufferView, dtype: DType) -> BufferView:
    return builder.store(builder.new(dtype, x.shape, x.order()), x.order(), load(x, x.order()).cast(dtype))


def _added_up(builder: ScheduleBuilder, out: BufferView, axis: int, order: Order) -> BufferView:
    """Adds to each element the one before it, in place."""
    zeros, ones = (0,) * len(out.shape), (1,) * len(out.shape)
    shape = replaced(out.shape, axis, sizes.maximum(out.shape[axis] - 1, 0))
    earlier, later = out.sliced(zeros, shape, ones), out.sliced(replaced(zeros, axis, 1), shape, ones)
    builder.store(later, order, load(earlier, order), combine=P.add.name, is_serial=True)
    return out


@lowers(P.overlap_add)
def _overlap_add(builder: ScheduleBuilder, op: Operation, x: BufferView) -> BufferView:
    out = builder.copy(constant_view(np.zeros((), x.buffer.dtype.numpy)).broadcast(op.result.tensor_type.shape))
    builder.store(_windows_of(out, x.shape, op.attrs), x.order(), load(x, x.order()), combine=P.add.name)
    return out


# Movement


@lowers(P.concatenate)
def _concatenate(builder: ScheduleBuilder, op: Operation, *parts: BufferView) -> BufferView:
    axis, order = op.attrs["axis"], _leading_order(parts)
    is_stacking = all(part.shape[axis] == 1 for part in parts)
    if is_stacking and list(order) != sorted(order):  # each part stays in one piece, unless all is row-major
        order = (axis, *[other for other in order if other != axis])
    out = builder.new(op.result.type.dtype, op.result.tensor_type.shape, order)
    _place_parts(builder, out, order, parts, axis)
    return out


def _place_parts(
    builder: ScheduleBuilder, out: BufferView, order: Order, parts: Sequence[BufferView], axis: int
) -> None:
    start: Dim = 0
    for part in parts:
        place = out.sliced(replaced((0,) * len(order), axis, start), part.shape, (1,) * len(order))
        builder.piece(place, order, part)
        start += part.shape[axis]


@lowers(P.update_slice)
def _update_slice(builder: ScheduleBuilder, op: Operation, base: BufferView, update: BufferView) -> BufferView:
    is_padding = base.spread <= 1 and set(op.attrs["steps"]) == {1}
    if is_padding and update.spread >= _BORDERS_FROM:
        out, inside = _with_borders(builder, update, op.attrs["starts"], base)
        _move(builder, op.operands[1], inside)
        return out
    if update.buffer is base.buffer:
        update = builder.copy(update, update.order())
    out = builder.updatable(base, update)
    builder.store(
        out.sliced(op.attrs["starts"], update.shape, op.attrs["steps"]), out.order(), load(update, out.order())
    )
    return out


def _with_borders(
    builder: ScheduleBuilder, inside: BufferView, starts: Shape, fill: BufferView
) -> tuple[BufferView, BufferView]:
    """A padded tensor, and its inside: left empty, so that whatever computes it can write straight into place."""
    order, ones = inside.order(), (1,) * len(starts)
    out = rest = builder.new(fill.buffer.dtype, fill.shape, order)
    for axis in order:
        end = starts[axis] + inside.shape[axis]
        parts = [(0, starts[axis]), (end, out.shape[axis] - end), (starts[axis], inside.shape[axis])]
        *borders, rest = [
            rest.sliced(replaced([0] * len(ones), axis, at), replaced(rest.shape, axis, n), ones) for at, n in parts
        ]
        for border in borders:
            builder.piece(border, order, fill._replace(shape=border.shape))
    return out, rest


def _move(builder: ScheduleBuilder, value: Value, place: BufferView) -> None:
    """Store a value as a piece. If nothing else reads a concatenation, its parts go there instead."""
    view, source = builder.views[value], value.op if builder.use_counts[value] == 1 else None
    if source is not None and source.definition is P.transpose:
        _move(builder, source.operands[0], place.transposed(P.inverse_permutation(source.attrs["perm"])))
    elif source is not None and source.definition is P.concatenate:
        builder.steps = [step for step in builder.steps if view.buffer not in step.writes()]
        parts = [builder.views[part] for part in source.operands]
        _place_parts(builder, place, place.order(), parts, source.attrs["axis"])
    else:
        builder.piece(place, place.order(), view)


def _looked_up(
    builder: ScheduleBuilder, table: BufferView, index: BufferView, axis: int, shape: Shape, order: Order
) -> tuple[BufferView, S.Lookup]:
    along = builder.in_memory(index)
    along = along._replace(shape=shape, strides=replaced((0,) * len(shape), axis, along.strides[0]))
    lookup = S.Lookup(access(along, order), table.strides[axis], table.shape[axis])
    return table._replace(shape=shape, strides=replaced(table.strides, axis, 0)), lookup


@lowers(P.gather)
def _gather(builder: ScheduleBuilder, op: Operation, table: BufferView, index: BufferView) -> BufferView:
    shape, order, table = op.result.tensor_type.shape, table.order(), builder.in_memory(table)
    rest, lookup = _looked_up(builder, table, index, op.attrs["axis"], shape, order)
    return builder.store(builder.new(table.buffer.dtype, shape, order), order, load(rest, order, lookup))


@lowers(P.scatter)
def _scatter(
    builder: ScheduleBuilder, op: Operation, base: BufferView, index: BufferView, updates: BufferView
) -> BufferView:
    if updates.buffer is base.buffer:
        updates = builder.copy(updates, updates.order())
    out, axis = builder.updatable(base, updates), op.attrs["axis"]
    combine = P.add.name if op.attrs["accumulate"] else None
    if combine and out.buffer.dtype is dtypes.float32:
        # If the length is only known at run time, both ways are laid out, and one of them gets no updates.
        is_long = sizes.minimum(index.shape[0] // (LONGEST_SCATTER + 1), 1)
        if is_long != 0:
            long = _kept_if(is_long, out, axis), _kept_if(is_long, index, 0), _kept_if(is_long, updates, axis)
            _add_in_double_precision(builder, *long, axis)
            index, updates = _kept_if(1 - is_long, index, 0), _kept_if(1 - is_long, updates, axis)
    rest, lookup = _looked_up(builder, out, index, axis, updates.shape, out.order())
    builder.store(rest, out.order(), load(updates, out.order()), lookup=lookup, combine=combine)
    return out


def _kept_if(flag: Dim, x: BufferView, axis: int) -> BufferView:
    """`x` if the flag is 1, and an empty part of it if that is 0."""
    return x._replace(shape=replaced(x.shape, axis, x.shape[axis] * flag))


def _add_in_double_precision(
    builder: ScheduleBuilder, table: BufferView, index: BufferView, updates: BufferView, axis: int
) -> None:
    wide, order = _converted(builder, table, dtypes.float64), table.order()
    rest, lookup = _looked_up(builder, wide, index, axis, updates.shape, order)
    builder.store(rest, order, load(updates, order).cast(dtypes.float64), lookup=lookup, combine=P.add.name)
    builder.store(table, order, load(wide, order).cast(dtypes.float32))
