"""The detection kernels of `paddle._legacy_C_ops`: operands first, then each attribute as its name and its value."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from oarlock.compat.names.kernels import detection
from oarlock.core.tensor import Tensor
from oarlock.vision.ops import anchors

__all__ = [
    "anchor_generator",
    "box_coder",
    "distribute_fpn_proposals",
    "generate_proposals_v2",
    "matrix_nms",
    "multiclass_nms3",
    "prior_box",
    "roi_align",
    "yolo_box",
]

Result = TypeVar("Result")
_RENAMED = {"pre_nms_topN": "pre_nms_top_n", "post_nms_topN": "post_nms_top_n"}


def _keywords(pairs: Sequence[Any]) -> dict[str, Any]:
    names, values = pairs[::2], pairs[1::2]
    if len(names) != len(values) or not all(isinstance(name, str) for name in names):
        raise ValueError("after its operands, a legacy kernel takes each attribute as a name and a value")
    return {_RENAMED.get(name, name): value for name, value in zip(names, values)}


def _legacy(kernel: Callable[..., Result], operands: int) -> Callable[..., Result]:
    def call(*arguments: object) -> Result:
        return kernel(*arguments[:operands], **_keywords(arguments[operands:]))

    return call


anchor_generator = _legacy(anchors.anchor_generator, operands=1)
box_coder = _legacy(detection.box_coder, operands=3)
generate_proposals_v2 = _legacy(detection.generate_proposals, operands=5)
matrix_nms = _legacy(detection.matrix_nms, operands=2)
multiclass_nms3 = _legacy(detection.multiclass_nms3, operands=3)
prior_box = _legacy(detection.prior_box, operands=2)
roi_align = _legacy(detection.roi_align, operands=3)
yolo_box = _legacy(detection.yolo_box, operands=2)


def distribute_fpn_proposals(
    fpn_rois: Tensor, rois_num: Tensor | None, box_lists: int, count_lists: int, *pairs: object
) -> tuple[list[Tensor], Tensor, list[Tensor] | None]:
    """The two numbers say how many tensors each list in the result has."""
    by_level, counts, restore = detection.distribute_fpn_proposals(fpn_rois, rois_num, **_keywords(pairs))
    if not box_lists == count_lists == len(by_level):
        raise ValueError(f"there are {len(by_level)} levels, not {box_lists} and {count_lists}")
    return by_level, restore, counts
