"""Norms, distances and covariances."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from oarlock.core import operators
from oarlock.core import primitives as P
from oarlock.core.argument_types import Ints
from oarlock.core.conversion import as_tensor, astype, inexact, widened
from oarlock.core.declaration import declared
from oarlock.core.shapes import at_least, choose_equal, expect_equal, normalize_axis
from oarlock.core.tensor import Tensor
from oarlock.core.views import without_gradient
from oarlock.ir import DTypeLike, dtypes
from oarlock.tensor import folds
from oarlock.tensor.arguments import distinct_axes, expect_same_shape, integers
from oarlock.tensor.arithmetic import clip
from oarlock.tensor.attribute import real
from oarlock.tensor.diagonals import triu_indices
from oarlock.tensor.elementary import checked, select
from oarlock.tensor.factorizations import svdvals
from oarlock.tensor.keywords import delivered
from oarlock.tensor.lines import length, with_axis, without_axes, zeros_with_gradient
from oarlock.tensor.matrices import adjoint, check_matrices, diagonal_of
from oarlock.tensor.solvers import inverse

__all__ = ["cdist", "cond", "corrcoef", "cov", "dist", "matrix_norm", "norm", "pdist", "renorm", "vector_norm"]

_PRODUCT_FROM = 25
"""With more points than this, `cdist` may expand the square into a matrix product."""


def _power(x: Tensor, exponent: float) -> Tensor:
    """`x ** exponent` for `x >= 0`, with a slope of zero at zero where the true one is infinite."""
    if not 0 < exponent < 1:
        return x**exponent
    return select(x == 0, 0, select(x == 0, 1, x) ** exponent)


def _extreme_size(sizes: Tensor, extreme: Callable[..., Tensor], axis: Ints | None, keepdim: bool) -> Tensor:
    """As in Paddle, each element that ties gets the norm's whole gradient, where `max` would share it."""
    fixed = without_gradient(sizes)
    ties = (fixed == extreme(fixed, axis, True)) & (fixed < math.inf)
    changes = P.where(ties, sizes - fixed, P.scalar(0, sizes.dtype))
    return extreme(fixed, axis, keepdim) + folds.sum(changes, axis, None, keepdim)


def vector_norm(
    x: Tensor,
    p: float = 2.0,
    axis: Ints | None = None,
    keepdim: bool = False,
    name: str | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """The p-norm of the elements along some axes. Order 0 counts those that are not zero."""
    if isinstance(p, str):
        raise ValueError(f"the order of a vector norm must be a number, not {p!r}")
    x = inexact(as_tensor(x, dtype))
    wide = widened(x)
    if p == 0:
        result = folds.sum(real(zeros_with_gradient(wide) + astype(x != 0, wide.dtype)), axis, None, keepdim)
    elif math.isinf(p):
        result = _extreme_size(operators.absolute(x), folds.max if p > 0 else folds.min, axis, keepdim)
    else:
        terms = real(wide * P.conjugate(wide)) if p == 2 else _power(operators.absolute(wide), p)
        result = _power(folds.sum(terms, axis, None, keepdim), 1 / p)
    return astype(result, dtypes.real_part_of(x.dtype))


def matrix_norm(
    x: Tensor, p: float | str = "fro", axis: Sequence[int] = (-2, -1), keepdim: bool = False, name: str | None = None
) -> Tensor:
    """A norm of the matrices in two axes: "fro", "nuc", or that of order 1, 2, inf or their negatives."""
    if x.ndim < 2 or len(axes := distinct_axes(axis, x.ndim)) != 2:
        raise ValueError(f"a matrix norm needs two axes, not {axis} of a {x.ir_type}")
    if p == "fro":
        return vector_norm(x, 2, axes, keepdim)
    extreme = folds.min if not isinstance(p, str) and p < 0 else folds.max
    if p in ("nuc", 2, -2):
        values = svdvals(P.transpose(x, perm=(*(a for a in range(x.ndim) if a not in axes), *axes)))
        norms = folds.sum(values, -1) if p == "nuc" else extreme(values, -1)
        kept = P.reshape(norms, shape=tuple(1 if a in axes else n for a, n in enumerate(x.ir_type.shape)))
    elif p in (1, -1, math.inf, -math.inf):
        summed = axes[1] if math.isinf(p) else axes[0]
        kept = extreme(vector_norm(x, 1, summed, keepdim=True), axes, keepdim=True)
    else:
        raise ValueError(f"the order of a matrix norm must be 'fro', 'nuc', or plus or minus 1, 2 or inf, not {p!r}")
    return kept if keepdim else without_axes(kept, axes)


def norm(
    x: Tensor,
    p: Any = None,
    axis: Any = None,
    keepdim: bool = False,
    out: Tensor | None = None,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Tensor:
    """`matrix_norm` if two axes are given, and otherwise `vector_norm`. In both, the default order is 2."""
    x = as_tensor(x, dtype)
    if p == "nuc" or (axis is not None and len(integers(axis)) == 2):
        result = matrix_norm(x, 2 if p is None else p, (-2, -1) if axis is None else axis, keepdim)
    else:
        result = vector_norm(x, 2 if p in (None, "fro") else p, axis, keepdim)
    return result if out is None else delivered(result, out)


def cond(x: Tensor, p: float | str | None = None, name: str | None = None) -> Tensor:
    """The condition number in a `matrix_norm`; by default that of order 2."""
    check_matrices(x.ir_type)
    if p not in (None, 2, -2):
        return matrix_norm(x, p) * matrix_norm(inverse(x), p)
    values = svdvals(x)
    largest, smallest = folds.max(values, -1), folds.min(values, -1)
    return smallest / largest if p == -2 else largest / smallest


@declared()
def renorm(x: Tensor, p: float, axis: int, max_norm: float) -> Tensor:
    """Scale down each slice along `axis` whose p-norm exceeds `max_norm`."""
    others = [other for other in range(x.ndim) if other != normalize_axis(axis, x.ndim)]
    sizes = vector_norm(x, p, others, keepdim=True) if others else operators.absolute(x)
    is_large = sizes > max_norm
    return x * select(is_large, max_norm / select(is_large, sizes, 1), 1)


@declared()
def dist(x: Tensor, y: Tensor, p: float = 2, name: str | None = None) -> Tensor:
    """The p-norm of `x - y`."""
    return vector_norm(x - y, p)


def cdist(
    x: Tensor,
    y: Tensor,
    p: float = 2.0,
    compute_mode: str = "use_mm_for_euclid_dist_if_necessary",
    name: str | None = None,
) -> Tensor:
    """The distance from each row of `x` to each row of `y`. A matrix product is quicker, but less exact."""
    if min(x.ndim, y.ndim) < 2 or p < 0:
        raise ValueError(f"cdist: expected matrices and p >= 0, not a {x.ir_type}, a {y.ir_type} and {p}")
    expect_equal(length(x), length(y), f"cdist: the rows of a {x.ir_type} and a {y.ir_type} differ in length")
    is_large = not all(at_least(_PRODUCT_FROM, n) for n in (length(x, -2), length(y, -2)))
    uses_product = {
        "use_mm_for_euclid_dist_if_necessary": is_large,
        "use_mm_for_euclid_dist": True,
        "donot_use_mm_for_euclid_dist": False,
    }
    if compute_mode not in uses_product:
        raise ValueError(f"cdist: compute_mode must be one of {', '.join(uses_product)}, not {compute_mode!r}")
    if p != 2 or not uses_product[compute_mode]:
        return vector_norm(with_axis(x, -2) - with_axis(y, -3), p, -1)
    squares = with_axis(folds.sum(x * x, -1), -1) + with_axis(folds.sum(y * y, -1), -2)
    return _power(P.relu(squares - 2 * (x @ P.swap_last(y))), 0.5)


def pdist(x: Tensor, p: float = 2.0, name: str | None = None) -> Tensor:
    """The distance between each pair of rows of a matrix, in the order (0, 1), (0, 2), ..."""
    if x.ndim != 2:
        raise ValueError(f"pdist: expected a matrix, not a {x.ir_type}")
    first, second = (P.gather(x, rows, axis=0) for rows in triu_indices(x.shape[0], offset=1))
    return vector_norm(first - second, p, -1)


def cov(
    x: Tensor,
    rowvar: bool = True,
    ddof: bool = True,
    fweights: Tensor | None = None,
    aweights: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """The covariances of the rows, or of the columns. `fweights` count the observations and `aweights` weigh them."""
    if x.ndim not in (1, 2):
        raise ValueError(f"cov: expected a vector or a matrix, not a {x.ir_type}")
    if x.ndim == 1:
        x = with_axis(x, 0)
    elif not rowvar:
        x = P.swap_last(x)
    x = inexact(x)
    dtype = dtypes.real_part_of(x.dtype)
    counts, trust = (P.filled((length(x),), 1, dtype) if w is None else astype(w, dtype) for w in (fweights, aweights))
    for each in (counts, trust):
        problem = f"cov: expected one weight for each of {length(x)} observations, not a {each.ir_type}"
        expect_same_shape(each.shape, x.shape[1:], problem)
    is_valid = (counts >= 0) & (counts == P.floor(counts)) & (trust >= 0)
    problem = "cov: weights must not be negative, and fweights must be whole numbers"
    weights = checked(counts * trust, is_valid, problem)
    total = folds.sum(weights)
    centered = x - folds.sum(x * weights, 1, keepdim=True) / total
    freedom = P.relu(total - int(ddof) * folds.sum(weights * trust) / total)
    result = (centered * weights) @ adjoint(centered) / freedom
    is_single = choose_equal(x.shape[:1], [1], "cov", assumed=False, problem="a single variable gives a 0-d result")
    return P.reshape(result, shape=()) if is_single else result


def corrcoef(x: Tensor, rowvar: bool = True, name: str | None = None) -> Tensor:
    """Pearson's correlations of the rows, or of the columns."""
    covariance = cov(x, rowvar)
    if not covariance.ndim:
        return covariance / covariance
    spread = P.sqrt(real(diagonal_of(covariance)))
    result = covariance / with_axis(spread, -1) / spread
    return result if result.dtype.is_complex else clip(result, -1, 1)
