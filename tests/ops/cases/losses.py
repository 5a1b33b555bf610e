"""Rows for the loss functions."""

import itertools

import numpy as np
from ops.harness import Call, OpCase, floats, ints, positives
from scipy import special, stats

import oarlock.nn.functional as F


def reduce(losses, reduction="mean"):
    return {"mean": np.mean, "sum": np.sum, "none": np.asarray}[reduction](losses)


def shares(*shape):
    return floats(*shape, low=0.05, high=0.95)


def distributions(*shape):
    return special.softmax(floats(*shape), -1)


def signs(*shape):
    return (ints(*shape, high=2) * 2 - 1).astype("float32")


def cross_entropy(
    x,
    label,
    weight=None,
    ignore_index=-100,
    reduction="mean",
    soft_label=False,
    axis=-1,
    use_softmax=True,
    label_smoothing=0.0,
):
    logs = np.moveaxis(special.log_softmax(x, axis) if use_softmax else np.log(x), axis, -1)
    classes, keeps_axis = logs.shape[-1], label.ndim == x.ndim
    label = np.moveaxis(label, axis, -1) if keeps_axis else label[..., None]
    target = label if soft_label else (label == np.arange(classes)) & (label != ignore_index)
    target = (1 - label_smoothing) * target + label_smoothing / classes
    weights = target.sum(-1) if weight is None else target @ weight
    losses = -(target * logs).sum(-1) * (1 if weight is None else weights)
    if reduction == "mean" and (weight is not None or ignore_index >= 0):
        return losses.sum() / (weights.sum() or 1)
    return reduce(np.expand_dims(losses, axis) if keeps_axis else losses, reduction)


def softmax_with_cross_entropy(x, label, return_softmax=False, **options):
    losses = cross_entropy(x, label, reduction="none", **options)
    return (losses, special.softmax(x, -1)) if return_softmax else losses


def bce(p, label, weight=1, reduction="mean", pos_weight=1):
    with np.errstate(divide="ignore"):
        log_yes, log_no = np.maximum(np.log(p), -100), np.maximum(np.log(1 - p), -100)
    return reduce(-weight * (pos_weight * label * log_yes + (1 - label) * log_no), reduction)


def focal(x, label, normalizer=1, alpha=0.25, gamma=2.0):
    p = special.expit(x)
    terms = alpha * label * (1 - p) ** gamma * np.log(p) + (1 - alpha) * (1 - label) * p**gamma * np.log(1 - p)
    return -terms.sum() / np.squeeze(normalizer)


def kl_div(x, label, reduction="mean", log_target=False):
    losses = special.rel_entr(np.exp(label) if log_target else label, np.exp(x))
    return losses.sum() / len(x) if reduction == "batchmean" else reduce(losses, reduction)


def poisson(x, label, log_input=True, full=False):
    rate = np.exp(x) if log_input else x
    stirling = np.where(label > 1, np.log(np.sqrt(2 * np.pi * label) * (label / np.e) ** label), 0)
    return np.mean(rate - label * np.log(rate) + full * stirling)


def cosine_embedding(a, b, label, margin=0):
    cosine = (a * b).sum(-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)
    return np.where(label == 1, 1 - cosine, np.maximum(cosine - margin, 0)).mean()


def triplet(a, near, far, distance_function=None, margin=1.0, p=2, swap=False):
    distance = distance_function or (lambda x, y: np.linalg.norm(x - y + 1e-6, p, axis=-1))
    apart = np.minimum(distance(a, far), distance(near, far)) if swap else distance(a, far)
    return np.maximum(distance(a, near) - apart + margin, 0).mean()


def multi_margin(x, label, p=1, margin=1.0, weight=None, reduction="mean"):
    sums = [sum(max(0, margin - row[y] + other) ** p for other in np.delete(row, y)) for row, y in zip(x, label)]
    return reduce(np.array(sums) / x.shape[1] * (1 if weight is None else weight[label]), reduction)


def multi_label_margin(x, label):
    lists = [list(itertools.takewhile(lambda y: y >= 0, row)) for row in label]
    return (
        sum(max(0, 1 - row[y] + other) for row, ys in zip(x, lists) for y in ys for other in np.delete(row, ys))
        / x.size
    )


def dice(x, label):
    hot = label == np.arange(x.shape[-1])
    return np.mean([1 - 2 * (p * h).sum() / (p.sum() + h.sum() + 1e-5) for p, h in zip(x, hot)])


def npair(anchor, positive, labels):
    same = labels[:, None] == labels
    losses = -(same / same.sum(1) * special.log_softmax(anchor @ positive.T, 1)).sum(1)
    return losses.mean() + 0.0005 * ((anchor**2).sum(1).mean() + (positive**2).sum(1).mean())


def arcface(x, label, margin1=1.0, margin2=0.5, margin3=0.0, scale=64.0):
    own = np.arange(len(x)), label
    x[own] = np.cos(margin1 * np.arccos(x[own]) + margin2) - margin3
    return cross_entropy(x * scale, label)


def hsigmoid(x, label, classes, weight, bias, table=None, code=None):
    if table is None:
        depth = int(np.ceil(np.log2(classes)))
        table = [[(y + classes) // 2 ** (up + 1) - 1 for up in range(depth)] for y in label]
        code = [[(y + classes) // 2**up % 2 for up in range(depth)] for y in label]
    scores = np.where(np.array(table) >= 0, np.take_along_axis(x @ weight.T + bias.T, np.array(table), 1), 0)
    return (np.logaddexp(0, scores) - np.array(code) * scores).sum(1, keepdims=True)


def adaptive(x, label, head, tails, cutoffs):
    top = special.softmax(x @ head, 1)
    rare = [special.softmax(x @ a @ b, 1) * top[:, [cutoffs[0] + n]] for n, (a, b) in enumerate(tails)]
    logs = np.log(np.hstack([top[:, : cutoffs[0]], *rare]))[np.arange(len(x)), label]
    return logs, -logs.mean()


def ctc(x, labels, input_lengths, label_lengths, blank=0, reduction="mean"):
    """By listing every path."""
    losses = []
    for p, label, steps, length in zip(special.softmax(x, 2).swapaxes(0, 1), labels, input_lengths, label_lengths):
        paths = itertools.product(range(x.shape[2]), repeat=steps)
        fitting = [
            path for path in paths if [s for s, _ in itertools.groupby(path) if s != blank] == list(label[:length])
        ]
        losses.append(-np.log(sum(p[range(steps), path].prod() for path in fitting)) if fitting else 0.0)
    return np.mean(losses / label_lengths) if reduction == "mean" else reduce(losses, reduction)


def rnnt(x, label, input_lengths, label_lengths, fastemit_lambda):
    def chance(n, t, u):
        if t == input_lengths[n]:
            return float(u == label_lengths[n])
        emit = np.exp(x[n, t, u, label[n, u]]) * chance(n, t, u + 1) if u < label_lengths[n] else 0
        return emit + np.exp(x[n, t, u, 0]) * chance(n, t + 1, u)

    return -np.mean([np.log(np.float64(chance(n, 0, 0))) for n in range(len(x))])


def gather_tree(ids, parents):
    out = np.empty_like(ids)
    for batch, last in np.ndindex(ids.shape[1:]):
        beam = last
        for time in reversed(range(len(ids))):
            out[time, batch, last], beam = ids[time, batch, beam], parents[time, batch, beam]
    return out


TESTED_ELSEWHERE = [F.class_center_sample]
A = np.array
CASES = [
    OpCase(
        F.cross_entropy,
        cross_entropy,
        [
            Call(floats(4, 5), ints(4, high=5)),
            Call(floats(4, 5), distributions(4, 5), positives(5), soft_label=True),
            Call(floats(4, 5), A([[1], [3], [0], [3]], "int32"), positives(5), ignore_index=3),
            Call(floats(3, 5), A([1, -100, 2])),
            Call(floats(3, 5), A([1, 255, 2]), ignore_index=255),
            Call(floats(2, 5), A([7, 7]), ignore_index=7),
            Call(floats(2, 5, 3), ints(2, 3, high=5), axis=1, reduction="none"),
            Call(floats(2, 5, 3), ints(2, 1, 3, high=5), axis=1, reduction="none"),
            Call(floats(4, 5), ints(4, high=5), label_smoothing=0.2, reduction="sum"),
            Call(distributions(4, 5), ints(4, high=5), use_softmax=False),
            Call(distributions(4, 5), distributions(4, 5), soft_label=True, use_softmax=False),
            Call(floats(3, 4, scale=1e4), ints(3, high=4)).without_gradient(),
            Call(floats(130, 130), ints(130, high=130)),
            Call(floats(3, 4, dtype="float16"), ints(3, high=4)),
            Call(floats(0, 4), ints(0), reduction="sum"),
        ],
        [
            (Call(floats(2, 5), A([1, 5])), IndexError, "label 5 is out of range"),
            (Call(floats(2, 5), A([1, -1])), IndexError, "label -1 is out of range"),
            (Call(floats(2, 5), A([1.0, 0.5])), ValueError, "whole numbers"),
            (Call(floats(2, 5), ints(3, high=5)), ValueError, "must have shape"),
            (Call(floats(2, 5), ints(2, high=5), reduction="max"), ValueError, "reduction must be"),
        ],
    ),
    OpCase(
        F.softmax_with_cross_entropy,
        softmax_with_cross_entropy,
        [
            Call(floats(4, 5), ints(4, 1, high=5), return_softmax=True),
            Call(floats(4, 5), distributions(4, 5), soft_label=True),
        ],
    ),
    OpCase(
        F.nll_loss,
        lambda x, *others, **options: cross_entropy(np.exp(x), *others, axis=1, use_softmax=False, **options),
        [
            Call(floats(4, 5), A([1, 3, 0, 2]), positives(5), 3),
            Call(floats(2, 5, 3), ints(2, 3, high=5), reduction="none"),
        ],
        [(Call(floats(5), ints(5)), ValueError, "at least 2 dimensions")],
    ),
    OpCase(F.square_error_cost, lambda x, y: (x - y) ** 2, [Call(floats(3, 4), floats(3, 4))]),
    OpCase(
        F.mse_loss,
        lambda x, y, *how: reduce((x - y) ** 2, *how),
        [Call(floats(3, 4), floats(4)), Call(floats(), floats(), "sum")],
    ),
    OpCase(
        F.l1_loss,
        lambda x, y, *how: reduce(abs(x - y), *how),
        [Call(floats(3, 4), floats(3, 4)), Call(floats(3), floats(3), "none")],
    ),
    OpCase(
        F.smooth_l1_loss,
        lambda x, y, delta=1.0, is_huber=True: special.huber(delta, x - y).mean() / (1 if is_huber else delta),
        [Call(floats(3, 4), floats(3, 4), delta=0.7), Call(floats(9), floats(9), delta=0.5, is_huber=False)],
        [(Call(floats(3, 4), floats(4)), ValueError, "must have shape")],
    ),
    OpCase(
        F.binary_cross_entropy,
        bce,
        [
            Call(shares(3, 4), shares(3, 4), positives(4)),
            Call(A([0.0, 1, 0, 1]), A([0.0, 1, 1, 0]), reduction="none").without_gradient(),
        ],
        [(Call(A([0.5, 1.5]), A([0.0, 1])), ValueError, "between 0 and 1")],
    ),
    OpCase(
        F.binary_cross_entropy_with_logits,
        lambda x, *others, **options: bce(special.expit(x), *others, **options),
        [
            Call(floats(3, 4), shares(3, 4), positives(4), pos_weight=positives(4)),
            Call(np.zeros(3), A([0, 1, 0.3]), reduction="none"),
        ],
    ),
    OpCase(
        F.sigmoid_focal_loss,
        focal,
        [Call(floats(3, 4), ints(3, 4, high=2), gamma=1.5), Call(floats(5), ints(5, high=2), positives())],
    ),
    OpCase(
        F.log_loss,
        lambda p, y: -y * np.log(p + 1e-4) - (1 - y) * np.log(1.0001 - p),
        [Call(shares(3, 1), shares(3, 1))],
    ),
    OpCase(
        F.kl_div,
        kl_div,
        [
            Call(floats(3, 4), shares(3, 4), "batchmean"),
            Call(floats(4), floats(4), log_target=True),
            Call(floats(2), A([0, 1], "float32"), "none").without_gradient(),
        ],
    ),
    OpCase(
        F.soft_margin_loss,
        lambda x, y: np.logaddexp(0, -x * y).mean(),
        [Call(floats(3, 4), signs(3, 4)), Call(floats(6, scale=200), signs(6))],
    ),
    OpCase(
        F.multi_label_soft_margin_loss,
        lambda x, y, weight, how: bce(special.expit(x), y, weight, how).mean(-1),
        [Call(floats(3, 4), shares(3, 4), positives(4), "none")],
    ),
    OpCase(
        F.margin_ranking_loss,
        lambda a, b, y, margin: np.maximum(margin - y * (a - b), 0).mean(),
        [Call(floats(7), floats(7), signs(7), 0.3)],
    ),
    OpCase(
        F.hinge_embedding_loss,
        lambda x, y, margin: np.where(y == 1, x, np.maximum(margin - x, 0)).mean(),
        [Call(floats(9), signs(9), 0.4)],
        constant=[1],
    ),
    OpCase(F.cosine_embedding_loss, cosine_embedding, [Call(floats(6, 4), floats(6, 4), signs(6), -0.2)], constant=[2]),
    OpCase(
        F.triplet_margin_loss,
        triplet,
        [Call(floats(5, 4), floats(5, 4), floats(5, 4), p=3, swap=True)],
        [(Call(floats(2, 2), floats(2, 2), floats(2, 2), -1), ValueError, "margin")],
    ),
    OpCase(
        F.triplet_margin_with_distance_loss,
        triplet,
        [
            Call(floats(5, 4), floats(5, 4), floats(5, 4)),
            Call(floats(5), floats(5), floats(5), lambda x, y: abs(x - y)),
        ],
        [(Call(floats(2), floats(2), floats(2), lambda x, y: -abs(x - y)), ValueError, "negative distance")],
    ),
    OpCase(
        F.poisson_nll_loss,
        poisson,
        [Call(floats(3, 4), positives(3, 4)), Call(positives(8), positives(8), False, True)],
    ),
    OpCase(
        F.gaussian_nll_loss,
        lambda x, y, variance, full: -stats.norm.logpdf(y, x, np.sqrt(variance).reshape(len(x), -1)).mean(),
        [Call(floats(3, 4), floats(3, 4), positives(3, 4), True), Call(floats(3, 4), floats(3, 4), positives(3), True)],
        [(Call(floats(2), floats(2), -positives(2)), ValueError, "must not be negative")],
    ),
    OpCase(F.multi_margin_loss, multi_margin, [Call(floats(4, 5), ints(4, high=5), 2, 0.7, positives(5), "none")]),
    OpCase(F.multi_label_margin_loss, multi_label_margin, [Call(floats(2, 4), A([[3, 0, -1, 1], [0, 2, 2, -1]]))]),
    OpCase(F.dice_loss, dice, [Call(distributions(2, 3, 4), ints(2, 3, 1, high=4))]),
    OpCase(F.npair_loss, npair, [Call(floats(5, 3), floats(5, 3), ints(5, high=2))]),
    OpCase(F.margin_cross_entropy, arcface, [Call(shares(4, 5), ints(4, high=5), 1.2, 0.3, 0.1, 8.0)]),
    OpCase(
        F.hsigmoid_loss,
        hsigmoid,
        [
            Call(floats(5, 3), np.arange(5), 5, floats(4, 3), floats(4, 1)),
            Call(
                floats(2, 3),
                A([0, 1]),
                5,
                floats(5, 3),
                floats(5, 1),
                A([[0, 2, -1], [1, 3, 4]]),
                A([[0, 1, -1], [1, 1, 0]]),
            ),
        ],
    ),
    OpCase(
        F.adaptive_log_softmax_with_loss,
        adaptive,
        [
            Call(
                floats(6, 4),
                A([0, 1, 2, 4, 5, 7]),
                floats(4, 4),
                [[floats(4, 2), floats(2, 3)], [floats(4, 1), floats(1, 3)]],
                [2, 5, 8],
            )
        ],
        skip_modes=["symbolic"],
    ),
    OpCase(
        F.ctc_loss,
        ctc,
        [
            Call(floats(4, 2, 3), A([[1, 1, 2], [2, 1, -1]], "int32"), A([4, 3]), A([3, 2])),
            Call(floats(3, 3, 3), A([[0, 0], [1, 1], [0, 1]]), A([3, 2, 2]), A([2, 2, 0]), 2, "none"),
        ],
        [
            (Call(floats(3, 1, 3), A([[1]]), A([4]), A([1])), ValueError, "input_lengths must be between 0 and 3"),
            (Call(floats(3, 1, 3), A([[3]]), A([3]), A([1])), IndexError, "label 3"),
        ],
    ),
    OpCase(
        F.rnnt_loss,
        rnnt,
        [Call(floats(2, 3, 3, 4), A([[1, 2], [3, 0]], "int32"), A([3, 2]), A([2, 1]), fastemit_lambda=0.0)],
    ),
    OpCase(
        F.gather_tree,
        gather_tree,
        [Call(ints(4, 2, 3), ints(4, 2, 3, high=3))],
        [(Call(ints(2, 1, 2), np.full((2, 1, 2), 2)), IndexError, "parent 2")],
    ),
]
