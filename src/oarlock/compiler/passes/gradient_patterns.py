"""Rewrites of whole gradient patterns, which only make sense once `simplify` has settled."""

from __future__ import annotations

import numpy as np

from oarlock.compiler.passes.simplify import added_to_slice
from oarlock.core import primitives as P
from oarlock.core.primitives.known_values import adds_rows_to_zeros, splat_of
from oarlock.core.primitives.row_gradient import is_mostly_zero
from oarlock.core.primitives.rules import replaced
from oarlock.ir import Dim, Operation, Rewriter, RuleSet, Shape, Value, sizes

gradient_patterns = RuleSet()
_NARROWEST_ROW = 16
"""For narrower rows, an index of where each one is takes about as much memory as the rows."""
_SMALL_PART = 16
"""Below this many parts, the additions fuse into one pass over the whole."""


@gradient_patterns.rewrite(P.scatter)
def keep_gradient_compact(op: Operation, rewriter: Rewriter) -> Value | None:
    """An embedding's gradient is mostly zeros. Looking its rows up in a small table spares its reader a large one."""
    base, index, updates = op.operands
    rows, count = base.tensor_type.shape[0], index.tensor_type.shape[0]
    if not (adds_rows_to_zeros(op) and is_mostly_zero(base.tensor_type, count)):
        return None
    if sizes.estimate(base.tensor_type.numel // rows) < _NARROWEST_ROW:
        return None

    def filled(number: Dim, like: Value, shape: Shape) -> Value:
        scalar = rewriter.emit(P.constant, value=np.array(number, like.type.dtype.numpy))
        return rewriter.emit(P.broadcast, scalar, shape=shape)

    order = rewriter.emit(P.iota, size=count)
    homes = rewriter.emit(P.scatter, filled(count, index, (rows,)), index, order, axis=0, accumulate=False)
    compact = filled(0, base, replaced(base.tensor_type.shape, 0, count + 1))  # its last row stays zero
    compact = rewriter.emit(P.scatter, compact, rewriter.emit(P.gather, homes, index, axis=0), updates, **op.attrs)
    return rewriter.emit(P.gather, compact, homes, axis=0)


@gradient_patterns.rewrite(P.add)
def add_into_slice(op: Operation, rewriter: Rewriter) -> Value | None:
    """`simplify`'s `add_in_place`, for the sums that passes after it have made."""
    for total, term in (op.operands, op.operands[::-1]):
        padded = term.produced_by(P.update_slice)
        if padded is None or not rewriter.has_one_use(term) or total.type != term.type:
            continue
        base, part = padded.operands
        if splat_of(base) == 0 and _is_small_part(part, term):
            return added_to_slice(total, padded, rewriter)
    return None


def _is_small_part(part: Value, whole: Value) -> bool:
    pairs = zip(part.tensor_type.shape, whole.tensor_type.shape)
    return any(type(a) is int and type(b) is int and a * _SMALL_PART <= b for a, b in pairs)


@gradient_patterns.rewrite(P.transpose)
def transpose_factors(op: Operation, rewriter: Rewriter) -> Value | None:
    """`(a @ b).T` is `b.T @ a.T`. A loop then adds to a transposed weight's gradient as it multiplies."""
    (x,) = op.operands
    mask = x.produced_by(P.where)
    if mask is not None and (mask.operands[0].tensor_type.numel, mask.operands[2].tensor_type.numel) != (1, 1):
        return None
    product = (mask.operands[1] if mask else x).produced_by(P.matmul)
    if product is None or op.attrs["perm"] != (1, 0) or product.result.type != x.type:
        return None
    if not (rewriter.has_one_use(x) and rewriter.has_one_use(product.result)):
        return None
    a, b = product.operands
    depth, (rows, columns) = a.tensor_type.shape[1], map(sizes.estimate, op.result.tensor_type.shape)
    if depth != b.tensor_type.shape[0] or 2 * sizes.estimate(depth) > min(rows, columns):
        return None
    turned = rewriter.emit(P.matmul, *[rewriter.emit(P.transpose, factor, perm=(1, 0)) for factor in (b, a)])
    return rewriter.emit(P.where, mask.operands[0], turned, mask.operands[2]) if mask else turned


@gradient_patterns.rewrite(P.opaque)
def see_through(op: Operation, rewriter: Rewriter) -> Value:
    """No pass from here on merges duplicates."""
    return op.operands[0]


@gradient_patterns.rewrite(P.add)
def merge_summed_products(op: Operation, rewriter: Rewriter) -> Value | None:
    """`a @ b + c @ d` is `[a c] @ [b; d]`: a weight that every step of a recurrence uses gets one long product.

    It pays while copying the operands is cheaper than writing and adding the results. The sum's order changes.
    """
    products = [value.produced_by(P.matmul) for value in op.operands]
    first, second = products
    if first is None or second is None or first is second or not all(map(rewriter.has_one_use, op.operands)):
        return None
    type_ = op.result.tensor_type
    if type_.ndim != 2 or first.result.type != type_ or second.result.type != type_ or first.symbols():
        return None
    depths = [product.operands[0].tensor_type.shape[1] for product in (first, second)]
    if sizes.symbols_of(tuple(depths)):
        return None
    rows, columns = map(sizes.estimate, type_.shape)
    if 2 * min(map(sizes.estimate, depths)) * (rows + columns) > rows * columns:
        return None

    def joined(side: int) -> Value:
        axis = 1 - side
        parts: list[Value] = []
        for product in (first, second):
            operand = product.operands[side]
            earlier = operand.produced_by(P.concatenate)
            parts += earlier.operands if earlier and earlier.attrs["axis"] == axis else [operand]
        return rewriter.emit(P.concatenate, *parts, axis=axis)

    return rewriter.emit(P.matmul, joined(0), joined(1))
