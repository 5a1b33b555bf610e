"""Operators for detection. Boxes are `(x1, y1, x2, y2)`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.core import primitives as P
from oarlock.core.composite import composite, when_large
from oarlock.core.conversion import as_tensor, astype, widened
from oarlock.core.dispatch import Kind
from oarlock.core.primitive import primitive
from oarlock.core.shapes import as_size, expect_equal
from oarlock.core.tensor import Array, Tensor
from oarlock.core.views import without_gradient
from oarlock.ir import TensorType, dtypes
from oarlock.ir.sizes import fresh_symbol
from oarlock.nn.functional.arguments import expect_rank, expect_shape
from oarlock.nn.functional.rearranging import as_pair
from oarlock.nn.functional.resizing import clamped
from oarlock.nn.functional.sampling import sampled
from oarlock.nn.functional.shorthands import kept, total
from oarlock.nn.initializer import Normal
from oarlock.nn.layer.layers import Layer
from oarlock.utils.missing import module_getattr

__all__ = ["DeformConv2D", "RoIAlign", "deform_conv2d", "nms", "roi_align", "yolo_box"]


@composite(fuses=when_large)
def _deformed_windows(
    x: Tensor,
    offset: Tensor,
    mask: Tensor | None = None,
    *,
    window: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
) -> Tensor:
    """`[batch, rows, columns, channels, *window]`, where each of `groups` of channels has offsets of its own."""
    batch, channels, height, width = x.shape
    shape = (batch, groups, *window, *offset.shape[2:])
    shifts = P.reshape(widened(offset), shape=(*shape[:4], 2, *shape[4:]))
    coordinates = []
    for axis in range(2):
        regular = P.positions(shape, 4 + axis) * stride[axis] + P.positions(shape, 2 + axis) * dilation[axis]
        coordinates.append(astype(regular - padding[axis], shifts.dtype) + shifts[:, :, :, :, axis])
    images = P.move_axis(P.reshape(x, shape=(batch * groups, channels // groups, height, width)), 1, 3)
    seen = sampled(images, P.positions(shape, 0) * groups + P.positions(shape, 1), coordinates)
    if mask is not None:
        seen = seen * P.reshape(mask, shape=(*shape, 1))
    return P.reshape(P.transpose(seen, perm=(0, 4, 5, 1, 6, 2, 3)), shape=(batch, *shape[4:], channels, *window))


def deform_conv2d(
    x: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    deformable_groups: int = 1,
    groups: int = 1,
    mask: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """A convolution whose taps are moved by `(y, x)` offsets, and scaled by `mask`."""
    expect_rank(x, 4, "the input")
    expect_rank(weight, 4, "the weight")
    (batch, channels, *spatial), (filters, each, *window) = x.shape, weight.shape
    expect_equal(channels, each * groups, f"a {weight._type} weight in {groups} groups does not fit a {x._type} input")
    expect_equal(channels % deformable_groups + filters % groups, 0, "the channels do not divide into the groups")
    stride, padding, dilation = as_pair(stride, "stride"), as_pair(padding, "padding", 0), as_pair(dilation, "dilation")
    padded = [size + 2 * margin for size, margin in zip(spatial, padding)]
    counts, taps = list(map(P.window_count, padded, window, stride, dilation)), math.prod(window)
    expect_shape(offset, [batch, 2 * deformable_groups * taps, *counts], "the offset")
    if mask is not None:
        expect_shape(mask, [batch, deformable_groups * taps, *counts], "the mask")
    seen = _deformed_windows(
        x,
        offset,
        mask,
        window=tuple(window),
        stride=stride,
        padding=padding,
        dilation=dilation,
        groups=deformable_groups,
    )
    rows = P.move_axis(P.reshape(seen, shape=(batch * math.prod(counts), groups, each * taps)), 1, 0)
    product = rows @ P.swap_last(P.reshape(weight, shape=(groups, filters // groups, each * taps)))
    out = P.reshape(P.move_axis(product, 0, 1), shape=(batch, *counts, filters))
    return P.move_axis(out if bias is None else out + bias, 3, 1)


class DeformConv2D(Layer):
    """`deform_conv2d` with its weight and bias."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        deformable_groups: int = 1,
        groups: int = 1,
        weight_attr: Any = None,
        bias_attr: Any = None,
    ) -> None:
        super().__init__()
        self._options = stride, padding, dilation, deformable_groups, groups
        if in_channels % groups:
            raise ValueError(f"{in_channels} channels do not divide into {groups} groups")
        window = as_pair(kernel_size, "kernel_size")
        initializer = Normal(0.0, math.sqrt(2 / (in_channels * math.prod(window))))
        self.weight = self.create_parameter(
            [out_channels, in_channels // groups, *window], weight_attr, default_initializer=initializer
        )
        self.bias = self.create_parameter([out_channels], bias_attr, is_bias=True)

    def forward(self, x: Tensor, offset: Tensor, mask: Tensor | None = None) -> Tensor:
        return deform_conv2d(x, offset, self.weight, self.bias, *self._options, mask=mask)


@composite(fuses=when_large)
def _roi_align(
    x: Tensor, image: Tensor, starts: Tensor, steps: Tensor, counts: Tensor, *, bins: Any, most: Any
) -> Tensor:
    """`starts`, the bins' `steps` and the `counts` of samples in a bin have a `(y, x)` row for each box."""
    shape, by_box = (image.shape[0], *bins, *most), (image.shape[0], 1, 1, 1, 1)
    coordinates, weight = [], P.scalar(1, starts.dtype)
    for axis, size in enumerate(x.shape[2:]):
        start, step, count = (P.reshape(item[:, axis], shape=by_box) for item in (starts, steps, counts))
        cell, sample = (astype(P.positions(shape, first + axis), start.dtype) for first in (1, 3))
        divisor = kept(count > 0, count, 1)
        position = start + cell * step + (sample + 0.5) * step / divisor
        weight = weight * kept((sample < count) & (position >= -1) & (position <= size), 1 / divisor)
        coordinates.append(clamped(position, 0, size - 1))
    seen = sampled(P.move_axis(x, 1, 3), P.reshape(image, shape=by_box), coordinates)
    pooled = P.reduce_sum(seen * astype(weight, x.dtype)[..., None], axes=(3, 4))
    return P.move_axis(P.reshape(pooled, shape=(*shape[:3], x.shape[1])), 3, 1)


def roi_align(
    x: Tensor,
    boxes: Tensor,
    boxes_num: Tensor,
    output_size: Any,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = True,
    name: str | None = None,
) -> Tensor:
    """Average bilinear samples in each bin of each box. `boxes_num` says how many boxes each image has."""
    expect_rank(x, 4, "the input")
    expect_shape(boxes, [*boxes.shape[:1], 4], "boxes")
    boxes_num, bins = as_tensor(boxes_num, "int64"), as_pair(output_size, "output_size")
    expect_shape(boxes_num, x.shape[:1], "boxes_num")
    problem = "boxes_num adds up to {value}, but there are {size} boxes"
    claimed = P.require(
        total(boxes_num), total(boxes_num) == boxes.shape[0], error="ValueError", problem=problem, size=boxes.shape[0]
    )
    is_past = P.positions((boxes.shape[0], 1), 0) >= P.minimum(P.cumulative_sum(boxes_num, axis=0), claimed)
    image = P.reduce_sum(astype(is_past, dtypes.int64), axes=(1,))
    corners = P.flip(widened(without_gradient(boxes)), [1]) * spatial_scale - (0.5 if aligned else 0)
    starts, extents = corners[:, 2:], corners[:, :2] - corners[:, 2:]
    steps = (extents if aligned else P.maximum(extents, P.scalar(1, extents.dtype))) / as_tensor(bins, extents.dtype)
    if sampling_ratio > 0:
        counts, most = P.filled(steps._type.shape, sampling_ratio, steps.dtype), (sampling_ratio, sampling_ratio)
    else:
        counts = -P.floor(-steps)
        largest = P.maximum(P.reduce_max(astype(counts, dtypes.int64), axes=(0,)), P.scalar(1, dtypes.int64))
        most = as_size(largest[0, 0]), as_size(largest[0, 1])
    return _roi_align(x, image, starts, steps, counts, bins=bins, most=most)


class RoIAlign(Layer):
    """`roi_align` as a layer."""

    def __init__(self, output_size: Any, spatial_scale: float = 1.0) -> None:
        super().__init__()
        self._output_size, self._spatial_scale = output_size, spatial_scale

    def forward(self, x: Tensor, boxes: Tensor, boxes_num: Tensor, aligned: bool = True) -> Tensor:
        return roi_align(x, boxes, boxes_num, self._output_size, self._spatial_scale, aligned=aligned)


@primitive(Kind.HOST, lambda *operands, **attrs: TensorType(dtypes.int64, (fresh_symbol(),)), defines_sizes=True)
def suppress_overlaps(boxes: Array, scores: Array, kinds: Array, wanted_kinds: Array, *, threshold: float) -> Array:
    """Best first, the boxes that no better survivor of their kind overlaps by more than `threshold`."""
    order = np.argsort(-scores, kind="stable")
    order, survivors = order[np.isin(kinds[order], wanted_kinds)], []
    areas = np.prod(boxes[:, 2:] - boxes[:, :2], axis=1)
    while order.size:
        best, order = order[0], order[1:]
        survivors.append(best)
        sides = np.minimum(boxes[best, 2:], boxes[order, 2:]) - np.maximum(boxes[best, :2], boxes[order, :2])
        shared = np.prod(sides.clip(0), axis=1)
        order = order[~(shared / (areas[best] + areas[order] - shared) > threshold) | (kinds[order] != kinds[best])]
    return np.array(survivors, np.int64)


def nms(
    boxes: Tensor,
    iou_threshold: float = 0.3,
    scores: Tensor | None = None,
    category_idxs: Tensor | None = None,
    categories: Sequence[int] | None = None,
    top_k: int | None = None,
) -> Tensor:
    """The positions of the boxes that survive non-maximum suppression, best first. Categories do not compete."""
    count = boxes.shape[:1]
    expect_shape(boxes, [*count, 4], "boxes")
    if category_idxs is not None and categories is None:
        raise ValueError("category_idxs needs the list of categories")
    scores = P.filled(tuple(count), 0, boxes.dtype) if scores is None else scores
    if category_idxs is None:
        category_idxs, categories = P.filled(tuple(count), 0, dtypes.int64), [0]
    expect_shape(scores, count, "scores")
    expect_shape(category_idxs, count, "category_idxs")
    operands = map(without_gradient, (widened(boxes), scores, category_idxs, as_tensor(categories, "int64")))
    return suppress_overlaps(*operands, threshold=iou_threshold)[:top_k]


def yolo_box(
    x: Tensor,
    img_size: Tensor,
    anchors: Sequence[int],
    class_num: int,
    conf_thresh: float,
    downsample_ratio: int,
    clip_bbox: bool = True,
    name: str | None = None,
    scale_x_y: float = 1.0,
    iou_aware: bool = False,
    iou_aware_factor: float = 0.5,
) -> tuple[Tensor, Tensor]:
    """Decode a YOLOv3 head into boxes and class scores, which are zero where the confidence is too low."""
    expect_rank(x, 4, "the input")
    (batch, _, height, width), count = x.shape, len(anchors) // 2
    expect_shape(x, [batch, count * (5 + class_num + iou_aware), height, width], "the input")
    expect_shape(img_size, [batch, 2], "img_size")
    x, shape = without_gradient(x), (batch, count, height, width, 1)
    head = P.move_axis(P.reshape(x[:, count * iou_aware :], shape=(batch, count, 5 + class_num, height, width)), 2, 4)
    confidence = P.logistic(head[..., 4:5])
    if iou_aware:
        confidence = confidence ** (1 - iou_aware_factor) * P.logistic(x[:, :count, :, :, None]) ** iou_aware_factor
    cells = P.concatenate(*[P.broadcast(P.positions(shape, axis), shape=shape) for axis in (3, 2)], axis=4)
    grid, image = as_tensor([width, height], x.dtype), astype(img_size, x.dtype)[:, None, None, None, ::-1]
    centers = (astype(cells, x.dtype) + (P.logistic(head[..., :2]) - 0.5) * scale_x_y + 0.5) * image / grid
    priors = as_tensor(np.reshape(anchors, (count, 1, 1, 2)), x.dtype)
    reach = P.exp(head[..., 2:4]) * priors * image / (2 * downsample_ratio * grid)
    low, high = centers - reach, centers + reach
    if clip_bbox:
        low, high = P.positive_part(low), P.minimum(high, image - 1)
    boxes, scores = (
        P.reshape(kept(confidence >= conf_thresh, item), shape=(batch, count * height * width, item.shape[-1]))
        for item in (P.concatenate(low, high, axis=4), confidence * P.logistic(head[..., 5:]))
    )
    return boxes, scores


__getattr__ = module_getattr(__name__)
