"""Order statistics and histograms."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oarlock.core import operators
from oarlock.core import primitives as P
from oarlock.core.argument_types import FloatLike, IntsLike
from oarlock.core.conversion import as_tensor, astype, inexact
from oarlock.core.primitive import primitive
from oarlock.core.shapes import as_size, choose_equal, expect_at_least, expect_equal, normalize_axes, size_max
from oarlock.core.tensor import Array, Tensor
from oarlock.core.views import without_gradient
from oarlock.ir import Dim, DType, Kind, dtypes, sizes
from oarlock.tensor import folds
from oarlock.tensor.elementary import ceil, isnan, select
from oarlock.tensor.gathering import picked_from_lines
from oarlock.tensor.lines import as_lines, flat, length
from oarlock.tensor.scans import diff
from oarlock.tensor.sorting import argsort

__all__ = [
    "bincount",
    "histogram",
    "histogram_bin_edges",
    "histogramdd",
    "median",
    "nanmedian",
    "nanquantile",
    "quantile",
]


class _Ranking:
    """The elements along some axes, in order."""

    def __init__(self, x: Tensor, axis: IntsLike | None, keepdim: bool, skips_nan: bool) -> None:
        axes = normalize_axes(axis, x.ndim)
        self.lines = as_lines(x, axes)
        if x.dtype.is_inexact:  # an empty line gets a NaN
            widths = [(0, 0)] * (self.lines.ndim - 1) + [(0, size_max(1 - self.lines.shape[-1], 0))]
            self.lines = P.pad(self.lines, widths, math.nan)
        expect_at_least(length(self.lines), 1, "there are no elements to rank")
        self.order = argsort(self.lines)
        self.shape = tuple(1 if a in axes else n for a, n in enumerate(x.ir_type.shape) if keepdim or a not in axes)
        self.count = folds.sum(~isnan(self.lines), -1, keepdim=True)
        self.is_undefined = self.count == 0 if skips_nan else self.count < P.size_value(size=length(self.lines))

    def position(self, rank: Tensor) -> Tensor:
        """Where the element of each rank is. In a line whose statistics are undefined, the first NaN."""
        return picked_from_lines(self.order, select(self.is_undefined, self.count, rank))

    def value(self, rank: Tensor) -> Tensor:
        return picked_from_lines(self.lines, self.position(rank))


def _median(x: Tensor, axis: IntsLike | None, keepdim: bool, mode: str, skips_nan: bool) -> Any:
    if mode not in ("avg", "min"):
        raise ValueError(f"mode must be 'avg' or 'min', not {mode!r}")
    ranking = _Ranking(x, axis, keepdim, skips_nan)
    lower = (ranking.count - 1) // 2
    if mode == "avg":
        halves = [inexact(ranking.value(rank)) / 2 for rank in (lower, ranking.count // 2)]
        return P.reshape(halves[0] + halves[1], shape=ranking.shape)
    value = P.reshape(ranking.value(lower), shape=ranking.shape)
    if axis is None or isinstance(axis, Sequence):
        return value
    position = select(ranking.count == 0, -1, ranking.position(lower)) if skips_nan else ranking.position(lower)
    return value, P.reshape(position, shape=ranking.shape)


def median(
    x: Tensor | None = None,
    axis: IntsLike | None = None,
    keepdim: bool = False,
    mode: str | None = None,
    name: str | None = None,
    *,
    input: Tensor | None = None,
    dim: int | None = None,
) -> Any:
    """The median. Mode "min" takes the lower of two middle elements and, along an axis, also gives its position.

    The default mode is "avg", or as in PyTorch "min" if the call uses the keyword `input` or `dim`.
    """
    if (x is not None and input is not None) or (axis is not None and dim is not None):
        raise ValueError("median: input is another name for x, and dim for axis; give only one")
    if (data := x if input is None else input) is None:
        raise TypeError("median needs a tensor")
    default = "avg" if input is None and dim is None else "min"
    return _median(data, axis if dim is None else dim, keepdim, mode or default, skips_nan=False)


def nanmedian(
    x: Tensor, axis: IntsLike | None = None, keepdim: bool = False, mode: str = "avg", name: str | None = None
) -> Any:
    """The `median` of the elements that are not NaN."""
    return _median(x, axis, keepdim, mode, skips_nan=True)


_ROUNDINGS: dict[str, Callable[[Tensor], Tensor]] = {"lower": P.floor, "higher": ceil, "nearest": P.round_even}


def _quantile(
    x: Tensor, q: FloatLike | Sequence[float], axis: IntsLike | None, keepdim: bool, interpolation: str, skips_nan: bool
) -> Tensor:
    if interpolation not in (known := ("linear", "midpoint", *_ROUNDINGS)):
        raise ValueError(f"interpolation must be one of {', '.join(known)}, not {interpolation!r}")
    levels = as_tensor(q, dtypes.float64)
    if levels.ndim > 1:
        raise ValueError(f"q must be a number or a vector, not of shape {levels.shape}")
    levels, ranking = flat(levels), _Ranking(inexact(x), axis, keepdim, skips_nan)
    top = P.require(ranking.count - 1, (levels >= 0) & (levels <= 1), error="ValueError", problem="q must be in [0, 1]")
    rank = astype(top, dtypes.float64) * levels

    def at(rounding: str) -> Tensor:
        return ranking.value(astype(_ROUNDINGS[rounding](rank), dtypes.int64))

    if interpolation in _ROUNDINGS:
        result = at(interpolation)
    else:
        low = at("lower")
        weight = 0.5 if interpolation == "midpoint" else astype(rank - P.floor(rank), low.dtype)
        result = low + weight * (at("higher") - low)
    is_single = choose_equal(levels.shape, [1], "quantile", assumed=False, problem="a single `q` adds no axis")
    leading = () if is_single else (length(levels),)
    return P.reshape(P.move_axis(result, -1, 0), shape=leading + ranking.shape)


def quantile(
    x: Tensor,
    q: FloatLike | Sequence[float],
    axis: IntsLike | None = None,
    keepdim: bool = False,
    interpolation: str = "linear",
    name: str | None = None,
) -> Tensor:
    """The value below which a fraction `q` of the elements lie. Several fractions give a new first axis."""
    return _quantile(x, q, axis, keepdim, interpolation, skips_nan=False)


def nanquantile(
    x: Tensor,
    q: FloatLike | Sequence[float],
    axis: IntsLike | None = None,
    keepdim: bool = False,
    interpolation: str = "linear",
) -> Tensor:
    """The `quantile` of the elements that are not NaN."""
    return _quantile(x, q, axis, keepdim, interpolation, skips_nan=True)


def _tally(bins: Tensor, count: Dim, weights: Tensor | None, dtype: DType) -> Tensor:
    """The total weight in each of `count` bins."""
    if weights is None:
        weights = P.filled(bins.ir_type.shape, 1, dtype)
    expect_equal(weights.ir_type.numel, length(bins), "there must be one weight for each sample")
    return P.scatter(P.filled((count,), 0, dtype), bins, astype(flat(weights), dtype), axis=0, accumulate=True)


def bincount(x: Tensor, weights: Tensor | None = None, minlength: int = 0, name: str | None = None) -> Tensor:
    """How often each of 0, 1, 2, ... occurs in a vector, or the total weight of its occurrences."""
    if not x.dtype.is_integer:
        raise TypeError(f"bincount: expected integers, not {x.dtype.label}")
    if x.ndim != 1:
        raise ValueError(f"bincount: expected a vector, not a {x.ir_type}")
    expect_at_least(minlength := as_size(minlength), 0, "bincount: minlength must not be negative")
    x = P.require(astype(x, dtypes.int64), x >= 0, error="ValueError", problem="bincount: {value} is negative")
    count = as_size(operators.maximum(P.reduce_max(x, axes=(0,)) + 1, minlength))
    dtype = dtypes.int64
    if weights is not None:
        dtype = weights.dtype if weights.dtype.is_inexact else dtypes.float64
    return _tally(x, count, weights, dtype)


def _edges(samples: Tensor, bins: int, limits: Sequence[float] | None, margin: float) -> Tensor:
    """Evenly spaced float64 edges. An empty range is widened by `margin` on each side."""
    if bins < 1:
        raise ValueError(f"there must be at least one bin, not {bins}")
    if limits is None:
        low, high = (extreme(without_gradient(samples), axes=(0,)) for extreme in (P.reduce_min, P.reduce_max))
        low, high = (astype(select(low > high, 0, limit), dtypes.float64) for limit in (low, high))
    elif not -math.inf < limits[0] <= limits[1] < math.inf:
        raise ValueError(f"the range {list(limits)} must be finite and ascending")
    else:
        low, high = (P.scalar(limit, dtypes.float64) for limit in limits)
    spread = astype(low == high, dtypes.float64) * margin
    low, high, steps = low - spread, high + spread, P.iota(size=bins + 1)
    return select(steps == bins, high, low + astype(steps, dtypes.float64) * (high - low) / bins)


@primitive(Kind.HOST, lambda samples, edges: samples.with_dtype(dtypes.int64))
def bin_of(samples: Array, edges: Array) -> Any:
    """Bins count from 1, and the last includes its upper edge. Samples outside get 0 or the next number."""
    return np.searchsorted(edges, samples, side="right") - (samples == edges[-1])


def _histogram(
    columns: Sequence[Tensor], edges: Sequence[Tensor], weights: Tensor | None, density: bool, dtype: DType
) -> Tensor:
    shape = tuple(length(edge) + 1 for edge in edges)
    cells: Any = 0
    for column, edge, size in zip(columns, edges, shape):
        cells = cells * P.size_value(size=size) + bin_of(column, astype(edge, column.dtype))
    weights = weights if weights is None else without_gradient(weights)
    counts = P.reshape(_tally(cells, sizes.product(shape), weights, dtype), shape=shape)
    for axis, size in enumerate(shape):
        counts = P.narrow(counts, axis, 1, size - 2)
    if density:
        counts = counts / folds.sum(counts)
        for axis, edge in enumerate(edges):
            widths, later_axes = astype(diff(edge), dtype), len(edges) - axis - 1
            counts = counts / P.reshape(widths, shape=(length(widths), *[1] * later_axes))
    return counts


def _samples(x: Tensor) -> Tensor:
    return flat(x if x.dtype.is_inexact else astype(x, dtypes.float64))


def histogram_bin_edges(
    input: Tensor, bins: int = 100, min: float = 0.0, max: float = 0.0, name: str | None = None
) -> Tensor:
    """The edges of `bins` equal bins from `min` to `max`, or over the data's range if both are zero."""
    return astype(_edges(_samples(input), bins, None if min == max == 0 else (min, max), 0.5), dtypes.float32)


def histogram(
    input: Tensor,
    bins: int = 100,
    min: float = 0.0,
    max: float = 0.0,
    weight: Tensor | None = None,
    density: bool = False,
    name: str | None = None,
) -> Tensor:
    """How many elements fall in each of `bins` equal bins from `min` to `max`, or over their range if these agree."""
    samples = _samples(input)
    edges = _edges(samples, bins, None if min == max else (min, max), 1)
    dtype = dtypes.int64 if weight is None and not density else dtypes.float32
    return _histogram([samples], [edges], weight, density, dtype)


def histogramdd(
    x: Tensor,
    bins: int | Sequence[int | Tensor] | Tensor = 10,
    ranges: Sequence[float] | None = None,
    density: bool = False,
    weights: Tensor | None = None,
    name: str | None = None,
) -> tuple[Tensor, list[Tensor]]:
    """A histogram of points, whose coordinates lie along the last axis, and its edges.

    `bins` is a count, or a count or a tensor of edges for each coordinate. `ranges` lists their lows and highs in turn.
    """
    if x.ndim < 2:
        raise ValueError(f"histogramdd: expected at least 2 dimensions, not a {x.ir_type}")
    x, rank = inexact(x), int(x.shape[-1])
    bins = [bins] * rank if isinstance(bins, int) else list(bins)
    if len(bins) != rank or (ranges is not None and len(ranges) != 2 * rank):
        raise ValueError(f"histogramdd: points of {rank} coordinates need {rank} sets of bins and {2 * rank} limits")
    columns = [flat(x[..., axis]) for axis in range(rank)]
    edges = [
        astype(_edges(column, each, ranges and ranges[2 * axis : 2 * axis + 2], 0.5), x.dtype)
        if isinstance(each, int)
        else as_tensor(each, x.dtype)
        for axis, (column, each) in enumerate(zip(columns, bins))
    ]
    return _histogram(columns, edges, weights, density, x.dtype), edges
