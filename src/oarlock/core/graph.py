"""A block that can be called on tensors: compiled on first use, and one node on the tape."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any, Protocol, TypeVar, cast

from oarlock.core import engine
from oarlock.core import primitives as P
from oarlock.core.autodiff.linearize import Linearization, linearize, with_absent_seeds
from oarlock.core.autodiff.presence import Presence, pack, unpack, with_presence
from oarlock.core.autodiff.tape import Edge, Gradients, Node, next_number, versions_of
from oarlock.core.autodiff.walk import WALKED_TWICE, pull_back
from oarlock.core.evaluate import evaluate
from oarlock.core.mutation import shared_cells
from oarlock.core.primitives.row_gradient import AsGradients, with_rows_kept
from oarlock.core.recording import trace
from oarlock.core.settings import settings
from oarlock.core.state import captures, local, unrecorded
from oarlock.core.tensor import Array, Tensor, wrap
from oarlock.ir import Block, Operation, Value, dtypes, sizes
from oarlock.ir.liveness import needed_ops, pruned
from oarlock.ir.printer import print_stage

Derived = TypeVar("Derived")


class PathCheck(Protocol):
    """For the tensors that backward reads only on some paths through a graph's branches and loops."""

    positions: list[int]
    """Theirs, among the arguments followed by the results."""

    def check(
        self,
        arrays: Sequence[Array],
        changed: Collection[int],
        tracked: Sequence[bool],
        wanted: Sequence[bool],
        seeded: Sequence[bool],
    ) -> None:
        """Raise if, after a call on `arrays`, a gradient from the `seeded` results reads a `changed` position."""


class Graph:
    """Gradients flow from each result to each argument whose tensor needs one, unless the block detaches it."""

    def __init__(
        self,
        block: Block,
        title: str,
        *,
        donations: Mapping[int, int] | None = None,
        differentiable: Sequence[bool] | None = None,
        watched: Sequence[int] = (),
        entangled: Sequence[int] = (),
        path_check: PathCheck | None = None,
        is_operation: bool = False,
        on_compile: Callable[[], None] | None = None,
    ) -> None:
        """
        `donations` maps results to the arguments whose cells they will replace, so that their memory is reused.
        `differentiable` limits the results that carry gradients.
        `watched` marks the arguments, then results, that must not change in place before backward: with True,
        or with a bit for each result whose gradient reads it.
        `entangled` has, for each result, a bit for each whose tape its backward would free. By default that is all.
        If it `is_operation`, a compiled backward may take in its node, as it does a primitive's.
        """
        self.block, self.title, self.path_check, self.on_compile = block, title, path_check, on_compile
        self.donations = dict(donations or {})
        numeric = [value.type.dtype is not dtypes.bool_ for value in block.results]
        self.differentiable = numeric if differentiable is None else list(differentiable)
        self.watched = {position: -1 if bits is True else bits for position, bits in enumerate(watched) if bits}
        self.entangled = list(entangled) or [-1] * len(block.results)
        self.is_operation = is_operation
        self.is_inlinable = is_operation and not any(map(_has_control_flow, block.walk()))
        self._executables: dict[int, engine.Executable] = {}
        self._derived: dict[Hashable, Any] = {}

    def __call__(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        if local.state.recording is not None:
            return evaluate(self.block, tensors)
        tensors = _up_to_date(tensors)
        if True in self.differentiable:
            tracked = tuple([tensor.grad_edge is not None for tensor in tensors])
            if True in tracked:
                return self._call_on_tape(tensors, tracked)
        return list(map(wrap, self._run_donating(tensors)))

    def untaped(self, tensors: Sequence[Tensor]) -> list[Array]:
        """Only the results' data. Not for use in a recording."""
        return self._run_donating(_up_to_date(tensors))

    def _run_donating(self, tensors: Sequence[Tensor]) -> list[Array]:
        if self.donations:
            for cell in shared_cells(map(tensors.__getitem__, self.donations.values())):
                cell.raw_value = cell.raw_value.copy(order="K")
        return self.executable()([tensor.raw_value for tensor in tensors])

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        return self.executable()(arrays)

    def executable(self) -> engine.Executable:
        return self._executables.get(settings.version) or self._compiled()

    def _compiled(self) -> engine.Executable:
        version = settings.version
        with unrecorded():
            executable = engine.compile_block(self.block, self.donations, self.title)
        # Threads that get here together share one, which compiles once.
        executable = self._executables.setdefault(version, executable)
        if self.on_compile is not None:
            self.on_compile()
        return executable

    def _memo(self, key: Hashable, make: Callable[[], Derived]) -> Derived:
        if key not in self._derived:
            with unrecorded():
                self._derived.setdefault(key, make())
        return cast(Derived, self._derived[key])

    def _linearized(self, tracked: tuple[bool, ...]) -> tuple[Linearization, Graph]:
        """With the graph of its forward part."""
        if settings.flags["FLAGS_print_ir"]:
            print_stage(self.title, "capture, before autodiff", self.block)
        seeds = [Presence.CERTAIN if flag else Presence.ABSENT for flag in self.differentiable]
        linearization = linearize(self.block, tracked, seeds, final=True)
        return linearization, self._part(linearization.forward, "forward")

    def _part(self, block: Block, name: str) -> Graph:
        return Graph(block, f"{self.title} {name}", on_compile=self.on_compile)

    def _call_on_tape(self, tensors: Sequence[Tensor], tracked: tuple[bool, ...]) -> list[Tensor]:
        known = self._derived.get(tracked)
        linearization, forward = known or self._memo(tracked, lambda: self._linearized(tracked))
        arrays = [tensor.raw_value for tensor in tensors]
        if known is None and self.is_operation and Presence.CERTAIN in linearization.seeds:
            self._anticipate(tracked, arrays)
        outputs = forward.run(arrays)
        every = arrays + outputs
        node = GraphNode(self, tracked, linearization, arrays, [every[position] for position in linearization.saved])
        node.edges = [tensor.grad_edge for tensor in tensors]
        results = [
            wrap(array, None if kind is Presence.ABSENT else (node, number))
            for number, (array, kind) in enumerate(zip(outputs, linearization.seeds))
        ]
        node.watch([*tensors, *results])
        if (hooks := local.state.saving_hooks) is not None:
            hooks.pack_node(node)
        return results

    def _anticipate(self, tracked: tuple[bool, ...], arrays: Sequence[Array]) -> None:
        """Plan the likely backward while other cores compile forward.

        Most often only the first result gets a gradient, which is laid out as the result is.
        """
        linearization, forward = self._derived[tracked]
        with unrecorded():
            if outputs := engine.anticipate(forward.executable, arrays):
                first, *others = [y for y, kind in zip(outputs, linearization.seeds) if kind is Presence.CERTAIN]
                given, every = (True, *[False] * len(others)), [*arrays, *outputs]
                saved = [every[position] for position in linearization.saved]
                engine.anticipate(lambda: self.final_backward(tracked, given)[0].executable(), [*saved, first])

    def final_backward(
        self, tracked: tuple[bool, ...], given: tuple[bool, ...]
    ) -> tuple[Graph, AsGradients, list[Presence]]:
        """After a call on the tape: from the saved values and the `given` seeds to gradients that carry no tape."""

        def make() -> tuple[Graph, AsGradients, list[Presence]]:
            block, kinds = with_absent_seeds(self._derived[tracked][0], given)
            block, as_gradients = with_rows_kept(block)
            return self._part(block, "backward"), as_gradients, kinds

        return self._memo((tracked, given, settings.version), make)

    def gradient_graph(self, wanted: tuple[bool, ...], seeds: tuple[Presence, ...]) -> tuple[Graph, list[Presence]]:
        """From the arguments and the results' gradients to the arguments' gradients, itself differentiable."""
        kinds: list[Presence] = []
        count = len(self.block.arguments)

        def gradient(*operands: Tensor) -> list[Tensor]:
            grads = unpack(operands[count:], seeds)

            def forward(inputs: list[Tensor]) -> list[Tensor]:
                results = evaluate(self.block, inputs)
                grads[:] = [None if g is None else P.reshape(g, shape=r.ir_type.shape) for g, r in zip(grads, results)]
                return results

            found = pull_back(forward, operands[:count], wanted, grads)
            kinds.extend(map(Presence.of, found))
            return pack(found)

        def seed_type(result: Any) -> Any:
            """A size that the block's data decides gets a symbol of its own, which the seed's shape determines."""
            known = sizes.symbols_of(tuple(value.type for value in self.block.arguments))
            return result.with_shape(n if sizes.symbols_of(n) <= known else sizes.fresh_symbol() for n in result.shape)

        def make() -> tuple[Graph, list[Presence]]:
            given = [
                seed_type(value.type) for value, kind in zip(self.block.results, seeds) if kind is Presence.CERTAIN
            ]
            block = trace(gradient, [value.type for value in self.block.arguments] + given, trusts_sizes=True)
            return Graph(pruned(block), f"{self.title} gradient", on_compile=self.on_compile), kinds

        return self._memo(("gradient", wanted, seeds), make)

    def split_at(self, output: int) -> tuple[Graph, Graph] | None:
        """A graph for one result alone, and one for all results given that one. None if no other needs it."""

        def make() -> tuple[Graph, Graph] | None:
            value = self.block.results[output]
            others = [r for n, r in enumerate(self.block.results) if n != output and self.differentiable[n]]
            later = needed_ops(self.block, others, keep_failures=False)
            if value.op is None or (value not in others and not any(value in op.operands for op in later)):
                return None

            def rest(*operands: Tensor) -> list[Tensor]:
                return evaluate(self.block, operands[:-1], replacements={value: operands[-1]})

            types = [argument.type for argument in (*self.block.arguments, value)]
            second = Graph(
                pruned(trace(rest, types, trusts_sizes=True)), self.title, differentiable=self.differentiable
            )
            return Graph(pruned(self.block, [value]), self.title), second

        return self._memo(("split", output), make)


class GraphNode(Node):
    handles_presence = True
    _versions_on_paths: Sequence[tuple[list[int], int]] = ()
    """Like `versions`, for the positions of the graph's `path_check`."""

    def __init__(
        self,
        graph: Graph,
        tracked: tuple[bool, ...],
        linearization: Linearization,
        arguments: list[Array],
        saved: list[Array],
    ) -> None:
        self.graph, self.tracked, self.linearization = graph, tracked, linearization
        self.arguments, self.saved = arguments, saved
        self.number, self.output_count = next_number(), len(graph.block.results)
        self.room = 1.0
        """How much of the numbering below this node is free for the nodes that `exposed` puts in its place."""
        self.is_unfolded = False
        self.spent = self.last_reached = 0
        """A bit for each result whose tape is freed, and for each that the last backward came from."""

    @property
    def saved_values(self) -> Sequence[Any]:
        return [*self.arguments, *self.saved]

    @saved_values.setter
    def saved_values(self, values: Sequence[Any]) -> None:
        count = len(self.arguments)
        self.arguments, self.saved = list(values[:count]), list(values[count:])

    def watch(self, arguments_and_results: Sequence[Tensor]) -> None:
        self.versions = versions_of([arguments_and_results[position] for position in self.graph.watched])
        if self.graph.path_check is not None:
            positions = self.graph.path_check.positions
            self._versions_on_paths = versions_of([arguments_and_results[position] for position in positions])

    def _check_path(self, path_check: PathCheck, grads: Gradients, wanted: Sequence[bool]) -> None:
        watched = zip(path_check.positions, self._versions_on_paths)
        if changed := {position for position, (counter, version) in watched if counter[0] != version}:
            wanted = self.tracked if self.is_unfolded else wanted
            path_check.check(self.arguments, changed, self.tracked, wanted, [grad is not None for grad in grads])

    def is_stale_for(self, grads: Gradients) -> bool:
        given = _bits_of(grads)
        watched = zip(self.versions, self.graph.watched.values())
        return any(counter[0] != version and readers & given for (counter, version), readers in watched)

    def release(self) -> None:
        """As in eager code, a result that shares no operation with those walked can still have its own backward."""
        if self.is_unfolded:
            return
        for number, others in enumerate(self.graph.entangled):
            self.spent |= others if self.last_reached >> number & 1 else 0
        for number, kind in enumerate(self.linearization.seeds):
            if kind is not Presence.ABSENT and not self.spent >> number & 1:
                return
        self.released, self.arguments, self.saved = True, [], []
        self.versions = self._versions_on_paths = ()

    def discard(self) -> None:
        self.last_reached = -1
        self.release()

    def form(self) -> Hashable | None:
        if not self.graph.is_inlinable or self.is_unfolded:
            return None
        return self.linearization.backward, *[array.shape for array in self.arguments]

    def operands(self, *, create_graph: bool) -> Sequence[tuple[Array, Edge | None]]:
        return list(zip(self.arguments, self.edges)) if create_graph else [(array, None) for array in self.saved]

    def stand_in(self, operands: Sequence[Tensor]) -> Node:
        return _InlinedNode(self.graph.block, self.linearization, operands, self.output_count)

    def _arguments(self) -> list[Tensor]:
        return [wrap(array, edge) for array, edge in zip(self.arguments, self.edges)]

    def backward(self, grads: Gradients, wanted: Sequence[bool]) -> Gradients:
        if self.graph.path_check is not None:
            self._check_path(self.graph.path_check, grads, wanted)
        if self.is_unfolded:
            return grads
        state, graph, self.last_reached = local.state, self.graph, _bits_of(grads)
        if self.last_reached & self.spent:
            raise RuntimeError(WALKED_TWICE)
        if state.recording is not None:
            return pull_back(lambda inputs: evaluate(graph.block, inputs), self._arguments(), wanted, grads)
        given = self.linearization.given_among(grads)
        if state.grad_enabled or (False in given and self._hides_absence()):
            derived, kinds = graph.gradient_graph(tuple(wanted), tuple(map(Presence.of, grads)))
            operands = [*self._arguments(), *pack(grads)]
            return _existing(
                derived(operands if state.grad_enabled else [wrap(t.current_value()) for t in operands]), kinds
            )
        backward, as_gradients, kinds = graph.final_backward(self.tracked, given)
        seeds = [grad.current_value() for grad in grads if grad is not None]
        return _existing(as_gradients(backward.run(self.saved + seeds)), kinds)

    def _hides_absence(self) -> bool:
        """A region that was derived for every seed cannot tell which gradients only the absent ones reach.

        In one operation, such as a recurrent layer, each seed reaches them all.
        """
        return not self.graph.is_operation and any(map(_has_control_flow, self.linearization.backward.ops))

    def exposed(self, output: int) -> Edge:
        if self.is_unfolded:
            edge = self.edges[output]
            return edge[0].exposed(edge[1]) if edge else (self, output)
        pieces = None if self.released else self.graph.split_at(output)
        if pieces is None:
            return self, output
        with unrecorded():
            with self.saving_hooks.unpacking(self) if self.saving_hooks else contextlib.nullcontext():
                operands = self._arguments()
            (middle,) = pieces[0](operands)
            results = pieces[1]([*operands, middle])
        for depth, tensors in ((0.6, [middle]), (0.2, results)):
            for node in {tensor.grad_edge[0] for tensor in tensors if tensor.grad_edge}:
                assert isinstance(node, GraphNode)
                node.number, node.room = self.number - depth * self.room, self.room / 4
        self.edges = [
            middle.grad_edge if number == output else result.grad_edge for number, result in enumerate(results)
        ]
        self.is_unfolded, self.saved = True, []
        if self.graph.path_check is None:
            self.arguments = []
        return self.edges[output] or (self, output)


class _InlinedNode(Node):
    """Records a graph's backward. Its operands are the graph's arguments if that must be differentiable."""

    def __init__(self, block: Block, linearization: Linearization, operands: Sequence[Tensor], outputs: int) -> None:
        self.block, self.linearization, self._operands, self.output_count = block, linearization, operands, outputs

    def backward(self, grads: Gradients, wanted: Sequence[bool]) -> Gradients:
        if local.state.grad_enabled:
            return pull_back(lambda inputs: evaluate(self.block, inputs), self._operands, wanted, grads)
        block, kinds = with_absent_seeds(self.linearization, self.linearization.given_among(grads))
        return unpack(evaluate(block, [*self._operands, *pack(grads)]), kinds)


def _has_control_flow(op: Operation) -> bool:
    return bool(op.regions) and not op.definition.regions_are_implied


def _bits_of(grads: Gradients) -> int:
    bits = 0
    for number, grad in enumerate(grads):
        bits |= (grad is not None) << number
    return bits


def _up_to_date(tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    """Tensors whose `raw_value` is their data. Another thread's recording may be holding some."""
    if captures:
        tensors = [wrap(t.current_value(), t.grad_edge) if type(t.raw_value) is Value else t for t in tensors]
    for tensor in tensors:
        if tensor.view_link is not None:
            tensor.view_link.refresh(tensor)
    return tensors


def _existing(tensors: Sequence[Tensor], kinds: Sequence[Presence]) -> Gradients:
    """The gradients that compiled code gave, with None for those whose presence bit is off."""
    if Presence.CONDITIONAL not in kinds:
        rest, absent = iter(tensors), Presence.ABSENT
        return [None if kind is absent else next(rest) for kind in kinds]
    gradients = unpack(tensors, kinds)
    exist = [grad is not None and (grad.grad_presence is None or bool(grad.grad_presence)) for grad in gradients]
    return [with_presence(grad, None) if grad is not None and flag else None for grad, flag in zip(gradients, exist)]
