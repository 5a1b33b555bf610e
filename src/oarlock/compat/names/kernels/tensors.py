"""Kernels on tensors, as `paddle._C_ops` has them."""

from __future__ import annotations

import oarlock
from oarlock.core.tensor import Tensor
from oarlock.nn import functional

__all__ = ["argsort", "cross_entropy_with_softmax", "matmul_grad"]


def argsort(x: Tensor, axis: int, descending: bool, stable: bool = False) -> tuple[Tensor, Tensor]:
    """The sorted elements, and where they were."""
    order = oarlock.argsort(x, axis, descending, stable)
    return oarlock.take_along_axis(x, order, axis), order


def cross_entropy_with_softmax(
    input: Tensor,
    label: Tensor,
    soft_label: bool,
    use_softmax: bool,
    numeric_stable_mode: bool,
    ignore_index: int,
    axis: int,
) -> tuple[Tensor, Tensor]:
    """The probabilities, and each sample's loss."""
    logits = input if use_softmax else input.log()
    loss, probabilities = functional.softmax_with_cross_entropy(
        logits, label, soft_label, ignore_index, numeric_stable_mode, True, axis
    )
    return probabilities, loss


def matmul_grad(x: Tensor, y: Tensor, out_grad: Tensor, transpose_x: bool, transpose_y: bool) -> list[Tensor | None]:
    """The gradients of a product's two operands."""
    operands = [x.detach().requires_grad_(), y.detach().requires_grad_()]
    with oarlock.enable_grad():
        return oarlock.grad(oarlock.matmul(*operands, transpose_x, transpose_y), operands, out_grad)
