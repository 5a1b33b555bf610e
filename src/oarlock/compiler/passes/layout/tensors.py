"""Rules for constants, views, elementwise operations, reductions, and operations that move elements."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from oarlock.compiler.passes.layout.builder import (
    COUNTING,
    Builder,
    Order,
    access,
    constant_view,
    lays_out,
    load,
    recast,
)
from oarlock.compiler.schedule import steps as S
from oarlock.compiler.schedule.memory import Buffer, View
from oarlock.core import primitives as P
from oarlock.core.dispatch import Kind
from oarlock.core.primitives.rules import replaced
from oarlock.ir import Dim, Operation, Shape, dtypes, sizes

_BORDERS_FROM = 1 << 14
"""For fewer elements, filling a whole buffer is quicker than calling a kernel for each border."""


def _leading_order(views: Sequence[View]) -> tuple[int, ...]:
    return max(views, key=lambda view: view.spread if view.buffer.place is not COUNTING else 0).order()


# Values that need no step


def _counting_view(offset: Dim, shape: Any) -> View:
    return View(Buffer(dtypes.int64, -1, COUNTING), offset, shape, (1,) * len(shape))


@lays_out(P.constant)
def _constant(builder: Builder, op: Operation) -> View:
    return constant_view(op.attrs["value"])


@lays_out(P.iota)
def _iota(builder: Builder, op: Operation) -> View:
    return _counting_view(0, op.result.type.shape)


@lays_out(P.size_value)
def _size_value(builder: Builder, op: Operation) -> View:
    return _counting_view(op.attrs["size"], ())


@lays_out(P.broadcast)
def _broadcast(builder: Builder, op: Operation, x: View) -> View:
    return x.broadcast(op.result.type.shape)


@lays_out(P.transpose)
def _transpose(builder: Builder, op: Operation, x: View) -> View:
    return x.transposed(op.attrs["perm"])


@lays_out(P.strided_slice)
def _strided_slice(builder: Builder, op: Operation, x: View) -> View:
    return x.sliced(**op.attrs)


@lays_out(P.reshape)
def _reshape(builder: Builder, op: Operation, x: View) -> View:
    shape = op.result.type.shape
    return x.reshaped(shape) or recast(builder.contiguous(x), shape)


def _windows_of(x: View, shape: Any, attrs: Mapping[str, Any]) -> View:
    first, *spatial, last = x.strides
    scaled = [stride * factor for name in ("strides", "dilations") for stride, factor in zip(spatial, attrs[name])]
    return View(x.buffer, x.offset, shape, (first, *scaled, last))


@lays_out(P.windows)
def _windows(builder: Builder, op: Operation, x: View) -> View:
    return _windows_of(x, op.result.type.shape, op.attrs)


# Arithmetic


@lays_out(Kind.ELEMENTWISE)
def _elementwise(builder: Builder, op: Operation, *operands: View) -> View:
    shape, dtype = op.result.type.shape, op.result.type.dtype
    views = [view.broadcast(shape) for view in operands]
    order = _leading_order(views)
    node = S.Node(op.name, dtype, tuple(load(view, order) for view in views), op if op.can_fail else None)
    return builder.store(builder.new(dtype, shape, order), order, node, checks=[node] if op.can_fail else [])


@lays_out(Kind.REDUCTION)
def _reduction(builder: Builder, op: Operation, x: View) -> View:
    return builder.reduce(x, op.result.type.shape, op.definition.combines_with.name)


@lays_out(P.cumulative_sum)
def _cumulative_sum(builder: Builder, op: Operation, x: View) -> View:
    axis, order, zeros, ones = op.attrs["axis"], x.order(), (0,) * len(x.shape), (1,) * len(x.shape)
    out, shape = builder.updatable(x, x), replaced(x.shape, axis, sizes.maximum(x.shape[axis] - 1, 0))
    earlier, later = out.sliced(zeros, shape, ones), out.sliced(replaced(zeros, axis, 1), shape, ones)
    builder.store(later, order, load(earlier, order), combine=P.add.name, is_serial=True)
    return out


@lays_out(P.overlap_add)
def _overlap_add(builder: Builder, op: Operation, x: View) -> View:
    out = builder.copy(constant_view(np.zeros((), x.buffer.dtype.numpy)).broadcast(op.result.type.shape))
    builder.store(_windows_of(out, x.shape, op.attrs), x.order(), load(x, x.order()), combine=P.add.name)
    return out


# Movement


@lays_out(P.concatenate)
def _concatenate(builder: Builder, op: Operation, *parts: View) -> View:
    axis, order = op.attrs["axis"], _leading_order(parts)
    if all(part.shape[axis] == 1 for part in parts):  # stacking: keep each part in one piece if the shape does
        order = tuple(range(len(order))) if list(order) == sorted(order) else (axis, *(a for a in order if a != axis))
    out, start = builder.new(op.result.type.dtype, op.result.type.shape, order), 0
    for part in parts:
        place = out.sliced(replaced((0,) * len(order), axis, start), part.shape, (1,) * len(order))
        builder.piece(place, order, part)
        start += part.shape[axis]
    return out


@lays_out(P.update_slice)
def _update_slice(builder: Builder, op: Operation, base: View, update: View) -> View:
    is_padding = base.spread <= 1 and set(op.attrs["steps"]) == {1} and not op.symbols()
    if is_padding and not sizes.symbols_of(update.shape) and update.spread >= _BORDERS_FROM:
        return _padded(builder, update, op.attrs["starts"], base)
    if update.buffer is base.buffer:
        update = builder.copy(update, update.order())
    out = builder.updatable(base, update)
    builder.store(
        out.sliced(op.attrs["starts"], update.shape, op.attrs["steps"]), out.order(), load(update, out.order())
    )
    return out


def _padded(builder: Builder, inside: View, starts: Shape, fill: View) -> View:
    """Fills only the borders, so that whatever computes the inside can write it straight into place."""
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
    builder.piece(rest, order, inside)
    return out


def _looked_up(
    builder: Builder, table: View, index: View, axis: int, shape: Any, order: Order
) -> tuple[View, S.Lookup]:
    along = builder.in_memory(index)
    along = along._replace(shape=shape, strides=replaced((0,) * len(shape), axis, along.strides[0]))
    lookup = S.Lookup(access(along, order), table.strides[axis], table.shape[axis])
    return table._replace(shape=shape, strides=replaced(table.strides, axis, 0)), lookup


@lays_out(P.gather)
def _gather(builder: Builder, op: Operation, table: View, index: View) -> View:
    shape, order, table = op.result.type.shape, table.order(), builder.in_memory(table)
    rest, lookup = _looked_up(builder, table, index, op.attrs["axis"], shape, order)
    return builder.store(builder.new(table.buffer.dtype, shape, order), order, load(rest, order, lookup))


@lays_out(P.scatter)
def _scatter(builder: Builder, op: Operation, base: View, index: View, updates: View) -> View:
    if updates.buffer is base.buffer:
        updates = builder.copy(updates, updates.order())
    out = builder.updatable(base, updates)
    rest, lookup = _looked_up(builder, out, index, op.attrs["axis"], updates.shape, out.order())
    combine = P.add.name if op.attrs["accumulate"] else None
    builder.store(rest, out.order(), load(updates, out.order()), lookup=lookup, combine=combine)
    return out
