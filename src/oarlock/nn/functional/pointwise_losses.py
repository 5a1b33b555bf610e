"""Losses that compare a prediction with its target element by element, or embeddings with each other."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from oarlock.amp.policy import follows_autocast
from oarlock.core import primitives as P
from oarlock.core.composite import composite, when_large
from oarlock.core.conversion import as_tensor, astype, promote
from oarlock.core.declaration import declared
from oarlock.core.notices import call_user
from oarlock.core.tensor import Tensor
from oarlock.core.views import without_gradient
from oarlock.ir import dtypes
from oarlock.nn.functional.arguments import expect_shape
from oarlock.nn.functional.class_losses import logistic_loss
from oarlock.nn.functional.common import pairwise_distance
from oarlock.nn.functional.loss_reduction import check_reduction, reduced
from oarlock.nn.functional.shorthands import kept, sum_last, total
from oarlock.tensor.keywords import with_extra_keywords

__all__ = [
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "cosine_embedding_loss",
    "gaussian_nll_loss",
    "hinge_embedding_loss",
    "kl_div",
    "l1_loss",
    "log_loss",
    "margin_ranking_loss",
    "mse_loss",
    "multi_label_soft_margin_loss",
    "poisson_nll_loss",
    "sigmoid_focal_loss",
    "smooth_l1_loss",
    "soft_margin_loss",
    "square_error_cost",
    "triplet_margin_loss",
    "triplet_margin_with_distance_loss",
]


def _matching(label: Tensor, input: Tensor) -> Tensor:
    label = as_tensor(label, input.dtype)
    expect_shape(label, input.shape, "the label, like the input,")
    return label


def _checked(x: Tensor, holds: Tensor, problem: str) -> Tensor:
    """`x`, or ValueError unless `holds` everywhere."""
    return kept(P.require(holds, holds, error="ValueError", problem=problem), x)


def square_error_cost(input: Tensor, label: Tensor) -> Tensor:
    """The squared difference of each element."""
    difference = input - label
    return difference * difference


def mse_loss(input: Tensor, label: Tensor, reduction: str = "mean", name: str | None = None) -> Tensor:
    """Squared differences, reduced."""
    return reduced(square_error_cost(input, label), reduction)


def l1_loss(input: Tensor, label: Tensor, reduction: str = "mean", name: str | None = None) -> Tensor:
    """Absolute differences, reduced."""
    return reduced(abs(input - label), reduction)


@composite(fuses=when_large, paddle_name="huber_loss")
def _huber_loss(input: Tensor, label: Tensor, *, delta: float) -> Tensor:
    error = input - label
    return P.where(abs(error) <= delta, 0.5 * error * error, delta * (abs(error) - 0.5 * delta))


def smooth_l1_loss(
    input: Tensor,
    label: Tensor,
    reduction: str = "mean",
    delta: float = 1.0,
    is_huber: bool = True,
    name: str | None = None,
) -> Tensor:
    """Quadratic for errors within `delta` and linear beyond. Without `is_huber` it is divided by `delta`."""
    if delta == 0 and not is_huber:
        return l1_loss(input, label, reduction)
    losses = _huber_loss(input, _matching(label, input), delta=delta)
    return reduced(losses if is_huber else losses / delta, reduction)


def _floored_logs(probability: Tensor) -> list[Tensor]:
    """The logs of a probability and of its complement, each at least -100."""
    return [P.maximum(log, P.scalar(-100, log.dtype)) for log in (P.log(probability), P.log1p(-probability))]


def _bce_input_vjp(grad: Tensor, input: Tensor, label: Tensor) -> Tensor:
    least = P.scalar(1e-7 if input.dtype is dtypes.float16 else 1e-12, input.dtype)
    return grad * (input - label) / P.maximum(input * (1 - input), least)


def _bce_label_vjp(grad: Tensor, input: Tensor) -> Tensor:
    log_yes, log_no = _floored_logs(input)
    return grad * (log_no - log_yes)


@composite({"input": _bce_input_vjp, "label": _bce_label_vjp}, fuses=when_large, paddle_name="bce_loss")
def _bce_loss(input: Tensor, label: Tensor) -> Tensor:
    input = _checked(input, (input >= 0) & (input <= 1), "binary_cross_entropy needs probabilities between 0 and 1")
    log_yes, log_no = _floored_logs(input)
    return (label - 1) * log_no - label * log_yes


@follows_autocast
def binary_cross_entropy(
    input: Tensor, label: Tensor, weight: Tensor | None = None, reduction: str = "mean", name: str | None = None
) -> Tensor:
    """Cross entropy of probabilities with labels between 0 and 1."""
    losses = _bce_loss(input, _matching(label, input))
    return reduced(losses if weight is None else losses * weight, reduction)


@composite(fuses=when_large)
def _sigmoid_cross_entropy(logit: Tensor, label: Tensor, pos_weight: Tensor | None = None) -> Tensor:
    missed = logistic_loss(logit)
    return (1 - label) * logit + (missed if pos_weight is None else ((pos_weight - 1) * label + 1) * missed)


@follows_autocast
def binary_cross_entropy_with_logits(
    logit: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """`binary_cross_entropy` of `sigmoid(logit)`, computed stably. `pos_weight` scales the positive term."""
    pos_weight = None if pos_weight is None else as_tensor(pos_weight, logit.dtype)
    losses = _sigmoid_cross_entropy(logit, _matching(label, logit), pos_weight)
    return reduced(losses if weight is None else losses * weight, reduction)


def sigmoid_focal_loss(
    logit: Tensor,
    label: Tensor,
    normalizer: Tensor | None = None,
    alpha: float = 0.25,
    gamma: float = 2.0,
    reduction: str = "sum",
    name: str | None = None,
) -> Tensor:
    """Binary cross entropy that discounts the examples which are already classified well."""
    if normalizer is not None and normalizer.ndim > 1:
        raise ValueError(f"the normalizer must have at most one dimension, not shape {list(normalizer.shape)}")
    label, probability = _matching(label, logit), P.sigmoid(logit)
    miss = probability * (1 - label) + (1 - probability) * label
    losses = _sigmoid_cross_entropy(logit, label) * (alpha * label + (1 - alpha) * (1 - label)) * miss**gamma
    return reduced(losses if normalizer is None else losses / normalizer, reduction)


@with_extra_keywords
@declared()
def log_loss(input: Tensor, label: Tensor, epsilon: float = 0.0001, name: str | None = None) -> Tensor:
    """Each element's binary cross entropy, with `epsilon` added inside the logarithms."""
    label = _matching(label, input)
    return -label * P.log(input + epsilon) - (1 - label) * P.log(1 - input + epsilon)


@follows_autocast
def kl_div(
    input: Tensor, label: Tensor, reduction: str = "mean", log_target: bool = False, name: str | None = None
) -> Tensor:
    """The Kullback-Leibler divergence of the distribution `label` from the log-probabilities `input`."""
    check_reduction(reduction, "batchmean")
    input, label = promote(input, label)
    expect_shape(label, input.shape, "the label, like the input,")
    if log_target:
        losses = P.exp(label) * (label - input)
    else:
        losses = kept(label > 0, label * (P.log(kept(label > 0, label, 1)) - input))
    if reduction == "batchmean":
        return total(losses) / (input.shape[0] if input.ndim else 1)
    return reduced(losses, reduction)


def soft_margin_loss(input: Tensor, label: Tensor, reduction: str = "mean", name: str | None = None) -> Tensor:
    """The logistic loss for labels of 1 and -1."""
    return reduced(logistic_loss(_matching(label, input) * input), reduction)


def multi_label_soft_margin_loss(
    input: Tensor, label: Tensor, weight: Tensor | None = None, reduction: str = "mean", name: str | None = None
) -> Tensor:
    """Binary cross entropy of logits, averaged over the classes on the last axis."""
    losses = binary_cross_entropy_with_logits(input, label, weight, "none")
    return reduced(sum_last(losses) / losses.shape[-1], reduction)


def margin_ranking_loss(
    input: Tensor, other: Tensor, label: Tensor, margin: float = 0.0, reduction: str = "mean", name: str | None = None
) -> Tensor:
    """A hinge that wants `input` above `other` where the label is 1, and below it where the label is -1."""
    return reduced(P.relu((other - input) * astype(label, input.dtype) + margin), reduction)


def hinge_embedding_loss(
    input: Tensor, label: Tensor, margin: float = 1.0, reduction: str = "mean", name: str | None = None
) -> Tensor:
    """The distance itself where the label is 1, and its shortfall from `margin` where the label is -1."""
    return reduced(kept(label == 1, input) + kept(label == -1, P.relu(margin - input)), reduction)


def cosine_embedding_loss(
    input1: Tensor, input2: Tensor, label: Tensor, margin: float = 0, reduction: str = "mean", name: str | None = None
) -> Tensor:
    """Pulls vectors together where the label is 1, and their cosine below `margin` where it is -1."""
    if input1.ndim not in (1, 2) or label.ndim != 1:
        raise ValueError("cosine_embedding_loss needs inputs of 1 or 2 dimensions and a vector of labels")
    expect_shape(input2, input1.shape, "input2, like input1,")
    squares = [sum_last(x * x) + 1e-11 for x in (input1, input2)]
    cosine = sum_last(input1 * input2) / P.sqrt(squares[0] * squares[1])
    return reduced(kept(label == 1, 1 - cosine) + kept(label == -1, P.relu(cosine - margin)), reduction)


@follows_autocast
def triplet_margin_with_distance_loss(
    input: Tensor,
    positive: Tensor,
    negative: Tensor,
    distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """A hinge that wants `negative` further from `input` than `positive` is, by any distance."""
    if margin < 0:
        raise ValueError(f"the margin must not be negative, but is {margin}")
    for tensor, what in ((positive, "positive"), (negative, "negative")):
        expect_shape(tensor, input.shape, f"{what}, like the input,")

    def distance(x: Tensor, y: Tensor) -> Tensor:
        if distance_function is None:
            return pairwise_distance(x, y)
        found = call_user(distance_function, x, y)
        return _checked(found, ~(found < 0), "distance_function gave a negative distance")

    far = distance(input, negative)
    if swap:
        far = P.minimum(far, distance(positive, negative))
    return reduced(P.relu(distance(input, positive) - far + margin), reduction)


@follows_autocast
def triplet_margin_loss(
    input: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    epsilon: float = 1e-06,
    swap: bool = False,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """A hinge that wants `negative` further from `input` than `positive` is, by the `p`-norm."""
    distance = functools.partial(pairwise_distance, p=p, epsilon=epsilon)
    return triplet_margin_with_distance_loss(input, positive, negative, distance, margin, swap, reduction)


def poisson_nll_loss(
    input: Tensor,
    label: Tensor,
    log_input: bool = True,
    full: bool = False,
    epsilon: float = 1e-08,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """Minus the log-likelihood of counts under Poisson rates. `full` adds Stirling's term for `log(label!)`."""
    if epsilon <= 0:
        raise ValueError(f"epsilon must be positive, not {epsilon}")
    label = _matching(label, input)
    losses = P.exp(input) - label * input if log_input else input - label * P.log(input + epsilon)
    if full:
        count = kept(label > 1, label, 1)
        losses = losses + kept(label > 1, count * P.log(count) - count + 0.5 * P.log(2 * math.pi * count))
    return reduced(losses, reduction)


def gaussian_nll_loss(
    input: Tensor,
    label: Tensor,
    variance: Tensor,
    full: bool = False,
    epsilon: float = 1e-06,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """Minus the log-likelihood of `label` under normal distributions. The variance may lack the last axis."""
    if variance.ndim == input.ndim - 1:
        variance = P.reshape(variance, shape=(*variance.shape, 1))
    expect_shape(variance, [*input.shape[:-1], *variance.shape[-1:]], "the variance")
    variance = _checked(variance, ~(variance < 0), "the variance must not be negative")
    variance = variance + without_gradient(P.relu(epsilon - variance))  # the floor passes gradients
    losses = 0.5 * (P.log(variance) + square_error_cost(input, label) / variance)
    return reduced(losses + 0.5 * math.log(2 * math.pi) if full else losses, reduction)
