"""How a loss for each element becomes the result."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from oarlock.core import primitives as P
from oarlock.core.conversion import astype
from oarlock.core.recording import inward
from oarlock.core.shapes import expect_equal
from oarlock.core.tensor import Tensor
from oarlock.nn.functional.arguments import widened


def check_reduction(reduction: str, *extra: str) -> None:
    if reduction not in (allowed := ("mean", "sum", "none", *extra)):
        raise ValueError(f"reduction must be one of {allowed}, not {reduction!r}")


def expect_shape(tensor: Tensor, shape: Sequence[Any], what: str) -> None:
    problem = f"{what} must have shape {list(inward(tuple(shape)))}, not {list(tensor._type.shape)}"
    for given, wanted in [(tensor.ndim, len(shape)), *zip(tensor.shape, shape)]:
        expect_equal(given, wanted, problem)


def kept(condition: Tensor, x: Tensor, otherwise: float = 0) -> Tensor:
    return P.where(condition, x, P.scalar(otherwise, x.dtype))


def total(x: Tensor) -> Tensor:
    return P.reshape(P.reduce_sum(x, axes=tuple(range(x.ndim))), shape=())


def sum_last(x: Tensor) -> Tensor:
    return P.reshape(P.reduce_sum(x, axes=(x.ndim - 1,)), shape=tuple(x.shape[:-1]))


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
