"""Makes the tape of a program again from its operations, once an edit has outdated the one that recording left."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from oarlock.core import primitives as P
from oarlock.core.autodiff.presence import with_presence
from oarlock.core.autodiff.region_node import RegionNode
from oarlock.core.autodiff.tape import Edge, Gradients, Leaf
from oarlock.core.autodiff.walk import pull_back
from oarlock.core.composite import Composite
from oarlock.core.dispatch import Op
from oarlock.core.tensor import Tensor, wrap
from oarlock.ir import Operation, TensorType, Value
from oarlock.static import boundary
from oarlock.static.body import ProgramBody, outside_values
from oarlock.static.closing import closed_copy


def tape_of(body: ProgramBody, earlier: Mapping[Value, Edge]) -> dict[Value, Edge]:
    """The edge of each value of the outermost block that needs a gradient. The leaves among `earlier` stay leaves."""
    edges = {value: edge for value, edge in earlier.items() if isinstance(edge[0], Leaf)}
    for op in body.root.ops:
        if op.definition is boundary.read_variable:
            edges.pop(op.result, None)
            found = [op.attrs["variable"].grad_edge]
        elif op.definition is boundary.fetch:
            found = [edges.get(op.operands[0])]
        elif any(value in edges for value in outside_values([op])):
            closed = closed_copy(op, {})
            results = taped_results(op, closed, [wrap(value, edges.get(value)) for value in closed.operands])
            found = [result.grad_edge for result in results]
        else:
            continue
        edges.update((value, edge) for value, edge in zip(op.results, found) if edge is not None)
    return edges


def taped_results(op: Operation, closed: Operation, operands: Sequence[Tensor]) -> list[Tensor]:
    """An operation's results, on the tape as computed from these tensors, which hold its closed copy's operands."""
    definition, results = op.definition, [wrap(value) for value in op.results]
    if not isinstance(definition, Op):
        return results
    if op.regions and not (isinstance(definition, Composite) and definition.uses_own_vjp):
        RegionNode(closed, operands, results, [value.type.dtype.is_inexact for value in op.results], _derive)
    elif node := definition.attach_recorded(closed, operands, results):
        node.location = op.location
    return results


def _derive(op: Operation, operands: list[Tensor], grads: Gradients, wanted: Sequence[bool]) -> Gradients:
    """Records the operation again, which puts it on the tape in its own way, and goes back through that."""
    seeds = list(grads)

    def again(inputs: list[Tensor]) -> Sequence[Tensor]:
        assert isinstance(op.definition, Op)
        results = op.definition.replay(op, inputs, {})
        seeds[:] = map(_with_sizes_of, seeds, results)
        return results

    return pull_back(again, operands, wanted, seeds)


def _with_sizes_of(grad: Tensor | None, result: Tensor) -> Tensor | None:
    """Each recording of a loop or a branch gives the sizes that it decides new names."""
    type_ = result.ir_type
    if grad is None or not isinstance(type_, TensorType) or grad.ir_type == type_:
        return grad
    return with_presence(P.reshape(grad, shape=type_.shape), grad.grad_presence)
