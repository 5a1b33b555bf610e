"""For a block whose weights seldom change: splits off the work that need only be done when they do.

Whatever scales or shifts a convolution's channels (its bias, batch norm, scalar factors) first moves into its weight
and bias. Then all that follows from weights alone goes to a block of its own.

    def main(x, w, scale, shift):                def preparation(w, scale, shift):
        y = convolution(x, transpose(w))             return transpose(w) * scale, shift
        return relu(y * scale + shift)           def rest(x, kernel, bias):
                                                     return relu(convolution(x, kernel) + bias)

Rounding changes, and an infinite factor can give NaN in place of an infinity. No choice depends on a weight's values.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from oarlock.compiler.passes.decompose import inline_call, inline_composites
from oarlock.compiler.passes.fold import FOLDED_KINDS
from oarlock.core import primitives as P
from oarlock.core.primitive import Primitive, primitive_of
from oarlock.ir import Block, OpenBlock, Operation, Rewriter, RuleSet, Value, dtypes
from oarlock.ir.liveness import pruned
from oarlock.ir.sizes import estimate

_LARGEST_GROWN_VALUE = 1 << 12
"""Beyond this, a value that is larger than its operands is cheaper to compute than to read."""


class Folding(NamedTuple):
    preparation: Block
    """From the weights to the folded weights."""
    rest: Block
    """From the other arguments, then the folded weights, to the results."""


def fold_weights(block: Block, weights: Collection[int]) -> Folding:
    """`weights` are positions among the block's arguments. What follows from constants alone goes into both blocks."""
    block = pruned(_with_folded_convolutions(inline_composites(block), weights))
    fixed = _fixed_values(block, weights)
    sources = [block.arguments[number] for number in sorted(weights)]
    from_weights = set(sources)
    early, late = [], []
    for op in block.ops:
        if not fixed.isdisjoint(op.results) and not from_weights.isdisjoint(op.operands):
            from_weights.update(op.results)
        else:
            late.append(op)
        if not fixed.isdisjoint(op.results):
            early.append(op)
    read_late = [*[value for op in late for value in op.operands], *block.results]
    folded = [value for value in dict.fromkeys(read_late) if value in from_weights]
    others = [value for value in block.arguments if value not in from_weights]
    return Folding(_extracted(sources, early, folded), _extracted([*others, *folded], late, block.results))


def _fixed_values(block: Block, weights: Iterable[int]) -> set[Value]:
    """The weights, and what is worth keeping of all that follows from them and from constants."""
    fixed = {block.arguments[number] for number in weights}
    for op in block.ops:
        is_plain = op.definition.kind in FOLDED_KINDS and len(op.results) == 1 and not op.can_fail
        if is_plain and fixed.issuperset(op.operands) and not op.symbols():
            read = sum(estimate(value.tensor_type.numel) for value in op.operands)
            if op.definition is P.constant or estimate(op.result.tensor_type.numel) <= max(read, _LARGEST_GROWN_VALUE):
                fixed.add(op.result)
    return fixed


def _extracted(arguments: Sequence[Value], ops: Sequence[Operation], results: Sequence[Value]) -> Block:
    """A block of its own for some operations, whose arguments stand for what others computed."""
    block = OpenBlock()
    copies = {value: block.add_argument(value.type) for value in arguments}
    for op in ops:
        block.add_copy(op, copies)
    return pruned(block.closed(copies[value] for value in results))


class _AffineChain(NamedTuple):
    """A convolution, and the operations after it that each read only the one before and fixed values."""

    ops: list[Operation]
    perm: tuple[int, ...]
    """What their transposes come to."""


def _with_folded_convolutions(block: Block, weights: Iterable[int]) -> Block:
    fixed, uses = _fixed_values(block, weights), block.uses()
    chains = [_chain_from(op, fixed, uses) for op in block.ops if _is_foldable(op, fixed)]
    by_last_op = {chain.ops[-1]: chain for chain in chains}
    absorbed = {op for chain in chains for op in chain.ops}
    builder = Rewriter(RuleSet())
    copies = {value: builder.block.add_argument(value.type) for value in block.arguments}
    for op in block.ops:
        if op in by_last_op:
            builder.location = by_last_op[op].ops[0].location
            copies[op.result] = _folded(by_last_op[op], copies, builder)
        elif op not in absorbed:
            builder.block.add_copy(op, copies)
    return builder.block.closed(copies[value] for value in block.results)


def _is_foldable(op: Operation, fixed: set[Value]) -> bool:
    if op.definition is P.cast:  # of integer sums, whose factors become one but stay after them
        return op.operands[0].produced_by(P.packed_contract) is not None
    if not (isinstance(op.definition, Primitive) and op.definition.scaled_weight and op.operands[1] in fixed):
        return False
    return op.result.type.dtype in (dtypes.float32, dtypes.float64)


def _chain_from(
    convolution: Operation, fixed: set[Value], uses: Mapping[Value, list[Operation | None]]
) -> _AffineChain:
    ops, rank = [convolution], convolution.result.tensor_type.ndim
    perm = tuple(range(rank))
    while len(readers := uses[ops[-1].result]) == 1 and (reader := readers[0]) is not None:
        if reader.definition is P.transpose:
            perm = tuple(perm[axis] for axis in reader.attrs["perm"])
        elif not _is_affine(reader, ops[-1].result, perm.index(rank - 1), fixed):
            break
        ops.append(reader)
    return _AffineChain(ops, perm)


def _is_affine(op: Operation, x: Value, channel_axis: int, fixed: set[Value]) -> bool:
    """Whether it computes `x * factor + shift`, with one fixed factor and shift for each channel."""
    if op.definition.only_retypes:
        return op.result.type == x.type
    if not (op.definition.scales or op.definition.shifts) or op.result.type != x.type:
        return False
    other = op.operands[1] if op.operands[0] is x else op.operands[0]
    if other not in fixed or (op.definition is P.divide and other is op.operands[0]):
        return False
    shape = other.tensor_type.shape
    return all(size == 1 or axis == channel_axis for axis, size in enumerate(shape, x.tensor_type.ndim - len(shape)))


def _folded(chain: _AffineChain, copies: Mapping[Value, Value], builder: Rewriter) -> Value:
    convolution = chain.ops[0]
    operands = [copies[value] for value in convolution.operands]
    factor, shift = _factor_and_shift(chain, copies, builder)
    if factor is not None and (scaled_weight := primitive_of(convolution).scaled_weight):
        (operands[1],) = inline_call(
            scaled_weight, [operands[1], factor], {"groups": convolution.attrs["groups"]}, builder
        )
        factor = None
    (y,) = builder.add(convolution.definition, operands, convolution.attrs, [convolution.result.type])
    if factor is not None:
        y = builder.emit(P.multiply, y, factor)
    if shift is not None:
        y = builder.emit(P.add, y, shift)
    return builder.emit(P.transpose, y, perm=chain.perm)


def _factor_and_shift(
    chain: _AffineChain, copies: Mapping[Value, Value], builder: Rewriter
) -> tuple[Value | None, Value | None]:
    """What a chain does to its convolution's channels, as two vectors. None stands for ones, and for zeros."""
    type_ = chain.ops[0].result.tensor_type

    def by_channel(value: Value) -> Value:
        flat = builder.emit(P.reshape, value, shape=(value.tensor_type.numel,))
        return builder.emit(P.broadcast, flat, shape=type_.shape[-1:])

    def filled(number: int) -> Value:
        return by_channel(builder.emit(P.constant, value=np.array(number, type_.dtype.numpy)))

    factor = shift = None
    for before, op in zip(chain.ops, chain.ops[1:]):
        if len(op.operands) == 1:
            continue
        is_left = op.operands[0] is before.result
        term = by_channel(copies[op.operands[1 if is_left else 0]])
        if op.definition.scales:
            factor = builder.emit(op.definition, factor or filled(1), term)
            shift = shift and builder.emit(op.definition, shift, term)
        elif op.definition is P.subtract and not is_left:
            factor = builder.emit(P.negative, factor or filled(1))
            shift = builder.emit(P.subtract, term, shift or filled(0))
        else:
            shift = builder.emit(op.definition, shift or filled(0), term)
    return factor, shift
