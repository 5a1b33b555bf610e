"""Writes a replay: what runs the graph, and then changes outside tensors and objects as the recorded call did."""

from __future__ import annotations

import dataclasses
import weakref
from collections.abc import Callable
from typing import Any

from oarlock.capture.guards import contents_of, refill
from oarlock.capture.recording import Capture
from oarlock.capture.replay.rebuilding import Rebuilder
from oarlock.capture.replay.result import Result, warn_of_copy
from oarlock.capture.replay.source import Source
from oarlock.capture.replay.tensor_guards import anchored_leaf, entry_state, guard_tensors
from oarlock.capture.restarts import NeedsEager, Unreplayable
from oarlock.capture.segment import (
    Flow,
    Segment,
    SegmentOutput,
    resolve_presence,
    shape_carrier_array,
)
from oarlock.capture.sharing import share
from oarlock.core.builder import Import
from oarlock.core.tensor import Tensor, next_stamp, wrap


@dataclasses.dataclass(slots=True, eq=False)
class Replay:
    guards: Callable[..., Any]
    run: Callable[..., Any]
    subjects: list[str]
    """What each line of the guards checks."""
    pinned: list[weakref.ref[Any]]
    writes: bool
    is_general: bool
    """Some of its inputs' sizes are symbolic."""
    last_used: int = 0
    """The number of the last call that it served."""


def write_replay(capture: Capture, segment: Segment, result: Result, returned: object) -> Replay:
    """From a segment that is compiled and has not run yet."""
    _guard_objects(capture)
    source, guards = Source(capture.guards), capture.guards
    rebuilder = Rebuilder(source, segment, result, set(guard_tensors(capture)))
    run = _Writer(capture, segment, source, rebuilder).function(result, returned)
    check = guards.compile(f"({source.parameters})")
    subjects = [what for _, what in guards.lines]
    writes = bool(capture.frame.undo or capture.tracer.writes.owners)
    return Replay(check, run, subjects, guards.pinned, writes, is_general=bool(rebuilder.symbols))


def _guard_objects(capture: Capture) -> None:
    guards, writes = capture.guards, capture.tracer.writes
    for container in guards.changed_containers():
        if id(container) not in writes.containers:
            raise Unreplayable(f"changes {guards.paths[id(container)]}")
    if writes.outdated_by_themselves():
        raise Unreplayable("counts or collects something in Python from call to call")
    for owner in writes.owners:
        guards.require_distinct(owner)


class _Writer:
    def __init__(self, capture: Capture, segment: Segment, source: Source, rebuilder: Rebuilder) -> None:
        self.capture, self.segment, self.source, self.rebuilder = capture, segment, source, rebuilder
        source.uses(wrap, shape_carrier_array, resolve_presence, refill, _bump, share, warn_of_copy, NeedsEager)
        self._next_stamp = source.constant(next_stamp)

    def function(self, result: Result, returned: object) -> Callable[..., Any]:
        for action, is_late in self.capture.repeated:
            (self.source.after if is_late else self.source.before).append(f"{self.source.constant(action)}()")
        operands = [self._operand(found) for found in self.segment.imports]
        operands += [f"wrap(shape_carrier_array({self.source.need(name)}))" for name in self.segment.carried_sizes]
        operands += map(self.source.constant, self.segment.constants)
        self._write_cells()
        self._write_objects()
        final = self.rebuilder.build(returned)
        for found in result.shares:
            self.source.after.append(f"share({self.rebuilder.listed(found)})")
        if result.doubts:
            flags = self.rebuilder.listed([doubt.applies for doubt in result.doubts])
            self.source.after.append(f"warn_of_copy({flags})")
        return self.source.compile(self._call_graph(operands), final)

    def _call_graph(self, operands: list[str]) -> list[str]:
        if not self.segment.graph:
            return []
        capture, graph = self.capture, self.segment.graph
        run = self.source.constant(graph if self.rebuilder.is_taped else graph.untaped)
        call = f"results = {run}([{', '.join(operands)}])"
        if capture.can_restart and (capture.tracer.has_put_off or capture.owner.is_optional):
            return [f"try: {call}", "except Exception as error: raise NeedsEager.after(error)"]
        return [call]

    # Outside objects that the function writes

    def _write_objects(self) -> None:
        writes, stores = self.capture.tracer.writes, []
        for write in writes.attributes.values():
            owner, value = self.source.outside(write.owner), self.rebuilder.build(write.value)
            stores.append(f"{self.source.constant(write.setter)}({owner}, {write.name!r}, {value})")
        for container in writes.changed_containers():
            stores.append(
                f"refill({self.source.outside(container)}, [{self.rebuilder.listed(contents_of(container))}])"
            )
        self.source.after += stores

    # The graph's inputs and outputs

    def _operand(self, found: Import) -> str:
        if (leaf := anchored_leaf(found)) is not None:
            if leaf.tensor() is not None:
                raise Unreplayable("returns or keeps a tensor that it made a leaf")
            return self.source.constant(wrap(found.value))
        name, state = self.source.outside(found.tensor), entry_state(self.capture, found.tensor)
        repeated = self.capture.repeated
        has_changed = found.stamp != state.get("write_stamp", 0) and all(is_late for _, is_late in repeated)
        if has_changed and (not repeated or sum(other.tensor is found.tensor for other in self.segment.imports) > 1):
            raise Unreplayable("reads a tensor before and after Python changes it")
        return name if found.edge is not None or state.get("grad_edge") is None else f"wrap({name}.current_value())"

    def _write_cells(self) -> None:
        """Add the lines that change outside tensors as the recorded call did.

        For `w.scale_(0.5)` and then `w.stop_gradient = True`, where the guards call `w` by the name `v3`:

            _bump(v3, 1)                           # before the graph, so that older backwards see the write
            v3.raw_value = results[0]; v3.write_stamp = k0()  # after it
            v3.stop_gradient = True
        """
        stores = []
        for cell, fields in self.capture.frame.undo.values():
            name, output = self.source.outside(cell), self.segment.outputs.get(id(cell))
            if bumps := cell.version_counter()[0] - self.capture.versions.get(id(cell), 0):
                self.source.before.append(f"_bump({name}, {bumps})")
            if cell.view_link is not None and cell.view_link != fields.get("view_link"):
                raise Unreplayable("makes a tensor from outside a view of another")
            is_flag_change = output is None or output.flow is Flow.KEPT or cell.parked_edge != fields.get("parked_edge")
            was_stopped = fields.get("grad_edge") is None and not fields.get("wants_grad")
            is_stopped = cell.grad_edge is None and not cell.wants_grad
            if output is not None:
                is_kept = output.flow is Flow.KEPT or (output.flow is Flow.NOWHERE and is_flag_change)
                if output.flow is Flow.KEPT and cell.grad_edge != fields.get("grad_edge") and not was_stopped:
                    raise Unreplayable("gives a tensor from outside the gradient of another")
                stores.append(self._store(name, output, keeps_edge=is_kept))
            if is_flag_change and was_stopped != is_stopped:
                (stores if is_stopped else self.source.before).append(f"{name}.stop_gradient = {is_stopped}")
            if cell.grad_slot is not fields.get("grad_slot"):
                stores.append(f"{name}.grad_slot = {self.rebuilder.build(cell.grad_slot)}")
            if cell.grad_presence is not fields.get("grad_presence"):
                raise Unreplayable("changes a gradient that may not exist")
            if isinstance(cell.grad_slot, Tensor) and cell.grad_slot.grad_presence is not None:
                stores.append(f"resolve_presence([{name}])")
        self.source.after += stores

    def _store(self, name: str, output: SegmentOutput, *, keeps_edge: bool) -> str:
        """`Tensor.hold_value`, spelled out: a step makes one such store for each weight and slot."""
        edge = "" if keeps_edge else f"{name}.grad_edge = {self.rebuilder.edge(output)}; "
        return f"{name}.raw_value = {self.rebuilder.data(output)}; {edge}{name}.write_stamp = {self._next_stamp}()"


def _bump(cell: Tensor, count: int) -> None:
    cell.version_counter()[0] += count
