"""Pooling over windows of a fixed size, and its inverse."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from oarlock.core import primitives as P
from oarlock.core.argument_types import Ints, PaddingLike, ShapeLike
from oarlock.core.builder import unwrap_size
from oarlock.core.composite import composite, when_large
from oarlock.core.conversion import astype, widened
from oarlock.core.shapes import as_shape, at_least, expect_at_least, expect_equal, size_max
from oarlock.core.symbolic import wrap_size
from oarlock.core.tensor import Tensor
from oarlock.core.views import without_gradient
from oarlock.ir import dtypes
from oarlock.nn.functional.arguments import (
    Padding,
    expect_float,
    expect_rank,
    explicit_padding,
    from_channels_last,
    is_channels_last,
    per_axis,
    shown,
    spatial_sizes,
    to_channels_last,
    window_padding,
)

__all__ = [
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "lp_pool1d",
    "lp_pool2d",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "max_unpool1d",
    "max_unpool2d",
    "max_unpool3d",
]

Steps = tuple[int, ...]
NOWHERE = 2**31 - 1
"""Later than any position."""


def _covering(x: Tensor, window: Steps, strides: Steps, padding: Padding, ceil_mode: bool) -> list[tuple[int, int]]:
    """The padding of a channels-last tensor, with what `ceil_mode` adds so that a last partial window fits."""
    for size in x.shape[1:-1]:
        expect_at_least(size, 1, "a window does not fit in an empty axis")
    if not ceil_mode:
        return list(padding)
    return [
        (before, after + (size - n - before - after) % stride)
        for n, size, stride, (before, after) in zip(x.shape[1:], window, strides, padding)
    ]


def _windows(x: Tensor, window: Steps, strides: Steps, padding: Sequence[tuple[int, int]], fill: float) -> Tensor:
    padded = P.pad(x, [(0, 0), *padding, (0, 0)], fill)
    return P.windows(padded, window=window, strides=strides, dilations=(1,) * len(window))


def _tap_axes(window: Steps) -> tuple[int, ...]:
    return tuple(range(1 + len(window), 1 + 2 * len(window)))


def _without_taps(reduced: Tensor) -> Tensor:
    shape = reduced.shape
    return P.reshape(reduced, shape=(*shape[: len(shape) // 2], shape[-1]))


def _with_taps(pooled: Tensor) -> Tensor:
    *leading, channels = pooled.shape
    return P.reshape(pooled, shape=(*leading, *[1] * (len(leading) - 1), channels))


def numbered(shape: Sequence[int]) -> Tensor:
    """0, 1, 2, ... in this shape, as int32."""
    return P.reshape(P.cast(P.iota(size=math.prod(shape)), dtype=dtypes.int32), shape=tuple(shape))


def first_where(reached: Tensor, numbers: Tensor, axes: tuple[int, ...]) -> Tensor:
    return P.reduce_min(P.where(reached, numbers, P.scalar(NOWHERE, dtypes.int32)), axes=axes)


def _max_pool_vjp(
    grad: Tensor,
    x: Tensor,
    out: Tensor,
    window: Steps,
    strides: Steps,
    padding: Padding,
    ceil_mode: bool,
    channels_last: bool,
) -> Tensor:
    """Only the first maximum of each window gets the gradient."""
    x, out, grad = (to_channels_last(t, channels_last) for t in (without_gradient(x), without_gradient(out), grad))
    widths = _covering(x, window, strides, padding, ceil_mode)
    taps = numbered((*window, 1))
    first = first_where(_windows(x, window, strides, widths, -math.inf) == _with_taps(out), taps, _tap_axes(window))
    spread = P.where(taps == first, _with_taps(grad), P.scalar(0, grad.dtype))
    padded = tuple(before + size + after for size, (before, after) in zip(x.shape[1:], widths))
    whole = P.overlap_add(spread, spatial=padded, strides=strides, dilations=(1,) * len(window))
    starts = (0, *(before for before, _ in widths), 0)
    inner = P.strided_slice(whole, starts=starts, shape=tuple(x.shape), steps=(1,) * x.ndim)
    return from_channels_last(inner, channels_last)


@composite({"x": _max_pool_vjp}, fuses=when_large)
def _max_pool(
    x: Tensor, *, window: Steps, strides: Steps, padding: Padding, ceil_mode: bool, channels_last: bool
) -> Tensor:
    x = to_channels_last(x, channels_last)
    seen = _windows(x, window, strides, _covering(x, window, strides, padding, ceil_mode), -math.inf)
    return from_channels_last(_without_taps(P.reduce_max(seen, axes=_tap_axes(window))), channels_last)


@composite(fuses=when_large)
def _max_pool_positions(
    x: Tensor, out: Tensor, *, window: Steps, strides: Steps, padding: Padding, ceil_mode: bool, channels_last: bool
) -> Tensor:
    """Where each maximum is, counted over the flattened spatial axes."""
    x, out = to_channels_last(x, channels_last), to_channels_last(out, channels_last)
    widths = _covering(x, window, strides, padding, ceil_mode)
    seen = _windows(x, window, strides, widths, -math.inf)
    places = _windows(numbered((1, *x.shape[1:-1], 1)), window, strides, widths, NOWHERE)
    first = _without_taps(first_where((seen == _with_taps(out)) | (seen != seen), places, _tap_axes(window)))
    return from_channels_last(P.where(first == NOWHERE, P.scalar(-1, dtypes.int32), first), channels_last)


@composite(fuses=when_large)
def _avg_pool(
    x: Tensor, *, window: Steps, strides: Steps, padding: Padding, ceil_mode: bool, channels_last: bool, exclusive: bool
) -> Tensor:
    wide = widened(to_channels_last(x, channels_last))
    widths = _covering(wide, window, strides, padding, ceil_mode)
    total = _without_taps(P.reduce_sum(_windows(wide, window, strides, widths, 0), axes=_tap_axes(window)))
    count: Any = 1
    for axis, (size, stride, (before, after)) in enumerate(zip(window, strides, padding), 1):
        is_padded = not all(type(width) is int and width == 0 for width in (before, after))
        if ceil_mode or is_padded:
            start = P.positions(total.ir_type.shape, axis) * stride - before
            margin = 0 if exclusive else before  # Paddle counts the leading padding's width on both sides
            low, high = -margin, wide.shape[axis] + margin
            inside = P.minimum(start + size, P.size_value(size=high)) - P.maximum(start, P.size_value(size=low))
            count = count * astype(P.maximum(inside, P.scalar(1, dtypes.int64)), total.dtype)
        else:
            count = count * size
    return from_channels_last(astype(total / count, x.dtype), channels_last)


def _with_overhang(size: int, window: int, stride: int, widths: tuple[int, int], ceil_mode: bool) -> tuple[int, int]:
    """As in Paddle, a lone window still counts if it overhangs the input by less than a stride."""
    before, after = widths
    overhang, allowed = window - (before + size + after), (stride - 1) * (2 if ceil_mode else 1)
    least = size_max(overhang + size - allowed, 1)
    if type(least) is not int or (least > 1 and at_least(size, least) is not True):  # `_covering` refuses an empty axis
        expect_at_least(size, least, f"a window of {shown(window)} does not fit in an axis of size {shown(size)}")
    if at_least(0, overhang + size - least) or at_least(0, overhang):
        return widths
    return before, after + wrap_size(P.overhang(*unwrap_size((size, window, before, after))))


def _attributes(
    rank: int,
    x: Tensor,
    kernel_size: Ints,
    stride: Ints | None,
    padding: PaddingLike,
    ceil_mode: bool,
    data_format: str,
) -> dict[str, Any]:
    last = is_channels_last(data_format, rank)
    expect_rank(x, rank + 2, f"the input of {rank}-D pooling")
    expect_float(x, "pooling")
    window = per_axis(kernel_size, rank, "kernel_size")
    strides = window if stride is None else per_axis(stride, rank, "stride")
    if ceil_mode and isinstance(padding, str) and padding.upper() == "VALID":
        raise ValueError("ceil_mode cannot be used with padding='VALID'")
    padded = window_padding(padding, x, window, strides, last)
    widths = [_with_overhang(*axis, ceil_mode) for axis in zip(spatial_sizes(x, last), window, strides, padded)]
    return {
        "window": window,
        "strides": strides,
        "padding": tuple(widths),
        "ceil_mode": bool(ceil_mode),
        "channels_last": last,
    }


def max_pool(rank: int, x: Tensor, return_mask: bool, *options: Any) -> Any:
    """`options` are kernel_size, stride, padding, ceil_mode and data_format."""
    attrs = _attributes(rank, x, *options)
    out = _max_pool(x, **attrs)
    return (out, _max_pool_positions(without_gradient(x), without_gradient(out), **attrs)) if return_mask else out


def avg_pool(rank: int, x: Tensor, exclusive: bool, divisor_override: float | None, *options: Any) -> Tensor:
    attrs = _attributes(rank, x, *options)
    mean = _avg_pool(x, exclusive=bool(exclusive), **attrs)
    if divisor_override is None:
        return mean
    if divisor_override <= 0:
        raise ValueError(f"divisor_override must be positive, not {divisor_override}")
    return mean * (math.prod(attrs["window"]) / divisor_override)


def _lp_pool(rank: int, x: Tensor, norm_type: float, *options: Any) -> Tensor:
    attrs = _attributes(rank, x, *options)
    if norm_type == 0:
        raise ValueError("norm_type must not be 0")
    if norm_type == math.inf:
        return _max_pool(x, **attrs)
    powers = to_channels_last(widened(x), attrs["channels_last"]) ** float(norm_type)
    window, strides = attrs["window"], attrs["strides"]
    seen = _windows(
        powers, window, strides, _covering(powers, window, strides, attrs["padding"], attrs["ceil_mode"]), 0
    )
    total = _without_taps(P.reduce_sum(seen, axes=_tap_axes(window)))
    is_zero = total == 0  # where the root's slope is infinite
    root = P.where(is_zero, total, P.where(is_zero, P.scalar(1, total.dtype), total) ** (1 / norm_type))
    return from_channels_last(astype(root, x.dtype), attrs["channels_last"])


def flat_positions(within: Tensor, plane: int) -> Tensor:
    """Positions inside each `[batch, channel]` plane of `plane` elements, as positions in the flattened whole."""
    batch, channels = within.shape[:2]
    offsets = P.reshape(P.iota(size=batch * channels) * plane, shape=(batch, channels, *[1] * (within.ndim - 2)))
    return P.reshape(offsets + astype(within, dtypes.int64), shape=(within.size,))


def _max_unpool(
    rank: int,
    x: Tensor,
    indices: Tensor,
    kernel_size: Ints,
    stride: Ints | None,
    padding: PaddingLike,
    data_format: str,
    size: ShapeLike | None,
) -> Tensor:
    if is_channels_last(data_format, rank):
        raise ValueError(f"unpooling needs the channels first, not data_format={data_format!r}")
    expect_rank(x, rank + 2, f"the input of {rank}-D unpooling")
    for a, b in [(indices.ndim, x.ndim), *zip(indices.shape, x.shape)]:
        expect_equal(a, b, f"the indices must have the input's shape {shown(x.shape)}, not {shown(indices.shape)}")
    if size is None:
        window = per_axis(kernel_size, rank, "kernel_size")
        strides = window if stride is None else per_axis(stride, rank, "stride")
        geometry = zip(x.shape[2:], window, strides, explicit_padding(padding, rank, False))
        spatial = tuple(size_max((n - 1) * step + k - sum(pair), 0) for n, k, step, pair in geometry)
    else:
        spatial = as_shape(size)
        if len(spatial) not in (rank, rank + 2):
            raise ValueError(f"output_size must have {rank} or {rank + 2} sizes, not {len(spatial)}")
    shape = (*x.shape[:2], *spatial[-rank:])
    plane = math.prod(shape[2:])
    places = flat_positions(P.checked_index(indices, plane, wrap_negative=False), plane)
    zeros, values = P.filled((math.prod(shape),), 0, x.dtype), P.reshape(x, shape=(x.size,))
    return P.reshape(P.scatter(zeros, places, values, axis=0, accumulate=False), shape=shape)


def max_pool1d(
    x: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: PaddingLike = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
    name: str | None = None,
) -> Any:
    """The largest element of each window, and with `return_mask` its position."""
    return max_pool(1, x, return_mask, kernel_size, stride, padding, ceil_mode, "NCL")


def avg_pool1d(
    x: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: PaddingLike = 0,
    exclusive: bool = True,
    ceil_mode: bool = False,
    name: str | None = None,
) -> Tensor:
    """The mean of each window. With `exclusive`, padding does not count."""
    return avg_pool(1, x, exclusive, None, kernel_size, stride, padding, ceil_mode, "NCL")


def lp_pool1d(
    x: Tensor,
    norm_type: float,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: PaddingLike = 0,
    ceil_mode: bool = False,
    data_format: str = "NCL",
    name: str | None = None,
) -> Tensor:
    """`sum(x ** p) ** (1 / p)` over each window."""
    return _lp_pool(1, x, norm_type, kernel_size, stride, padding, ceil_mode, data_format)


def max_unpool1d(
    x: Tensor,
    indices: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: PaddingLike = 0,
    data_format: str = "NCL",
    output_size: ShapeLike | None = None,
    name: str | None = None,
) -> Tensor:
    """Put each element where `max_pool1d` found it, and zeros elsewhere."""
    return _max_unpool(1, x, indices, kernel_size, stride, padding, data_format, output_size)


def max_pool2d(
    x: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: PaddingLike = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Any:
    """The largest element of each window, and with `return_mask` its position in the flattened spatial axes."""
    return max_pool(2, x, return_mask, kernel_size, stride, padding, ceil_mode, data_format)


def avg_pool2d(
    x: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: PaddingLike = 0,
    ceil_mode: bool = False,
    exclusive: bool = True,
    divisor_override: float | None = None,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """The mean of each window. With `exclusive`, padding does not count."""
    return avg_pool(2, x, exclusive, divisor_override, kernel_size, stride, padding, ceil_mode, data_format)


def lp_pool2d(
    x: Tensor,
    norm_type: float,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: PaddingLike = 0,
    ceil_mode: bool = False,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """`sum(x ** p) ** (1 / p)` over each window."""
    return _lp_pool(2, x, norm_type, kernel_size, stride, padding, ceil_mode, data_format)


def max_unpool2d(
    x: Tensor,
    indices: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: PaddingLike = 0,
    data_format: str = "NCHW",
    output_size: ShapeLike | None = None,
    name: str | None = None,
) -> Tensor:
    """Put each element where `max_pool2d` found it, and zeros elsewhere."""
    return _max_unpool(2, x, indices, kernel_size, stride, padding, data_format, output_size)


def max_pool3d(
    x: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: PaddingLike = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
    data_format: str = "NCDHW",
    name: str | None = None,
) -> Any:
    """The largest element of each window, and with `return_mask` its position in the flattened spatial axes."""
    return max_pool(3, x, return_mask, kernel_size, stride, padding, ceil_mode, data_format)


def avg_pool3d(
    x: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: PaddingLike = 0,
    ceil_mode: bool = False,
    exclusive: bool = True,
    divisor_override: float | None = None,
    data_format: str = "NCDHW",
    name: str | None = None,
) -> Tensor:
    """The mean of each window. With `exclusive`, padding does not count."""
    return avg_pool(3, x, exclusive, divisor_override, kernel_size, stride, padding, ceil_mode, data_format)


def max_unpool3d(
    x: Tensor,
    indices: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: PaddingLike = 0,
    data_format: str = "NCDHW",
    output_size: ShapeLike | None = None,
    name: str | None = None,
) -> Tensor:
    """Put each element where `max_pool3d` found it, and zeros elsewhere."""
    return _max_unpool(3, x, indices, kernel_size, stride, padding, data_format, output_size)
