"""Elementary functions of single elements. Integers become the default dtype where the result needs it."""

from __future__ import annotations

import math
from collections.abc import Callable

from oarlock.core import operators
from oarlock.core import primitives as P
from oarlock.core.conversion import inexact
from oarlock.core.tensor import Tensor
from oarlock.tensor.spellings import torch_keywords

__all__ = [
    "abs",
    "ceil",
    "cos",
    "erf",
    "exp",
    "expm1",
    "floor",
    "isfinite",
    "isinf",
    "isnan",
    "log",
    "log1p",
    "log2",
    "log10",
    "neg",
    "reciprocal",
    "round",
    "rsqrt",
    "sigmoid",
    "sign",
    "sin",
    "sqrt",
    "square",
    "tan",
    "tanh",
    "trunc",
]


def of_floats(label: str, doc: str, formula: Callable[[Tensor], Tensor]) -> Callable[..., Tensor]:
    """The public function for a formula on floating-point or complex elements."""

    def function(x: Tensor, name: str | None = None) -> Tensor:
        return formula(inexact(x))

    function.__name__ = function.__qualname__ = label
    function.__doc__ = doc
    return torch_keywords(function)


exp = of_floats("exp", "e to the power of each element.", P.exp)
expm1 = of_floats("expm1", "`exp(x) - 1`, accurate near zero.", P.expm1)
log = of_floats("log", "The natural logarithm.", P.log)
log1p = of_floats("log1p", "`log(1 + x)`, accurate near zero.", P.log1p)
log2 = of_floats("log2", "The logarithm to base 2.", lambda x: P.log(x) / math.log(2))
log10 = of_floats("log10", "The logarithm to base 10.", lambda x: P.log(x) / math.log(10))
sqrt = of_floats("sqrt", "The square root.", P.sqrt)
rsqrt = of_floats("rsqrt", "`1 / sqrt(x)`.", lambda x: 1 / P.sqrt(x))
reciprocal = of_floats("reciprocal", "`1 / x`.", lambda x: 1 / x)
sin = of_floats("sin", "The sine of angles in radians.", P.sin)
cos = of_floats("cos", "The cosine of angles in radians.", P.cos)
tan = of_floats("tan", "The tangent of angles in radians.", lambda x: P.sin(x) / P.cos(x))
tanh = of_floats("tanh", "The hyperbolic tangent.", P.tanh)
sigmoid = of_floats("sigmoid", "`1 / (1 + exp(-x))`.", P.logistic)
erf = of_floats("erf", "The error function.", P.erf)


@torch_keywords
def abs(x: Tensor, name: str | None = None) -> Tensor:
    """The magnitude."""
    return operators.absolute(x)


@torch_keywords
def neg(x: Tensor, name: str | None = None) -> Tensor:
    """`-x`."""
    return P.negative(x)


@torch_keywords
def square(x: Tensor, name: str | None = None) -> Tensor:
    """`x * x`."""
    return P.multiply(x, x)


@torch_keywords
def sign(x: Tensor, name: str | None = None) -> Tensor:
    """-1, 0 or 1."""
    return P.sign(x)


@torch_keywords
def floor(x: Tensor, name: str | None = None) -> Tensor:
    """Round down."""
    return P.floor(x) if x.dtype.is_inexact else x._alias()


@torch_keywords
def ceil(x: Tensor, name: str | None = None) -> Tensor:
    """Round up."""
    return -P.floor(-x) if x.dtype.is_inexact else x._alias()


@torch_keywords
def trunc(input: Tensor, name: str | None = None) -> Tensor:
    """Round towards zero."""
    return P.where(input < 0, ceil(input), floor(input))


@torch_keywords
def round(x: Tensor, decimals: int = 0, name: str | None = None) -> Tensor:
    """Round to a number of decimals. Halves go to the even neighbour."""
    return P.round_even(x * 10.0**decimals) / 10.0**decimals if x.dtype.is_inexact else x._alias()


@torch_keywords
def isnan(x: Tensor, name: str | None = None) -> Tensor:
    """Which elements are NaN."""
    return x != x


@torch_keywords
def isinf(x: Tensor, name: str | None = None) -> Tensor:
    """Which elements are infinite."""
    return P.absolute(inexact(x)) == math.inf


@torch_keywords
def isfinite(x: Tensor, name: str | None = None) -> Tensor:
    """Which elements are neither infinite nor NaN."""
    return P.absolute(inexact(x)) < math.inf
