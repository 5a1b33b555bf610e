"""Pooling to a given output size, over regions that need not be equal."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from oarlock.core import primitives as P
from oarlock.core import random
from oarlock.core.argument_types import Ints, is_several
from oarlock.core.composite import composite, when_large
from oarlock.core.conversion import astype, widened
from oarlock.core.shapes import as_size, expect_at_least
from oarlock.core.tensor import Tensor
from oarlock.core.views import without_gradient
from oarlock.ir import dtypes
from oarlock.nn.functional.arguments import (
    FORMATS,
    expect_float,
    expect_rank,
    is_channels_last,
    per_axis,
    shown,
    spatial_sizes,
)
from oarlock.nn.functional.pooling import avg_pool, first_where, flat_positions, max_pool, numbered
from oarlock.tensor.keywords import with_extra_keywords

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "fractional_max_pool2d",
    "fractional_max_pool3d",
]


class _Regions(NamedTuple):
    """Along one axis: columns of where each region starts and ends, and a bound on their lengths."""

    starts: Tensor
    ends: Tensor
    longest: int

    @property
    def places(self) -> Tensor:
        return self.starts + P.iota(size=self.longest)

    def gathered(self, x: Tensor, axis: int) -> Tensor:
        """`axis` split into `[regions, longest]`. A short region repeats its last element."""
        places = P.minimum(self.places, self.ends - 1)
        picked = P.gather(x, P.reshape(places, shape=(places.size,)), axis=axis)
        return P.reshape(picked, shape=(*x.shape[:axis], *places.shape, *x.shape[axis + 1 :]))


def _even_regions(size: int, count: int) -> _Regions:
    expect_at_least(size, 1, "an empty axis has no regions to pool")
    number = P.reshape(P.iota(size=count), shape=(count, 1))
    return _Regions(number * size // count, ((number + 1) * size + count - 1) // count, (size + count - 1) // count + 1)


def _output_sizes(
    rank: int, x: Tensor, output_size: int | Sequence[int | None], channels_last: bool
) -> tuple[int, ...]:
    expect_rank(x, rank + 2, f"the input of {rank}-D pooling")
    expect_float(x, "pooling")
    wanted = list(output_size) if is_several(output_size) else [output_size] * rank
    if len(wanted) != rank:
        raise ValueError(f"output_size must be an integer or {rank} of them, not {output_size}")
    counts = tuple(n if count is None else as_size(count) for n, count in zip(spatial_sizes(x, channels_last), wanted))
    for count in counts:
        expect_at_least(count, 1, f"output_size must be positive, not {shown(counts)}")
    return counts


def _equal_window(sizes: Sequence[int], counts: Sequence[int]) -> list[int] | None:
    if all(type(n) is int and type(count) is int and n and n % count == 0 for n, count in zip(sizes, counts)):
        return [n // count for n, count in zip(sizes, counts)]
    return None


@composite(fuses=when_large)
def _adaptive_avg_pool(x: Tensor, *, output_size: tuple[int, ...], channels_last: bool) -> Tensor:
    axes = tuple(range(1, x.ndim - 1) if channels_last else range(2, x.ndim))
    sizes, mean = spatial_sizes(x, channels_last), widened(x)
    if all(type(count) is int and count == 1 for count in output_size):
        return astype(P.reduce_sum(mean, axes=axes) / math.prod(sizes), x.dtype)
    if window := _equal_window(sizes, output_size):
        return avg_pool(len(axes), x, True, None, window, None, 0, False, FORMATS[len(axes)][channels_last])
    for axis, size, count in zip(axes, sizes, output_size):
        regions, trailing = _even_regions(size, count), (1,) * (x.ndim - axis - 1)
        inside = P.reshape(regions.places < regions.ends, shape=(count, regions.longest, *trailing))
        total = P.reduce_sum(P.where(inside, regions.gathered(mean, axis), P.scalar(0, mean.dtype)), axes=(axis + 1,))
        lengths = P.reshape(astype(regions.ends - regions.starts, mean.dtype), shape=(count, *trailing))
        mean = P.reshape(total, shape=(*mean.shape[:axis], count, *mean.shape[axis + 1 :])) / lengths
    return astype(mean, x.dtype)


def _adaptive_average(rank: int, x: Tensor, output_size: int | Sequence[int | None], data_format: str) -> Tensor:
    last = is_channels_last(data_format, rank)
    return _adaptive_avg_pool(x, output_size=_output_sizes(rank, x, output_size, last), channels_last=last)


def _region_maxima(x: Tensor, by_axis: Sequence[_Regions], return_mask: bool) -> Any:
    seen, places = without_gradient(x), numbered((1, 1, *x.shape[2:]))
    for axis, regions in reversed(list(enumerate(by_axis, 2))):
        seen, places = regions.gathered(seen, axis), regions.gathered(places, axis)
    within = tuple(range(3, seen.ndim, 2))
    first = first_where((seen == P.reduce_max(seen, axes=within)) | (seen != seen), places, within)
    mask = P.reshape(first, shape=(*first.shape[:2], *first.shape[2::2]))
    picked = P.gather(P.reshape(x, shape=(x.size,)), flat_positions(mask, math.prod(x.shape[2:])), axis=0)
    out = P.reshape(picked, shape=tuple(mask.shape))
    return (out, mask) if return_mask else out


def _adaptive_maximum(rank: int, x: Tensor, output_size: int | Sequence[int | None], return_mask: bool) -> Any:
    counts = _output_sizes(rank, x, output_size, False)
    if window := _equal_window(x.shape[2:], counts):
        return max_pool(rank, x, return_mask, window, None, 0, False, FORMATS[rank][0])
    return _region_maxima(x, list(map(_even_regions, x.shape[2:], counts)), return_mask)


def _fractional_regions(size: int, count: int, window: int, u: Tensor) -> _Regions:
    """The pseudo-random sequence of Graham's "Fractional Max-Pooling" (2014). A `window` of 0 makes them disjoint."""
    if count + max(window - 1, 0) > size:
        raise ValueError(f"{count} regions of at least {window or 1} elements do not fit in {size}")
    steps = count - 1 if window else count
    ratio = (size - window) / max(steps, 1)
    if not window:
        base = size // count
        u = u * min((base + 2) / ratio - 1, (size + 1 - base) / ratio - (count - 1))
    number = astype(P.reshape(P.iota(size=count), shape=(count, 1)), u.dtype)
    starts, nexts = (astype(P.floor((n + u) * ratio) - P.floor(u * ratio), dtypes.int64) for n in (number, number + 1))
    ends = P.minimum(starts + window if window else nexts, P.size_value(size=size))
    return _Regions(starts, ends, window or math.ceil(ratio) + 1)


def _fractional_maximum(
    rank: int,
    x: Tensor,
    output_size: int | Sequence[int | None],
    kernel_size: Ints | None,
    random_u: float | None,
    return_mask: bool,
) -> Any:
    counts = _output_sizes(rank, x, output_size, False)
    window = (0,) * rank if kernel_size is None else per_axis(kernel_size, rank, "kernel_size")
    if random_u is not None and not 0 <= random_u < 1:
        raise ValueError(f"random_u must be between 0 and 1, not {random_u}")
    single = dtypes.float32
    u = P.scalar(random_u, single) if random_u else random.uniform(random.key_for(), shape=(), dtype=single)
    by_axis = [_fractional_regions(int(n), int(count), k, u) for n, count, k in zip(x.shape[2:], counts, window)]
    return _region_maxima(x, by_axis, return_mask)


@with_extra_keywords
def adaptive_avg_pool1d(x: Tensor, output_size: int | Sequence[int | None], name: str | None = None) -> Tensor:
    """The means of `output_size` regions that cover the input."""
    return _adaptive_average(1, x, output_size, "NCL")


@with_extra_keywords
def adaptive_max_pool1d(
    x: Tensor, output_size: int | Sequence[int | None], return_mask: bool = False, name: str | None = None
) -> Any:
    """The maxima of regions that cover the input, and with `return_mask` their positions."""
    return _adaptive_maximum(1, x, output_size, return_mask)


@with_extra_keywords
def adaptive_avg_pool2d(
    x: Tensor, output_size: int | Sequence[int | None], data_format: str = "NCHW", name: str | None = None
) -> Tensor:
    """The means of a grid of regions that cover the input. A size of None keeps that axis."""
    return _adaptive_average(2, x, output_size, data_format)


def fractional_max_pool2d(
    x: Tensor,
    output_size: int | Sequence[int | None],
    kernel_size: Ints | None = None,
    random_u: float | None = None,
    return_mask: bool = False,
    name: str | None = None,
) -> Any:
    """The maxima of a grid of regions whose borders `random_u` shifts. It is drawn if not given."""
    return _fractional_maximum(2, x, output_size, kernel_size, random_u, return_mask)


@with_extra_keywords
def adaptive_max_pool2d(
    x: Tensor, output_size: int | Sequence[int | None], return_mask: bool = False, name: str | None = None
) -> Any:
    """The maxima of regions that cover the input, and with `return_mask` their positions."""
    return _adaptive_maximum(2, x, output_size, return_mask)


@with_extra_keywords
def adaptive_avg_pool3d(
    x: Tensor, output_size: int | Sequence[int | None], data_format: str = "NCDHW", name: str | None = None
) -> Tensor:
    """The means of a grid of regions that cover the input. A size of None keeps that axis."""
    return _adaptive_average(3, x, output_size, data_format)


def fractional_max_pool3d(
    x: Tensor,
    output_size: int | Sequence[int | None],
    kernel_size: Ints | None = None,
    random_u: float | None = None,
    return_mask: bool = False,
    name: str | None = None,
) -> Any:
    """The maxima of a grid of regions whose borders `random_u` shifts. It is drawn if not given."""
    return _fractional_maximum(3, x, output_size, kernel_size, random_u, return_mask)


@with_extra_keywords
def adaptive_max_pool3d(
    x: Tensor, output_size: int | Sequence[int | None], return_mask: bool = False, name: str | None = None
) -> Any:
    """The maxima of regions that cover the input, and with `return_mask` their positions."""
    return _adaptive_maximum(3, x, output_size, return_mask)
