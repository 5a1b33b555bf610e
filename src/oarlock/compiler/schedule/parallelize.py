"""Divides each `Map` into chunks that threads can claim.

The chunks follow from the problem's size alone, so results do not depend on how many threads there are.
"""

from __future__ import annotations

from oarlock.compiler.schedule import long_sums
from oarlock.compiler.schedule import steps as S
from oarlock.compiler.schedule.memory import Buffer, dense_strides, sequential
from oarlock.ir import Dim, Shape, sizes
from oarlock.ir.patterns import coalesce, strides_on
from oarlock.ir.sizes import estimate

_WORK_PER_CHUNK = 1 << 16
"""In elements loaded, computed or stored. Less than this is over before another thread could start."""
_MOST_CHUNKS = 256
_COSTLY_OP = 4
_MANY_RESULTS = 256
"""From here on, starting and adding up the partial sums is a large part of the work unless they are long."""
_LONG_PARTIAL_SUM = 512
"""Partial sums of so many terms cost next to nothing, so there may be any number of them."""
_WORK_PER_INDEX = 4
"""Of finding out whether a row of a scatter is a chunk's own."""
_SHORTEST_SHARED_ROW = 32
"""In work, like the above."""


def parallelize(schedule: S.Schedule) -> S.Schedule:
    schedule.body.expand_maps(in_chunks)
    return schedule


def in_chunks(step: S.Map) -> list[S.Map]:
    fills = _identities_if_empty(step)
    totals = [] if step.is_serial else _divide(step)
    return [*fills, step, *totals]


def _identities_if_empty(step: S.Map) -> list[S.Map]:
    """Steps that fill a reduction's results if its loops turn out to make no iteration."""
    is_empty, fills = 1 - sizes.minimum(step.count, 1), []
    for store in step.stores:
        if store.is_reduction and store.combine and is_empty != 0:
            buffer, count = store.access.buffer, store.access.buffer.size * is_empty
            start = S.Term(S.LITERAL, buffer.dtype, (), S.identity_of(store.combine, buffer.dtype))
            fills.append(S.Map(count, [S.Store(S.Access(buffer, 0, ((count, 1),)), start)], is_serial=True))
    return fills


def _work_per_element(step: S.Map) -> int:
    arithmetic = sum(_COSTLY_OP if node.is_costly else 1 for node in step.nodes() if node.inputs) // 4
    return len(step.loads()) + len(step.stores) + arithmetic


def _divide(step: S.Map) -> list[S.Map]:
    """Set the step's chunks, and return the steps that add up their partial results, if there are any."""
    wanted = sizes.minimum(step.count // max(1, _WORK_PER_CHUNK // max(1, _work_per_element(step))), _MOST_CHUNKS)
    if isinstance(wanted, int) and wanted < 2:
        return []
    loops = step.loops()
    independent = min([_independent_loops(store, loops) for store in step.stores], default=len(loops))
    reductions = [store for store in step.stores if store.is_reduction]
    if independent:
        _take_loops(step, loops[:independent], wanted, loops)
        return []
    if not reductions:
        _share_targets(step, wanted, loops)
        return []
    strides = strides_on(reductions[0].access.pattern, loops) or ()
    reduced = next((axis for axis, stride in enumerate(strides) if stride != 0), len(loops))
    results = sizes.product(size for size, stride in zip(loops, strides) if stride != 0)
    terms = step.count // results
    limit = _MOST_CHUNKS if results == 1 else sizes.maximum(long_sums.USUAL_PARTIAL_SUMS, terms // _LONG_PARTIAL_SUM)
    wanted = sizes.minimum(wanted, sizes.minimum(terms // (64 if estimate(results) >= _MANY_RESULTS else 16), limit))
    if may_be_long := any(long_sums.is_left_to_chunks(store, step) for store in reductions):
        wanted = sizes.maximum(wanted, long_sums.fewest_chunks(terms))
    if isinstance(wanted, int) and wanted < 2:
        return []
    _take_loops(step, loops[:reduced], wanted, loops)
    total = _with_partial_sums(step, loops, strides, results)
    return long_sums.widened(total, long_sums.is_single_sum) if may_be_long else [total]


def _with_partial_sums(step: S.Map, loops: Shape, strides: Shape, results: Dim) -> S.Map:
    """Give each chunk of a reduction its own `results`, and return the step that combines them."""
    kept = [(size, stride) for size, stride in zip(loops, strides) if stride != 0]
    shape = tuple(1 if stride == 0 else size for size, stride in zip(loops, strides))
    dense, totals = dense_strides(shape, range(len(shape))), []
    pattern = coalesce((size, 0 if stride == 0 else own) for size, stride, own in zip(loops, strides, dense))
    for number, store in enumerate(step.stores):
        if store.is_reduction:
            partials = Buffer(store.node.dtype, step.chunks * results)
            step.stores[number] = store._replace(access=S.Access(partials, 0, pattern), chunk_stride=results)
            node = S.Term(S.LOAD, store.node.dtype, (), S.Access(partials, 0, sequential(partials.size)))
            place = store.access._replace(pattern=coalesce([(step.chunks, 0), *kept]))
            totals.append(store._replace(access=place, node=node))
    return S.Map(step.chunks * results, totals, location=step.location)


def _share_targets(step: S.Map, wanted: Dim, loops: Shape) -> None:
    """Divide a scatter of whole rows by where they go. Each chunk reads every index, so the rows must be long."""
    scatters = [store.access for store in step.stores if not _independent_loops(store, loops)]
    lookup = scatters[0].lookup
    if lookup is None or any(access.lookup != lookup for access in scatters):
        return
    along = strides_on(lookup.source.pattern, loops) or ()
    indexed = next((axis for axis, stride in enumerate(along) if stride == 0), len(loops))
    if not 0 < indexed < len(loops) or any(stride != 0 for stride in along[indexed:]):
        return
    others = [store for store in step.stores if store.access not in scatters]
    stays_in_row = all(set((strides_on(access.pattern, loops) or ())[:indexed]) == {0} for access in scatters)
    row = sizes.product(loops[indexed:]) * _work_per_element(step)
    if stays_in_row and all(step.is_plain(store) for store in others) and estimate(row) >= _SHORTEST_SHARED_ROW:
        step.parallel_loops, step.shares_targets = indexed, True
        step.chunks = sizes.maximum(sizes.minimum(wanted, row // _WORK_PER_INDEX), 1)


def _take_loops(step: S.Map, available: Shape, wanted: Dim, loops: Shape) -> None:
    taken, rows = 1, available[0]
    fewest_rows = 4 if len(step.loads()) > 8 else 16  # a window's kernel gains by having its last two loops whole
    usable = min(len(available), len(loops) - 1)  # the innermost loop is only divided if it is the only one
    while (
        taken < usable
        and (not isinstance(rows, int) or rows < 4 * estimate(wanted))
        and (taken + 2 < len(loops) or estimate(rows) < fewest_rows)
    ):
        taken, rows = taken + 1, rows * available[taken]
    chunks = sizes.minimum(wanted, rows)
    # An even number of chunks shares out evenly more often.
    step.parallel_loops, step.chunks = (
        taken,
        chunks - chunks % 2 if isinstance(chunks, int) else sizes.maximum(chunks, 1),
    )


def _independent_loops(store: S.Store, loops: Shape) -> int:
    """How many outer loops have iterations that never write the same element."""
    strides = strides_on(store.access.pattern, loops) or ()
    if store.is_reduction:
        return next((axis for axis, stride in enumerate(strides) if stride == 0), len(loops))
    lookup = store.access.lookup
    if store.combine is None and lookup is None:
        return len(loops)
    for axis, stride in enumerate(strides):
        reach = sum((size - 1) * inner for size, inner in zip(loops[axis + 1 :], strides[axis + 1 :]))
        reach += (lookup.limit - 1) * lookup.stride if lookup else 0
        if not sizes.is_nonnegative(stride - reach - 1):
            return axis
    return len(loops)
