"""Matrix factorizations and solves as primitives, each with its gradient. Leading axes are a batch."""

from __future__ import annotations

import math
from typing import Any, Literal

import numpy as np

from oarlock.amp.policy import without_autocast
from oarlock.core import primitives as P
from oarlock.core.conversion import astype
from oarlock.core.operators import matmul
from oarlock.core.primitive import primitive
from oarlock.core.primitives.rules import broadcast_shape, shared_dtype
from oarlock.core.shapes import expect_equal, size_max
from oarlock.core.tensor import Array, Tensor
from oarlock.ir import Dim, Kind, TensorType, dtypes, sizes
from oarlock.tensor.attribute import real
from oarlock.tensor.elementary import select
from oarlock.tensor.lines import length, with_axis
from oarlock.tensor.matrices import (
    adjoint,
    as_matrices,
    check_matrices,
    corner,
    diagonal_matrices,
    diagonal_part,
    hermitian_part,
    identity,
    identity_like,
    lower_part,
    upper_part,
)

Pair = tuple[Tensor, Tensor]


def _square_type(x: TensorType) -> TensorType:
    check_matrices(x, square=True)
    return x


def _sides(x: TensorType) -> tuple[Dim, Dim, Dim]:
    """The rows, the columns and the fewer of them."""
    check_matrices(x)
    return x.shape[-2], x.shape[-1], sizes.minimum(x.shape[-2], x.shape[-1])


def _each(x: TensorType, *shape: Dim) -> TensorType:
    """The type that has this shape in place of each matrix."""
    return x.with_shape((*x.shape[:-2], *shape))


def _real(x: TensorType) -> TensorType:
    return x.with_dtype(dtypes.real_part_of(x.dtype))


def _solution_type(a: TensorType, b: TensorType) -> TensorType:
    check_matrices(a, square=True)
    check_matrices(b)
    expect_equal(a.shape[-1], b.shape[-2], "the right-hand side must have as many rows as the matrix")
    return TensorType(shared_dtype([a, b]), (*broadcast_shape(a.shape[:-2], b.shape[:-2]), *b.shape[-2:]))


def _right_side_vjp(grad: Tensor, a: Tensor) -> Tensor:
    return linear_solve(adjoint(a), grad)


@primitive(
    Kind.HOST,
    _solution_type,
    {"a": lambda grad, a, out: -matmul(_right_side_vjp(grad, a), adjoint(out)), "b": _right_side_vjp},
    broadcasts=True,
    unbroadcast_axes=2,
    can_fail=True,
)
def linear_solve(a: Array, b: Array) -> Array:
    """`inverse(a) @ b`."""
    if b.ndim == a.ndim - 1:
        b = b[None]  # or NumPy 1 would take it for a batch of vectors
    try:
        return np.linalg.solve(a, b)
    except np.linalg.LinAlgError:
        raise ValueError("the matrix is singular, so it has no inverse") from None


def inverted(x: Tensor) -> Tensor:
    check_matrices(x.ir_type, square=True)
    return linear_solve(x, identity_like(x))


def _over_adjoint(x: Tensor, divisor: Tensor) -> Tensor:
    """`x @ inverse(adjoint(divisor))`."""
    return adjoint(linear_solve(divisor, adjoint(x)))


@without_autocast
def _cofactors_vjp(grad: Tensor, x: Tensor, out: Tensor) -> Tensor:
    inverse, cofactor = adjoint(inverted(x)), P.conjugate(out)
    total = P.reduce_sum(grad * cofactor, axes=(x.ndim - 2, x.ndim - 1))
    return total * inverse - inverse @ P.swap_last(grad) @ cofactor


@primitive(Kind.HOST, _square_type, {"x": _cofactors_vjp})
def cofactors(x: Array) -> Array:
    """The determinant's derivative, found so that it is right for singular matrices too."""
    is_finite = np.isfinite(x).all((-2, -1), keepdims=True)
    u, s, vh = np.linalg.svd(np.where(is_finite, x, 0))
    others = np.where(np.eye(x.shape[-1], dtype=bool), 1, s[..., None, :]).prod(-1)
    phase = (np.linalg.det(u) * np.linalg.det(vh))[..., None, None]
    return np.where(is_finite, phase * ((u * others[..., None, :]) @ vh).conj(), np.nan).astype(x.dtype)


@primitive(
    Kind.HOST, lambda x: _each(_square_type(x)), {"x": lambda grad, x: as_matrices(grad) * P.conjugate(cofactors(x))}
)
def determinant(x: Array) -> Any:
    return np.linalg.det(x)


def _log_determinant_vjp(grad: Pair, x: Tensor, out: Pair) -> Tensor:
    weight = grad[1]
    if x.dtype.is_complex:
        weight = P.make_complex(weight, P.imag(grad[0] * P.conjugate(out[0])))
    return as_matrices(weight) * adjoint(inverted(x))


@primitive(Kind.HOST, lambda x: [_each(_square_type(x)), _real(_each(x))], {"x": _log_determinant_vjp}, result_count=2)
def log_determinant(x: Array) -> tuple[Array, ...]:
    """The determinant's sign and the logarithm of its magnitude."""
    return tuple(np.linalg.slogdet(x))


@without_autocast
def _cholesky_vjp(grad: Tensor, out: Tensor) -> Tensor:
    inner = adjoint(out) @ lower_part(grad)
    inner = lower_part(inner) - diagonal_part(inner) / 2
    return hermitian_part(linear_solve(adjoint(out), _over_adjoint(inner, adjoint(out))))


@primitive(Kind.HOST, _square_type, {"x": _cholesky_vjp}, can_fail=True)
def cholesky_factor(x: Array) -> Array:
    try:
        return np.linalg.cholesky(x)
    except np.linalg.LinAlgError:
        raise ValueError("the matrix is not positive definite, so it has no Cholesky factor") from None


def _qr_type(x: TensorType, *, complete: bool) -> list[TensorType]:
    rows, columns, rank = _sides(x)
    return [_each(x, rows, rows if complete else rank), _each(x, rows if complete else rank, columns)]


@without_autocast
def _tall_qr_vjp(q_grad: Tensor, r_grad: Tensor, q: Tensor, r: Tensor) -> Tensor:
    inner = r @ adjoint(r_grad) - adjoint(q_grad) @ q
    below = lower_part(inner, strict=True)
    return _over_adjoint(q_grad + q @ (below + adjoint(below) + diagonal_part(hermitian_part(inner))), r)


@without_autocast
def _qr_vjp(grad: Pair, x: Tensor, out: Pair, complete: bool) -> Tensor:
    (q_grad, r_grad), (q, r), (rows, columns, rank) = grad, out, _sides(x.ir_type)
    if complete and rows != rank:
        raise NotImplementedError("qr: the complete factorization of a tall matrix is not unique, and has no gradient")
    r_grad = upper_part(r_grad)
    if columns == rank:
        return _tall_qr_vjp(q_grad, r_grad, q, r)
    rest, rest_grad = (P.narrow(matrix, x.ndim - 1, rank, columns - rank) for matrix in (x, r_grad))
    leading = _tall_qr_vjp(q_grad + rest @ adjoint(rest_grad), corner(r_grad, rank, rank), q, corner(r, rank, rank))
    return P.concatenate(leading, q @ rest_grad, axis=x.ndim - 1)


@primitive(Kind.HOST, _qr_type, {"x": _qr_vjp}, result_count=2)
def qr_factors(x: Array, *, complete: bool) -> tuple[Array, ...]:
    return tuple(np.linalg.qr(x, "complete" if complete else "reduced"))


def _reciprocal_or_zero(x: Tensor) -> Tensor:
    return select(x == 0, 0, 1 / select(x == 0, 1, x))


def _inverse_gaps(values: Tensor) -> Tensor:
    """`1 / (values[j] - values[i])` at row i and column j, and zero for equal values."""
    return _reciprocal_or_zero(with_axis(values, -2) - with_axis(values, -1))


def _svd_type(x: TensorType, *, complete: bool) -> list[TensorType]:
    rows, columns, rank = _sides(x)
    return [
        _each(x, rows, rows if complete else rank),
        _real(_each(x, rank)),
        _each(x, columns if complete else rank, columns),
    ]


@without_autocast
def _svd_vjp(grad: tuple[Tensor, ...], x_type: TensorType, out: tuple[Tensor, ...]) -> Tensor:
    (rows, columns, rank), s = _sides(x_type), out[1]
    u, u_grad = (corner(each[0], rows, rank) for each in (out, grad))
    v, v_grad = (adjoint(corner(each[2], rank, columns)) for each in (out, grad))
    left, right = adjoint(u) @ u_grad, adjoint(v) @ v_grad
    inverse = with_axis(_reciprocal_or_zero(s), -2)
    mixing = (left - adjoint(left)) * with_axis(s, -2) + with_axis(s, -1) * (right - adjoint(right))
    inner = (
        mixing * _inverse_gaps(s * s) + diagonal_matrices(grad[1]) + diagonal_part(left - adjoint(left)) * inverse / 2
    )
    return (u @ inner + (u_grad - u @ left) * inverse) @ adjoint(v) + u @ adjoint((v_grad - v @ right) * inverse)


@primitive(Kind.HOST, _svd_type, {"x": _svd_vjp}, result_count=3, can_fail=True)
def singular_factors(x: Array, *, complete: bool) -> tuple[Array, ...]:
    return tuple(np.linalg.svd(x, complete))


@without_autocast
def _hermitian_eigen_vjp(grad: Pair, out: Pair) -> Tensor:
    values, vectors = out
    inner = (adjoint(vectors) @ grad[1]) * _inverse_gaps(values) + diagonal_matrices(grad[0])
    return hermitian_part(vectors @ inner @ adjoint(vectors))


@primitive(
    Kind.HOST,
    lambda x, *, triangle: [_real(_each(_square_type(x), x.shape[-1])), x],
    {"x": _hermitian_eigen_vjp},
    result_count=2,
    can_fail=True,
)
def hermitian_eigen(x: Array, *, triangle: Literal["L", "U"]) -> tuple[Array, ...]:
    return tuple(np.linalg.eigh(x, triangle))


def _eigen_type(x: TensorType) -> list[TensorType]:
    is_wide = dtypes.real_part_of(_square_type(x).dtype) is dtypes.float64
    vectors = x.with_dtype(dtypes.complex128 if is_wide else dtypes.complex64)
    return [_each(vectors, x.shape[-1]), vectors]


@without_autocast
def _eigen_vjp(grad: Pair, x_type: TensorType, out: Pair) -> Tensor:
    values, vectors = out
    inner = adjoint(vectors) @ grad[1]
    inner = inner - adjoint(vectors) @ (vectors @ diagonal_part(real(inner)))  # the vectors keep unit length
    inner = inner * P.conjugate(_inverse_gaps(values)) + diagonal_matrices(grad[0])
    return astype(linear_solve(adjoint(vectors), inner @ adjoint(vectors)), x_type.dtype)


@primitive(Kind.HOST, _eigen_type, {"x": _eigen_vjp}, result_count=2, can_fail=True)
def general_eigen(x: Array) -> tuple[Array, ...]:
    return tuple(part.astype(np.result_type(x.dtype, np.complex64)) for part in np.linalg.eig(x))


@primitive(Kind.HOST, lambda pivots, *, rows: TensorType(dtypes.int64, (*pivots.shape[:-1], rows)), can_fail=True)
def pivoted_rows(pivots: Array, *, rows: int) -> Array:
    """The order of the rows after exchanging each in turn with its pivot row, which counts from 1."""
    if np.any((pivots < 1) | (pivots > rows)):
        raise ValueError(f"a pivot must be a row number from 1 to {rows}")
    steps = pivots.reshape(math.prod(pivots.shape[:-1]), pivots.shape[-1]) - 1
    order, each = np.tile(np.arange(rows), (len(steps), 1)), np.arange(len(steps))
    for row, other in enumerate(steps.T):
        order[each, row], order[each, other] = order[each, other], order[each, row]
    return order.reshape(*pivots.shape[:-1], rows)


def permutation(pivots: Tensor, like: Tensor) -> Tensor:
    """The matrix that undoes the pivoting of the rows of `like`."""
    rows = length(like, -2)
    return astype(with_axis(pivoted_rows(pivots, rows=rows), -2) == P.positions((rows, rows), 0), like.dtype)


def _lu_type(x: TensorType) -> list[TensorType]:
    counts = x.with_dtype(dtypes.int32)
    return [x, _each(counts, _sides(x)[2]), _each(counts)]


@without_autocast
def _lu_vjp(grad: Tensor, out: tuple[Tensor, ...]) -> Tensor:
    """An oblong matrix is treated as the corner of a square one, whose factors continue as the identity."""
    packed, (rows, columns) = out[0], grad.shape[-2:]
    side = size_max(rows, columns)
    widths = [(0, 0)] * (grad.ndim - 2) + [(0, side - rows), (0, side - columns)]
    square, grad, ones = P.pad(packed, widths), P.pad(grad, widths), identity(side, side, grad.dtype)
    lower = lower_part(square, strict=True) + ones
    upper = upper_part(square) + ones - P.pad(identity_like(packed), widths[-2:])
    from_lower = lower_part(adjoint(lower) @ lower_part(grad, strict=True), strict=True)
    from_upper = upper_part(upper_part(grad) @ adjoint(upper))
    pivoted = linear_solve(adjoint(lower), _over_adjoint(from_lower + from_upper, upper))
    return permutation(out[1], packed) @ corner(pivoted, rows, columns)


@primitive(Kind.HOST, _lu_type, {"x": _lu_vjp}, result_count=3, differentiable_results=1)
def lu_factors(x: Array) -> tuple[Array, ...]:
    """Both triangles in one matrix, the pivot rows, and the place of the first zero pivot, all counting from 1."""
    batch, rank = x.shape[:-2], min(x.shape[-2:])
    work = x.reshape(math.prod(batch), *x.shape[-2:]).copy()
    each, pivots, trouble = np.arange(len(work)), np.zeros((len(work), rank), np.int32), np.zeros(len(work), np.int32)
    for k in range(rank):
        row = k + (np.abs(work[:, k:, k].real) + np.abs(work[:, k:, k].imag)).argmax(1)
        work[each, k], work[each, row], pivots[:, k] = work[each, row], work[each, k], row + 1
        pivot = work[:, k, k]
        trouble[(pivot == 0) & (trouble == 0)] = k + 1
        work[:, k + 1 :, k] /= np.where(pivot == 0, 1, pivot)[:, None]
        work[:, k + 1 :, k + 1 :] -= work[:, k + 1 :, k, None] * work[:, None, k, k + 1 :]
    return work.reshape(x.shape), pivots.reshape(*batch, rank), trouble.reshape(batch)


@without_autocast
def _pseudo_inverse_vjp(grad: Tensor, x: Tensor, out: Tensor) -> Tensor:
    grad, back = adjoint(grad), adjoint(out)
    of_rows, of_columns = grad @ (out @ back), (back @ out) @ grad
    return of_rows - x @ (out @ of_rows) + of_columns - (of_columns @ out) @ x - back @ adjoint(grad) @ back


@primitive(Kind.HOST, lambda x, **attrs: _each(x, _sides(x)[1], x.shape[-2]), {"x": _pseudo_inverse_vjp}, can_fail=True)
def pseudo_inverse(x: Array, *, cutoff: float, hermitian: bool) -> Array:
    return np.linalg.pinv(x, cutoff, hermitian)


def _exponential_vjp(grad: Tensor, x: Tensor) -> Tensor:
    """The derivative in a direction is a block of the exponential of a matrix twice the size."""
    rows, columns, side, x = x.ndim - 2, x.ndim - 1, length(x), adjoint(x)
    halves = P.concatenate(x, grad, axis=columns), P.concatenate(P.zeros_of(x.ir_type), x, axis=columns)
    return P.narrow(P.narrow(matrix_exponential(P.concatenate(*halves, axis=rows)), rows, 0, side), columns, side, side)


@primitive(Kind.HOST, _square_type, {"x": _exponential_vjp})
def matrix_exponential(x: Array) -> Array:
    """Halve until the Taylor series converges quickly, then square as often."""
    wide = x.astype(np.result_type(x.dtype, np.float64))
    halvings = np.maximum(np.frexp(np.abs(wide).sum(-1, keepdims=True).max(-2, keepdims=True, initial=0))[1], 0)
    wide, total = wide / 2.0**halvings, np.eye(x.shape[-1])
    for degree in range(18, 0, -1):
        total = np.eye(x.shape[-1]) + wide @ total / degree
    for step in range(halvings.max(initial=0)):
        total = np.where(step < halvings, total @ total, total)
    return total.astype(x.dtype)
