"""Splits a block into a forward block that saves values, and a backward block that reads them."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from oarlock.core import primitives as P
from oarlock.core.autodiff.presence import FLAG, Presence, absent, pack, unpack
from oarlock.core.autodiff.walk import roots_and_seeds, walk
from oarlock.core.evaluate import evaluate
from oarlock.core.primitive import primitive_of
from oarlock.core.recording import Recording
from oarlock.core.score_matrices import score_matrices
from oarlock.core.state import grad_mode
from oarlock.core.tensor import Tensor
from oarlock.ir import Block, Kind, Operation, RuleSet, SequenceType, Value, sizes
from oarlock.ir.liveness import needed_ops, pruned
from oarlock.ir.types import bindings

_copy = RuleSet()


class Linearization(NamedTuple):
    forward: Block
    """Returns the block's results, then further values for backward."""
    backward: Block
    """Takes the saved values, then the results' gradients, packed. Returns the arguments' gradients, packed."""
    saved: list[int]
    """Each saved value's position among the forward block's arguments followed by its results."""
    seeds: list[Presence]
    gradients: list[Presence]

    def given_among(self, grads: Sequence[Tensor | None]) -> tuple[bool, ...]:
        """For each of the certain seeds, whether there is a gradient for it."""
        return tuple([grad is not None for grad, kind in zip(grads, self.seeds) if kind is Presence.CERTAIN])


def linearize(
    block: Block,
    tracked: Sequence[bool],
    seeds: Sequence[Presence],
    *,
    final: bool,
    always: Collection[int] = (),
) -> Linearization:
    """Differentiate a block for its `tracked` arguments, given which of its results get a gradient.

    Both are recorded as one joint block, which is then cut at the values that are worth saving:

        def main(x, w):                 def forward(x, w):              def backward(x, y, grad):
            return exp(x @ w)               return exp(x @ w)               return transpose(x) @ (grad * y)

    Unless `final`, forward and backward can be differentiated again. The arguments in `always` get a gradient even if
    nothing reaches them: zeros, flagged as absent.
    """
    recording = Recording()
    recording.merges_duplicates, recording.is_final, recording.trusts_sizes = True, final, True
    frame = recording.frame
    with recording.active(), grad_mode(True):
        arguments = [frame.argument(value.type, tracked=flag) for value, flag in zip(block.arguments, tracked)]
        results = evaluate(block, arguments)
        outputs = [recording.operand(result) for result in results]
        forward = pruned(frame.block, outputs)
        kinds = [kind if result.grad_edge or not final else Presence.ABSENT for kind, result in zip(seeds, results)]
        types = [type_ for kind, output in zip(kinds, outputs) for type_ in (output.type, FLAG)[: kind.value]]
        incoming = [frame.argument(type_, tracked=not final and type_ is not FLAG) for type_ in types]
        roots, grads = roots_and_seeds(results, unpack(incoming, kinds))
        targets = [argument.grad_edge for argument in arguments if argument.grad_edge]
        found = iter(walk(roots, grads, targets, create_graph=not final, retain_graph=True))
        gradients = [next(found) if argument.grad_edge else None for argument in arguments]
        for position in always:
            if gradients[position] is None:
                gradients[position] = absent(arguments[position].ir_type)
        outgoing = [recording.operand(tensor) for tensor in pack(gradients)]
        backward, saved = _backward_of(frame.block, forward, outgoing, may_save_sequences=not final)
    forward, positions = _also_returning(frame.block, forward, saved)
    return Linearization(forward, backward, positions, kinds, [Presence.of(grad) for grad in gradients])


def _backward_of(
    joint: Block, forward: Block, gradients: Sequence[Value], *, may_save_sequences: bool
) -> tuple[Block, list[Value]]:
    """The backward block, and the values of the joint one that it takes before the seeds."""
    seeds = joint.arguments[len(forward.arguments) :]
    keep = _worth_saving(forward.ops, forward.results, may_save_sequences=may_save_sequences)
    keep -= score_matrices(joint.ops, [*forward.results, *gradients]).keys()
    keep |= _stacked_for_backward(joint, forward.arguments, forward.ops)
    saved, ops = _cut(joint, gradients, keep, set(forward.arguments))
    # A size that no saved value's type gives away needs a tensor of its own.
    needed = Block([*saved, *seeds], ops).symbols() & forward.symbol_sources().keys()
    bound = {name for value in saved for name, _ in bindings(value.type, value.type)}
    saved[:0] = [P.shape_carrier(sizes.symbol(name)).raw_value for name in sorted(needed - bound)]
    return _copy(Block([*saved, *seeds], ops, gradients)), saved


def _also_returning(joint: Block, forward: Block, saved: Sequence[Value]) -> tuple[Block, list[int]]:
    """The forward block with the saved values that it does not show yet as further results, and where each one is."""
    visible = {*forward.arguments, *forward.results}
    results = [*forward.results, *[value for value in saved if value not in visible]]
    wanted = {*needed_ops(joint, results, keep_failures=False), *forward.ops}
    positions: dict[Value, int] = {}
    for position, value in enumerate([*forward.arguments, *results]):
        positions.setdefault(value, position)
    ops = [op for op in joint.ops if op in wanted]
    return Block(forward.arguments, ops, results), [positions[value] for value in saved]


def _worth_saving(forward: Sequence[Operation], outputs: Sequence[Value], *, may_save_sequences: bool) -> set[Value]:
    """The forward values that backward should read rather than compute again."""
    in_memory = set(outputs)
    for op in reversed(forward):
        kind = op.definition.kind
        if kind not in (Kind.ELEMENTWISE, Kind.REDUCTION) and (kind is not Kind.VIEW or op.result in in_memory):
            in_memory.update(op.operands)
    keep: set[Value] = set()
    reads: dict[Value, frozenset[Value]] = {}  # the full-size values that computing one again would read
    for op in forward:
        kind = op.definition.kind
        if kind in (Kind.VIEW, Kind.CREATION, Kind.ELEMENTWISE):
            large = [value for value in op.operands if getattr(value.type, "numel", 0) == op.result.tensor_type.numel]
            sources = frozenset().union(*[reads.get(value, {value}) for value in large])
            is_free_to_save = op.result in in_memory
            if kind is not Kind.ELEMENTWISE or not (is_free_to_save or primitive_of(op).is_costly or len(sources) > 1):
                reads[op.result] = sources
                continue
        if may_save_sequences or not any(isinstance(value.type, SequenceType) for value in op.results):
            keep.update(op.results)
    return keep


def _stacked_for_backward(joint: Block, inputs: Sequence[Value], forward: Sequence[Operation]) -> set[Value]:
    """The results of the loops that only repeat forward ones. In the forward block, the compiler merges the two."""
    known = {*inputs, *[value for op in forward for value in op.results]}
    loops = [op for op in joint.ops if op.definition.stacks_for_backward and known.issuperset(op.operands)]
    return {value for op in loops for value in op.results}


def _cut(
    joint: Block, roots: Sequence[Value], keep: set[Value], inputs: set[Value]
) -> tuple[list[Value], list[Operation]]:
    """The saved values that `roots` need, and the operations between those and them."""
    live, ops = set(roots), []
    sources = {name: v for name, v in joint.symbol_sources().items() if v.op and v not in keep}
    for op in reversed(joint.ops):
        if any(value in live and value not in keep for value in op.results):
            ops.append(op)
            live.update(op.operands)
            if sources:
                live.update(sources[name] for name in op.symbols() if name in sources)
    ordered = [*joint.arguments, *[value for op in joint.ops for value in op.results]]
    return [value for value in ordered if value in live and (value in keep or value in inputs)], ops[::-1]


def with_absent_seeds(linearization: Linearization, given: Sequence[bool]) -> tuple[Block, list[Presence]]:
    """The backward block for when only some of the certain seeds are `given`, and the gradients that it returns.

    Backward is linear in the seeds, so whatever only absent ones reach is absent too.
    """
    block, first = linearization.backward, len(linearization.saved)
    if all(given):
        return block, linearization.gradients
    seeds = dict(zip(block.arguments[first:], given, strict=True))
    reached = dict(seeds)
    for op in block.ops:
        if flags := [reached[value] for value in op.operands if value in reached]:
            reached.update((value, any(flags)) for value in op.results if value.type.dtype.is_inexact)
    recording = Recording()
    recording.is_final = recording.trusts_sizes = True
    unreached = [value for value, flag in reached.items() if not flag]
    kept = [value for value in block.arguments if seeds.get(value, True)]
    ops = [op for op in block.ops if not op.results or any(reached.get(value, True) for value in op.results)]
    with recording.active():
        arguments = [recording.frame.argument(value.type) for value in kept]
        zeros = [P.zeros_of(value.type) for value in unreached]
        results = evaluate(Block(kept + unreached, ops, block.results), arguments + zeros)
        rest, kinds, outgoing = iter(zip(block.results, results)), [], []
        for kind in linearization.gradients:
            parts = [next(rest) for _ in range(kind.value)]
            exists = bool(parts) and reached.get(parts[0][0], True)
            kinds.append(kind if exists else Presence.ABSENT)
            outgoing += [tensor.raw_value for _, tensor in parts if exists]
    return pruned(recording.frame.block, outgoing), kinds
