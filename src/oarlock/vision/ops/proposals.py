"""The first stage of a two-stage detector: proposing boxes, and dealing them to the levels of a feature pyramid."""

from __future__ import annotations

import math

from oarlock.core.conversion import astype, widened
from oarlock.core.shapes import expect_equal
from oarlock.core.tensor import Tensor
from oarlock.core.views import without_gradient
from oarlock.nn.functional.arguments import expect_float, expect_rank, expect_shape, shown
from oarlock.vision.ops import selection
from oarlock.vision.ops.arguments import box_counts, expect_boxes

_MOST_LEVELS = 99


def generate_proposals(
    scores: Tensor,
    bbox_deltas: Tensor,
    img_size: Tensor,
    anchors: Tensor,
    variances: Tensor,
    pre_nms_top_n: int = 6000,
    post_nms_top_n: int = 1000,
    nms_thresh: float = 0.5,
    min_size: float = 0.1,
    eta: float = 1.0,
    pixel_offset: bool = False,
    return_rois_num: bool = False,
    name: str | None = None,
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Move the best anchors by their deltas, clip them to the image, drop the small ones and suppress overlaps.

    Gives the boxes, their scores and each image's count. An image with no box left gets one of zeros.
    """
    expect_rank(scores, 4, "scores")
    scores = widened(expect_float(scores, "generate_proposals"))
    batch, each, *grid = scores.shape
    expect_shape(bbox_deltas, [batch, 4 * each, *grid], "bbox_deltas")
    expect_shape(img_size, [batch, 2], "img_size")
    for what, given in (("anchors", anchors), ("variances", variances)):
        problem = f"{what} must have shape {shown([*grid, each, 4])} or be a reshape of it, not {shown(given.shape)}"
        expect_equal(math.prod(given.shape), 4 * each * math.prod(grid), problem)
    boxes, probabilities, counts = selection.generate_proposals(
        *[astype(without_gradient(item), scores.dtype) for item in (scores, bbox_deltas, img_size, anchors, variances)],
        pre_nms_top_n=int(pre_nms_top_n),
        post_nms_top_n=int(post_nms_top_n),
        nms_thresh=float(nms_thresh),
        min_size=float(min_size),
        eta=float(eta),
        pixel_offset=bool(pixel_offset),
    )
    return boxes, probabilities, counts if return_rois_num else None


def distribute_fpn_proposals(
    fpn_rois: Tensor,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: int,
    pixel_offset: bool = False,
    rois_num: Tensor | None = None,
    name: str | None = None,
) -> tuple[list[Tensor], Tensor, list[Tensor] | None]:
    """Send each box to level `refer_level + floor(log2(sqrt(area) / refer_scale))`, or the nearest that exists.

    Gives each level's boxes, the `[count, 1]` index that restores their order once joined, and with `rois_num`
    each level's counts by image. Boxes beyond those that `rois_num` counts are left out.
    """
    expect_boxes(fpn_rois, "fpn_rois")
    levels = max_level - min_level + 1
    if not 1 <= levels <= _MOST_LEVELS:
        raise ValueError(f"levels {min_level} to {max_level} are not those of a feature pyramid")
    *by_level, restore = selection.distribute_fpn_proposals(
        widened(without_gradient(fpn_rois)),
        box_counts(rois_num, fpn_rois, "rois_num"),
        min_level=int(min_level),
        max_level=int(max_level),
        refer_level=int(refer_level),
        refer_scale=int(refer_scale),
        pixel_offset=bool(pixel_offset),
    )
    return by_level[:levels], restore, None if rois_num is None else by_level[levels:]
