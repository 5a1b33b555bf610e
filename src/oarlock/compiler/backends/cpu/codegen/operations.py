"""Each elementwise primitive as LLVM instructions on vectors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from oarlock.compiler.backends.cpu.codegen import elementary, vector_math
from oarlock.compiler.backends.cpu.codegen.emitter import Function, Type, Val, floor_divide
from oarlock.core.primitives.elementwise import SCRAMBLE_ROUNDS, integer_for_casts
from oarlock.ir import DType, dtypes
from oarlock.ir.dtypes import Category


def stored_element(dtype: DType) -> str:
    """The LLVM type in memory. Types that kernels only move around are integers of their width."""
    return {dtypes.float32: "float", dtypes.float64: "double"}.get(dtype) or f"i{8 * dtype.itemsize}"


def from_memory(value: Val, dtype: DType) -> Val:
    return value.differs(0) if dtype is dtypes.bool_ else value


def to_memory(value: Val, dtype: DType) -> Val:
    return value.convert("zext", "i8") if dtype is dtypes.bool_ else value


def literal(f: Function, data: bytes, dtype: DType, lanes: int) -> Val:
    type_ = Type("i1" if dtype is dtypes.bool_ else stored_element(dtype), lanes)
    return f.constant(np.frombuffer(data, dtype.numpy)[0] if type_.is_float else int.from_bytes(data, "little"), type_)


def apply(name: str, source: DType, result: DType, *operands: Val) -> Val:
    """The primitive `name`, whose last operand has the dtype `source`."""
    if name == "cast":
        return cast(operands[0], source, result)
    table = _UNSIGNED if source.is_unsigned else _BY_CATEGORY[source.category]
    if name not in table:
        raise NotImplementedError(
            f"{name} has no native code for {source.label}; give it a `lowering`, or the kind HOST"
        )
    value: Val = table[name](*operands)
    return value


def cast(x: Val, source: DType, target: DType) -> Val:
    if source.is_half:
        x, source = _widened(x, source), dtypes.float32
    if target.is_half:
        return _narrowed(cast(x, source, dtypes.float32), target)
    if target is dtypes.bool_:
        return x.differs(0)
    element, is_unsigned = stored_element(target), source is dtypes.bool_ or source.is_unsigned
    grows = Type(element).bits > x.type.bits
    if target.is_inexact:
        return x.convert(
            ("fpext" if grows else "fptrunc") if source.is_inexact else "uitofp" if is_unsigned else "sitofp", element
        )
    if source.is_inexact:
        bits = 8 * integer_for_casts(target).itemsize
        fits = x.intrinsic("fabs") < 2.0 ** (bits - 1)
        return fits.select(x.convert("fptosi", f"i{bits}"), -(1 << bits - 1)).convert("trunc", element)
    return x.convert(("zext" if is_unsigned else "sext") if grows else "trunc", element)


# The 16-bit floats are converted with integer arithmetic, because plain x86-64 has no instructions for them.


def _widened(x: Val, dtype: DType) -> Val:
    bits = x.convert("zext", "i32")
    if dtype is dtypes.bfloat16:
        return (bits << 16).convert("bitcast", "float")
    magnitude = (bits & 0x7FFF) << 13
    scaled = (magnitude.convert("bitcast", "float") * 2.0**112).convert("bitcast", "i32")
    finite_or_not = (magnitude >= 0x7C00 << 13).select(magnitude | 0x7F800000, scaled)
    return (finite_or_not | (bits & 0x8000) << 16).convert("bitcast", "float")


def _narrowed(x: Val, dtype: DType) -> Val:
    """Rounds to nearest, ties to even."""
    bits = x.convert("bitcast", "i32")
    if dtype is dtypes.bfloat16:
        return x.differs(x).select(0x7FC0, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16).convert("trunc", "i16")
    size, magnitude = x.intrinsic("fabs"), bits & 0x7FFFFFFF
    normal = (magnitude - (112 << 23) + 0xFFF + (magnitude >> 13 & 1)) >> 13
    denormal = (size + 0.5).convert("bitcast", "i32") - 0x3F000000  # the addition does the rounding
    rounded = x.differs(x).select(0x7E00, (size >= 65536.0).select(0x7C00, (size < 2.0**-14).select(denormal, normal)))
    return (rounded | bits >> 16 & 0x8000).convert("trunc", "i16")


def _float_remainder(x: Val, y: Val) -> Val:
    rest = vector_math.libm("fmod", x, y)
    return rest.equals(0.0).select(rest.intrinsic("copysign", y), ((rest < 0.0) ^ (y < 0.0)).select(rest + y, rest))


def _float_floor_divide(x: Val, y: Val) -> Val:
    rest = vector_math.libm("fmod", x, y)
    quotient = ((x - rest) / y).intrinsic("rint")
    quotient = (rest.differs(0.0) & ((rest < 0.0) ^ (y < 0.0))).select(quotient - 1.0, quotient)
    return y.equals(0.0).select(x / y, quotient)


def _integer_power(x: Val, y: Val, *, is_signed: bool = True) -> Val:
    f, is_negative = x.f, y < 0 if is_signed else y.differs(y)
    result, base, rest = f.variable(x.like(1)), f.variable(x), f.variable(is_negative.select(y & 1, y))
    with f.repeat() as stop_if:
        stop_if(~rest.value.differs(0).any())
        result.value = (rest.value & 1).equals(1).select(result.value * base.value, result.value)
        base.value, rest.value = base.value * base.value, rest.value >> 1
    return (is_negative & x.differs(1) & x.differs(-1)).select(0, result.value)


def _shift(opcode: str) -> Callable[[Val, Val], Val]:
    def shift(x: Val, count: Val) -> Val:
        in_range = count.compare("ult", "", x.type.bits)
        beyond = x.binary("ashr", x.type.bits - 1) if opcode == "ashr" else x.like(0)
        return in_range.select(x.binary(opcode, count), beyond)

    return shift


def _scramble(x: Val) -> Val:
    for shift, factor in SCRAMBLE_ROUNDS:
        x = (x ^ x >> shift) * factor
    return x


def _unsigned_divide(x: Val, y: Val) -> Val:
    return y.equals(0).select(0, x // y.equals(0).select(1, y))


def _intrinsic(name: str) -> Callable[..., Val]:
    return lambda x, *others: x.intrinsic(name, *others)


def _remainder_by(divide: Callable[[Val, Val], Val]) -> Callable[[Val, Val], Val]:
    return lambda x, y: y.equals(0).select(0, x - divide(x, y) * y)


# A complex number is held as an integer, whose low half is the real part.


def _complex_part(x: Val, number: int) -> Val:
    bits = x.type.bits // 2
    return (x >> number * bits).convert("trunc", f"i{bits}").convert("bitcast", "float" if bits == 32 else "double")


def _make_complex(re: Val, im: Val) -> Val:
    bits = re.type.bits
    low, high = (part.convert("bitcast", f"i{bits}").convert("zext", f"i{2 * bits}") for part in (re, im))
    return low | high << bits


Table = dict[str, Callable[..., Any]]

_COMMON: Table = {
    "add": Val.__add__,
    "subtract": Val.__sub__,
    "multiply": Val.__mul__,
    "negative": Val.__neg__,
    "equal": Val.equals,
    "less": Val.__lt__,
    "less_equal": Val.__le__,
    "where": Val.select,
    "bitwise_and": Val.__and__,
    "bitwise_or": Val.__or__,
    "bitwise_xor": Val.__xor__,
    "bitwise_not": Val.__invert__,
    "real": lambda x: x,
    "imag": lambda x: x.like(0),
}
_FLOAT: Table = _COMMON | {
    "multiply_add": _intrinsic("fmuladd"),
    "divide": Val.__truediv__,
    "floor_divide": _float_floor_divide,
    "remainder": _float_remainder,
    "make_complex": _make_complex,
    "sign_bit": lambda x: x.convert("bitcast", f"i{x.type.bits}") < 0,
    **elementary.FUNCTIONS,
    "maximum": lambda x, y: x.differs(x).select(x, (x > y).select(x, y)),
    "minimum": lambda x, y: x.differs(x).select(x, (x < y).select(x, y)),
    "relu": lambda x: (x < 0.0).select(0.0, x),
    "sign": lambda x: (x > 0.0).select(1.0, (x < 0.0).select(-1.0, x.intrinsic("fabs"))),
    "absolute": _intrinsic("fabs"),
    "floor": _intrinsic("floor"),
    "round_even": _intrinsic("rint"),
    "sqrt": _intrinsic("sqrt"),
    **{
        name: getattr(vector_math, name)
        for name in ("exp", "expm1", "log", "log1p", "sin", "cos", "tanh", "sigmoid", "erf")
    },
}
_SIGNED: Table = _COMMON | {
    "floor_divide": lambda x, y: floor_divide(x.f, x, y),
    "remainder": _remainder_by(lambda x, y: floor_divide(x.f, x, y)),
    "power": _integer_power,
    "maximum": _intrinsic("smax"),
    "minimum": _intrinsic("smin"),
    "relu": lambda x: x.intrinsic("smax", 0),
    "sign": lambda x: x.intrinsic("smax", -1).intrinsic("smin", 1),
    "absolute": lambda x: (x < 0).select(-x, x),
    "shift_left": _shift("shl"),
    "shift_right": _shift("ashr"),
    "scramble": _scramble,
}
_UNSIGNED: Table = _SIGNED | {
    "floor_divide": _unsigned_divide,
    "remainder": _remainder_by(_unsigned_divide),
    "power": lambda x, y: _integer_power(x, y, is_signed=False),
    "maximum": _intrinsic("umax"),
    "minimum": _intrinsic("umin"),
    "relu": lambda x: x,
    "sign": lambda x: x.intrinsic("umin", 1),
    "absolute": lambda x: x,
    "less": lambda x, y: x.compare("ult", "", y),
    "less_equal": lambda x, y: x.compare("ule", "", y),
    "shift_right": _shift("lshr"),
}
_BOOL: Table = _UNSIGNED | {"add": Val.__or__, "multiply": Val.__and__, "maximum": Val.__or__, "minimum": Val.__and__}
_COMPLEX: Table = {"real": lambda x: _complex_part(x, 0), "imag": lambda x: _complex_part(x, 1)}
_BY_CATEGORY = {Category.BOOL: _BOOL, Category.INTEGER: _SIGNED, Category.FLOAT: _FLOAT, Category.COMPLEX: _COMPLEX}
