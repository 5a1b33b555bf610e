"""Linear algebra. Functions of matrices take their leading axes as a batch."""

from oarlock.support.missing import module_getattr
from oarlock.tensor import FUNCTIONS as _FUNCTIONS
from oarlock.tensor.factorizations import (
    cholesky,
    eig,
    eigh,
    eigvals,
    eigvalsh,
    householder_product,
    lu,
    lu_unpack,
    ormqr,
    pca_lowrank,
    qr,
    svd,
    svd_lowrank,
    svdvals,
)
from oarlock.tensor.float8_product import fp8_fp8_half_gemm_fused
from oarlock.tensor.keywords import with_extra_keywords as _with_extra_keywords
from oarlock.tensor.manipulation import diagonal
from oarlock.tensor.norms import cond, corrcoef, cov, matrix_norm, norm, vector_norm
from oarlock.tensor.products import cross, matmul, matrix_transpose, multi_dot, vecdot
from oarlock.tensor.solvers import (
    cholesky_inverse,
    cholesky_solve,
    det,
    lstsq,
    lu_solve,
    matrix_exp,
    matrix_power,
    matrix_rank,
    pinv,
    slogdet,
    solve,
    triangular_solve,
)
from oarlock.tensor.solvers import inverse as inv

__all__ = [
    "cholesky",
    "cholesky_inverse",
    "cholesky_solve",
    "cond",
    "corrcoef",
    "cov",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "fp8_fp8_half_gemm_fused",
    "householder_product",
    "inv",
    "lstsq",
    "lu",
    "lu_solve",
    "lu_unpack",
    "matmul",
    "matrix_exp",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "multi_dot",
    "norm",
    "ormqr",
    "pca_lowrank",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "svd",
    "svd_lowrank",
    "svdvals",
    "triangular_solve",
    "vecdot",
    "vector_norm",
]

_reports_its_effects = True

globals().update({name: _FUNCTIONS.get(name) or _with_extra_keywords(globals()[name]) for name in __all__})


__getattr__ = module_getattr(__name__)
