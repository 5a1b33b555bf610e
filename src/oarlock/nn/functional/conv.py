"""Convolution and transposed convolution in one to three dimensions."""

from __future__ import annotations

import math
from typing import Any

from oarlock.amp.policy import autocast
from oarlock.core import primitives as P
from oarlock.core.argument_types import Ints, PaddingLike, ShapeLike, is_several
from oarlock.core.composite import always, composite
from oarlock.core.mutation import prefer_layout
from oarlock.core.shapes import as_shape, expect_at_least, expect_equal
from oarlock.core.tensor import Tensor
from oarlock.nn.functional.arguments import (
    expect_rank,
    from_channels_last,
    is_channels_last,
    per_axis,
    shown,
    spatial_sizes,
    to_channels_last,
    window_padding,
)
from oarlock.tensor.keywords import with_extra_keywords

__all__ = ["conv1d", "conv1d_transpose", "conv2d", "conv2d_transpose", "conv3d", "conv3d_transpose"]


def window_first(weight: Tensor) -> tuple[int, ...]:
    """The order of axes in which a weight is kept in memory."""
    return (*range(2, weight.ndim), 1, 0)


def _finished(y: Tensor, bias: Tensor | None, channels_last: bool) -> Tensor:
    if bias is not None:
        count, filters = math.prod(bias.shape), y.shape[-1]
        problem = f"a bias of shape {shown(bias.shape)} does not match {shown(filters)} output channels"
        expect_equal((count - 1) * (count - filters), 0, problem)  # a single one serves them all
        y = P.add(y, P.broadcast_to(P.reshape(bias, shape=(count,)), (filters,)))
    return from_channels_last(y, channels_last)


@composite(fuses=always, weights=(1, 2))
def _conv(x: Tensor, weight: Tensor, bias: Tensor | None = None, *, channels_last: bool, **geometry: Any) -> Tensor:
    """`geometry` is strides, padding, dilations and groups."""
    kernel = P.transpose(weight, perm=window_first(weight))
    return _finished(P.convolution(to_channels_last(x, channels_last), kernel, **geometry), bias, channels_last)


@composite(fuses=always, weights=(1, 2))
def _conv_transpose(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, *, channels_last: bool, **geometry: Any
) -> Tensor:
    """`geometry` is that of `conv`, and the output's `spatial` sizes."""
    kernel = P.transpose(weight, perm=window_first(weight))
    y = P.convolution_transposed(to_channels_last(x, channels_last), kernel, **geometry)
    return _finished(y, bias, channels_last)


def _attributes(
    rank: int,
    x: Tensor,
    weight: Tensor,
    stride: Ints,
    padding: PaddingLike,
    dilation: Ints,
    groups: int,
    data_format: str,
) -> dict[str, Any]:
    last = is_channels_last(data_format, rank)
    expect_rank(x, rank + 2, f"the input of a {rank}-D convolution")
    expect_rank(weight, rank + 2, f"the weight of a {rank}-D convolution")
    if groups < 1:
        raise ValueError(f"groups must be positive, not {groups}")
    prefer_layout(weight, window_first(weight))
    strides = per_axis(stride, rank, "stride")
    is_same = isinstance(padding, str) and padding.upper() == "SAME"
    return {
        "channels_last": last,
        "strides": strides,
        "padding": window_padding(padding, x, weight.shape[2:], strides, last),
        "dilations": per_axis(1 if is_same else dilation, rank, "dilation"),  # as in Paddle, "SAME" cancels dilation
        "groups": int(groups),
    }


def _expect_channels(x: Tensor, weight: Tensor, channels: int, channels_last: bool) -> None:
    found = x.shape[-1 if channels_last else 1]
    if type(found) is not int or type(channels) is not int or found != channels:
        problem = f"convolution: an input of shape {shown(x.shape)} has {shown(found)} channels"
        expect_equal(found, channels, f"{problem}, but a weight of shape {shown(weight.shape)} takes {shown(channels)}")


def convolve(rank: int, x: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Tensor:
    """`options` are stride, padding, dilation, groups and data_format."""
    attrs = _attributes(rank, x, weight, *options)
    _expect_channels(x, weight, weight.shape[1] * attrs["groups"], attrs["channels_last"])
    return _conv(*autocast(f"conv{rank}d", x, weight, bias), **attrs)


def convolve_transposed(
    rank: int,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    output_padding: Ints,
    output_size: ShapeLike | None,
    *options: Any,
) -> Tensor:
    attrs = _attributes(rank, x, weight, *options)
    _expect_channels(x, weight, weight.shape[0], attrs["channels_last"])
    extras = per_axis(output_padding, rank, "output_padding", least=0)
    if output_size is not None and any(extras):
        raise ValueError("output_padding and output_size cannot both be given")
    sizes, strides = spatial_sizes(x, attrs["channels_last"]), attrs["strides"]
    least = [
        (size - 1) * stride + dilation * (window - 1) + 1 - sum(pair)
        for size, stride, dilation, window, pair in zip(
            sizes, strides, attrs["dilations"], weight.shape[2:], attrs["padding"]
        )
    ]
    if output_size is None:
        spatial = tuple(size + extra for size, extra in zip(least, extras))
    else:
        spatial = as_shape(output_size if is_several(output_size) else [output_size] * rank)
        expect_equal(len(spatial), rank, f"output_size must have {rank} sizes, not {len(spatial)}")
    problem = f"an output of {shown(spatial)} must exceed {shown(least)} by less than the strides {list(strides)}"
    for size, low, stride in zip(spatial, least, strides):
        expect_at_least(size, 1, f"the padding leaves an output of {shown(spatial)}")
        expect_at_least(size, low, problem)
        expect_at_least(low + stride - 1, size, problem)
    operands = autocast(f"conv{rank}d_transpose", x, weight, bias)
    return _conv_transpose(*operands, spatial=spatial, **attrs)


@with_extra_keywords
def conv1d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: PaddingLike = 0,
    dilation: Ints = 1,
    groups: int = 1,
    data_format: str = "NCL",
    name: str | None = None,
) -> Tensor:
    """Cross-correlate with a weight of shape `[out, in / groups, length]`."""
    return convolve(1, x, weight, bias, stride, padding, dilation, groups, data_format)


def conv1d_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: PaddingLike = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
    output_size: ShapeLike | None = None,
    data_format: str = "NCL",
    name: str | None = None,
) -> Tensor:
    """The transpose of `conv1d`, with a weight of shape `[in, out / groups, length]`."""
    options = stride, padding, dilation, groups, data_format
    return convolve_transposed(1, x, weight, bias, output_padding, output_size, *options)


@with_extra_keywords
def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: PaddingLike = 0,
    dilation: Ints = 1,
    groups: int = 1,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """Cross-correlate with a weight of shape `[out, in / groups, height, width]`."""
    return convolve(2, x, weight, bias, stride, padding, dilation, groups, data_format)


def conv2d_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: PaddingLike = 0,
    output_padding: Ints = 0,
    dilation: Ints = 1,
    groups: int = 1,
    output_size: ShapeLike | None = None,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """The transpose of `conv2d`, with a weight of shape `[in, out / groups, height, width]`."""
    options = stride, padding, dilation, groups, data_format
    return convolve_transposed(2, x, weight, bias, output_padding, output_size, *options)


@with_extra_keywords
def conv3d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: PaddingLike = 0,
    dilation: Ints = 1,
    groups: int = 1,
    data_format: str = "NCDHW",
    name: str | None = None,
) -> Tensor:
    """Cross-correlate with a weight of shape `[out, in / groups, depth, height, width]`."""
    return convolve(3, x, weight, bias, stride, padding, dilation, groups, data_format)


def conv3d_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: PaddingLike = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
    output_size: ShapeLike | None = None,
    data_format: str = "NCDHW",
    name: str | None = None,
) -> Tensor:
    """The transpose of `conv3d`, with a weight of shape `[in, out / groups, depth, height, width]`."""
    options = stride, padding, dilation, groups, data_format
    return convolve_transposed(3, x, weight, bias, output_padding, output_size, *options)
