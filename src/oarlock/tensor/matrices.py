"""Helpers that treat a tensor as a batch of matrices in its last two axes."""

from __future__ import annotations

from oarlock.core import primitives as P
from oarlock.core.conversion import astype
from oarlock.core.shapes import expect_equal, size_min
from oarlock.core.tensor import Tensor
from oarlock.ir import Dim, DType, TensorType
from oarlock.tensor.elementary import select
from oarlock.tensor.lines import length, with_axis


def check_matrices(x: TensorType, *, square: bool = False) -> None:
    """Raise unless it holds matrices that LAPACK takes."""
    if not x.dtype.is_inexact or x.dtype.is_half:
        raise TypeError(f"{x.dtype.label} is not supported; use float32, float64 or a complex dtype")
    if x.ndim < 2:
        raise ValueError(f"expected at least 2 dimensions, not shape {list(x.shape)}")
    if square:
        expect_equal(x.shape[-2], x.shape[-1], f"expected square matrices, not shape {list(x.shape)}")


def adjoint(x: Tensor) -> Tensor:
    """The conjugate transpose."""
    return P.swap_last(P.conjugate(x))


def hermitian_part(x: Tensor) -> Tensor:
    return (x + adjoint(x)) / 2


def diagonal_offsets(rows: Dim, columns: Dim) -> Tensor:
    """How far above the diagonal each element lies."""
    return P.positions((rows, columns), 1) - P.positions((rows, columns), 0)


def identity(rows: Dim, columns: Dim, dtype: DType) -> Tensor:
    return astype(diagonal_offsets(rows, columns) == 0, dtype)


def identity_like(x: Tensor) -> Tensor:
    return identity(length(x, -2), length(x), x.dtype)


def upper_part(x: Tensor, *, strict: bool = False) -> Tensor:
    return select(diagonal_offsets(length(x, -2), length(x)) >= int(strict), x, 0)


def lower_part(x: Tensor, *, strict: bool = False) -> Tensor:
    return select(diagonal_offsets(length(x, -2), length(x)) <= -int(strict), x, 0)


def diagonal_part(x: Tensor) -> Tensor:
    return select(diagonal_offsets(length(x, -2), length(x)) == 0, x, 0)


def diagonal_matrices(values: Tensor) -> Tensor:
    return select(diagonal_offsets(length(values), length(values)) == 0, with_axis(values, -2), 0)


def diagonal_of(x: Tensor) -> Tensor:
    *batch, rows, columns = x.ir_type.shape
    lines = P.reshape(x, shape=(*batch, rows * columns))
    return P.gather(lines, P.iota(size=size_min(rows, columns)) * P.size_value(size=columns + 1), axis=len(batch))


def corner(x: Tensor, rows: Dim, columns: Dim) -> Tensor:
    """The top left block."""
    return P.narrow(P.narrow(x, x.ndim - 2, 0, rows), x.ndim - 1, 0, columns)


def as_matrices(x: Tensor) -> Tensor:
    """Each element as a 1 x 1 matrix, to scale a batch of matrices."""
    return P.reshape(x, shape=(*x.ir_type.shape, 1, 1))
