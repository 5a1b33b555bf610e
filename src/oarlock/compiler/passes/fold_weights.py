"""For a block whose weights seldom change: splits off the work that need only be done when they do.

What scales or shifts a convolution first moves into its weight and bias (`fold_convolutions`). Then all that follows
from weights alone goes to a block of its own.

    def main(x, w, scale, shift):                def preparation(w, scale, shift):
        y = convolution(x, transpose(w))             return transpose(w) * scale, shift
        return relu(y * scale + shift)           def rest(x, kernel, bias):
                                                     return relu(convolution(x, kernel) + bias)
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from oarlock.compiler.passes.decompose import inline_composites
from oarlock.compiler.passes.fold import FOLDED_KINDS, fold_constants, merge_duplicates
from oarlock.compiler.passes.fold_convolutions import fold_input_scalars, fold_output_channels
from oarlock.compiler.passes.simplify import simplify
from oarlock.core import primitives as P
from oarlock.ir import Block, OpenBlock, Operation, Value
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
    block = inline_composites(block)
    for fold in (fold_input_scalars, fold_output_channels):
        block = pruned(fold(block, _fixed_values(block, weights)))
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
    preparation = _extracted(sources, early, folded)
    for tidy in (fold_constants, simplify, merge_duplicates):  # it is interpreted, so each operation slows every start
        preparation = tidy(preparation)
    return Folding(pruned(preparation), _extracted([*others, *folded], late, block.results))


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
