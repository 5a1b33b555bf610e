"""Anchors, box decoding, region pooling and non-maximum suppression."""

from __future__ import annotations

import math
from typing import Any

from oarlock import tensor as T
from oarlock.core import primitives as P
from oarlock.core.conversion import as_tensor, astype
from oarlock.core.tensor import Tensor
from oarlock.core.views import without_gradient
from oarlock.inference.translation import box_selection
from oarlock.inference.translation.table import rule
from oarlock.vision import ops

rule(
    "yolo_box",
    "X ImgSize | anchors class_num conf_thresh downsample_ratio clip_bbox scale_x_y iou_aware iou_aware_factor",
    "Boxes Scores",
)(ops.yolo_box)
rule("nms", "Boxes | iou_threshold=threshold", "KeepBoxesIdxs")(ops.nms)


@rule("roi_align", "X ROIs RoisNum | pooled_height pooled_width spatial_scale sampling_ratio aligned")
def _roi_align(
    x: Tensor, boxes: Tensor, counts: Any, pooled_height: int, pooled_width: int, aligned: bool = False, **options: Any
) -> Tensor:
    counts = as_tensor(boxes.shape[:1], "int32") if counts is None else counts
    return ops.roi_align(x, boxes, counts, (pooled_height, pooled_width), aligned=aligned, **options)


@rule(
    "deformable_conv deformable_conv_v1",
    "Input Offset Filter Mask | stride=strides padding=paddings dilation=dilations deformable_groups groups",
    "Output",
)
def _deformable_convolution(x: Tensor, offset: Tensor, weight: Tensor, mask: Any, **options: Any) -> Tensor:
    return ops.deform_conv2d(x, offset, weight, mask=mask, **options)


def _prior_sides(
    min_sizes: list[float],
    max_sizes: Any = (),
    aspect_ratios: Any = (),
    flip: bool = True,
    largest_second: bool = False,
) -> list[tuple[float, float]]:
    ratios = [1.0]
    for ratio in aspect_ratios:
        if all(abs(ratio - known) >= 1e-6 for known in ratios):
            ratios += [ratio, 1 / ratio] if flip else [ratio]
    sides = []
    for number, size in enumerate(min_sizes):
        own = [(size * math.sqrt(ratio), size / math.sqrt(ratio)) for ratio in ratios]
        if max_sizes:
            side = math.sqrt(size * max_sizes[number])
            own.insert(1 if largest_second else len(own), (side, side))
        sides += own
    return sides


@rule(
    "prior_box",
    "Input Image | variances clip step_w step_h offset min_sizes max_sizes aspect_ratios flip"
    " largest_second=min_max_aspect_ratios_order",
    "Boxes Variances",
)
def _prior_box(
    x: Tensor,
    image: Tensor,
    variances: list[float],
    clip: bool = True,
    step_w: float = 0.0,
    step_h: float = 0.0,
    offset: float = 0.5,
    **sizes: Any,
) -> tuple[Tensor, Tensor]:
    shape = (*x.shape[2:], 1, 1)
    cells = P.concatenate(*[P.broadcast(P.positions(shape, axis), shape=shape) for axis in (1, 0)], axis=3)
    extent, grid = (as_tensor(source.shape[:1:-1], x.dtype) for source in (image, x))
    steps = as_tensor([step_w, step_h], x.dtype) if step_w and step_h else extent / grid
    centers, reach = (astype(cells, x.dtype) + offset) * steps, as_tensor(_prior_sides(**sizes), x.dtype) / 2
    boxes = T.concat([(centers - reach) / extent, (centers + reach) / extent], -1)
    return T.clip(boxes, 0.0, 1.0) if clip else boxes, T.expand(as_tensor(variances, x.dtype), boxes.shape)


@rule("box_coder", "PriorBox PriorBoxVar TargetBox | code_type box_normalized axis variance", "OutputBox")
def _box_coder(
    priors: Tensor,
    spread: Any,
    targets: Tensor,
    code_type: str,
    box_normalized: bool = True,
    axis: int = 0,
    variance: Any = (),
) -> Tensor:
    pixel = 0.0 if box_normalized else 1.0
    spread = as_tensor([variance or [1.0] * 4], priors.dtype) if spread is None else spread
    is_encoding = code_type == "encode_center_size"
    if axis == 1 and not is_encoding:
        priors, spread = priors[:, None], spread[:, None]
    sides = priors[..., 2:] - priors[..., :2] + pixel
    centers = priors[..., :2] + sides / 2
    if is_encoding:
        low, high = targets[:, None, :2], targets[:, None, 2:]
        return T.concat([((low + high) / 2 - centers) / sides, T.log(T.abs((high - low + pixel) / sides))], -1) / spread
    deltas = targets * spread
    centers, reach = centers + deltas[..., :2] * sides, T.exp(deltas[..., 2:]) * sides / 2
    return T.concat([centers - reach, centers + reach - pixel], -1)


_SELECTION = "score_threshold nms_top_k keep_top_k normalized background_label"


@rule(
    "multiclass_nms3 multiclass_nms2 multiclass_nms",
    f"BBoxes Scores RoisNum | {_SELECTION} nms_threshold nms_eta",
    "Out Index NmsRoisNum",
)
def _multiclass_nms(boxes: Tensor, scores: Tensor, counts: Tensor | None, **options: Any) -> Any:
    if counts is None:
        counts = as_tensor(scores.shape[:1], "int32")
    return box_selection.select_by_class(*map(without_gradient, (boxes, scores, counts)), **options)


@rule("matrix_nms", f"BBoxes Scores | {_SELECTION} post_threshold use_gaussian gaussian_sigma", "Out Index RoisNum")
def _matrix_nms(boxes: Tensor, scores: Tensor, **options: Any) -> Any:
    return box_selection.select_by_decay(without_gradient(boxes), without_gradient(scores), **options)


@rule(
    "generate_proposals generate_proposals_v2",
    "Scores BboxDeltas ImShape Anchors Variances | pre_nms_top_n=pre_nms_topN post_nms_top_n=post_nms_topN nms_thresh"
    " min_size eta pixel_offset",
    "RpnRois RpnRoiProbs RpnRoisNum",
)
def _generate_proposals(*operands: Tensor, **options: Any) -> Any:
    return box_selection.select_proposals(*map(without_gradient, operands), **options)


@rule(
    "distribute_fpn_proposals",
    "FpnRois RoisNum | min_level max_level refer_level refer_scale pixel_offset",
    "MultiFpnRois* MultiLevelRoIsNum* RestoreIndex",
)
def _distribute_proposals(
    boxes: Tensor,
    counts: Any,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: int,
    pixel_offset: bool = True,
) -> tuple[list[Tensor], list[Tensor], Tensor]:
    if not 0 <= max_level - min_level < 64:
        raise ValueError(f"levels {min_level} to {max_level} are not those of a feature pyramid")
    sides = boxes[:, 2:] - boxes[:, :2]
    areas = T.prod(sides + float(pixel_offset), 1) * astype(T.all(sides >= 0, 1), boxes.dtype)
    levels = T.clip(T.floor(T.log2(T.sqrt(areas) / refer_scale + 1e-6) + refer_level), min_level, max_level)
    counts = astype(as_tensor(boxes.shape[:1]) if counts is None else counts, as_tensor(0).dtype)
    ends, positions = T.cumsum(counts)[:, None], P.iota(size=boxes.shape[0])
    owners = (positions < ends) & (positions >= ends - counts[:, None])
    masks = [levels == level for level in range(min_level, max_level + 1)]
    chosen = [P.true_positions(mask) for mask in masks]
    restore = T.argsort(T.argsort(levels, stable=True))[:, None]
    return [boxes[rows] for rows in chosen], [T.sum(owners & mask, 1, "int32") for mask in masks], restore
