"""The reverse walk. Under a recording, the same walk records the backward program."""

from __future__ import annotations

import contextlib
import heapq
import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

from oarlock.core.autodiff.in_place import InPlaceTotals
from oarlock.core.autodiff.presence import add_gradients, either_present, masked, only_if
from oarlock.core.autodiff.rules import RuleNode
from oarlock.core.autodiff.tape import Edge, Gradients, Leaf, Node, Refusal, Relay, reachable
from oarlock.core.notices import call_user
from oarlock.core.recording import Recording
from oarlock.core.settings import settings
from oarlock.core.state import grad_mode, local
from oarlock.core.tensor import Tensor, wrap
from oarlock.ir import Kind
from oarlock.ir.location import located

Turn: TypeAlias = tuple[float, int, Node]
"""A node's place in the queue."""

WALKED_TWICE = "backward() has already gone through this graph and freed it; pass retain_graph=True the first time"
CHANGED_IN_PLACE = "a tensor that backward needs was changed in place after it was used; change a clone() of it instead"


class Walk:
    """One pass back through the tape, newest node first. `walk` explains the arguments."""

    def __init__(
        self,
        roots: Sequence[Edge],
        targets: Sequence[Edge] | None,
        *,
        retain_graph: bool,
        deliver: Callable[[Tensor, Tensor], None] | None,
        blocked: Sequence[Edge],
        floor: float,
        is_urgent: Callable[[Leaf], bool] | None,
    ) -> None:
        self.retain_graph, self.deliver, self.blocked, self.floor = retain_graph, deliver, blocked, floor
        self.goals = set(targets or ())
        self.goal_nodes = {node for node, _ in self.goals}
        self.useful = None if targets is None else _leading_to(self.goals, roots)
        self.early = _turns_of_leaves(roots, is_urgent) if is_urgent else {}
        self.pending: dict[Node, list[Tensor | None]] = {}
        """The gradients that have reached each waiting node's outputs so far."""
        self.queue: list[Turn] = []
        self.found: dict[Edge, Tensor | None] = {}
        state = local.state
        is_on_arrays = state.recording is None and not state.grad_enabled and not settings.uses_devices
        self._in_place = InPlaceTotals(self.pending, self.goals, _through) if is_on_arrays else None

    def turn_of(self, node: Node) -> Turn:
        return -(self.early.get(node, node.number) if self.early else node.number), -node.born, node

    def send(self, edge: Edge, gradient: Tensor) -> None:
        node, output = edge
        totals = self.pending.get(node)
        if totals is None:
            totals = self.pending[node] = [None] * node.output_count
            heapq.heappush(self.queue, self.turn_of(node))
        totals[output] = gradient if totals[output] is None else add_gradients(totals[output], gradient)

    def goes_through(self, node: Node) -> bool:
        return not isinstance(node, Leaf) and node.number > self.floor and (self.useful is None or node in self.useful)

    def is_routine(self, node: Node) -> bool:
        """Whether taking a node is no more than running its rules: nothing else reads its gradients, and none fails."""
        if node.hooks or node.retainers or node.released or node.saving_hooks or node in self.goal_nodes:
            return False
        return self.goes_through(node) and not (node.versions and node.is_stale)

    def wanted_edges(self, node: Node) -> Sequence[Edge | None]:
        """A node's edges, with None for each along which no gradient has to be sent."""
        if self.useful is None and not self.blocked:
            return node.edges
        return [edge if edge and self._is_wanted(edge) else None for edge in node.edges]

    def _is_wanted(self, edge: Edge) -> bool:
        return edge not in self.blocked and (self.useful is None or edge in self.goals or edge[0] in self.useful)

    def step(self) -> None:
        """Take the next node."""
        node = heapq.heappop(self.queue)[2]
        grads = self.pending.pop(node)
        if node.hooks and node.number > self.floor:
            _run_hooks(node, grads)
        if node in self.goal_nodes:
            self.found.update(((node, output), grad) for output, grad in enumerate(grads))
        if isinstance(node, Leaf):
            self._deliver(node.tensor(), grads[0])
            return
        if node.retainers:
            for output, retainer in node.retainers.items():
                self._deliver(retainer(), grads[output])
        if not self.goes_through(node):
            return
        edges, in_place = self.wanted_edges(node), self._in_place
        through = in_place.step if node.touches_a_part and in_place and not node.saving_hooks else _through
        for edge, gradient in zip(edges, through(node, grads, list(map(bool, edges)))):  # type: ignore[arg-type]
            if edge is not None and gradient is not None:
                self.send(edge, gradient)
        if not self.retain_graph:
            node.release()

    def _deliver(self, tensor: Tensor | None, grad: Tensor | None) -> None:
        if self.deliver is not None and tensor is not None and grad is not None and not tensor.stop_gradient:
            self.deliver(tensor, grad)


def walk(
    roots: Sequence[Edge],
    seeds: Sequence[Tensor],
    targets: Sequence[Edge] | None,
    *,
    create_graph: bool,
    retain_graph: bool,
    deliver: Callable[[Tensor, Tensor], None] | None = None,
    blocked: Sequence[Edge] = (),
    floor: float = -math.inf,
    is_urgent: Callable[[Leaf], bool] | None = None,
    shortcut: Callable[[Walk], float] | None = None,
) -> list[Tensor | None]:
    """Send `seeds` back from `roots`, and return what reaches each target.

    With targets, only the paths to them are computed. Without, `deliver` gets each leaf and its gradient.
    Nothing passes through a `blocked` edge. Nodes numbered up to `floor` are left to an enclosing walk, hooks and all.
    Leaves come last, but one that `is_urgent` comes as soon as its gradient is complete.
    A `shortcut` may take the next few nodes itself. It returns the number below which it is to be asked again.
    """
    state = local.state
    modes = state.grad_enabled, state.autocast
    try:
        state.grad_enabled, state.autocast = create_graph, None  # rules compute in the dtypes that forward had
        progress = Walk(
            roots,
            targets,
            retain_graph=retain_graph,
            deliver=deliver,
            blocked=blocked,
            floor=floor,
            is_urgent=is_urgent,
        )
        for root, seed in zip(roots, seeds, strict=True):
            progress.send(root, seed)
        queue, asks_below = progress.queue, math.inf
        while queue:
            if shortcut is not None and -queue[0][0] < asks_below:
                asks_below = shortcut(progress)
            else:
                progress.step()
    finally:
        state.grad_enabled, state.autocast = modes
    return [progress.found.get(target) for target in targets or ()]


def _turns_of_leaves(roots: Sequence[Edge], is_urgent: Callable[[Leaf], bool]) -> dict[Node, float]:
    """For each urgent leaf, a number just below that of its first user, which the walk reaches last."""
    turns: dict[Node, float] = {}
    for node in reachable(roots):
        for edge in node.edges:
            if edge and isinstance(edge[0], Leaf) and is_urgent(edge[0]):
                turns.setdefault(edge[0], node.number - 0.5)
    return turns


def _leading_to(goals: set[Edge], roots: Sequence[Edge]) -> set[Node]:
    oldest = min((node.number for node, _ in goals), default=0)
    useful: set[Node] = set()
    for node in reachable(roots, stop=lambda node: node.number <= oldest):
        if isinstance(node, Refusal) or any(edge and (edge in goals or edge[0] in useful) for edge in node.edges):
            useful.add(node)
    return useful


def _through(node: Node, grads: list[Tensor | None], wanted: Sequence[bool]) -> Gradients:
    recording = local.state.recording
    if type(node) is Refusal:
        raise RuntimeError(node.problem)
    if node.released:
        raise RuntimeError(WALKED_TWICE)
    if node.versions and node.is_stale and node.is_stale_for(grads) and (recording is None or recording.checks_writes):
        raise RuntimeError(located(CHANGED_IN_PLACE, node.location))
    if node.saving_hooks is not None:
        with node.saving_hooks.unpacking(node):
            return node.backward(grads, wanted) if recording is None else _recorded(recording, node, grads, wanted)
    return node.backward(grads, wanted) if recording is None else _recorded(recording, node, grads, wanted)


def _recorded(recording: Recording, node: Node, grads: list[Tensor | None], wanted: Sequence[bool]) -> Gradients:
    recording.walks(node)
    with contextlib.nullcontext() if node.runs_user_code else recording.deriving(node.location):
        results = node.backward(grads, wanted)
        given = [grad for grad in grads if grad is not None]
        present = None if node.handles_presence else either_present(given)
        if present is None:
            return results
        if isinstance(node, RuleNode) and node.template.op.kind in (Kind.VIEW, Kind.MOVEMENT):
            # There is no slope, so zeros stay zeros. A mask would turn the update of one row into a pass over all.
            return [r if r is None else only_if(present, r) for r in results]
        return [r if r is None or any(r is grad for grad in given) else masked(r, present) for r in results]


def _run_hooks(node: Node, grads: list[Tensor | None]) -> None:
    for output, hooks in (node.hooks or {}).items():
        for hook in list(hooks.values()):
            if (grad := grads[output]) is not None:
                given = grad.new_cell()
                changed = call_user(hook, given)
                result = given if changed is None else changed
                if not isinstance(result, Tensor) or result.dtype is not grad.dtype or result.shape != grad.shape:
                    raise ValueError(f"a gradient hook must return None or a {grad.ir_type}")
                grads[output] = result if grad.grad_presence is None else masked(result, grad.grad_presence)


def roots_and_seeds(results: Sequence[Tensor], grads: Gradients) -> tuple[list[Edge], list[Tensor]]:
    """Where a walk starts, and with what: the results that are on the tape and have a gradient."""
    pairs = [(result.grad_edge, grad) for result, grad in zip(results, grads) if result.grad_edge and grad is not None]
    return [edge for edge, _ in pairs], [grad for _, grad in pairs]


def pull_back(
    function: Callable[[list[Tensor]], Sequence[Tensor]],
    operands: Sequence[Tensor],
    wanted: Sequence[bool],
    grads: Gradients,
) -> Gradients:
    """Run a function on the tape, and return the gradients that its results' `grads` give the wanted operands."""
    create_graph = local.state.grad_enabled
    relay = Relay([operand.grad_edge for operand in operands])
    edges = [
        (relay, position) if is_wanted or operand.grad_edge else None
        for position, (operand, is_wanted) in enumerate(zip(operands, wanted))
    ]
    with grad_mode(True):
        results = function([wrap(operand.current_value(), edge) for operand, edge in zip(operands, edges)])
    targets = [(relay, position) for position, is_wanted in enumerate(wanted) if is_wanted]
    roots, seeds = roots_and_seeds(results, grads)
    found = iter(walk(roots, seeds, targets, create_graph=create_graph, retain_graph=True))
    return [next(found) if is_wanted else None for is_wanted in wanted]


def watched_by_backward(results: Sequence[Tensor], tensors: Sequence[Tensor]) -> list[bool]:
    """For each tensor, whether the gradient of `results` reads it, so that changing it in place is an error."""
    counters = {id(counter) for node in reachable([r.grad_edge for r in results]) for counter, _ in node.versions}
    return [id(tensor.version_counter()) in counters for tensor in tensors]
