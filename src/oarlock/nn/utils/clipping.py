"""Clipping the gradients that parameters hold."""

from __future__ import annotations

from collections.abc import Iterable

from oarlock.core import primitives as P
from oarlock.core.autodiff.gradients import gradient_of
from oarlock.core.conversion import as_tensor, astype, widened
from oarlock.core.mutation import store
from oarlock.core.state import grad_mode
from oarlock.core.tensor import Tensor
from oarlock.nn.functional.norm import vector_norm


def _gradients(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    found = map(gradient_of, [parameters] if isinstance(parameters, Tensor) else parameters)
    return [grad for grad in found if grad is not None]


def _norm(x: Tensor, p: float) -> Tensor:
    return P.reshape(vector_norm(widened(x), p, tuple(range(x.ndim))), shape=())


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor], max_norm: float, norm_type: float = 2.0, error_if_nonfinite: bool = False
) -> Tensor:
    """Scale the gradients down so that their joint norm is at most `max_norm`. Returns the norm that they had."""
    grads, p = _gradients(parameters), float(norm_type)
    if not grads:
        return as_tensor(0.0)
    with grad_mode(False):
        total = _norm(as_tensor([_norm(grad, p) for grad in grads]), p)
        if error_if_nonfinite:
            finite = total - total == 0
            P.require(finite, finite, error="RuntimeError", problem="the gradients' norm is not finite")
        factor = P.minimum(max_norm / (total + 1e-6), P.scalar(1, total.dtype))
        for grad in grads:
            store(grad, grad * astype(factor, grad.dtype))
    return total


def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float) -> None:
    """Limit every element of the gradients to between `-clip_value` and `clip_value`."""
    if float(clip_value) < 0:
        raise ValueError(f"clip_value must not be negative, but is {clip_value}")
    with grad_mode(False):
        for grad in _gradients(parameters):
            limit = P.scalar(float(clip_value), grad.dtype)
            store(grad, P.minimum(P.maximum(grad, -limit), limit))
