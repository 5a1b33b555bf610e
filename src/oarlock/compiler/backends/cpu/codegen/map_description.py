"""Describes the kernel of a `Map`: its loops, its vectors, and which of its sums stay in registers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from oarlock.compiler.backends.cpu.codegen.kernel import (
    Address,
    Expression,
    Extent,
    KernelArguments,
    known_rest,
)
from oarlock.compiler.backends.cpu.codegen.sliding import Sliding, shifts_of, sliding_along
from oarlock.compiler.backends.cpu.codegen.target import Target
from oarlock.compiler.schedule import steps as S
from oarlock.compiler.schedule.long_sums import is_single_sum
from oarlock.ir import Dim, Shape, dtypes, sizes
from oarlock.ir.patterns import strides_on
from oarlock.ir.sizes import estimate

_MOST_TAPS = 128
"""Reduced loops up to this long move inside the vector loop, as a pooling window's do."""
_INTERLEAVED_FROM = 512
RUN_LENGTH = 64
"""The rounding error of a sum grows with the longest chain of additions, in proportion if its terms are alike."""
_STREAMS = 8
"""Rows that are read side by side. More would evict each other where they lie a power of two apart."""


class MapDescription(NamedTuple):
    loops: tuple[Extent, ...]
    expression: Expression
    lanes: int
    last_rest: int | None
    """What whole vectors leave of the innermost loop, if that is known."""
    parallel_loops: int
    chunks: Extent
    register_loops: tuple[int, ...]
    """The outer loops over which a reduction's totals stay in registers."""
    shares_targets: bool
    sliding: Sliding | None
    sums_in_runs: bool
    """Whether a sum in registers is added up `RUN_LENGTH` vectors at a time, each run from zero."""


def describe(
    step: S.Map, target: Target, threads: int, *, is_exact: bool
) -> tuple[MapDescription, KernelArguments, Dim]:
    """The kernel's description, its arguments and its number of chunks."""
    *outer, innermost = loops = step.loops()
    arguments = KernelArguments(loops, is_exact=is_exact)
    shifts = {} if _sums_in_registers(step, loops) else shifts_of(step, loops)
    expression = arguments.expression(step, shifts)
    lanes = 1 if step.is_serial else _lanes(loops, expression, target)
    extents = (*map(arguments.length, outer), arguments.size(innermost, built_in_up_to=lanes))
    parallel_loops = step.parallel_loops
    if not (parallel_loops or is_exact or reduced_loops(expression) or step.count == 1):
        parallel_loops = 1  # into one chunk, which lets a small step share the kernel of large ones
    count = sizes.minimum(step.chunks, threads) if step.shares_targets else step.chunks
    chunks = arguments.size(count, built_in_up_to=0) if parallel_loops else 1
    register_loops = () if shifts else _register_loops(loops, expression, parallel_loops)
    rest = known_rest(innermost, lanes)
    if rest and not outer and not is_exact and innermost != extents[-1]:
        rest = None  # it comes only once, so it is not worth another kernel
    sliding = sliding_along(loops, shifts) if shifts else None
    kernel = MapDescription(
        extents,
        expression,
        lanes,
        rest,
        parallel_loops,
        chunks,
        register_loops,
        step.shares_targets,
        sliding,
        _has_long_chains(step, loops, register_loops, lanes),
    )
    return kernel, arguments, count


def places_of(expression: Expression) -> list[Address]:
    places = [term.detail for term in expression.terms if isinstance(term.detail, Address)]
    places += [write.place for write in expression.writes]
    return places + [place.index_place for place in places if place.index_place]


def has_many_streams(expression: Expression) -> bool:
    """As Winograd's transforms do. Such a kernel has no registers to spare, and the hardware cannot fetch ahead."""
    return len(expression.writes) > _STREAMS


def _slides(expression: Expression) -> bool:
    return any(place.shift for place in places_of(expression))


def _has_long_chains(step: S.Map, loops: Shape, register_loops: Sequence[int], lanes: int) -> bool:
    if not (_sums_in_registers(step, loops) and any(map(is_single_sum, step.stores))):
        return False
    chain = sizes.product(loops[loop] for loop in register_loops) * sizes.ceildiv(loops[-1], lanes)
    return not sizes.is_nonnegative(2 * RUN_LENGTH - chain)


def _sums_in_registers(step: S.Map, loops: Shape) -> bool:
    """Whether it reduces its innermost loop."""
    return any(
        store.is_reduction and (strides_on(store.access.pattern, loops) or (0,))[-1] == 0 for store in step.stores
    )


def reduced_loops(expression: Expression) -> list[int]:
    strides = next((write.place.strides for write in expression.writes if write.is_reduction), ())
    return [loop for loop, stride in enumerate(strides) if stride == 0]


def _lanes(loops: Shape, expression: Expression, target: Target) -> int:
    itemsizes = {term.dtype.itemsize for term in expression.terms if term.dtype is not dtypes.bool_}
    stores = [write.place for write in expression.writes if not write.is_reduction]
    may_collide = any(place.strides[-1] == 0 or looks_up_each_lane(place) for place in stores)
    if may_collide or max(itemsizes, default=1) > 8:
        return 1
    lanes = target.vector_bytes // max(4, min(itemsizes, default=4))
    is_wide = _slides(expression) or has_many_streams(expression)
    if not is_wide and _gains_by_interleaving(loops, places_of(expression), lanes * target.interleaving):
        lanes *= target.interleaving
        is_narrow_sum = len(loops) - 1 in reduced_loops(expression) and min(itemsizes, default=4) < 4
        if is_narrow_sum and estimate(loops[-1]) >= 4 * lanes:  # with few bytes to load, latency would limit it
            lanes *= 2
    return min(lanes, 1 << (loops[-1] - 1).bit_length()) if isinstance(loops[-1], int) else lanes


def looks_up_each_lane(place: Address) -> bool:
    return place.index_place is not None and place.index_place.strides[-1] != 0


def _gains_by_interleaving(loops: Shape, places: Sequence[Address], lanes: int) -> bool:
    """It doubles the code, so the loop must be long, and made of whole vectors rather than of single lanes."""
    if estimate(loops[-1]) < lanes or math.prod(map(estimate, loops)) < _INTERLEAVED_FROM:
        return False
    return all(place.strides[-1] in (0, 1) and not looks_up_each_lane(place) for place in places)


def _register_loops(loops: Shape, expression: Expression, parallel_loops: int) -> tuple[int, ...]:
    reduced, last = reduced_loops(expression), len(loops) - 1
    unshared = range(parallel_loops, last)
    if last in reduced:
        return tuple(loop for loop in unshared if set(range(loop, last)) <= set(reduced))
    taps = tuple(loop for loop in unshared if loop in reduced)
    has_partials = any(write.chunk_stride != 0 for write in expression.writes)
    return () if has_partials or math.prod(estimate(loops[loop]) for loop in taps) > _MOST_TAPS else taps


def block_rows_of(kernel: MapDescription) -> int:
    """How many rows to add up in registers before they go to totals in memory. Zero if there are none."""
    expression, last = kernel.expression, len(kernel.loops) - 1
    reduced = reduced_loops(expression)
    if last - 1 not in reduced or last in reduced or kernel.register_loops or kernel.lanes == 1 or kernel.sliding:
        return 0
    has_checks = any(term.inputs and term.detail is not None for term in expression.terms)
    if has_checks or any(place.index_place for place in places_of(expression)):  # the order of iterations matters
        return 0
    return _STREAMS if sum(place.is_streamed for place in places_of(expression)) <= 1 else _STREAMS // 2
