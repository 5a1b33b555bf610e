"""Gradients of any order, the switches that turn the tape off, and gradients written by hand."""

from oarlock.autograd.derivatives import backward, grad
from oarlock.autograd.matrices import hessian, jacobian
from oarlock.autograd.modes import enable_grad, is_grad_enabled, no_grad, set_grad_enabled
from oarlock.autograd.py_layer import PyLayer, PyLayerContext
from oarlock.autograd.saved_tensors import saved_tensors_hooks
from oarlock.support.missing import module_getattr

_reports_its_effects = True

Function = PyLayer

__all__ = [
    "Function",
    "PyLayer",
    "PyLayerContext",
    "backward",
    "enable_grad",
    "grad",
    "hessian",
    "is_grad_enabled",
    "jacobian",
    "no_grad",
    "saved_tensors_hooks",
    "set_grad_enabled",
]


__getattr__ = module_getattr(__name__)
