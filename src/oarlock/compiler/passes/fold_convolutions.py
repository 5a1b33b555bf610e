"""Moves fixed factors and shifts from around a convolution into its weight and bias.

    convolution(x, w) * scale + shift       ->  convolution(x, w * scale) + shift           # one for each channel
    convolution(a * (b * k) + c, w)         ->  convolution(a * b, w * k) + c * sum(w)      # scalars, as in hardswish

Rounding changes, and an infinite factor can give NaN in place of an infinity. No choice depends on a weight's values.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from oarlock.compiler.passes.decompose import inline_call
from oarlock.core import primitives as P
from oarlock.core.primitive import Primitive, primitive_of
from oarlock.ir import Block, Operation, Rewriter, RuleSet, TensorType, Value, dtypes

_MOST_STEPS_BACK = 12


class _Affine(NamedTuple):
    """`x * factor + shift`, for some `x`. None stands for ones, and for zeros."""

    factor: Value | None = None
    shift: Value | None = None

    def then(self, op: Operation, x: Value, term: Value, builder: Rewriter) -> _Affine:
        """Followed by an operation on `x` that `_fixed_term` accepts, with this in place of that term."""

        def filled(number: int) -> Value:
            scalar = builder.emit(P.constant, value=np.array(number, term.type.dtype.numpy))
            return builder.emit(P.broadcast, scalar, shape=term.tensor_type.shape)

        if op.definition.scales:
            factor = builder.emit(op.definition, self.factor or filled(1), term)
            return _Affine(factor, self.shift and builder.emit(op.definition, self.shift, term))
        if op.definition is P.subtract and op.operands[1] is x:
            factor = builder.emit(P.negative, self.factor or filled(1))
            return _Affine(factor, builder.emit(P.subtract, term, self.shift or filled(0)))
        return _Affine(self.factor, builder.emit(op.definition, self.shift or filled(0), term))

    def of(self, x: Value, builder: Rewriter) -> Value:
        if self.factor is not None:
            x = builder.emit(P.multiply, x, self.factor)
        return x if self.shift is None else builder.emit(P.add, x, self.shift)


def _fixed_term(op: Operation, x: Value, fixed: Collection[Value]) -> Value | None:
    """The other operand, if the operation scales or shifts `x` by a fixed one."""
    if not (op.definition.scales or op.definition.shifts) or op.result.type != x.type:
        return None
    other = op.operands[1] if op.operands[0] is x else op.operands[0]
    return other if other in fixed and not (op.definition is P.divide and other is op.operands[0]) else None


def _has_foldable_weight(op: Operation, fixed: Collection[Value]) -> bool:
    if not (isinstance(op.definition, Primitive) and op.definition.scaled_weight and op.operands[1] in fixed):
        return False
    return op.result.type.dtype in (dtypes.float32, dtypes.float64)


# Before a convolution


def fold_input_scalars(block: Block, fixed: Collection[Value]) -> Block:
    """What it replaces stays in the block, unused."""
    return _InputFolder(block, fixed).run()


class _InputFolder:
    def __init__(self, block: Block, fixed: Collection[Value]) -> None:
        self.block, self.fixed, self.uses, self.builder = block, fixed, block.uses(), Rewriter(RuleSet())
        self.copies = {value: self.builder.block.add_argument(value.type) for value in block.arguments}

    def run(self) -> Block:
        for op in self.block.ops:
            if op.definition is P.convolution and _has_foldable_weight(op, self.fixed):
                self.builder.location = op.location
                self.copies[op.result] = self._folded(op)
            else:
                self.builder.block.add_copy(op, self.copies)
        return self.builder.block.closed(self.copies[value] for value in self.block.results)

    def _folded(self, convolution: Operation) -> Value:
        builder, weight = self.builder, self.copies[convolution.operands[1]]
        x, affine = self._without_scalars(convolution.operands[0], _MOST_STEPS_BACK)
        if affine.shift is not None and any(pair != (0, 0) for pair in convolution.attrs["padding"]):
            x, affine = affine.of(x, builder), _Affine()  # the padding's zeros must not be shifted
        scaled = _Affine(affine.factor).of(weight, builder)
        (y,) = builder.add(P.convolution, [x, scaled], convolution.attrs, [convolution.result.type])
        if affine.shift is None:
            return y
        sums = builder.emit(P.reduce_sum, weight, axes=tuple(range(weight.tensor_type.ndim - 1)))
        bias = builder.emit(P.reshape, sums, shape=weight.tensor_type.shape[-1:])
        return builder.emit(P.add, y, builder.emit(P.multiply, bias, affine.shift))

    def _without_scalars(self, value: Value, steps: int) -> tuple[Value, _Affine]:
        """A new value, and the scalars that make it into the old one."""
        op, builder, unchanged = value.op, self.builder, (self.copies[value], _Affine())
        if op is None or not steps or len(self.uses[value]) != 1 or value in self.fixed:
            return unchanged
        if op.definition in (P.transpose, P.reshape):
            x, affine = self._without_scalars(op.operands[0], steps - 1)
            return builder.add(op.definition, [x], op.attrs, [value.type])[0], affine
        for operand in op.operands:
            if (term := _fixed_term(op, operand, self.fixed)) and term.tensor_type.numel == 1:
                x, affine = self._without_scalars(operand, steps - 1)
                return x, affine.then(op, operand, builder.emit(P.reshape, self.copies[term], shape=()), builder)
        if op.definition is P.multiply:
            for operand, other in (op.operands, op.operands[::-1]):
                x, affine = self._without_scalars(operand, steps - 1)
                if affine.factor is not None and affine.shift is None:
                    return builder.add(P.multiply, [x, self.copies[other]], {}, [value.type])[0], affine
        return unchanged


# After it


class _Chain(NamedTuple):
    """A convolution, and the operations after it that each read only the one before and fixed values."""

    ops: list[Operation]
    perm: tuple[int, ...]
    """What their transposes come to."""


def fold_output_channels(block: Block, fixed: Collection[Value]) -> Block:
    uses = block.uses()
    chains = [_chain_from(op, fixed, uses) for op in block.ops if _starts_a_chain(op, fixed)]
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


def _starts_a_chain(op: Operation, fixed: Collection[Value]) -> bool:
    if op.definition is P.cast:  # of integer sums, whose factors become one but stay after them
        return op.operands[0].produced_by(P.packed_contract) is not None
    return _has_foldable_weight(op, fixed)


def _chain_from(
    convolution: Operation, fixed: Collection[Value], uses: Mapping[Value, list[Operation | None]]
) -> _Chain:
    ops, rank = [convolution], convolution.result.tensor_type.ndim
    perm = tuple(range(rank))
    while len(readers := uses[ops[-1].result]) == 1 and (reader := readers[0]) is not None:
        if reader.definition is P.transpose:
            perm = tuple(perm[axis] for axis in reader.attrs["perm"])
        elif not _is_by_channel(reader, ops[-1].result, perm.index(rank - 1), fixed):
            break
        ops.append(reader)
    return _Chain(ops, perm)


def _is_by_channel(op: Operation, x: Value, channel_axis: int, fixed: Collection[Value]) -> bool:
    """Whether it computes `x * factor + shift`, with one fixed factor and shift for each channel."""
    if op.definition.only_retypes:
        return op.result.type == x.type
    if (term := _fixed_term(op, x, fixed)) is None:
        return False
    shape = term.tensor_type.shape
    return all(size == 1 or axis == channel_axis for axis, size in enumerate(shape, x.tensor_type.ndim - len(shape)))


def _folded(chain: _Chain, copies: Mapping[Value, Value], builder: Rewriter) -> Value:
    convolution, affine = chain.ops[0], _Affine()
    for before, op in zip(chain.ops, chain.ops[1:]):
        for term in [operand for operand in op.operands if operand is not before.result]:
            vector = _by_channel(copies[term], convolution.result.tensor_type, builder)
            affine = affine.then(op, before.result, vector, builder)
    operands = [copies[value] for value in convolution.operands]
    if affine.factor is not None and (scaled_weight := primitive_of(convolution).scaled_weight):
        groups = convolution.attrs["groups"]
        (operands[1],) = inline_call(scaled_weight, [operands[1], affine.factor], {"groups": groups}, builder)
        affine = _Affine(shift=affine.shift)
    (y,) = builder.add(convolution.definition, operands, convolution.attrs, [convolution.result.type])
    return builder.emit(P.transpose, affine.of(y, builder), perm=chain.perm)


def _by_channel(term: Value, type_: TensorType, builder: Rewriter) -> Value:
    flat = builder.emit(P.reshape, term, shape=(term.tensor_type.numel,))
    return builder.emit(P.broadcast, flat, shape=type_.shape[-1:])
