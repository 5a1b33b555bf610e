"""Non-maximum suppression."""

from __future__ import annotations

from collections.abc import Sequence

from oarlock.core import primitives as P
from oarlock.core.conversion import as_tensor, astype, widened
from oarlock.core.tensor import Tensor
from oarlock.core.views import without_gradient
from oarlock.ir import dtypes
from oarlock.nn.functional.arguments import expect_float, expect_rank, expect_shape
from oarlock.vision.ops import selection
from oarlock.vision.ops.arguments import box_counts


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
    boxes = widened(boxes) if boxes.dtype.is_floating_point else astype(boxes, dtypes.float64)
    scores = P.filled(tuple(count), 0, boxes.dtype) if scores is None else scores
    if category_idxs is None:
        category_idxs, categories = P.filled(tuple(count), 0, dtypes.int64), [0]
    expect_shape(scores, count, "scores")
    expect_shape(category_idxs, count, "category_idxs")
    operands = map(without_gradient, (boxes, scores, category_idxs, as_tensor(categories, "int64")))
    return selection.suppress_overlaps(*operands, threshold=float(iou_threshold))[:top_k]


def _candidates(bboxes: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
    expect_rank(bboxes, 3, "bboxes")
    boxes = widened(without_gradient(expect_float(bboxes, "suppression")))
    return boxes, astype(without_gradient(scores), boxes.dtype)


def _expect_shared_boxes(boxes: Tensor, scores: Tensor) -> None:
    expect_rank(scores, 3, "scores")
    batch, _, count = scores.shape
    expect_shape(boxes, [batch, count, 4], "bboxes")


def multiclass_nms(
    bboxes: Tensor,
    scores: Tensor,
    rois_num: Tensor | None,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    normalized: bool = True,
    nms_eta: float = 1.0,
    background_label: int = 0,
) -> tuple[Tensor, Tensor, Tensor]:
    """Suppress within each class. Gives rows of `(class, score, *box)`, the boxes' indices and each image's count.

    The classes share `[batch, count, 4]` boxes with `[batch, classes, count]` scores, or else each has its own:
    `[count, classes, 4]` with `[count, classes]` scores, of which each image has `rois_num`.
    """
    boxes, scores = _candidates(bboxes, scores)
    operands = [boxes, scores]
    if scores.ndim == 2:
        expect_shape(boxes, [*scores.shape, 4], "bboxes")
        operands.append(box_counts(rois_num, boxes, "rois_num"))
    else:
        _expect_shared_boxes(boxes, scores)
    detections, indices, counts = selection.multiclass_nms3(
        *operands,
        score_threshold=float(score_threshold),
        nms_top_k=int(nms_top_k),
        keep_top_k=int(keep_top_k),
        nms_threshold=float(nms_threshold),
        normalized=bool(normalized),
        nms_eta=float(nms_eta),
        background_label=int(background_label),
    )
    return detections, indices, counts


def matrix_nms(
    bboxes: Tensor,
    scores: Tensor,
    score_threshold: float,
    post_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    use_gaussian: bool = False,
    gaussian_sigma: float = 2.0,
    background_label: int = 0,
    normalized: bool = True,
    return_index: bool = False,
    return_rois_num: bool = True,
    name: str | None = None,
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """Lower the score of each of `[batch, count, 4]` boxes by its overlap with better ones of the same class.

    Gives rows of `(class, score, *box)`, each image's count and the boxes' indices.
    """
    boxes, scores = _candidates(bboxes, scores)
    _expect_shared_boxes(boxes, scores)
    found, index, counts = selection.matrix_nms(
        boxes,
        scores,
        score_threshold=float(score_threshold),
        nms_top_k=int(nms_top_k),
        keep_top_k=int(keep_top_k),
        post_threshold=float(post_threshold),
        use_gaussian=bool(use_gaussian),
        gaussian_sigma=float(gaussian_sigma),
        background_label=int(background_label),
        normalized=bool(normalized),
    )
    return found, counts if return_rois_num else None, index if return_index else None
