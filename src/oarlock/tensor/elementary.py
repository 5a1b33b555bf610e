"""Elementary functions of single elements. Integers become the default dtype where the result needs it."""

from __future__ import annotations

import math
from collections.abc import Callable

import ml_dtypes
import numpy as np

from oarlock.core import operators
from oarlock.core import primitives as P
from oarlock.core.argument_types import Operand
from oarlock.core.conversion import astype, inexact, promote, widened
from oarlock.core.declaration import declared
from oarlock.core.primitive import Primitive, primitive
from oarlock.core.primitives.rules import FLOAT, elementwise_type
from oarlock.core.tensor import Array, Tensor
from oarlock.ir import Kind, dtypes
from oarlock.tensor.attribute import imag, real

__all__ = [
    "abs",
    "acos",
    "acosh",
    "angle",
    "asin",
    "asinh",
    "atan",
    "atanh",
    "ceil",
    "conj",
    "cos",
    "cosh",
    "deg2rad",
    "erf",
    "exp",
    "expm1",
    "floor",
    "frac",
    "frexp",
    "isfinite",
    "isinf",
    "isnan",
    "isneginf",
    "isposinf",
    "isreal",
    "log",
    "log1p",
    "log2",
    "log10",
    "logit",
    "nan_to_num",
    "neg",
    "negative",
    "positive",
    "rad2deg",
    "reciprocal",
    "round",
    "rsqrt",
    "sgn",
    "sigmoid",
    "sign",
    "signbit",
    "sin",
    "sinc",
    "sinh",
    "sqrt",
    "square",
    "stanh",
    "tan",
    "tanh",
    "trunc",
]

Formula = Callable[[Tensor], Tensor]


def select(condition: Tensor, x: Operand, y: Operand) -> Tensor:
    """`where`, with promotion. One of the two choices may be a number."""
    return P.where(condition, *promote(x, y))


def checked(x: Tensor, holds: Tensor, problem: str) -> Tensor:
    """`x`, once `holds` is found true everywhere. Otherwise raises ValueError, in every mode."""
    return select(P.require(holds, holds, error="ValueError", problem=problem), x, 0)


def of_floats(label: str, doc: str, formula: Formula) -> Callable[..., Tensor]:
    """The public function for a formula on floating-point or complex elements."""
    is_one_step = isinstance(formula, Primitive)

    def function(x: Tensor, name: str | None = None) -> Tensor:
        x = inexact(x)
        return formula(x) if is_one_step or not x.dtype.is_half else astype(formula(widened(x)), x.dtype)

    function.__name__ = function.__qualname__ = label
    function.__doc__ = doc
    return function


def _atan(x: Tensor) -> Tensor:
    return P.atanh(x * 1j) * -1j if x.dtype.is_complex else P.atan2(x, P.scalar(1, x.dtype))


def _sinc(x: Tensor) -> Tensor:
    turned = x * math.pi
    is_tiny = operators.absolute(turned) < 1e-4  # where the series is exact, and unlike the quotient has derivatives
    safe = select(is_tiny, 1, turned)
    return select(is_tiny, 1 - turned * turned / 6, P.sin(safe) / safe)


exp = of_floats("exp", "e to the power of each element.", P.exp)
expm1 = of_floats("expm1", "`exp(x) - 1`, accurate near zero.", P.expm1)
log = of_floats("log", "The natural logarithm.", P.log)
log1p = of_floats("log1p", "`log(1 + x)`, accurate near zero.", P.log1p)
log2 = of_floats("log2", "The logarithm to base 2.", P.log2)
log10 = of_floats("log10", "The logarithm to base 10.", P.log10)
sqrt = of_floats("sqrt", "The square root.", P.sqrt)
rsqrt = declared()(of_floats("rsqrt", "`1 / sqrt(x)`.", lambda x: 1 / P.sqrt(x)))
reciprocal = declared()(of_floats("reciprocal", "`1 / x`.", lambda x: 1 / x))
sin = of_floats("sin", "The sine of angles in radians.", P.sin)
cos = of_floats("cos", "The cosine of angles in radians.", P.cos)
tan = declared()(of_floats("tan", "The tangent of angles in radians.", lambda x: P.sin(x) / P.cos(x)))
asin = of_floats("asin", "The inverse sine, in radians.", P.asin)
acos = of_floats("acos", "The inverse cosine, in radians.", P.acos)
atan = declared()(of_floats("atan", "The inverse tangent, in radians.", _atan))
sinh = of_floats("sinh", "The hyperbolic sine.", P.sinh)
cosh = of_floats("cosh", "The hyperbolic cosine.", P.cosh)
tanh = of_floats("tanh", "The hyperbolic tangent.", P.tanh)
asinh = of_floats("asinh", "The inverse hyperbolic sine.", P.asinh)
acosh = of_floats("acosh", "The inverse hyperbolic cosine.", P.acosh)
atanh = of_floats("atanh", "The inverse hyperbolic tangent.", P.atanh)
sinc = of_floats("sinc", "`sin(pi * x) / (pi * x)`, and 1 at zero.", _sinc)
sigmoid = of_floats("sigmoid", "`1 / (1 + exp(-x))`.", P.sigmoid)
erf = of_floats("erf", "The error function.", P.erf)
deg2rad = of_floats("deg2rad", "Degrees as radians.", lambda x: x * (math.pi / 180))
rad2deg = of_floats("rad2deg", "Radians as degrees.", lambda x: x * (180 / math.pi))


@declared()
def stanh(x: Tensor, scale_a: float = 0.67, scale_b: float = 1.7159, name: str | None = None) -> Tensor:
    """`scale_b * tanh(scale_a * x)`."""
    return scale_b * P.tanh(scale_a * x)


@declared()
def logit(x: Tensor, eps: float | None = None, name: str | None = None) -> Tensor:
    """The inverse of `sigmoid`. With `eps`, `x` is first limited to `[eps, 1 - eps]`."""
    x = inexact(x)
    chance = widened(x)
    if eps:
        chance = select(chance < eps, eps, select(chance > 1 - eps, 1 - eps, chance))
    return astype(P.log(chance) - P.log1p(-chance), x.dtype)


def abs(x: Tensor, name: str | None = None) -> Tensor:
    """The magnitude."""
    return operators.absolute(x)


def neg(x: Tensor, name: str | None = None) -> Tensor:
    """`-x`."""
    return P.negative(x)


negative = neg


def positive(x: Tensor, name: str | None = None) -> Tensor:
    """`+x`, which is `x` itself."""
    if x.dtype is dtypes.bool_:
        raise TypeError("positive: bool is not supported")
    return x


@declared()
def square(x: Tensor, name: str | None = None) -> Tensor:
    """`x * x`."""
    return P.multiply(x, x)


def sign(x: Tensor, name: str | None = None) -> Tensor:
    """-1, 0 or 1; for a complex number, its direction."""
    return x / select(x == 0, 1, abs(x)) if x.dtype.is_complex else P.sign(x)


sgn = sign


def signbit(x: Tensor, name: str | None = None) -> Tensor:
    """Which elements have their sign bit set, as -0.0 does."""
    return P.sign_bit(widened(x)) if x.dtype.is_inexact else x < 0


def floor(x: Tensor, name: str | None = None) -> Tensor:
    """Round down."""
    return P.floor(x) if x.dtype.is_inexact else x.new_cell()


@declared()
def ceil(x: Tensor, name: str | None = None) -> Tensor:
    """Round up."""
    return -P.floor(-x) if x.dtype.is_inexact else x.new_cell()


@declared()
def trunc(input: Tensor, name: str | None = None) -> Tensor:
    """Round towards zero."""
    return P.where(input < 0, ceil(input), floor(input))


def frac(x: Tensor, name: str | None = None) -> Tensor:
    """What `trunc` takes away."""
    return x - trunc(x)


def round(x: Tensor, decimals: int = 0, name: str | None = None) -> Tensor:
    """Round to a number of decimals. Halves go to the even neighbour, and integers stay as they are."""
    if x.dtype.is_complex:
        return P.make_complex(round(P.real(x), decimals), round(P.imag(x), decimals))
    if not x.dtype.is_inexact:
        return x.new_cell()
    if decimals < 0:
        return astype(P.round_even(widened(x) / 10.0**-decimals) * 10.0**-decimals, x.dtype)
    return astype(P.round_even(widened(x) * 10.0**decimals) / 10.0**decimals, x.dtype) if decimals else P.round_even(x)


@primitive(
    Kind.HOST,
    lambda x: [elementwise_type(FLOAT)(x)] * 2,
    {"x": lambda grad, out: grad / 2 ** out[1]},
    result_count=2,
    differentiable_results=1,
)
def split_exponent(x: Array) -> tuple[Array, ...]:
    return tuple(part.astype(x.dtype) for part in np.frexp(x.astype(np.float64)))


def frexp(x: Tensor, name: str | None = None) -> tuple[Tensor, Tensor]:
    """A mantissa of magnitude in [0.5, 1) and an exponent, such that `x == mantissa * 2 ** exponent`."""
    mantissa, exponent = split_exponent(x)
    return mantissa, exponent


@declared()
def isnan(x: Tensor, name: str | None = None) -> Tensor:
    """Which elements are NaN."""
    return x != x


@declared()
def isinf(x: Tensor, name: str | None = None) -> Tensor:
    """Which elements are infinite."""
    return isinf(P.real(x)) | isinf(P.imag(x)) if x.dtype.is_complex else P.absolute(inexact(x)) == math.inf


@declared()
def isfinite(x: Tensor, name: str | None = None) -> Tensor:
    """Which elements are neither infinite nor NaN."""
    return isfinite(P.real(x)) & isfinite(P.imag(x)) if x.dtype.is_complex else P.absolute(inexact(x)) < math.inf


def isposinf(x: Tensor, name: str | None = None) -> Tensor:
    """Which elements are positive infinity."""
    return x == math.inf


def isneginf(x: Tensor, name: str | None = None) -> Tensor:
    """Which elements are negative infinity."""
    return x == -math.inf


def nan_to_num(
    x: Tensor, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None, name: str | None = None
) -> Tensor:
    """Replace NaN and the infinities, the latter by default with the extreme finite values."""
    if x.dtype.is_complex:
        return P.make_complex(*(nan_to_num(part(x), nan, posinf, neginf) for part in (P.real, P.imag)))
    if not x.dtype.is_inexact:
        return x.new_cell()
    largest = float(ml_dtypes.finfo(x.dtype.numpy).max)
    result = select(isposinf(x), largest if posinf is None else posinf, select(isnan(x), nan, x))
    return select(isneginf(x), -largest if neginf is None else neginf, result)


def conj(x: Tensor, name: str | None = None) -> Tensor:
    """The complex conjugate."""
    return P.conjugate(x.new_cell())


def isreal(x: Tensor, name: str | None = None) -> Tensor:
    """Which elements have no imaginary part."""
    return imag(x) == 0


@declared()
def angle(x: Tensor, name: str | None = None) -> Tensor:
    """The argument of a complex number, in radians: pi for a negative real one."""
    x = inexact(x)
    return P.atan2(imag(x), select(x == 0, 1, real(x)))
