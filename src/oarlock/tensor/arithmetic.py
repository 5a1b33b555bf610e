"""Arithmetic on matching elements of tensors that broadcast against each other."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import cast

import numpy as np

from oarlock.core import operators
from oarlock.core import primitives as P
from oarlock.core.argument_types import FloatLike, Operand
from oarlock.core.conversion import as_tensor, astype, inexact, promote
from oarlock.core.declaration import declared
from oarlock.core.mutation import write
from oarlock.core.primitive import primitive
from oarlock.core.primitives.rules import FLOAT, INTEGER, elementwise_type
from oarlock.core.shapes import choose_equal, expect_equal
from oarlock.core.tensor import Array, Tensor
from oarlock.core.views import without_gradient
from oarlock.ir import Kind, dtypes
from oarlock.tensor.arguments import expect_same_shape, is_fractional, tensor_list
from oarlock.tensor.elementary import isnan, select, signbit, trunc

__all__ = [
    "add",
    "add_n",
    "atan2",
    "bitwise_left_shift",
    "bitwise_right_shift",
    "clamp",
    "clip",
    "copysign",
    "div",
    "divide",
    "floor_divide",
    "floor_mod",
    "fmax",
    "fmin",
    "gcd",
    "heaviside",
    "hypot",
    "increment",
    "lcm",
    "ldexp",
    "lerp",
    "logaddexp",
    "maximum",
    "minimum",
    "mod",
    "mul",
    "multiply",
    "nextafter",
    "pow",
    "remainder",
    "scale",
    "sub",
    "subtract",
    "true_divide",
]


def _times(y: Operand, alpha: FloatLike) -> Operand:
    return y if type(alpha) is int and alpha == 1 else y * alpha


def add(x: Tensor, y: Operand, name: str | None = None, *, alpha: float = 1) -> Tensor:
    """`x + alpha * y`."""
    return operators.add(x, _times(y, alpha))


def subtract(x: Tensor, y: Operand, name: str | None = None, *, alpha: float = 1) -> Tensor:
    """`x - alpha * y`."""
    return operators.subtract(x, _times(y, alpha))


def multiply(x: Tensor, y: Operand, name: str | None = None) -> Tensor:
    """`x * y`."""
    return operators.multiply(x, y)


def divide(x: Tensor, y: Operand, name: str | None = None, *, rounding_mode: str | None = None) -> Tensor:
    """`x / y`, rounded towards zero if `rounding_mode` is "trunc", or down if it is "floor"."""
    if rounding_mode is None:
        return operators.divide(x, y)
    if rounding_mode not in ("floor", "trunc"):
        raise ValueError(f"rounding_mode must be None, 'trunc' or 'floor', not {rounding_mode!r}")
    x, y = promote(x, y)
    if rounding_mode == "floor":
        return operators.floor_divide(x, y)
    if x.dtype.is_inexact:
        return trunc(x / y)
    quotient: Tensor = x // y
    return quotient + astype((quotient < 0) & (quotient * y != x), x.dtype)


def floor_divide(x: Tensor, y: Operand, name: str | None = None) -> Tensor:
    """`x / y`, rounded down."""
    return operators.floor_divide(x, y)


def remainder(x: Tensor, y: Operand, name: str | None = None) -> Tensor:
    """`x % y`, which has the sign of `y`."""
    return operators.remainder(x, y)


@declared()
def pow(x: Tensor, y: Operand, name: str | None = None) -> Tensor:
    """`x ** y`."""
    return operators.power(x, y)


def maximum(x: Tensor, y: Operand, name: str | None = None) -> Tensor:
    """The larger element of each pair, or NaN if either is."""
    return operators.maximum(x, y)


def minimum(x: Tensor, y: Operand, name: str | None = None) -> Tensor:
    """The smaller element of each pair, or NaN if either is."""
    return operators.minimum(x, y)


_ACTIVATIONS: dict[str | None, Callable[[Tensor], Tensor]] = {
    None: lambda x: x,
    "relu": P.relu,
    "sigmoid": P.sigmoid,
    "tanh": P.tanh,
}


@declared()
def scale(
    x: Tensor,
    scale: FloatLike = 1.0,
    bias: float = 0.0,
    bias_after_scale: bool = True,
    act: str | None = None,
    name: str | None = None,
) -> Tensor:
    """`x * scale + bias`, or `(x + bias) * scale`, in the dtype of `x`."""
    if act not in _ACTIVATIONS:
        raise NotImplementedError(f"scale: act={act!r} is not supported; apply the activation to the result")
    factor = as_tensor(scale, x.dtype)
    if factor.ndim:
        factor = P.reshape(factor, shape=())
    if type(bias) in (int, float) and bias == 0:
        return _ACTIVATIONS[act](x * factor)
    shift = as_tensor(bias, x.dtype)
    return _ACTIVATIONS[act](x * factor + shift if bias_after_scale else (x + shift) * factor)


def _bound(limit: FloatLike, x: Tensor) -> Tensor:
    if x.dtype.is_integer and type(limit) is int:
        lowest, highest = (dtypes.extreme(x.dtype, highest=flag) for flag in (False, True))
        limit = min(max(limit, lowest), highest)
    bound = as_tensor(limit, x.dtype)
    if bound.ndim == 1 and not x.ndim:  # any other `x` has the same shape whether or not the axis stays
        is_number = choose_equal(bound.shape, [1], "clip", assumed=True, problem="a bound of size 1 counts as a number")
        return P.reshape(bound, shape=()) if is_number else bound
    return bound


@declared()
def clip(x: Tensor, min: FloatLike | None = None, max: FloatLike | None = None, name: str | None = None) -> Tensor:
    """Limit the elements to `[min, max]`. Either bound may be a number, a tensor or None."""
    if type(min) in (int, float) and type(max) in (int, float) and cast(float, min) > cast(float, max):
        raise ValueError(f"clip: min ({min}) must not exceed max ({max})")
    x = (inexact(x) if is_fractional(min) or is_fractional(max) else x).new_cell()
    if min is not None:
        low = _bound(min, x)
        x = P.where(x < low, low, x)
    if max is not None:
        high = _bound(max, x)
        x = P.where(x > high, high, x)
    return x


@declared()
def lerp(x: Tensor, y: Tensor, weight: Tensor | float, name: str | None = None) -> Tensor:
    """The point that lies `weight` of the way from `x` to `y`."""
    return x + weight * (y - x)


@declared()
def add_n(inputs: Tensor | Sequence[Tensor], name: str | None = None) -> Tensor:
    """The sum of several tensors of one shape."""
    first, *others = [inputs] if isinstance(inputs, Tensor) else tensor_list(list(inputs), "add_n")
    for other in others:
        expect_same_shape(first.shape, other.shape, f"add_n: a {first.ir_type} and a {other.ir_type} differ in shape")
    return functools.reduce(P.add, others, first.new_cell())


def increment(x: Tensor, value: float = 1.0, name: str | None = None) -> Tensor:
    """Add `value` to a tensor of one element, in place."""
    expect_equal(x.ir_type.numel, 1, f"increment takes a tensor of one element, not a {x.ir_type}")
    return write(x, x + as_tensor(value, x.dtype))


@declared()
def fmax(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """The larger element of each pair, preferring any number to NaN."""
    return select((x >= y) | isnan(y), x, y)


@declared()
def fmin(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """The smaller element of each pair, preferring any number to NaN."""
    return select((x <= y) | isnan(y), x, y)


def atan2(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """The angle whose tangent is `x / y`, in the right quadrant. Integers give float64."""
    return P.atan2(*(t if t.dtype.is_inexact else astype(t, dtypes.float64) for t in promote(x, y)))


def hypot(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """`sqrt(x * x + y * y)`, without overflow."""
    x, y = promote(inexact(x), inexact(y))
    longest = without_gradient(P.maximum(P.absolute(x), P.absolute(y)))
    unit = select((longest == 0) | (longest == math.inf), 1, longest)
    return P.sqrt((x / unit) ** 2 + (y / unit) ** 2) * unit


def logaddexp(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """`log(exp(x) + exp(y))`, without overflow."""
    x, y = promote(inexact(x), inexact(y))
    larger, smaller = select(x > y, x, y), select(x > y, y, x)
    return larger + P.log1p(P.exp(select(P.absolute(larger) == math.inf, -math.inf, smaller - larger)))


@declared()
def copysign(x: Tensor, y: Operand, name: str | None = None) -> Tensor:
    """The magnitude of `x` with the sign of `y`."""
    y = as_tensor(y)
    if x.dtype.is_inexact and y.dtype.is_inexact and y.ndim:
        x, y = promote(x, y)
    flips = signbit(x) != signbit(y)
    return select(flips, x if x.dtype is dtypes.bool_ else -x, x)


@declared()
def heaviside(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """1 where `x` is positive, `y` where it is zero, and 0 elsewhere."""
    x, y = promote(x, y)
    return select(x == 0, y, select(x > 0, P.sign(x), 0))


def ldexp(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """`x * 2 ** y`."""
    x = inexact(x)
    return x * 2 ** (y if y.dtype.is_inexact else astype(y, x.dtype))


@primitive(Kind.HOST, elementwise_type(FLOAT), broadcasts=True)
def next_float(x: Array, y: Array) -> Array:
    return np.nextafter(x, y)


def nextafter(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """The number of this dtype that comes next after `x`, going towards `y`."""
    return next_float(*promote(x, y))


@primitive(Kind.HOST, elementwise_type(INTEGER), broadcasts=True)
def common_divisor(x: Array, y: Array) -> Array:
    return np.gcd(x, y)


def gcd(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """The greatest common divisor."""
    return common_divisor(*promote(x, y))


def lcm(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """The least common multiple."""
    return P.absolute(x // operators.maximum(gcd(x, y), 1) * y)


def bitwise_left_shift(x: Tensor, y: Operand, is_arithmetic: bool = True, name: str | None = None) -> Tensor:
    """`x << y`, which is the same whether arithmetic or logical."""
    return operators.shift_left(x, y)


def bitwise_right_shift(x: Tensor, y: Tensor | int, is_arithmetic: bool = True, name: str | None = None) -> Tensor:
    """`x >> y`. An arithmetic shift brings in copies of the sign bit, and a logical one zeros."""
    x, y = promote(x, y)
    if is_arithmetic or x.dtype is dtypes.uint8:
        return x >> y
    return select(y == 0, x, ((x >> 1) & dtypes.extreme(x.dtype, highest=True)) >> (y - 1))


clamp, div, true_divide, mul, sub = clip, divide, divide, multiply, subtract
mod = floor_mod = remainder
