"""How a loss for each element becomes the result."""

from __future__ import annotations

import math

from oarlock.core.conversion import astype, widened
from oarlock.core.tensor import Tensor
from oarlock.nn.functional.shorthands import kept, total


def check_reduction(reduction: str, *extra: str) -> None:
    if reduction not in (allowed := ("mean", "sum", "none", *extra)):
        raise ValueError(f"reduction must be one of {allowed}, not {reduction!r}")


def reduced(losses: Tensor, reduction: str, weights: Tensor | None = None) -> Tensor:
    """With `weights`, which the losses already include, the mean divides by their sum unless that is zero."""
    check_reduction(reduction)
    if reduction == "none":
        return losses
    if reduction == "sum":
        return total(losses)
    summed = total(widened(losses))
    if weights is None:
        mean = summed / math.prod(losses.shape)
    else:
        count = total(astype(weights, summed.dtype))
        mean = summed / kept(count != 0, count, 1)
    return astype(mean, losses.dtype) if losses.dtype.is_inexact else mean
