"""The choices among boxes that detectors end with. How many survive depends on the data, so NumPy makes them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.core.dispatch import Kind
from oarlock.core.primitive import primitive
from oarlock.core.tensor import Array
from oarlock.ir import TensorType, dtypes
from oarlock.ir.sizes import fresh_symbol

_LARGEST_LOG_SCALE = math.log(1000 / 16)


def _overlaps(a: Array, b: Array, normalized: bool) -> Array:
    """Intersection over union, broadcast. Pixel coordinates include both ends."""
    pixel = 0 if normalized else 1

    def area(sides: Array) -> Array:
        return np.where((sides >= 0).all(-1), (sides + pixel).prod(-1), 0)

    shared = area(np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2]))
    union = area(a[..., 2:] - a[..., :2]) + area(b[..., 2:] - b[..., :2]) - shared
    return np.divide(shared, union, out=np.zeros_like(shared), where=shared > 0)


def _best(scores: Array, threshold: float, count: int) -> Array:
    """The positions of the `count` highest scores above the threshold, best first. A negative count means all."""
    (passing,) = np.nonzero(scores > threshold)
    return passing[np.argsort(-scores[passing], kind="stable")][: count if count >= 0 else None]


def _greedy(boxes: Array, order: Array, threshold: float, eta: float, normalized: bool) -> Array:
    kept, worst = [], np.zeros(len(order), boxes.dtype)
    while len(order):
        kept.append(order[0])
        threshold *= eta if eta < 1 and threshold > 0.5 else 1
        worst = np.maximum(worst[1:], _overlaps(boxes[order[0]], boxes[order[1:]], normalized))
        order, worst = order[1:][worst <= threshold], worst[worst <= threshold]
    return np.array(kept, np.int64)


def _detection_types(boxes: TensorType, scores: TensorType, counts: Any = None, **options: Any) -> list[TensorType]:
    if boxes.ndim != 3 or boxes.shape[2] != 4 or scores.ndim not in (2, 3):
        raise ValueError("expected boxes of shape [batch, count, 4], and scores of shape [batch, classes, count]")
    total, images = fresh_symbol(), (scores if scores.ndim == 3 else counts).shape[0]
    return [boxes.with_shape((total, 6)), TensorType(dtypes.int32, (total, 1)), TensorType(dtypes.int32, (images,))]


def _detections(images: Sequence[Array], dtype: Any) -> tuple[Array, Array, Array]:
    """Each image has rows of a class, a score, a box and the box's index."""
    rows = np.concatenate([np.empty((0, 7)), *images])
    return rows[:, :6].astype(dtype), rows[:, 6:].astype(np.int32), np.array([len(found) for found in images], np.int32)


def _rows(label: int, scores: Array, boxes: Array, indices: Array) -> Array:
    return np.column_stack([np.full(len(scores), float(label)), scores, boxes, indices])


@primitive(Kind.HOST, _detection_types, defines_sizes=True, result_count=3)
def select_by_class(
    boxes: Array,
    scores: Array,
    counts: Array,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    normalized: bool = True,
    nms_eta: float = 1.0,
    background_label: int = 0,
) -> tuple[Array, Array, Array]:
    """Greedy suppression within each class. With 2-D scores each class has its own boxes, `counts` for each image."""
    if scores.ndim == 3:
        indices: Array = np.arange(boxes.shape[0] * boxes.shape[1]).reshape(len(boxes), 1, boxes.shape[1])
        groups = zip(scores, np.broadcast_to(indices, scores.shape))
    else:
        indices, ends = np.arange(scores.size).reshape(scores.shape), np.cumsum(counts)
        groups = zip(*[[part.T for part in np.split(whole, ends)[:-1]] for whole in (scores, indices)])
    flat, images = boxes.reshape(-1, 4), []
    for image_scores, image_indices in groups:
        found = [np.empty((0, 7))]
        for label, (own, positions) in enumerate(zip(image_scores, image_indices)):
            if label != background_label and len(order := _best(own, score_threshold, nms_top_k)):
                kept = _greedy(flat[positions], order, nms_threshold, nms_eta, normalized)
                found.append(_rows(label, own[kept], flat[positions[kept]], positions[kept]))
        rows = np.concatenate(found)
        if scores.ndim == 2:
            rows = rows[np.lexsort((rows[:, 6], rows[:, 0]))]
        images.append(rows[np.sort(_best(rows[:, 1], -math.inf, keep_top_k))])
    return _detections(images, boxes.dtype)


@primitive(Kind.HOST, _detection_types, defines_sizes=True, result_count=3)
def select_by_decay(
    boxes: Array,
    scores: Array,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    post_threshold: float = 0.0,
    use_gaussian: bool = False,
    gaussian_sigma: float = 2.0,
    normalized: bool = True,
    background_label: int = 0,
) -> tuple[Array, Array, Array]:
    """Matrix NMS: each score decays by how much its box overlaps better ones that are not themselves suppressed."""
    images = []
    for image, (own_boxes, image_scores) in enumerate(zip(boxes, scores)):
        found = [np.empty((0, 7))]
        for label, own in enumerate(image_scores):
            if label != background_label and len(order := _best(own, score_threshold, nms_top_k)):
                overlap = np.triu(_overlaps(own_boxes[order, None], own_boxes[order], normalized), 1)
                worst = overlap.max(0)[:, None]
                decay = (
                    np.exp((worst**2 - overlap**2) * gaussian_sigma) if use_gaussian else (1 - overlap) / (1 - worst)
                )
                decayed = own[order] * np.fmin.reduce(decay, axis=0)
                found.append(_rows(label, decayed, own_boxes[order], order + image * len(own_boxes)))
        rows = np.concatenate(found)
        images.append(rows[_best(rows[:, 1], post_threshold, keep_top_k)])
    return _detections(images, boxes.dtype)


def _proposal_types(scores: TensorType, *others: TensorType, **options: Any) -> list[TensorType]:
    total = fresh_symbol()
    return [scores.with_shape((total, 4)), scores.with_shape((total, 1)), TensorType(dtypes.int32, scores.shape[:1])]


@primitive(Kind.HOST, _proposal_types, defines_sizes=True, result_count=3)
def select_proposals(
    scores: Array,
    deltas: Array,
    image_sizes: Array,
    anchors: Array,
    variances: Array,
    *,
    pre_nms_top_n: int,
    post_nms_top_n: int,
    nms_thresh: float,
    min_size: float,
    eta: float = 1.0,
    pixel_offset: bool = True,
) -> tuple[Array, Array, Array]:
    """A region proposal network's best boxes: decoded, clipped to the image, filtered by size and suppressed."""
    pixel, images = float(pixel_offset), []
    for own, moves, (height, width) in zip(np.moveaxis(scores, 1, -1), np.moveaxis(deltas, 1, -1), image_sizes):
        order = _best(own.reshape(-1), -math.inf, pre_nms_top_n or -1)
        priors, moves = anchors.reshape(-1, 4)[order], moves.reshape(-1, 4)[order] * variances.reshape(-1, 4)[order]
        sides = priors[:, 2:] - priors[:, :2] + pixel
        centers = priors[:, :2] + sides / 2 + moves[:, :2] * sides
        reach = np.exp(np.minimum(moves[:, 2:], _LARGEST_LOG_SCALE)) * sides / 2
        boxes = np.hstack([centers - reach, centers + reach - pixel]).clip(0, np.array([width, height] * 2) - pixel)
        sides = boxes[:, 2:] - boxes[:, :2] + pixel
        fits = (sides >= max(min_size, 1)).all(1) & (boxes[:, :2] + sides / 2 <= [width, height]).all(1)
        (kept,) = np.nonzero(fits)
        if nms_thresh > 0:
            kept = _greedy(boxes, kept, nms_thresh, eta, not pixel_offset)
            kept = kept[:post_nms_top_n] if post_nms_top_n > 0 else kept
        rows = _rows(0, own.reshape(-1)[order[kept]], boxes[kept], kept)
        images.append(rows if len(rows) else np.zeros((1, 7)))  # later layers need at least one box
    rows, _, counts = _detections(images, scores.dtype)
    return rows[:, 2:].copy(), rows[:, 1:2].copy(), counts
