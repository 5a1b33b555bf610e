"""Losses for choosing one class among many."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from oarlock.amp.policy import follows_autocast
from oarlock.core import primitives as P
from oarlock.core.composite import composite, when_large
from oarlock.core.conversion import as_tensor, astype, widened
from oarlock.core.declaration import declared
from oarlock.core.notices import as_api_call
from oarlock.core.primitives.row_gradient import mark_as_sparse
from oarlock.core.primitives.rules import replaced
from oarlock.core.random import key_for, uniform
from oarlock.core.shapes import as_size, expect_at_least, normalize_axis, size_min
from oarlock.core.tensor import Tensor
from oarlock.core.views import without_gradient
from oarlock.ir import dtypes
from oarlock.nn.functional.arguments import expect_rank, expect_shape
from oarlock.nn.functional.lookups import looked_up, picked
from oarlock.nn.functional.loss_reduction import check_reduction, reduced
from oarlock.nn.functional.shorthands import kept, sum_last, total
from oarlock.tensor.keywords import with_extra_keywords
from oarlock.tensor.sorting import argsort

__all__ = [
    "adaptive_log_softmax_with_loss",
    "class_center_sample",
    "cross_entropy",
    "dice_loss",
    "hsigmoid_loss",
    "margin_cross_entropy",
    "multi_label_margin_loss",
    "multi_margin_loss",
    "nll_loss",
    "npair_loss",
    "softmax_with_cross_entropy",
]


def _softmax_terms(logits: Tensor, axis: int) -> tuple[Tensor, Tensor, Tensor]:
    """The logits in at least single precision, their peak, and the log of the sum of exponentials below it."""
    wide = widened(logits)
    peak = P.reduce_max(without_gradient(wide), axes=(axis,))
    return wide, peak, P.log(P.reduce_sum(P.exp(wide - peak), axes=(axis,)))


def log_probabilities(logits: Tensor, axis: int) -> Tensor:
    wide, peak, log_sum = _softmax_terms(logits, axis)
    return astype(wide - peak - log_sum, logits.dtype)


def _hard_cross_entropy_vjp(grad: Tensor, logits: Tensor, label: Tensor, axis: int) -> Tensor:
    wide, peak, log_sum = _softmax_terms(logits, axis)
    is_label = P.equal(P.positions(logits.ir_type.shape, axis), label)
    return astype((P.exp(wide - peak - log_sum) - P.cast(is_label, dtype=wide.dtype)) * widened(grad), logits.dtype)


@composite({"logits": _hard_cross_entropy_vjp}, name="cross_entropy", fuses=when_large)
def _hard_cross_entropy(logits: Tensor, label: Tensor, *, axis: int) -> Tensor:
    _, peak, log_sum = _softmax_terms(logits, axis)
    return astype(log_sum - (widened(picked(logits, label, axis)) - peak), logits.dtype)


@composite(name="soft_cross_entropy", fuses=when_large)
def _soft_cross_entropy(logits: Tensor, label: Tensor, *, axis: int) -> Tensor:
    logs = log_probabilities(widened(logits), axis)
    logs = kept((label != 0) | (logs != -math.inf), logs)  # a class that is masked out costs nothing
    return astype(-P.reduce_sum(widened(label) * logs, axes=(axis,)), logits.dtype)


def checked_labels(label: Tensor, classes: int) -> Tensor:
    return P.checked_index(label, classes, wrap_negative=False, what="label")


def _class_positions(scores: Tensor, label: Tensor, axis: int, ignore_index: int) -> tuple[Tensor, Tensor]:
    """Checked labels with `axis` kept, and which of them count."""
    shape: Any = replaced(scores.shape, axis, 1)
    wanted = shape if label.ndim == scores.ndim else shape[:axis] + shape[axis + 1 :]
    expect_shape(label, wanted, f"without soft_label, the label of an input of shape {list(scores.ir_type.shape)}")
    given = P.reshape(label, shape=shape)
    label = astype(given, dtypes.int64)
    if given.dtype.is_inexact:
        is_whole = P.floor(given) == given
        label = P.require(label, is_whole, error="ValueError", problem="class labels must be whole numbers")
    counted = label != ignore_index
    return checked_labels(kept(counted, label), scores.shape[axis]), counted


def _class_weights(weight: Tensor, scores: Tensor, axis: int) -> Tensor:
    weight = as_tensor(weight, scores.dtype)
    expect_shape(weight, [scores.shape[axis]], "the weight, with one entry for each class,")
    return weight


@follows_autocast
def cross_entropy(
    input: Tensor,
    label: Tensor | None = None,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    soft_label: bool = False,
    axis: int = -1,
    use_softmax: bool = True,
    label_smoothing: float = 0.0,
    name: str | None = None,
    *,
    target: Tensor | None = None,
) -> Tensor:
    """Cross entropy of logits (or, without `use_softmax`, probabilities) with class numbers or distributions.

    As in Paddle, an unweighted mean leaves ignored labels out of its count only if `ignore_index` is not negative.
    """
    if (label is None) == (target is None):
        raise TypeError("cross_entropy needs its labels once, as `label` or as `target`")
    check_reduction(reduction)
    if not input.ndim:
        raise ValueError("cross_entropy needs an input with an axis of classes")
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"label_smoothing must be between 0 and 1, not {label_smoothing}")
    if soft_label and ignore_index != -100:
        raise ValueError("ignore_index cannot be used with soft_label=True")
    axis, label = normalize_axis(axis, input.ndim), as_tensor(target if label is None else label)
    label_drops_axis = label.ndim < input.ndim
    weight = None if weight is None else _class_weights(weight, input, axis)
    counted = None
    if not soft_label and not (label_smoothing and label.dtype.is_inexact):
        label, counted = _class_positions(input, label, axis, ignore_index)
    if counted is not None and not label_smoothing:
        losses = _hard_cross_entropy(input, label, axis=axis) if use_softmax else -_safe_log(picked(input, label, axis))
        weights = None if weight is None else looked_up(weight, label)
    else:
        label = astype(label if counted is None else P.positions(input.ir_type.shape, axis) == label, input.dtype)
        expect_shape(label, input.shape, "a soft label")
        if label_smoothing:
            label = (1 - label_smoothing) * label + label_smoothing / input.shape[axis]
        if use_softmax:
            losses = _soft_cross_entropy(input, label, axis=axis)
        else:
            losses = -P.reduce_sum(label * _safe_log(input), axes=(axis,))
        spread = replaced((1,) * input.ndim, axis, input.shape[axis])
        weights = None if weight is None else P.reduce_sum(label * P.reshape(weight, shape=spread), axes=(axis,))
    if weights is not None:
        losses = losses * weights
    if counted is not None:
        losses = kept(counted, losses)
        if weights is not None:
            weights = kept(counted, weights)
        elif ignore_index >= 0:
            weights = counted
    if label_drops_axis and not label_smoothing and reduction == "none":
        losses = P.reshape(losses, shape=(*input.shape[:axis], *input.shape[axis + 1 :]))
    return reduced(losses, reduction, weights)


def _safe_log(probabilities: Tensor) -> Tensor:
    """Finite at zero, so that a class without probability or weight adds nothing."""
    is_positive = probabilities != 0
    lowest = -6e4 if probabilities.dtype is dtypes.float16 else -1e20
    return kept(is_positive, P.log(kept(is_positive, probabilities, 1)), lowest)


@as_api_call
def softmax_with_cross_entropy(
    logits: Tensor,
    label: Tensor,
    soft_label: bool = False,
    ignore_index: int = -100,
    numeric_stable_mode: bool = True,
    return_softmax: bool = False,
    axis: int = -1,
) -> Any:
    """Each sample's cross entropy, with `axis` kept. It is computed stably, whatever `numeric_stable_mode` allows."""
    axis = normalize_axis(axis, logits.ndim)
    losses = cross_entropy(logits, label, None, -100 if soft_label else ignore_index, "none", soft_label, axis)
    losses = P.reshape(losses, shape=replaced(logits.shape, axis, 1))
    return (losses, P.exp(log_probabilities(logits, axis))) if return_softmax else losses


@with_extra_keywords
@declared()
def nll_loss(
    input: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """Minus each label's log-probability. The classes lie along axis 1."""
    if input.ndim < 2:
        raise ValueError(f"nll_loss needs an input of at least 2 dimensions, not shape {list(input.shape)}")
    label, counted = _class_positions(input, label, 1, ignore_index)
    losses, weights = -picked(input, label, 1), counted
    if weight is not None:
        weights = kept(counted, looked_up(_class_weights(weight, input, 1), label))
        losses = losses * weights
    return reduced(P.reshape(kept(counted, losses), shape=(input.shape[0], *input.shape[2:])), reduction, weights)


def dice_loss(input: Tensor, label: Tensor, epsilon: float = 1e-05, name: str | None = None) -> Tensor:
    """One minus the Dice overlap of probabilities with labels whose last axis has length one."""
    if input.ndim < 2:
        raise ValueError(f"dice_loss needs an input of at least 2 dimensions, not shape {list(input.shape)}")
    expect_shape(label, [*input.shape[:-1], 1], "the label")
    within_sample = tuple(range(1, input.ndim))
    overlap = P.reduce_sum(picked(input, checked_labels(label, input.shape[-1]), input.ndim - 1), axes=within_sample)
    mass = P.reduce_sum(input, axes=within_sample) + math.prod(label.shape[1:])
    return reduced(1 - 2 * overlap / (mass + epsilon), "mean")


@follows_autocast
def npair_loss(anchor: Tensor, positive: Tensor, labels: Tensor, l2_reg: float = 0.002) -> Tensor:
    """Cross entropy over the similarities of all pairs in a batch, plus a penalty on the embeddings' length."""
    expect_rank(anchor, 2, "anchor")
    count: int = anchor.shape[0]
    same = astype(P.reshape(labels, shape=(count, 1)) == P.reshape(labels, shape=(1, count)), anchor.dtype)
    same = same / P.reduce_sum(same, axes=(1,))
    penalty = (total(anchor * anchor) + total(positive * positive)) / count * (0.25 * l2_reg)
    return penalty + total(same * _soft_cross_entropy(anchor @ P.swap_last(positive), same, axis=1)) / count


def margin_cross_entropy(
    logits: Tensor,
    label: Tensor,
    margin1: float = 1.0,
    margin2: float = 0.5,
    margin3: float = 0.0,
    scale: float = 64.0,
    group: object = None,
    return_softmax: bool = False,
    reduction: str | None = "mean",
) -> Any:
    """ArcFace and its kin: the label's cosine becomes `cos(margin1 * angle + margin2) - margin3`."""
    if group not in (None, False):
        raise NotImplementedError("margin_cross_entropy does not split classes across a group of processes")
    expect_rank(logits, 2, "logits")
    label = checked_labels(P.reshape(label, shape=(logits.shape[0], 1)), logits.shape[1])
    cosine = picked(logits, label, 1)
    angle = P.atan2(P.sqrt(1 - cosine * cosine), cosine)
    penalized = P.cos(margin1 * angle + margin2) - margin3
    logits = scale * P.where(P.positions(logits.ir_type.shape, 1) == label, penalized, logits)
    loss = reduced(_hard_cross_entropy(logits, label, axis=1), reduction or "none")
    return (loss, P.exp(log_probabilities(logits, 1))) if return_softmax else loss


def class_center_sample(
    label: Tensor, num_classes: int, num_samples: int, group: object = None
) -> tuple[Tensor, Tensor]:
    """The labels renumbered, and the classes that they number: those present, then random ones up to `num_samples`."""
    if group not in (None, False):
        raise NotImplementedError("class_center_sample does not split classes across a group of processes")
    if not 0 < num_samples <= num_classes:
        raise ValueError(f"num_samples must be between 1 and {num_classes}, not {num_samples}")
    expect_rank(label, 1, "the label")
    classes, absent = checked_labels(label, num_classes), P.filled((num_classes,), 0, dtypes.int64)
    present = P.scatter(absent, classes, P.filled(label.ir_type.shape, 1, dtypes.int64), axis=0, accumulate=False)
    draws = uniform(key_for(), shape=(num_classes,), dtype=dtypes.float32)
    count = as_size(P.maximum(total(present), P.scalar(num_samples, dtypes.int64)))
    chosen = argsort(kept(present == 0, draws, -1), stable=True)[:count]
    return astype(looked_up(P.cumulative_sum(present, axis=0) - 1, classes), label.dtype), astype(chosen, label.dtype)


@follows_autocast
def multi_margin_loss(
    input: Tensor,
    label: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """The hinge loss of the label's score against each other class, to the power `p`."""
    expect_rank(input, 2, "the input")
    label = checked_labels(P.reshape(label, shape=(input.shape[0], 1)), input.shape[1])
    hinges = kept(P.positions(input.ir_type.shape, 1) != label, P.relu(margin - picked(input, label, 1) + input) ** p)
    if weight is not None:
        hinges = hinges * looked_up(_class_weights(weight, input, 1), label)
    return reduced(sum_last(hinges) / input.shape[1], reduction)


def multi_label_margin_loss(input: Tensor, label: Tensor, reduction: str = "mean", name: str | None = None) -> Tensor:
    """The hinge loss of each listed class against each unlisted one. A row's list ends at its first -1."""
    expect_rank(input, 2, "the input")
    expect_shape(label, input.shape, "the label")
    rows, classes = input.shape
    listed = P.cumulative_sum(astype(label == -1, dtypes.int64), axis=1) == 0
    label = checked_labels(kept(listed, label), classes)
    by_entry, by_class = (rows, classes, 1), (rows, 1, classes)
    names_class = P.reshape(kept(listed, label, -1), shape=by_entry) == P.iota(size=classes)
    pairs = P.reshape(listed, shape=by_entry) & ~P.reduce_max(names_class, axes=(1,))
    hinges = P.relu(1 - P.reshape(picked(input, label, 1), shape=by_entry) + P.reshape(input, shape=by_class))
    return reduced(sum_last(sum_last(kept(pairs, hinges))) / classes, reduction)


def logistic_loss(logit: Tensor) -> Tensor:
    """`log(1 + exp(-logit))`, without overflow and with the right slopes at zero."""
    is_negative = logit < 0
    return kept(is_negative, -logit) + P.log1p(P.exp(P.where(is_negative, logit, -logit)))


def hsigmoid_loss(
    input: Tensor,
    label: Tensor,
    num_classes: int,
    weight: Tensor,
    bias: Tensor | None = None,
    path_table: Tensor | None = None,
    path_code: Tensor | None = None,
    is_sparse: bool = False,
    name: str | None = None,
) -> Tensor:
    """Binary decisions along each label's path in a tree, a complete one by default."""
    if is_sparse:
        mark_as_sparse(weight)
    expect_rank(input, 2, "the input")
    rows = input.shape[0]
    if path_table is None or path_code is None:
        if num_classes < 2:
            raise ValueError(f"num_classes must be at least 2, not {num_classes}")
        leaf = checked_labels(P.reshape(label, shape=(rows, 1)), num_classes) + num_classes
        ancestors = leaf >> P.iota(size=(num_classes - 1).bit_length())
        path_table, path_code = (ancestors >> 1) - 1, ancestors & 1
    on_path = path_table >= 0
    nodes = P.checked_index(kept(on_path, path_table), weight.shape[0], what="node")
    scores = sum_last(looked_up(weight, nodes) * P.reshape(input, shape=(rows, 1, input.shape[1])))
    if bias is not None:
        scores = scores + looked_up(P.reshape(bias, shape=(weight.shape[0],)), nodes)
    scores = kept(on_path, scores)  # as in Paddle, each step that a short path lacks adds log 2
    return P.reduce_sum(logistic_loss(P.where(path_code != 0, scores, -scores)), axes=(1,))


@follows_autocast
def adaptive_log_probabilities(
    input: Tensor, head_weight: Tensor, tail_weights: Sequence[Sequence[Tensor]], head_bias: Tensor | None
) -> Tensor:
    head = input @ head_weight
    head = log_probabilities(head if head_bias is None else head + head_bias, 1)
    shortlist = head.shape[1] - len(tail_weights)
    tails = [
        log_probabilities(input @ narrowing @ widening, 1) + P.narrow(head, 1, shortlist + cluster, 1)
        for cluster, (narrowing, widening) in enumerate(tail_weights)
    ]
    return P.concatenate(P.narrow(head, 1, 0, shortlist), *tails, axis=1)


def adaptive_log_softmax_with_loss(
    input: Tensor,
    label: Tensor,
    head_weight: Tensor,
    tail_weights: Sequence[Sequence[Tensor]],
    cutoffs: Sequence[int],
    head_bias: Tensor | None = None,
    name: str | None = None,
) -> tuple[Tensor, Tensor]:
    """Each label's log-probability under a softmax with clusters of rare classes, and minus their mean."""
    if label.ndim > 1:
        raise ValueError(f"the label must be a vector or a scalar, not of shape {list(label.shape)}")
    expect_shape(input, [*label.shape, head_weight.shape[0]], "the input")
    expect_at_least(len(tail_weights), len(cutoffs) - 1, "each cluster needs a pair of tail weights")
    rows = math.prod(label.shape)
    logs = adaptive_log_probabilities(
        P.reshape(input, shape=(rows, input.shape[-1])), head_weight, tail_weights[: len(cutoffs) - 1], head_bias
    )
    classes = size_min(cutoffs[-1], logs.shape[1])
    output = picked(logs, checked_labels(P.reshape(label, shape=(rows, 1)), classes), 1)
    return P.reshape(output, shape=tuple(label.shape)), reduced(-output, "mean")
