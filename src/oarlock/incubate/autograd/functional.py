"""Products with a function's Jacobian, and the matrices themselves. All can be differentiated again."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from oarlock.autograd import matrices
from oarlock.autograd.derivatives import tensor_list
from oarlock.autograd.matrices import as_rows, gradient_or_zeros
from oarlock.core import primitives as P
from oarlock.core.autodiff.tape import Relay
from oarlock.core.notices import call_user
from oarlock.core.settings import settings
from oarlock.core.state import grad_mode
from oarlock.core.tensor import Tensor

Function = Callable[..., Any]
Tensors = Tensor | Sequence[Tensor]


def _independent(x: Tensor) -> Tensor:
    """The same value with a gradient of its own, even if another argument is the same tensor or follows from it."""
    copy = x.new_cell()
    if copy.grad_edge is None:
        copy.stop_gradient = False
    else:
        copy.grad_edge = Relay([copy.grad_edge]), 0
    return copy


def _applied(func: Function, xs: Tensors) -> tuple[Any, list[Tensor], list[Tensor]]:
    """What the function returns, the same as a list, and the inputs that it was given."""
    inputs = [_independent(x) for x in tensor_list(xs, "xs")]
    with grad_mode(True):
        ys = call_user(func, *inputs)
    return ys, tensor_list(ys, "the function's result"), inputs


def _shaped_like(example: object, tensors: Tensors) -> Any:
    return tensors[0] if isinstance(example, Tensor) else tuple(tensors)


def _vectors(v: Tensors | None) -> list[Tensor | None] | None:
    return None if v is None else tensor_list(v, "v", allows_none=True)


def vjp(func: Function, xs: Tensor | Sequence[Tensor], v: Tensors | None = None) -> tuple[Any, Any]:
    """`func(*xs)`, and `v` times its Jacobian. `v` is shaped like the result, and is by default ones."""
    ys, outputs, inputs = _applied(func, xs)
    return ys, _shaped_like(xs, gradient_or_zeros(outputs, inputs, _vectors(v)))


def jvp(func: Function, xs: Tensor | Sequence[Tensor], v: Tensors | None = None) -> tuple[Any, Any]:
    """`func(*xs)`, and its Jacobian times `v`. `v` is shaped like `xs`, and is by default ones."""
    ys, outputs, inputs = _applied(func, xs)
    return ys, _shaped_like(ys, forward_grad(outputs, inputs, v))


def forward_grad(outputs: Tensors, inputs: Tensors, grad_inputs: Tensors | None = None) -> Tensors:
    """How `outputs` change as `inputs` move along `grad_inputs`, which are by default ones."""
    ys = tensor_list(outputs, "outputs")
    seeds = [_independent(P.zeros_of(y.ir_type)) for y in ys]
    pulled = gradient_or_zeros(ys, tensor_list(inputs, "inputs"), seeds)  # linear in the seeds, so its VJP is the JVP
    found = gradient_or_zeros(pulled, seeds, _vectors(grad_inputs))
    return found[0] if isinstance(outputs, Tensor) else found


def grad(outputs: Tensors, inputs: Tensors, grad_outputs: Tensors | None = None) -> Any:
    """The gradient of `outputs` for `inputs`, with zeros where there is none."""
    found = gradient_or_zeros(tensor_list(outputs, "outputs"), tensor_list(inputs, "inputs"), _vectors(grad_outputs))
    return found[0] if isinstance(inputs, Tensor) else found


class Jacobian(matrices.Jacobian):
    """The derivative of every element of `func(*xs)` by every element of `xs`, as one lazy matrix or a batch."""

    def __init__(self, func: Function, xs: Tensor | Sequence[Tensor], is_batched: bool = False) -> None:
        _, outputs, inputs = _applied(func, xs)
        super().__init__(outputs, inputs, is_batched)


class Hessian(matrices.Hessian):
    """The second derivatives of a function with one number as its result, or one for each item of a batch."""

    def __init__(self, func: Function, xs: Tensor | Sequence[Tensor], is_batched: bool = False) -> None:
        _, outputs, inputs = _applied(func, xs)
        if (count := as_rows(outputs, is_batched).shape[-1]) != 1:
            raise ValueError(f"a Hessian is of one number for each item of the batch, but the function gives {count}")
        super().__init__(gradient_or_zeros(outputs, inputs), inputs, is_batched)


def enable_prim() -> None:
    """Record composite operations as their primitives."""
    settings.change(decompose_forward=True, decompose_backward=True)


def disable_prim() -> None:
    """Keep composite operations whole until they are compiled."""
    settings.change(decompose_forward=False, decompose_backward=False)


def prim_enabled() -> bool:
    """Whether `enable_prim` is in force."""
    return bool(settings.decompose_forward and settings.decompose_backward)
