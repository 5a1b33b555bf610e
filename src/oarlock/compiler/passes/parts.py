"""Finds the part of each tensor that may be other than zero, and the part that anything reads.

A part is a set of positions along each axis, held as the bits of an integer. It may be too large, never too small.
"""

from __future__ import annotations

import functools
import operator
import re
from collections.abc import Iterable

import numpy as np

from oarlock.core import primitives as P
from oarlock.core.primitives.fourier import TRANSFORMS, axes_of
from oarlock.core.primitives.known_values import splat_of
from oarlock.ir import Block, Dim, Operation, TensorType, Value

Part = tuple[int, ...]
Runs = tuple[tuple[int, Dim], ...]
"""The start and the length of each stretch of positions along an axis."""
_ALL = -1
_MOST_RUNS = 2
"""A spectrum's low frequencies lie at its two ends."""


def whole(value: Value) -> Part:
    return (_ALL,) * value.tensor_type.ndim


def runs_of(positions: int, size: Dim) -> Runs:
    """A few stretches that cover the positions, and at least one."""
    if not isinstance(size, int) or not (positions := _placed(positions, 0, size)):
        return ((0, size),)
    spans = [match.span() for match in re.finditer("1+", f"{positions:b}"[::-1])]
    spans = spans if len(spans) <= _MOST_RUNS else [(spans[0][0], spans[-1][1])]
    return tuple((start, stop - start) for start, stop in spans)


def is_scaling(op: Operation) -> bool:
    """Whether it multiplies or divides its first operand by constants that leave zeros as they are."""
    if not op.definition.scales or op.operands[0].type != op.result.type:
        return False
    factor = op.operands[1].produced_by(P.constant)
    return factor is not None and bool(np.all(np.isfinite(factor.attrs["value"]) & (factor.attrs["value"] != 0)))


def nonzero_parts(block: Block) -> dict[Value, Part]:
    parts = {value: whole(value) for value in block.arguments if isinstance(value.type, TensorType)}
    for op in block.ops:
        for value in op.results:
            if isinstance(value.type, TensorType):
                parts[value] = (0,) * value.type.ndim if splat_of(value) == 0 else _nonzero(op, parts) or whole(value)
    return parts


def _nonzero(op: Operation, parts: dict[Value, Part]) -> Part | None:
    if op.definition is P.update_slice:
        base, update = op.operands
        return _union([parts[base], _in_whole(parts[update], update, op)])
    if op.definition is P.add and all(value.type == op.result.type for value in op.operands):
        return _union(parts[value] for value in op.operands)
    if op.definition is P.concatenate:
        axis, placed = op.attrs["axis"], []
        start: Dim = 0
        for value in op.operands:
            part, size = parts[value], value.tensor_type.shape[axis]
            placed.append((*part[:axis], _placed(part[axis], start, size), *part[axis + 1 :]))
            start += size
        return _union(placed)
    return _through(op, parts[op.operands[0]]) if op.definition in TRANSFORMS or is_scaling(op) else None


def read_parts(block: Block) -> dict[Value, Part]:
    parts = {value: whole(value) for value in block.results if isinstance(value.type, TensorType)}
    for op in reversed(block.ops):
        for position, value in enumerate(op.operands):
            if isinstance(value.type, TensorType):
                part = (_read(op, parts) if position == 0 else None) or whole(value)
                parts[value] = _union([part, parts.get(value, part)])
    return parts


def _read(op: Operation, parts: dict[Value, Part]) -> Part | None:
    """What an operation reads of its first operand."""
    if op.definition is P.strided_slice:
        return _in_whole(parts.get(op.result) or whole(op.result), op.result, op)
    if op.definition in TRANSFORMS or is_scaling(op):
        return _through(op, parts.get(op.result) or whole(op.result))
    return None


def _through(op: Operation, part: Part) -> Part:
    """A transform mixes all positions along its own axes, and none along the others."""
    mixed = axes_of(op) if op.definition in TRANSFORMS else ()
    return tuple(_ALL if axis in mixed else positions for axis, positions in enumerate(part))


def _in_whole(part: Part, piece: Value, op: Operation) -> Part:
    """A part of a slice, as a part of what the operation slices or updates."""
    along = zip(part, op.attrs["starts"], piece.tensor_type.shape, op.attrs["steps"])
    return tuple(_placed(positions, start, size) if step == 1 else _ALL for positions, start, size, step in along)


def _placed(positions: int, start: Dim, size: Dim) -> int:
    if isinstance(start, int) and isinstance(size, int):
        return (positions & (1 << size) - 1) << start if start >= 0 else 0
    return _ALL


def _union(parts: Iterable[Part]) -> Part:
    return tuple(functools.reduce(operator.or_, along) for along in zip(*parts))
