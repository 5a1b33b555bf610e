"""Functions of single elements. Operands have one dtype, and broadcast against each other.

A complex gradient follows Paddle's convention: it is multiplied by the conjugate of the derivative.
"""

from __future__ import annotations

import builtins
import functools
import math
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from oarlock.core import primitives as P
from oarlock.core.autodiff.rules import Rules
from oarlock.core.primitive import Primitive, from_size, in_single_precision, primitive
from oarlock.core.primitives.rules import (
    ANY,
    BITS,
    FLOAT,
    INEXACT,
    INTEGER,
    NUMERIC,
    ORDERED,
    REAL,
    Allowed,
    broadcast_shape,
    elementwise_type,
    of_one_rank,
    real_type,
    same_type,
    shared_dtype,
)
from oarlock.core.state import local
from oarlock.core.tensor import Array, Tensor, wrap
from oarlock.ir import DType, Kind, TensorType, dtypes

_CHEAP_NATIVE_FROM, _COSTLY_NATIVE_FROM = from_size(1 << 16, broadcasts=True), from_size(1 << 13, broadcasts=True)
"""Below these sizes, NumPy has finished before a call of a kernel has paid for itself."""


def elementwise(
    allowed: Allowed, vjp: Rules | None = None, result: DType | None = None, **traits: Any
) -> Callable[[Callable[..., Array]], Primitive[Tensor]]:
    traits.setdefault("prefers_native", _COSTLY_NATIVE_FROM if traits.get("is_costly") else _CHEAP_NATIVE_FROM)
    return primitive(Kind.ELEMENTWISE, elementwise_type(allowed, result), vjp, broadcasts=True, **traits)


def conjugate(x: Tensor) -> Tensor:
    return make_complex(real(x), negative(imag(x))) if x.dtype.is_complex else x


def _kept(grad: Tensor, condition: Tensor) -> Tensor:
    return where(condition, grad, P.scalar(0, grad.dtype))


def _zeros_like(grad: Tensor) -> Tensor:
    return P.zeros_of(grad.ir_type)


@elementwise(ANY, {"x": lambda grad: grad, "y": lambda grad: grad}, works_on_sizes=True, is_linear=True, shifts=True)
def add(x: Array, y: Array) -> Array:
    return np.add(x, y)


@elementwise(
    NUMERIC, {"x": lambda grad: grad, "y": lambda grad: -grad}, works_on_sizes=True, is_linear=True, shifts=True
)
def subtract(x: Array, y: Array) -> Array:
    return np.subtract(x, y)


@elementwise(
    ANY,
    {"x": lambda grad, y: multiply(grad, conjugate(y)), "y": lambda grad, x: multiply(grad, conjugate(x))},
    works_on_sizes=True,
    distributes_over_sums=True,
    scales=True,
)
def multiply(x: Array, y: Array) -> Array:
    return np.multiply(x, y)


@elementwise(
    INEXACT,
    {"x": lambda grad, y: grad / conjugate(y), "y": lambda grad, x, y: -grad * conjugate(x / y / y)},
    is_costly=True,
    scales=True,
)
def divide(x: Array, y: Array) -> Array:
    return np.divide(x, y)


@elementwise(REAL, is_costly=True, works_on_sizes=True)
def floor_divide(x: Array, y: Array) -> Array:
    """Rounds down. An integer zero divisor gives zero; `operators` checks for one first."""
    return np.floor_divide(x, y)


@elementwise(
    REAL,
    {"x": lambda grad: grad, "y": lambda grad, x, y: -grad * floor_divide(x, y)},
    is_costly=True,
    works_on_sizes=True,
)
def remainder(x: Array, y: Array) -> Array:
    """Has the divisor's sign."""
    return np.remainder(x, y)


def needs_fractions(rule: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """For a VJP that integers cannot compute: theirs is that of float64, rounded towards zero."""

    @functools.wraps(rule)
    def applied(grad: Tensor, *rest: object) -> Tensor:
        if not grad.dtype.is_integer:
            return rule(grad, *rest)
        wide = [cast(item, dtype=dtypes.float64) if isinstance(item, Tensor) else item for item in (grad, *rest)]
        return cast(rule(*wide), dtype=grad.dtype)

    return applied


def _power_base_vjp(grad: Tensor, x: Tensor, y: Tensor) -> Tensor:
    lowered = where(y == 0, P.scalar(1, y.dtype), y - 1)  # else 0 * inf at x = 0
    return grad * conjugate(y * power(x, lowered))


@needs_fractions
def _power_exponent_vjp(grad: Tensor, x: Tensor, out: Tensor) -> Tensor:
    return grad * conjugate(out * log(where(x == 0, P.scalar(1, x.dtype), x)))


@elementwise(NUMERIC, {"x": _power_base_vjp, "y": _power_exponent_vjp}, is_costly=True)
def power(x: Array, y: Array) -> Array:
    """A negative integer power is rounded towards zero."""
    if x.dtype.kind != "i":
        return np.power(x, y)
    return np.where((y >= 0) | (np.abs(x) == 1), np.power(x, np.where(y < 0, y & 1, y)), 0).astype(x.dtype)


@needs_fractions
def _larger_share(grad: Tensor, own: Tensor, other: Tensor) -> Tensor:
    return where(own == other, grad * 0.5, _kept(grad, own > other))


@elementwise(
    ORDERED, {"x": lambda grad, x, y: _larger_share(grad, x, y), "y": lambda grad, x, y: _larger_share(grad, y, x)}
)
def maximum(x: Array, y: Array) -> Array:
    """NaN if either is. A tie splits the gradient."""
    return np.maximum(x, y)


@elementwise(
    ORDERED, {"x": lambda grad, x, y: _larger_share(grad, y, x), "y": lambda grad, x, y: _larger_share(grad, x, y)}
)
def minimum(x: Array, y: Array) -> Array:
    return np.minimum(x, y)


@elementwise(REAL, {"x": lambda grad, out: _kept(grad, out > 0)})
def relu(x: Array) -> Any:
    """`maximum(x, 0)`, with a gradient that reads only the result, so the operand need not be kept."""
    return np.maximum(x, x.dtype.type(0))


@elementwise(
    NUMERIC,
    {"x": lambda grad: negative(grad)},
    works_on_sizes=True,
    is_linear=True,
    distributes_over_sums=True,
    is_involution=True,
)
def negative(x: Array) -> Array:
    return np.negative(x)


@elementwise(REAL, {"x": lambda grad, x: grad * sign(x)})
def absolute(x: Array) -> Array:
    return np.abs(x)


@elementwise(REAL, {"x": _zeros_like})
def sign(x: Array) -> Array:
    return np.sign(x)


@elementwise(FLOAT, {"x": _zeros_like})
def floor(x: Array) -> Array:
    return np.floor(x)


@elementwise(FLOAT, {"x": _zeros_like})
def round_even(x: Array) -> Array:
    return np.rint(x)


@elementwise(INEXACT, {"x": lambda grad, out: grad * conjugate(out)}, is_costly=True)
def exp(x: Array) -> Array:
    return np.exp(x)


@elementwise(INEXACT, {"x": lambda grad, out: grad * conjugate(out + 1)}, is_costly=True)
def expm1(x: Array) -> Array:
    return np.expm1(x)


@elementwise(INEXACT, {"x": lambda grad, x: grad / conjugate(x)}, is_costly=True)
def log(x: Array) -> Array:
    return np.log(x)


@elementwise(INEXACT, {"x": lambda grad, x: grad / conjugate(x + 1)}, is_costly=True)
def log1p(x: Array) -> Array:
    return np.log1p(x)


@elementwise(INEXACT, {"x": lambda grad, out: grad * 0.5 / conjugate(out)}, is_costly=True)
def sqrt(x: Array) -> Array:
    return np.sqrt(x)


@elementwise(INEXACT, {"x": lambda grad, x: grad * conjugate(cos(x))}, is_costly=True)
def sin(x: Array) -> Array:
    return np.sin(x)


@elementwise(INEXACT, {"x": lambda grad, x: -grad * conjugate(sin(x))}, is_costly=True)
def cos(x: Array) -> Array:
    return np.cos(x)


@elementwise(INEXACT, {"x": lambda grad, out: grad * conjugate(1 - out * out)}, is_costly=True)
def tanh(x: Array) -> Array:
    return np.tanh(x)


@elementwise(INEXACT, {"x": lambda grad, out: grad * conjugate(out * (1 - out))}, is_costly=True)
@in_single_precision
def sigmoid(x: Array) -> Any:
    return 1 / (1 + np.exp(-x))


_erf_of_each = np.frompyfunc(math.erf, 1, 1)


@elementwise(
    FLOAT,
    {"x": lambda grad, x: grad * (2 / math.sqrt(math.pi)) * exp(-(x * x))},
    is_costly=True,
    prefers_native=from_size(1 << 12),  # NumPy lacks it
)
def erf(x: Array) -> Array:
    return np.asarray(_erf_of_each(x.astype(np.float64)), np.float64).astype(x.dtype)


@elementwise(
    FLOAT,
    {"y": lambda grad, y, x: grad * x / (x * x + y * y), "x": lambda grad, y, x: -grad * y / (x * x + y * y)},
    is_costly=True,
)
def atan2(y: Array, x: Array) -> Array:
    return np.arctan2(y, x)


@elementwise(ANY, result=dtypes.bool_)
def equal(x: Array, y: Array) -> Array:
    return np.equal(x, y)


@elementwise(ORDERED, result=dtypes.bool_)
def less(x: Array, y: Array) -> Array:
    return np.less(x, y)


@elementwise(ORDERED, result=dtypes.bool_)
def less_equal(x: Array, y: Array) -> Array:
    return np.less_equal(x, y)


@elementwise(BITS)
def bitwise_and(x: Array, y: Array) -> Array:
    return np.bitwise_and(x, y)


@elementwise(BITS)
def bitwise_or(x: Array, y: Array) -> Array:
    return np.bitwise_or(x, y)


@elementwise(BITS)
def bitwise_xor(x: Array, y: Array) -> Array:
    return np.bitwise_xor(x, y)


@elementwise(BITS, is_involution=True)
def bitwise_not(x: Array) -> Array:
    return np.invert(x)


@elementwise(INTEGER)
def shift_left(x: Array, y: Array) -> Array:
    """A shift by the width or more, or by a negative count, moves every bit out."""
    return np.left_shift(x, y)


@elementwise(INTEGER)
def shift_right(x: Array, y: Array) -> Array:
    """Keeps the sign."""
    return np.right_shift(x, y)


SCRAMBLE_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1))
"""SplitMix64's finalizer (Steele, Lea and Flood, 2014): each round is `(x ^ x >> shift) * factor`."""


@elementwise(INTEGER, is_costly=True)
def scramble(x: Array) -> Array:
    """A bijection on int64 whose outputs for consecutive inputs pass for independent random bits."""
    bits = x.astype(np.uint64)
    for shift, factor in SCRAMBLE_ROUNDS:
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return bits.astype(np.int64)


def _where_type(condition: TensorType, x: TensorType, y: TensorType) -> TensorType:
    if condition.dtype is not dtypes.bool_:
        raise TypeError("the condition must be bool")
    return TensorType(shared_dtype([x, y]), broadcast_shape(condition.shape, x.shape, y.shape))


@primitive(
    Kind.ELEMENTWISE,
    _where_type,
    {
        "x": lambda grad, condition: _kept(grad, condition),
        "y": lambda grad, condition: where(condition, P.scalar(0, grad.dtype), grad),
    },
    broadcasts=True,
    prefers_native=_COSTLY_NATIVE_FROM,  # NumPy's takes one element at a time
    is_linear=True,
)
def where(condition: Array, x: Array, y: Array) -> Array:
    return np.where(condition, x, y)


def _present_vjp(grad: Tensor, present: Tensor) -> Tensor:
    found = if_present(present, grad)
    found.grad_presence = present
    return found


@primitive(
    Kind.ELEMENTWISE,
    lambda present, x: x,
    {"x": _present_vjp},
    lowering=lambda present, x: _kept(x, present),
    is_linear=True,
)
def if_present(present: Array, x: Array) -> Array:
    """`x` if a bool scalar holds. Otherwise zeros, and the gradient of `x` is absent."""
    return np.where(present, x, np.zeros((), x.dtype))


@primitive(
    Kind.ELEMENTWISE,
    lambda x, *, dtype: x.with_dtype(dtype),
    {"x": lambda grad, x_type: cast(grad, dtype=x_type.dtype)},
    shortcut=lambda x, *, dtype: x if x.dtype is dtype else None,
    prefers_native=lambda x, *, dtype: x.dtype is not dtype and _CHEAP_NATIVE_FROM(x, x.with_dtype(dtype)),
    only_retypes=True,
)
def cast(x: Array, *, dtype: DType) -> Array:
    """A float that no integer holds gives the lowest int64, or int32 for narrower types, as x86 does.

    What is too large for a float8 gives its largest number.
    """
    if x.dtype == dtype.numpy:
        return x
    if x.dtype.kind == "c" and not dtype.is_complex and dtype is not dtypes.bool_:
        x = x.real
    if dtype.is_integer and x.dtype.kind not in "biu":
        wide: Any = integer_for_casts(dtype).numpy
        lowest, x = np.iinfo(wide).min, x.astype(np.float64)
        x = np.where(np.abs(x) < -float(lowest), x, lowest).astype(wide)
    elif dtype.is_float8:
        largest = np.float32(ml_dtypes.finfo(dtype.numpy).max)
        x = np.clip(x.astype(np.float32), -largest, largest)
    elif (x.itemsize <= 2 and x.dtype.kind not in "biu") or dtype.is_half:
        x = x.astype(np.float32)
    return x.astype(dtype.numpy, copy=False)


def integer_for_casts(dtype: DType) -> DType:
    """The signed type through which a float becomes an integer of this type."""
    return dtypes.int64 if dtype.itemsize == 8 or dtype is dtypes.uint32 else dtypes.int32


@primitive(Kind.ELEMENTWISE, real_type, {"x": lambda grad: make_complex(grad, _zeros_like(grad))}, regroups_parts=True)
def real(x: Array) -> Array:
    return x.real.copy(order="K")


@primitive(Kind.ELEMENTWISE, real_type, {"x": lambda grad: make_complex(_zeros_like(grad), grad)}, regroups_parts=True)
def imag(x: Array) -> Array:
    return x.imag.copy(order="K")


def _complex_type(re: TensorType, im: TensorType) -> TensorType:
    wide = shared_dtype([re, im], FLOAT) is dtypes.float64
    return TensorType(dtypes.complex128 if wide else dtypes.complex64, broadcast_shape(re.shape, im.shape))


@primitive(
    Kind.ELEMENTWISE,
    _complex_type,
    {"re": lambda grad: real(grad), "im": lambda grad: imag(grad)},
    broadcasts=True,
    regroups_parts=True,
)
def make_complex(re: Array, im: Array) -> Array:
    dtype = np.complex128 if re.itemsize == 8 else np.complex64
    out = np.empty_like(re if all(re.strides) else im, dtype, shape=np.broadcast_shapes(re.shape, im.shape))
    out.real, out.imag = re, im
    return out


def _requirement_type(x: TensorType, holds: TensorType, **attrs: object) -> TensorType:
    if x.dtype.is_inexact or holds.dtype is not dtypes.bool_:
        raise TypeError("expected integers and a bool condition")
    return x.with_shape(broadcast_shape(x.shape, holds.shape))


@primitive(Kind.ELEMENTWISE, _requirement_type, can_fail=True, broadcasts=True, is_costly=True)
def require(x: Array, holds: Array, *, error: str, problem: str, size: int = 0) -> Array:
    """Passes `x` on if `holds` everywhere. Otherwise raises the built-in exception named `error`.

    In `problem`, `{value}` stands for an offending element of `x`, and `{size}` for `size`.
    """
    if x.shape != holds.shape:
        x, holds = np.broadcast_arrays(x, holds)
    if not holds.all():
        raise requirement_error(error, problem, x[~holds].flat[0], size)
    return x


def requirement_error(error: str, problem: str, value: object, size: int) -> Exception:
    return getattr(builtins, error)(problem.replace("{value}", str(value)).replace("{size}", str(size)))  # type: ignore[no-any-return]


def _unmarked(x: Tensor) -> Tensor | None:
    recording = local.state.recording
    assert recording is not None
    return wrap(recording.operand(wrap(x.current_value())))


@primitive(Kind.VIEW, same_type, shortcut=_unmarked, works_on_sizes=True, marks_gradient=True, keeps_rows=of_one_rank)
def detach(x: Array) -> Array:
    """The same data, with no gradient."""
    return x


@primitive(Kind.VIEW, same_type, {"target": lambda grad: grad}, marks_gradient=True)
def redirect_gradient(x: Array, target: Array) -> Array:
    """The data of `x`, whose gradient goes to `target`: what a write under `no_grad` leaves in a cell."""
    return x


@primitive(Kind.VIEW, same_type, {"x": lambda grad: grad}, works_on_sizes=True)
def opaque(x: Array) -> Array:
    """The same data, but what is computed from it is not taken for a duplicate of what was computed from `x`."""
    return x
