"""Dropout and its variants."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any

from oarlock.core import primitives as P
from oarlock.core import random
from oarlock.core.argument_types import FloatLike
from oarlock.core.composite import composite, when_large
from oarlock.core.conversion import astype
from oarlock.core.mutation import write
from oarlock.core.notices import unless_testing
from oarlock.core.shapes import normalize_axes
from oarlock.core.tensor import Tensor
from oarlock.ir import dtypes
from oarlock.nn.functional.arguments import expect_float, expect_rank, is_channels_last
from oarlock.tensor.keywords import with_extra_keywords

__all__ = ["alpha_dropout", "dropout", "dropout1d", "dropout2d", "dropout3d", "feature_alpha_dropout"]

_SELU_FLOOR = -1.0507009873554805 * 1.6732632423543772


def _probability(p: FloatLike) -> float:
    if not isinstance(p, numbers.Real):
        raise TypeError(f"the dropout probability must be a number, not {type(p).__name__}")
    if not 0 <= float(p) <= 1:
        raise ValueError(f"the dropout probability must be between 0 and 1, not {p}")
    return float(p)


def _survivors(x: Tensor, key: Tensor, p: Tensor | float, axes: Sequence[int]) -> Tensor:
    shape = tuple(size if axis in axes else 1 for axis, size in enumerate(x.shape))
    return random.uniform(key, shape=shape, dtype=dtypes.float32) >= p


@composite(fuses=when_large)
def _dropout(x: Tensor, key: Tensor, *, p: float, axes: tuple[int, ...], upscale: bool) -> Tensor:
    """One choice is made for each position along `axes`."""
    scaled = x * (1 / (1 - p)) if upscale else x
    return P.where(_survivors(x, key, p, axes), scaled, P.scalar(0, x.dtype))


@with_extra_keywords
def dropout(
    x: Tensor,
    p: float | Tensor = 0.5,
    axis: int | Sequence[int] | None = None,
    training: bool = True,
    inplace: bool = False,
    mode: str = "upscale_in_train",
    name: str | None = None,
) -> Tensor:
    """Zero each element with probability `p`, or with `axis` each slice along those axes.

    The mean is kept by scaling up in training, or with `mode="downscale_in_infer"` by scaling down afterwards.
    """
    if mode not in ("upscale_in_train", "downscale_in_infer"):
        raise ValueError(f"mode must be 'upscale_in_train' or 'downscale_in_infer', not {mode!r}")
    upscale = mode == "upscale_in_train"
    rate: FloatLike = P.reshape(astype(p, x.dtype), shape=()) if isinstance(p, Tensor) else _probability(p)
    if type(rate) is float and rate == 0:
        return x
    source, axes = expect_float(x, "dropout").new_cell(), normalize_axes(axis, x.ndim)

    def in_eval_mode(x: Tensor, rate: FloatLike) -> Tensor:
        return x if upscale else x * (1 - rate)

    def in_training(x: Tensor, rate: Any) -> Tensor:
        if type(rate) is float:
            return _dropout(x, random.key_for(), p=rate, axes=axes, upscale=upscale and rate < 1)
        kept = astype(_survivors(x, random.key_for(), rate, axes), x.dtype)
        return x * (P.where(rate < 1, kept / (1 - rate), kept) if upscale else kept)

    result = unless_testing(in_training, in_eval_mode, source, rate) if training else in_eval_mode(source, rate)
    return write(x, result) if inplace and (training or not upscale) else result


def dropout1d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Zero whole channels of `[batch, channels, length]` or `[channels, length]`."""
    if input.ndim not in (2, 3):
        raise ValueError(f"the input of dropout1d must have 2 or 3 dimensions, but its shape is {input.shape}")
    return dropout(input, p, list(range(input.ndim - 1)), training, inplace)


def _drop_channels(rank: int, x: Tensor, p: float, training: bool, data_format: str) -> Tensor:
    expect_rank(x, rank + 2, f"the input of dropout{rank}d")
    return dropout(x, p, [0, -1 if is_channels_last(data_format, rank) else 1], training)


def dropout2d(
    x: Tensor, p: float = 0.5, training: bool = True, data_format: str = "NCHW", name: str | None = None
) -> Tensor:
    """Zero whole channels of a batch of images."""
    return _drop_channels(2, x, p, training, data_format)


def dropout3d(
    x: Tensor, p: float = 0.5, training: bool = True, data_format: str = "NCDHW", name: str | None = None
) -> Tensor:
    """Zero whole channels of a batch of volumes."""
    return _drop_channels(3, x, p, training, data_format)


def _alpha_dropout(x: Tensor, p: float, training: bool, axes: Sequence[int]) -> Tensor:
    p = _probability(p)

    def in_training(x: Tensor) -> Tensor:
        if p == 1:
            return x * 0
        scale: float = ((1 - p) * (1 + p * _SELU_FLOOR**2)) ** -0.5
        kept = _survivors(expect_float(x, "alpha_dropout"), random.key_for(), p, axes)
        return (P.where(kept, x, P.scalar(_SELU_FLOOR, x.dtype)) - _SELU_FLOOR * p) * scale

    return unless_testing(in_training, Tensor.new_cell, x) if training else x


def alpha_dropout(x: Tensor, p: float = 0.5, training: bool = True, name: str | None = None) -> Tensor:
    """Dropout that keeps a mean of zero and a variance of one, for use with `selu`."""
    return _alpha_dropout(x, p, training, range(x.ndim))


def feature_alpha_dropout(x: Tensor, p: float = 0.5, training: bool = True, name: str | None = None) -> Tensor:
    """`alpha_dropout` of whole channels."""
    if x.ndim < 2:
        raise ValueError(f"feature_alpha_dropout needs a batch axis and a channel axis, not shape {x.shape}")
    return _alpha_dropout(x, p, training, (0, 1))
