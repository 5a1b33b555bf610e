"""`paddle._legacy_C_ops`, whose operations take their operands, and then each attribute as a name and a value."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from oarlock.core.tensor import Tensor
from oarlock.interop.calls import call_legacy_operation
from oarlock.vision.ops import anchors

__all__ = [
    "anchor_generator",
    "argsort",
    "box_coder",
    "distribute_fpn_proposals",
    "generate_proposals_v2",
    "matrix_nms",
    "multiclass_nms3",
    "prior_box",
    "roi_align",
    "yolo_box",
]


def _keywords(pairs: Sequence[Any]) -> dict[str, Any]:
    names, values = pairs[::2], pairs[1::2]
    if len(names) != len(values) or not all(isinstance(name, str) for name in names):
        raise ValueError("after its operands, a legacy kernel takes each attribute as a name and a value")
    return dict(zip(names, values))


def _legacy(name: str, operands: int) -> Callable[..., Any]:
    def call(*arguments: object) -> Any:
        results = call_legacy_operation(name, arguments[:operands], _keywords(arguments[operands:]))
        return results[0] if len(results) == 1 else tuple(results)

    return call


argsort = _legacy("argsort", operands=1)
box_coder = _legacy("box_coder", operands=3)
generate_proposals_v2 = _legacy("generate_proposals_v2", operands=5)
matrix_nms = _legacy("matrix_nms", operands=2)
multiclass_nms3 = _legacy("multiclass_nms3", operands=3)
prior_box = _legacy("prior_box", operands=2)
roi_align = _legacy("roi_align", operands=3)
yolo_box = _legacy("yolo_box", operands=2)


def anchor_generator(x: Tensor, *pairs: object) -> tuple[Tensor, Tensor]:
    return anchors.anchor_generator(x, **_keywords(pairs))


def distribute_fpn_proposals(
    fpn_rois: Tensor, rois_num: Tensor | None, box_lists: int, count_lists: int, *pairs: object
) -> tuple[list[Tensor], Tensor, list[Tensor] | None]:
    """The two numbers say how many tensors each list in the result has."""
    by_level, counts, restore = call_legacy_operation(
        "distribute_fpn_proposals", [fpn_rois, rois_num], _keywords(pairs)
    )
    if not box_lists == count_lists == len(by_level):
        raise ValueError(f"there are {len(by_level)} levels, not {box_lists} and {count_lists}")
    return by_level, restore, counts
