"""Merges steps, so that values pass through registers instead of memory.

Two sweeps do it. Backwards, each elementwise step joins its first consumer, or all of them if it is
cheap to repeat. Forwards, each step joins the one that produces its input, which may be a contraction,
or into a sibling that reads the same input.

Steps can merge if they iterate equally often and their loops nest, so reshapes and transposes are no obstacle.
"""

from __future__ import annotations

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from oarlock.compiler.schedule import steps as S
from oarlock.compiler.schedule.memory import Buffer, loop_sizes, reordering
from oarlock.core import primitives as P
from oarlock.ir import Shape, dtypes, sizes
from oarlock.ir.sizes import estimate

_MOST_NODES = 160
_MOST_STREAMS = 20
"""Beyond these, a kernel runs out of registers and the prefetcher out of streams."""
_MOST_REPEATED_OPS = 6
_FEWEST_LANES, _VECTORS_MATTER_FROM = 4, 1 << 12
_NARROW = (dtypes.bfloat16, dtypes.float16, dtypes.int8)


def fuse(schedule: S.Schedule) -> S.Schedule:
    _fuse_body(schedule.body, {view.buffer for view in schedule.results}, schedule.overwritten, is_outermost=True)
    return schedule


def _fuse_body(
    body: S.Body, results: set[Buffer], overwritten: Mapping[Buffer, Buffer], *, is_outermost: bool = False
) -> None:
    for step in body.steps:
        for inner in step.bodies():
            _fuse_body(
                inner, {source for source, _ in inner.moves}, dict(inner.moves) if isinstance(step, S.Loop) else {}
            )
    writers = Counter(buffer for step in body.steps for buffer in step.writes())
    written_once = {buffer for buffer, count in writers.items() if count == 1}
    steps = _fuse_into_consumers(body.steps, results, written_once)
    body.steps = _fuse_into_producers(
        _hoist_scalars(steps, written_once) if is_outermost else steps, written_once, overwritten
    )
    _convert_while_packing(body.steps, written_once)
    unread = written_once - results - {buffer for step in body.steps for buffer in step.reads()}
    for step in body.steps:
        if isinstance(step, S.Kernel):
            loops = S.loops_of(step)
            loops.keep_stores([store for store in loops.stores if store.access.buffer not in unread])
    body.steps = [step for step in body.steps if not isinstance(step, S.Map) or step.stores or step.checks]


def _convert_while_packing(steps: Sequence[S.Step], written_once: set[Buffer]) -> None:
    """Let a product read narrow weights as they are stored, rather than a widened copy of them."""
    narrow: dict[Buffer, Buffer] = {}
    for step in steps:
        if isinstance(step, S.Contraction) and step.right.buffer in narrow:
            step.right = step.right._replace(buffer=narrow[step.right.buffer])
        elif isinstance(step, S.Map):
            for store in step.stores:
                if store.access.buffer in written_once and step.is_plain(store) and (source := _widened(store, step)):
                    narrow[store.access.buffer] = source


def _widened(store: S.Store, step: S.Map) -> Buffer | None:
    """The buffer of narrower numbers that a store converts in order, if that is all it does."""
    term = store.node
    if term.op != P.cast.name or term.dtype is not dtypes.float32 or term.inputs[0].op != S.LOAD:
        return None
    source: S.Access = term.inputs[0].detail
    return source.buffer if source.buffer.dtype in _NARROW and source.is_sequential(step.count) else None


def _merged(first: S.Map, second: S.Map, *, keep_stores: bool) -> S.Map | None:
    """One step that does both, or None. It stores what the first does only if asked to."""
    if first.count != second.count or first.is_serial or second.is_serial or second.replaces or first.replaces:
        return None
    written = set(first.writes())
    passed = {store.access.buffer: store.node for store in first.stores if first.is_plain(store)}
    accesses = [*second.loads(), *[store.access for store in second.stores]]
    indices = [access.lookup.source.buffer for access in accesses if access.lookup]
    if not written.isdisjoint([*indices, *second.ordered_writes()]):
        return None
    known = {_key(node, node.inputs): node for node in first.nodes()}
    copies: dict[S.Term, S.Term] = {}
    for node in second.nodes():
        if node.op == S.LOAD and node.detail.buffer in written:
            if node.detail.buffer not in passed or not node.detail.is_sequential(second.count):
                return None
            copies[node] = passed[node.detail.buffer]
        else:
            inputs = tuple(map(copies.__getitem__, node.inputs))
            copies[node] = known.setdefault(_key(node, inputs), S.Term(node.op, node.dtype, inputs, node.detail))
    stores = (first.stores if keep_stores else []) + [
        store._replace(node=copies[store.node]) for store in second.stores
    ]
    loads = [node.detail for node in known.values() if node.op == S.LOAD and node.detail.buffer.size != 1]
    streams = len(stores) + len({(access.buffer, access.pattern) for access in loads})
    if (
        len(known) > _MOST_NODES
        or streams > _MOST_STREAMS
        or len({s.access.pattern for s in stores if s.is_reduction}) > 1
    ):
        return None
    if any(s.is_reduction for s in stores) and any(
        s.access.lookup or (s.combine and not s.is_reduction) for s in stores
    ):
        return None
    checks = list(dict.fromkeys(first.checks + [copies[node] for node in second.checks]))
    merged = S.Map(first.count, stores, checks, second.location or first.location)
    loops = loop_sizes(merged.boundaries(), merged.count)
    if loops is None or (_has_short_rows(loops) and any(map(_needs_whole_vectors, (first, second)))):
        return None
    return merged


def _has_short_rows(loops: Shape) -> bool:
    return estimate(loops[-1]) < _FEWEST_LANES and estimate(sizes.product(loops)) >= _VECTORS_MATTER_FROM


def _needs_whole_vectors(step: S.Map) -> bool:
    """Whether it would lose more in a kernel with a short innermost loop than another pass over memory costs."""
    return any(node.is_costly for node in step.nodes()) and not _has_short_rows(step.loops())


def _merged_reordered(producer: S.Map, reader: S.Map) -> S.Map | None:
    """Merges although the reader visits the producer's elements in another order, by producing them in that one."""
    (store,) = producer.stores
    accesses = {access for access in reader.loads() if access.buffer is store.access.buffer}
    if len(accesses) != 1 or producer.checks or producer.count != reader.count:
        return None
    (access,) = accesses
    walk = (
        None
        if access.offset != 0 or access.lookup
        else reordering(access.pattern, producer.boundaries(), producer.count)
    )
    if walk is None:
        return None

    def reordered(source: S.Access) -> S.Access:
        lookup = source.lookup and source.lookup._replace(source=reordered(source.lookup.source))
        return source._replace(pattern=walk(source.pattern), lookup=lookup)

    def in_readers_order(node: S.Term) -> Any:
        if node.op == S.INDEX:
            return node.detail[0], walk(node.detail[1])
        return reordered(node.detail) if node.op == S.LOAD else node.detail

    in_order = reader.with_details(
        lambda node: store.access if node.op == S.LOAD and node.detail == access else node.detail
    )
    return _merged(producer.with_details(in_readers_order), in_order, keep_stores=False)


def _hoist_scalars(steps: Sequence[S.Step], written_once: set[Buffer]) -> list[S.Step]:
    """Computes scalars, such as a step size, as early as can be, so that they hold back no step that could rise."""
    followers: dict[int, list[S.Step]] = defaultdict(list)
    written_at: dict[Buffer, int] = {}
    barrier = -1
    for position, step in enumerate(steps):
        if isinstance(step, S.Map) and step.count == 1 and not step.checks and written_once.issuperset(step.writes()):
            position = max([barrier, *(written_at.get(buffer, -1) for buffer in step.reads())])
        followers[position].append(step)
        written_at.update(dict.fromkeys(step.writes(), position))
        barrier = position if step.is_barrier else barrier
    return [step for position in sorted(followers) for step in followers[position]]


def _key(node: S.Term, inputs: tuple[S.Term, ...]) -> tuple[object, ...]:
    return node.op, node.dtype, inputs, node.detail


def _product_of(step: S.Step, written_once: set[Buffer]) -> Buffer | None:
    """The buffer that an elementwise step fills, if that is all it does."""
    if isinstance(step, S.Map) and len(step.stores) == 1 and step.is_plain(step.stores[0]):
        return step.stores[0].access.buffer if step.stores[0].access.buffer in written_once else None
    return None


def _cheap_to_repeat(steps: Sequence[S.Step], written_once: set[Buffer]) -> set[Buffer]:
    """Buffers that a few quick operations make from at most one buffer as large, which is no more to read."""
    recipes: dict[Buffer, tuple[frozenset[Buffer], int]] = {}
    for step in steps:
        buffer = _product_of(step, written_once)
        if buffer is None or not isinstance(step, S.Map):
            continue
        if any(access.lookup and 2 * estimate(access.buffer.size) > estimate(step.count) for access in step.loads()):
            continue  # only a table that is smaller than what is gathered from it is quicker to read again
        ops = [node for node in step.nodes() if node.inputs]
        large = [access.buffer for access in step.loads() if all(stride != 0 for _, stride in access.pattern)]
        parts = [recipes.get(source, (frozenset([source]), 0)) for source in large]
        sources, cost = frozenset().union(*[part[0] for part in parts]), len(ops) + sum(part[1] for part in parts)
        if len(sources) <= 1 and cost <= _MOST_REPEATED_OPS and not any(op.is_costly for op in ops):
            recipes[buffer] = sources, cost
    return set(recipes)


def _adds_up_products(step: S.Map, products: set[Buffer]) -> bool:
    whole = {access.buffer for access in step.loads() if access.is_sequential(step.count)}
    return step.stores[0].node.op == S.ADD and len(whole) > 1 and not products.isdisjoint(whole)


def _fuse_into_consumers(original: Sequence[S.Step], results: set[Buffer], written_once: set[Buffer]) -> list[S.Step]:
    """Move each elementwise step down into the steps that read its result.

        b = exp(a)
        c = b + 1       becomes     c = exp(a) + 1

    If `b` has a second reader, it is computed there again if it is cheap, and otherwise the first reader stores it.
    """
    steps: list[S.Step | None] = list(original)
    cheap = _cheap_to_repeat(original, written_once)
    readers: dict[Buffer, set[int]] = defaultdict(set)
    replaced_at: dict[Buffer, int] = {}
    products = {buffer for step in original if isinstance(step, S.Contraction) for buffer in step.writes()}
    next_product = len(steps)
    for position in reversed(range(len(original))):
        step, buffer = original[position], _product_of(original[position], written_once)
        homes = [position]
        if isinstance(step, S.Map) and buffer is not None and readers[buffer]:
            # Reading a buffer after its update would force that update to copy it.
            limit = min([replaced_at.get(source, len(steps)) for source in step.reads()], default=len(steps))
            if _adds_up_products(step, products):  # in a product's epilogue, it spares keeping all the terms
                limit = min(limit, next_product)
            later = sorted(readers[buffer])

            def into(home: int, keep: bool, step: S.Map = step, limit: int = limit) -> S.Map | None:
                reader = steps[home]
                if not isinstance(reader, S.Map) or home >= limit:
                    return None
                return _merged(step, reader, keep_stores=keep) or (None if keep else _merged_reordered(step, reader))

            merges = [into(home, False) for home in later] if buffer in cheap and buffer not in results else [None]
            if None in merges:
                merges = [into(later[0], len(later) > 1 or buffer in results)]
            if None not in merges:
                homes = later[: len(merges)]
                steps[position] = None
                for home, merged in zip(homes, merges):
                    steps[home] = merged
        for source in step.reads():
            readers[source].update(homes)
        if isinstance(step, S.Map) and step.replaces:
            replaced_at[step.replaces] = position
        if isinstance(step, S.Contraction):
            next_product = position
    return [step for step in steps if step is not None]


def _fuse_into_producers(
    original: Sequence[S.Step], written_once: set[Buffer], overwritten: Mapping[Buffer, Buffer]
) -> list[S.Step]:
    steps: list[S.Step] = []
    written_at: dict[Buffer, int] = {}
    read_at: dict[Buffer, int] = {}
    barrier = failure = -1
    for step in original:
        position = len(steps)
        if isinstance(step, S.Map):
            earliest = max(
                [barrier + 1, *(written_at.get(buffer, -1) for buffer in (*step.reads(), *step.ordered_writes()))]
            )
            for target in (overwritten[buffer] for buffer in step.writes() if buffer in overwritten):
                earliest = max(earliest, failure + 1, read_at.get(target, -1))  # else it could not be in place
            shared = [access.buffer for access in step.loads() if access.is_sequential(step.count)]
            candidates = {at.get(buffer, -1) for buffer in shared for at in (written_at, read_at)}
            for candidate in sorted(place for place in candidates if place >= earliest):
                if (joined := _joined(steps[candidate], step, written_once)) is not None:
                    position, steps[candidate] = candidate, joined
                    break
        if position == len(steps):
            steps.append(step)
        for buffer in step.reads():
            read_at[buffer] = max(position, read_at.get(buffer, -1))
        for buffer in step.writes():
            written_at[buffer] = max(position, written_at.get(buffer, -1))
        barrier = position if step.is_barrier else barrier
        failure = max(position, failure) if step.can_fail else failure
    return steps


def _joined(host: S.Step, step: S.Map, written_once: set[Buffer]) -> S.Step | None:
    if not isinstance(host, S.Kernel) or not written_once.issuperset(step.ordered_writes()):
        return None
    loops = S.loops_of(host)
    if any(store.combine and not store.is_reduction for store in loops.stores):
        return None
    merged = _merged(loops, step, keep_stores=True)
    if merged is None or not isinstance(host, S.Contraction):
        return merged
    is_elementwise = (
        not step.checks
        and all(s.is_piece or step.is_plain(s) for s in step.stores)
        and not any(a.lookup for a in step.loads())
    )
    keeps_rows = all(sizes.exact_quotient(cut, host.column.size) is not None for cut in step.boundaries())
    is_worth_it = estimate(host.column.size) > 1
    return dataclasses.replace(host, epilogue=merged) if is_elementwise and keeps_rows and is_worth_it else None
