"""Leaves only what back ends implement: no composites, no gradient markers, no arithmetic on 16-bit floats."""

from __future__ import annotations

import functools
from collections.abc import Container, Sequence

from oarlock.core import primitives as P
from oarlock.core.dispatch import TensorFunction
from oarlock.core.primitive import Primitive
from oarlock.core.recording import trace
from oarlock.core.specialize import AttributeItems
from oarlock.core.tensor import Tensor
from oarlock.ir import Attributes, Block, Kind, OpDef, Operation, Rewriter, RuleSet, Type, Value, dtypes
from oarlock.ir.rewriter import Rule


def pass_operands_on(op: Operation, rewriter: Rewriter) -> Sequence[Value]:
    return op.operands[: len(op.results)]


def drop_gradient_marker(op: Operation, rewriter: Rewriter) -> Sequence[Value] | None:
    return pass_operands_on(op, rewriter) if op.definition.marks_gradient else None


def inline_composite(op: Operation, rewriter: Rewriter) -> Sequence[Value] | None:
    return rewriter.inline(op.regions[0], op.operands) if op.definition.kind is Kind.COMPOSITE else None


def widen_halves(op: Operation, rewriter: Rewriter) -> Value | None:
    halves = [value.type.dtype.is_half for value in op.operands]
    if True not in halves or not op.does_arithmetic or op.definition is P.cast:
        return None
    operands = [rewriter.emit(P.cast, v, dtype=dtypes.float32) if half else v for v, half in zip(op.operands, halves)]
    return rewriter.emit(P.cast, rewriter.emit(op.definition, *operands, **op.attrs), dtype=op.result.type.dtype)


def inline_lowering(op: Operation, lowering: TensorFunction, rewriter: Rewriter) -> Sequence[Value]:
    """Emit what a function of tensors does, given the operation's operands and attributes."""
    return inline_call(lowering, op.operands, op.attrs, rewriter)


def inline_call(
    function: TensorFunction, operands: Sequence[Value], attrs: Attributes, rewriter: Rewriter
) -> list[Value]:
    types = tuple(value.type for value in operands)
    return rewriter.inline(_traced(function, types, tuple(attrs.items())), operands)


@functools.lru_cache(maxsize=256)
def _traced(lowering: TensorFunction, types: tuple[Type, ...], attrs: AttributeItems) -> Block:
    def listed(*operands: Tensor) -> Sequence[Tensor]:
        results = lowering(*operands, **dict(attrs))
        return [results] if isinstance(results, Tensor) else results

    return trace(listed, types, [False] * len(types), trusts_sizes=True, is_final=True)


def decomposition_to(
    implemented: Container[OpDef] = (), special: Sequence[Rule] = (), takes_halves: Container[Kind] = ()
) -> RuleSet:
    """The pass, for a back end that implements some of the primitives that have a lowering, or has rules of its own.

    For the kinds in `takes_halves`, the back end itself computes 16-bit floats in float32.
    """

    def widen_unless_taken(op: Operation, rewriter: Rewriter) -> Value | None:
        return None if op.definition.kind in takes_halves else widen_halves(op, rewriter)

    def lower_unimplemented(op: Operation, rewriter: Rewriter) -> Sequence[Value] | None:
        lowering = op.definition.lowering if isinstance(op.definition, Primitive) else None
        return None if lowering is None or op.definition in implemented else inline_lowering(op, lowering, rewriter)

    rules = RuleSet()
    for rule in (drop_gradient_marker, inline_composite, widen_unless_taken, *special, lower_unimplemented):
        rules.rewrite()(rule)
    return rules


def inlining_all_but(*kept: OpDef) -> RuleSet:
    def inline_unless_kept(op: Operation, rewriter: Rewriter) -> Sequence[Value] | None:
        return None if op.definition in kept else inline_composite(op, rewriter)

    rules = RuleSet()
    rules.rewrite()(drop_gradient_marker)
    rules.rewrite()(inline_unless_kept)
    return rules


decompose = decomposition_to()

inline_composites = inlining_all_but()
"""The first half of `decompose`, which leaves every primitive whole."""
