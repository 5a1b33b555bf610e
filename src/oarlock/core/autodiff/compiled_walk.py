"""Runs eager code's backward as compiled graphs, once its structure repeats.

The tape says exactly what backward will do, so this needs no capture of Python. A *stretch* is the next few hundred
nodes of a walk, up to the first that runs the user's code or whose gradient someone reads. Its key spells out each
node's operation and types, its edges, and which saved values are the same. To compile it, the ordinary walk is
recorded on stand-ins for its nodes. With `create_graph` the graph becomes one node of the tape, and so part of the
next order's stretch.
"""

from __future__ import annotations

import functools
import heapq
import itertools
import math
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from oarlock.core.autodiff.tape import Edge, Leaf, Node
from oarlock.core.autodiff.walk import Walk, walk
from oarlock.core.errors import GraphBreak
from oarlock.core.graph import Graph, GraphNode
from oarlock.core.instruments import are_instrumented
from oarlock.core.locks import Lock
from oarlock.core.primitives.row_gradient import with_rows_kept
from oarlock.core.recording import trace
from oarlock.core.settings import settings
from oarlock.core.state import local
from oarlock.core.tensor import Array, Tensor, wrap
from oarlock.ir.liveness import pruned
from oarlock.ir.pass_manager import collector_paused

_FEWEST_NODES, _MOST_NODES = 4, 512
"""A long walk is cut into several stretches, so that most of them repeat even if a recurrence's length varies."""
FEWEST_REPEATS, MOST_REPEATS = 8, 64
_ELEMENTS_BEFORE_COMPILING = 1 << 24
"""A stretch is compiled when its repeats have read this many, within those bounds."""
_ELEMENTS_PER_NODE = 1 << 12
"""What dispatching a node's rules costs."""
_FORGOTTEN_AFTER = 16
"""Walks without a stretch, after which its repeats no longer count. Among many shapes, none is ever compiled."""
_MOST_KNOWN = 256
_gradient_graphs: weakref.WeakKeyDictionary[Graph, int] = weakref.WeakKeyDictionary()
"""The walk in which each was compiled."""


class _Stretch:
    def __init__(self, progress: Walk) -> None:
        self.create_graph = local.state.grad_enabled
        self.key: list[Hashable] = [settings.version, self.create_graph]
        self.nodes: list[Node] = []
        self.seeds: list[tuple[Edge, int]] = []
        """The gradients that have reached the nodes already, by their place among the inputs."""
        self.inputs: list[tuple[Array, Edge | None]] = []
        self.places: dict[Node, int] = {}
        """Numbers its nodes and those that they lead to, as it meets them."""
        self._input_numbers: dict[int | tuple[int, Edge], int] = {}
        self.progress = progress
        self._scan(progress)

    def _scan(self, progress: Walk) -> None:
        queue, places, key, pending = list(progress.queue), self.places, self.key, progress.pending
        while queue and len(self.nodes) < _MOST_NODES:
            node = heapq.heappop(queue)[2]
            if (form := node.form()) is None or not progress.is_routine(node):
                break
            self.nodes.append(node)
            key += form, places.setdefault(node, len(places))
            for operand in node.operands(create_graph=self.create_graph):
                key.append(self._input(operand))
            for edge in progress.wanted_edges(node):
                if edge is None:
                    key.append(None)
                    continue
                source, output = edge
                if (place := places.get(source)) is None:
                    place = places[source] = len(places)
                    if source not in pending:
                        heapq.heappush(queue, progress.turn_of(source))
                key += place, output
            if node in pending:
                self._take_seeds(node, pending[node])

    def inputs_of(self, node: Node) -> list[int]:
        """Where a node's operands are among the inputs."""
        return [self._input(operand) for operand in node.operands(create_graph=self.create_graph)]

    def _input(self, operand: tuple[Array, Edge | None]) -> int:
        array, edge = operand
        identity = id(array) if edge is None else (id(array), edge)
        if (number := self._input_numbers.get(identity)) is None:
            number = self._input_numbers[identity] = len(self.inputs)
            self.inputs.append(operand)
        return number

    def _take_seeds(self, node: Node, grads: Sequence[Tensor | None]) -> None:
        for output, grad in enumerate(grads):
            if grad is not None:
                array, edge = grad.current_value(), grad.grad_edge if self.create_graph else None
                number = self._input((array, edge))
                self.seeds.append(((node, output), number))
                self.key.append((output, number, array.shape, array.dtype, edge is None))

    @property
    def model(self) -> int | None:
        """Tells apart models of one structure, so that a second run in a process does just what the first did."""
        leaves = {edge[0] for node in self.nodes for edge in node.edges if edge and type(edge[0]) is Leaf}
        leaf = min(leaves, key=lambda leaf: leaf.born, default=None)
        return leaf.born if leaf is not None and getattr(leaf.tensor(), "persistable", False) else None


class _CompiledWalk(NamedTuple):
    run: Callable[[Sequence[tuple[Array, Edge | None]]], Sequence[Tensor]]
    exits: list[tuple[int, int]]
    """Where each result goes: a node's place, and its output."""
    reached: list[int]
    """The positions of the nodes that any gradient comes to."""


def _compiled(stretch: _Stretch, walk_number: int) -> _CompiledWalk:
    exits: list[tuple[int, int]] = []
    reached: list[int] = []
    differentiable: list[bool] = []

    def backward(*inputs: Tensor) -> list[Tensor]:
        twins, ends = _stand_ins(stretch, inputs)
        roots = [(twins[node], output) for (node, output), _ in stretch.seeds]
        seeds = [inputs[number] for _, number in stretch.seeds]
        found = walk(roots, seeds, list(ends.values()), create_graph=stretch.create_graph, retain_graph=False)
        results = {end: grad for end, grad in zip(ends, found) if grad is not None}
        exits.extend((stretch.places[node], output) for node, output in results)
        reached.extend(position for position, twin in enumerate(twins.values()) if twin.released)
        differentiable.extend(stretch.create_graph and grad.grad_edge is not None for grad in results.values())
        return list(results.values())

    types, tracked = [wrap(array).ir_type for array, _ in stretch.inputs], [bool(edge) for _, edge in stretch.inputs]
    block = pruned(
        trace(backward, types, tracked, is_final=not stretch.create_graph, is_trying=True, keeps_locations=False)
    )
    if stretch.create_graph:
        graph = Graph(block, "gradient", differentiable=differentiable, is_operation=True)
        _gradient_graphs[graph] = walk_number
        return _CompiledWalk(lambda inputs: graph(list(itertools.starmap(wrap, inputs))), exits, reached)
    block, as_gradients = with_rows_kept(block)
    graph = Graph(block, "backward")
    return _CompiledWalk(lambda inputs: as_gradients(graph.run([array for array, _ in inputs])), exits, reached)


def _stand_ins(stretch: _Stretch, inputs: Sequence[Tensor]) -> tuple[dict[Node, Node], dict[Edge, Edge]]:
    """A tape like the stretch, on recorded inputs, and a leaf for each edge that leaves it."""
    twins = {node: node.stand_in([inputs[number] for number in stretch.inputs_of(node)]) for node in stretch.nodes}
    ends: dict[Edge, Edge] = {}

    def twin_of(edge: Edge) -> Edge:
        return (twins[edge[0]], edge[1]) if edge[0] in twins else ends.setdefault(edge, (Leaf(), 0))

    for node, twin in twins.items():
        twin.number = node.number
        twin.edges = [edge and twin_of(edge) for edge in stretch.progress.wanted_edges(node)]
    return twins, ends


def _repeats_before_compiling(stretch: _Stretch, walk_number: int) -> int:
    graphs = [node.graph for node in stretch.nodes if isinstance(node, GraphNode)]
    compiled_in = [_gradient_graphs[graph] for graph in graphs if graph in _gradient_graphs]
    if compiled_in and walk_number - max(compiled_in) <= _FORGOTTEN_AFTER:
        return 0  # its key is new only because a lower order has just been compiled
    if compiled_in or stretch.create_graph:
        return FEWEST_REPEATS  # all orders together, as compiling one changes the keys of the next
    elements = sum([array.size for array, _ in stretch.inputs]) + _ELEMENTS_PER_NODE * len(stretch.nodes)
    return min(max(_ELEMENTS_BEFORE_COMPILING // max(elements, 1), FEWEST_REPEATS), MOST_REPEATS)


class _Known:
    """What is known about stretches with one key."""

    def __init__(self, due: int) -> None:
        self.due, self.needs_data = due, False
        self.repeats: dict[int | None, tuple[int, int]] = {}
        """By model: how often it came, and in which walk last."""
        self.compiled: _CompiledWalk | None = None

    def is_due(self, model: int | None, walk_number: int) -> bool:
        count, last = self.repeats.pop(model, (0, 0))
        if walk_number - last > _FORGOTTEN_AFTER and count <= self.due:
            count = 0
        self.repeats[model] = count + 1, walk_number
        if len(self.repeats) > _MOST_KNOWN:
            del self.repeats[next(iter(self.repeats))]
        return count >= self.due and not self.needs_data


_known: OrderedDict[Hashable, _Known] = OrderedDict()
_walk_numbers = itertools.count()
_lock = Lock()


def shortcut_for_a_walk() -> Callable[[Walk], float] | None:
    """What `walk` takes as its `shortcut`, or None where each operation has to be dispatched."""
    if local.state.recording is not None or settings.uses_devices or are_instrumented():
        return None
    return functools.partial(_take_stretch, next(_walk_numbers))


def _take_stretch(walk_number: int, progress: Walk) -> float:
    first = progress.queue[0]
    if isinstance(first[2], Leaf) or first[2].form() is None:
        return -first[0]
    with collector_paused():  # it would go over the tape just before that is freed
        return _take_recordable(walk_number, progress)


def _take_recordable(walk_number: int, progress: Walk) -> float:
    first, stretch = progress.queue[0], _Stretch(progress)
    compiled = _compiled_if_due(stretch, walk_number) if len(stretch.nodes) >= _FEWEST_NODES else None
    if compiled is None:
        return stretch.nodes[-1].number if stretch.nodes else -first[0]
    gradients = compiled.run(stretch.inputs)
    while progress.queue and -progress.queue[0][0] >= stretch.nodes[-1].number:
        del progress.pending[heapq.heappop(progress.queue)[2]]
    places = list(stretch.places)
    for (place, output), gradient in zip(compiled.exits, gradients):
        progress.send((places[place], output), gradient)
    for position in () if progress.retain_graph else compiled.reached:
        stretch.nodes[position].discard()
    return math.inf


def _compiled_if_due(stretch: _Stretch, walk_number: int) -> _CompiledWalk | None:
    key = tuple(stretch.key)
    with _lock:
        if (known := _known.get(key)) is None:
            known = _known[key] = _Known(_repeats_before_compiling(stretch, walk_number))
        _known.move_to_end(key)
        if len(_known) > _MOST_KNOWN:
            _known.popitem(last=False)
        if not known.is_due(stretch.model, walk_number):
            return None
    if known.compiled is None:
        try:
            known.compiled = _compiled(stretch, walk_number)
        except GraphBreak:  # a rule needs a tensor's data
            known.needs_data = True
    return known.compiled
