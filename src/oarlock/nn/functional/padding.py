"""Padding with a constant, or with the tensor's own elements."""

from __future__ import annotations

from oarlock.core import primitives as P
from oarlock.core.argument_types import FloatLike, IntsLike, is_several
from oarlock.core.conversion import astype
from oarlock.core.shapes import as_shape, expect_at_least, size_max, sizes_equal
from oarlock.core.tensor import Tensor
from oarlock.ir import dtypes
from oarlock.nn.functional.arguments import FORMATS, expect_rank, is_channels_last, shown
from oarlock.tensor.keywords import with_extra_keywords

__all__ = ["pad", "zeropad2d"]

_MODES = ("constant", "reflect", "replicate", "circular")


def _widths(
    x: Tensor, flat: tuple[int, ...], mode: str, data_format: str | None, from_left: bool
) -> list[tuple[int, int]]:
    """A (before, after) pair for every axis."""
    pairs, rank = list(zip(flat[::2], flat[1::2])), x.ndim - 2
    if len(flat) % 2 or len(pairs) > x.ndim:
        raise ValueError(f"pad needs two widths for each padded axis of shape {x.shape}, not {list(flat)}")
    if mode == "constant" and len(pairs) == x.ndim:
        return pairs if from_left else pairs[::-1]
    if mode != "constant" and (rank not in FORMATS or len(pairs) > rank):
        raise ValueError(f"mode {mode!r} pads 1 to 3 spatial axes, so {list(flat)} does not suit shape {x.shape}")
    is_spatial = rank in FORMATS and (len(pairs) == rank or mode != "constant")
    last = is_spatial and data_format is not None and is_channels_last(data_format.upper())
    return [(0, 0)] * (x.ndim - len(pairs) - last) + pairs[::-1] + [(0, 0)] * last


def _sources(size: int, before: int, after: int, mode: str) -> Tensor:
    """Which element each position of a padded axis repeats."""
    place, last = P.iota(size=before + size + after) - before, P.size_value(size=size - 1)
    expect_at_least(size, 1, f"an empty axis cannot be padded in mode {mode!r}")
    if mode == "circular":
        return P.remainder(place, last + 1)
    if mode == "replicate":
        return P.minimum(P.maximum(place, P.scalar(0, dtypes.int64)), last)
    for width in (before, after):
        expect_at_least(
            size - 1, width, f"reflection needs widths below the axis's size {shown(size)}, not {shown(width)}"
        )
    reflected: Tensor = last - abs(last - abs(place))
    return reflected


def _cropped(x: Tensor, widths: list[tuple[int, int]]) -> tuple[Tensor, list[tuple[int, int]]]:
    """Apply the negative widths, and return the others."""
    remaining = []
    for axis, pair in enumerate(widths):
        front, back = (size_max(-width, 0) for width in pair)
        if not sizes_equal(front + back, 0):
            expect_at_least(x.shape[axis], front + back, f"padding {shown(pair)} removes more than axis {axis} holds")
            x = P.narrow(x, axis, front, x.shape[axis] - front - back)
        remaining.append((pair[0] + front, pair[1] + back))
    return x, remaining


@with_extra_keywords
def pad(
    x: Tensor,
    pad: IntsLike,
    mode: str = "constant",
    value: FloatLike = 0.0,
    data_format: str | None = None,
    pad_from_left_axis: bool = True,
    name: str | None = None,
) -> Tensor:
    """Add elements around `x`, or with negative widths remove some.

    `pad` lists (before, after) widths from the last spatial axis backwards. If it covers every axis, it starts
    from the first, unless `pad_from_left_axis` is False.
    """
    if mode not in _MODES:
        raise ValueError(f"mode must be one of {', '.join(_MODES)}, not {mode!r}")
    flat = as_shape(pad if is_several(pad) else [pad] * (2 * (x.ndim - 2)))
    widths = _widths(x, flat, mode, data_format, pad_from_left_axis)
    if mode == "constant":
        x, widths = _cropped(x, widths)
        if not isinstance(value, Tensor):
            return P.pad(x, widths, value)
        inside = P.pad(P.filled(tuple(x.shape), True, dtypes.bool_), widths, False)
        return P.where(inside, P.pad(x, widths), P.reshape(astype(value, x.dtype), shape=()))
    result = x.new_cell()
    for axis, pair in enumerate(widths):
        if not all(type(width) is int and width == 0 for width in pair):
            result = P.gather(result, _sources(x.shape[axis], *pair, mode), axis=axis)
    return result


def zeropad2d(x: Tensor, padding: IntsLike, data_format: str = "NCHW", name: str | None = None) -> Tensor:
    """Zeros around images: `padding` is left, right, top, bottom."""
    expect_rank(x, 4, "the input of zeropad2d")
    return pad(x, padding, data_format=data_format)
