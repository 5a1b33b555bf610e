"""Finds a block's score matrices: products of two long, thin factors, and elementwise functions of those.

Attention makes them, however it is written. They take memory quadratic in the length, yet any of their rows is cheap to
compute again. So autodiff does not save them, and the compiler never makes more than some rows at a time.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import TypeAlias

from oarlock.core import primitives as P
from oarlock.core.primitive import Primitive
from oarlock.ir import Kind, Operation, Value, sizes

SHORTEST_SIDE, FEWEST_SCORES = 1024, 1 << 22
"""Smaller ones fit in a cache, and computing them twice costs more than it saves."""
_LONGEST_DEPTH = 256
_FEWEST_ROWS, _MOST_BLOCKS, _MOST_ROWS = 128, 16, 256

Axes: TypeAlias = list[int | None]
"""An axis of each operand. None stands for the whole operand."""


def row_blocks(length: int) -> list[range]:
    """The rows that are computed together. Each block is written out, so a long matrix gets larger ones."""
    step = _FEWEST_ROWS if length <= _FEWEST_ROWS * _MOST_BLOCKS else _MOST_ROWS
    return [range(start, min(start + step, length)) for start in range(0, length, step)]


def operand_axes(op: Operation, axis: int) -> Axes | None:
    """Along which axes to slice the operands for a slice of the result along this one. None if it cannot be done so."""
    if op.can_fail or len(op.results) != 1:
        return None
    definition, shape = op.definition, op.result.tensor_type.shape
    if definition is P.transpose:
        return [op.attrs["perm"][axis]]
    if definition is P.reshape:
        old, before = op.operands[0].tensor_type.shape, sizes.product(shape[:axis])
        same = [a for a, size in enumerate(old) if size == shape[axis] and sizes.product(old[:a]) == before]
        return [same[0]] if same else None
    if definition is P.matmul and axis >= len(shape) - 2:
        return [axis, None] if axis == len(shape) - 2 else [None, axis]
    if definition.kind in (Kind.ELEMENTWISE, Kind.REDUCTION) or definition in (P.broadcast, P.matmul):
        aligned = [(value, axis - len(shape) + value.tensor_type.ndim) for value in op.operands]
        return [own if own >= 0 and value.tensor_type.shape[own] != 1 else None for value, own in aligned]
    return None


def result_axis(op: Operation, position: int, axis: int) -> int | None:
    """The axis of the result that an operand's axis becomes, if there is one."""
    for candidate, size in enumerate(op.result.tensor_type.shape):
        if size != 1 and (axes := operand_axes(op, candidate)) and axes[position] == axis:
            return candidate
    return None


def reduces_scores(op: Operation) -> bool:
    """Whether it is of a kind that can take score matrices in blocks, and gives something small."""
    return op.definition is P.matmul or (isinstance(op.definition, Primitive) and bool(op.definition.combines_with))


def _makes_scores(op: Operation) -> bool:
    if op.definition is not P.matmul or sizes.symbols_of(op.result.type):
        return False
    shape, depth = op.result.tensor_type.shape, op.operands[0].tensor_type.shape[-1]
    side, count = min(map(sizes.estimate, shape[-2:])), sizes.estimate(sizes.product(shape))
    is_large = side >= SHORTEST_SIDE and count >= FEWEST_SCORES
    return is_large and isinstance(depth, int) and depth <= _LONGEST_DEPTH


def score_matrices(ops: Sequence[Operation], results: Collection[Value]) -> dict[Value, int]:
    """Each with the axis of its rows. Those are left out that something needs whole, and all that they come from."""
    rows: dict[Value, int] = {}
    origins: dict[Value, frozenset[Value]] = {}
    needed_whole: set[Value] = set()
    for op in ops:
        found = [(position, value) for position, value in enumerate(op.operands) if value in rows]
        if not found:
            if _makes_scores(op):
                rows[op.result], origins[op.result] = op.result.tensor_type.ndim - 2, frozenset(op.results)
            continue
        position, first = found[0]
        together = frozenset().union(*[origins[value] for _, value in found])
        is_known = len(op.results) == 1 and not op.regions and not sizes.symbols_of(op.results[0].type)
        if is_known and reduces_scores(op) and len(found) == 1:
            continue
        is_pointwise = is_known and op.definition.kind in (Kind.ELEMENTWISE, Kind.VIEW)
        if is_pointwise and (axis := result_axis(op, position, rows[first])) is not None:
            rows[op.result], origins[op.result] = axis, together
        else:
            needed_whole |= together
    needed_whole.update(*[origins[value] for value in results if value in rows])
    return {value: axis for value, axis in rows.items() if needed_whole.isdisjoint(origins[value])}
