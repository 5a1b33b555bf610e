"""Derivatives of functions, rather than of tensors that were already computed."""

from oarlock.incubate.autograd.functional import (
    Hessian,
    Jacobian,
    disable_prim,
    enable_prim,
    forward_grad,
    grad,
    jvp,
    prim_enabled,
    vjp,
)
from oarlock.support.missing import module_getattr

__all__ = ["Hessian", "Jacobian", "disable_prim", "enable_prim", "forward_grad", "grad", "jvp", "prim_enabled", "vjp"]


__getattr__ = module_getattr(__name__)
