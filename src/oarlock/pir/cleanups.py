"""Passes that remove work, or take it apart. Each gives the number of its matches."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from oarlock.core import primitives as P
from oarlock.core.builder import attribute_key
from oarlock.core.conversion import astype
from oarlock.core.dispatch import Op
from oarlock.core.evaluate import evaluate
from oarlock.core.state import grad_mode, unrecorded
from oarlock.core.tensor import Array, Tensor, wrap
from oarlock.ir import Kind, Operation, Value
from oarlock.ir.sizes import estimate
from oarlock.pir.rewriting import apply_rewrites, constant_of, may_be_rewritten, producer, replacing
from oarlock.static import boundary
from oarlock.static.edits import bypass_generator, is_only_drawing, substitute
from oarlock.static.groups import structure_of
from oarlock.static.operation_view import IN_PLACE, OperationView
from oarlock.static.program import Program
from oarlock.static.scope import Scope
from oarlock.tensor import scale

_LARGEST_NEW_CONSTANT = 4096
"""Folding does not turn small operands into a larger constant than this."""
_NEVER_FOLDED = (Kind.CONTROL, Kind.SEQUENCE, Kind.HOST)
_NEUTRAL_NUMBERS = {"pd_op.add": 0, "pd_op.subtract": 0, "pd_op.multiply": 1, "pd_op.divide": 1}


def remove_dead_code(program: Program) -> int:
    """Checks stay, and so do inputs, named outputs, writes to variables and persistable values."""
    recording, count = program.recording, 0
    kept = set(program.values_of([cell for cell in recording.marked_persistable.values() if cell.persistable]))
    for op in reversed(recording.body.walk()):
        has_effect = op.can_fail or (op.definition in boundary.ALL and op.definition is not boundary.read_variable)
        if has_effect or not kept.isdisjoint(op.results):
            continue
        if is_only_drawing(recording, op):
            bypass_generator(recording, op)
        if recording.body.is_unused(op):
            recording.retire(op)
            count += recording.is_shown(op)
    return count


def merge_duplicates(program: Program) -> int:
    recording, body = program.recording, program.recording.body
    seen: dict[Hashable, list[Operation]] = defaultdict(list)

    def merge(view: OperationView) -> bool:
        op = view.ir
        if not _only_computes(op) or view.num_regions() or (op.definition.defines_sizes and op.symbols()):
            return False
        # The role keeps a forward operation from leaning on one that `clone(for_test=True)` would drop.
        regions: Hashable = () if op.definition.regions_are_implied else op.regions
        if op.definition.is_group:
            regions = structure_of(op)
        commutes = op.definition in (P.add, P.multiply)
        operands = tuple(sorted(op.operands, key=id)) if commutes else op.operands
        alike = seen[op.definition, operands, attribute_key(op.attrs), regions, recording.roles[op]]
        first = next((other for other in alike if body.dominates(other, body.before(op))), None)
        if first is None:
            alike.append(op)
        else:
            substitute(recording, dict(zip(op.results, first.results)))
        return first is not None

    return apply_rewrites(program, merge)


def _only_computes(op: Operation) -> bool:
    has_effect = op.definition.communicates or (op.definition.kind is Kind.HOST and op.can_fail)
    return isinstance(op.definition, Op) and bool(op.results) and not has_effect


def fold_constants(program: Program, scope: Scope | None = None) -> int:
    """With a scope, variables that the program does not write count as constants, with the data that they have now."""
    recording = program.recording
    written = {recording.identity_of(write.variable) for write in recording.writes()}

    def data_of(value: Value) -> Array | None:
        if constant := value.produced_by(P.constant):
            return None if recording.is_leaf(value) else np.asarray(constant.attrs["value"])
        if value.op is not None and value.op.definition.is_group and not value.op.operands:
            results = _folded(value.op, []) if may_be_rewritten(program.view_of(value.op)) else None
            return None if results is None else results[value.op.results.index(value)]
        read = value.produced_by(boundary.read_variable)
        if read is None or scope is None:
            return None
        variable = read.attrs["variable"]
        if recording.identity_of(variable) in written or id(variable) in recording.shared_cells:
            return None
        with unrecorded():
            return recording.data_of(variable, scope).host_array()

    @replacing()
    def fold(view: OperationView) -> list[Tensor] | None:
        op = view.ir
        arrays = [array for value in op.operands if (array := data_of(value)) is not None]
        results = _folded(op, arrays) if arrays and len(arrays) == len(op.operands) else None
        if results is None:
            return None
        used = [position for position, value in enumerate(op.results) if recording.body.uses(value)]
        return [P.from_array(array) for array in results[: max([view.num_results() - 1, *used]) + 1]]

    return apply_rewrites(program, fold)


def _folded(op: Operation, arrays: list[Array]) -> list[Array] | None:
    """An operation's results, unless they are large or it must wait for a run."""
    parts = op.regions[0].ops if op.definition.is_group else [op]
    if op.symbols() or not all(_only_computes(part) and part.definition.kind not in _NEVER_FOLDED for part in parts):
        return None
    largest = max([_LARGEST_NEW_CONSTANT, *[array.size for array in arrays]])
    if any(estimate(value.tensor_type.numel) > largest for value in op.results):
        return None
    with unrecorded(), grad_mode(False):
        try:
            return [np.array(result.host_array()) for result in _computed(op, list(map(wrap, arrays)))]
        except (ArithmeticError, LookupError, ValueError):
            return None  # it raises when the program runs, if it gets this far


def _computed(op: Operation, operands: Sequence[Tensor]) -> Sequence[Tensor]:
    assert isinstance(op.definition, Op)
    if op.definition is P.constant:
        return [wrap(np.asarray(op.attrs["value"]))]
    if not op.definition.is_group:
        results = op.definition(*operands, **op.attrs)
        return [results] if isinstance(results, Tensor) else results
    (region,) = op.regions
    tensors = dict(zip(region.arguments, operands))
    for member in region.ops:
        tensors.update(zip(member.results, _computed(member, [tensors[value] for value in member.operands])))
    return [tensors[value] for value in region.results]


@replacing("pd_op.reshape", "pd_op.cast", "pd_op.expand", "pd_op.concat", "pd_op.slice", "pd_op.tile", "pd_op.flatten")
def _drop_rearrangement(op: OperationView) -> Tensor | None:
    """These do nothing if their result has the type of their only operand."""
    return op.operand_source(0) if op.num_operands() == 1 and _keeps_type(op, 0) else None


@replacing(*_NEUTRAL_NUMBERS)
def _drop_neutral_arithmetic(op: OperationView) -> Tensor | None:
    name = op.identity.name
    for position in (0, 1) if name in ("pd_op.add", "pd_op.multiply") else (0,):
        other = constant_of(op.operand_source(1 - position))
        if other is not None and (other == _NEUTRAL_NUMBERS[name]).all() and _keeps_type(op, position):
            return op.operand_source(position)
    return None


@replacing("pd_op.scale")
def _drop_neutral_scale(op: OperationView) -> Tensor | None:
    attrs = op.attrs()
    return op.operand_source(0) if (op.num_operands(), attrs["scale"], attrs["bias"]) == (1, 1, 0) else None


@replacing("pd_op.scale")
def _merge_scales(op: OperationView) -> Tensor | None:
    inner = producer(op.operand_source(0), "pd_op.scale")
    if inner is None or op.num_operands() + inner.num_operands() > 2 or not op.result(0).dtype.is_floating_point:
        return None
    (first, first_bias), (second, second_bias) = _line_of(inner), _line_of(op)
    return scale(inner.operand_source(0), first * second, first_bias * second + second_bias)


def _line_of(op: OperationView) -> tuple[float, float]:
    attrs = op.identity.attributes
    return attrs["scale"], attrs["bias"] if attrs["bias_after_scale"] else attrs["bias"] * attrs["scale"]


@replacing("pd_op.cast")
def _merge_casts(op: OperationView) -> Tensor | None:
    """A float that was widened has lost nothing."""
    inner = producer(wide := op.operand_source(0), "pd_op.cast")
    if inner is None:
        return None
    x = inner.operand_source(0)
    is_widened = x.dtype.is_floating_point and wide.dtype.is_floating_point and x.dtype.itemsize < wide.dtype.itemsize
    return astype(x, op.result(0).dtype) if is_widened else None


@replacing("pd_op.dropout")
def _drop_idle_dropout(op: OperationView) -> Tensor | None:
    attrs = op.attrs()
    return op.operand_source(0) if attrs.get("is_test") and attrs["mode"] == "upscale_in_train" else None


@replacing("pd_op.transpose")
def _merge_transposes(op: OperationView) -> Tensor | None:
    x, perm = op.operand_source(0), permutation_of(op)
    inner = producer(x, "pd_op.transpose", is_only_use=False)
    if inner is not None:
        x, perm = inner.operand_source(0), [permutation_of(inner)[axis] for axis in perm]
    if perm == sorted(perm):
        return x
    return None if inner is None else P.transpose(x, perm=tuple(perm))


def permutation_of(transpose: OperationView) -> list[int]:
    perm = transpose.identity.attributes["perm"]
    return [axis % len(perm) for axis in perm]


def _keeps_type(op: OperationView, position: int) -> bool:
    return op.ir.operands[position].type == op.ir.results[0].type


def remove_identities(program: Program) -> int:
    rewrites = _drop_rearrangement, _drop_neutral_arithmetic, _drop_neutral_scale, _drop_idle_dropout
    return apply_rewrites(program, *rewrites, _merge_scales, _merge_casts, _merge_transposes)


def merge_transposes(program: Program) -> int:
    return apply_rewrites(program, _merge_transposes)


def is_decomposable(op: Operation) -> bool:
    """As in Paddle, a constant such as `full` counts as a primitive, and `relu` does not."""
    return op.definition is P.relu or (op.definition.kind is Kind.COMPOSITE and bool(op.operands))


def expansion_of(op: OperationView) -> list[Tensor]:
    """Record what a decomposable operation is made of."""
    operands = [op.recording.cell_of(value) for value in op.ir.operands]
    if op.ir.definition is not P.relu:
        return evaluate(op.ir.regions[0], operands)
    (x,), zero = operands, P.scalar(0, operands[0].dtype)
    return [P.where(P.less_equal(x, zero), zero, x)]


def decompose(program: Program, is_chosen: Callable[[OperationView], bool] = lambda op: True) -> int:
    """Put its primitives in the place of each chosen composite, and of the composites among those."""
    chosen = {op for op in program.recording.body.walk() if is_chosen(program.view_of(op))}
    others = set(program.recording.body.walk()) - chosen

    @replacing()
    def expand(op: OperationView) -> list[Tensor] | None:
        if not is_decomposable(op.ir) or op.ir in others:
            return None
        return expansion_of(op)

    return apply_rewrites(program, expand)


def mark_in_place(program: Program) -> int:
    """Give Paddle's in-place name to each elementwise operation that is the last to need its operand's memory."""
    ops = [op for op in map(program.view_of, program.recording.body.walk()) if op.may_overwrite_operand()]
    marked = [op for op in ops if not op.has_attr(IN_PLACE) and may_be_rewritten(op)]
    for op in marked:
        op.set_bool_attr(IN_PLACE, True)
    return len(marked)
