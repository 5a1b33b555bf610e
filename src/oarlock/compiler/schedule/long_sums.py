"""Moves float32 sums that may be long into float64, since a total ignores what is 2^24 times smaller than itself.

It runs after fusion, so a widened sum costs one small step, which rounds its results.
"""

from __future__ import annotations

from oarlock.compiler.schedule import steps as S
from oarlock.compiler.schedule.memory import Buffer, coalesce, strides_on
from oarlock.compiler.schedule.parallelize import MOST_PARTIAL_SUMS
from oarlock.core import primitives as P
from oarlock.core.primitives.reductions import LONGEST_CHAIN
from oarlock.ir import Dim, dtypes, sizes

_TYPICAL_LANES = 8


def widen_long_sums(schedule: S.Schedule) -> S.Schedule:
    schedule.body.expand_maps(_widened)
    return schedule


def _widened(step: S.Map) -> list[S.Map]:
    stores, roundings = [], []
    for store in step.stores:
        if not _may_stall(store, step):
            stores.append(store)
            continue
        count = store.access.buffer.size
        wide, in_order = Buffer(dtypes.float64, count), coalesce([(count, 1)])
        stores.append(store._replace(access=store.access._replace(buffer=wide), node=store.node.cast(wide.dtype)))
        total = S.Term(S.LOAD, wide.dtype, (), S.Access(wide, 0, in_order))
        roundings.append(S.Store(S.Access(store.access.buffer, 0, in_order), total.cast(dtypes.float32)))
    if not roundings:
        return [step]
    return [S.Map(step.count, stores, step.checks, step.location), S.Map(count, roundings, location=step.location)]


def _may_stall(store: S.Store, step: S.Map) -> bool:
    if not (store.is_reduction and store.combine == P.add.name and store.node.dtype is dtypes.float32):
        return False
    loops = step.loops()
    is_summed = [stride == 0 for stride in strides_on(store.access.pattern, loops) or ()]
    terms: Dim = sizes.product(size for size, flag in zip(loops, is_summed) if flag)
    # Chunks share an outermost sum, and a vector's lanes an innermost one.
    chains = (MOST_PARTIAL_SUMS if is_summed[0] else 1) * (_TYPICAL_LANES if is_summed[-1] else 1)
    return not sizes.is_nonnegative(chains * LONGEST_CHAIN - terms)
