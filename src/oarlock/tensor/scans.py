"""Running totals and differences along an axis. Where `axis` may be None, that flattens the tensor first."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from oarlock.core import primitives as P
from oarlock.core.argument_types import FloatLike, IntLike
from oarlock.core.conversion import as_tensor, inexact
from oarlock.core.declaration import declared
from oarlock.core.primitive import in_single_precision, primitive
from oarlock.core.primitives.elementwise import needs_fractions
from oarlock.core.primitives.rules import FLOAT, INEXACT, NUMERIC, elementwise_type
from oarlock.core.shapes import normalize_axis, size_max, size_min
from oarlock.core.tensor import Array, Tensor
from oarlock.ir import DTypeLike, Kind, dtypes
from oarlock.tensor.arguments import index_dtype
from oarlock.tensor.elementary import select
from oarlock.tensor.folds import sum
from oarlock.tensor.gathering import picked_from_lines
from oarlock.tensor.lines import flat, length, shifted

__all__ = ["cummax", "cummin", "cumprod", "cumsum", "cumulative_trapezoid", "diff", "logcumsumexp", "trapezoid"]


def _along(scan: Callable[[Tensor], Tensor], x: Tensor, axis: IntLike | None) -> Tensor:
    """Apply a function that works on the last axis."""
    if axis is None:
        return scan(flat(x))
    axis = normalize_axis(axis, x.ndim)
    if not x.ndim:
        return P.reshape(scan(flat(x)), shape=())
    return P.move_axis(scan(P.move_axis(x, axis, -1)), -1, axis)


@declared()
def cumsum(x: Tensor, axis: int | None = None, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    """The running sum, after a cast to `dtype`. By default integers add up as int64."""
    x = as_tensor(x, dtype or (None if x.dtype.is_inexact else dtypes.int64))
    if axis is None or not x.ndim:
        return _along(lambda line: P.cumulative_sum(line, axis=0), x, axis)
    return P.cumulative_sum(x, axis=normalize_axis(axis, x.ndim))


def _discounted_terms_vjp(grad: Tensor, factors: Tensor) -> Tensor:
    last = (grad.ndim - 1,)
    return P.flip(discounted_tail(P.flip(shifted(P.conjugate(factors), 1, 0), last), P.flip(grad, last)), last)


@primitive(
    Kind.HOST,
    elementwise_type(INEXACT),
    {
        "factors": lambda grad, factors, out: _discounted_terms_vjp(grad, factors) * P.conjugate(shifted(out, -1, 0)),
        "terms": _discounted_terms_vjp,
    },
)
@in_single_precision
def discounted_tail(factors: Array, terms: Array) -> Array:
    """`out[i] = terms[i] + factors[i] * out[i + 1]` along the last axis: the gradient of a running product."""
    factors, out, reach = factors.copy(), terms.copy(), 1
    while reach < out.shape[-1]:
        out[..., :-reach] += factors[..., :-reach] * out[..., reach:]
        factors[..., :-reach] *= factors[..., reach:]
        reach *= 2
    return out


@needs_fractions
def _running_product_vjp(grad: Tensor, x: Tensor, out: Tensor) -> Tensor:
    return discounted_tail(shifted(P.conjugate(x), -1, 0), grad) * shifted(P.conjugate(out), 1, 1)


@primitive(Kind.HOST, elementwise_type(NUMERIC), {"x": _running_product_vjp})
@in_single_precision
def running_product(x: Array) -> Array:
    return np.cumprod(x, -1, x.dtype)


@declared()
def cumprod(x: Tensor, dim: int | None = None, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    """The running product, after a cast to `dtype`."""
    return _along(running_product, as_tensor(x, dtype), dim)


def _running_log_sum_vjp(grad: Tensor, x: Tensor, out: Tensor) -> Tensor:
    def share(part: Tensor, whole: Tensor) -> Tensor:
        return P.exp(part - select(whole == -np.inf, 0, whole))

    return discounted_tail(share(out, shifted(out, -1, np.inf)), grad) * share(x, out)


@primitive(Kind.HOST, elementwise_type(FLOAT), {"x": _running_log_sum_vjp})
@in_single_precision
def running_log_sum(x: Array) -> Array:
    return np.logaddexp.accumulate(x, -1)


@declared()
def logcumsumexp(x: Tensor, axis: int | None = None, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    """`log(cumsum(exp(x)))`, without overflow."""
    return _along(running_log_sum, inexact(as_tensor(x, dtype)), axis)


@primitive(Kind.HOST, lambda x, *, largest: x.with_dtype(dtypes.int64))
def running_leader(x: Array, *, largest: bool) -> Array:
    """The last position so far at which the extreme, or NaN, occurred."""
    leads = (x == (np.maximum if largest else np.minimum).accumulate(x, -1)) | (x != x)
    return np.maximum.accumulate(np.where(leads, np.arange(x.shape[-1]), 0), -1)


def _running_extreme(x: Tensor, axis: int | None, dtype: DTypeLike, largest: bool) -> tuple[Tensor, Tensor]:
    positions = _along(lambda lines: running_leader(lines, largest=largest), x, axis)
    by_line = flat(positions) if axis is None or not x.ndim else P.move_axis(positions, int(axis), -1)
    return _along(lambda lines: picked_from_lines(lines, by_line), x, axis), as_tensor(positions, index_dtype(dtype))


@declared(packs=lambda *results: results)
def cummax(
    x: Tensor, axis: int | None = None, dtype: DTypeLike = "int64", name: str | None = None
) -> tuple[Tensor, Tensor]:
    """The largest element so far, and its last position."""
    return _running_extreme(x, axis, dtype, largest=True)


@declared(packs=lambda *results: results)
def cummin(
    x: Tensor, axis: int | None = None, dtype: DTypeLike = "int64", name: str | None = None
) -> tuple[Tensor, Tensor]:
    """The smallest element so far, and its last position."""
    return _running_extreme(x, axis, dtype, largest=False)


def _neighbours(x: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    if not x.ndim:
        raise ValueError("a 0-d tensor has no neighbouring elements")
    axis = normalize_axis(axis, x.ndim)
    count = size_max(length(x, axis) - 1, 0)
    return P.narrow(x, axis, 0, count), P.narrow(x, axis, size_min(length(x, axis), 1), count)


def diff(
    x: Tensor,
    n: int = 1,
    axis: int = -1,
    prepend: Tensor | None = None,
    append: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """The differences of neighbours, taken `n` times, after joining `prepend`, `x` and `append`."""
    if n < 1:
        raise ValueError(f"diff: n must be at least 1, not {n}")
    x = P.concatenate(*[part for part in (prepend, x, append) if part is not None], axis=normalize_axis(axis, x.ndim))
    for _ in range(n):
        before, after = _neighbours(x, axis)
        x = after != before if x.dtype is dtypes.bool_ else after - before
    return x


def _trapezoids(y: Tensor, x: Tensor | None, dx: FloatLike | None, axis: int) -> Tensor:
    before, after = _neighbours(y, axis)
    if x is None:
        return (before + after) * (1 if dx is None else dx) / 2
    if dx is not None:
        raise ValueError("give either the sample points x or their spacing dx, not both")
    if x.ndim == 1:
        x = P.reshape(x, shape=(length(x),) + (1,) * (y.ndim - 1 - axis % y.ndim))
    return (before + after) * diff(x, axis=axis % y.ndim - y.ndim) / 2


def trapezoid(
    y: Tensor, x: Tensor | None = None, dx: FloatLike | None = None, axis: int = -1, name: str | None = None
) -> Tensor:
    """The integral, by the trapezoidal rule, of samples at the points `x` or `dx` apart."""
    return sum(_trapezoids(y, x, dx, axis), axis)


def cumulative_trapezoid(
    y: Tensor, x: Tensor | None = None, dx: FloatLike | None = None, axis: int = -1, name: str | None = None
) -> Tensor:
    """The running `trapezoid`."""
    return cumsum(_trapezoids(y, x, dx, axis), axis)
