"""Resizing, one axis at a time."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from oarlock.amp.policy import without_autocast
from oarlock.core import primitives as P
from oarlock.core.argument_types import FloatLike, ShapeLike
from oarlock.core.composite import composite, when_large
from oarlock.core.conversion import astype, widened
from oarlock.core.primitives.rules import replaced
from oarlock.core.shapes import as_shape, as_size, choose_equal, expect_at_least, sizes_equal
from oarlock.core.tensor import Tensor
from oarlock.ir import dtypes
from oarlock.nn.functional import adaptive_pooling
from oarlock.nn.functional.shorthands import kept
from oarlock.tensor.arguments import truncated
from oarlock.tensor.keywords import with_extra_keywords

__all__ = ["interpolate", "upsample"]

_CALLS_BEFORE_COMPILING = 128
_RANKS = {"nearest": (4, 5), "linear": (3,), "bilinear": (4,), "bicubic": (4,), "trilinear": (5,), "area": (3, 4, 5)}
_FORMATS = {3: ("NCW", "NWC"), 4: ("NCHW", "NHWC"), 5: ("NCDHW", "NDHWC")}


def _is_channels_last(data_format: str | None, rank: int) -> bool:
    if data_format is not None and data_format.upper() not in _FORMATS[rank]:
        raise ValueError(f"data_format must be one of {_FORMATS[rank]} for {rank} dimensions, not {data_format!r}")
    return data_format is not None and data_format.upper()[-1] == "C"


def clamped(x: Tensor, low: FloatLike, high: FloatLike) -> Tensor:
    return P.minimum(P.maximum(x, P.scalar(low, x.dtype)), P.scalar(high, x.dtype))


def _repeated(x: Tensor, axes: range, factors: list[int]) -> Tensor:
    factor_of = dict(zip(axes, factors))
    split, spread = [], []
    for axis, size in enumerate(x.shape):
        split += [size, 1] if axis in axes else [size]
        spread += [size, factor_of[axis]] if axis in axes else [size]
    repeated = P.broadcast(P.reshape(x, shape=tuple(split)), shape=tuple(spread))
    return P.reshape(repeated, shape=tuple(size * factor_of.get(axis, 1) for axis, size in enumerate(x.shape)))


def _cubic(distance: Tensor, sharpness: float) -> Tensor:
    """Keys' convolution kernel."""
    near = ((sharpness + 2) * distance - (sharpness + 3)) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * sharpness
    return P.where(distance <= 1, near, kept(distance < 2, far))


def _blended(x: Tensor, axis: int, sources: Tensor, mode: str) -> Tensor:
    """The values at fractional positions along an axis."""
    whole = P.floor(sources)
    fraction = P.reshape(astype(sources - whole, x.dtype), shape=replaced((1,) * x.ndim, axis, sources.shape[0]))

    def tap(offset: int) -> Tensor:
        return P.gather(x, clamped(astype(whole, dtypes.int64) + offset, 0, x.shape[axis] - 1), axis=axis)

    if mode == "nearest":
        return tap(0)
    if mode == "bicubic":
        return functools.reduce(P.add, [tap(offset) * _cubic(abs(fraction - offset), -0.75) for offset in range(-1, 3)])
    return tap(0) * (1 - fraction) + tap(1) * fraction


@without_autocast
def _filtered(x: Tensor, axis: int, centers: Tensor, step: Tensor, mode: str) -> Tensor:
    """Like `_blended`, with a kernel as wide as the step, so that shrinking does not alias."""
    offsets = astype(P.positions((x.shape[axis], 1), 0), centers.dtype) + 0.5 - centers
    distance = abs(offsets) / P.maximum(step, P.scalar(1, step.dtype))
    weights = _cubic(distance, -0.5) if mode == "bicubic" else P.relu(1 - distance)
    weights = astype(weights / P.reduce_sum(weights, axes=(0,)), x.dtype)
    return P.move_axis(P.move_axis(x, axis, -1) @ weights, -1, axis)


def _expect_positive(*extents: int) -> None:
    for extent in extents:
        expect_at_least(extent, 1, "interpolate: the old and the new sizes must be positive")


@functools.lru_cache(maxsize=256)
def _calls_of(*signature: Hashable) -> Iterator[int]:
    return itertools.count()


def _when_large_or_repeated(x: Tensor, **attrs: Hashable) -> bool:
    """Finding where to sample takes dozens of operations however small the input, which compiling folds away."""
    return when_large(x) or next(_calls_of(x.ir_type, *attrs.values())) >= _CALLS_BEFORE_COMPILING


@composite(name="interpolate", fuses=_when_large_or_repeated)
def _resized(
    x: Tensor,
    *,
    first_axis: int,
    sizes: tuple[int, ...],
    scales: tuple[float | None, ...],
    mode: str,
    align_corners: bool,
    align_mode: int,
    antialias: bool,
) -> Tensor:
    axes = range(first_axis, first_axis + len(sizes))
    _expect_positive(*[x.shape[axis] for axis in axes], *sizes)
    if mode == "nearest" and all(factors := list(map(_whole_factor, x.shape[first_axis:], sizes, scales))):
        return _repeated(x, axes, factors)
    real = dtypes.float64 if x.dtype is dtypes.float64 and mode != "nearest" else dtypes.float32
    out = x
    if mode != "nearest":
        out = widened(x) if x.dtype.is_inexact else astype(x, real)
    for axis, size, scale in reversed(list(zip(axes, sizes, scales))):
        old, new, targets = P.scalar(x.shape[axis], real), P.scalar(size, real), astype(P.iota(size=size), real)
        if align_corners:
            step = kept(new > 1, (old - 1) / kept(new > 1, new - 1, 1))
        else:
            step = old / new if scale is None else P.scalar(1 / scale, real)
        if antialias:
            out = _filtered(out, axis, step * (targets + 0.5), step, mode)
        elif align_corners or mode == "nearest" or (align_mode == 1 and mode != "bicubic"):
            out = _blended(out, axis, step * targets, mode)
        else:
            out = _blended(out, axis, step * (targets + 0.5) - 0.5, mode)
    return astype(out, x.dtype)


def _whole_factor(old: int, new: int, scale: float | None) -> int:
    """By how many times an axis is known to grow, or 0."""
    if scale is not None:
        return int(scale) if scale == int(scale) else 0
    return new // old if type(old) is type(new) is int and new % old == 0 else 0


def _scaled_size(size: int, scale: float) -> Any:
    if scale == int(scale):
        return size * int(scale)
    if type(size) is int:
        return math.floor(np.float32(size) * np.float32(scale))
    return as_size(astype(P.scalar(size, dtypes.float32) * scale, dtypes.int64))


def _changes_nothing(old: Sequence[int], new: Sequence[int], scales: Sequence[float | None]) -> bool:
    """Resampling to the same sizes gives the input back anyway, unless it goes by a factor just above 1."""
    if all(scale is not None and 1 <= scale < 2 for scale in scales):
        problem = "a scale_factor that leaves every size as it is changes nothing"
        return choose_equal(old, new, "interpolate", assumed=False, problem=problem)
    return all(map(sizes_equal, old, new))


def _for_each_axis(given: Any, count: int, what: str) -> list[Any]:
    items = list(given) if isinstance(given, list | tuple) or getattr(given, "ndim", 0) > 0 else [given] * count
    if len(items) != count:
        raise ValueError(f"{what} needs one entry for each of the {count} spatial axes, but has {len(items)}")
    return items


@with_extra_keywords
def interpolate(
    x: Tensor,
    size: ShapeLike | None = None,
    scale_factor: FloatLike | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool = False,
    align_mode: int = 0,
    data_format: str | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
    name: str | None = None,
) -> Tensor:
    """Resize the spatial axes to `size`, or by `scale_factor`."""
    mode = mode.lower()
    if mode not in _RANKS:
        raise ValueError(f"mode must be one of {tuple(_RANKS)}, not {mode!r}")
    if x.ndim not in _RANKS[mode]:
        raise ValueError(f"mode {mode!r} needs an input of rank {_RANKS[mode]}, not of shape {list(x.shape)}")
    if align_mode not in (0, 1):
        raise ValueError(f"align_mode must be 0 or 1, not {align_mode!r}")
    if align_corners and mode == "nearest":
        raise ValueError("align_corners has no meaning in mode 'nearest'")
    if antialias and mode not in ("bilinear", "bicubic"):
        raise ValueError("antialias needs mode 'bilinear' or 'bicubic'")
    if (size is None) == (scale_factor is None):
        raise ValueError("give exactly one of size and scale_factor")
    first_axis, count = 1 if _is_channels_last(data_format, x.ndim) else 2, x.ndim - 2
    spatial, scales = x.shape[first_axis : first_axis + count], [None] * count
    if size is not None:
        if recompute_scale_factor:
            raise ValueError("recompute_scale_factor has no meaning when size is given")
        sizes = as_shape(
            [int(n) if isinstance(n, float) else truncated(n) for n in _for_each_axis(size, count, "size")]
        )
    else:
        if isinstance(scale_factor, Tensor) and scale_factor.shape == [1]:
            scale_factor = scale_factor[0]
        factors: list[Any] = [float(factor) for factor in _for_each_axis(scale_factor, count, "scale_factor")]
        if min(factors) <= 0:
            raise ValueError(f"scale_factor must be positive, not {factors}")
        sizes, scales = tuple(map(_scaled_size, spatial, factors)), scales if recompute_scale_factor else factors
    if _changes_nothing(spatial, sizes, scales):
        _expect_positive(*spatial)
        return x.new_cell()
    if mode == "area":
        _expect_positive(*spatial, *sizes)
        average = getattr(adaptive_pooling, f"adaptive_avg_pool{count}d")
        return P.move_axis(average(P.move_axis(x, -1, 1), sizes), 1, -1) if first_axis == 1 else average(x, sizes)
    options = {"mode": mode, "align_corners": bool(align_corners), "align_mode": align_mode, "antialias": antialias}
    return _resized(x, first_axis=first_axis, sizes=sizes, scales=tuple(scales), **options)


def upsample(
    x: Tensor,
    size: ShapeLike | None = None,
    scale_factor: FloatLike | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool = False,
    align_mode: int = 0,
    data_format: str | None = None,
    name: str | None = None,
) -> Tensor:
    """Another name for `interpolate`."""
    return interpolate(x, size, scale_factor, mode, align_corners, align_mode, data_format)
