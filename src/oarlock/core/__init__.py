"""Tensors, the dispatcher, primitives and autodiff. Everything here is internal."""

from oarlock.core import eager_kernels, intrinsics, operators, primitives
from oarlock.core.autodiff import gradients

__all__ = ["gradients", "operators"]

_reports_its_effects = True

intrinsics.primitives = primitives
intrinsics.compiled_runner = eager_kernels.compiled_runner
intrinsics.flattened = eager_kernels.flattened
