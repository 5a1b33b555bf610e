"""The linear algebra that the top-level package and Tensor's methods offer. `oarlock.linalg` has all of it."""

from oarlock.tensor import products
from oarlock.tensor.factorizations import (
    cholesky,
    eig,
    eigvals,
    eigvalsh,
    householder_product,
    lu,
    lu_unpack,
    ormqr,
    pca_lowrank,
    qr,
    svd_lowrank,
)
from oarlock.tensor.norms import cdist, cond, corrcoef, cov, dist, norm, pdist, renorm
from oarlock.tensor.products import *  # noqa: F403
from oarlock.tensor.solvers import cholesky_inverse, cholesky_solve, inverse, lstsq, matrix_power, pinv, slogdet, solve
from oarlock.tensor.summation import einsum

__all__ = [
    "cdist",
    "cholesky",
    "cholesky_inverse",
    "cholesky_solve",
    "cond",
    "corrcoef",
    "cov",
    "dist",
    "eig",
    "eigvals",
    "eigvalsh",
    "einsum",
    "householder_product",
    "inverse",
    "lstsq",
    "lu",
    "lu_unpack",
    "matrix_power",
    "norm",
    "ormqr",
    "pca_lowrank",
    "pdist",
    "pinv",
    "qr",
    "renorm",
    "slogdet",
    "solve",
    "svd_lowrank",
]
__all__ += products.__all__
