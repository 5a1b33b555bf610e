"""Decoding and training a YOLOv3 head.

For each anchor, a head's channels are `x, y, width, height, objectness` and then the classes.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from oarlock import tensor as T
from oarlock.core import primitives as P
from oarlock.core.composite import composite, when_large
from oarlock.core.conversion import as_tensor, astype
from oarlock.core.shapes import expect_equal
from oarlock.core.tensor import Tensor
from oarlock.core.views import without_gradient
from oarlock.ir import DType, dtypes
from oarlock.nn.functional.arguments import expect_float, expect_rank, expect_shape, shown
from oarlock.nn.functional.lookups import looked_up
from oarlock.nn.functional.pointwise_losses import binary_cross_entropy_with_logits
from oarlock.nn.functional.resizing import clamped
from oarlock.nn.functional.shorthands import kept, sum_last
from oarlock.vision.ops.anchors import grid_cells

_SMALLEST_SIDE = 1e-6
"""A true box with a smaller side is padding."""
_SMALLEST_SCORE = 1e-5
"""A true box with a lower score leaves its cell to the background."""
_MOST_SMOOTHING = 1 / 40


def _checked_anchors(anchors: Sequence[int]) -> tuple[int, ...]:
    if not len(anchors) or len(anchors) % 2:
        raise ValueError(f"anchors must be pairs of a width and a height, not {list(anchors)}")
    return tuple(map(int, anchors))


def _by_anchor(x: Tensor, count: int) -> Tensor:
    """`[batch, anchors, height, width, channels of one anchor]`."""
    batch, channels, height, width = x.shape
    return P.move_axis(P.reshape(x, shape=(batch, count, channels // count, height, width)), 2, 4)


def _decoded(head: Tensor, cells: Tensor, anchors: Tensor, scale_x_y: float) -> tuple[Tensor, Tensor]:
    """Each prediction's center, in cells, and its sides, in the unit of the anchors."""
    centers = cells + (P.sigmoid(head[..., :2]) - 0.5) * scale_x_y + 0.5
    return centers, P.exp(head[..., 2:4]) * anchors[:, None, None]


@composite(result_count=2, paddle_name="yolo_box")
def _yolo_box(
    x: Tensor,
    image_sizes: Tensor,
    *,
    anchors: tuple[int, ...],
    class_num: int,
    conf_thresh: float,
    downsample_ratio: int,
    clip_bbox: bool,
    scale_x_y: float,
    iou_aware: bool,
    iou_aware_factor: float,
) -> tuple[Tensor, Tensor]:
    (batch, _, height, width), count = x.shape, len(anchors) // 2
    head = _by_anchor(x[:, count:] if iou_aware else x, count)
    confidence = P.sigmoid(head[..., 4:5])
    if iou_aware:
        confidence = confidence ** (1 - iou_aware_factor) * P.sigmoid(x[:, :count, :, :, None]) ** iou_aware_factor
    grid, image = as_tensor([width, height], x.dtype), astype(image_sizes, x.dtype)[:, None, None, None, ::-1]
    centers, sides = _decoded(head, grid_cells(x), as_tensor(np.reshape(anchors, (count, 2)), x.dtype), scale_x_y)
    centers, reach = centers * image / grid, sides * image / (2 * downsample_ratio * grid)
    low, high = centers - reach, centers + reach
    if clip_bbox:
        low, high = P.relu(low), P.minimum(high, image - 1)
    boxes, scores = (
        P.reshape(kept(confidence >= conf_thresh, item), shape=(batch, count * height * width, item.shape[-1]))
        for item in (P.concatenate(low, high, axis=4), confidence * P.sigmoid(head[..., 5:]))
    )
    return boxes, scores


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
    expect_rank(expect_float(x, "yolo_box"), 4, "the input")
    anchors, each = _checked_anchors(anchors), class_num + (6 if iou_aware else 5)
    expect_shape(x, [x.shape[0], len(anchors) // 2 * each, *x.shape[2:]], "the input")
    expect_shape(img_size, [x.shape[0], 2], "img_size")
    boxes, scores = _yolo_box(
        without_gradient(x),
        without_gradient(img_size),
        anchors=anchors,
        class_num=int(class_num),
        conf_thresh=float(conf_thresh),
        downsample_ratio=int(downsample_ratio),
        clip_bbox=bool(clip_bbox),
        scale_x_y=float(scale_x_y),
        iou_aware=bool(iou_aware),
        iou_aware_factor=float(iou_aware_factor),
    )
    return boxes, scores


def _overlap(offset: Tensor, sides: Tensor, other_sides: Tensor) -> Tensor:
    """The intersection over union of boxes whose centers are `offset` apart."""

    def area(extent: Tensor) -> Tensor:
        return extent[..., 0] * extent[..., 1]

    common = P.minimum((sides + other_sides) / 2 - abs(offset), P.minimum(sides, other_sides))
    shared = area(P.relu(common))
    return shared / (area(sides) + area(other_sides) - shared)


def _cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    return binary_cross_entropy_with_logits(logits, targets, reduction="none")


def _class_targets(labels: Tensor, class_num: int, smooths: bool, dtype: DType) -> Tensor:
    smoothing = min(1 / class_num, _MOST_SMOOTHING) if smooths else 0.0
    return kept(
        astype(labels, dtypes.int64)[..., None] == P.iota(size=class_num), P.scalar(1 - smoothing, dtype), smoothing
    )


def _objectness_loss(logits: Tensor, is_ignored: Tensor, slots: Tensor, scores: Tensor) -> Tensor:
    """`slots` says which prediction, counted over the batch, answers for each true box. Past the last is none."""
    count, truths = math.prod(logits.shape), (math.prod(slots.shape),)
    marks = P.pad(P.reshape(-astype(is_ignored, logits.dtype), shape=(count,)), [(0, 1)])
    marks = P.scatter(marks, P.reshape(slots, shape=truths), P.reshape(scores, shape=truths), axis=0, accumulate=False)
    marks = P.reshape(marks[:count], shape=tuple(logits.shape))
    is_object = marks > _SMALLEST_SCORE
    weights = P.where(is_object, marks, astype(marks > -0.5, logits.dtype))
    return T.sum(_cross_entropy(logits, astype(is_object, logits.dtype)) * weights, [1, 2, 3])


@composite(fuses=when_large, paddle_name="yolo_loss")
def _yolo_loss(
    x: Tensor,
    boxes: Tensor,
    labels: Tensor,
    scores: Tensor,
    *,
    anchors: tuple[int, ...],
    anchor_mask: tuple[int, ...],
    class_num: int,
    ignore_thresh: float,
    downsample_ratio: int,
    use_label_smooth: bool,
    scale_x_y: float,
) -> Tensor:
    (batch, _, grid, _), count = x.shape, len(anchor_mask)
    head, boxes, scores = _by_anchor(x, count), without_gradient(boxes), without_gradient(scores)
    priors = as_tensor(np.reshape(anchors, (-1, 2)), x.dtype) / (downsample_ratio * grid)
    is_real = T.all(boxes[..., 2:] >= _SMALLEST_SIDE, -1)
    centers, sides = boxes[..., :2], kept(is_real[..., None], boxes[..., 2:], 1)

    # A prediction that covers some true box well is not punished as background.
    own_priors = looked_up(priors, as_tensor(anchor_mask))
    seen_centers, seen_sides = _decoded(without_gradient(head), grid_cells(x), own_priors, scale_x_y)
    offsets = seen_centers[..., None, :] / grid - centers[:, None, None, None]
    overlaps = _overlap(offsets, seen_sides[..., None, :], sides[:, None, None, None])
    is_ignored = T.any((overlaps > ignore_thresh) & is_real[:, None, None, None], -1)

    # A true box is the job of the anchor that is most like it, in its center's cell, if this head has that anchor.
    best = T.argmax(_overlap(P.scalar(0, x.dtype), sides[..., None, :], priors), -1)
    places = [anchor_mask.index(n) if n in anchor_mask else -1 for n in range(len(anchors) // 2)]
    place, cell = looked_up(as_tensor(places), best), clamped(P.floor(centers * grid), 0, grid - 1)
    is_matched, (column, row) = is_real & (place >= 0), T.unbind(astype(cell, dtypes.int64), 2)
    slots, total = ((P.positions((batch, 1), 0) * count + place) * grid + row) * grid + column, batch * count * grid**2
    answers = looked_up(P.reshape(head, shape=(total, 5 + class_num)), kept(is_matched, slots))

    shifts = _cross_entropy(answers[..., :2], centers * grid - cell)
    scales = abs(answers[..., 2:4] - P.log(sides / looked_up(priors, best)))
    classes = _cross_entropy(answers[..., 5:], _class_targets(labels, class_num, use_label_smooth, x.dtype))
    by_box = sum_last(shifts + scales) * (2 - sides[..., 0] * sides[..., 1]) + sum_last(classes)
    objectness = _objectness_loss(head[..., 4], is_ignored, kept(is_matched, slots, total), scores)
    return sum_last(kept(is_matched, by_box * scores)) + objectness


def yolo_loss(
    x: Tensor,
    gt_box: Tensor,
    gt_label: Tensor,
    anchors: Sequence[int],
    anchor_mask: Sequence[int],
    class_num: int,
    ignore_thresh: float,
    downsample_ratio: int,
    gt_score: Tensor | None = None,
    use_label_smooth: bool = True,
    name: str | None = None,
    scale_x_y: float = 1.0,
) -> Tensor:
    """Each image's loss for the head that has the anchors at `anchor_mask`.

    `gt_box` is `[batch, count, 4]`: centers and sides as fractions of the image, padded with zeros.
    """
    expect_rank(expect_float(x, "yolo_loss"), 4, "the input")
    expect_rank(gt_box, 3, "gt_box")
    anchors, anchor_mask, truths = _checked_anchors(anchors), tuple(map(int, anchor_mask)), gt_box.shape[1]
    if not anchor_mask or not set(anchor_mask) <= set(range(len(anchors) // 2)):
        raise ValueError(f"anchor_mask {list(anchor_mask)} must pick from {len(anchors) // 2} anchors")
    batch, _, height, width = x.shape
    expect_equal(height, width, f"the input must be square, but its shape is {shown(x.shape)}")
    expect_shape(x, [batch, len(anchor_mask) * (5 + class_num), height, width], "the input")
    gt_score = P.filled((batch, truths), 1, x.dtype) if gt_score is None else gt_score
    expect_shape(gt_box, [batch, truths, 4], "gt_box")
    expect_shape(gt_label, [batch, truths], "gt_label")
    expect_shape(gt_score, [batch, truths], "gt_score")
    return _yolo_loss(
        x,
        astype(without_gradient(gt_box), x.dtype),
        astype(gt_label, dtypes.int32),
        astype(without_gradient(gt_score), x.dtype),
        anchors=anchors,
        anchor_mask=anchor_mask,
        class_num=int(class_num),
        ignore_thresh=float(ignore_thresh),
        downsample_ratio=int(downsample_ratio),
        use_label_smooth=bool(use_label_smooth),
        scale_x_y=float(scale_x_y),
    )
