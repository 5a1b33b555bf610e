"""The detection kernels of `paddle._C_ops`, with their operands, attributes and results in Paddle's order."""

from __future__ import annotations

from collections.abc import Sequence

from oarlock.core.tensor import Tensor
from oarlock.vision import ops
from oarlock.vision.ops.arguments import box_counts
from oarlock.vision.ops.suppression import multiclass_nms as multiclass_nms3

__all__ = [
    "box_coder",
    "deformable_conv",
    "distribute_fpn_proposals",
    "generate_proposals",
    "matrix_nms",
    "multiclass_nms3",
    "nms",
    "prior_box",
    "psroi_pool",
    "roi_align",
    "roi_pool",
    "yolo_box",
    "yolo_loss",
]


def box_coder(
    prior_box: Tensor,
    prior_box_var: Tensor | None,
    target_box: Tensor,
    code_type: str = "encode_center_size",
    box_normalized: bool = True,
    axis: int = 0,
    variance: Sequence[float] = (),
) -> Tensor:
    variances = (variance or None) if prior_box_var is None else prior_box_var
    return ops.box_coder(prior_box, variances, target_box, code_type, box_normalized, axis)


def deformable_conv(
    x: Tensor,
    offset: Tensor,
    filter: Tensor,
    mask: Tensor | None,
    strides: Sequence[int],
    paddings: Sequence[int],
    dilations: Sequence[int],
    deformable_groups: int,
    groups: int,
    im2col_step: int,
) -> Tensor:
    """`im2col_step` tunes Paddle's use of memory, and has no bearing on the result."""
    return ops.deform_conv2d(x, offset, filter, None, strides, paddings, dilations, deformable_groups, groups, mask)


def distribute_fpn_proposals(
    fpn_rois: Tensor,
    rois_num: Tensor | None,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: int,
    pixel_offset: bool = True,
) -> tuple[list[Tensor], list[Tensor] | None, Tensor]:
    by_level, restore, counts = ops.distribute_fpn_proposals(
        fpn_rois,
        min_level,
        max_level,
        refer_level,
        refer_scale,
        pixel_offset,
        box_counts(rois_num, fpn_rois, "rois_num"),
    )
    return by_level, counts, restore


def generate_proposals(
    scores: Tensor,
    bbox_deltas: Tensor,
    im_shape: Tensor,
    anchors: Tensor,
    variances: Tensor,
    pre_nms_top_n: int,
    post_nms_top_n: int,
    nms_thresh: float,
    min_size: float,
    eta: float = 1.0,
    pixel_offset: bool = True,
) -> tuple[Tensor, Tensor, Tensor | None]:
    options = pre_nms_top_n, post_nms_top_n, nms_thresh, min_size, eta, pixel_offset
    return ops.generate_proposals(scores, bbox_deltas, im_shape, anchors, variances, *options, return_rois_num=True)


def matrix_nms(
    bboxes: Tensor,
    scores: Tensor,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    post_threshold: float = 0.0,
    use_gaussian: bool = False,
    gaussian_sigma: float = 2.0,
    background_label: int = 0,
    normalized: bool = True,
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    options = nms_top_k, keep_top_k, use_gaussian, gaussian_sigma, background_label, normalized
    found, counts, index = ops.matrix_nms(bboxes, scores, score_threshold, post_threshold, *options, return_index=True)
    return found, index, counts


def nms(x: Tensor, threshold: float = 1.0) -> Tensor:
    return ops.nms(x, threshold)


def prior_box(
    input: Tensor,
    image: Tensor,
    min_sizes: Sequence[float],
    max_sizes: Sequence[float] | None = (),
    aspect_ratios: Sequence[float] = (),
    variances: Sequence[float] = (),
    flip: bool = True,
    clip: bool = True,
    step_w: float = 0.0,
    step_h: float = 0.0,
    offset: float = 0.5,
    min_max_aspect_ratios_order: bool = False,
) -> tuple[Tensor, Tensor]:
    options = flip, clip, (step_w, step_h), offset, min_max_aspect_ratios_order
    return ops.prior_box(input, image, min_sizes, max_sizes, aspect_ratios, variances, *options)


def psroi_pool(
    x: Tensor,
    boxes: Tensor,
    boxes_num: Tensor | None,
    pooled_height: int = 1,
    pooled_width: int = 1,
    output_channels: int = 1,
    spatial_scale: float = 1.0,
) -> Tensor:
    if x.shape[1] != output_channels * pooled_height * pooled_width:
        raise ValueError(f"{x.shape[1]} channels are not {output_channels} for each of the bins")
    return ops.psroi_pool(x, boxes, boxes_num, (pooled_height, pooled_width), spatial_scale)


def roi_align(
    x: Tensor,
    boxes: Tensor,
    boxes_num: Tensor | None,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Tensor:
    return ops.roi_align(x, boxes, boxes_num, (pooled_height, pooled_width), spatial_scale, sampling_ratio, aligned)


def roi_pool(
    x: Tensor,
    boxes: Tensor,
    boxes_num: Tensor | None,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float = 1.0,
) -> Tensor:
    return ops.roi_pool(x, boxes, boxes_num, (pooled_height, pooled_width), spatial_scale)


def yolo_box(
    x: Tensor,
    img_size: Tensor,
    anchors: Sequence[int] = (),
    class_num: int = 1,
    conf_thresh: float = 0.01,
    downsample_ratio: int = 32,
    clip_bbox: bool = True,
    scale_x_y: float = 1.0,
    iou_aware: bool = False,
    iou_aware_factor: float = 0.5,
) -> tuple[Tensor, Tensor]:
    options = clip_bbox, None, scale_x_y, iou_aware, iou_aware_factor
    return ops.yolo_box(x, img_size, anchors, class_num, conf_thresh, downsample_ratio, *options)


def yolo_loss(
    x: Tensor,
    gt_box: Tensor,
    gt_label: Tensor,
    gt_score: Tensor | None,
    anchors: Sequence[int] = (),
    anchor_mask: Sequence[int] = (),
    class_num: int = 1,
    ignore_thresh: float = 0.7,
    downsample_ratio: int = 32,
    use_label_smooth: bool = True,
    scale_x_y: float = 1.0,
) -> Tensor:
    options = class_num, ignore_thresh, downsample_ratio, gt_score, use_label_smooth
    return ops.yolo_loss(x, gt_box, gt_label, anchors, anchor_mask, *options, scale_x_y=scale_x_y)
