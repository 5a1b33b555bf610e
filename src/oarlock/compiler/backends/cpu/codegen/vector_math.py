"""Transcendental functions on whole vectors, where LLVM would call libm once for each lane.

Each reduces its argument to a small range and sums a series there. They are right for infinities, NaN and
denormals, and the tests bound their error at 4 units in the last place.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from oarlock.compiler.backends.cpu.codegen.emitter import Type, Val

_LN2_HIGH = {32: 0.693359375, 64: 0.6931471803691238}
"""Few enough digits that its product with an exponent is exact."""
_LN2_LOW = {32: math.log(2) - 0.693359375, 64: 1.9082149292705877e-10}
_MANTISSA = {32: 23, 64: 52}
_BIAS = {32: 127, 64: 1023}
_ERF_SERIES = (
    1.12837921,
    0.636616497,
    0.102814407,
    -0.0193217043,
    2.05697483e-4,
    1.25176178e-3,
    -3.81006702e-4,
    4.07088605e-5,
)
"""A minimax fit of -log(erfc(x)) / x on [0, 4], weighted so that erf's relative error is 3.6e-8."""
_LARGEST_REDUCED_ANGLE = 1e5


def libm(name: str, *operands: Val) -> Val:
    """A C library function, applied to each lane."""
    f, type_ = operands[0].f, operands[0].type
    result = f.variable(operands[0])
    with f.count(0, type_.lanes) as lane:
        value = f.call(Type(type_.element), name + "f" * (type_.bits == 32), *[x.lane(lane) for x in operands])
        result.value = result.value.with_lane(lane, value)
    return result.value  # type: ignore[no-any-return]


def polynomial(x: Val, coefficients: Sequence[float]) -> Val:
    total = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total.intrinsic("fmuladd", x, coefficient)
    return total


def _bits(x: Val) -> Val:
    return x.convert("bitcast", f"i{x.type.bits}")


def _clamped(x: Val, low: float, high: float) -> Val:
    """NaN passes through."""
    x = (x < low).select(low, x)
    return (x > high).select(high, x)


def _nearest_integer(x: Val) -> tuple[Val, Val]:
    """As a float and as an integer, by adding a number so large that the fraction is rounded away."""
    shift = x.like(1.5 * 2.0 ** _MANTISSA[x.type.bits])
    shifted = x + shift
    return shifted - shift, _bits(shifted) - _bits(shift)


def _power_of_two(exponent: Val, like: Val) -> Val:
    bits = like.type.bits
    return ((exponent + _BIAS[bits]) << _MANTISSA[bits]).convert("bitcast", like.type.element)


def _split_exponential(x: Val) -> tuple[Val, Val]:
    """n and p, with exp(x) = 2**n * (1 + p)."""
    bits = x.type.bits
    whole, exponent = _nearest_integer(x * (1 / math.log(2)))
    rest = whole.intrinsic("fmuladd", -_LN2_LOW[bits], whole.intrinsic("fmuladd", -_LN2_HIGH[bits], x))
    series = polynomial(rest, [1 / math.factorial(n) for n in range(2, 8 if bits == 32 else 14)])
    return exponent, (rest * rest).intrinsic("fmuladd", series, rest)


def exp(x: Val) -> Val:
    lowest, highest = (-104.0, 89.0) if x.type.bits == 32 else (-746.0, 710.0)
    exponent, fraction = _split_exponential(_clamped(x, lowest, highest))
    half = exponent.binary("ashr", 1)  # two factors, so that the result may be denormal or overflow
    first = _power_of_two(half, x)
    power: Val = fraction.intrinsic("fmuladd", first, first) * _power_of_two(exponent - half, x)
    return power


def _moderate_expm1(x: Val) -> Val:
    """For arguments whose exponential is a normal number."""
    exponent, fraction = _split_exponential(x)
    scale = _power_of_two(exponent, x)
    return fraction.intrinsic("fmuladd", scale, scale - 1.0)


def expm1(x: Val) -> Val:
    return (x > 40.0).select(exp(x), _moderate_expm1(_clamped(x, -40.0, 40.0)).intrinsic("copysign", x))


def tanh(x: Val) -> Val:
    size = x.intrinsic("fabs")
    grown = _moderate_expm1((size > 20.0).select(20.0, size) * 2.0)
    return (grown / (grown + 2.0)).intrinsic("copysign", x)


def sigmoid(x: Val) -> Val:
    small = exp(-x.intrinsic("fabs"))  # never overflows, so results may be denormal
    return (x < 0.0).select(small, 1.0) / (small + 1.0)


def erf(x: Val) -> Val:
    if x.type.bits == 64:
        return libm("erf", x)
    size = x.intrinsic("fabs")
    size = (size > 4.0).select(4.0, size)
    return _moderate_expm1(-size * polynomial(size, _ERF_SERIES)).intrinsic("copysign", x)


def log(x: Val) -> Val:
    bits = x.type.bits
    mantissa = _MANTISSA[bits]
    is_denormal = x < 2.0 ** (1 - _BIAS[bits])
    raw = _bits(is_denormal.select(x * 2.0**mantissa, x))
    exponent = (raw - _bits(x.like(math.sqrt(0.5)))).binary("ashr", mantissa)
    excess = (raw - (exponent << mantissa)).convert("bitcast", x.type.element) - 1.0
    whole = exponent.convert("trunc", "i32").convert("sitofp", x.type.element) - is_denormal.select(
        x.like(mantissa), 0.0
    )
    ratio = excess / (excess + 2.0)  # log(1 + e) = 2 atanh(ratio) = e - ratio * (e - the series' tail)
    tail = ratio * ratio * polynomial(ratio * ratio, [2 / n for n in range(3, 11 if bits == 32 else 23, 2)])
    small = whole.intrinsic("fmuladd", _LN2_LOW[bits], ratio * (tail - excess)) + excess
    result = whole.intrinsic("fmuladd", _LN2_HIGH[bits], small)
    special = x.equals(0.0).select(-math.inf, (x < 0.0).select(math.nan, x))
    return ((x > 0.0) & (x < math.inf)).select(result, special)


def log1p(x: Val) -> Val:
    rounded = x + 1.0  # the factor below makes up for this rounding
    return (rounded.equals(1.0) | x.equals(math.inf)).select(x, log(rounded) * (x / (rounded - 1.0)))


def _sinusoid(name: str, quarter_turns: int) -> Callable[[Val], Val]:
    def function(x: Val) -> Val:
        if x.type.bits == 64:
            return libm(name, x)
        wide = x.convert("fpext", "double")
        whole, turns = _nearest_integer(wide * (2 / math.pi))
        high = round(math.pi / 2 * 2**32) / 2**32
        low = math.pi / 2 - high + math.cos(math.pi / 2)  # the cosine is what the double pi / 2 lacks
        rest = (wide - whole * high - whole * low).convert("fptrunc", "float")
        square, quadrant = rest * rest, turns.convert("trunc", "i32") + quarter_turns
        sine = rest * polynomial(square, [(-1) ** n / math.factorial(2 * n + 1) for n in range(5)])
        cosine = polynomial(square, [(-1) ** n / math.factorial(2 * n) for n in range(6)])
        chosen = (quadrant & 1).equals(0).select(sine, cosine)
        result = x.f.variable((quadrant & 2).equals(0).select(chosen, -chosen))
        is_large = x.intrinsic("fabs") > _LARGEST_REDUCED_ANGLE
        with x.f.when(is_large.any()):
            result.value = is_large.select(libm(name, x), result.value)
        return result.value  # type: ignore[no-any-return]

    return function


sin, cos = _sinusoid("sin", 0), _sinusoid("cos", 1)
