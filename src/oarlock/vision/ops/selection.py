"""The primitives that choose among boxes. How many survive depends on the data, so NumPy makes the choices."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from oarlock.core.primitive import primitive
from oarlock.core.tensor import Array
from oarlock.ir import Kind, TensorType, dtypes
from oarlock.ir.sizes import fresh_symbol

LARGEST_LOG_SCALE = math.log(1000 / 16)


def _area(sides: Array, normalized: bool) -> Array:
    """Pixel coordinates include both ends."""
    (width, height), pixel = sides, 0 if normalized else 1
    return np.where((width >= 0) & (height >= 0), (width + pixel) * (height + pixel), 0)


def _overlaps(a: Array, b: Array, normalized: bool) -> Array:
    """Intersection over union, broadcast. The four coordinates are along the first axis."""
    shared = _area(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), normalized)
    union = _area(a[2:] - a[:2], normalized) + _area(b[2:] - b[:2], normalized) - shared
    ratios: Array = np.divide(shared, union, out=np.zeros_like(shared), where=shared > 0)
    return ratios


def _best(scores: Array, threshold: float, count: int) -> Array:
    """The positions of the `count` highest scores above the threshold, best first. A negative count means all."""
    (passing,) = np.nonzero(scores > threshold)
    return passing[np.argsort(-scores[passing], kind="stable")][: count if count >= 0 else None]


def _survivors(boxes: Array, order: Array, threshold: float, eta: float, normalized: bool) -> Iterator[int]:
    """Those of `order` that no earlier survivor overlaps by more than a threshold, which shrinks by `eta` to 0.5."""
    corners, worst = np.ascontiguousarray(boxes[order].T), np.zeros(len(order), boxes.dtype)
    while len(order):
        yield order[0]
        if eta < 1 and threshold > 0.5:
            threshold *= eta
        worst = np.maximum(worst, _overlaps(corners[:, :1], corners, normalized))
        rest = np.flatnonzero(worst[1:] <= threshold) + 1
        order, corners, worst = order[rest], corners.take(rest, 1), worst[rest]


def _survivors_type(*operands: TensorType, threshold: float) -> TensorType:
    return TensorType(dtypes.int64, (fresh_symbol(),))


@primitive(Kind.HOST, _survivors_type, defines_sizes=True)
def suppress_overlaps(boxes: Array, scores: Array, kinds: Array, wanted_kinds: Array, *, threshold: float) -> Array:
    """Best first, the boxes that no better survivor of their kind overlaps by more than `threshold`."""
    order, survives = np.argsort(-scores, kind="stable"), np.zeros(len(boxes), bool)
    for kind in wanted_kinds:
        survives[list(_survivors(boxes, order[kinds[order] == kind], threshold, 1.0, True))] = True
    return order[survives[order]].astype(np.int64)


def _detection_types(
    boxes: TensorType, scores: TensorType, counts: TensorType | None = None, **options: float
) -> list[TensorType]:
    total, images = fresh_symbol(), (counts or scores).shape[0]
    return [boxes.with_shape((total, 6)), TensorType(dtypes.int32, (total, 1)), TensorType(dtypes.int32, (images,))]


def _detections(images: Sequence[Array], dtype: np.dtype) -> tuple[Array, Array, Array]:
    """Each image has rows of a class, a score, a box and the box's index."""
    rows = np.concatenate([np.empty((0, 7)), *images])
    return rows[:, :6].astype(dtype), rows[:, 6:].astype(np.int32), np.array([len(found) for found in images], np.int32)


def _rows(label: int, scores: Array, boxes: Array, indices: Array) -> Array:
    return np.column_stack([np.full(len(scores), float(label)), scores, boxes, indices])


def _by_image(rows: Array, counts: Array) -> list[Array]:
    if counts.sum() != len(rows) or (counts < 0).any():
        raise ValueError(f"rois_num is {counts.tolist()}, but there are {len(rows)} boxes")
    return np.split(rows, np.cumsum(counts))[:-1]


@primitive(Kind.HOST, _detection_types, defines_sizes=True, result_count=3, paddle_name="multiclass_nms3")
def multiclass_nms3(
    boxes: Array,
    scores: Array,
    counts: Array | None = None,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float,
    normalized: bool,
    nms_eta: float,
    background_label: int,
) -> tuple[Array, Array, Array]:
    """Greedy suppression within each class. With `counts` of boxes for each image, each class has its own boxes."""
    if counts is None:
        indices: Array = np.arange(boxes.shape[0] * boxes.shape[1]).reshape(len(boxes), 1, boxes.shape[1])
        groups = zip(scores, np.broadcast_to(indices, scores.shape))
    else:
        indices = np.arange(scores.size).reshape(scores.shape)
        groups = zip(*[[part.T for part in _by_image(whole, counts)] for whole in (scores, indices)])
    flat, images = boxes.reshape(-1, 4), []
    for image_scores, image_indices in groups:
        found = [np.empty((0, 7))]
        for label, (own, positions) in enumerate(zip(image_scores, image_indices)):
            if label != background_label and len(order := _best(own, score_threshold, nms_top_k)):
                survivors = _survivors(flat[positions], order, nms_threshold, nms_eta, normalized)
                # Whatever the other classes hold, no more than the best `keep_top_k` of this one can stay.
                kept = list(islice(survivors, keep_top_k if keep_top_k > 0 else None))
                found.append(_rows(label, own[kept], flat[positions[kept]], positions[kept]))
        rows = np.concatenate(found)
        if counts is not None:
            rows = rows[np.lexsort((rows[:, 6], rows[:, 0]))]
        images.append(rows[np.sort(_best(rows[:, 1], -math.inf, keep_top_k))])
    return _detections(images, boxes.dtype)


@primitive(Kind.HOST, _detection_types, defines_sizes=True, result_count=3, paddle_name="matrix_nms")
def matrix_nms(
    boxes: Array,
    scores: Array,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    post_threshold: float,
    use_gaussian: bool,
    gaussian_sigma: float,
    background_label: int,
    normalized: bool,
) -> tuple[Array, Array, Array]:
    """Each score decays by how much its box overlaps better ones that are not themselves suppressed."""
    images = []
    for image, (own_boxes, image_scores) in enumerate(zip(boxes, scores)):
        found = [np.empty((0, 7))]
        for label, own in enumerate(image_scores):
            if label != background_label and len(order := _best(own, score_threshold, nms_top_k)):
                corners = own_boxes[order].T
                overlap = np.triu(_overlaps(corners[:, :, None], corners[:, None], normalized), 1)
                worst = overlap.max(0)[:, None]
                if use_gaussian:
                    decay = np.exp((worst**2 - overlap**2) * gaussian_sigma)
                else:
                    decay = (1 - overlap) / (1 - worst)
                decayed = own[order] * np.fmin.reduce(decay, axis=0)
                found.append(_rows(label, decayed, own_boxes[order], order + image * len(own_boxes)))
        rows = np.concatenate(found)
        images.append(rows[_best(rows[:, 1], post_threshold, keep_top_k)])
    return _detections(images, boxes.dtype)


def _proposal_types(scores: TensorType, *others: TensorType, **options: float) -> list[TensorType]:
    total = fresh_symbol()
    return [scores.with_shape((total, 4)), scores.with_shape((total, 1)), TensorType(dtypes.int32, scores.shape[:1])]


@primitive(Kind.HOST, _proposal_types, defines_sizes=True, result_count=3, paddle_name="generate_proposals")
def generate_proposals(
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
    eta: float,
    pixel_offset: bool,
) -> tuple[Array, Array, Array]:
    """A region proposal network's best boxes: decoded, clipped to the image, filtered by size and suppressed."""
    pixel, images = float(pixel_offset), []
    for own, moves, (height, width) in zip(np.moveaxis(scores, 1, -1), np.moveaxis(deltas, 1, -1), image_sizes):
        order = _best(own.reshape(-1), -math.inf, pre_nms_top_n or -1)
        priors, moves = anchors.reshape(-1, 4)[order], moves.reshape(-1, 4)[order] * variances.reshape(-1, 4)[order]
        sides = priors[:, 2:] - priors[:, :2] + pixel
        centers = priors[:, :2] + sides / 2 + moves[:, :2] * sides
        reach = np.exp(np.minimum(moves[:, 2:], LARGEST_LOG_SCALE)) * sides / 2
        boxes = np.hstack([centers - reach, centers + reach - pixel]).clip(0, np.array([width, height] * 2) - pixel)
        sides = boxes[:, 2:] - boxes[:, :2] + pixel
        fits = (sides >= max(min_size, 1)).all(1) & (boxes[:, :2] + sides / 2 <= [width, height]).all(1)
        (kept,) = np.nonzero(fits)
        if nms_thresh > 0:
            survivors = _survivors(boxes, kept, nms_thresh, eta, not pixel_offset)
            kept = np.fromiter(islice(survivors, post_nms_top_n if post_nms_top_n > 0 else None), np.int64)
        rows = _rows(0, own.reshape(-1)[order[kept]], boxes[kept], kept)
        images.append(rows if len(rows) else np.zeros((1, 7)))  # later layers need at least one box
    rows, _, counts = _detections(images, scores.dtype)
    return rows[:, 2:].copy(), rows[:, 1:2].copy(), counts


def _level_types(
    boxes: TensorType, counts: TensorType, *, min_level: int, max_level: int, **options: float
) -> list[TensorType]:
    by_level = [boxes.with_shape((fresh_symbol(), 4)) for _ in range(min_level, max_level + 1)]
    return [*by_level, *[counts] * len(by_level), counts.with_shape((fresh_symbol(), 1))]


@primitive(Kind.HOST, _level_types, defines_sizes=True, result_count=None, paddle_name="distribute_fpn_proposals")
def distribute_fpn_proposals(
    boxes: Array,
    counts: Array,
    *,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: int,
    pixel_offset: bool,
) -> list[Array]:
    """The boxes of each level, then each level's counts by image, then where each box is once the levels are joined."""
    boxes = boxes[: counts.sum()]
    scales = np.sqrt(_area((boxes[:, 2:] - boxes[:, :2]).T, not pixel_offset)) / boxes.dtype.type(refer_scale)
    levels = np.nan_to_num(np.floor(np.log2(scales + 1e-6) + refer_level)).clip(min_level, max_level)
    masks = [levels == level for level in range(min_level, max_level + 1)]
    level_counts = [np.array([part.sum() for part in _by_image(mask, counts)], np.int32) for mask in masks]
    restore = np.argsort(np.argsort(levels, kind="stable")).astype(np.int32)
    return [*[boxes[mask] for mask in masks], *level_counts, restore[:, None]]
