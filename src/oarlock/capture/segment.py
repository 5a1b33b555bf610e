"""Runs what a recording holds so far, and gives its tensors their data and their place on the real tape."""

from __future__ import annotations

import enum
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from oarlock.capture.graph_cache import GraphCache, TapeFacts
from oarlock.capture.late_writes import Cells, cells_of
from oarlock.capture.overwrites import Overwrites
from oarlock.core import primitives as P
from oarlock.core.autodiff.tape import Edge, Leaf, Node, Refusal, Relay, reachable
from oarlock.core.autodiff.walk import CHANGED_IN_PLACE, WALKED_TWICE
from oarlock.core.builder import Frame, Import, restore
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


class SegmentOutput(NamedTuple):
    number: int
    flow: Flow
    refusal: str = ""

    def edge_for(self, on_tape: Edge | None, kept: Edge | None) -> Edge | None:
        """`on_tape` is that of the graph's result."""
        if self.refusal:
            return Refusal(self.refusal), 0
        if self.flow is Flow.GRAPH:  # if only leaves that are gone needed the gradient, it ends here
            return on_tape or (Relay([None]), 0)
        return kept if self.flow is Flow.KEPT else None


def shape_carrier_array(size: int) -> Any:
    return np.empty((size, 0), np.bool_)


class Segment:
    def __init__(
        self,
        frame: Frame,
        hints: dict[str, int],
        started: int,
        tensors: Iterable[Tensor],
        overwrites: Overwrites,
        *,
        learns_sizes: bool,
    ) -> None:
        """`tensors` are those that must get their data. Nodes numbered from `started` on are the segment's own.

        With `learns_sizes`, the value of each symbol that an operation defines is added to the hints.
        """
        self.frame, self.hints, self.started, self._overwrites = frame, hints, started, overwrites
        self.tensors = list({id(tensor): tensor for tensor in tensors}.values())
        self.outputs: dict[int, SegmentOutput] = {}
        """By the id of each tensor."""
        edges = [tensor.grad_edge for tensor in self.tensors]
        nodes = reachable(edges, stop=lambda node: node.released or not self._is_own(node))
        self._nodes = [node for node in nodes if self._is_own(node)]
        self._refusals = self._find_refusals()
        results: dict[Any, SegmentOutput] = {}
        for tensor in self.tensors:
            flow, refusal = self._flow_of(tensor.grad_edge)
            key = tensor.raw_value, tensor.grad_edge if flow is Flow.GRAPH else None
            self.outputs[id(tensor)] = SegmentOutput(
                results.setdefault(key, SegmentOutput(len(results), flow)).number, flow, refusal
            )
        values = [value for value, _ in results]
        defined = frame.block.symbol_sources().keys() - hints.keys() if learns_sizes else set()
        self.learned = sorted(defined, key=sizes.age_of)
        values += [P.shape_carrier(sizes.symbol(name)).raw_value for name in self.learned]
        self.differentiable = [output.flow is Flow.GRAPH for output in results.values()] + [False] * len(defined)
        ops = needed_ops(frame.block, values)
        used = {value for op in ops for value in op.operands}.union(values)
        self.imports = [found for found in frame.imports.values() if found.argument in used]
        block = Block([found.argument for found in self.imports], ops, values)
        bound = {name for value in block.arguments for name, _ in bindings(value.type, value.type)}
        mentioned = block.symbols() & hints.keys() if hints else set()
        self.carried_sizes = sorted(mentioned - bound, key=sizes.age_of)
        """The symbols that the block takes as its last arguments."""
        carriers = [Value(P.shape_carrier_type(sizes.symbol(name))) for name in self.carried_sizes]
        self.block = Block([*block.arguments, *carriers], ops, values)
        self.graph: Any = None
        self.constants: list[Tensor] = []

    @property
    def operation_count(self) -> int:
        """How many operations eager code would run, counting a region's once."""
        blocks = [self.block, *[region for op in self.block.ops for region in op.regions]]
        return sum(op.definition is not P.constant for block in blocks for op in block.ops)

    def _is_own(self, node: Node) -> bool:
        return node.number >= self.started

    def _find_refusals(self) -> dict[Node, str]:
        """Eager code raises on reaching a freed node, or one whose saved tensor has changed. So must we.

        A tensor condition decides whether a changed tensor behind a region is reached. `Overwrites` finds those.
        """
        refusals: dict[Node, str] = {}
        for node in self._nodes:
            inherited = [refusals[edge[0]] for edge in node.edges if edge and edge[0] in refusals]
            if node.released:
                refusals[node] = WALKED_TWICE
            elif node.is_stale:
                refusals[node] = located(CHANGED_IN_PLACE, node.location)
            elif inherited and (node not in self._overwrites.inner_edges or WALKED_TWICE in inherited):
                refusals[node] = WALKED_TWICE if WALKED_TWICE in inherited else inherited[0]
        return refusals

    def _reaching(self, *, through_regions: bool) -> Mapping[Node, int]:
        """For each node, a bit for each output whose gradient comes to it."""
        reaching: dict[Node, int] = defaultdict(int)
        for tensor in self.tensors:
            if (output := self.outputs[id(tensor)]).flow is Flow.GRAPH and tensor.grad_edge:
                reaching[tensor.grad_edge[0]] |= 1 << output.number
        for node in reversed(self._nodes):
            if through_regions or node not in self._overwrites.inner_edges:
                for edge in filter(None, node.edges):
                    reaching[edge[0]] |= reaching[node]
        return reaching

    def _find_readers(self) -> Mapping[int, int]:
        """By the id of a version counter, a bit for each output whose gradient is certain to read its tensor."""
        reaching, readers = self._reaching(through_regions=False), defaultdict[int, int](int)
        for node in self._nodes:
            for counter, _ in node.versions:
                readers[id(counter)] |= reaching[node]
        return readers

    def _entangled(self) -> list[int]:
        """For each result, a bit for each that has a node in common with it."""
        if sum(self.differentiable) < 2:
            return []
        reaching, entangled = self._reaching(through_regions=True), [0] * len(self.block.results)
        for group in {reaching[node] for node in self._nodes}:
            entangled = [bits | group if group >> number & 1 else bits for number, bits in enumerate(entangled)]
        return entangled

    def _flow_of(self, edge: Edge | None) -> tuple[Flow, str]:
        if edge is None or not self._is_own(edge[0]):
            return Flow.NOWHERE if edge is None else Flow.KEPT, ""
        return (Flow.REFUSED, self._refusals[edge[0]]) if edge[0] in self._refusals else (Flow.GRAPH, "")

    def _watched(self) -> list[int]:
        """For each argument, then each result, the outputs whose gradient a later write to it would spoil."""
        readers, undo = self._find_readers(), self.frame.undo

        def readers_of(tensor: Tensor) -> int:
            return readers.get(id(tensor.version_counter()), 0) if readers else 0

        results = [0] * len(self.block.results)
        for tensor in self.tensors:
            results[self.outputs[id(tensor)].number] |= 0 if id(tensor) in undo else readers_of(tensor)
        return [readers_of(found.tensor) for found in self.imports] + [0] * len(self.carried_sizes) + results

    def _cells(self) -> Cells | None:
        """What `LateWrites` needs, if a tensor condition decides whether an argument or a result is saved."""
        overwrites, count = self._overwrites, len(self.block.results)
        if not overwrites.passages:
            return None
        certain, doubtful = overwrites.nodes_from([tensor.grad_edge for tensor in self.tensors], self.started)
        saved = overwrites.reached(counter for node in certain | doubtful for counter, _ in node.versions)
        tensors = [(position, found.tensor) for position, found in enumerate(self.imports)]
        tensors += [
            (self.outputs[id(tensor)].number - count, tensor)
            for tensor in self.tensors
            if id(tensor) not in self.frame.undo
        ]
        counters = [(position, tensor.version_counter()) for position, tensor in tensors]
        watched = [(position, counter) for position, counter in counters if overwrites.reached([counter]) & saved]
        return cells_of(self.block, overwrites, watched) if watched else None

    def compile(self, cache: GraphCache) -> bool:
        """Find the graph, and say whether it is a new one."""
        written = {key: self.outputs[key].number for key in self.frame.undo if key in self.outputs}
        donations: dict[int, int] = {}
        times_imported = Counter(id(found.tensor) for found in self.imports)
        for position, found in enumerate(self.imports if True not in self.differentiable else ()):
            number = written.get(id(found.tensor))
            if number is not None and number not in donations and times_imported[id(found.tensor)] == 1:
                fields = self.frame.undo[id(found.tensor)][1]
                is_same = (
                    self.block.results[number].type == found.argument.type and fields.get("grad_edge") == found.edge
                )
                if is_same and fields.get("view_link") is None:
                    donations[number] = position
        tape = TapeFacts(tuple(self.differentiable), tuple(self._watched()), tuple(self._entangled()), self._cells())
        self.graph, self.constants, is_new = cache.graph_for(self.block, donations, tape)
        return is_new

    def run(self) -> None:
        """If this fails, the outside cells are left as they were before the segment."""
        undo, self._nodes, self._overwrites = self.frame.undo, [], Overwrites()
        finals = [(tensor, dict(vars(tensor))) for tensor, _ in undo.values()]
        for tensor, fields in undo.values():
            restore(tensor, fields)
        operands = [_operand(found) for found in self.imports]
        # Drop every other reference to the inputs' arrays, so that they can be overwritten in place.
        self.imports = [found._replace(value=None) for found in self.imports]
        self.frame.imports.clear()
        for fields in [fields for _, fields in (*undo.values(), *finals)]:
            if type(fields.get("raw_value")) is not Value:
                fields.pop("raw_value", None)
        with unrecorded():
            carriers = [wrap(shape_carrier_array(self.hints[name])) for name in self.carried_sizes]
            results = self.graph([*operands, *carriers, *self.constants]) if self.graph else []
        try:
            self._hand_out(results, finals)
        except KeyboardInterrupt:  # the old values are gone, so the cells must get the new ones
            self._hand_out(results, finals)
            raise

    def _hand_out(self, results: Sequence[Tensor], finals: Sequence[tuple[Tensor, dict[str, Any]]]) -> None:
        for tensor, fields in finals:  # another thread may be reading, so an output never holds its `Value` again
            restore(tensor, fields | {"raw_value": tensor.raw_value} if id(tensor) in self.outputs else fields)
        for value, result in zip(self.block.results, results):
            for name, size in bindings(value.type, result.raw_value):
                self.hints.setdefault(name, cast(int, size))
        for tensor in self.tensors:
            output = self.outputs[id(tensor)]
            result = results[output.number]
            tensor.raw_value, tensor.grad_edge = result.raw_value, output.edge_for(result.grad_edge, tensor.grad_edge)
            if tensor.parked_edge and self._is_own(tensor.parked_edge[0]):
                tensor.parked_edge = None
            if result._version is not None:  # the tape watches the result's counter
                tensor._version = result._version


def _operand(found: Import) -> Tensor:
    """The outside tensor as it was when the recording read it."""
    tensor, edge = found.tensor, found.edge
    if edge is not None and isinstance(edge[0], Leaf) and edge[0].tensor() is None:
        edge = None
    is_same_data = tensor.write_stamp == found.stamp
    if is_same_data and tensor.grad_edge == edge:
        return tensor
    stand_in = wrap(tensor.raw_value if is_same_data else found.value, edge)
    stand_in._version = tensor.version_counter()
    return stand_in


def resolve_presence(owners: Sequence[Tensor]) -> None:
    """Turn each gradient that a tensor condition cut off into None, now that it is known."""
    for owner in owners:
        grad = owner.grad_slot
        if isinstance(grad, Tensor) and grad.grad_presence is not None:
            owner.grad_slot, grad.grad_presence = grad if grad.grad_presence.raw_value else None, None


def relink(views: Sequence[Tensor], known: Mapping[str, int]) -> None:
    """Tie views to parents that have just got their data."""
    derived = []
    for tensor in views:
        if tensor.view_link is not None:
            view = tensor.view_link.up_to_date()
            tensor.view_link = view._replace(steps=with_sizes(view.steps, known))
            if not view.owns_gradient:
                tensor.raw_value, tensor.view_link = np.empty(0), tensor.view_link._replace(seen=-1)
                derived.append(tensor)
    for tensor in derived:  # only now, as one may be another's parent
        tensor.current_value()


def with_sizes(steps: Any, known: Mapping[str, int]) -> Any:
    """A view's steps, with numbers for symbols."""
    return tuple(
        (op, {key: sizes.substitute(as_sizes(item), known) for key, item in attrs.items()}) for op, attrs in steps
    )


def as_sizes(item: Any) -> Any:
    if type(item) is tuple:
        return tuple(map(as_sizes, item))
    return getattr(item, "size", item) if hasattr(type(item), "as_size") else item
