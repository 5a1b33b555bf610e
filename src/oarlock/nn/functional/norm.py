"""Normalization: over the batch, a layer, an instance, a group of channels, or a vector's length."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from oarlock.amp.policy import autocast
from oarlock.core import primitives as P
from oarlock.core.argument_types import Ints
from oarlock.core.composite import composite, when_large
from oarlock.core.conversion import astype, widened
from oarlock.core.mutation import store, write
from oarlock.core.notices import as_api_call, unless_testing
from oarlock.core.shapes import as_shape, expect_equal, normalize_axes, sizes_equal
from oarlock.core.state import grad_mode
from oarlock.core.tensor import Tensor
from oarlock.ir import TensorType, dtypes
from oarlock.nn.functional.arguments import expect_float, is_channels_last, shown
from oarlock.tensor import norms
from oarlock.tensor.keywords import with_extra_keywords

__all__ = ["batch_norm", "group_norm", "instance_norm", "layer_norm", "local_response_norm", "normalize", "rms_norm"]

Axes = tuple[int, ...]


class _Moments(NamedTuple):
    standardized: Tensor
    mean: Tensor
    variance: Tensor
    inverse_deviation: Tensor


def _mean(x: Tensor, axes: Axes) -> Tensor:
    shape = x.shape
    return P.reduce_sum(x, axes=axes) / math.prod(shape[axis] for axis in axes)


def _moments(x: Tensor, axes: Axes, epsilon: float) -> _Moments:
    """The VJPs call this again: a compiler merges the duplicates, and higher derivatives come out right."""
    wide = widened(x)
    mean = _mean(wide, axes)
    centered = wide - mean
    variance = _mean(centered * centered, axes)
    inverse = 1 / P.sqrt(variance + epsilon)
    return _Moments(centered * inverse, mean, variance, inverse)


def _projected(grad: Tensor, standardized: Tensor, axes: Axes) -> Tensor:
    """The part of a gradient that changes neither the mean nor the variance."""
    return grad - _mean(grad, axes) - standardized * _mean(grad * standardized, axes)


def _along(vector: Tensor, like: Tensor, axis: int) -> Tensor:
    """One value per channel, ready to broadcast against `like`."""
    return P.reshape(astype(vector, like.dtype), shape=(vector.size, *[1] * (like.ndim - axis - 1)))


def _summed_to(grad: Tensor, axes: Axes, operand: TensorType) -> Tensor:
    return astype(P.reshape(P.reduce_sum(grad, axes=axes), shape=operand.shape), operand.dtype)


def _all_but(x: Tensor, axis: int) -> Axes:
    return tuple(other for other in range(x.ndim) if other != axis)


def _scaled(y: Tensor, weight: Tensor | None, bias: Tensor | None, axis: int) -> Tensor:
    y = y if weight is None else y * _along(weight, y, axis)
    return y if bias is None else y + _along(bias, y, axis)


def _batch_norm_input_vjp(grad: Tensor, x: Tensor, weight: Tensor | None, axis: int, epsilon: float) -> Tensor:
    axes = _all_but(x, axis)
    moments = _moments(x, axes, epsilon)
    factor = _scaled(moments.inverse_deviation, weight, None, axis)
    return astype(_projected(widened(grad), moments.standardized, axes) * factor, x.dtype)


def _batch_norm_weight_vjp(grad: Tensor, x: Tensor, weight_type: TensorType, axis: int, epsilon: float) -> Tensor:
    axes = _all_but(x, axis)
    return _summed_to(widened(grad) * _moments(x, axes, epsilon).standardized, axes, weight_type)


@composite(
    {
        "x": _batch_norm_input_vjp,
        "weight": _batch_norm_weight_vjp,
        "bias": lambda grad, bias_type, axis: _summed_to(widened(grad), _all_but(grad, axis), bias_type),
    },
    fuses=when_large,
    result_count=3,
    differentiable_results=1,
)
def _batch_norm(
    x: Tensor, weight: Tensor | None = None, bias: Tensor | None = None, *, axis: int, epsilon: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The result, and the batch's mean and biased variance."""
    moments, channels = _moments(x, _all_but(x, axis), epsilon), (x.shape[axis],)
    y = astype(_scaled(moments.standardized, weight, bias, axis), x.dtype)
    return y, P.reshape(moments.mean, shape=channels), P.reshape(moments.variance, shape=channels)


@composite(fuses=when_large)
def _batch_norm_inference(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    axis: int,
    epsilon: float,
) -> Tensor:
    wide = widened(x)
    factor = 1 / P.sqrt(astype(variance, wide.dtype) + epsilon)
    factor = factor if weight is None else factor * astype(weight, wide.dtype)
    return astype(_scaled(wide - _along(mean, wide, axis), factor, bias, axis), x.dtype)


def _channel_axis(operation: str, x: Tensor, data_format: str, *vectors: Tensor | None) -> int:
    expect_float(x, operation)
    if x.ndim < 2:
        raise ValueError(f"{operation} needs a batch axis and a channel axis, but the input's shape is {x.shape}")
    axis = x.ndim - 1 if is_channels_last(data_format) else 1
    _expect_sizes(operation, x, x.shape[axis], vectors)
    return axis


def _expect_sizes(operation: str, x: Tensor, size: int, operands: Sequence[Tensor | None]) -> None:
    for operand in operands:
        if not isinstance(operand, Tensor | None):
            raise TypeError(f"{operation}: a parameter must be a Tensor or None, not {type(operand).__name__}")
        if operand is not None and not (type(found := math.prod(operand.shape)) is type(size) is int and found == size):
            problem = f"{operation}: an input of shape {shown(x.shape)} needs parameters of {shown(size)} elements"
            expect_equal(operand.size, size, f"{problem}, not of shape {shown(operand.shape)}")


def _affine(weight: Tensor | None, bias: Tensor | None) -> tuple[Tensor | None, Tensor | None]:
    """Only trailing operands may be absent, so a lone bias gets a weight of ones."""
    if weight is None and bias is not None:
        weight = P.filled(tuple(bias.shape), 1, bias.dtype)
    return weight, bias


@as_api_call
def batch_norm(
    x: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.9,
    epsilon: float = 1e-5,
    data_format: str = "NCHW",
    use_global_stats: bool | None = None,
    name: str | None = None,
) -> Tensor:
    """Standardize each channel by the batch's statistics, updating the running ones, or else by the running ones.

    `use_global_stats` chooses between the two whatever the mode. If it is None, `training` does.
    """
    options = training, momentum, epsilon, data_format, use_global_stats
    return pooled_batch_norm(x, running_mean, running_var, weight, bias, *options, total=None)


def pooled_batch_norm(
    x: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float,
    epsilon: float,
    data_format: str,
    use_global_stats: bool | None,
    total: Callable[[Tensor], Tensor] | None,
) -> Tensor:
    """`batch_norm`. With `total`, which adds a tensor up over all parts of the batch, `x` is one of those parts."""
    axis = _channel_axis("batch_norm", x, data_format, running_mean, running_var, weight, bias)
    (x,) = autocast("batch_norm", x)
    running, affine, epsilon = (running_mean, running_var), _affine(weight, bias), float(epsilon)

    def by_running(x: Tensor, *affine: Tensor | None) -> tuple[Tensor, ...]:
        return _batch_norm_inference(x, *running, *affine, axis=axis, epsilon=epsilon), *running

    def by_batch(x: Tensor, *affine: Tensor | None) -> tuple[Tensor, ...]:
        if total is None:
            return _by_own_statistics(x, running, affine, axis, epsilon, momentum)
        statistics = _pooled_statistics(x, axis, total)
        y = _batch_norm_inference(x, *statistics, *affine, axis=axis, epsilon=epsilon)
        return y, *_blended(running, statistics, momentum)

    if (not training) if use_global_stats is None else use_global_stats:
        return by_running(x, *affine)[0]
    if use_global_stats is None:
        y, *updated = unless_testing(by_batch, by_running, x, *affine)
    else:
        y, *updated = by_batch(x, *affine)
    with grad_mode(False):
        for cell, value in zip(running, updated):
            store(cell, value)
    return y


def _blended(running: Sequence[Tensor], statistics: Sequence[Tensor], momentum: float) -> list[Tensor]:
    with grad_mode(False):
        return [old * momentum + astype(new, old.dtype) * (1 - momentum) for old, new in zip(running, statistics)]


def _by_own_statistics(
    x: Tensor, running: Sequence[Tensor], affine: Sequence[Tensor | None], axis: int, epsilon: float, momentum: float
) -> tuple[Tensor, ...]:
    """The result and the new running statistics. As in Paddle, one value has no spread, and changes nothing."""
    extents = [x.ir_type.shape[other] for other in _all_but(x, axis)]
    count = math.prod(extents)
    is_single = all(size == 1 for size in extents if type(size) is int) and sizes_equal(count, 1)
    if is_single:
        return x.new_cell(), *running
    y, *statistics = _batch_norm(x, *affine, axis=axis, epsilon=epsilon)
    results = y, *_blended(running, statistics, momentum)
    if is_single is None:
        return tuple(P.where(P.size_value(size=count) == 1, old, new) for old, new in zip((x, *running), results))
    return results


def _pooled_statistics(x: Tensor, axis: int, total: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
    """The mean and the biased variance of each channel, over all parts of the batch."""
    wide, axes, channels = widened(x), _all_but(x, axis), x.shape[axis]
    count = P.size_value(size=math.prod(x.shape[other] for other in axes))
    own_mean = P.reduce_sum(wide, axes=axes) / astype(P.maximum(count, P.scalar(1, count.dtype)), wide.dtype)
    centered = wide - own_mean
    # In double precision the mean of the squares loses nothing to a large mean, so one exchange is enough.
    counts, means, spreads = (
        P.broadcast(P.reshape(astype(part, dtypes.float64), shape=(part.size,)), shape=(channels,))
        for part in (count, own_mean, P.reduce_sum(centered * centered, axes=axes))
    )
    sums = total(P.concatenate(counts, counts * means, spreads + counts * means * means, axis=0))
    counts, first, second = P.split_by_lengths(sums, axis=0, lengths=(channels,) * 3)
    mean = first / counts
    return mean, P.relu(second / counts - mean * mean)


def _trailing(x: Tensor, begin_axis: int) -> Axes:
    return tuple(range(begin_axis, x.ndim))


def _over_trailing(parameter: Tensor, like: Tensor, begin_axis: int) -> Tensor:
    return P.reshape(astype(parameter, like.dtype), shape=tuple(like.shape[begin_axis:]))


def _layer_norm_input_vjp(grad: Tensor, x: Tensor, weight: Tensor | None, begin_axis: int, epsilon: float) -> Tensor:
    axes, grad = _trailing(x, begin_axis), widened(grad)
    moments = _moments(x, axes, epsilon)
    grad = grad if weight is None else grad * _over_trailing(weight, grad, begin_axis)
    return astype(_projected(grad, moments.standardized, axes) * moments.inverse_deviation, x.dtype)


def _layer_norm_weight_vjp(grad: Tensor, x: Tensor, weight_type: TensorType, begin_axis: int, epsilon: float) -> Tensor:
    standardized = _moments(x, _trailing(x, begin_axis), epsilon).standardized
    return _summed_to(widened(grad) * standardized, tuple(range(begin_axis)), weight_type)


@composite(
    {
        "x": _layer_norm_input_vjp,
        "weight": _layer_norm_weight_vjp,
        "bias": lambda grad, bias_type, begin_axis: _summed_to(widened(grad), tuple(range(begin_axis)), bias_type),
    },
    fuses=when_large,
)
def _layer_norm(
    x: Tensor, weight: Tensor | None = None, bias: Tensor | None = None, *, begin_axis: int, epsilon: float
) -> Tensor:
    y = _moments(x, _trailing(x, begin_axis), epsilon).standardized
    y = y if weight is None else y * _over_trailing(weight, y, begin_axis)
    return astype(y if bias is None else y + _over_trailing(bias, y, begin_axis), x.dtype)


def _first_normalized_axis(operation: str, x: Tensor, normalized_shape: Ints, *parameters: Tensor | None) -> int:
    wanted, shape = as_shape(normalized_shape), expect_float(x, operation).shape
    problem = f"{operation}: an input of shape {shown(shape)} does not end in normalized_shape {shown(wanted)}"
    if not 0 < len(wanted) <= len(shape):
        raise ValueError(problem)
    for a, b in zip(shape[-len(wanted) :], wanted):
        expect_equal(a, b, problem)
    _expect_sizes(operation, x, math.prod(wanted), parameters)
    return len(shape) - len(wanted)


def layer_norm(
    x: Tensor,
    normalized_shape: int | Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    epsilon: float = 1e-5,
    name: str | None = None,
    *,
    eps: float | None = None,
) -> Tensor:
    """Standardize over the trailing axes, whose sizes are `normalized_shape`. `eps` is another name for `epsilon`."""
    epsilon = epsilon if eps is None else eps
    begin_axis = _first_normalized_axis("layer_norm", x, normalized_shape, weight, bias)
    (x,) = autocast("layer_norm", x)
    return _layer_norm(x, *_affine(weight, bias), begin_axis=begin_axis, epsilon=float(epsilon))


@composite(fuses=when_large)
def _rms_norm(x: Tensor, weight: Tensor | None = None, *, begin_axis: int, epsilon: float) -> Tensor:
    wide = widened(x)
    y = wide * (1 / P.sqrt(_mean(wide * wide, _trailing(x, begin_axis)) + epsilon))
    return astype(y if weight is None else y * _over_trailing(weight, y, begin_axis), x.dtype)


def rms_norm(
    input: Tensor,
    normalized_shape: int | Sequence[int],
    weight: Tensor | None = None,
    eps: float = 1e-5,
    name: str | None = None,
) -> Tensor:
    """Divide by the root mean square over the trailing axes."""
    begin_axis = _first_normalized_axis("rms_norm", input, normalized_shape, weight)
    return _rms_norm(input, weight, begin_axis=begin_axis, epsilon=float(eps))


@composite(fuses=when_large)
def _group_norm(
    x: Tensor, weight: Tensor | None = None, bias: Tensor | None = None, *, groups: int, axis: int, epsilon: float
) -> Tensor:
    shape, wide = x.shape, widened(x)
    spatial = _all_but(x, axis)[1:]
    count = math.prod(shape[other] for other in spatial) * (shape[axis] // groups)

    def group_mean(y: Tensor) -> Tensor:
        """One for each channel, so that no large loop is cut into groups, which may be narrower than a vector."""
        sums = P.reduce_sum(y, axes=spatial) if spatial else y
        grouped = P.reshape(sums, shape=(shape[0], groups, shape[axis] // groups))
        means = P.reduce_sum(grouped, axes=(2,)) / count
        return P.reshape(P.broadcast(means, shape=tuple(grouped.shape)), shape=tuple(sums.shape))

    centered = wide - group_mean(wide)
    y = centered * (1 / P.sqrt(group_mean(centered * centered) + epsilon))
    return astype(_scaled(y, weight, bias, axis), x.dtype)


@with_extra_keywords
def group_norm(
    x: Tensor,
    num_groups: int,
    epsilon: float = 1e-5,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """Standardize each sample over each group of consecutive channels."""
    axis = _channel_axis("group_norm", x, data_format, weight, bias)
    problem = f"group_norm: {shown(x.shape[axis])} channels do not divide into {num_groups} groups"
    expect_equal(x.shape[axis] % num_groups if num_groups > 0 else 1, 0, problem)
    (x,) = autocast("group_norm", x)
    return _group_norm(x, *_affine(weight, bias), groups=int(num_groups), axis=axis, epsilon=float(epsilon))


@composite(fuses=when_large)
def _instance_norm(
    x: Tensor, weight: Tensor | None = None, bias: Tensor | None = None, *, axis: int, epsilon: float
) -> Tensor:
    return astype(_scaled(_moments(x, _all_but(x, axis)[1:], epsilon).standardized, weight, bias, axis), x.dtype)


def instance_norm(
    x: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.9,
    eps: float = 1e-5,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """Standardize each channel of each sample. As in Paddle, it keeps no running statistics."""
    if not use_input_stats:
        raise NotImplementedError("instance_norm always uses the input's statistics; use batch_norm for running ones")
    axis = _channel_axis("instance_norm", x, data_format, weight, bias)
    (x,) = autocast("instance_norm", x)
    return _instance_norm(x, *_affine(weight, bias), axis=axis, epsilon=float(eps))


def local_response_norm(
    x: Tensor,
    size: int,
    alpha: float = 1e-4,
    beta: float = 0.75,
    k: float = 1.0,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """`x / (k + alpha * m) ** beta`, where `m` is the mean square over `size` neighbouring channels."""
    axis = _channel_axis("local_response_norm", x, data_format)
    if x.ndim < 3 or size < 1:
        raise ValueError(f"local_response_norm needs 3 or more dimensions and a positive size, not {x.shape}, {size}")
    widths = [(size // 2, (size - 1) // 2) if other == axis else (0, 0) for other in range(x.ndim)]
    squares = P.pad(x * x, widths)
    total = sum(P.narrow(squares, axis, start, x.shape[axis]) for start in range(size))
    return x / (total * (alpha / size) + k) ** beta


def vector_norm(x: Tensor, p: float, axes: Axes) -> Tensor:
    """The p-norm, keeping the axes. Its gradient at zero is zero."""
    if p == 0 or math.isinf(p):
        return norms.vector_norm(x, p, axes, keepdim=True)
    total = P.reduce_sum(x * x if p == 2 else abs(x) ** p, axes=axes)
    is_zero = total == 0
    return P.where(is_zero, total, P.where(is_zero, P.scalar(1, total.dtype), total) ** (1 / p))


@with_extra_keywords
def normalize(
    x: Tensor, p: float = 2, axis: int = 1, epsilon: float = 1e-12, out: Tensor | None = None, name: str | None = None
) -> Tensor:
    """Divide by the p-norm along `axis`, or by `epsilon` where that is larger."""
    wide = widened(expect_float(x, "normalize"))
    norm = vector_norm(wide, p, normalize_axes(axis, x.ndim))
    result = astype(wide / P.maximum(norm, P.scalar(epsilon, norm.dtype)), x.dtype)
    return result if out is None else write(out, result)
