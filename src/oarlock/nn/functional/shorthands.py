"""Masks and sums spelled with primitives, without the public functions' promotion and argument checks."""

from __future__ import annotations

from oarlock.core import primitives as P
from oarlock.core.tensor import Tensor


def kept(condition: Tensor, x: Tensor, otherwise: float = 0) -> Tensor:
    """`x` where the condition holds, and a number elsewhere."""
    return P.where(condition, x, P.scalar(otherwise, x.dtype))


def total(x: Tensor) -> Tensor:
    """The sum of all elements, 0-d."""
    return P.reshape(P.reduce_sum(x, axes=tuple(range(x.ndim))), shape=())


def sum_last(x: Tensor) -> Tensor:
    """The sum over the last axis, which is dropped."""
    return P.reshape(P.reduce_sum(x, axes=(x.ndim - 1,)), shape=tuple(x.shape[:-1]))
