"""Constant folding and common subexpressions."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from oarlock.core import primitives as P
from oarlock.core.builder import attribute_key
from oarlock.core.primitive import primitive_of
from oarlock.ir import Kind, Operation, Rewriter, RuleSet, Value
from oarlock.ir.sizes import estimate

_LARGEST_NEW_CONSTANT = 64
"""Beyond this, computing an `iota` or a fill in a kernel is cheaper than reading it from memory."""
FOLDED_KINDS = (Kind.CREATION, Kind.ELEMENTWISE, Kind.REDUCTION, Kind.VIEW, Kind.MOVEMENT, Kind.CONTRACTION)

fold_constants = RuleSet()
merge_duplicates = RuleSet()


@fold_constants.rewrite()
def fold_constant(op: Operation, rewriter: Rewriter) -> Value | None:
    definition = op.definition
    if definition is P.constant or definition.kind not in FOLDED_KINDS:
        return None
    if definition.repeats_elements or len(op.results) != 1:
        return None
    sources = [source for value in op.operands if (source := value.produced_by(P.constant))]
    if len(sources) < len(op.operands) or op.symbols():
        return None
    arrays = [source.attrs["value"] for source in sources]
    if estimate(op.result.tensor_type.numel) > max([_LARGEST_NEW_CONSTANT, *(array.size for array in arrays)]):
        return None
    if definition is P.strided_slice and arrays[0].size > _LARGEST_NEW_CONSTANT:
        return None  # the view is free, and a kernel reads many slices of one array through one address
    try:
        with np.errstate(all="ignore"):
            folded = np.asarray(primitive_of(op).reference(*arrays, **op.attrs))
    except (ArithmeticError, AssertionError, LookupError, ValueError, RuntimeError):
        return None  # it raises when the program runs, if it gets this far
    return rewriter.emit(P.constant, value=folded)


@merge_duplicates.rewrite()
def merge_duplicate(op: Operation, rewriter: Rewriter) -> Sequence[Value] | None:
    if op.regions or op.definition.communicates or (op.definition.defines_sizes and op.symbols()):
        return None
    first = rewriter.memo.setdefault((op.definition, *op.operands, attribute_key(op.attrs)), op)
    return None if first is op else first.results
