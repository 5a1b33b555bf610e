"""Decides whether backward must refuse a tensor that was written after the call, if only some paths saved it.

That is rare, so the call notes nothing. Backward finds the path by computing the conditions again, and then puts that
path's operations on a tape of its own, which raises as eager code's would.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from oarlock.capture.overwrites import Counter, Overwrites
from oarlock.core import primitives as P
from oarlock.core.autodiff.walk import walk
from oarlock.core.control.branch import branch, if_else
from oarlock.core.control.loop import carry, while_loop
from oarlock.core.devices import on_host
from oarlock.core.dispatch import Op
from oarlock.core.evaluate import evaluate, replay_operation
from oarlock.core.graph import Graph
from oarlock.core.locks import cached_property
from oarlock.core.recording import Recording, trace
from oarlock.core.state import grad_mode, thread_setting, unrecorded
from oarlock.core.tensor import Array, Tensor
from oarlock.ir import Block, Dim, Operation, dtypes
from oarlock.ir.liveness import pruned

Sizes = Mapping[str, Dim]


class _Link(NamedTuple):
    """An `overwrites.Passage`, with a number for each counter."""

    result: int
    sources: tuple[int | None, ...]
    are_local: tuple[bool, ...]
    carry: int | None


class Cells(NamedTuple):
    """Which uses in a block are of one tensor. The block has only values, which a clone shares and a view does not."""

    watched: tuple[tuple[int, int], ...]
    """The position of each argument or result (from the end) that some path may save, and its cell."""
    used: tuple[tuple[int, ...], ...]
    links: tuple[tuple[_Link, ...], ...]
    """These two have an entry for each of `_operations`."""


def _operations(block: Block) -> Iterator[Operation]:
    """Without the constants, which may become arguments."""
    for op in block.ops:
        if op.definition is not P.constant:
            yield op
        for region in op.regions if op.definition in (if_else, while_loop) else ():
            yield from _operations(region)


def cells_of(block: Block, overwrites: Overwrites, watched: Sequence[tuple[int, Counter]]) -> Cells:
    numbers: dict[int, int] = {}

    def number(counter: Counter) -> int:
        return numbers.setdefault(id(counter), len(numbers))

    def links(op: Operation) -> Iterator[_Link]:
        for result, sources, are_local, carried in overwrites.passages.get(op, ()):
            cells = tuple([None if source is None else number(source) for source in sources])
            yield _Link(number(result), cells, tuple(are_local), None if carried is None else number(carried))

    ops = list(_operations(block))
    return Cells(
        tuple([(position, number(counter)) for position, counter in watched]),
        tuple([tuple(map(number, overwrites.cells.get(op, ()))) for op in ops]),
        tuple([tuple(links(op)) for op in ops]),
    )


class LateWrites:
    """A graph's `PathCheck`."""

    def __init__(self, block: Block, cells: Cells) -> None:
        self.block, self.cells = block, cells
        self.positions = [position for position, _ in cells.watched]

    @cached_property
    def _path(self) -> Graph:
        def path(*arguments: Tensor) -> list[Tensor]:
            return [_with_path(self.block, arguments, {}, P.filled((0,), False, dtypes.bool_))[1]]

        types = [value.type for value in self.block.arguments]
        block = trace(path, types, [False] * len(types), trusts_sizes=True)
        return Graph(pruned(block, keep_failures=False), "the path that a call took")

    def check(
        self,
        arrays: Sequence[Array],
        changed: Collection[int],
        tracked: Sequence[bool],
        wanted: Sequence[bool],
        seeded: Sequence[bool],
    ) -> None:
        with unrecorded():
            path = _Path(self.block, self.cells, on_host(self._path.run(arrays)[0]).tolist())
        recording = Recording()
        recording.trusts_sizes = True
        with recording.active(), grad_mode(True), thread_setting("autocast", None):
            arguments = [recording.frame.argument(v.type, tracked=on) for v, on in zip(self.block.arguments, tracked)]
            results = evaluate(self.block, arguments, replay=path.replay)
            for position, cell in self.cells.watched:
                path.counter(cell)[0] += position in changed
            roots = {r.grad_edge: P.zeros_of(r.ir_type) for r, on in zip(results, seeded) if on and r.grad_edge}
            targets = [a.grad_edge for a, on in zip(arguments, wanted) if on and a.grad_edge]
            walk(list(roots), list(roots.values()), targets, create_graph=False, retain_graph=True)


def _with_path(block: Block, operands: Sequence[Tensor], sizes: Sizes, path: Tensor) -> tuple[list[Tensor], Tensor]:
    """A block's results, and `path` with the outcome of each condition added."""

    def extended(path: Tensor, condition: Tensor) -> Tensor:
        return P.concatenate(path, P.reshape(condition, shape=(1,)), axis=0)

    def replay(op: Operation, operands: Sequence[Tensor], sizes: Sizes) -> Sequence[Tensor]:
        nonlocal path
        results: Sequence[Tensor]
        if op.definition is if_else:
            path = extended(path, operands[0])
            on_true, on_false = (functools.partial(_with_path, arm, operands[1:], sizes, path) for arm in op.regions)
            results, path = branch(operands[0], on_true, on_false)
        elif op.definition is while_loop:
            state, captured = operands[: 1 + len(op.results)], operands[1 + len(op.results) :]

            def step(path: Tensor, condition: Tensor, *carries: Tensor) -> list[Tensor]:
                results, path = _with_path(op.regions[0], [*carries, *captured], sizes, path)
                return [extended(path, results[0]), *results]

            path, _, *results = carry(lambda _, condition, *rest: condition, step, [extended(path, state[0]), *state])
        else:
            results = replay_operation(op, operands, sizes)
        return results

    return evaluate(block, operands, sizes, replay=replay), path


class _Path:
    """Does the operations of one path, on tensors that share version counters as those of eager code would."""

    def __init__(self, block: Block, cells: Cells, outcomes: Sequence[bool]) -> None:
        ops = list(_operations(block))
        self._used, self._links = dict(zip(ops, cells.used)), dict(zip(ops, cells.links))
        self._outcomes = iter(outcomes)
        self._counters: dict[int | None, Counter] = {}

    def counter(self, cell: int | None) -> Counter:
        return [0] if cell is None else self._counters.setdefault(cell, [0])

    def replay(self, op: Operation, operands: Sequence[Tensor], sizes: Sizes) -> Sequence[Tensor]:
        if op.definition is if_else:
            side = 0 if next(self._outcomes) else 1
            results = evaluate(op.regions[side], operands[1:], sizes, replay=self.replay)
            self._counters.update(zip([link.result for link in self._links[op]], self._leaving(op, side)))
            return results
        if op.definition is while_loop:
            return self._loop(op, operands[1 : 1 + len(op.results)], operands[1 + len(op.results) :], sizes)
        if not (cells := self._used.get(op)):
            return replay_operation(op, operands, sizes)
        operands = [operand.new_cell() for operand in operands]
        for operand, cell in zip(operands, cells):
            operand._version = self.counter(cell)
        made = Op.replay(op.definition, op, operands, sizes)  # type: ignore[arg-type]  # a composite stays whole
        self._counters.update(zip(cells[len(operands) :], [result.version_counter() for result in made]))
        return made

    def _loop(
        self, op: Operation, carries: Sequence[Tensor], captured: Sequence[Tensor], sizes: Sizes
    ) -> Sequence[Tensor]:
        links, counters = self._links[op], self._leaving(op, 0)
        while next(self._outcomes):
            self._counters.update(zip([link.carry for link in links], counters))
            carries = evaluate(op.regions[0], [*carries, *captured], sizes, replay=self.replay)[1:]
            counters = self._leaving(op, 1)
        self._counters.update(zip([link.result for link in links], counters))
        return carries

    def _leaving(self, op: Operation, side: int) -> list[Counter]:
        """The counters of what a region gives. What it made itself is another tensor when it runs again."""
        counters = [self.counter(link.sources[side]) for link in self._links[op]]
        for link in self._links[op]:
            if link.are_local[side]:
                self._counters.pop(link.sources[side], None)
        return counters
