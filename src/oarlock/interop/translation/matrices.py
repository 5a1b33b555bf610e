"""Matrix factorizations, solvers and what is derived from them."""

from __future__ import annotations

from typing import Any

from oarlock import linalg
from oarlock.core.tensor import Tensor
from oarlock.interop.translation.arguments import number
from oarlock.interop.translation.table import rule

rule("legacy:inverse", "Input", "Output")(linalg.inv)
rule("det determinant", "Input")(linalg.det)
rule("slogdeterminant", "Input")(linalg.slogdet)
rule("slogdet_v2", "Input", "Sign LogDet")(linalg.slogdet)
rule("svd", "X | full_matrices", "U S VH")(linalg.svd)
rule("svdvals")(linalg.svdvals)
rule("eig", "X", "Eigenvalues Eigenvectors")(linalg.eig)
rule("eigvals")(linalg.eigvals)
rule("eigh", "X | UPLO", "Eigenvalues Eigenvectors")(linalg.eigh)
rule("eigvalsh", "X | UPLO=uplo", "Eigenvalues")(linalg.eigvalsh)
rule("lu", "X | pivot=pivots", "Out Pivots Infos")(lambda x, pivot=True: linalg.lu(x, pivot, get_infos=True))
rule("lu_unpack", "X Pivots | unpack_ludata unpack_pivots", "Pmat L U")(linalg.lu_unpack)
rule("lu_solve", "B Lu Pivots | trans")(linalg.lu_solve)


@rule("qr", "X | mode", "Q R")
def _qr(x: Tensor, mode: str = "reduced") -> Any:
    return linalg.qr(x, "reduced" if mode == "r" else mode)  # R is the second result in every mode


@rule("lstsq", "X Y rcond | driver", "Solution Residuals Rank SingularValues")
def _least_squares(x: Tensor, y: Tensor, rcond: Any, driver: str | None = None) -> Any:
    return linalg.lstsq(x, y, number(rcond), driver)


@rule("matrix_rank matrix_rank_tol", "X TolTensor/tol | use_default_tol hermitian")
def _rank(x: Tensor, tolerance: Any, use_default_tol: bool = True, hermitian: bool = False) -> Tensor:
    return linalg.matrix_rank(x, None if use_default_tol else tolerance, hermitian)


@rule("matrix_rank_atol_rtol", "X Atol Rtol | hermitian")
def _rank_within(x: Tensor, atol: Tensor, rtol: Tensor | None, hermitian: bool = False) -> Tensor:
    return linalg.matrix_rank(x, None, hermitian, atol, rtol)
