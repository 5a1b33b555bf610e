"""Takes score matrices a block of rows at a time, so that attention's memory is linear in the length.

    s = q @ k                   for each block b of the rows, written out:
    e = exp(s)                      e[b] = exp(q[b] @ k)
    out = e @ v                     out[b] = e[b] @ v
    of_v = transpose(e) @ g         of_v += transpose(e[b]) @ g[b]

A *sink* is a reduction or a product that reads scores. Sinks are put off as long as they can share the same blocks.
When one needs all of an earlier one, as backward does of forward, the scores are computed again.
"""

from __future__ import annotations

import functools
from typing import NamedTuple, cast

from oarlock.core import primitives as P
from oarlock.core.primitive import primitive_of
from oarlock.core.primitives.rules import replaced
from oarlock.core.score_matrices import Axes, operand_axes, reduces_scores, result_axis, row_blocks, score_matrices
from oarlock.ir import Block, Kind, Location, OpDef, Operation, Rewriter, RuleSet, Value, sizes
from oarlock.ir.liveness import pruned

_LARGE = 1 << 20
"""Of a mask or a draw with so many elements, each block computes its own rows too."""


class _Sink(NamedTuple):
    op: Operation
    axes: Axes
    length: int
    kept_axis: int | None
    """Where the rows are in its result. None if it folds them."""


def block_scores(block: Block) -> Block:
    scores = score_matrices(block.ops, block.results)
    return _Blocking(scores).run(block) if scores else block


def _sink_of(op: Operation, scores: dict[Value, int]) -> _Sink | None:
    position = next((position for position, value in enumerate(op.operands) if value in scores), None)
    if position is None or not reduces_scores(op):
        return None
    rows, rank = scores[op.operands[position]], op.result.tensor_type.ndim
    length, kept = cast(int, op.operands[position].tensor_type.shape[rows]), result_axis(op, position, rows)
    folded: Axes = [rank - 1, rank - 2] if op.definition is P.matmul else [rows]
    return _Sink(op, folded if kept is None else cast(Axes, operand_axes(op, kept)), length, kept)


class _Blocking:
    def __init__(self, scores: dict[Value, int]) -> None:
        self.scores, self.builder = scores, Rewriter(RuleSet())
        self.block = self.builder.block
        self.copies: dict[Value, Value] = {}
        self.sinks: dict[Value, _Sink] = {}
        self.waiting: list[Operation] = []
        """What reads the sinks that have been put off, in order."""
        self.parts: dict[tuple[Value, int], Value] = {}
        """Of the block of rows being written."""

    def run(self, source: Block) -> Block:
        self.copies.update((value, self.block.add_argument(value.type)) for value in source.arguments)
        for op in source.ops:
            if sink := _sink_of(op, self.scores):
                if not self._can_join(sink):
                    self._flush()
                self.sinks[op.result] = sink
                continue
            is_ordered = op.can_fail or op.definition.communicates or op.symbols()
            if (self.waiting and is_ordered) or any(value not in self.copies for value in op.operands):
                self.waiting.append(op)
            else:
                self.block.add_copy(op, self.copies)  # a whole score matrix ends up unused
        self._flush()
        return pruned(self.block, [self.copies[value] for value in source.results])

    def _can_join(self, sink: _Sink) -> bool:
        @functools.cache
        def is_ready(value: Value, axis: int | None) -> bool:
            if value in self.copies or axis is None:
                return value in self.copies
            if value in self.sinks:
                return self.sinks[value].kept_axis == axis
            axes = self._derivable(value, axis)
            return axes is not None and all(map(is_ready, cast(Operation, value.op).operands, axes))

        has_same_rows = all(other.length == sink.length for other in self.sinks.values())
        return has_same_rows and all(map(is_ready, sink.op.operands, sink.axes))

    def _derivable(self, value: Value, axis: int) -> Axes | None:
        """The axes of its operands, if a part of it is to be computed from theirs."""
        op = value.op
        if op is None or (value not in self.scores and op.definition.kind not in (Kind.ELEMENTWISE, Kind.VIEW)):
            return None
        is_large = value in self.scores or sizes.estimate(value.tensor_type.numel) >= _LARGE
        return operand_axes(op, axis) if is_large or value not in self.copies else None

    def _flush(self) -> None:
        sinks = list(self.sinks.values())
        found: list[list[Value]] = [[] for _ in sinks]
        for rows in row_blocks(sinks[0].length if sinks else 0):
            self.parts = {}
            for sink, parts in zip(sinks, found):
                parts.append(self._on_parts(sink.op, sink.axes, sink.kept_axis, rows))
                if sink.kept_axis is not None:
                    self.parts[sink.op.result, sink.kept_axis] = parts[-1]
                elif len(parts) > 1:
                    combine = primitive_of(sink.op).combines_with or P.add
                    parts[:] = [self._emit(sink.op.location, combine, *parts)]
        for (op, _, _, axis), parts in zip(sinks, found):
            if len(parts) > 1:
                parts = [self._emit(op.location, P.concatenate, *parts, axis=axis)]
            self.copies[op.result] = parts[0]
        for op in self.waiting:
            self.block.add_copy(op, self.copies)
        self.sinks, self.waiting = {}, []

    def _on_parts(self, op: Operation, axes: Axes, axis: int | None, rows: range) -> Value:
        operands = [self._part(value, own, rows) for value, own in zip(op.operands, axes)]
        attrs = dict(op.attrs)
        if "shape" in attrs and axis is not None:
            attrs["shape"] = replaced(attrs["shape"], axis, len(rows))
        return self._emit(op.location, op.definition, *operands, **attrs)

    def _part(self, value: Value, axis: int | None, rows: range) -> Value:
        if axis is None:
            return self.copies[value]
        if (value, axis) not in self.parts:
            if (axes := self._derivable(value, axis)) is not None:
                part = self._on_parts(cast(Operation, value.op), axes, axis, rows)
            else:
                shape, rank = replaced(value.tensor_type.shape, axis, len(rows)), value.tensor_type.ndim
                starts, steps = replaced((0,) * rank, axis, rows.start), (1,) * rank
                part = self._emit(None, P.strided_slice, self.copies[value], starts=starts, shape=shape, steps=steps)
            self.parts[value, axis] = part
        return self.parts[value, axis]

    def _emit(self, location: Location | None, definition: OpDef, *operands: Value, **attrs: object) -> Value:
        self.builder.location = location
        return self.builder.emit(definition, *operands, **attrs)
