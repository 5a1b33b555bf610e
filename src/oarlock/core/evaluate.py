"""Does a block's operations again through the dispatcher: to inline, specialize or differentiate it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence

from oarlock.core.state import grad_mode, local
from oarlock.core.tensor import Tensor
from oarlock.ir import Block, Dim, Operation, Value
from oarlock.ir.types import bindings


def replay_operation(op: Operation, operands: Sequence[Tensor], sizes: Mapping[str, Dim]) -> Sequence[Tensor]:
    return op.definition.replay(op, operands, sizes)  # type: ignore[attr-defined, no-any-return]


def evaluate(
    block: Block,
    operands: Sequence[Tensor],
    sizes: Mapping[str, Dim] | None = None,
    replacements: Mapping[Value, Tensor] | None = None,
    replay: Callable[[Operation, Sequence[Tensor], Mapping[str, Dim]], Sequence[Tensor]] = replay_operation,
) -> list[Tensor]:
    """The block's results, in the active recording. `sizes` gives symbols of enclosing blocks new values.

    A block marks the uses that pass no gradient with `detach`, so this always runs with the tape on.
    """
    recording = local.state.recording
    assert recording is not None
    known = dict(sizes or {})
    tensors: dict[Value, Tensor] = {}

    def bind(values: Iterable[Value], actual: Iterable[Tensor], *, defines_sizes: bool) -> None:
        for value, tensor in zip(values, actual, strict=True):
            tensors[value] = replacements.get(value, tensor) if replacements else tensor
            if defines_sizes:
                for name, size in bindings(value.type, tensor.ir_type):
                    known.setdefault(name, size)

    bind(block.arguments, operands, defines_sizes=True)
    with grad_mode(True), recording.deriving(None):
        outer = recording.location
        for op in block.ops:
            recording.location = outer if op.location is None else op.location
            results = replay(op, [tensors[value] for value in op.operands], known)
            bind(op.results, results, defines_sizes=op.definition.defines_sizes)
    return [tensors[value].new_cell() for value in block.results]
