"""Gradients of a program as it stands, under the names of Paddle's `ir_backward`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TypeAlias

from oarlock.autograd import derivatives
from oarlock.core.autodiff.walk import pull_back
from oarlock.core.composite import Composite
from oarlock.core.state import in_static_program
from oarlock.core.tensor import Tensor
from oarlock.pir.cleanups import expansion_of, is_decomposable
from oarlock.pir.containers import ValueDict
from oarlock.static.building import append_backward, gradients
from oarlock.static.closing import closed_copy
from oarlock.static.operation_view import OperationView
from oarlock.static.retaping import taped_results
from oarlock.static.values import value_in

__all__ = ["append_backward", "calc_gradient", "calc_gradient_helper", "grad"]

Values: TypeAlias = Tensor | Sequence[Tensor]
Seeds: TypeAlias = Tensor | Sequence[Tensor | None] | None


def calc_gradient(
    outputs: Values, inputs: Values, grad_outputs: Seeds = None, no_grad_set: Iterable[Tensor] | None = None
) -> list[Tensor | None]:
    """Add the gradient of `outputs` for each input to the program. It is None where they do not depend on it."""
    return gradients(outputs, inputs, grad_outputs, no_grad_set)


def calc_gradient_helper(
    outputs: Values, inputs: Values, grad_outputs: Seeds = None, no_grad_set: Iterable[Tensor] | None = None
) -> ValueDict[list[list[Tensor]]]:
    """`calc_gradient`, as `found[input][0][0]`. An input without a gradient has an empty list."""
    listed, found = derivatives.tensor_list(inputs, "inputs"), ValueDict[list[list[Tensor]]](default_factory=list)
    for tensor, gradient in zip(listed, calc_gradient(outputs, listed, grad_outputs, no_grad_set)):
        if gradient is not None:
            found[tensor] = [[gradient]]
    return found


def grad(
    outputs: Values,
    inputs: Values,
    grad_outputs: Seeds = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool = False,
    no_grad_vars: Values | set[Tensor] | None = None,
) -> list[Tensor | None]:
    """`paddle.grad`. In a program, each result can be differentiated again, and an unused input gets None."""
    if not in_static_program() or not only_inputs:
        options = retain_graph, create_graph, only_inputs, allow_unused, no_grad_vars
        return derivatives.grad(outputs, inputs, grad_outputs, *options)
    blocked = [no_grad_vars] if isinstance(no_grad_vars, Tensor) else no_grad_vars
    return calc_gradient(outputs, inputs, grad_outputs, blocked)


def has_vjp(op: OperationView) -> bool:
    """Whether any operand, or anything that its blocks use, can get a gradient."""
    if op.num_regions():
        return any(value.type.dtype.is_inexact for value in op.ir.results)
    return any(op.get_input_grad_semantics())


def has_decomp_rule(op: OperationView) -> bool:
    return is_decomposable(op.ir)


def has_custom_vjp(op: OperationView) -> bool:
    """Whether it is a composite with a gradient rule of its own, which decomposing it loses."""
    return isinstance(op.ir.definition, Composite) and op.ir.definition.rules.exist


def call_decomp_rule(op: OperationView) -> list[list[Tensor]]:
    """Add a composite's expansion at the insertion point, and give what stands for each result. The operation stays."""
    if not has_decomp_rule(op):
        raise ValueError(f"{op.name()} is a primitive")
    with op.recording.inserting(op.recording.body.point):
        results = expansion_of(op)
    return [[result] for result in results[: op.num_results()]]


def call_vjp(
    fwd_op: OperationView,
    inputs: Sequence[Sequence[Tensor]],
    outputs: Sequence[Sequence[Tensor]],
    out_grads: Sequence[Sequence[Tensor | None]],
    stop_gradients: Sequence[Sequence[bool]],
) -> list[list[Tensor | None]]:
    """Add one operation's gradient at the insertion point. The lists group its operands and results as Paddle does.

    Those that only Paddle's operation has, such as a constant `axis`, may follow them, and get no gradient.
    """
    recording, op, closed = fwd_op.recording, fwd_op.ir, closed_copy(fwd_op.ir, {})
    seeds = [seed for group in out_grads for seed in group]
    wanted = [not stop for group in stop_gradients for stop in group]
    if not has_vjp(fwd_op):
        raise ValueError(f"{fwd_op.name()} has no gradient")
    if len(seeds) < fwd_op.num_results() or len(wanted) < fwd_op.num_operands():
        raise ValueError(f"{fwd_op.name()} has {fwd_op.num_operands()} operands and {fwd_op.num_results()} results")
    given = [value_in(recording, tensor) for group in (*inputs, *outputs) for tensor in group]
    if not set(given) <= {*closed.operands, *op.results}:
        raise ValueError(f"the inputs and outputs must be those of the {fwd_op.name()}")
    count = len(closed.operands) if fwd_op.num_regions() else fwd_op.num_operands()
    wanted = [*wanted[:count], *[False] * len(closed.operands)][: len(closed.operands)]
    seeds = [*seeds[: fwd_op.num_results()], *[None] * len(op.results)][: len(op.results)]
    with recording.inserting(recording.body.point):
        operands = [recording.cell_of(value) for value in closed.operands]
        found = iter(pull_back(lambda tensors: taped_results(op, closed, tensors), operands, wanted, seeds))
    return [[next(found, None) for _ in group] for group in stop_gradients]
