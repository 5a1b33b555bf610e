"""Finds out whether a tensor condition decides if backward meets a value that the call itself has overwritten.

Eager code then raises on some paths only, which one graph cannot do. `late_writes` is for writes after the call.
"""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from oarlock.core.autodiff.tape import Edge, Node, next_number
from oarlock.core.recording import RegionOutput
from oarlock.core.tensor import Tensor, wrap
from oarlock.ir import Operation

Counter = list[int]
"""A version counter, which stands for a tensor and its views."""


class _Write(NamedTuple):
    time: int
    """On the scale of the tape's node numbers."""
    counter: Counter
    depth: int
    """Inside how many regions the tensor was made."""


class Passage(NamedTuple):
    """A `RegionOutput`, by its counters. None stands for what is not a tensor."""

    result: Counter
    sources: list[Counter | None]
    are_local: list[bool]
    carry: Counter | None


def _holders(tensor: Tensor) -> int:
    return sys.getrefcount(tensor.version_counter())


_OWN_HOLDERS = _holders(wrap(None))


def is_saved(tensor: Tensor) -> bool:
    """Whether some tape may be watching it for writes."""
    return _holders(tensor) > _OWN_HOLDERS


class Overwrites:
    """What one segment's operations saved and overwrote."""

    def __init__(self) -> None:
        self.cells: dict[Operation, list[Counter]] = {}
        """The operands, then the results, of each operation that saved any."""
        self.passages: dict[Operation, list[Passage]] = {}
        self.inner_edges: dict[Node, list[Edge | None]] = {}
        """For the node of each branch and loop, where the tape of its regions starts."""
        self._sources: dict[int, list[Counter]] = {}
        """By a counter's id, those whose tensor it is on some path."""
        self._writes: list[_Write] = []

    def note_write(self, counter: Counter, depth: int) -> None:
        self._writes.append(_Write(next_number(), counter, depth))

    def note_region(
        self, op: Operation, node: Node, outputs: Sequence[RegionOutput], started: int | None, depth: int
    ) -> None:
        """See `Recording.joined`. The operation is inside `depth` regions."""
        self.inner_edges[node] = [edge for output in outputs for edge in output.edges]
        self.passages[op] = passages = list(map(_passage, outputs))
        for passage in passages:
            self._sources[id(passage.result)] = [source for source in passage.sources if source]
            if passage.carry and passage.sources[0]:
                self._sources[id(passage.carry)] = [passage.sources[0]]
        if started is None:
            return
        # The next iteration's writes come after all that this one saved.
        writes = [write for write in self._writes if write.time > started]
        for write in writes:
            if write.depth <= depth:
                self._writes.append(write._replace(time=next_number()))
        written = self.reached(write.counter for write in writes)
        for passage in passages:
            if passage.carry and id(passage.carry) in written and passage.sources[1]:
                self.note_write(passage.sources[1], depth + 1 if passage.are_local[1] else 0)

    def reached(self, counters: Iterable[Counter]) -> set[int]:
        """The ids of these counters, and of those whose tensor they are on some path."""
        found, pending = set[int](), list(counters)
        while pending:
            if id(counter := pending.pop()) not in found:
                found.add(id(counter))
                pending += self._sources.get(id(counter), ())
        return found

    def nodes_from(self, edges: Iterable[Edge | None], oldest: int) -> tuple[set[Node], set[Node]]:
        """The nodes that the edges lead to whatever the tensor conditions, and those inside or behind a region."""
        certain, doubtful = set[Node](), set[Node]()
        pending = [(edge, certain) for edge in edges]
        while pending:
            edge, group = pending.pop()
            if edge is None or (node := edge[0]) in group or node.released or node.number < oldest:
                continue
            group.add(node)
            inner = self.inner_edges.get(node)
            pending += [(behind, group if inner is None else doubtful) for behind in (*node.edges, *(inner or ()))]
        return certain, doubtful

    def depend_on_a_condition(self, edges: Iterable[Edge | None], oldest: int) -> bool:
        """Whether a backward from these edges may be refused, where the tape alone cannot tell."""
        if not (self._writes and self.passages):
            return False
        last_written: dict[int, int] = {id(write.counter): write.time for write in self._writes}
        last_reached = defaultdict[int, int](int)
        for write in self._writes:
            last_reached.update(dict.fromkeys(self.reached([write.counter]), write.time))
        certain, doubtful = self.nodes_from(edges, oldest)
        return any(
            node.number < max(last_reached[id(counter)], *[last_written.get(key, 0) for key in self.reached([counter])])
            for node in doubtful.union(node for node in certain if not node.is_stale)
            for counter, _ in node.versions
        )


def _passage(output: RegionOutput) -> Passage:
    sources = [source.version_counter() if isinstance(source, Tensor) else None for source in output.sources]
    carry = None if output.carry is None else output.carry.version_counter()
    return Passage(output.result.version_counter(), sources, output.are_local, carry)
