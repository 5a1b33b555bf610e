"""Cuts the block for one set of feeds and fetches out of a program."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from oarlock.core.tensor import Tensor
from oarlock.ir import Block, Operation, Value
from oarlock.ir.liveness import needed_ops
from oarlock.ir.location import located
from oarlock.ir.sizes import symbols_of
from oarlock.static.for_test import with_choices_made
from oarlock.static.open_recording import OpenRecording, VariableWrite


class Extract(NamedTuple):
    block: Block
    """Takes the feeds, then the variables. Returns the fetches, then the new value of each written variable."""
    feed_names: list[str]
    variables: list[Tensor]
    """One may appear twice. `Scope.home_of` finds its data."""
    written: list[Tensor]


def without_dependents(ops: Iterable[Operation], lacking: dict[Any, Any], known: Iterable[Value]) -> list[Operation]:
    """The operations that need none of the values and symbols in `lacking`.

    The results of the others are added to it, each with the entry of what it lacks.
    """
    kept, symbols = [], set(symbols_of(tuple(value.type for value in known)))
    for op in ops:
        causes = [lacking[need] for need in (*op.operands, *op.symbols()) if need in lacking] if lacking else []
        defined = symbols_of(tuple(value.type for value in op.results))
        if causes:
            lacking.update(dict.fromkeys((*op.results, *(defined - symbols)), causes[0]))
        else:
            kept.append(op)
            symbols |= defined
    return kept


def extract(
    recording: OpenRecording, feed_names: Collection[str], fetches: Sequence[Value], writes: Sequence[VariableWrite]
) -> Extract:
    """What the fetches and writes need, and every check that these feeds allow."""
    fed = [recording.feeds[name].argument for name in feed_names]
    imports = {entry.argument: entry.tensor for entry in recording.frames[0].imports.values()}
    names = {feed.argument: name for name, feed in recording.feeds.items()}
    lacking: dict[Any, Any] = {}
    for argument in recording.block.arguments:
        if argument not in imports and argument not in fed:
            lacking.update(dict.fromkeys((argument, *symbols_of(argument.type)), names.get(argument)))
    ops = without_dependents(recording.block.ops, lacking, fed)
    results = [*fetches, *[write.value for write in writes]]
    present = {*recording.block.arguments, *[value for op in recording.block.ops for value in op.results]}
    for value in results:
        if value not in present:
            raise ValueError(f"a fetched {value.type} is not part of this program")
        if value in lacking:
            if (name := lacking[value]) is None:
                raise ValueError("the program needs an input whose name a later static.data has taken")
            feed = recording.feeds[name]
            raise ValueError(located(f"the feed lacks {name!r}, a {feed.argument.type}", feed.location))
    ops = needed_ops(Block([*fed, *imports], ops), results)
    block = with_choices_made(Block([*fed, *imports], ops, results), is_test=recording.is_test)
    used = {*block.results, *[value for op in block.ops for value in op.operands]}
    taken = {value: cell for value, cell in zip(block.arguments[len(fed) :], imports.values()) if value in used}
    block = Block([*block.arguments[: len(fed)], *taken], block.ops, block.results)
    return Extract(block, list(feed_names), list(taken.values()), [write.variable for write in writes])


def drop_training(recording: OpenRecording) -> None:
    """Remove the backward part, the optimizer's updates, and whatever depends on them."""
    if recording.training is None:
        return
    block, (spans, forward_writes) = recording.block, recording.training
    backward = {block.ops[position] for span in spans for position in span}
    first = spans[0].start
    updates = set(needed_ops(block, [write.value for write in recording.writes.values()], keep_failures=False))
    lacking = dict.fromkeys(value for op in backward for value in op.results)
    later = without_dependents([op for op in block.ops[first:] if op not in backward], lacking, block.arguments)
    roots = [value for op in later if op not in updates for value in op.results]
    block.ops[first:] = needed_ops(Block(block.arguments, later), roots)
    recording.frame.shared.clear()
    recording.optimizers.clear()
    recording.writes, recording.training = dict(forward_writes), None
