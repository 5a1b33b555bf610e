"""Moves work out of scans: what no iteration changes goes before the loop, and sums of products go after it.

A weight's gradient `total += transpose(x[t]) @ g[t]` becomes one long product of the stacked `x` and `g`. The sum's
order changes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from oarlock.compiler.passes.dead_code import remove_dead_code
from oarlock.compiler.passes.simplify import simplify
from oarlock.core import primitives as P
from oarlock.core.control.scan_op import grouped, invariants_of, scan_loop
from oarlock.ir import Block, Kind, OpenBlock, Operation, Rewriter, RuleSet, Value

_hoisting, _summing = RuleSet(), RuleSet()
Later = Callable[[], Value]
"""Emits a value once the loop's results exist."""


def shorten_scans(block: Block) -> Block:
    if not any(op.definition is scan_loop for op in block.walk()):
        return block
    return remove_dead_code(simplify(_summing(_hoisting(block))))


def _emit_scan(op: Operation, operands: Sequence[Value], body: Block, rewriter: Rewriter) -> Sequence[Value]:
    """Like `op`, and not offered to the rules again."""
    types = scan_loop.result_types([value.type for value in operands], op.attrs, [body])
    rewriter.block.ops.append(Operation(scan_loop, operands, op.attrs, types, [body], op.location))
    return rewriter.block.ops[-1].results


@_hoisting.rewrite(scan_loop)
def hoist_invariants(op: Operation, rewriter: Rewriter) -> Sequence[Value]:
    """What follows from constants alone stays too, as kernels take it as literals."""
    (source,), operands = op.regions, list(op.operands)
    invariants, body = invariants_of(source, op.attrs), OpenBlock()
    inside = {value: body.add_argument(value.type) for value in source.arguments}
    outside = dict(zip(source.arguments, operands))
    constants: set[Value] = set()
    for inner in source.ops:
        if not invariants.issuperset((*inner.operands, *inner.results)) or inner.definition.communicates:
            body.add_copy(inner, inside)
            continue
        rewriter.block.add_copy(inner, outside)
        if constants.issuperset(inner.operands) and not inner.can_fail:
            constants.update(inner.results)
            body.add_copy(inner, inside)
        else:
            inside.update((value, body.add_argument(value.type)) for value in inner.results)
            operands += [outside[value] for value in inner.results]
    return _emit_scan(op, operands, body.closed(inside[value] for value in source.results), rewriter)


@_summing.rewrite(scan_loop)
def sum_after_loop(op: Operation, rewriter: Rewriter) -> Sequence[Value]:
    (body,), count = op.regions, op.attrs["carries"]
    uses, stacks, updates = body.uses(), _Stacks(op, rewriter), list(body.results[:count])
    sums: dict[int, Later] = {}
    for number, (total, update) in enumerate(zip(body.arguments, updates)):
        addition = update.produced_by(P.add)
        if addition is not None and uses[total] == [addition] and uses[update] == [None]:
            (term,) = [value for value in addition.operands if value is not total]
            if term.type == total.type and (later := stacks.sum_of(term)):
                sums[number], updates[number] = later, total
    stacked = [stacks.of(value) for value in body.results[count:]]
    finals = stacks.emit_loop(updates)
    for number, later in sums.items():
        finals[number] = rewriter.emit(P.add, op.operands[number], later())
    return [*finals, *[later() for later in stacked]]


class _Stacks:
    """Collects the values that a scan must stack, each once."""

    def __init__(self, op: Operation, rewriter: Rewriter) -> None:
        self.op, self.rewriter, self.wanted = op, rewriter, dict[Value, None]()
        self.known = dict(zip(grouped(op.regions[0].arguments, op.attrs).sliced, grouped(op.operands, op.attrs).sliced))

    def emit_loop(self, updates: Sequence[Value]) -> list[Value]:
        """The last carries."""
        (body,) = self.op.regions
        region = Block(body.arguments, body.ops, [*updates, *self.wanted])
        results = _emit_scan(self.op, self.op.operands, region, self.rewriter)
        self.known.update(zip(self.wanted, results[len(updates) :]))
        return list(results[: len(updates)])

    def of(self, value: Value) -> Later:
        """A value's stack. That of a slice, or of a transposed value, costs nothing more."""
        if turn := value.produced_by(P.transpose):
            inner, perm = self.of(turn.operands[0]), (0, *[axis + 1 for axis in turn.attrs["perm"]])
            return lambda: self.rewriter.emit(P.transpose, inner(), perm=perm)
        if value not in self.known:
            self.wanted[value] = None
        return lambda: self.known[value]

    def sum_of(self, term: Value) -> Later | None:
        """A value's sum over all iterations, if it is made of products and sums that can take in the loop's axis."""
        op, emit, shape = term.op, self.rewriter.emit, term.tensor_type.shape
        if op is None:
            return None
        if op.definition is P.matmul:
            return self._product(*op.operands) if len(shape) == 2 else None
        if op.definition is P.reduce_sum:
            stack, axes = self.of(op.operands[0]), (0, *[axis + 1 for axis in op.attrs["axes"]])
            return lambda: emit(P.reshape, emit(P.reduce_sum, stack(), axes=axes), shape=shape)
        is_rearrangement = op.definition.kind is Kind.VIEW and op.definition.distributes_over_sums
        if op.definition is not P.add and not is_rearrangement:
            return None
        parts = [later for operand in op.operands if (later := self.sum_of(operand))]
        if len(parts) < len(op.operands):
            return None
        return lambda: emit(op.definition, *[later() for later in parts], **op.attrs)

    def _product(self, x: Value, y: Value) -> Later:
        emit, left, right = self.rewriter.emit, self.of(x), self.of(y)
        (rows, depth), columns = x.tensor_type.shape, y.tensor_type.shape[1]
        whole = self.op.attrs["length"] * depth

        def product() -> Value:
            long_left = emit(P.reshape, emit(P.transpose, left(), perm=(1, 0, 2)), shape=(rows, whole))
            return emit(P.matmul, long_left, emit(P.reshape, right(), shape=(whole, columns)))

        return product
