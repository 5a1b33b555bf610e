"""Special functions. Their references compute in float64 with NumPy alone."""

from __future__ import annotations

import functools
import math
from statistics import NormalDist
from typing import Any

import numpy as np

from oarlock.core import primitives as P
from oarlock.core.conversion import inexact, promote
from oarlock.core.declaration import declared
from oarlock.core.primitive import primitive
from oarlock.core.primitives.elementary import with_slope
from oarlock.core.primitives.rules import FLOAT, elementwise_type
from oarlock.core.tensor import Array, Tensor
from oarlock.ir import Kind
from oarlock.tensor.elementary import of_floats

__all__ = [
    "digamma",
    "erfinv",
    "gammainc",
    "gammaincc",
    "gammaln",
    "i0",
    "i0e",
    "i1",
    "i1e",
    "lgamma",
    "multigammaln",
    "polygamma",
]

_BERNOULLI_NUMBERS = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)
"""B2, B4, ..."""
_BESSEL_SERIES_UP_TO = 25
_EPSILON = np.finfo(np.float64).eps
_MOST_TERMS = 100_000
_ERF_FITTED_UP_TO, _ERF_DEGREE, _ELEMENTS_IN_CACHE = 0.999, 26, 1 << 13


def _log_gamma_of(x: float) -> float:
    try:
        return math.lgamma(x)
    except (ValueError, OverflowError):
        return math.inf


def _inverse_erf_of(x: float) -> float:
    if not abs(x) < 1:
        return x * math.inf if abs(x) == 1 else math.nan
    root = math.copysign(NormalDist().inv_cdf((1 - abs(x)) / 2) / math.sqrt(2), x)
    if abs(x) < 0.5:  # a Newton step restores the digits that 1 - x lost
        root -= (math.erf(root) - x) * math.sqrt(math.pi) / 2 * math.exp(root * root)
    return root


def _log_of_slack(x: Array) -> Array:
    return np.log((1 - x) * (1 + x))  # type: ignore[no-any-return]


@functools.cache
def _inverse_erf_over_x() -> np.polynomial.Chebyshev:
    """As a function of `_log_of_slack` it is smooth (Giles, 2010), so a polynomial has it to the last digits."""
    spread = (np.polynomial.chebyshev.chebpts1(4 * _ERF_DEGREE) + 1) / 2
    nodes = np.sqrt(-np.expm1(spread * math.log1p(-(_ERF_FITTED_UP_TO**2))))
    slacks, ratios = _log_of_slack(nodes), np.array([_inverse_erf_of(x) / x for x in nodes])
    rough = np.polynomial.Chebyshev.fit(slacks, ratios, _ERF_DEGREE)
    return rough + np.polynomial.Chebyshev.fit(slacks, ratios - rough(slacks), _ERF_DEGREE)  # its own rounding


def _inverse_erf_of_each(x: Array) -> Array:
    """Scripts draw whole models' weights through this, so only the far tails go one by one."""
    flat = x.astype(np.float64, order="C").reshape(-1)
    for start in range(0, flat.size, _ELEMENTS_IN_CACHE):
        part = flat[start : start + _ELEMENTS_IN_CACHE]
        is_fitted = np.abs(part) < _ERF_FITTED_UP_TO
        part[~is_fitted] = list(map(_inverse_erf_of, part[~is_fitted].tolist()))
        part[is_fitted] *= _inverse_erf_over_x()(_log_of_slack(part[is_fitted]))
    return flat.reshape(x.shape)


_log_gamma_of_each = np.vectorize(_log_gamma_of, [np.float64])


def _polygamma(x: Tensor, order: int) -> Tensor:
    return polygamma_function(inexact(x), order=order)


_log_gamma: Any = with_slope("log_gamma", _log_gamma_of_each, lambda x: _polygamma(x, 0), FLOAT, Kind.HOST)
_inverse_erf: Any = with_slope(
    "inverse_erf",
    _inverse_erf_of_each,
    lambda x: math.sqrt(math.pi) / 2 * P.exp(_inverse_erf(x) ** 2),
    FLOAT,
    Kind.HOST,
)


def _polygamma_of_positive(x: Array, order: int) -> Any:
    """Step up to where the asymptotic series is exact, collecting a term for each step."""
    steps = 12 + order
    total = sum(math.factorial(order) / (x + step) ** (order + 1) for step in range(steps))
    far = x + steps
    total += math.factorial(order - 1) / far**order if order else -np.log(far)
    total += math.factorial(order) / (2 * far ** (order + 1))
    for k, number in enumerate(_BERNOULLI_NUMBERS, 1):
        total += number * math.factorial(2 * k + order - 1) / math.factorial(2 * k) / far ** (2 * k + order)
    return (-1) ** (order + 1) * total


@primitive(Kind.HOST, elementwise_type(FLOAT), {"x": lambda grad, x, order: grad * _polygamma(x, order + 1)})
def polygamma_function(x: Array, *, order: int) -> Array:
    wide = x.astype(np.float64)
    is_negative = wide < 0
    value = _polygamma_of_positive(np.where(is_negative, 1 - wide, wide), order)
    cotangent_slope = np.polynomial.Polynomial([0, 1])
    for _ in range(order):
        cotangent_slope = cotangent_slope.deriv() * np.polynomial.Polynomial([-1, 0, -1])
    reflected = (-1) ** order * value - np.pi ** (order + 1) * cotangent_slope(1 / np.tan(np.pi * (wide % 1)))
    reflected = np.where(wide % 1 == 0, np.inf if order % 2 else np.nan, reflected)
    return np.where(is_negative, reflected, value).astype(x.dtype)


def _bessel_vjp(grad: Tensor, x: Tensor, out: Tensor, order: int, scaled: bool) -> Tensor:
    slope = (
        bessel_function(x, order=abs(order - 1), scaled=scaled) + bessel_function(x, order=order + 1, scaled=scaled)
    ) / 2
    return grad * (slope - P.sign(x) * out if scaled else slope)


@primitive(Kind.HOST, elementwise_type(FLOAT), {"x": _bessel_vjp})
def bessel_function(x: Array, *, order: int, scaled: bool) -> Array:
    """The modified Bessel function of the first kind; if `scaled`, times `exp(-abs(x))`."""
    size = np.abs(x.astype(np.float64))
    near, far = np.minimum(size, _BESSEL_SERIES_UP_TO), np.maximum(size, _BESSEL_SERIES_UP_TO)
    series = term = (near / 2) ** order / math.factorial(order)
    for k in range(1, 45):
        term = term * near * near / (4 * k * (k + order))
        series = series + term
    asymptote = term = 1 / np.sqrt(2 * np.pi * far)
    for k in range(1, 20):
        term = term * ((2 * k - 1) ** 2 - 4 * order**2) / (8 * k * far)
        asymptote = asymptote + term
    value = np.where(size <= _BESSEL_SERIES_UP_TO, series * np.exp(-near), asymptote)
    if not scaled:
        value = np.where(np.isinf(size), np.inf, value * np.exp(size))
    return (value * np.sign(x) if order % 2 else value).astype(x.dtype)


def _gamma_series(a: Array, x: Array) -> Array:
    total = term = 1 / a
    for k in range(1, _MOST_TERMS):
        term = term * x / (a + k)
        total = total + term
        if not np.any(term > total * _EPSILON):
            break
    return total


def _gamma_fraction(a: Array, x: Array) -> Any:
    """Legendre's continued fraction, by Lentz's method."""
    ratio, total = np.inf, 1 / (x + 1 - a)
    inverse = total
    for k in range(1, _MOST_TERMS):
        numerator, denominator = k * (a - k), x + 2 * k + 1 - a
        inverse, ratio = 1 / (denominator + numerator * inverse), denominator + numerator / ratio
        total = total * inverse * ratio
        if not np.any(np.abs(inverse * ratio - 1) > 4 * _EPSILON):
            break
    return total


def _no_shape_gradient() -> Tensor:
    raise NotImplementedError("gammainc and gammaincc have a gradient only for their second argument")


def _incomplete_gamma_vjp(grad: Tensor, a: Tensor, x: Tensor, upper: bool) -> Tensor:
    return (-grad if upper else grad) * P.exp((a - 1) * P.log(x) - x - _log_gamma(a))


@primitive(
    Kind.HOST,
    elementwise_type(FLOAT),
    {"a": _no_shape_gradient, "x": _incomplete_gamma_vjp},
    broadcasts=True,
    can_fail=True,
)
def incomplete_gamma_function(a: Array, x: Array, *, upper: bool) -> Array:
    dtype = x.dtype
    a, x = np.broadcast_arrays(a.astype(np.float64), x.astype(np.float64))
    if np.any((a < 0) | (x < 0)):
        raise ValueError("the arguments of the incomplete gamma function must not be negative")
    is_near = x < a + 1
    tail = np.empty(x.shape)
    tail[is_near] = _gamma_series(a[is_near], x[is_near])
    tail[~is_near] = _gamma_fraction(a[~is_near], x[~is_near])
    tail = np.where(np.isinf(x), 0, tail * np.exp(a * np.log(x) - x - _log_gamma_of_each(a)))
    tail = np.where((a == 0) & (x > 0), is_near, tail)
    return np.where(is_near == upper, 1 - tail, tail).astype(dtype)


lgamma = gammaln = of_floats("lgamma", "The logarithm of the gamma function's magnitude.", _log_gamma)
digamma = of_floats("digamma", "The derivative of `lgamma`.", lambda x: polygamma_function(x, order=0))
erfinv = of_floats("erfinv", "The inverse of the error function.", _inverse_erf)
i0 = of_floats("i0", "The modified Bessel function of order 0.", lambda x: bessel_function(x, order=0, scaled=False))
i1 = of_floats("i1", "The modified Bessel function of order 1.", lambda x: bessel_function(x, order=1, scaled=False))
i0e = of_floats("i0e", "`i0(x) * exp(-abs(x))`, without overflow.", lambda x: bessel_function(x, order=0, scaled=True))
i1e = of_floats("i1e", "`i1(x) * exp(-abs(x))`, without overflow.", lambda x: bessel_function(x, order=1, scaled=True))


@declared()
def polygamma(x: Tensor, n: int, name: str | None = None) -> Tensor:
    """The `n`th derivative of `digamma`."""
    if not isinstance(n, int):
        raise TypeError(f"polygamma: n must be an int, not {type(n).__name__}")
    if n < 0:
        raise ValueError(f"polygamma: n must not be negative, but is {n}")
    return _polygamma(x, n)


def multigammaln(x: Tensor, p: int, name: str | None = None) -> Tensor:
    """The logarithm of the multivariate gamma function of dimension `p`."""
    if p < 1:
        raise ValueError(f"multigammaln: p must be at least 1, not {p}")
    return sum((lgamma(x - k / 2) for k in range(1, p)), lgamma(x)) + p * (p - 1) / 4 * math.log(math.pi)


def gammainc(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """The regularized lower incomplete gamma function of shape `x`, integrated up to `y`."""
    return incomplete_gamma_function(*promote(inexact(x), inexact(y)), upper=False)


@declared()
def gammaincc(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """`1 - gammainc(x, y)`, accurate when it is small."""
    return incomplete_gamma_function(*promote(inexact(x), inexact(y)), upper=True)
