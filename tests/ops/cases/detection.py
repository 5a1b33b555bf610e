"""Rows for the detection operators, against plain loops over the boxes."""

import itertools
import math

import numpy as np
from ops.harness import Call, OpCase, floats, ints
from scipy import special

from oarlock.vision import ops
from oarlock.vision.ops.suppression import multiclass_nms


def boxes(*shape, span=20):
    corners = floats(*shape, 2, low=0, high=span)
    return np.concatenate([corners, corners + floats(*shape, 2, low=span / 10, high=span)], -1)


def chances(*shape):
    return floats(*shape, low=0, high=1)


def counts(*numbers):
    return np.array(numbers, "int32")


def centered(box, pixel=0):
    sides = box[2:] - box[:2] + pixel
    return box[:2] + sides / 2, sides


def cornered(center, sides, pixel=0):
    return np.r_[center - sides / 2, center + sides / 2 - pixel]


def overlap(a, b):
    shared = np.prod(np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0))
    return shared / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - shared)


def greedy(candidates, order, threshold):
    chosen = []
    for n in order:
        if all(overlap(candidates[n], candidates[m]) <= threshold for m in chosen):
            chosen.append(n)
    return chosen


def span(start, step, cell):
    return slice(max(math.floor(start + cell * step), 0), max(math.ceil(start + (cell + 1) * step), 0))


def roi_pool(x, regions, boxes_num, bins, scale=1.0):
    out = np.zeros((len(regions), x.shape[1], *bins))
    for n, (planes, (x1, y1, x2, y2)) in enumerate(zip(np.repeat(x, boxes_num, 0), np.round(regions * scale))):
        for row, column in np.ndindex(bins):
            patch = planes[:, span(y1, (y2 - y1 + 1) / bins[0], row), span(x1, (x2 - x1 + 1) / bins[1], column)]
            out[n, :, row, column] = patch.max((1, 2)) if patch.size else 0
    return out


def psroi_pool(x, regions, boxes_num, bins, scale=1.0):
    groups = np.repeat(x, boxes_num, 0).reshape(len(regions), x.shape[1] // math.prod(bins), *bins, *x.shape[2:])
    out = np.zeros(groups.shape[:4])
    for n, channel, row, column in np.ndindex(out.shape):
        x1, y1, x2, y2 = np.add(np.round(regions[n]), [0, 0, 1, 1]) * scale
        plane = groups[n, channel, row, column]
        patch = plane[span(y1, (y2 - y1) / bins[0], row), span(x1, (x2 - x1) / bins[1], column)]
        out[n, channel, row, column] = patch.mean() if patch.size else 0
    return out


def prior_box(x, image, min_sizes, max_sizes, aspect_ratios, flip):
    sides = []
    for small, large in zip(min_sizes, max_sizes):
        ratios = [1, *[ratio**power for ratio in aspect_ratios for power in (1, -1)]]
        sides += [[small * ratio**0.5, small / ratio**0.5] for ratio in ratios] + [[(small * large) ** 0.5] * 2]
    out = np.zeros((*x.shape[2:], len(sides), 4))
    for row, column, n in np.ndindex(out.shape[:3]):
        center = np.divide([column + 0.5, row + 0.5], x.shape[:1:-1])
        out[row, column, n] = cornered(center, np.divide(sides[n], image.shape[:1:-1]))
    return out, np.broadcast_to([0.1, 0.1, 0.2, 0.2], out.shape)


def box_coder(priors, variances, targets, code_type="encode_center_size", box_normalized=True, axis=0):
    pixel, variances = 0 if box_normalized else 1, np.broadcast_to(variances, priors.shape)
    out = np.zeros((len(targets), len(priors), 4) if targets.ndim == 2 else targets.shape)
    for row, column in np.ndindex(out.shape[:2]):
        n = row if axis else column
        center, sides = centered(priors[n], pixel)
        if targets.ndim == 2:
            shift = (centered(targets[row])[0] - center) / sides
            out[row, column] = np.r_[shift, np.log(centered(targets[row], pixel)[1] / sides)] / variances[n]
        else:
            delta = targets[row, column] * variances[n]
            out[row, column] = cornered(center + delta[:2] * sides, np.exp(delta[2:]) * sides, pixel)
    return out


def ranked(scores, threshold, most):
    return [n for n in np.argsort(-scores) if scores[n] > threshold][:most]


def detections(images):
    rows = np.reshape(list(itertools.chain(*images)), (-1, 7))
    return rows[:, :6], rows[:, 6:].astype("int32"), counts(*map(len, images))


def suppressed_by_class(candidates, scores, rois_num, score_threshold, nms_top_k, keep_top_k, threshold):
    images = []
    for image, own in enumerate(candidates):
        rows = [
            (label, scores[image, label, n], *own[n], image * len(own) + n)
            for label in range(1, scores.shape[1])
            for n in greedy(own, ranked(scores[image, label], score_threshold, nms_top_k), threshold)
        ]
        best = sorted(rows, key=lambda row: -row[1])[:keep_top_k]
        images.append([row for row in rows if row in best])
    return detections(images)


def matrix_nms(candidates, scores, score_threshold, post_threshold, nms_top_k, keep_top_k, use_gaussian, return_index):
    fading = (lambda iou: np.exp(-2 * iou**2)) if use_gaussian else (lambda iou: 1 - iou)
    images = [[] for _ in candidates]
    for (image, own), label in itertools.product(enumerate(candidates), range(1, scores.shape[1])):
        worst = {}
        for n in ranked(scores[image, label], score_threshold, nms_top_k):
            overlaps = {m: overlap(own[n], own[m]) for m in worst}
            score = scores[image, label, n] * min([1, *[fading(overlaps[m]) / fading(worst[m]) for m in worst]])
            worst[n] = max(overlaps.values(), default=0)
            if score > post_threshold:
                images[image].append((label, score, *own[n], image * len(own) + n))
    found, index, by_image = detections([sorted(rows, key=lambda row: -row[1])[:keep_top_k] for rows in images])
    return found, by_image, index


def generate_proposals(scores, deltas, sizes, anchors, variances, before, after, threshold, least, return_rois_num):
    images = []
    for own, moves, size in zip(np.moveaxis(scores, 1, 3), np.moveaxis(deltas, 1, 3), sizes):
        moved = box_coder(anchors.reshape(-1, 4), variances.reshape(-1, 4), moves.reshape(1, -1, 4))[0]
        moved = moved.clip(0, np.tile(size[::-1], 2))
        order = [n for n in ranked(own.ravel(), -1, before) if centered(moved[n])[1].min() >= least]
        images.append([(*moved[n], own.flat[n]) for n in greedy(moved, order, threshold)[:after]] or [(0.0,) * 5])
    rows = np.concatenate(images)
    return rows[:, :4], rows[:, 4:], counts(*map(len, images))


def distribute_fpn_proposals(regions, low, high, level, scale, rois_num):
    rois_num, regions = rois_num.ravel(), regions[: rois_num.sum()]
    sides = np.sqrt(np.prod(regions[:, 2:] - regions[:, :2], 1))
    levels = np.digitize(sides, [scale * 2.0 ** (n - level) for n in range(low + 1, high + 1)])
    members = [np.flatnonzero(levels == n) for n in range(high - low + 1)]
    image = np.repeat(np.arange(len(rois_num)), rois_num)
    restore = np.argsort(np.concatenate(members)).astype("int32")[:, None]
    by_image = [np.bincount(image[rows], minlength=len(rois_num)).astype("int32") for rows in members]
    return [regions[rows] for rows in members], restore, by_image


def entropy(logit, target):
    return np.sum(np.logaddexp(0, logit) - logit * target)


def yolo_loss(x, truths, labels, anchors, mask, classes, threshold, stride, scores):
    grid, losses = x.shape[2], np.zeros(len(x))
    priors = np.reshape(anchors, (-1, 2)) / (grid * stride)
    for n, head in enumerate(np.moveaxis(x.reshape(len(x), len(mask), -1, grid, grid), 2, 4)):
        real, objects = [k for k, truth in enumerate(truths[n]) if truth[2:].all()], {}
        for k in real:
            center, sides = truths[n, k, :2], truths[n, k, 2:]
            best = np.argmax([overlap(cornered(0, sides), cornered(0, prior)) for prior in priors])
            if best in mask:
                cell = mask.index(best), int(center[1] * grid), int(center[0] * grid)
                place = entropy(head[cell][:2], center * grid % 1) + sum(
                    abs(head[cell][2:4] - np.log(sides / priors[best]))
                )
                kind = entropy(head[cell][5:], np.where(np.arange(classes) == labels[n, k], 39 / 40, 1 / 40))
                losses[n] += (place * (2 - sides.prod()) + kind) * scores[n, k]
                objects[cell] = scores[n, k]
        for cell in np.ndindex(head.shape[:3]):
            entry = head[cell]
            seen = cornered((special.expit(entry[:2]) + cell[:0:-1]) / grid, np.exp(entry[2:4]) * priors[mask[cell[0]]])
            if cell in objects:
                losses[n] += entropy(entry[4], 1) * objects[cell]
            elif all(overlap(seen, cornered(*truths[n, k].reshape(2, 2))) <= threshold for k in real):
                losses[n] += entropy(entry[4], 0)
    return losses


MAPS, REGIONS = floats(2, 12, 8, 9), np.array([[1.2, 2, 9, 6.8], [-3, 0, 4.2, 30], [3.2, 3, 3.4, 4]], "float32")
POOLINGS = [
    Call(MAPS, REGIONS, counts(1, 2), (2, 2)),
    Call(MAPS, REGIONS[:0], counts(0, 0), (2, 2)),
    Call(MAPS, REGIONS * 4, counts(0, 3), (3, 2), 0.25),
]
BAD_POOLINGS = [
    (Call(MAPS, REGIONS, counts(1, 1), 2), ValueError, "adds up to 2"),
    (Call(MAPS, REGIONS[:, :3], counts(1, 2), 2), ValueError, "boxes must have shape"),
    (Call(MAPS, REGIONS, counts(1, 2), 0), ValueError, "output_size"),
]
CANDIDATES, SCORES = boxes(2, 15), chances(2, 3, 15)
HEAD = chances(2, 3, 4, 5), floats(2, 12, 4, 5, scale=0.3), np.array([[30, 35], [25, 40]], "float32")
PRIORS = boxes(4, 5, 3), chances(4, 5, 3, 4)
ANCHORS, LABELS = [4, 5, 8, 14, 16, 9, 20, 24], ints(2, 7, high=3, dtype="int32")
TRUTHS = chances(2, 7, 4) * np.array([1, 1, 0.7, 0.7], "float32") * (np.arange(7) < 6)[:, None]
CASES = [
    OpCase(ops.roi_pool, roi_pool, POOLINGS, BAD_POOLINGS, constant=[1]),
    OpCase(
        ops.psroi_pool,
        psroi_pool,
        POOLINGS,
        [*BAD_POOLINGS, (Call(MAPS, REGIONS, counts(1, 2), 3), ValueError, "12 channels do not divide into 9 bins")],
        constant=[1],
    ),
    OpCase(
        ops.prior_box,
        prior_box,
        [Call(floats(2, 1, 3, 4), floats(2, 1, 15, 24), [4, 8], [6, 12], [2, 3], flip=True)],
        [(Call(MAPS, MAPS, [4, 8], [6]), ValueError, "pair up"), (Call(MAPS, MAPS, 4, steps=[1]), ValueError, "steps")],
        gradients=0,
    ),
    OpCase(
        ops.box_coder,
        box_coder,
        [
            Call(boxes(5), [0.1, 0.1, 0.2, 0.2], boxes(3), box_normalized=False),
            Call(boxes(5), chances(5, 4), floats(3, 5, 4), "decode_center_size"),
            Call(boxes(5), chances(5, 4), floats(5, 2, 4), "decode_center_size", False, 1),
            Call(boxes(5), [1, 1, 1, 1], boxes(0)),
        ],
        [
            (Call(boxes(5), [1, 1], boxes(3)), ValueError, "4 variances"),
            (Call(boxes(5), None, floats(3, 2, 4), "decode_center_size"), ValueError, "target_box must have shape"),
        ],
        gradients=0,
    ),
    OpCase(
        multiclass_nms,
        suppressed_by_class,
        [
            Call(CANDIDATES, SCORES, None, 0.2, 10, 6, 0.2),
            Call(CANDIDATES, SCORES, None, 1.0, 10, 6, 0.2),
            Call(boxes(2, 0), chances(2, 3, 0), None, 0.2, 10, 6, 0.2),
        ],
        [(Call(boxes(2, 4), SCORES, None, 0.2, 10, 6), ValueError, "bboxes must have shape")],
        gradients=0,
    ),
    OpCase(
        ops.matrix_nms,
        matrix_nms,
        [
            Call(CANDIDATES, SCORES, 0.2, 0.3, 10, 12, False, return_index=True),
            Call(CANDIDATES, SCORES, 0.2, 1.0, 10, 12, False, return_index=True),
            Call(CANDIDATES, SCORES, 0, 0.3, 15, 20, True, return_index=True),
        ],
        gradients=0,
    ),
    OpCase(
        ops.generate_proposals,
        generate_proposals,
        [
            Call(*HEAD, *PRIORS, 30, 8, 0.3, 4, return_rois_num=True),
            Call(*HEAD, *PRIORS, 30, 8, 0.3, 100, return_rois_num=True),
        ],
        [(Call(*HEAD, boxes(7), chances(7, 4)), ValueError, "anchors must have shape")],
        gradients=0,
    ),
    OpCase(
        ops.distribute_fpn_proposals,
        distribute_fpn_proposals,
        [
            Call(boxes(12, span=500), 2, 5, 4, 224, rois_num=counts(5, 7)),
            Call(boxes(0), 2, 5, 4, 224, rois_num=counts(0, 0)),
            Call(REGIONS * 30, 2, 5, 4, 224, rois_num=np.array(2, "int32")),
        ],
        [
            (Call(boxes(3), 5, 2, 4, 224), ValueError, "feature pyramid"),
            (Call(boxes(3), 2, 5, 4, 224, rois_num=counts(1, 3)), ValueError, "there are 3 boxes"),
        ],
        gradients=0,
    ),
    OpCase(
        ops.yolo_loss,
        yolo_loss,
        [
            Call(floats(2, 16, 4, 4), TRUTHS, LABELS, ANCHORS, [2, 1], 3, 0.3, 8, chances(2, 7)),
            Call(floats(2, 16, 4, 4), TRUTHS[:, :0], LABELS[:, :0], ANCHORS, [0, 1], 3, 0.3, 8, chances(2, 0)),
        ],
        [(Call(floats(2, 8, 4, 4), TRUTHS, LABELS, ANCHORS, [4], 3, 0.3, 8), ValueError, "pick from 4 anchors")],
        constant=[1, 3],
    ),
]
