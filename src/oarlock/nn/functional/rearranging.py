"""Moving pixels between space, channels and time."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from oarlock.core import primitives as P
from oarlock.core.argument_types import Ints
from oarlock.core.builder import unwrap_size
from oarlock.core.composite import composite
from oarlock.core.declaration import declared
from oarlock.core.shapes import as_shape, expect_equal
from oarlock.core.tensor import Tensor
from oarlock.ir import Shape
from oarlock.nn.functional.arguments import expect_rank, is_channels_last
from oarlock.nn.keywords import also_named
from oarlock.tensor.keywords import with_extra_keywords

__all__ = ["channel_shuffle", "fold", "pixel_shuffle", "pixel_unshuffle", "temporal_shift", "unfold"]

FOLD_KEYWORDS = {name: f"{name}s" for name in ("output_size", "kernel_size", "dilation", "padding", "stride")}


def _channels_first(x: Tensor, data_format: str) -> Tensor:
    expect_rank(x, 4, "the input")
    return P.move_axis(x, 3, 1) if is_channels_last(data_format, 2) else x


def _in_format(x: Tensor, data_format: str) -> Tensor:
    return P.move_axis(x, 1, 3) if is_channels_last(data_format, 2) else x


def _rearranged(x: Tensor, split: Sequence[int], perm: tuple[int, ...], merged: Sequence[int]) -> Tensor:
    return P.reshape(P.transpose(P.reshape(x, shape=tuple(split)), perm=perm), shape=tuple(merged))


def _quotient(size: int, factor: int, what: str, power: int = 1) -> Any:
    if not isinstance(factor, int):
        raise TypeError(f"{what} must be divided by an integer, not by {factor!r}")
    if factor < 1:
        raise ValueError(f"{what} must be divided by a positive number, not by {factor}")
    expect_equal(size % factor**power, 0, f"{what}, {unwrap_size(size)}, is not a multiple of {factor**power}")
    return size // factor**power


@with_extra_keywords
@declared()
def pixel_shuffle(x: Tensor, upscale_factor: int, data_format: str = "NCHW", name: str | None = None) -> Tensor:
    """Spread each group of `upscale_factor ** 2` channels over a square of pixels."""
    x, side = _channels_first(x, data_format), upscale_factor
    batch, channels, height, width = x.shape
    channels = _quotient(channels, side, "the number of channels", 2)
    split, merged = (batch, channels, side, side, height, width), (batch, channels, height * side, width * side)
    return _in_format(_rearranged(x, split, (0, 1, 4, 2, 5, 3), merged), data_format)


@with_extra_keywords
@declared()
def pixel_unshuffle(x: Tensor, downscale_factor: int, data_format: str = "NCHW", name: str | None = None) -> Tensor:
    """The inverse of `pixel_shuffle`."""
    x, side = _channels_first(x, data_format), downscale_factor
    batch, channels, height, width = x.shape
    height, width = _quotient(height, side, "the height"), _quotient(width, side, "the width")
    split, merged = (batch, channels, height, side, width, side), (batch, channels * side * side, height, width)
    return _in_format(_rearranged(x, split, (0, 1, 3, 5, 2, 4), merged), data_format)


@with_extra_keywords
@declared()
def channel_shuffle(x: Tensor, groups: int, data_format: str = "NCHW", name: str | None = None) -> Tensor:
    """Interleave the channels of `groups` groups."""
    x = _channels_first(x, data_format)
    split = (x.shape[0], groups, _quotient(x.shape[1], groups, "the number of channels"), *x.shape[2:])
    return _in_format(_rearranged(x, split, (0, 2, 1, 3, 4), x.shape), data_format)


@with_extra_keywords
@declared()
def temporal_shift(
    x: Tensor, seg_num: int, shift_ratio: float = 0.25, name: str | None = None, data_format: str = "NCHW"
) -> Tensor:
    """In clips of `seg_num` frames, take one share of the channels from the frame before and one from the next."""
    if not 0 < shift_ratio < 0.5:
        raise ValueError(f"shift_ratio must be between 0 and 0.5, not {shift_ratio}")
    x = _channels_first(x, data_format)
    clips = P.reshape(x, shape=(_quotient(x.shape[0], seg_num, "the number of frames"), seg_num, *x.shape[1:]))
    padded = P.pad(clips, [(0, 0), (1, 1), (0, 0), (0, 0), (0, 0)])
    first, second = int(x.shape[1] * shift_ratio), int(x.shape[1] * 2 * shift_ratio)
    parts = padded[:, :-2, :first], padded[:, 2:, first:second], clips[:, :, second:]
    return _in_format(P.reshape(P.concatenate(*parts, axis=2), shape=tuple(x.shape)), data_format)


def as_pair(given: Ints, what: str, least: int = 1) -> tuple[int, ...]:
    """A setting for the height and the width."""
    pair = as_shape(given)
    if len(pair) not in (1, 2) or any(type(item) is int and item < least for item in pair):
        raise ValueError(f"{what} must be one or two integers of at least {least}, not {given!r}")
    return pair * (2 // len(pair))


def _margins(paddings: Ints) -> list[tuple[int, int]]:
    """`(before, after)` for the height and the width, from one, two or four numbers."""
    sides = as_shape(paddings)
    before, after = (sides[:2], sides[2:]) if len(sides) == 4 else (sides, sides)
    return list(zip(as_pair(before, "paddings", 0), as_pair(after, "paddings", 0)))


def _steps(strides: Ints, dilations: Ints) -> dict[str, tuple[int, ...]]:
    return {"strides": as_pair(strides, "strides"), "dilations": as_pair(dilations, "dilations")}


@composite(paddle_name="unfold")
def _unfold(x: Tensor, *, kernel_sizes: Shape, paddings: Shape, **steps: Shape) -> Tensor:
    padded = P.pad(P.move_axis(x, 1, 3), [(0, 0), *zip(paddings[:2], paddings[2:]), (0, 0)])
    seen = P.windows(padded, window=kernel_sizes, **steps)
    merged = (x.shape[0], math.prod(seen.shape[3:]), math.prod(seen.shape[1:3]))
    return _rearranged(seen, seen.shape, (0, 5, 3, 4, 1, 2), merged)


def unfold(
    x: Tensor, kernel_sizes: Ints, strides: Ints = 1, paddings: Ints = 0, dilations: Ints = 1, name: str | None = None
) -> Tensor:
    """Each sliding window as a column: `[batch, channels * window, positions]`."""
    expect_rank(x, 4, "the input")
    before, after = zip(*_margins(paddings))
    window = as_pair(kernel_sizes, "kernel_sizes")
    return _unfold(x, kernel_sizes=window, paddings=before + after, **_steps(strides, dilations))


@also_named(input="x", **FOLD_KEYWORDS)
def fold(
    x: Tensor,
    output_sizes: Ints,
    kernel_sizes: Ints,
    strides: Ints = 1,
    paddings: Ints = 0,
    dilations: Ints = 1,
    name: str | None = None,
) -> Tensor:
    """Add the columns of `unfold` back into images."""
    expect_rank(x, 3, "the input")
    sizes, window = as_pair(output_sizes, "output_sizes"), as_pair(kernel_sizes, "kernel_sizes")
    margins, steps = _margins(paddings), _steps(strides, dilations)
    padded = tuple(before + size + after for size, (before, after) in zip(sizes, margins))
    counts = tuple(map(P.window_count, padded, window, *steps.values()))
    expect_equal(
        x.shape[2],
        math.prod(counts),
        f"{unwrap_size(counts)} windows fit, but the input has {x.ir_type.shape[2]} columns",
    )
    split = (x.shape[0], _quotient(x.shape[1], math.prod(window), "the length of a column"), *window, *counts)
    images = P.overlap_add(P.transpose(P.reshape(x, shape=split), perm=(0, 4, 5, 2, 3, 1)), spatial=padded, **steps)
    for axis, (size, (before, _)) in enumerate(zip(sizes, margins), 1):
        images = P.narrow(images, axis, before, size)
    return P.move_axis(images, 3, 1)
