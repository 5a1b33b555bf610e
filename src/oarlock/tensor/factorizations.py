"""Matrix factorizations. Leading axes are a batch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from oarlock.core import primitives as P
from oarlock.core.declaration import declared
from oarlock.core.shapes import expect_at_least, expect_equal, size_min
from oarlock.core.tensor import Tensor
from oarlock.tensor import folds, lapack
from oarlock.tensor.lines import length, with_axis
from oarlock.tensor.matrices import adjoint, check_matrices, corner, identity_like, lower_part, upper_part
from oarlock.tensor.random import randn

__all__ = [
    "cholesky",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "householder_product",
    "lu",
    "lu_unpack",
    "ormqr",
    "pca_lowrank",
    "qr",
    "svd",
    "svd_lowrank",
    "svdvals",
]

_DEFAULT_LOW_RANK = 6


@declared()
def cholesky(x: Tensor, upper: bool = False, name: str | None = None) -> Tensor:
    """The lower triangular `L` with `L @ L.H == x`, for a positive definite `x`; or with `upper`, `L.H`."""
    check_matrices(x.ir_type, square=True)
    return adjoint(lapack.cholesky_factor(adjoint(x))) if upper else lapack.cholesky_factor(x)


def qr(x: Tensor, mode: str = "reduced", name: str | None = None) -> Any:
    """Orthonormal columns and an upper triangle whose product is `x`. Mode "r" gives only the triangle."""
    if mode not in ("reduced", "complete", "r"):
        raise ValueError(f"qr: mode must be 'reduced', 'complete' or 'r', not {mode!r}")
    factors = lapack.qr_factors(x, complete=mode == "complete")
    return factors[1] if mode == "r" else factors


def svd(x: Tensor, full_matrices: bool = False, name: str | None = None) -> tuple[Tensor, Tensor, Tensor]:
    """`U`, the descending singular values `S`, and `VH`, with `U @ diag(S) @ VH == x`."""
    u, s, vh = lapack.singular_factors(x, complete=bool(full_matrices))
    return u, s, vh


def svdvals(x: Tensor, name: str | None = None) -> Tensor:
    """The singular values, descending."""
    return svd(x)[1]


def eigh(x: Tensor, UPLO: str = "L", name: str | None = None) -> tuple[Tensor, Tensor]:
    """The ascending eigenvalues and the eigenvectors, as columns, of a Hermitian matrix given by one triangle."""
    if UPLO not in ("L", "U"):
        raise ValueError(f"UPLO must be 'L' or 'U', not {UPLO!r}")
    values, vectors = lapack.hermitian_eigen(x, triangle=UPLO)
    return values, vectors


def eigvalsh(x: Tensor, UPLO: str = "L", name: str | None = None) -> Tensor:
    """The eigenvalues that `eigh` gives."""
    return eigh(x, UPLO)[0]


def eig(x: Tensor, name: str | None = None) -> tuple[Tensor, Tensor]:
    """The complex eigenvalues and the right eigenvectors, as columns, of a square matrix."""
    values, vectors = lapack.general_eigen(x)
    return values, vectors


def eigvals(x: Tensor, name: str | None = None) -> Tensor:
    """The eigenvalues that `eig` gives."""
    return eig(x)[0]


def lu(x: Tensor, pivot: bool = True, get_infos: bool = False, name: str | None = None) -> tuple[Tensor, ...]:
    """Both LU factors in one matrix and the pivot rows, from 1. `get_infos` adds where the first zero pivot is."""
    if not pivot:
        raise NotImplementedError("lu: pivot=False is not supported")
    return lapack.lu_factors(x)[: 3 if get_infos else 2]


def lu_unpack(
    x: Tensor, y: Tensor, unpack_ludata: bool = True, unpack_pivots: bool = True, name: str | None = None
) -> tuple[Any, Any, Any]:
    """`P`, `L` and `U` from the results of `lu`. Those not asked for are None."""
    check_matrices(x.ir_type)
    rows, columns = x.shape[-2:]
    rank, order = size_min(rows, columns), lapack.permutation(y, x) if unpack_pivots else None
    if not unpack_ludata:
        return order, None, None
    return (
        order,
        corner(lower_part(x, strict=True) + identity_like(x), rows, rank),
        corner(upper_part(x), rank, columns),
    )


def _reflected(reflectors: Tensor, tau: Tensor, target: Tensor, *, inverse: bool) -> Tensor:
    """`Q @ target` or `Q.H @ target`, where `Q` is the product of Householder reflections."""
    check_matrices(reflectors.ir_type)
    expect_equal(reflectors.ndim, tau.ndim + 1, "tau must have one dimension fewer than the reflectors")
    expect_at_least(size_min(*reflectors.shape[-2:]), length(tau), "tau has more elements than there are reflectors")
    vectors = lower_part(reflectors, strict=True) + identity_like(reflectors)
    weights = with_axis(P.conjugate(tau) if inverse else tau, -2)
    for column in range(int(tau.shape[-1]))[:: 1 if inverse else -1]:
        vector, weight = (P.narrow(each, vectors.ndim - 1, column, 1) for each in (vectors, weights))
        target = target - (weight * vector) @ (adjoint(vector) @ target)
    return target.new_cell()


def householder_product(x: Tensor, tau: Tensor, name: str | None = None) -> Tensor:
    """The first columns of the product of the reflections stored below the diagonal of `x`, with scales `tau`."""
    check_matrices(x.ir_type)
    expect_at_least(length(x, -2), length(x), "householder_product: x must not have more columns than rows")
    return _reflected(x, tau, P.broadcast_to(identity_like(x), x.shape), inverse=False)


def ormqr(
    x: Tensor, tau: Tensor, y: Tensor, left: bool = True, transpose: bool = False, name: str | None = None
) -> Tensor:
    """`Q @ y`, or `y @ Q`, for the whole `Q` of `householder_product`. `transpose` takes `Q.H` instead."""
    if left:
        return _reflected(x, tau, y, inverse=transpose)
    return adjoint(_reflected(x, tau, adjoint(y), inverse=not transpose))


def svd_lowrank(
    x: Tensor, q: int | None = None, niter: int = 2, M: Tensor | None = None, name: str | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """`U`, `S` and `V` of about the `q` largest singular values of `x - M`, by randomized subspace iteration."""
    check_matrices(x.ir_type)
    x = x if M is None else x - M
    return sketched_svd(lambda y: x @ y, lambda y: adjoint(x) @ y, x, q, niter)


def sketched_svd(
    times: Callable[[Tensor], Tensor],
    adjoint_times: Callable[[Tensor], Tensor],
    like: Tensor,
    q: int | None,
    niter: int,
) -> tuple[Tensor, Tensor, Tensor]:
    """`svd_lowrank` of a matrix that is known by its products, and has the shape and dtype of `like`."""
    rank = size_min(*like.shape[-2:])
    q = size_min(rank, _DEFAULT_LOW_RANK) if q is None else q
    if not 0 <= q <= rank or niter < 0:
        raise ValueError(f"q must be from 0 to {rank} and niter must not be negative, but they are {q} and {niter}")
    basis = qr(times(randn([like.shape[-1], q], like.dtype)))[0]
    for _ in range(niter):
        basis = qr(times(qr(adjoint_times(basis))[0]))[0]
    u, s, vh = svd(adjoint(adjoint_times(basis)))
    return basis @ u, s, adjoint(vh)


def pca_lowrank(
    x: Tensor, q: int | None = None, center: bool = True, niter: int = 2, name: str | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """`svd_lowrank` of rows from which their mean was taken. The columns of `V` are the principal directions."""
    return svd_lowrank(x, q, niter, folds.mean(x, -2, keepdim=True) if center else None)
