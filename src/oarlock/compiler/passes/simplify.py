"""Algebraic rewrites. None changes a NaN or an infinity; those that change rounding say so."""

from __future__ import annotations

from oarlock.compiler.passes.fold import fold_constant, merge_duplicate
from oarlock.core import primitives as P
from oarlock.core.primitives.known_values import splat_of
from oarlock.ir import Kind, Operation, Rewriter, RuleSet, SequenceType, Value, dtypes

simplify = RuleSet()


def _shaped_like(value: Value, result: Value, rewriter: Rewriter) -> Value:
    return rewriter.emit(P.broadcast, value, shape=result.tensor_type.shape)


def _skippable_broadcast(value: Value) -> Operation | None:
    """The broadcast that made a value, unless it turns a symbol into the literal 1, which alone can stretch."""
    op = value.produced_by(P.broadcast)
    if op is None:
        return None
    pairs = zip(reversed(op.operands[0].tensor_type.shape), reversed(value.tensor_type.shape))
    return None if any(new == 1 and old != 1 for old, new in pairs) else op


@simplify.rewrite(having=lambda definition: definition.only_retypes)
def drop_identity(op: Operation, rewriter: Rewriter) -> Value | None:
    return op.operands[0] if op.operands[0].type == op.result.type else None


@simplify.rewrite(P.reshape, P.broadcast)
def merge_repeated(op: Operation, rewriter: Rewriter) -> Value | None:
    (x,) = op.operands
    inner = _skippable_broadcast(x) if op.definition is P.broadcast else x.produced_by(P.reshape)
    return None if inner is None else rewriter.emit(op.definition, inner.operands[0], **op.attrs)


@simplify.rewrite(P.transpose)
def merge_transposes(op: Operation, rewriter: Rewriter) -> Value | None:
    perm, inner = op.attrs["perm"], op.operands[0].produced_by(P.transpose)
    if perm == tuple(sorted(perm)):
        return op.operands[0]
    if inner is None:
        return None
    return rewriter.emit(P.transpose, inner.operands[0], perm=tuple(inner.attrs["perm"][axis] for axis in perm))


@simplify.rewrite(P.add)
def add_in_place(op: Operation, rewriter: Rewriter) -> Value | None:
    """Adds a gradient that is mostly zeros by touching only the rest. A sum's order, or a zero's sign, may change."""
    for total, part in (op.operands, op.operands[::-1]):
        source = part.op
        if source is None or not total.type == part.type == op.result.type:
            continue
        if source.definition is P.broadcast and splat_of(part) == 0:
            return total
        if source.definition is P.update_slice and splat_of(source.operands[0]) == 0:
            return added_to_slice(total, source, rewriter)
        if source.definition is P.scatter and source.attrs["accumulate"] and splat_of(source.operands[0]) == 0:
            return rewriter.emit(P.scatter, total, *source.operands[1:], **source.attrs)
    return None


def added_to_slice(total: Value, padding: Operation, rewriter: Rewriter) -> Value:
    """`total` plus what an `update_slice` writes among zeros."""
    update = padding.operands[1]
    old = rewriter.emit(P.strided_slice, total, shape=update.tensor_type.shape, **padding.attrs)
    return rewriter.emit(P.update_slice, total, rewriter.emit(P.add, old, update), **padding.attrs)


@simplify.rewrite(P.sequence_add)
def add_to_one_item(op: Operation, rewriter: Rewriter) -> Value | None:
    """Keeps the gradient of reading a sequence at O(1) for each read."""
    for total, part in (op.operands, op.operands[::-1]):
        if part.produced_by(P.sequence_empty):
            return total
        drop = part.produced_by(P.sequence_drop)
        write = (drop.operands[0] if drop else part).produced_by(P.sequence_write)
        if write and write.operands[0].produced_by(P.sequence_empty):
            _, index, item = write.operands
            if drop is None:
                return _add_at(total, index, item, rewriter)
            if drop.operands[1] is index and not isinstance(item.type, SequenceType):
                return _add_unless(drop.operands[2], total, index, item, rewriter)
    return None


def _add_at(total: Value, index: Value, item: Value, rewriter: Rewriter) -> Value:
    old = rewriter.emit(P.sequence_read_gradient, total, index, type=item.type)
    new = rewriter.emit(P.sequence_add if isinstance(item.type, SequenceType) else P.add, old, item)
    return rewriter.emit(P.sequence_write, total, index, new)


def _add_unless(is_absent: Value, total: Value, index: Value, item: Value, rewriter: Rewriter) -> Value:
    old = rewriter.emit(P.sequence_read_gradient, total, index, type=item.type)
    new = rewriter.emit(P.where, is_absent, old, rewriter.emit(P.add, old, item))
    was_gap = rewriter.emit(P.bitwise_not, rewriter.emit(P.sequence_holds, total, index))
    written = rewriter.emit(P.sequence_write, total, index, new)
    return rewriter.emit(P.sequence_drop, written, index, rewriter.emit(P.bitwise_and, is_absent, was_gap))


@simplify.rewrite(having=lambda definition: definition.scales)
def drop_unit_factor(op: Operation, rewriter: Rewriter) -> Value | None:
    x, y = op.operands
    if op.result.type.dtype.is_complex:
        return None
    if splat_of(y) == 1:
        return _shaped_like(x, op.result, rewriter)
    return _shaped_like(y, op.result, rewriter) if op.definition is P.multiply and splat_of(x) == 1 else None


@simplify.rewrite(having=lambda definition: definition.is_involution)
def cancel_involution(op: Operation, rewriter: Rewriter) -> Value | None:
    inner = op.operands[0].produced_by(op.definition)
    return None if inner is None else inner.operands[0]


@simplify.rewrite(P.where)
def choose_known(op: Operation, rewriter: Rewriter) -> Value | None:
    condition = splat_of(op.operands[0])
    return None if condition is None else _shaped_like(op.operands[1 if condition else 2], op.result, rewriter)


@simplify.rewrite(P.bitwise_and, P.bitwise_or)
def decide_known_logic(op: Operation, rewriter: Rewriter) -> Value | None:
    if op.result.type.dtype is dtypes.bool_:
        for known, other in (op.operands, op.operands[::-1]):
            if (flag := splat_of(known)) is not None:
                return _shaped_like(known if flag == (op.definition is P.bitwise_or) else other, op.result, rewriter)
    return None


@simplify.rewrite(P.overlap_add)
def interleave_tiles(op: Operation, rewriter: Rewriter) -> Value | None:
    """Windows that tile their source exactly have nothing to add up."""
    (x,), rank = op.operands, len(op.attrs["spatial"])
    counts, window = x.tensor_type.shape[1 : 1 + rank], x.tensor_type.shape[1 + rank : -1]
    covered = tuple(count * size for count, size in zip(counts, window))
    if window != op.attrs["strides"] or set(op.attrs["dilations"]) != {1} or covered != op.attrs["spatial"]:
        return None
    perm = (0, *(axis + 1 + part * rank for axis in range(rank) for part in (0, 1)), x.tensor_type.ndim - 1)
    return rewriter.emit(P.reshape, rewriter.emit(P.transpose, x, perm=perm), shape=op.result.tensor_type.shape)


@simplify.rewrite(P.matmul)
def unroll_thin_product(op: Operation, rewriter: Rewriter) -> Value | None:
    """A product with a vector reuses nothing, so it does better as a loop that fuses. The sum's order changes."""
    x, y = op.operands
    *batch, depth, columns = y.tensor_type.shape
    if x.tensor_type.shape[-1] == 1:  # the other depth may be a symbol that equals 1, which would not stretch
        return rewriter.emit(P.multiply, x, rewriter.emit(P.reshape, y, shape=(*batch, 1, columns)))
    if columns != 1:
        return None
    row = rewriter.emit(P.reshape, y, shape=(*batch, 1, depth))
    return rewriter.emit(P.reduce_sum, rewriter.emit(P.multiply, x, row), axes=(x.tensor_type.ndim - 1,))


@simplify.rewrite()
def compute_before_broadcasting(op: Operation, rewriter: Rewriter) -> Value | None:
    if op.definition.kind is not Kind.ELEMENTWISE or op.definition.can_fail:
        return None
    sources = [_skippable_broadcast(value) for value in op.operands]
    if not any(sources):
        return None
    operands = [source.operands[0] if source else value for source, value in zip(sources, op.operands)]
    return _shaped_like(rewriter.emit(op.definition, *operands, **op.attrs), op.result, rewriter)


# Each kind of clean-up uncovers more of the others, so one sweep does all three.
simplify.rewrite()(fold_constant)
simplify.rewrite()(merge_duplicate)
