"""Normalizations that also add a residual, or return their statistics."""

from __future__ import annotations

import math

from oarlock.core.conversion import astype, widened
from oarlock.core.shapes import normalize_axis
from oarlock.core.tensor import Tensor
from oarlock.core.views import without_gradient
from oarlock.incubate.nn.functional.products import fused_dropout_add, plus, quantized_output
from oarlock.nn import functional as F


def _rows(x: Tensor, begin_axis: int) -> Tensor:
    """As a matrix, with one row for each group that is normalized."""
    axis = normalize_axis(begin_axis, x.ndim)
    return x.reshape([math.prod(x.shape[:axis]), math.prod(x.shape[axis:])])


def _moments(rows: Tensor) -> tuple[Tensor, Tensor]:
    wide = widened(without_gradient(rows))
    return wide.mean(1), wide.var(1, unbiased=False)


def normalized_last(x: Tensor, scale: Tensor | None, bias: Tensor | None, epsilon: float) -> Tensor:
    """`layer_norm` over the last axis."""
    return F.layer_norm(x, x.shape[-1:], scale, bias, epsilon)


def fused_rms_norm(
    x: Tensor,
    norm_weight: Tensor,
    norm_bias: Tensor | None,
    epsilon: float,
    begin_norm_axis: int = 1,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    quant_scale: float = -1,
    quant_round_type: int = 0,
    quant_max_bound: float = 0,
    quant_min_bound: float = 0,
) -> tuple[Tensor, Tensor]:
    """The RMS norm of `x + bias + residual`, and that sum."""
    summed = plus(plus(x, bias), residual)
    rows = _rows(summed, begin_norm_axis)
    normalized = plus(F.rms_norm(rows, rows.shape[1:], norm_weight, epsilon), norm_bias)
    out = astype(normalized, x.dtype).reshape(x.shape)
    return quantized_output(out, quant_scale, quant_round_type, quant_max_bound, quant_min_bound), summed


def fused_layer_norm(
    x: Tensor,
    norm_weight: Tensor | None,
    norm_bias: Tensor | None,
    epsilon: float,
    residual_alpha: float = 1.0,
    begin_norm_axis: int = 1,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    quant_scale: float = -1,
    quant_round_type: int = 0,
    quant_max_bound: float = 0,
    quant_min_bound: float = 0,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The layer norm of `x + bias + residual_alpha * residual`, that sum, and each row's mean and variance.

    With neither `norm_weight` nor `norm_bias`, the sum is not normalized.
    """
    out = summed = plus(x, bias) if residual is None else plus(x, bias) + residual * residual_alpha
    rows = _rows(summed, begin_norm_axis)
    if norm_weight is not None or norm_bias is not None:
        out = normalized_last(rows, norm_weight, norm_bias, epsilon).reshape(x.shape)
    out = quantized_output(out, quant_scale, quant_round_type, quant_max_bound, quant_min_bound)
    return out, summed, *_moments(rows)


def fused_rms_norm_ext(
    x: Tensor, scale: Tensor, epsilon: float = 1e-5, name: str | None = None
) -> tuple[Tensor, Tensor]:
    """The RMS norm over the last axis, in the dtype of `scale`, and each row's inverse root mean square."""
    mean_square = widened(without_gradient(_rows(x, -1))).square().mean(1)
    return astype(F.rms_norm(x, x.shape[-1:], scale, epsilon), scale.dtype), (mean_square + epsilon).rsqrt()


def fast_rms_norm(x: Tensor, scale: Tensor, epsilon: float = 1e-5) -> tuple[Tensor, Tensor]:
    """The same as `fused_rms_norm_ext`."""
    return fused_rms_norm_ext(x, scale, epsilon)


def fast_ln(x: Tensor, scale: Tensor, bias: Tensor, epsilon: float = 1e-5) -> tuple[Tensor, Tensor, Tensor]:
    """The layer norm over the last axis, and each row's mean and inverse standard deviation."""
    mean, variance = _moments(_rows(x, -1))
    return astype(normalized_last(x, scale, bias, epsilon), scale.dtype), mean, (variance + epsilon).rsqrt()


def fused_bias_dropout_residual_layer_norm(
    x: Tensor,
    residual: Tensor,
    bias: Tensor | None = None,
    ln_scale: Tensor | None = None,
    ln_bias: Tensor | None = None,
    dropout_rate: float = 0.5,
    ln_epsilon: float = 1e-5,
    training: bool = True,
    mode: str = "upscale_in_train",
    name: str | None = None,
) -> Tensor:
    """`layer_norm(residual + dropout(x + bias))`."""
    summed = fused_dropout_add(plus(x, bias), residual, dropout_rate, training, mode)
    return normalized_last(summed, ln_scale, ln_bias, ln_epsilon)
