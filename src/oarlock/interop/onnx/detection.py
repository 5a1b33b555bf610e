"""The operations that choose among boxes, as arithmetic around `NonMaxSuppression`.

`vision/ops/selection.py` says what each must give. A candidate that is out of the running has a score of -inf.
"""

from __future__ import annotations

import functools
import math

import numpy as np

from oarlock import tensor as T
from oarlock.core import primitives as P
from oarlock.core.control.branch import branch
from oarlock.core.conversion import astype
from oarlock.core.shapes import as_size, size_max, size_min
from oarlock.core.tensor import Tensor
from oarlock.interop.export.builder import StoredValue
from oarlock.interop.onnx.exporter import OnnxExporter, onnx_rule, written_with_tensors
from oarlock.interop.onnx.tensors import count_of, owners
from oarlock.ir import Dim, TensorType, dtypes, sizes
from oarlock.vision.ops.selection import LARGEST_LOG_SCALE

_ALL = 2**31 - 1
_LOWEST = float(np.finfo(np.float32).min)


def _only(wanted: Tensor, scores: Tensor) -> Tensor:
    return P.where(wanted, scores, P.scalar(-math.inf, scores.dtype))


def _taken(x: Tensor, positions: Tensor) -> Tensor:
    return P.gather(x, positions, axis=0)


def _ordered(keys: Tensor, descending: bool = False) -> Tensor:
    return T.argsort(keys, descending=descending)


def _counts(image: Tensor, images: Dim) -> Tensor:
    return astype(count_of(image == P.positions((images, 1), 0), 1), dtypes.int32)


def _continuous(boxes: Tensor, normalized: bool) -> Tensor:
    """Boxes as ONNX measures them: it counts no last pixel, and would turn an inverted box the right way round."""
    starts, ends = boxes[..., :2], boxes[..., 2:]
    ends = P.where(ends >= starts, ends if normalized else ends + 1, starts)
    return astype(T.concat([starts, ends], -1), dtypes.float32)


def _survivors(
    out: OnnxExporter,
    boxes: StoredValue,
    scores: StoredValue,
    *,
    threshold: float,
    normalized: bool = True,
    most: int = -1,
    least_score: float = _LOWEST,
    eta: float = 1.0,
) -> StoredValue:
    """Rows of (image, class, box), sorted by the first two and then best first, with at most `most` in a class."""
    if eta < 1 and threshold > 0.5:
        raise out.refuse(f"ONNX has no suppression whose threshold adapts, and {out.op.name} has an eta of {eta}")
    operands = [out.traced(_continuous, boxes, normalized=normalized), out.cast(scores, dtypes.float32)]
    limits = [out.full((1,), limit, dtypes.float32) for limit in (min(threshold, 1.0), max(least_score, _LOWEST))]
    type_ = TensorType(dtypes.int64, (sizes.fresh_symbol(), 3))
    return out.node("NonMaxSuppression", [*operands, out.size(most if most > 0 else _ALL), *limits], type_)


@onnx_rule("suppress_overlaps")
def _suppress_overlaps(
    out: OnnxExporter, boxes: StoredValue, scores: StoredValue, *kinds: StoredValue, threshold: float
) -> StoredValue:
    def by_kind(boxes: Tensor, order: Tensor, kinds: Tensor, wanted: Tensor) -> list[Tensor]:
        is_of_kind = astype(_taken(kinds, order), dtypes.int64) == wanted.unsqueeze(1)
        merits = -astype(P.iota(size=order.ir_type.shape[0]), dtypes.float32)
        return [_taken(boxes, order)[None], _only(is_of_kind, merits)[None]]

    def best_first(order: Tensor, chosen: Tensor) -> Tensor:
        survives = P.filled(order.ir_type.shape, 0, dtypes.int64)
        survives = P.scatter(survives, chosen[:, 2], T.ones_like(chosen[:, 2]), axis=0, accumulate=True)
        return _taken(order, P.nonzero(survives > 0))

    order = out.traced(_ordered, scores, descending=True)
    chosen = _survivors(out, *out.traced_many(by_kind, boxes, order, *kinds), threshold=threshold)
    return out.traced(best_first, order, chosen)


def _contenders(scores: Tensor, *, class_axis: int, background: int, least: float, most: int) -> Tensor:
    """The scores without the background's, and without all but the best `most` along the last axis."""
    if background >= 0:
        scores = _only(P.positions(scores.ir_type.shape, class_axis) != background, scores)
    count = scores.ir_type.shape[2]
    if most < 0 or (type(count) is int and count <= most):
        return scores
    if most == 0:
        return T.full_like(scores, -math.inf)

    def best() -> Tensor:
        last, position = (found[..., -1:] for found in T.topk(scores, size_min(scores.shape[2], most)))
        return _only((scores > last) | ((scores == last) & (P.iota(size=count) <= position)), scores)

    is_crowded = (count_of(scores > least, 2) > most).any()  # seldom, and sorting takes longer than suppressing
    limited: Tensor = branch(is_crowded, best, lambda: scores)
    return limited


def _best_of_each_image(image: Tensor, score: Tensor, images: Dim, most: int) -> Tensor:
    """The positions of each image's `most` best candidates, best first. A negative count means all."""
    order = _ordered(score, descending=True)
    if most < 0:
        return order
    is_own = _taken(image, order) == P.positions((images, 1), 0)
    is_kept = is_own & (astype(is_own, dtypes.int64).cumsum(1) <= most)
    return _taken(order, P.nonzero(count_of(is_kept, 0) > 0))


def _detections(found: list[Tensor], kept: Tensor, boxes: Tensor, images: Dim) -> list[Tensor]:
    """The three results, from each candidate's image, class, score and row among the flattened boxes."""
    image, label, score, row = (_taken(column, kept) for column in found)
    columns = [astype(label, score.dtype).unsqueeze(1), score.unsqueeze(1), _taken(boxes.flatten(0, 1), row)]
    return [T.concat(columns, 1), astype(row, dtypes.int32).unsqueeze(1), _counts(image, images)]


def _sharing_boxes(chosen: Tensor, boxes: Tensor, scores: Tensor, *, most: int) -> list[Tensor]:
    (image, label, box), (images, classes, count) = T.unbind(chosen, 1), scores.shape
    score = _taken(scores.flatten(), (image * classes + label) * count + box)
    kept = _best_of_each_image(image, score, images, most)
    return _detections([image, label, score, image * count + box], _taken(kept, _ordered(kept)), boxes, images)


def _classes_as_images(boxes: Tensor, scores: Tensor, counts: Tensor) -> list[Tensor]:
    """Where each class has its own boxes, classes and images swap their roles."""
    is_own = owners(counts, boxes.shape[0]) == P.positions((counts.ir_type.shape[0], 1), 0)
    return [boxes.transpose([1, 0, 2]), _only(is_own, scores.t().unsqueeze(1))]


def _with_own_boxes(chosen: Tensor, boxes: Tensor, scores: Tensor, counts: Tensor, *, most: int) -> list[Tensor]:
    (label, image, box), (count, classes), images = T.unbind(chosen, 1), scores.shape, counts.shape[0]
    order = _ordered((image * classes + label) * count + box)
    image, label, row = (_taken(column, order) for column in (image, label, box * classes + label))
    score = _taken(scores.flatten(), row)
    kept = _best_of_each_image(image, score, images, most)
    return _detections([image, label, score, row], _taken(kept, _ordered(kept)), boxes, images)


@onnx_rule("multiclass_nms3")
def _multiclass_nms(
    out: OnnxExporter,
    *operands: StoredValue,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float,
    normalized: bool,
    nms_eta: float,
    background_label: int,
) -> list[StoredValue]:
    shares_boxes = len(operands) == 2
    boxes, scores = operands if shares_boxes else out.traced_many(_classes_as_images, *operands)
    class_axis, gathered = (1, _sharing_boxes) if shares_boxes else (0, _with_own_boxes)
    scores = out.traced(
        _contenders, scores, class_axis=class_axis, background=background_label, least=score_threshold, most=nms_top_k
    )
    chosen = _survivors(
        out,
        boxes,
        scores,
        threshold=nms_threshold,
        normalized=normalized,
        most=keep_top_k,
        least_score=score_threshold,
        eta=nms_eta,
    )
    return out.traced_many(functools.partial(gathered, most=keep_top_k), chosen, *operands)


def _area(sides: Tensor, normalized: bool) -> Tensor:
    (width, height), pixel = T.unbind(sides, -1), 0 if normalized else 1
    return P.where((width >= 0) & (height >= 0), (width + pixel) * (height + pixel), P.scalar(0, sides.dtype))


def _overlaps_with_later(boxes: Tensor, normalized: bool) -> Tensor:
    """`[..., count, 4]` boxes give `[..., count, count]` intersections over unions, zero up to the diagonal."""
    a, b = boxes.unsqueeze(-2), boxes.unsqueeze(-3)
    shared = _area(P.minimum(a[..., 2:], b[..., 2:]) - P.maximum(a[..., :2], b[..., :2]), normalized)
    union = _area(a[..., 2:] - a[..., :2], normalized) + _area(b[..., 2:] - b[..., :2], normalized) - shared
    return T.triu(P.where(shared > 0, shared / union, P.scalar(0, shared.dtype)), 1)


@written_with_tensors("matrix_nms")
def _matrix_nms(
    boxes: Tensor,
    scores: Tensor,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    post_threshold: float,
    use_gaussian: bool,
    gaussian_sigma: float,
    background_label: int,
    normalized: bool,
) -> list[Tensor]:
    images, classes, count = scores.shape
    scores = _only((scores > score_threshold) & (P.positions(scores.ir_type.shape, 1) != background_label), scores)
    crowd = P.reduce_max(count_of(scores > -math.inf, 2), axes=(0, 1)).reshape([])
    best, box = T.topk(scores, as_size(crowd.clip(0, nms_top_k if nms_top_k >= 0 else None)))
    row = (P.positions((images, 1, 1), 0) * count + box).flatten()
    overlap = _overlaps_with_later(_taken(boxes.flatten(0, 1), row).reshape([*best.shape, 4]), normalized)
    worst = P.swap_last(P.reduce_max(overlap, axes=(2,)))
    decay = ((worst**2 - overlap**2) * gaussian_sigma).exp() if use_gaussian else (1 - overlap) / (1 - worst)
    decay = P.reduce_min(P.where(decay == decay, decay, P.scalar(math.inf, decay.dtype)), axes=(2,))
    score = best.flatten() * decay.flatten()
    passing = P.nonzero(score > post_threshold)
    pair = passing // size_max(best.shape[2], 1)
    found = [pair // classes, pair % classes, _taken(score, passing), _taken(row, passing)]
    kept = _best_of_each_image(found[0], found[2], images, keep_top_k)
    return _detections(found, _taken(kept, _ordered(_taken(found[0], kept))), boxes, images)


def _proposed(
    scores: Tensor,
    deltas: Tensor,
    image_sizes: Tensor,
    anchors: Tensor,
    variances: Tensor,
    *,
    most: int,
    min_size: float,
    pixel: float,
) -> list[Tensor]:
    """The boxes of the best anchors as `[images, count, 4]`, and their scores as `[images, 1, count]`."""
    images, count = scores.shape[0], math.prod(scores.shape[1:])
    scores = P.move_axis(scores, 1, -1).reshape([images, count])
    scores, order = T.topk(scores, size_min(count, most) if most > 0 else count)

    def picked(table: Tensor, rows: Tensor) -> Tensor:
        return _taken(table.reshape([-1, 4]), rows.flatten()).reshape([*order.shape, 4])

    priors = picked(anchors, order)
    moves = picked(P.move_axis(deltas, 1, -1), P.positions((images, 1), 0) * count + order) * picked(variances, order)
    sides = priors[..., 2:] - priors[..., :2] + pixel
    centers = priors[..., :2] + sides / 2 + moves[..., :2] * sides
    reach = moves[..., 2:].clip(max=LARGEST_LOG_SCALE).exp() * sides / 2
    extent = astype(image_sizes[:, :2].flip(1).unsqueeze(1), scores.dtype)
    starts, ends = (P.minimum(P.relu(corner), extent - pixel) for corner in (centers - reach, centers + reach - pixel))
    sides = ends - starts + pixel
    fits = count_of((sides >= max(min_size, 1)) & (starts + sides / 2 <= extent), 2) == 2
    return [T.concat([starts, ends], 2), _only(fits, scores).unsqueeze(1)]


def _proposals(chosen: Tensor, boxes: Tensor, scores: Tensor) -> list[Tensor]:
    """An image without any gets a row of zeros."""
    (image, _, box), (images, count, _) = T.unbind(chosen, 1), boxes.shape
    table = T.concat([boxes.flatten(0, 1), scores.flatten().unsqueeze(1)], 1)
    empty = P.nonzero(_counts(image, images) == 0)
    rows = T.concat([_taken(table, image * count + box), P.filled((*empty.ir_type.shape, 5), 0, table.dtype)])
    image = T.concat([image, empty])
    rows = _taken(rows, _ordered(image))
    return [rows[:, :4], rows[:, 4:], _counts(image, images)]


@onnx_rule("generate_proposals")
def _generate_proposals(
    out: OnnxExporter,
    *operands: StoredValue,
    pre_nms_top_n: int,
    post_nms_top_n: int,
    nms_thresh: float,
    min_size: float,
    eta: float,
    pixel_offset: bool,
) -> list[StoredValue]:
    propose = functools.partial(_proposed, most=pre_nms_top_n, min_size=min_size, pixel=float(pixel_offset))
    boxes, scores = out.traced_many(propose, *operands)
    threshold, most = (nms_thresh, post_nms_top_n) if nms_thresh > 0 else (1.0, -1)
    eta = eta if nms_thresh > 0 else 1.0
    chosen = _survivors(out, boxes, scores, threshold=threshold, normalized=not pixel_offset, most=most, eta=eta)
    return out.traced_many(_proposals, chosen, boxes, scores)


@written_with_tensors("distribute_fpn_proposals")
def _distributed(
    boxes: Tensor,
    counts: Tensor,
    *,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: int,
    pixel_offset: bool,
) -> list[Tensor]:
    total = as_size(counts.sum())
    boxes, image = P.narrow(boxes, 0, 0, total), owners(counts, total)
    scales = _area(boxes[:, 2:] - boxes[:, :2], not pixel_offset).sqrt() / refer_scale
    levels = ((scales + 1e-6).log2() + refer_level).floor().clip(min_level, max_level)
    by_level = [P.nonzero(levels == level) for level in range(min_level, max_level + 1)]
    level_counts = [_counts(_taken(image, positions), counts.shape[0]) for positions in by_level]
    restore = astype(_ordered(T.concat(by_level)), dtypes.int32).unsqueeze(1)
    return [*[_taken(boxes, positions) for positions in by_level], *level_counts, restore]
