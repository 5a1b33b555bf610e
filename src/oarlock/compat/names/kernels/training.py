"""The operations that no saved model holds: those that store into their operands, and gradients."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import oarlock
from oarlock.core import primitives as P
from oarlock.core.conversion import as_tensor, astype
from oarlock.core.mutation import write
from oarlock.core.state import grad_mode
from oarlock.core.tensor import Tensor
from oarlock.optimizer import rules
from oarlock.pir.building import fetch

__all__ = ["adam_", "adamw_", "assign", "assign_out_", "fetch", "matmul_grad", "momentum_", "sgd_"]

Updated = tuple[Tensor | None, ...]


def assign(x: Tensor) -> Tensor:
    return oarlock.assign(x)


def assign_out_(x: Tensor, output: Tensor) -> Tensor:
    return oarlock.assign(x, output)


def matmul_grad(x: Tensor, y: Tensor, out_grad: Tensor, transpose_x: bool, transpose_y: bool) -> list[Tensor | None]:
    """The gradients of a product's two operands."""
    operands = [x.detach().requires_grad_(), y.detach().requires_grad_()]
    with oarlock.enable_grad():
        return oarlock.grad(oarlock.matmul(*operands, transpose_x, transpose_y), operands, out_grad)


def _update(
    rule: Any,
    param: Tensor,
    master: Tensor | None,
    grad: Tensor,
    rate: Tensor,
    slots: Sequence[Tensor],
    skip: Tensor | None = None,
    **options: object,
) -> None:
    """Apply an optimizer's rule, to the master copy of the parameter if there is one."""
    exact = param if master is None else master
    with grad_mode(False):
        rate = P.reshape(as_tensor(rate, exact.dtype), shape=())
        results = rule(exact, astype(grad, exact.dtype), rate, *slots, **options)
        for cell, result in zip([exact, *slots], results, strict=True):
            write(cell, result if skip is None else P.where(P.reshape(skip, shape=()), cell, result))
        if master is not None:
            write(param, astype(master, param.dtype))


def sgd_(
    param: Tensor, learning_rate: Tensor, grad: Tensor, master_param: Tensor | None, multi_precision: bool = False
) -> Updated:
    _update(rules.sgd, param, master_param if multi_precision else None, grad, learning_rate, [])
    return param, master_param


def momentum_(
    param: Tensor,
    grad: Tensor,
    velocity: Tensor,
    learning_rate: Tensor,
    master_param: Tensor | None,
    mu: float,
    use_nesterov: bool = False,
    regularization_method: str = "",
    regularization_coeff: float = 0.0,
    multi_precision: bool = False,
    rescale_grad: float = 1.0,
) -> Updated:
    if regularization_method not in ("", "l2_decay"):
        raise ValueError(f"regularization_method must be empty or 'l2_decay', not {regularization_method!r}")
    master = master_param if multi_precision else None
    grad = astype(grad, velocity.dtype) * rescale_grad
    if regularization_method:
        grad = grad + regularization_coeff * (param if master is None else master)
    _update(rules.momentum, param, master, grad, learning_rate, [velocity], momentum=mu, use_nesterov=use_nesterov)
    return param, velocity, master_param


def adamw_(
    param: Tensor,
    grad: Tensor,
    learning_rate: Tensor,
    moment1: Tensor,
    moment2: Tensor,
    moment2_max: Tensor | None,
    beta1_pow: Tensor,
    beta2_pow: Tensor,
    master_param: Tensor | None,
    skip_update: Tensor | None,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    lr_ratio: float = 1.0,
    coeff: float = 0.01,
    with_decay: bool = False,
    lazy_mode: bool = False,
    min_row_size_to_use_multithread: int = 1000,
    multi_precision: bool = False,
    use_global_beta_pow: bool = False,
    amsgrad: bool = False,
) -> Updated:
    """`lazy_mode` and the row size concern sparse gradients, which count as dense ones here."""
    if amsgrad and moment2_max is None:
        raise ValueError("amsgrad needs moment2_max")
    powers = [power.clone() if use_global_beta_pow else power for power in (beta1_pow, beta2_pow)]
    slots = [moment1, moment2, *powers, *([moment2_max] if amsgrad and moment2_max is not None else [])]
    options = {"beta1": float(beta1), "beta2": float(beta2), "epsilon": float(epsilon)}
    options["weight_decay"] = coeff if with_decay else 0.0
    master = master_param if multi_precision else None
    _update(rules.adamw, param, master, grad, learning_rate * lr_ratio, slots, skip_update, **options)
    return param, moment1, moment2, moment2_max, beta1_pow, beta2_pow, master_param


def adam_(*arguments: Any) -> Updated:
    """`adamw_` without the three arguments that follow `epsilon`."""
    no_decay = (1.0, 0.0, False) if len(arguments) > 13 else ()
    return adamw_(*(*arguments[:13], *no_decay, *arguments[13:]))
