"""Sums, extremes and statistics along axes."""

from __future__ import annotations

from typing import Any

from oarlock.core import primitives as P
from oarlock.core.conversion import as_tensor, astype, inexact
from oarlock.core.shapes import normalize_axes, normalize_axis
from oarlock.core.tensor import Tensor
from oarlock.core.views import without_gradient
from oarlock.ir import dtypes, sizes
from oarlock.tensor.spellings import torch_keywords

__all__ = ["all", "amax", "amin", "any", "cumsum", "logsumexp", "max", "mean", "min", "prod", "std", "sum", "var"]


def _reduce(fold: Any, x: Tensor, axis: Any, keepdim: bool) -> Tensor:
    axes = normalize_axes(axis, x.ndim)
    kept = fold(x, axes=axes)
    return kept if keepdim else P.reshape(kept, shape=tuple(n for a, n in enumerate(x._type.shape) if a not in axes))


def _mean(x: Tensor, axes: Any) -> Tensor:
    return P.reduce_sum(x, axes=axes) / astype(
        P.size_value(size=sizes.product(x._type.shape[a] for a in axes)), x.dtype
    )


@torch_keywords
def sum(x: Tensor, axis: Any = None, dtype: Any = None, keepdim: bool = False, name: str | None = None) -> Tensor:
    """The sum."""
    return _reduce(P.reduce_sum, as_tensor(x, dtype or (x.dtype if x.dtype.is_inexact else "int64")), axis, keepdim)


@torch_keywords
def mean(x: Tensor, axis: Any = None, keepdim: bool = False, name: str | None = None) -> Tensor:
    """The mean."""
    return _reduce(_mean, inexact(x), axis, keepdim)


@torch_keywords
def prod(x: Tensor, axis: Any = None, keepdim: bool = False, dtype: Any = None, name: str | None = None) -> Tensor:
    """The product."""
    return _reduce(P.reduce_prod, as_tensor(x, dtype), axis, keepdim)


@torch_keywords
def max(x: Tensor, axis: Any = None, keepdim: bool = False, name: str | None = None) -> Tensor:
    """The largest element."""
    return _reduce(P.reduce_max, x, axis, keepdim)


@torch_keywords
def min(x: Tensor, axis: Any = None, keepdim: bool = False, name: str | None = None) -> Tensor:
    """The smallest element."""
    return _reduce(P.reduce_min, x, axis, keepdim)


amax, amin = max, min


@torch_keywords
def all(x: Tensor, axis: Any = None, keepdim: bool = False, name: str | None = None) -> Tensor:
    """Whether no element is zero."""
    return min(astype(x, dtypes.bool_), axis, keepdim)


@torch_keywords
def any(x: Tensor, axis: Any = None, keepdim: bool = False, name: str | None = None) -> Tensor:
    """Whether some element is not zero."""
    return max(astype(x, dtypes.bool_), axis, keepdim)


@torch_keywords
def logsumexp(x: Tensor, axis: Any = None, keepdim: bool = False, name: str | None = None) -> Tensor:
    """`log(sum(exp(x)))`, without overflow."""
    shift = without_gradient(max(x, axis, True))
    return sum(P.log(sum(P.exp(x - shift), axis, None, True)) + shift, axis, None, keepdim)


@torch_keywords
def var(x: Tensor, axis: Any = None, unbiased: bool = True, keepdim: bool = False, name: str | None = None) -> Tensor:
    """The variance."""
    count = astype(P.size_value(size=sizes.product(x._type.shape[a] for a in normalize_axes(axis, x.ndim))), x.dtype)
    return sum((x - mean(x, axis, True)) ** 2, axis, None, keepdim) / (count - int(unbiased))


@torch_keywords
def std(x: Tensor, axis: Any = None, unbiased: bool = True, keepdim: bool = False, name: str | None = None) -> Tensor:
    """The standard deviation."""
    return P.sqrt(var(x, axis, unbiased, keepdim))


@torch_keywords
def cumsum(x: Tensor, axis: int | None = None, dtype: Any = None, name: str | None = None) -> Tensor:
    """The running sum."""
    x = as_tensor(x, dtype)
    if axis is None:
        x, axis = P.reshape(x, shape=(x._type.numel,)), 0
    return P.cumulative_sum(x, axis=normalize_axis(axis, x.ndim))
