"""Sums, extremes and moments along axes. An `axis` of None or `[]` means all of them."""

from __future__ import annotations

import math
from collections.abc import Callable

from oarlock.core import primitives as P
from oarlock.core.argument_types import IntsLike
from oarlock.core.conversion import as_tensor, astype, inexact, widened
from oarlock.core.declaration import declared
from oarlock.core.shapes import expect_at_least, normalize_axes
from oarlock.core.symbolic import wrap_size
from oarlock.core.tensor import Tensor
from oarlock.core.views import without_gradient
from oarlock.ir import DTypeLike, dtypes, sizes
from oarlock.tensor.arithmetic import divide
from oarlock.tensor.attribute import real
from oarlock.tensor.elementary import isnan, select
from oarlock.tensor.lines import length, without_axes

__all__ = [
    "all",
    "amax",
    "amin",
    "any",
    "count_nonzero",
    "logsumexp",
    "max",
    "mean",
    "min",
    "nanmean",
    "nansum",
    "prod",
    "reduce_as",
    "std",
    "sum",
    "var",
]

Axes = tuple[int, ...]


def fold(function: Callable[..., Tensor], x: Tensor, axis: IntsLike | None, keepdim: bool) -> Tensor:
    """Apply `function(x, axes=...)`, which keeps the axes that it reduces."""
    axes = normalize_axes(axis, x.ndim)
    kept = function(x, axes=axes)
    return kept if keepdim else without_axes(kept, axes)


def _summable(x: Tensor) -> Tensor:
    return astype(x, dtypes.int64) if x.dtype in (dtypes.bool_, dtypes.int32) else x


def _count(x: Tensor, axes: Axes) -> Tensor:
    dtype, shape = x.ir_type
    return P.scalar(wrap_size(sizes.product([shape[axis] for axis in axes])), dtypes.real_part_of(dtype))


@declared()
def sum(
    x: Tensor,
    axis: IntsLike | None = None,
    dtype: DTypeLike | None = None,
    keepdim: bool = False,
    name: str | None = None,
) -> Tensor:
    """The sum, after a cast to `dtype`. By default bool and int32 add up as int64."""
    if isinstance(dtype, bool):  # PyTorch's order of arguments
        dtype, keepdim = None, dtype
    x = as_tensor(x, dtype)
    if x.dtype is dtypes.bool_ and dtype is not None:
        return any(x, axis, keepdim)
    return fold(P.reduce_sum, _summable(x) if dtype is None else x, axis, keepdim)


def _mean(x: Tensor, axes: Axes) -> Tensor:
    dtype = x.dtype
    if dtype is dtypes.bool_:
        return P.reduce_max(x, axes=axes)
    wide = widened(x) if dtype.is_inexact else astype(x, dtypes.int64)
    total, count = P.reduce_sum(wide, axes=axes), _count(wide, axes)
    return astype(total / count if dtype.is_inexact else divide(total, count, rounding_mode="trunc"), dtype)


@declared()
def mean(
    x: Tensor,
    axis: IntsLike | None = None,
    keepdim: bool = False,
    name: str | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """The mean, after a cast to `dtype`. That of integers is rounded towards zero; that of bools is `any`."""
    return fold(_mean, as_tensor(x, dtype), axis, keepdim)


@declared(ignored={"reduce_all": False})
def prod(
    x: Tensor,
    axis: IntsLike | None = None,
    keepdim: bool = False,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Tensor:
    """The product, after a cast to `dtype`."""
    return fold(P.reduce_prod, as_tensor(x, dtype), axis, keepdim)


def _extreme(reduction: Callable[..., Tensor], x: Tensor, axis: IntsLike | None, keepdim: bool) -> Tensor:
    x = as_tensor(x)
    for position in normalize_axes(axis, x.ndim):
        expect_at_least(length(x, position), 1, f"axis {position} is empty, so it has no extreme")
    return fold(reduction, x, axis, keepdim)


@declared()
def max(x: Tensor, axis: IntsLike | None = None, keepdim: bool = False, name: str | None = None) -> Tensor:
    """The largest element, or NaN if there is one. Ties share the gradient."""
    return _extreme(P.reduce_max, x, axis, keepdim)


@declared()
def min(x: Tensor, axis: IntsLike | None = None, keepdim: bool = False, name: str | None = None) -> Tensor:
    """The smallest element, or NaN if there is one. Ties share the gradient."""
    return _extreme(P.reduce_min, x, axis, keepdim)


amax, amin = max, min


@declared()
def all(x: Tensor, axis: IntsLike | None = None, keepdim: bool = False, name: str | None = None) -> Tensor:
    """Whether no element is zero."""
    return fold(P.reduce_min, as_tensor(x, dtypes.bool_), axis, keepdim)


@declared()
def any(x: Tensor, axis: IntsLike | None = None, keepdim: bool = False, name: str | None = None) -> Tensor:
    """Whether some element is not zero."""
    return fold(P.reduce_max, as_tensor(x, dtypes.bool_), axis, keepdim)


def count_nonzero(x: Tensor, axis: IntsLike | None = None, keepdim: bool = False, name: str | None = None) -> Tensor:
    """How many elements are not zero."""
    return sum(astype(x, dtypes.bool_), axis, None, keepdim)


@declared()
def nansum(
    x: Tensor,
    axis: IntsLike | None = None,
    dtype: DTypeLike | None = None,
    keepdim: bool = False,
    name: str | None = None,
) -> Tensor:
    """The sum of the elements that are not NaN."""
    return sum(select(isnan(x), 0, x), axis, dtype, keepdim)


def nanmean(x: Tensor, axis: IntsLike | None = None, keepdim: bool = False, name: str | None = None) -> Tensor:
    """The mean of the elements that are not NaN."""
    x = inexact(x)
    wide = widened(x)
    return astype(nansum(wide, axis, None, keepdim) / sum(~isnan(x), axis, wide.dtype, keepdim), x.dtype)


def _log_sum_exp(x: Tensor, axes: Axes) -> Tensor:
    wide = widened(x)
    peak = P.reduce_max(without_gradient(wide), axes=axes)
    shift = select(P.absolute(peak) == math.inf, 0, peak)
    return astype(P.log(P.reduce_sum(P.exp(wide - shift), axes=axes)) + shift, x.dtype)


@declared(ignored={"reduce_all": False})
def logsumexp(x: Tensor, axis: IntsLike | None = None, keepdim: bool = False, name: str | None = None) -> Tensor:
    """`log(sum(exp(x)))`, without overflow."""
    return fold(_log_sum_exp, inexact(x), axis, keepdim)


def var(
    x: Tensor,
    axis: IntsLike | None = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    name: str | None = None,
    *,
    correction: float = 1,
) -> Tensor:
    """The squared deviations from the mean, summed and divided by `count - correction`.

    `unbiased` is another way to choose a correction of 1 or 0.
    """
    if unbiased is not None and correction != 1:
        raise ValueError("var: give either unbiased or correction, not both")
    x = inexact(x)
    wide, axes = widened(x), normalize_axes(axis, x.ndim)
    deviation = wide - _mean(wide, axes)
    freedom = P.relu(_count(wide, axes) - (correction if unbiased is None else int(unbiased)))
    squares = real(deviation * P.conjugate(deviation))
    return astype(sum(squares, axes, None, keepdim) / freedom, dtypes.real_part_of(x.dtype))


def std(
    x: Tensor,
    axis: IntsLike | None = None,
    unbiased: bool | None = True,
    keepdim: bool = False,
    name: str | None = None,
) -> Tensor:
    """The square root of `var`."""
    return P.sqrt(var(x, axis, unbiased, keepdim))


@declared()
def reduce_as(x: Tensor, target: Tensor, name: str | None = None) -> Tensor:
    """Sum `x` down to the shape of `target`, which must broadcast to it."""
    P.broadcast_to(target, x.shape)  # raises if it does not
    total = P.sum_to(_summable(x).new_cell(), target.ir_type.shape)
    for axis, size in enumerate(target.ir_type.shape):
        if type(size) is not int:  # it may yet be 1
            total = P.unstretch(total, axis=axis, size=size)
    return total
