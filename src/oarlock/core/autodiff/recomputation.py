"""Trading time for memory: forget a function's intermediate values, and compute them again in backward."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol, TypeVar, cast

from oarlock.core import primitives as P
from oarlock.core import pytree
from oarlock.core.autodiff.custom import is_unchanged, record_backward
from oarlock.core.autodiff.tape import Edge, Gradients, Node, Relay, next_number, reachable
from oarlock.core.autodiff.walk import pull_back, roots_and_seeds, walk
from oarlock.core.control.arm import Arm, cell_value, close_over, set_cell
from oarlock.core.errors import GraphBreak, warn
from oarlock.core.evaluate import evaluate
from oarlock.core.mutation import store
from oarlock.core.notices import call_user
from oarlock.core.random import generator
from oarlock.core.recording import Recording
from oarlock.core.state import grad_mode, local, thread_setting
from oarlock.core.tensor import Tensor, wrap
from oarlock.ir.sizes import symbols_of

Result = TypeVar("Result")


class Snapshot(Protocol):
    """Of some source of random numbers, as it was when this was made."""

    def restored(self) -> contextlib.AbstractContextManager[None]: ...


class GeneratorSnapshot:
    def __init__(self) -> None:
        self.state = generator.state.new_cell()

    @contextlib.contextmanager
    def restored(self) -> Iterator[None]:
        with generator.lock:
            now = generator.state.new_cell()
            store(generator.state, self.state)
            try:
                yield
            finally:
                store(generator.state, now)


def _tensors_in(tree: object) -> list[Tensor]:
    return [leaf for leaf in pytree.leaves(tree) if isinstance(leaf, Tensor)]


class _Recomputation(Node):
    """Its edges are those of the tensor arguments, then those of whatever else the function read, such as weights."""

    runs_user_code = True

    def __init__(self, function: Callable[..., Any], arguments: Any, snapshots: Sequence[Snapshot]) -> None:
        self.function = function
        self.arguments = pytree.map_leaves(
            lambda leaf: leaf.new_cell() if isinstance(leaf, Tensor) else leaf, arguments
        )
        self.snapshots, self.autocast = snapshots, local.state.autocast

    def call(self) -> tuple[Any, Relay]:
        """Run the function on the tape. Its arguments' gradients pass through the relay."""
        tensors = _tensors_in(self.arguments)
        relay = Relay([tensor.grad_edge for tensor in tensors])
        given = (wrap(tensor.raw_value, tensor.grad_edge and (relay, n)) for n, tensor in enumerate(tensors))
        args, kwargs = pytree.map_leaves(lambda leaf: next(given) if isinstance(leaf, Tensor) else leaf, self.arguments)
        with grad_mode(True), thread_setting("autocast", self.autocast):
            return self.function(*args, **kwargs), relay

    def forward(self) -> Any:
        returned, relay = self.call()
        outputs = _tensors_in(returned)
        roots = [output.grad_edge for output in outputs]
        inner = [n for n in reachable(roots, stop=lambda n: n.number <= relay.number) if n.number > relay.number]
        edges = [*roots, *[edge for node in inner for edge in node.edges]]
        self.outside = list({edge: None for edge in edges if edge and edge[0].number < relay.number})
        self.edges, self.number, self.output_count = [*relay.edges, *self.outside], next_number(), len(outputs)
        results = (wrap(output.current_value(), output.grad_edge and (self, n)) for n, output in enumerate(outputs))
        return pytree.map_leaves(lambda leaf: next(results) if isinstance(leaf, Tensor) else leaf, returned)

    def backward(self, grads: Gradients, wanted: Sequence[bool]) -> Gradients:
        create_graph = local.state.grad_enabled
        with contextlib.ExitStack() as stack:
            for snapshot in self.snapshots:
                stack.enter_context(snapshot.restored())
            returned, relay = self.call()
        targets: list[Edge] = [*[(relay, n) for n in range(relay.output_count)], *self.outside]
        roots, seeds = roots_and_seeds(_tensors_in(returned), grads)
        chosen = [target for target, is_wanted in zip(targets, wanted) if is_wanted]
        found = iter(
            walk(roots, seeds, chosen, create_graph=create_graph, retain_graph=create_graph, floor=relay.number)
        )
        return [next(found) if is_wanted else None for is_wanted in wanted]

    def release(self) -> None:
        self.released, self.arguments = True, None


def _checkpoint(recording: Recording, path: Callable[[], Any], uses: Sequence[Callable[..., object]]) -> Any:
    """Record `path()`, with a backward that computes it again from its inputs, so that nothing between is saved.

    Raises GraphBreak, having changed nothing, if it has Python effects or a result of a size that data decides.
    """
    slots = recording.slots_of(*uses)
    before = [slot.get() for slot in slots]
    arm = Arm(recording, slots, path)
    leaves, cells = list(pytree.leaves(arm.result)), list(arm.written_cells().values())
    outputs = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
    if not all(map(is_unchanged, before, arm.values)) or not all(map(_is_tensor_or_constant, leaves)):
        raise GraphBreak("changes Python's state, or returns an object")
    with arm.resumed():
        written = [cell_value(*cell) for cell in cells]
    arm.finish([*outputs, *written])
    (block,), inputs = close_over([arm])
    known = {*recording.hints, *symbols_of(tuple(value.type for value in block.arguments))}
    if not symbols_of(tuple(value.type for value in block.results)) <= known:
        raise GraphBreak("gives a result whose size depends on data")

    def backward(grads: Gradients) -> Gradients:
        given = dict(zip(tracked, grads))
        seeds, wanted = [given.get(number) for number in range(len(results))], [x.grad_edge is not None for x in inputs]
        return pull_back(lambda again: evaluate(block, [P.opaque(x) for x in again]), inputs, wanted, seeds)

    results = evaluate(block, inputs)
    tracked = [number for number, result in enumerate(results) if result.grad_edge is not None]
    results = [P.detach(result) for result in results]
    if tracked:
        record_backward(recording, inputs, [results[number] for number in tracked], backward)
    for (cell, keeps_gradient), value in zip(cells, results[len(outputs) :]):
        set_cell(cell, keeps_gradient, value)
    rest = iter(results)
    return pytree.map_leaves(lambda leaf: next(rest) if isinstance(leaf, Tensor) else leaf, arm.result)


def _is_tensor_or_constant(item: object) -> bool:
    return isinstance(item, Tensor) or type(item) in (type(None), bool, int, float, str)


def recomputed(
    function: Callable[..., Result],
    args: Sequence[object],
    kwargs: Mapping[str, object],
    repeats: Sequence[Callable[[], Snapshot]],
) -> Result:
    """`function(*args, **kwargs)`, which saves nothing for backward where that can be arranged.

    `repeats` takes the snapshots from which eager code draws again. A graph has its draws' states as values.
    """

    def call() -> Result:
        return call_user(function, *args, **kwargs)

    recording = local.state.recording
    if not local.state.grad_enabled or (recording is not None and recording.outlives_python):
        return call()
    if recording is None:
        return cast(Result, _Recomputation(function, (args, kwargs), [take() for take in repeats]).forward())
    try:
        with recording.without_breaks():
            return cast(Result, _checkpoint(recording, call, [call]))
    except GraphBreak as cause:
        reason = cause.reason.removesuffix(" under a tensor condition")
    warn(f"recompute saves no memory in a graph here, as the function {reason}")
    return call()
