"""Activation functions."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from oarlock.core import primitives as P
from oarlock.core import random
from oarlock.core.composite import composite, when_large
from oarlock.core.conversion import astype, inexact, widened
from oarlock.core.declaration import declared
from oarlock.core.mutation import write
from oarlock.core.notices import as_api_call, unless_testing
from oarlock.core.shapes import expect_equal, normalize_axes, normalize_axis
from oarlock.core.tensor import Tensor
from oarlock.core.views import without_gradient
from oarlock.ir import DTypeLike, TensorType, as_dtype
from oarlock.nn.functional.arguments import expect_float, expect_rank, is_channels_last, shown
from oarlock.nn.functional.shorthands import kept
from oarlock.tensor.keywords import with_extra_keywords

__all__ = [
    "celu",
    "elu",
    "elu_",
    "gelu",
    "glu",
    "gumbel_softmax",
    "hardshrink",
    "hardsigmoid",
    "hardswish",
    "hardtanh",
    "hardtanh_",
    "leaky_relu",
    "leaky_relu_",
    "log_sigmoid",
    "log_softmax",
    "logsigmoid",
    "maxout",
    "mish",
    "prelu",
    "relu",
    "relu6",
    "relu_",
    "rrelu",
    "selu",
    "sigmoid",
    "silu",
    "softmax",
    "softmax_",
    "softplus",
    "softshrink",
    "softsign",
    "swiglu",
    "swish",
    "tanh",
    "tanh_",
    "tanhshrink",
    "thresholded_relu",
    "thresholded_relu_",
]


def _activation(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """A composite of one floating-point tensor, which computes half precision in float32.

    The function has the name and the attributes of Paddle's operation.
    """
    name = function.__name__.lstrip("_")

    @functools.wraps(function)
    def body(x: Tensor, **attrs: object) -> Tensor:
        return astype(function(widened(expect_float(x, name)), **attrs), x.dtype)

    return composite(fuses=when_large, paddle_name=name)(body)


def _clamped(x: Tensor, low: float, high: float) -> Tensor:
    """NaN stays NaN, and the gradient at either bound is zero."""
    return P.where(x <= low, P.scalar(low, x.dtype), P.where(x >= high, P.scalar(high, x.dtype), x))


def relu(x: Tensor, name: str | None = None) -> Tensor:
    """`max(x, 0)`."""
    return P.relu(x)


@_activation
def _relu6(x: Tensor) -> Tensor:
    return _clamped(x, 0, 6)


def relu6(x: Tensor, name: str | None = None) -> Tensor:
    """`x` limited to between 0 and 6."""
    return _relu6(x)


@_activation
def _hardtanh(x: Tensor, *, t_min: float, t_max: float) -> Tensor:
    return _clamped(x, t_min, t_max)


@with_extra_keywords
def hardtanh(x: Tensor, min: float = -1.0, max: float = 1.0, name: str | None = None) -> Tensor:
    """`x` limited to between `min` and `max`. If they cross, `max` holds."""
    return _hardtanh(x, t_min=float(max if max < min else min), t_max=float(max))


@_activation
def _hardsigmoid(x: Tensor, *, slope: float, offset: float) -> Tensor:
    return _clamped(x * slope + offset, 0, 1)


def hardsigmoid(x: Tensor, slope: float = 0.1666667, offset: float = 0.5, name: str | None = None) -> Tensor:
    """`slope * x + offset`, limited to between 0 and 1."""
    return _hardsigmoid(x, slope=float(slope), offset=float(offset))


@_activation
def _hardswish(x: Tensor) -> Tensor:
    return x * (_clamped(x + 3, 0, 6) * (1 / 6))  # in this order, large values pass unrounded


def hardswish(x: Tensor, name: str | None = None) -> Tensor:
    """`x * relu6(x + 3) / 6`."""
    return _hardswish(x)


@_activation
def _leaky_relu(x: Tensor, *, negative_slope: float) -> Tensor:
    return P.where(x < 0, x * negative_slope, x)


def leaky_relu(x: Tensor, negative_slope: float = 0.01, name: str | None = None) -> Tensor:
    """`x` where it is positive, else `negative_slope * x`."""
    return _leaky_relu(x, negative_slope=float(negative_slope))


def _has_paddles_slopes(x: Tensor, weight: Tensor, *, data_format: str) -> bool:
    return data_format == "NCHW" and weight.ndim == 1 and type(weight.ir_type.numel) is int


def _slope_mode(x: TensorType, weight: TensorType) -> str:
    return "all" if weight.numel == 1 else "channel"


@with_extra_keywords
@declared(when=_has_paddles_slopes, implied={"mode": _slope_mode})
def prelu(x: Tensor, weight: Tensor, data_format: str = "NCHW", name: str | None = None) -> Tensor:
    """`leaky_relu` with a learned slope: one in all, or one for each channel."""
    last, count = is_channels_last(data_format), weight.size
    if weight.ndim > 1:
        raise ValueError(f"prelu: the weight must be a vector, not of shape {weight.shape}")
    shape: tuple[int, ...] = ()
    if weight.ir_type.numel != 1:
        problem = (
            f"prelu: a weight of shape {shown(weight.shape)} does not match the channels of shape {shown(x.shape)}"
        )
        axis = -1 if last else 1
        channels = x.shape[axis] if x.ndim > 1 else 1
        expect_equal((count - 1) * (count - channels), 0, problem)  # an unknown count may yet be 1
        trailing = [] if last else [1] * (x.ndim - 2)
        shape = (count, *trailing) if x.ndim else ()
    return P.where(expect_float(x, "prelu") > 0, x, x * P.reshape(astype(weight, x.dtype), shape=shape))


@as_api_call
def rrelu(
    x: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = True, name: str | None = None
) -> Tensor:
    """`leaky_relu` with a random slope for each element in training, and the mean slope otherwise."""
    if not 0 <= lower <= upper <= 1:
        raise ValueError(f"rrelu needs 0 <= lower <= upper <= 1, not {lower} and {upper}")

    def with_mean_slope(x: Tensor) -> Tensor:
        return leaky_relu(x, (lower + upper) / 2)

    def with_drawn_slopes(x: Tensor) -> Tensor:
        unit = random.uniform(random.key_for(), shape=tuple(x.shape), dtype=expect_float(x, "rrelu").dtype)
        return P.where(x >= 0, x, x * (unit * (upper - lower) + lower))

    return unless_testing(with_drawn_slopes, with_mean_slope, x) if training else with_mean_slope(x)


def _exponential_below_zero(x: Tensor, alpha: float, rate: float = 1.0) -> Tensor:
    positive = x > 0
    below = P.where(positive, P.scalar(0, x.dtype), x)  # an overflow in the unused branch would spoil the gradient
    return P.where(positive, x, P.expm1(below if rate == 1 else below * rate) * alpha)


@_activation
def _elu(x: Tensor, *, alpha: float) -> Tensor:
    return _exponential_below_zero(x, alpha)


def elu(x: Tensor, alpha: float = 1.0, name: str | None = None) -> Tensor:
    """`x` where it is positive, else `alpha * (exp(x) - 1)`."""
    return _elu(x, alpha=float(alpha))


@_activation
def _celu(x: Tensor, *, alpha: float) -> Tensor:
    return _exponential_below_zero(x, alpha, 1 / alpha)


def celu(x: Tensor, alpha: float = 1.0, name: str | None = None) -> Tensor:
    """`x` where it is positive, else `alpha * (exp(x / alpha) - 1)`."""
    if alpha == 0:
        raise ZeroDivisionError("celu: alpha must not be 0")
    return _celu(x, alpha=float(alpha))


@_activation
def _selu(x: Tensor, *, scale: float, alpha: float) -> Tensor:
    return _exponential_below_zero(x, alpha) * scale


def selu(
    x: Tensor, scale: float = 1.0507009873554805, alpha: float = 1.6732632423543772, name: str | None = None
) -> Tensor:
    """`scale * elu(x, alpha)`."""
    if scale <= 1 or alpha < 0:
        raise ValueError(f"selu needs scale > 1 and alpha >= 0, not {scale} and {alpha}")
    return _selu(x, scale=float(scale), alpha=float(alpha))


@_activation
def _gelu(x: Tensor, *, approximate: bool) -> Tensor:
    if approximate:
        return x * 0.5 * (1 + P.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x))))
    return x * 0.5 * (1 + P.erf(x * math.sqrt(0.5)))


@with_extra_keywords
def gelu(x: Tensor, approximate: bool | str = False, name: str | None = None) -> Tensor:
    """`x` times the normal distribution function of `x`, exactly or by the tanh approximation."""
    if isinstance(approximate, str) and approximate not in ("tanh", "none"):
        raise ValueError(f"approximate must be a bool, 'tanh' or 'none', not {approximate!r}")
    return _gelu(x, approximate=bool(approximate) and approximate != "none")


@with_extra_keywords
def sigmoid(x: Tensor, name: str | None = None, *, out: Tensor | None = None) -> Tensor:
    """`1 / (1 + exp(-x))`."""
    result = P.sigmoid(inexact(x))
    return result if out is None else write(out, result)


@with_extra_keywords
def tanh(x: Tensor, name: str | None = None, *, out: Tensor | None = None) -> Tensor:
    """The hyperbolic tangent."""
    result = P.tanh(inexact(x))
    return result if out is None else write(out, result)


@_activation
def _silu(x: Tensor) -> Tensor:
    return x * P.sigmoid(x)


@with_extra_keywords
def silu(x: Tensor, inplace: bool = False, name: str | None = None) -> Tensor:
    """`x * sigmoid(x)`."""
    return write(x, _silu(x.new_cell())) if inplace else _silu(x)


@with_extra_keywords
@declared()
def swish(x: Tensor, name: str | None = None) -> Tensor:
    """Another name for `silu`."""
    return _silu(x)


def _log_one_plus_exp(x: Tensor) -> Tensor:
    positive = x > 0  # one test picks both branches, so that the slope at zero is a half
    return kept(positive, x, 0) + P.log1p(P.exp(P.where(positive, -x, x)))


@_activation
def _softplus(x: Tensor, *, beta: float, threshold: float) -> Tensor:
    return P.where(x * beta > threshold, x, _log_one_plus_exp(x * beta) / beta)


@with_extra_keywords
def softplus(x: Tensor, beta: float = 1, threshold: float = 20, name: str | None = None) -> Tensor:
    """`log(1 + exp(beta * x)) / beta`, or `x` where `beta * x` exceeds `threshold`."""
    return _softplus(x, beta=float(beta), threshold=float(threshold))


@_activation
def _logsigmoid(x: Tensor) -> Tensor:
    return -_log_one_plus_exp(-x)


@with_extra_keywords
def log_sigmoid(x: Tensor, name: str | None = None) -> Tensor:
    """`log(sigmoid(x))`, without overflow."""
    return _logsigmoid(x)


logsigmoid = log_sigmoid


@_activation
def _mish(x: Tensor) -> Tensor:
    return x * P.tanh(_log_one_plus_exp(x))


@with_extra_keywords
@declared(ignored={"lambda": 20.0})
def mish(x: Tensor, name: str | None = None) -> Tensor:
    """`x * tanh(softplus(x))`."""
    return _mish(x)


@with_extra_keywords
@declared()
def softsign(x: Tensor, name: str | None = None) -> Tensor:
    """`x / (1 + |x|)`."""
    return x / (1 + abs(expect_float(x, "softsign")))


@with_extra_keywords
@declared("tanh_shrink")
def tanhshrink(x: Tensor, name: str | None = None) -> Tensor:
    """`x - tanh(x)`."""
    return x - P.tanh(x)


@with_extra_keywords
@declared()
def hardshrink(x: Tensor, threshold: float = 0.5, name: str | None = None) -> Tensor:
    """Zero where `|x|` is below `threshold`, else `x`."""
    return kept(~(abs(expect_float(x, "hardshrink")) < threshold), x, 0)


@with_extra_keywords
@declared()
def softshrink(x: Tensor, threshold: float = 0.5, name: str | None = None) -> Tensor:
    """`x` moved towards zero by `threshold`, but not past it."""
    if threshold < 0:
        raise ValueError(f"softshrink: threshold must not be negative, but is {threshold}")
    return kept(~(abs(expect_float(x, "softshrink")) <= threshold), x - P.sign(x) * threshold, 0)


@with_extra_keywords
@declared()
def thresholded_relu(x: Tensor, threshold: float = 1.0, value: float = 0.0, name: str | None = None) -> Tensor:
    """`x` where it exceeds `threshold`, else `value`."""
    return kept(expect_float(x, "thresholded_relu") > threshold, x, value)


def _halves(x: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    axis = normalize_axis(axis, x.ndim)
    size = x.shape[axis]
    expect_equal(size % 2, 0, f"axis {axis} of shape {shown(x.shape)} cannot be split in half")
    return P.narrow(x, axis, 0, size // 2), P.narrow(x, axis, size // 2, size // 2)


@with_extra_keywords
def glu(x: Tensor, axis: int = -1, name: str | None = None) -> Tensor:
    """The first half along `axis`, times the sigmoid of the second."""
    value, gate = _halves(x, axis)
    return value * P.sigmoid(gate)


@with_extra_keywords
@declared()
def swiglu(x: Tensor, y: Tensor | None = None, name: str | None = None) -> Tensor:
    """`silu(x) * y`. Without `y`, the two are the halves of the last axis of `x`."""
    gate, value = _halves(x, -1) if y is None else (x, y)
    return _silu(gate) * value


def _at_first_maximum(x: Tensor, axis: int) -> Tensor:
    values = without_gradient(x)
    return P.positions(x.ir_type.shape, axis) == P.first_position(values, P.reduce_max(values, axes=(axis,)), axis)


@with_extra_keywords
@declared()
def maxout(x: Tensor, groups: int, axis: int = 1, name: str | None = None) -> Tensor:
    """The maximum of each run of `groups` channels."""
    expect_rank(x, 4, "the input of maxout")
    if axis not in (1, -1, 3) or groups < 1:
        raise ValueError(f"maxout needs axis 1, 3 or -1 and positive groups, not {axis} and {groups}")
    axis, shape = axis % 4, x.shape
    expect_equal(shape[axis] % groups, 0, f"maxout: {shown(shape[axis])} channels do not divide into runs of {groups}")
    leading, trailing = (*shape[:axis], shape[axis] // groups), shape[axis + 1 :]
    runs = P.reshape(x, shape=(*leading, groups, *trailing))
    largest = P.reduce_sum(kept(_at_first_maximum(runs, axis + 1), runs, 0), axes=(axis + 1,))
    return P.reshape(largest, shape=(*leading, *trailing))


def _shifted(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    wide = widened(x)
    return wide - P.reduce_max(without_gradient(wide), axes=axes)  # the shift cancels, so it needs no gradient


def _softmax_vjp(grad: Tensor, out: Tensor, axis: int) -> Tensor:
    wide, y = widened(grad), widened(out)
    return astype(y * (wide - P.reduce_sum(wide * y, axes=normalize_axes(axis, y.ndim))), grad.dtype)


@composite({"x": _softmax_vjp}, fuses=when_large, paddle_name="softmax")
def _softmax(x: Tensor, *, axis: int) -> Tensor:
    axes = normalize_axes(axis, x.ndim)
    powers = P.exp(_shifted(x, axes))
    return astype(powers * (1 / P.reduce_sum(powers, axes=axes)), x.dtype)


def _log_softmax_vjp(grad: Tensor, out: Tensor, axis: int) -> Tensor:
    wide = widened(grad)
    return astype(wide - P.exp(widened(out)) * P.reduce_sum(wide, axes=normalize_axes(axis, out.ndim)), grad.dtype)


@composite({"x": _log_softmax_vjp}, fuses=when_large, paddle_name="log_softmax")
def _log_softmax(x: Tensor, *, axis: int) -> Tensor:
    axes = normalize_axes(axis, x.ndim)
    shifted = _shifted(x, axes)
    return astype(shifted - P.log(P.reduce_sum(P.exp(shifted), axes=axes)), x.dtype)


def _logits(operation: str, x: Tensor, dtype: DTypeLike | None) -> Tensor:
    return expect_float(x if dtype is None else astype(x, as_dtype(dtype)), operation)


@with_extra_keywords
def softmax(
    x: Tensor, axis: int = -1, dtype: DTypeLike | None = None, name: str | None = None, *, out: Tensor | None = None
) -> Tensor:
    """`exp(x)`, scaled to sum to one along `axis`. `x` is first cast to `dtype`."""
    result = _softmax(_logits("softmax", x, dtype), axis=normalize_axis(axis, x.ndim))
    return result if out is None else write(out, result)


@with_extra_keywords
def log_softmax(x: Tensor, axis: int = -1, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    """`log(softmax(x))`, without underflow."""
    return _log_softmax(_logits("log_softmax", x, dtype), axis=normalize_axis(axis, x.ndim))


@as_api_call
def gumbel_softmax(
    x: Tensor, temperature: float = 1.0, hard: bool = False, axis: int = -1, name: str | None = None
) -> Tensor:
    """A differentiable sample of the categories with logits `x`. With `hard` it is one-hot, with the soft gradient."""
    if temperature <= 0:
        raise ValueError(f"gumbel_softmax: temperature must be positive, not {temperature}")
    wide = widened(expect_float(x, "gumbel_softmax"))
    unit = random.uniform(random.key_for(), shape=tuple(x.shape), dtype=wide.dtype)
    soft = astype(softmax((wide - P.log(-P.log(unit + 1e-30))) / temperature, axis), x.dtype)
    if not hard or not x.ndim:
        return soft
    return astype(_at_first_maximum(soft, normalize_axis(axis, x.ndim)), x.dtype) + (soft - without_gradient(soft))


def _in_place(function: Any) -> Callable[..., Tensor]:
    @functools.wraps(function)
    def overwriting(x: Tensor, *args: object, **kwargs: object) -> Tensor:
        return write(x, astype(function(x.new_cell(), *args, **kwargs), x.dtype))

    overwriting.__name__ = overwriting.__qualname__ = f"{function.__name__}_"
    overwriting.__doc__ = f"`{function.__name__}`, in place."
    return overwriting


elu_, hardtanh_, leaky_relu_, relu_ = map(_in_place, (elu, hardtanh, leaky_relu, relu))
softmax_, tanh_, thresholded_relu_ = map(_in_place, (softmax, tanh, thresholded_relu))
