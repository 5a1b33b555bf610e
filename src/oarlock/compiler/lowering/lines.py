"""Rules for what works on each line along one axis, in memory of its own: sorting and Fourier transforms."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from oarlock.compiler.lowering.builder import ScheduleBuilder, constant_view, has_arithmetic, lowers
from oarlock.compiler.lowering.control import call_host
from oarlock.compiler.schedule import steps as S
from oarlock.compiler.schedule.memory import BufferView, sequential
from oarlock.core import primitives as P
from oarlock.core.primitives.fourier import TRANSFORMS, axes_of, roots_of_unity, small_factors
from oarlock.core.primitives.selection import HEAP_RATIO
from oarlock.ir import Dim, Operation, dtypes, sizes

_ELEMENTS_PER_CHUNK = 1 << 13
_MOST_CHUNKS = 64
_SHORT_TRANSFORM = 1024
"""Up to this length, a vector with idle lanes costs less than a return to Python."""


class _Lines(NamedTuple):
    source: BufferView
    target: BufferView
    length: Dim
    """Of a line of the source."""
    total: Dim
    pitch: Dim
    """The distance between a line's elements, which is also how many lines lie side by side."""


def _lines_of(builder: ScheduleBuilder, op: Operation, x: BufferView, axis: int) -> _Lines:
    order = x.order()
    source = builder.in_memory(x) if x.pattern(order) == sequential(x.numel) else builder.copy(x, order)
    count = sizes.product(x.shape[other] for other in order if other != axis)
    pitch = sizes.product(x.shape[other] for other in order[order.index(axis) + 1 :])
    return _Lines(source, builder.new(*op.result.tensor_type, order), x.shape[axis], count, pitch)


def _call(
    builder: ScheduleBuilder,
    method: S.Sorting | S.Fourier,
    lines: _Lines,
    tasks: Dim,
    work_bytes: Dim,
    more: Sequence[Dim | BufferView],
) -> BufferView:
    """`tasks` is into how many parts the lines can be cut, and each chunk needs `work_bytes` of memory."""
    wanted = sizes.minimum(lines.total * lines.length // _ELEMENTS_PER_CHUNK + 1, _MOST_CHUNKS)
    chunks = sizes.minimum(sizes.minimum(wanted, tasks), lines.target.numel)
    if chunks != 0:
        work = builder.new(dtypes.uint8, (chunks * work_bytes,))
        shared = lines.source, S.Output(lines.target), S.Output(work), work_bytes, lines.total, lines.pitch, chunks
        name, arguments = type(method).__name__.lower(), (*shared, *more)
        builder.steps.append(S.LineCall(name, arguments, location=builder.location, method=method, chunks=chunks))
    return lines.target


@lowers(P.sorted_positions)
def _sort(builder: ScheduleBuilder, op: Operation, x: BufferView) -> BufferView | list[BufferView]:
    if x.buffer.dtype.is_half or not has_arithmetic(x.buffer.dtype):
        return call_host(builder, op, x)
    lines, kept = _lines_of(builder, op, x, op.attrs["axis"]), op.attrs["count"]
    method = S.Sorting(x.buffer.dtype, op.attrs["descending"], op.attrs.get("stable", True))
    room = lines.length if method.stable else sizes.minimum(lines.length, HEAP_RATIO * kept)
    return _call(builder, method, lines, lines.total, 2 * (room + 1) * S.SORTED_PAIR_BYTES, (lines.length, kept))


@lowers(*TRANSFORMS)
def _fourier(builder: ScheduleBuilder, op: Operation, x: BufferView) -> BufferView | list[BufferView]:
    """NumPy takes a length that is unknown or has a large prime factor, and long lines too few to fill a vector."""
    (axis, *others), dtype = axes_of(op), dtypes.real_part_of(x.buffer.dtype)
    length, lanes = op.attrs.get("size", x.shape[axis]), S.FOURIER_VECTOR_BYTES // dtype.itemsize
    radices = small_factors(length)
    has_few_lines = 2 * sizes.estimate(x.numel) < lanes * sizes.estimate(x.shape[axis])
    if others or radices is None or (has_few_lines and length > _SHORT_TRANSFORM):
        return call_host(builder, op, x)
    inverse = op.attrs.get("inverse", op.definition is P.real_signal)
    method = S.Fourier(dtype, radices, inverse, op.definition is P.half_spectrum, op.definition is P.real_signal)
    roots = roots_of_unity(np.arange(length) * (1 if inverse else -1), length)
    table = constant_view(roots.view(np.float64).astype(dtype.numpy))
    lines = _lines_of(builder, op, x, axis)
    return _call(
        builder, method, lines, sizes.ceildiv(lines.total, lanes), 4 * length * S.FOURIER_VECTOR_BYTES, [table]
    )
