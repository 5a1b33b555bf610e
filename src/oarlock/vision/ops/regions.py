"""Pooling the part of a feature map that each box covers into a fixed grid of bins."""

from __future__ import annotations

import math
from collections.abc import Sequence

from oarlock.core import primitives as P
from oarlock.core.composite import composite
from oarlock.core.conversion import astype, widened
from oarlock.core.shapes import expect_equal
from oarlock.core.tensor import Tensor
from oarlock.core.views import without_gradient
from oarlock.ir import dtypes
from oarlock.nn.functional.arguments import expect_float, expect_rank, expect_shape, per_axis
from oarlock.nn.functional.lookups import looked_up
from oarlock.nn.functional.resizing import clamped
from oarlock.nn.functional.shorthands import kept
from oarlock.nn.layer.layers import Layer
from oarlock.vision.ops.arguments import box_counts, expect_boxes, image_of_each
from oarlock.vision.ops.region_kernels import largest_in_bins, pool_regions, sample_weights


def _operands(x: Tensor, boxes: Tensor, boxes_num: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
    expect_rank(x, 4, "the input")
    expect_boxes(boxes, "boxes")
    x, counts = widened(expect_float(x, "region pooling")), box_counts(boxes_num, boxes, "boxes_num")
    expect_shape(counts, x.shape[:1], "boxes_num")
    return x, astype(without_gradient(boxes), x.dtype), counts


def _grid(output_size: int | Sequence[int], spatial_scale: float) -> dict[str, float]:
    height, width = per_axis(output_size, 2, "output_size")
    return {"pooled_height": height, "pooled_width": width, "spatial_scale": float(spatial_scale)}


def _rounded(x: Tensor) -> Tensor:
    """Halves go away from zero."""
    return P.sign(x) * P.floor(abs(x) + 0.5)


def _bin_bounds(starts: Tensor, extents: Tensor, bins: int) -> tuple[Tensor, Tensor]:
    """Along one axis, `[boxes, bins, 1]`: each bin's first pixel, and the one after its last."""
    edges = astype(P.positions((1, bins + 1, 1), 1), starts.dtype) * (extents / bins)[:, None, None]
    edges = edges + starts[:, None, None]
    return P.floor(edges[:, :-1]), -P.floor(-edges[:, 1:])


@composite(paddle_name="roi_align")
def _roi_align(
    x: Tensor,
    boxes: Tensor,
    counts: Tensor,
    *,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
) -> Tensor:
    corners = without_gradient(boxes) * spatial_scale - (0.5 if aligned else 0)
    extents = corners[:, 2:] - corners[:, :2]
    if not aligned:
        extents = P.maximum(extents, P.scalar(1, extents.dtype))
    rows = sample_weights(corners[:, 1], extents[:, 1], bins=pooled_height, size=x.shape[2], samples=sampling_ratio)
    columns = sample_weights(corners[:, 0], extents[:, 0], bins=pooled_width, size=x.shape[3], samples=sampling_ratio)
    return pool_regions(x, image_of_each(boxes, counts), rows, columns)


def roi_align(
    x: Tensor,
    boxes: Tensor,
    boxes_num: Tensor | None,
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = True,
    name: str | None = None,
) -> Tensor:
    """Average bilinear samples in each bin of each box. `boxes_num` says how many boxes each image has."""
    operands, grid = _operands(x, boxes, boxes_num), _grid(output_size, spatial_scale)
    return astype(_roi_align(*operands, **grid, sampling_ratio=int(sampling_ratio), aligned=bool(aligned)), x.dtype)


def _whole_bins(first: Tensor, last: Tensor, bins: int, size: int) -> Tensor:
    """Along one axis, `[boxes, bins, 2]`: the bounds of the bins that share the pixels from `first` to `last`."""
    extents = P.maximum(last - first + 1, P.scalar(1, first.dtype))
    bounds = P.concatenate(*_bin_bounds(P.zeros_of(first.ir_type), extents, bins), axis=2) + first[:, None, None]
    return astype(clamped(bounds, 0, size), dtypes.int64)


@composite(paddle_name="roi_pool")
def _roi_pool(
    x: Tensor, boxes: Tensor, counts: Tensor, *, pooled_height: int, pooled_width: int, spatial_scale: float
) -> Tensor:
    (_, channels, height, width), image = x.shape, image_of_each(boxes, counts)
    corners = _rounded(without_gradient(boxes) * spatial_scale)
    rows = _whole_bins(corners[:, 1], corners[:, 3], pooled_height, height)
    columns = _whole_bins(corners[:, 0], corners[:, 2], pooled_width, width)
    in_plane = largest_in_bins(without_gradient(x), image, rows, columns)
    plane = image[:, None, None, None] * channels + P.positions(tuple(in_plane.shape), 1)
    pixels = P.reshape(x, shape=(math.prod(x.shape),))
    return kept(in_plane >= 0, looked_up(pixels, plane * (height * width) + P.relu(in_plane)))


def roi_pool(
    x: Tensor,
    boxes: Tensor,
    boxes_num: Tensor | None,
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    name: str | None = None,
) -> Tensor:
    """The maximum in each bin of each box, whose corners are rounded to pixels. An empty bin gives 0."""
    return astype(_roi_pool(*_operands(x, boxes, boxes_num), **_grid(output_size, spatial_scale)), x.dtype)


def _mean_weights(starts: Tensor, ends: Tensor, bins: int, size: int) -> Tensor:
    """Along one axis, `[boxes, bins, size]`: each pixel's share in the mean of a bin."""
    low, high = _bin_bounds(starts, P.maximum(ends - starts, P.scalar(0.1, starts.dtype)), bins)
    pixels = astype(P.iota(size=size), starts.dtype)
    return kept((pixels >= low) & (pixels < high), 1 / (clamped(high, 0, size) - clamped(low, 0, size)))


@composite(paddle_name="psroi_pool")
def _psroi_pool(
    x: Tensor,
    boxes: Tensor,
    counts: Tensor,
    *,
    pooled_height: int,
    pooled_width: int,
    output_channels: int,
    spatial_scale: float,
) -> Tensor:
    corners, count, bins = _rounded(without_gradient(boxes)), boxes.shape[0], pooled_height * pooled_width
    starts, ends = corners[:, :2] * spatial_scale, (corners[:, 2:] + 1) * spatial_scale
    rows = _mean_weights(starts[:, 1], ends[:, 1], pooled_height, x.shape[2])
    columns = _mean_weights(starts[:, 0], ends[:, 0], pooled_width, x.shape[3])
    means = pool_regions(x, image_of_each(boxes, counts), rows, columns)
    # Of a group's means, by channel and then by bin, the diagonal is wanted.
    own = P.reshape(means, shape=(count, output_channels, bins * bins))[:, :, :: bins + 1]
    return P.reshape(own, shape=(count, output_channels, pooled_height, pooled_width))


def psroi_pool(
    x: Tensor,
    boxes: Tensor,
    boxes_num: Tensor | None,
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    name: str | None = None,
) -> Tensor:
    """R-FCN's position-sensitive pooling: each bin of each box averages a channel of its own."""
    operands, grid = _operands(x, boxes, boxes_num), _grid(output_size, spatial_scale)
    channels, bins = int(x.shape[1]), int(grid["pooled_height"] * grid["pooled_width"])
    expect_equal(channels % bins, 0, f"{channels} channels do not divide into {bins} bins")
    return astype(_psroi_pool(*operands, **grid, output_channels=channels // bins), x.dtype)


class _RegionPool(Layer):
    def __init__(self, output_size: int | Sequence[int], spatial_scale: float = 1.0) -> None:
        super().__init__()
        self.output_size, self.spatial_scale = output_size, spatial_scale

    def extra_repr(self) -> str:
        return f"output_size={self.output_size}, spatial_scale={self.spatial_scale}"


class RoIAlign(_RegionPool):
    """`roi_align` as a layer."""

    def forward(self, x: Tensor, boxes: Tensor, boxes_num: Tensor, aligned: bool = True) -> Tensor:
        return roi_align(x, boxes, boxes_num, self.output_size, self.spatial_scale, aligned=aligned)


class RoIPool(_RegionPool):
    """`roi_pool` as a layer."""

    def forward(self, x: Tensor, boxes: Tensor, boxes_num: Tensor) -> Tensor:
        return roi_pool(x, boxes, boxes_num, self.output_size, self.spatial_scale)


class PSRoIPool(_RegionPool):
    """`psroi_pool` as a layer."""

    def forward(self, x: Tensor, boxes: Tensor, boxes_num: Tensor) -> Tensor:
        return psroi_pool(x, boxes, boxes_num, self.output_size, self.spatial_scale)
