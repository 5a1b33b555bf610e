"""Products and norms."""

from __future__ import annotations

from oarlock.core import operators
from oarlock.core import primitives as P
from oarlock.core.tensor import Tensor
from oarlock.tensor.reduction import sum

__all__ = ["bmm", "dot", "matmul", "mm"]


def matmul(
    x: Tensor, y: Tensor, transpose_x: bool = False, transpose_y: bool = False, name: str | None = None
) -> Tensor:
    """The matrix product."""
    x = P.swap_last(x) if transpose_x and x.ndim > 1 else x
    return operators.matmul(x, P.swap_last(y) if transpose_y and y.ndim > 1 else y)


def dot(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """The inner product."""
    return sum(x * y, -1)


mm = bmm = matmul
