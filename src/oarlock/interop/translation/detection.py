"""Anchors, box decoding, region pooling and non-maximum suppression."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from oarlock.core.shapes import expect_equal
from oarlock.core.tensor import Tensor
from oarlock.interop.translation.table import rule
from oarlock.vision import ops
from oarlock.vision.ops.arguments import box_counts
from oarlock.vision.ops.suppression import multiclass_nms

rule(
    "yolo_box",
    "X ImgSize | anchors class_num conf_thresh downsample_ratio clip_bbox scale_x_y iou_aware iou_aware_factor",
    "Boxes Scores",
)(ops.yolo_box)
rule("nms", "Boxes | iou_threshold=threshold", "KeepBoxesIdxs")(ops.nms)


@rule(
    "yolo_loss yolov3_loss",
    "X GTBox GTLabel GTScore | anchors anchor_mask class_num ignore_thresh downsample_ratio use_label_smooth scale_x_y",
    "Loss",
)
def _yolo_loss(x: Tensor, boxes: Tensor, labels: Tensor, scores: Tensor | None, **options: Any) -> Tensor:
    return ops.yolo_loss(x, boxes, labels, gt_score=scores, **options)


def _with_bins(pool: Callable[..., Tensor], **defaults: bool) -> Callable[..., Tensor]:
    def pooled(*operands: Tensor, pooled_height: int, pooled_width: int, **options: float) -> Tensor:
        return pool(*operands, (pooled_height, pooled_width), **(defaults | options))

    return pooled


_REGIONS = "X ROIs RoisNum | pooled_height pooled_width spatial_scale"
rule("roi_align", f"{_REGIONS} sampling_ratio aligned")(_with_bins(ops.roi_align, aligned=False))
rule("roi_pool", _REGIONS)(_with_bins(ops.roi_pool))


@rule("psroi_pool", f"{_REGIONS} output_channels")
def _position_sensitive_pool(x: Tensor, *regions: Tensor, output_channels: int, **options: Any) -> Tensor:
    pooled = _with_bins(ops.psroi_pool)(x, *regions, **options)
    expect_equal(pooled.shape[1], output_channels, f"{x.shape[1]} channels are not {output_channels} for each bin")
    return pooled


@rule(
    "deformable_conv deformable_conv_v1",
    "Input Offset Filter Mask | stride=strides padding=paddings dilation=dilations deformable_groups groups",
    "Output",
)
def _deformable_convolution(x: Tensor, offset: Tensor, weight: Tensor, mask: Tensor | None, **options: Any) -> Tensor:
    return ops.deform_conv2d(x, offset, weight, mask=mask, **options)


@rule(
    "prior_box",
    "Input Image | min_sizes max_sizes aspect_ratios variance=variances flip clip step_w step_h offset"
    " min_max_aspect_ratios_order",
    "Boxes Variances",
)
def _prior_box(
    x: Tensor, image: Tensor, step_w: float = 0, step_h: float = 0, flip: bool = True, clip: bool = True, **sizes: Any
) -> tuple[Tensor, Tensor]:
    return ops.prior_box(x, image, steps=(step_w, step_h), flip=flip, clip=clip, **sizes)


@rule("box_coder", "PriorBox PriorBoxVar TargetBox | code_type box_normalized axis variance", "OutputBox")
def _box_coder(
    priors: Tensor, variances: Tensor | None, targets: Tensor, variance: list[float] | None = None, **options: Any
) -> Tensor:
    return ops.box_coder(priors, (variance or None) if variances is None else variances, targets, **options)


_SELECTION = "score_threshold nms_top_k keep_top_k normalized background_label"
rule(
    "multiclass_nms3 multiclass_nms2 multiclass_nms",
    f"BBoxes Scores RoisNum | {_SELECTION} nms_threshold nms_eta",
    "Out Index NmsRoisNum",
)(multiclass_nms)


@rule("matrix_nms", f"BBoxes Scores | {_SELECTION} post_threshold use_gaussian gaussian_sigma", "Out Index RoisNum")
def _matrix_nms(
    boxes: Tensor, scores: Tensor, post_threshold: float = 0.0, **options: Any
) -> tuple[Tensor | None, ...]:
    found, counts, index = ops.matrix_nms(boxes, scores, post_threshold=post_threshold, return_index=True, **options)
    return found, index, counts


rule(
    "generate_proposals generate_proposals_v2",
    "Scores BboxDeltas ImShape Anchors Variances | pre_nms_top_n=pre_nms_topN post_nms_top_n=post_nms_topN nms_thresh"
    " min_size eta pixel_offset",
    "RpnRois RpnRoiProbs RpnRoisNum",
)(functools.partial(ops.generate_proposals, pixel_offset=True, return_rois_num=True))


@rule(
    "distribute_fpn_proposals",
    "FpnRois RoisNum | min_level max_level refer_level refer_scale pixel_offset",
    "MultiFpnRois* MultiLevelRoIsNum* RestoreIndex",
)
def _distribute_proposals(
    boxes: Tensor, counts: Tensor | None, pixel_offset: bool = True, **levels: Any
) -> tuple[list[Tensor], list[Tensor] | None, Tensor]:
    counts = box_counts(counts, boxes, "rois_num")
    by_level, restore, level_counts = ops.distribute_fpn_proposals(
        boxes, pixel_offset=pixel_offset, rois_num=counts, **levels
    )
    return by_level, level_counts, restore
