"""Linear systems, inverses and other functions of matrices. Leading axes are a batch."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from oarlock.core import operators
from oarlock.core import primitives as P
from oarlock.core.argument_types import FloatLike
from oarlock.core.conversion import as_tensor, astype, promote
from oarlock.core.declaration import declared
from oarlock.core.shapes import choose_equal, expect_equal, size_max, size_min
from oarlock.core.tensor import Tensor
from oarlock.ir import dtypes
from oarlock.tensor import folds, lapack
from oarlock.tensor.factorizations import eigvalsh, lu_unpack, svdvals
from oarlock.tensor.lines import length, with_axis, without_axes
from oarlock.tensor.matrices import adjoint, check_matrices, identity_like, lower_part, upper_part

__all__ = [
    "cholesky_inverse",
    "cholesky_solve",
    "det",
    "inverse",
    "lstsq",
    "lu_solve",
    "matrix_exp",
    "matrix_power",
    "matrix_rank",
    "pinv",
    "slogdet",
    "solve",
    "triangular_solve",
]


def _solved(a: Tensor, b: Tensor) -> Tensor:
    return lapack.linear_solve(*promote(a, b))


@declared()
def inverse(x: Tensor, name: str | None = None) -> Tensor:
    """The inverse. A singular matrix raises ValueError."""
    return lapack.inverted(x)


def _holds_vectors(x: Tensor, y: Tensor) -> bool:
    looks_so = length(y) == length(x) != length(y, -2)
    problem = "whether `y` holds vectors or matrices depends on a size"
    return choose_equal(y.shape, x.shape[:-1], "solve", assumed=looks_so, problem=problem)


@declared()
def solve(x: Tensor, y: Tensor, left: bool = True, name: str | None = None) -> Tensor:
    """The solution of `x @ out == y`, or if not `left` of `out @ x == y`. `y` may hold vectors."""
    check_matrices(x.ir_type, square=True)
    if y.ndim == 1 or (left and _holds_vectors(x, y)):
        solution = _solved(x if left else P.swap_last(x), with_axis(y, -1))
        return without_axes(solution, [solution.ndim - 1])
    return _solved(x, y) if left else P.swap_last(_solved(P.swap_last(x), P.swap_last(y)))


@declared()
def triangular_solve(
    x: Tensor,
    y: Tensor,
    upper: bool = True,
    transpose: bool = False,
    unitriangular: bool = False,
    name: str | None = None,
) -> Tensor:
    """The solution of `x @ out == y`, reading one triangle of `x`. `unitriangular` takes its diagonal as ones."""
    check_matrices(x.ir_type, square=True)
    triangle = (upper_part if upper else lower_part)(x, strict=unitriangular)
    if unitriangular:
        triangle = triangle + identity_like(x)
    return _solved(P.swap_last(triangle) if transpose else triangle, y)


@declared()
def cholesky_solve(x: Tensor, y: Tensor, upper: bool = False, name: str | None = None) -> Tensor:
    """The solution of `A @ out == x`, where `y` is the Cholesky factor of `A`."""
    check_matrices(y.ir_type, square=True)
    lower = lower_part(adjoint(y) if upper else y)
    return _solved(adjoint(lower), _solved(lower, x))


def cholesky_inverse(x: Tensor, upper: bool = False, name: str | None = None) -> Tensor:
    """The inverse of the matrix whose Cholesky factor is `x`."""
    check_matrices(x.ir_type, square=True)
    return cholesky_solve(identity_like(x), x, upper)


def lu_solve(b: Tensor, lu: Tensor, pivots: Tensor, trans: str = "N", name: str | None = None) -> Tensor:
    """The solution of `A @ out == b`, given `lu(A)`. `trans` "T" or "C" solves with `A.T` or `A.H` instead."""
    if trans not in ("N", "T", "C"):
        raise ValueError(f"lu_solve: trans must be 'N', 'T' or 'C', not {trans!r}")
    order, lower, upper = lu_unpack(lu, pivots)
    if trans == "N":
        return _solved(upper, _solved(lower, P.swap_last(order) @ b))
    turned: Callable[[Tensor], Tensor] = adjoint if trans == "C" else P.swap_last
    solution: Tensor = order @ _solved(turned(lower), _solved(turned(upper), b))
    return solution


def det(x: Tensor, name: str | None = None) -> Tensor:
    """The determinant."""
    return lapack.determinant(x)


@declared()
def slogdet(x: Tensor, name: str | None = None) -> Tensor:
    """The determinant's sign and the logarithm of its magnitude, stacked along a new first axis."""
    return P.concatenate(*[with_axis(astype(part, x.dtype), 0) for part in lapack.log_determinant(x)], axis=0)


def pinv(x: Tensor, rcond: float = 1e-15, hermitian: bool = False, name: str | None = None) -> Tensor:
    """The pseudo-inverse. Singular values up to `rcond` times the largest count as zero."""
    return lapack.pseudo_inverse(x, cutoff=float(rcond), hermitian=bool(hermitian))


def _rounding_level(x: Tensor) -> Any:
    check_matrices(x.ir_type)
    return float(np.finfo(x.dtype.numpy).eps) * size_max(*x.shape[-2:])


def matrix_rank(
    x: Tensor,
    tol: FloatLike | None = None,
    hermitian: bool = False,
    atol: FloatLike | None = None,
    rtol: FloatLike | None = None,
    name: str | None = None,
) -> Tensor:
    """How many singular values exceed both `atol` (or `tol`) and `rtol` times the largest."""
    if tol is not None and (atol is not None or rtol is not None):
        raise ValueError("matrix_rank: give either tol, or atol and rtol")
    values = P.absolute(eigvalsh(x)) if hermitian else svdvals(x)
    absolute = as_tensor(next(item for item in (tol, atol, 0) if item is not None), values.dtype)
    if rtol is None:
        rtol = astype(absolute <= 0, values.dtype) * _rounding_level(x) if tol is None else 0
    relative = with_axis(as_tensor(rtol, values.dtype), -1) * P.reduce_max(values, axes=(values.ndim - 1,))
    return folds.sum((values > with_axis(absolute, -1)) & (values > relative), -1)


def _is_wide(x: Tensor) -> bool:
    rows, columns = x.shape[-2:]
    problem = "there are only residuals for more rows than columns"
    return choose_equal([size_min(rows, columns)], [rows], "lstsq", assumed=False, problem=problem)


def lstsq(
    x: Tensor, y: Tensor, rcond: float | None = None, driver: str | None = None, name: str | None = None
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The shortest least-squares solution of `x @ out == y`, its squared residuals, the rank and the singular values.

    As with LAPACK's driver of that name, "gelsy" leaves the residuals empty, "gels" the rank, and both the last.
    """
    if (driver := driver or "gelsy") not in ("gels", "gelsy", "gelsd", "gelss"):
        raise ValueError(f"lstsq: driver must be 'gels', 'gelsy', 'gelsd' or 'gelss', not {driver!r}")
    expect_equal(x.ndim, y.ndim, f"lstsq: a {x.ir_type} and a {y.ir_type} must have as many dimensions")
    rcond = float(_rounding_level(x)) if rcond is None else rcond
    solution, nothing = pinv(x, rcond) @ y, P.filled((0,), 0, dtypes.real_part_of(x.dtype))
    has_residuals = driver != "gelsy" and not _is_wide(x)
    residuals = folds.sum(operators.absolute(x @ solution - y) ** 2, -2) if has_residuals else nothing
    rank = astype(nothing, dtypes.int64) if driver == "gels" else astype(matrix_rank(x, rtol=rcond), dtypes.int32)
    return solution, residuals, rank, svdvals(x) if driver in ("gelsd", "gelss") else nothing.new_cell()


@declared()
def matrix_power(x: Tensor, n: int, name: str | None = None) -> Tensor:
    """The product of `n` copies of a square matrix, or of its inverse if `n` is negative."""
    check_matrices(x.ir_type.with_dtype(dtypes.float32), square=True)
    n = operator.index(n)
    if n < 0:
        return matrix_power(inverse(x), -n)
    if n < 2:
        return x.new_cell() if n else P.broadcast_to(identity_like(x), x.shape)
    even = matrix_power(x @ x, n // 2)
    return even @ x if n % 2 else even


def matrix_exp(x: Tensor, name: str | None = None) -> Tensor:
    """The matrix exponential."""
    return lapack.matrix_exponential(x) if x.ndim else P.exp(x)
