"""Rules for sums of products."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np

from oarlock.compiler.lowering.builder import ScheduleBuilder, access, constant_view, load, lowers, recast
from oarlock.compiler.lowering.contraction_axes import FEW_ROWS, Axes, classify_axes, depth_splits
from oarlock.compiler.schedule import steps as S
from oarlock.compiler.schedule.memory import BufferView, sequential
from oarlock.core import primitives as P
from oarlock.core.tensor import Array
from oarlock.ir import DType, Operation, sizes

_STREAMED_FROM = 1 << 13


@lowers(P.matmul, P.contract, P.packed_contract)
def _contraction(builder: ScheduleBuilder, op: Operation, x: BufferView, y: BufferView) -> BufferView:
    dtype, shape = op.result.type.dtype, op.result.tensor_type.shape
    if _has_batch_innermost(op):
        return _lane_by_lane(builder, op, x, y)
    left, right, batch, rows, column, depth = classify_axes(op, builder.in_memory(x), builder.in_memory(y))
    if _reads_each_element_once(op, batch, rows, column, depth):
        return _streamed(builder, op, left, right, [*batch, *rows, *depth, column])
    if column.right not in (0, 1) and sizes.is_nonnegative(FEW_ROWS - sizes.product(axis.size for axis in rows)):
        builder.transposed_uses[y] += 1
        if op.definition is P.matmul and right == y and builder.transposed_uses[y] > 1:  # as in a recurrence
            left, right, batch, rows, column, depth = classify_axes(op, builder.in_memory(x), builder.shared_copy(y))
    splits = depth_splits(batch, rows, column, depth)
    if any(axis.size == 0 for axis in depth) or op.result.tensor_type.numel == 0:
        return constant_view(np.zeros((), dtype.numpy)).broadcast(shape)
    out = builder.new(dtype, (splits, *shape))
    epilogue = S.Map(out.numel, [S.Store(access(out, range(len(out.shape))), S.Term(S.PRODUCT, dtype))])
    axes, packing = (batch, rows, column, depth), op.attrs.get("packing", 1)
    builder.steps.append(S.Contraction(left, right, *axes, epilogue, splits, builder.location, packing))
    return recast(out if splits == 1 else builder.reduce(out, (1, *shape), P.add.name), shape)


def _reads_each_element_once(op: Operation, batch: Axes, rows: Axes, column: S.Axis, depth: Axes) -> bool:
    """Whether it is a large product of a matrix and a vector, which memory limits and a register tile cannot help."""
    has_vector = not rows or (column.size == 1 and op.definition is P.matmul)  # a convolution's rows overlap
    if not (has_vector and depth and op.result.type.dtype.is_inexact) or op.definition is P.packed_contract:
        return False
    return sizes.estimate(sizes.product(axis.size for axis in (*batch, *rows, column, *depth))) >= _STREAMED_FROM


def _streamed(
    builder: ScheduleBuilder, op: Operation, left: BufferView, right: BufferView, axes: Sequence[S.Axis]
) -> BufferView:
    """Multiplies and adds in the order in which the matrix lies in memory. What makes the matrix can fuse with it."""
    out, dtype = builder.new(*op.result.type), op.result.type.dtype
    is_left_the_matrix = any(axis.right == 0 and axis.size != 1 for axis in axes)
    axes = sorted(axes, key=lambda axis: -abs(sizes.estimate(axis.left if is_left_the_matrix else axis.right)))
    axes = [axis for axis in axes if axis.size != 1] or axes
    if axes[-1].out == 0:  # each sum then stays in registers until it is complete
        axes.sort(key=lambda axis: axis.out == 0)
    shape, order = tuple(axis.size for axis in axes), range(len(axes))
    x, y, total = (
        BufferView(view.buffer, view.offset, shape, tuple(axis[side] for axis in axes))
        for side, view in enumerate((left, right, out), 1)
    )
    product = S.Term(P.multiply.name, dtype, (load(x, order), load(y, order)))
    builder.fold_into(total, order, product, P.add.name)
    return out


def _has_batch_innermost(op: Operation) -> bool:
    if op.definition is not P.contract or op.result.tensor_type.shape[-1:] in ((), (1,)):
        return False
    if any(value.tensor_type.numel == 0 for value in op.operands):
        return False
    return all(op.attrs["out_axes"][-1] in op.attrs[name] for name in ("x_axes", "y_axes"))


def _lane_by_lane(builder: ScheduleBuilder, op: Operation, x: BufferView, y: BufferView) -> BufferView:
    """Each lane of a vector does a product of its own, so both operands need the batch innermost."""
    x_axes, y_axes, out_axes = op.attrs["x_axes"], op.attrs["y_axes"], op.attrs["out_axes"]
    size_of = dict(zip(x_axes + y_axes, (*x.shape, *y.shape)))
    batch = [label for label in out_axes if label in x_axes and label in y_axes]
    loops = [label for label in dict.fromkeys(out_axes + x_axes) if label not in batch] + batch
    shape, order = tuple(size_of[label] for label in loops), range(len(loops))

    def term(view: BufferView, labels: str) -> S.Term:
        own = [labels.index(label) for label in loops if label in labels]
        if view.pattern(own[-len(batch) :]) != sequential(sizes.product(shape[-len(batch) :])):
            view = builder.copy(view, own)
        strides = tuple(view.strides[labels.index(label)] if label in labels else 0 for label in loops)
        return load(view._replace(shape=shape, strides=strides), order)

    out, dtype = builder.new(*op.result.type), op.result.type.dtype
    strides = tuple(out.strides[out_axes.index(label)] if label in out_axes else 0 for label in loops)
    product = S.Term(P.multiply.name, dtype, (term(x, x_axes), term(y, y_axes)))
    builder.fold_into(out._replace(shape=shape, strides=strides), order, product, P.add.name)
    return out


@lowers(P.transform)
def _transform(builder: ScheduleBuilder, op: Operation, x: BufferView) -> BufferView:
    """One iteration loads a whole tile, multiplies it in registers, and stores it."""
    axes, out = op.attrs["axes"], builder.new(*op.result.type)
    others = [axis for axis in range(len(x.shape)) if axis not in axes]

    def accesses(view: BufferView) -> Array:
        found = np.empty([view.shape[axis] for axis in axes], object)
        pattern = view.pattern(others)
        for index in np.ndindex(found.shape):
            offset = view.offset + sum(at * view.strides[axis] for at, axis in zip(index, axes))
            found[index] = S.Access(view.buffer, offset, pattern)
        return found

    nodes = np.frompyfunc(lambda source: S.Term(S.LOAD, x.buffer.dtype, (), source), 1, 1)(accesses(x))
    for axis, matrix in enumerate(op.attrs["matrices"]):
        nodes = np.apply_along_axis(functools.partial(_combinations, matrix), axis, nodes)
    stores = [S.Store(target, node, is_piece=True) for target, node in zip(accesses(out).flat, nodes.flat)]
    if out.numel != 0:
        builder.steps.append(S.Map(sizes.product(x.shape[axis] for axis in others), stores, location=builder.location))
    return out


def _combinations(matrix: Sequence[Sequence[float]], nodes: Sequence[S.Term]) -> Array:
    """The product of a matrix and a vector of nodes. Rows or columns that differ only in their signs share their work.

    The rows `[0, 2, 1]` and `[0, -2, 1]` become `z + 2 * y` and `z - 2 * y`.
    Two such columns start as `x + y` and `x - y`.
    """
    rows, inputs = [list(row) for row in matrix], list(nodes)
    for first, second in _mirrored(tuple(zip(*matrix))):
        x, y = inputs[first], inputs[second]
        inputs[first], inputs[second] = _sum([(1, x), (1, y)]), _sum([(1, x), (-1, y)])
        for row in rows:
            row[first], row[second] = (row[first] + row[second]) / 2, (row[first] - row[second]) / 2
    sums = [_sum(list(zip(row, inputs))) for row in rows]
    for first, second in _mirrored(tuple(map(tuple, rows))):
        pairs = list(zip(rows[first], rows[second], inputs))
        alike = _sum([(a, node) for a, b, node in pairs if a == b])
        opposed = [(a, node) for a, b, node in pairs if a != b]
        scale = opposed[-1][0]
        part = _sum([(a / scale, node) for a, node in opposed])
        sums[first], sums[second] = _sum([(1, alike), (scale, part)]), _sum([(1, alike), (-scale, part)])
    return np.array(sums, object)


@functools.lru_cache(maxsize=256)
def _mirrored(lines: Sequence[Sequence[float]]) -> list[tuple[int, int]]:
    """Separate pairs of lines whose entries are equal in some places, and opposite in the others."""
    found: list[tuple[int, int]] = []
    for first, second in itertools.combinations(range(len(lines)), 2):
        ratios = {b / a if a else math.inf for a, b in zip(lines[first], lines[second]) if a or b}
        if ratios == {1, -1} and not any(first in pair or second in pair for pair in found):
            found.append((first, second))
    return found


def _sum(terms: Sequence[tuple[float, S.Term]]) -> S.Term:
    """Of multiples of nodes, leaving out what zeros and ones would do."""
    (factor, total), *rest = sorted([term for term in terms if term[0] != 0], key=lambda term: term[0] != 1)
    dtype = total.dtype
    if factor != 1:
        total = S.Term(P.multiply.name, dtype, (_literal(factor, dtype), total))
    for factor, node in rest:
        if abs(factor) == 1:
            total = S.Term((P.add if factor == 1 else P.subtract).name, dtype, (total, node))
        else:
            total = S.Term(P.multiply_add.name, dtype, (_literal(factor, dtype), node, total))
    return total


@functools.lru_cache(maxsize=256)
def _literal(number: float, dtype: DType) -> S.Term:
    return S.Term(S.LITERAL, dtype, (), np.array(number, dtype.numpy).tobytes())
