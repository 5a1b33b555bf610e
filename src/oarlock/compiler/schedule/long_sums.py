"""Moves float32 sums that may be long into float64, since a total ignores what is 2^24 times smaller than itself.

It runs after fusion, so a widened sum costs one small step, which rounds its results.
"""

from __future__ import annotations

from collections.abc import Callable

from oarlock.compiler.schedule import steps as S
from oarlock.compiler.schedule.memory import Buffer, sequential
from oarlock.core import primitives as P
from oarlock.core.primitives.reductions import LONGEST_CHAIN
from oarlock.ir import Dim, Size, dtypes, sizes
from oarlock.ir.patterns import strides_on

USUAL_PARTIAL_SUMS = 32
_SHORT_CHAIN = 128
_TYPICAL_LANES = 8


def widen_long_sums(schedule: S.Schedule) -> S.Schedule:
    schedule.body.expand_maps(lambda step: widened(step, lambda store: _may_stall(store, step)))
    return schedule


def widened(step: S.Map, is_chosen: Callable[[S.Store], bool]) -> list[S.Map]:
    stores, roundings = [], []
    for store in step.stores:
        if not is_chosen(store):
            stores.append(store)
            continue
        count = store.access.buffer.size
        wide, in_order = Buffer(dtypes.float64, count), sequential(count)
        stores.append(store._replace(access=store.access._replace(buffer=wide), node=store.node.cast(wide.dtype)))
        total = S.Term(S.LOAD, wide.dtype, (), S.Access(wide, 0, in_order))
        roundings.append(S.Store(S.Access(store.access.buffer, 0, in_order), total.cast(dtypes.float32)))
    if not roundings:
        return [step]
    return [S.Map(step.count, stores, step.checks, step.location), S.Map(count, roundings, location=step.location)]


def is_single_sum(store: S.Store) -> bool:
    return store.is_reduction and store.combine == P.add.name and store.node.dtype is dtypes.float32


def is_left_to_chunks(store: S.Store, step: S.Map) -> bool:
    """A sum over an outermost loop of unknown length, such as a batch, is usually short. So it stays in float32.

    If it turns out to be long, it gets `fewest_chunks`, whose partial sums are added in float64.
    """
    if not is_single_sum(store) or step.is_serial:
        return False
    loops = step.loops()
    first, *others = strides_on(store.access.pattern, loops) or (1,)
    return isinstance(loops[0], Size) and first == 0 and 0 not in others


def fewest_chunks(terms: Dim) -> Dim:
    is_long = sizes.minimum(terms // (USUAL_PARTIAL_SUMS * LONGEST_CHAIN), 1)
    return sizes.maximum(terms // LONGEST_CHAIN, is_long * (terms // _SHORT_CHAIN))


def _may_stall(store: S.Store, step: S.Map) -> bool:
    if not is_single_sum(store) or is_left_to_chunks(store, step):
        return False
    loops = step.loops()
    is_summed = [stride == 0 for stride in strides_on(store.access.pattern, loops) or ()]
    terms: Dim = sizes.product(size for size, flag in zip(loops, is_summed) if flag)
    # Chunks share an outermost sum, and a vector's lanes an innermost one.
    chains = (USUAL_PARTIAL_SUMS if is_summed[0] else 1) * (_TYPICAL_LANES if is_summed[-1] else 1)
    return not sizes.is_nonnegative(chains * LONGEST_CHAIN - terms)
