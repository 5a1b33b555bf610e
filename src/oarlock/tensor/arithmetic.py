"""Arithmetic on matching elements of tensors that broadcast against each other."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from oarlock.core import operators
from oarlock.core import primitives as P
from oarlock.core.conversion import as_tensor, astype, promote
from oarlock.core.mutation import write
from oarlock.core.shapes import expect_equal
from oarlock.core.tensor import Tensor
from oarlock.ir import dtypes
from oarlock.tensor import elementary
from oarlock.tensor.spellings import torch_keywords

__all__ = [
    "add",
    "add_n",
    "clamp",
    "clip",
    "div",
    "divide",
    "floor_divide",
    "floor_mod",
    "increment",
    "lerp",
    "maximum",
    "minimum",
    "mod",
    "mul",
    "multiply",
    "pow",
    "remainder",
    "scale",
    "sub",
    "subtract",
    "true_divide",
]


def select(condition: Tensor, x: Any, y: Any) -> Tensor:
    """`where`, with promotion. One of the two choices may be a number."""
    return P.where(condition, *promote(x, y))


def _times(y: Any, alpha: Any) -> Any:
    return y if type(alpha) is int and alpha == 1 else y * alpha


@torch_keywords
def add(x: Tensor, y: Any, name: str | None = None, *, alpha: float = 1) -> Tensor:
    """`x + alpha * y`."""
    return operators.add(x, _times(y, alpha))


@torch_keywords
def subtract(x: Tensor, y: Any, name: str | None = None, *, alpha: float = 1) -> Tensor:
    """`x - alpha * y`."""
    return operators.subtract(x, _times(y, alpha))


@torch_keywords
def multiply(x: Tensor, y: Any, name: str | None = None) -> Tensor:
    """`x * y`."""
    return operators.multiply(x, y)


@torch_keywords
def divide(x: Tensor, y: Any, name: str | None = None, *, rounding_mode: str | None = None) -> Tensor:
    """`x / y`, rounded towards zero if `rounding_mode` is "trunc", or down if it is "floor"."""
    if rounding_mode is None:
        return operators.divide(x, y)
    if rounding_mode not in ("floor", "trunc"):
        raise ValueError(f"rounding_mode must be None, 'trunc' or 'floor', not {rounding_mode!r}")
    x, y = promote(x, y)
    if rounding_mode == "floor":
        return operators.floor_divide(x, y)
    if x.dtype.is_inexact:
        return elementary.trunc(x / y)
    quotient = x // y
    return quotient + astype((quotient < 0) & (quotient * y != x), x.dtype)


@torch_keywords
def floor_divide(x: Tensor, y: Any, name: str | None = None) -> Tensor:
    """`x / y`, rounded down."""
    return operators.floor_divide(x, y)


@torch_keywords
def remainder(x: Tensor, y: Any, name: str | None = None) -> Tensor:
    """`x % y`, which has the sign of `y`."""
    return operators.remainder(x, y)


@torch_keywords
def pow(x: Tensor, y: Any, name: str | None = None) -> Tensor:
    """`x ** y`."""
    return operators.power(x, y)


@torch_keywords
def maximum(x: Tensor, y: Any, name: str | None = None) -> Tensor:
    """The larger element of each pair, or NaN if either is."""
    return operators.maximum(x, y)


@torch_keywords
def minimum(x: Tensor, y: Any, name: str | None = None) -> Tensor:
    """The smaller element of each pair, or NaN if either is."""
    return operators.minimum(x, y)


_ACTIVATIONS = {None: lambda x: x, "relu": P.positive_part, "sigmoid": P.logistic, "tanh": P.tanh}


def scale(
    x: Tensor,
    scale: Any = 1.0,
    bias: float = 0.0,
    bias_after_scale: bool = True,
    act: str | None = None,
    name: str | None = None,
) -> Tensor:
    """`x * scale + bias`, or `(x + bias) * scale`, in the dtype of `x`."""
    if act not in _ACTIVATIONS:
        raise NotImplementedError(f"scale: act={act!r} is not supported; apply the activation to the result")
    factor = P.reshape(as_tensor(scale, x.dtype), shape=())
    if type(bias) in (int, float) and bias == 0:
        return _ACTIVATIONS[act](x * factor)
    shift = as_tensor(bias, x.dtype)
    return _ACTIVATIONS[act](x * factor + shift if bias_after_scale else (x + shift) * factor)


def _bound(limit: Any, x: Tensor) -> Tensor:
    if x.dtype.is_integer and type(limit) in (int, float):
        lowest, highest = (dtypes.extreme(x.dtype, highest=flag) for flag in (False, True))
        limit = lowest if limit < lowest else highest if limit > highest else limit
    bound = as_tensor(limit, x.dtype)
    return P.reshape(bound, shape=()) if bound._type.shape == (1,) else bound


@torch_keywords
def clip(x: Tensor, min: Any = None, max: Any = None, name: str | None = None) -> Tensor:
    """Limit the elements to `[min, max]`. Either bound may be a number, a tensor or None."""
    if type(min) in (int, float) and type(max) in (int, float) and min > max:
        raise ValueError(f"clip: min ({min}) must not exceed max ({max})")
    x = x._alias()
    if min is not None:
        low = _bound(min, x)
        x = P.where(x < low, low, x)
    if max is not None:
        high = _bound(max, x)
        x = P.where(x > high, high, x)
    return x


@torch_keywords
def lerp(x: Tensor, y: Tensor, weight: Any, name: str | None = None) -> Tensor:
    """The point that lies `weight` of the way from `x` to `y`."""
    return x + weight * (y - x)


def add_n(inputs: Tensor | Sequence[Tensor], name: str | None = None) -> Tensor:
    """The sum of several tensors of one shape."""
    first, *others = [inputs] if isinstance(inputs, Tensor) else inputs
    for other in others:
        for a, b in [(first.ndim, other.ndim), *zip(first._type.shape, other._type.shape)]:
            expect_equal(a, b, f"add_n: a {first._type} and a {other._type} differ in shape")
    return functools.reduce(P.add, others, first._alias())


def increment(x: Tensor, value: float = 1.0, name: str | None = None) -> Tensor:
    """Add `value` to a tensor of one element, in place."""
    expect_equal(x._type.numel, 1, f"increment takes a tensor of one element, not a {x._type}")
    return write(x, x + as_tensor(value, x.dtype))


clamp, div, true_divide, mul, sub = clip, divide, divide, multiply, subtract
mod = floor_mod = remainder
