"""Cuts the block for one set of feeds and fetches out of a program."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from oarlock.core.tensor import Tensor
from oarlock.ir import Block, Operation, Value
from oarlock.ir.liveness import needed_ops
from oarlock.ir.location import located
from oarlock.ir.sizes import symbols_of
from oarlock.static import boundary
from oarlock.static.body import outside_values
from oarlock.static.closing import snapshot
from oarlock.static.editable import OpRole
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
    whole, copies, _ = snapshot(recording.body)
    feeds, inputs = recording.feeds, [op for op in recording.body.root.ops if op.definition in boundary.INPUTS]
    fed = [copies[feeds[name].result] for name in feed_names]
    imports = {copies[op.result]: op.attrs["variable"] for op in inputs if op.definition is boundary.read_variable}
    lacking: dict[Value | str, Operation] = {}
    for op in inputs:
        if op.definition is boundary.feed and copies[op.result] not in fed:
            lacking.update(dict.fromkeys((copies[op.result], *symbols_of(op.result.type)), op))
    for name in symbols_of(tuple(value.type for value in fed)):
        lacking.pop(name, None)
    ops = without_dependents(whole.ops, lacking, fed)
    results = [copies[value] for value in (*fetches, *[write.value for write in writes])]
    if missing := next((lacking[value] for value in results if value in lacking), None):
        name = missing.attrs["name"]
        if feeds.get(name) is not missing:
            raise ValueError("the program needs an input whose name a later static.data has taken")
        raise ValueError(located(f"the feed lacks {name!r}, a {missing.result.type}", missing.location))
    ops = needed_ops(Block([*fed, *imports], ops), results)
    block = with_choices_made(Block([*fed, *imports], ops, results), is_test=recording.is_test)
    used = {*block.results, *[value for op in block.ops for value in op.operands]}
    taken = {value: cell for value, cell in zip(block.arguments[len(fed) :], imports.values()) if value in used}
    block = Block([*block.arguments[: len(fed)], *taken], block.ops, block.results)
    return Extract(block, list(feed_names), list(taken.values()), [write.variable for write in writes])


def keep_only(recording: OpenRecording, kept: Collection[Operation]) -> None:
    """Remove the outermost block's operations that these do not need. Feeds stay, and variables that lose no use."""
    body, kept = recording.body, set(kept)
    for op in reversed(body.root.ops):
        if op in kept:  # a snapshot sees through fetches and groups
            kept.update(value.op for value in outside_values([op]) if value.op)
    for op in [op for op in reversed(body.root.ops) if op not in kept and op.definition not in boundary.INPUTS]:
        reads = {value.op for value in outside_values([op]) if value.produced_by(boundary.read_variable)}
        body.erase(op)
        for read in reads:
            if read is not None and read not in kept and body.is_unused(read):
                body.erase(read)
    recording.frame.shared.clear()


def prune(recording: OpenRecording, targets: Sequence[Value]) -> None:
    """Leave only the operations that these values need, and the feeds."""
    whole, copies, originals = snapshot(recording.body)
    needed = needed_ops(whole, [copies[value] for value in targets], keep_failures=False)
    kept = {originals[op] for op in needed} | {value.op for value in targets if value.op}
    keep_only(recording, kept)
    recording.trains = False


def drop_training(recording: OpenRecording) -> None:
    """Remove the backward part, the optimizer's updates, and whatever depends on them."""
    if not recording.trains:
        return
    (whole, copies, originals), roles = snapshot(recording.body), recording.roles
    backward = {op for op in whole.ops if roles[originals[op]] is not OpRole.FORWARD}
    first = next((index for index, op in enumerate(whole.ops) if op in backward), len(whole.ops))
    updates = set(needed_ops(whole, [copies[write.value] for write in recording.writes()], keep_failures=False))
    lacking = dict.fromkeys(value for op in backward for value in op.results)
    later = without_dependents([op for op in whole.ops[first:] if op not in backward], lacking, whole.arguments)
    roots = [value for op in later if op not in updates for value in op.results]
    ops = [*whole.ops[:first], *needed_ops(Block(whole.arguments, later), roots)]
    present = {*whole.arguments, *[value for op in ops for value in op.results]}
    exits = [op for op in recording.body.root.ops if op.definition in (boundary.write_variable, boundary.fetch)]
    exits = [op for op in exits if roles[op] is OpRole.FORWARD and copies[op.operands[0]] in present]
    copying = [op for op in recording.body.root.ops if op.definition.is_group and not op.regions[0].ops]
    copying = [op for op in copying if roles[op] is OpRole.FORWARD and copies[op.results[0]] in present]
    keep_only(recording, {*exits, *copying, *[originals[op] for op in ops]})
    recording.optimizers.clear()
    recording.trains = False
