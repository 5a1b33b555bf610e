"""Compiles a stored program for the inputs that it is given."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from oarlock.core.graph import Graph
from oarlock.core.locks import Lock
from oarlock.core.mutation import store
from oarlock.core.recording import Recording
from oarlock.core.state import local
from oarlock.core.tensor import Tensor
from oarlock.formats.errors import quoted
from oarlock.formats.program import StoredProgram, are_scalar_and_single
from oarlock.ir import Size, TensorType, sizes
from oarlock.ir.liveness import pruned

_MOST_GRAPHS = 32
_MOST_SIGNATURES = 4096


def check_inputs(program: StoredProgram, inputs: Sequence[Any]) -> None:
    """As in Paddle, sizes may differ from the declared ones as long as the operations accept them."""
    if len(inputs) != len(program.inputs):
        names = ", ".join(quoted(port.name) for port in program.inputs)
        raise ValueError(f"{program.source} takes {len(program.inputs)} inputs ({names}), not {len(inputs)}")
    for port, tensor in zip(program.inputs, inputs):
        declared, found = program.tensor_type(port.variable), tensor._type
        ranks_fit = found.ndim == len(declared.shape) or are_scalar_and_single(found.shape, declared.shape)
        if found.dtype is not declared.dtype or not ranks_fit:
            raise ValueError(f"the input {quoted(port.name)} of {program.source} must be {declared}, not {found}")


class _Compiled(NamedTuple):
    graph: Graph
    types: list[TensorType]
    decisions: dict[tuple[Size, str], bool]
    mode: Any
    imported: list[Tensor]
    """Outside cells that it reads, such as the random state."""
    written: list[Tensor | int]
    """The outside cells and the arguments that its last results replace."""

    def fits(self, types: Sequence[TensorType]) -> bool:
        values = {}
        for pattern, actual in zip(self.types, types):
            if pattern.dtype is not actual.dtype or pattern.ndim != actual.ndim:
                return False
            for expected, size in zip(pattern.shape, actual.shape):
                if isinstance(expected, Size):
                    values[expected.text] = size
                elif expected != size:
                    return False
        found = ((sizes.substitute(size, values), relation, held) for (size, relation), held in self.decisions.items())
        return all((size == 0 if relation == "==" else size >= 0) == held for size, relation, held in found)


class Runner:
    """Calls a function of tensors through compiled graphs. Threads may share it.

    The first graph is for the first shapes. Once a size has been seen to change, it is symbolic in the next graph,
    which then serves every call for which the decisions made while recording it hold.
    """

    def __init__(self, function: Callable[..., Sequence[Tensor]], title: str) -> None:
        self.function, self.title = function, title
        self.compiled: list[_Compiled] = []
        self._by_signature: dict[Any, _Compiled] = {}
        self._lock = Lock()

    def __call__(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        state, types = local.state, [tensor._type for tensor in tensors]
        tracked = tuple(
            [state.grad_enabled and not tensor.stop_gradient and tensor._edge is not None for tensor in tensors]
        )
        mode = tracked, state.autocast
        entry = self._by_signature.get((mode, *types))
        if entry is None:
            with self._lock:
                entry = self._find(types, mode)
        results = entry.graph([*tensors, *entry.imported])
        count = len(results) - len(entry.written)
        for target, value in zip(entry.written, results[count:]):
            store(tensors[target] if isinstance(target, int) else target, value)
        return results[:count]

    def _find(self, types: list[TensorType], mode: Any) -> _Compiled:
        alike = [entry for entry in self.compiled if entry.mode == mode]
        entry = next((entry for entry in alike if entry.fits(types)), None)
        if len(self.compiled) >= _MOST_GRAPHS or len(self._by_signature) >= _MOST_SIGNATURES:
            del self.compiled[: -_MOST_GRAPHS // 2]
            self._by_signature.clear()
        if entry is None:
            entry = self._record(types, alike[-1].types if alike else types, mode)
            self.compiled.append(entry)
        self._by_signature[mode, *types] = entry
        return entry

    def _record(self, actual: list[TensorType], earlier: list[TensorType], mode: Any) -> _Compiled:
        recording = Recording()
        recording.checks_writes = False

        def generalized(size: Any, before: Any) -> Any:
            if size == before:
                return size
            symbol = sizes.fresh_symbol()
            recording.hints[symbol.text] = size
            return symbol

        types = [
            now.with_shape(map(generalized, now.shape, then.shape)) if now.ndim == then.ndim else now
            for now, then in zip(actual, earlier)
        ]
        frame = recording.frame
        try:
            with recording.active():
                arguments = [frame.argument(type_, tracked=flag) for type_, flag in zip(types, mode[0])]
                outputs = list(self.function(*arguments))
                changed = [n for n, cell in enumerate(arguments) if cell._value is not frame.block.arguments[n]]
                outside = [cell for cell, _ in frame.undo.values()]
                updates = [*[arguments[n] for n in changed], *outside]
                frame.block.results = [recording.operand(tensor) for tensor in outputs + updates]
        finally:
            frame.roll_back()
        differentiable = [output._edge is not None for output in outputs] + [False] * len(updates)
        graph = Graph(pruned(frame.block), self.title, differentiable=differentiable)
        imported = [entry.tensor for entry in frame.imports.values()]
        return _Compiled(graph, types, recording.decisions, mode, imported, [*changed, *outside])
