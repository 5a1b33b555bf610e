"""Runs what a recording holds so far, and gives its tensors their data and their place on the real tape."""

from __future__ import annotations

import enum
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from oarlock.compiler.capture.graph_cache import GraphCache
from oarlock.core import primitives as P
from oarlock.core.autodiff.tape import Edge, Leaf, Node, Refusal, Relay, reachable
from oarlock.core.autodiff.walk import CHANGED_IN_PLACE, WALKED_TWICE
from oarlock.core.recording import Frame, Import, restore
from oarlock.core.state import unrecorded
from oarlock.core.tensor import Tensor, wrap
from oarlock.ir import Block, Value, sizes
from oarlock.ir.liveness import needed_ops
from oarlock.ir.location import located
from oarlock.ir.types import bindings


class Flow(enum.Enum):
    """Where an output's gradient goes."""

    NOWHERE = enum.auto()
    GRAPH = enum.auto()
    KEPT = enum.auto()
    """To the edge that it has, which is not part of the segment."""
    REFUSED = enum.auto()


class Output(NamedTuple):
    number: int
    flow: Flow
    refusal: str = ""

    def edge_for(self, result: Tensor, kept: Edge | None) -> Edge | None:
        if self.flow is Flow.GRAPH:  # if only leaves that are gone needed the gradient, it ends here
            return result._edge or (Relay([None]), 0)
        if self.flow is Flow.REFUSED:
            return Refusal(self.refusal), 0
        return kept if self.flow is Flow.KEPT else None


def witness_array(size: int) -> Any:
    return np.empty((size, 0), np.bool_)


class Segment:
    def __init__(
        self, frame: Frame, hints: dict[str, int], started: int, tensors: Iterable[Tensor], *, learns_sizes: bool
    ) -> None:
        """`tensors` are those that must get their data. Nodes numbered from `started` on are the segment's own.

        With `learns_sizes`, the value of each symbol that an operation defines is added to the hints.
        """
        self.frame, self.hints, self.started = frame, hints, started
        self.tensors = list({id(tensor): tensor for tensor in tensors}.values())
        self.outputs: dict[int, Output] = {}
        """By the id of each tensor."""
        self._refusals = self._find_refusals()
        results: dict[Any, Output] = {}
        for tensor in self.tensors:
            flow, refusal = self._flow_of(tensor._edge)
            key = tensor._value, tensor._edge if flow is Flow.GRAPH else None
            self.outputs[id(tensor)] = Output(results.setdefault(key, Output(len(results), flow)).number, flow, refusal)
        values = [value for value, _ in results]
        defined = frame.block.symbol_sources().keys() - hints.keys() if learns_sizes else set()
        self.learned = sorted(defined, key=lambda name: (len(name), name))
        values += [P.witness_of(sizes.symbol(name))._value for name in self.learned]
        self.differentiable = [output.flow is Flow.GRAPH for output in results.values()] + [False] * len(defined)
        ops = needed_ops(frame.block, values)
        used = {value for op in ops for value in op.operands}.union(values)
        self.imports = [found for found in frame.imports.values() if found.argument in used]
        block = Block([found.argument for found in self.imports], ops, values)
        bound = {name for value in block.arguments for name, _ in bindings(value.type, value.type)}
        mentioned = block.symbols() & hints.keys() if hints else set()
        self.witnessed = sorted(mentioned - bound, key=lambda name: (len(name), name))
        """The symbols that the block takes as its last arguments."""
        block.arguments += [Value(P.witness_type(sizes.symbol(name))) for name in self.witnessed]
        self.block = block
        self.graph: Any = None
        self.constants: list[Tensor] = []

    def _is_own(self, node: Node) -> bool:
        return node.number >= self.started

    def _find_refusals(self) -> dict[Node, str]:
        """Eager code raises on reaching a freed node, or one whose saved tensor has changed. So must we."""
        refusals: dict[Node, str] = {}
        self._counters: set[int] = set()
        roots = [tensor._edge for tensor in self.tensors]
        for node in reachable(roots, stop=lambda node: node.released or not self._is_own(node)):
            if self._is_own(node):
                inherited = [refusals[edge[0]] for edge in node.edges if edge and edge[0] in refusals]
                if node.released:
                    refusals[node] = WALKED_TWICE
                elif node.is_stale:
                    refusals[node] = located(CHANGED_IN_PLACE, node.location)
                elif inherited:
                    refusals[node] = inherited[0]
                else:
                    self._counters.update(id(counter) for counter, _ in node.versions)
        return refusals

    def _flow_of(self, edge: Edge | None) -> tuple[Flow, str]:
        if edge is None or not self._is_own(edge[0]):
            return Flow.NOWHERE if edge is None else Flow.KEPT, ""
        return (Flow.REFUSED, self._refusals[edge[0]]) if edge[0] in self._refusals else (Flow.GRAPH, "")

    def _is_watched(self, tensor: Tensor) -> bool:
        return bool(self._counters) and id(tensor._version_counter()) in self._counters

    def compile(self, cache: GraphCache) -> bool:
        """Find the graph, and say whether it is a new one."""
        written = {key: self.outputs[key].number for key in self.frame.undo if key in self.outputs}
        overwrites: dict[int, int] = {}
        times_imported = Counter(id(found.tensor) for found in self.imports)
        for position, found in enumerate(self.imports if True not in self.differentiable else ()):
            number = written.get(id(found.tensor))
            if number is not None and number not in overwrites and times_imported[id(found.tensor)] == 1:
                fields = self.frame.undo[id(found.tensor)][1]
                is_same = self.block.results[number].type == found.argument.type and fields.get("_edge") == found.edge
                if is_same and fields.get("_view") is None:
                    overwrites[number] = position
        watched = [self._is_watched(found.tensor) and id(found.tensor) not in written for found in self.imports]
        watched += [False] * len(self.witnessed)
        marked = {
            self.outputs[id(tensor)].number
            for tensor in self.tensors
            if self._is_watched(tensor) and id(tensor) not in written
        }
        watched += [number in marked for number in range(len(self.block.results))]
        self.graph, self.constants, is_new = cache.graph_for(self.block, overwrites, self.differentiable, watched)
        return is_new

    def run(self) -> None:
        """If this fails, the outside cells are left as they were before the segment."""
        undo = self.frame.undo
        finals = [(tensor, dict(vars(tensor))) for tensor, _ in undo.values()]
        for tensor, fields in undo.values():
            restore(tensor, fields)
        operands = [_operand(found) for found in self.imports]
        # Drop every other reference to the inputs' arrays, so that they can be overwritten in place.
        self.imports = [found._replace(value=None) for found in self.imports]
        self.frame.imports.clear()
        for fields in [fields for _, fields in (*undo.values(), *finals)]:
            if type(fields.get("_value")) is not Value:
                fields.pop("_value", None)
        with unrecorded():
            witnesses = [wrap(witness_array(self.hints[name])) for name in self.witnessed]
            results = self.graph([*operands, *witnesses, *self.constants]) if self.graph else []
        try:
            self._hand_out(results, finals)
        except KeyboardInterrupt:  # the old values are gone, so the cells must get the new ones
            self._hand_out(results, finals)
            raise

    def _hand_out(self, results: Sequence[Tensor], finals: Sequence[tuple[Tensor, dict[str, Any]]]) -> None:
        for tensor, fields in finals:
            restore(tensor, {"_value": tensor._value} | fields)
        for value, result in zip(self.block.results, results):
            for name, size in bindings(value.type, result._value):
                self.hints.setdefault(name, size)
        for tensor in self.tensors:
            output = self.outputs[id(tensor)]
            result = results[output.number]
            tensor._value, tensor._edge = result._value, output.edge_for(result, tensor._edge)
            if tensor._parked_edge and self._is_own(tensor._parked_edge[0]):
                tensor._parked_edge = None
            if result._version is not None:  # the tape watches the result's counter
                tensor._version = result._version


def _operand(found: Import) -> Tensor:
    """The outside tensor as it was when the recording read it."""
    tensor, edge = found.tensor, found.edge
    if edge is not None and isinstance(edge[0], Leaf) and edge[0].tensor() is None:
        edge = None
    is_same_data = tensor._stamp == found.stamp
    if is_same_data and tensor._edge == edge:
        return tensor
    stand_in = wrap(tensor._value if is_same_data else found.value, edge)
    stand_in._version = tensor._version_counter()
    return stand_in


def settle_presence(owners: Sequence[Tensor]) -> None:
    """Turn each gradient that a tensor condition cut off into None, now that it is known."""
    for owner in owners:
        grad = owner._grad
        if isinstance(grad, Tensor) and grad._present is not None:
            owner._grad, grad._present = grad if grad._present._value else None, None


def with_sizes(steps: Any, known: Mapping[str, int]) -> Any:
    """A view's steps, with numbers for symbols."""
    return tuple(
        (op, {key: sizes.substitute(as_sizes(item), known) for key, item in attrs.items()}) for op, attrs in steps
    )


def as_sizes(item: Any) -> Any:
    if type(item) is tuple:
        return tuple(map(as_sizes, item))
    return getattr(item, "size", item) if hasattr(type(item), "as_size") else item
