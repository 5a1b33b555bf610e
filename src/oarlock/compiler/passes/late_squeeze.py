"""Moves a squeeze of unknown sizes to the results of a block, whose ranks are free to depend on the input.

A block's ranks are fixed, so `assumed_squeeze` has to check that it chose rightly. That is needless where nothing
after it counts axes:

    v1: float32[n] = assumed_squeeze(v0, axes=(1,), drops=True)
    v2: float32[n] = exp(v1)                                         v2: float32[n, m] = exp(v0)
    return v2                                                        return v2, whose axis 1 is left to squeeze
"""

from __future__ import annotations

import enum
from collections.abc import Collection, Sequence
from typing import NamedTuple, TypeAlias

from oarlock.core import primitives as P
from oarlock.ir import Block, Kind, Operation, Value

Axes: TypeAlias = tuple[int, ...]
"""The axes of a value that eager code lacks where their size is 1."""


class _Rank(enum.Enum):
    UNKNOWN = enum.auto()
    """What a reduction over all axes leaves: one number, behind as many axes as there were."""


_Doubt: TypeAlias = Axes | _Rank


class _CountsAxes(Exception):
    """An operation would do something else at another rank."""


class LateSqueezes(NamedTuple):
    block: Block
    axes: list[Axes]
    """What is left to squeeze out of each free result."""


def with_late_squeezes(block: Block, free_results: int) -> LateSqueezes:
    """Only the first `free_results` results may change their rank."""
    axes: list[Axes] = [()] * len(block.results)
    squeezes = [op for op in block.ops if op.definition is P.assumed_squeeze]
    keeps, moved = [op for op in squeezes if not op.attrs["drops"]], []
    if keeps and (found := _kept_axes(block)) is not None and not any(found[free_results:]):
        axes, moved = found, keeps
    for op in squeezes:
        reached = _elementwise_results(block, op.result) if op.attrs["drops"] else []
        if reached and max(reached) < free_results:
            moved.append(op)
            axes = [op.attrs["axes"] if position in reached else old for position, old in enumerate(axes)]
    return LateSqueezes(_without(block, moved) if moved else block, axes[:free_results])


def _is_elementwise(op: Operation) -> bool:
    if op.definition.kind is Kind.COMPOSITE:
        if not op.regions[0].ops:  # as a `flatten` of one axis: at another rank, its axes or shape would mean more
            return not any(type(item) in (int, tuple) for item in op.attrs.values())
        return all(_is_elementwise(inner) or _is_number(inner.results) for inner in op.regions[0].ops)
    return op.definition.kind is Kind.ELEMENTWISE or op.definition is P.detach


def _is_number(values: Sequence[Value]) -> bool:
    return bool(values) and all(value.produced_by(P.constant) and not value.tensor_type.ndim for value in values)


def _elementwise_results(block: Block, source: Value) -> list[int]:
    """The positions of the results that depend on a value, if it only ever meets itself and numbers, elementwise."""
    reached = {source}
    for op in block.ops:
        if not reached.isdisjoint(op.operands):
            if not _is_elementwise(op) or not all(value in reached or _is_number([value]) for value in op.operands):
                return []
            reached.update(op.results)
    return [position for position, value in enumerate(block.results) if value in reached]


def _kept_axes(block: Block) -> list[Axes] | None:
    """Where the axes that squeezes kept are in each result. None if their presence matters on the way."""
    try:
        doubts = _follow(block, [()] * len(block.arguments))
    except _CountsAxes:
        return None
    return None if _Rank.UNKNOWN in doubts else [doubt for doubt in doubts if isinstance(doubt, tuple)]


def _follow(block: Block, arguments: Sequence[_Doubt]) -> list[_Doubt]:
    doubts = dict(zip(block.arguments, arguments))
    for op in block.ops:
        given = [doubts.get(value, ()) for value in op.operands]
        if op.definition is P.assumed_squeeze and not op.attrs["drops"] and not any(given):
            doubts[op.result] = op.attrs["axes"]
        elif any(given):
            is_composite = op.definition.kind is Kind.COMPOSITE
            doubts.update(zip(op.results, _follow(op.regions[0], given) if is_composite else [_after(op, given)]))
    return [doubts.get(value, ()) for value in block.results]


def _after(op: Operation, given: Sequence[_Doubt]) -> _Doubt:
    first, rank = given[0], op.operands[0].tensor_type.ndim
    if _Rank.UNKNOWN in given:
        if op.definition is P.reshape and not op.attrs["shape"]:
            return ()
    elif _is_elementwise(op):
        return _broadcast([value.tensor_type.ndim for value in op.operands], given)
    elif op.definition.kind is Kind.REDUCTION and len(op.attrs.get("axes", ())) == rank:
        return _Rank.UNKNOWN
    elif first == (0,) and not any(given[1:]) and _works_row_by_row(op):
        return first
    raise _CountsAxes


def _works_row_by_row(op: Operation) -> bool:
    """Of a matrix's axes, only the last can be named alike in a lone row."""
    is_row_reduction = op.definition.kind is Kind.REDUCTION and op.attrs.get("axes") == (1,)
    if is_row_reduction or op.definition is P.matmul:
        return bool(op.result.tensor_type.ndim == 2)
    return op.definition is P.stretch


def _broadcast(ranks: Sequence[int], given: Sequence[_Doubt]) -> _Doubt:
    """Broadcasting lines axes up from the back, so only a leading one may come and go beside other operands."""
    shaped = {(rank, doubt) for rank, doubt in zip(ranks, given) if rank}
    if len(shaped) == 1:
        return shaped.pop()[1]
    if any(doubt not in ((), (0,)) for doubt in given):
        raise _CountsAxes
    return () if (max(ranks), ()) in shaped else (0,)


def _without(block: Block, squeezes: Collection[Operation]) -> Block:
    """A copy in which each of these gives its operand, so that what follows has the operand's rank."""
    copies, ops = {value: value for value in block.arguments}, []
    for op in block.ops:
        operands = [copies[value] for value in op.operands]
        if op in squeezes:
            copies[op.result] = operands[0]
            continue
        types, regions, given = [value.type for value in op.results], op.regions, [value.type for value in operands]
        if given != [value.type for value in op.operands]:
            regions = op.definition.implied_regions(given, op.attrs)
            types = op.definition.result_types(given, op.attrs, regions)
        ops.append(Operation(op.definition, operands, op.attrs, types, regions, op.location))
        copies.update(zip(op.results, ops[-1].results))
    return Block(block.arguments, ops, [copies[value] for value in block.results])
