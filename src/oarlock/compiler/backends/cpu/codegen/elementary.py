"""The rarer elementary functions on whole vectors.

A float32 is computed in double precision, where a plain formula neither overflows nor loses the digits that count, so
the error is hardly more than the last rounding. A float64 goes to the C library, one lane at a time.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from oarlock.compiler.backends.cpu.codegen.emitter import Val
from oarlock.compiler.backends.cpu.codegen.vector_math import exp, expm1, libm, log, log1p, polynomial

_ARCTANGENT_SERIES = [(-1) ** n / (2 * n + 1) for n in range(11)]
"""Right to 2e-10 up to the tangent of pi / 8."""
_OVERFLOWS = 100.0
"""In float32, the hyperbolic sine and cosine of this are infinite."""


def _widened(c_name: str, formula: Callable[..., Val]) -> Callable[..., Val]:
    def function(*operands: Val) -> Val:
        if operands[0].type.bits == 64:
            return libm(c_name, *operands)
        return formula(*[x.convert("fpext", "double") for x in operands]).convert("fptrunc", "float")

    return function


def _size(x: Val, limit: float = math.inf) -> Val:
    size = x.intrinsic("fabs")
    return size if limit == math.inf else (size > limit).select(limit, size)


def _atan2(y: Val, x: Val) -> Val:
    rise, run = _size(y), _size(x)
    is_steep = rise > run
    ratio = is_steep.select(run, rise) / is_steep.select(rise, run)
    ratio = rise.equals(run).select(rise.equals(0.0).select(rise, 1.0), ratio)  # two zeros, or two infinities
    is_far = ratio > math.tan(math.pi / 8)
    near = is_far.select((ratio - 1.0) / (ratio + 1.0), ratio)
    angle = near * polynomial(near * near, _ARCTANGENT_SERIES) + is_far.select(x.like(math.pi / 4), 0.0)
    angle = is_steep.select(math.pi / 2 - angle, angle)
    is_left = x.convert("bitcast", "i64") < 0
    return is_left.select(math.pi - angle, angle).intrinsic("copysign", y)


def _other_leg(x: Val) -> Val:
    product: Val = (1.0 - x) * (x + 1.0)
    return product.intrinsic("sqrt")


def _sinh(x: Val) -> Val:
    grown = expm1(_size(x, _OVERFLOWS))
    half: Val = (grown + grown / (grown + 1.0)) * 0.5
    return half.intrinsic("copysign", x)


def _cosh(x: Val) -> Val:
    grown = exp(_size(x, _OVERFLOWS))
    return (grown + 1.0 / grown) / 2.0


def _asinh(x: Val) -> Val:
    size, square = _size(x), x * x
    excess = size + square / ((square + 1.0).intrinsic("sqrt") + 1.0)
    return log1p(size.equals(math.inf).select(size, excess)).intrinsic("copysign", x)


def _acosh(x: Val) -> Val:
    return log(x + (x - 1.0).intrinsic("sqrt") * (x + 1.0).intrinsic("sqrt"))


def _atanh(x: Val) -> Val:
    size = _size(x)
    return (size > 1.0).select(math.nan, log1p(size * 2.0 / (1.0 - size)) * 0.5).intrinsic("copysign", x)


def _power(x: Val, y: Val) -> Val:
    result = x.f.variable(exp(y * log(x)))
    is_special = ~((x > 0.0) & (x < math.inf) & (_size(y) < math.inf))
    with x.f.when(is_special.any()):
        result.value = is_special.select(libm("pow", x, y), result.value)
    return result.value  # type: ignore[no-any-return]


FUNCTIONS = {
    "log2": _widened("log2", lambda x: log(x) * (1 / math.log(2))),
    "log10": _widened("log10", lambda x: log(x) * (1 / math.log(10))),
    "atan2": _widened("atan2", _atan2),
    "asin": _widened("asin", lambda x: _atan2(x, _other_leg(x))),
    "acos": _widened("acos", lambda x: _atan2(_other_leg(x), x)),
    "sinh": _widened("sinh", _sinh),
    "cosh": _widened("cosh", _cosh),
    "asinh": _widened("asinh", _asinh),
    "acosh": _widened("acosh", _acosh),
    "atanh": _widened("atanh", _atanh),
    "power": _widened("pow", _power),
}
