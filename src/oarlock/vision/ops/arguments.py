"""The arguments that the detection operators share."""

from __future__ import annotations

from collections.abc import Sequence

from oarlock.core import primitives as P
from oarlock.core.conversion import as_tensor, astype
from oarlock.core.tensor import Tensor
from oarlock.ir import dtypes
from oarlock.nn.functional.arguments import expect_float, expect_rank, expect_shape
from oarlock.nn.functional.shorthands import total


def as_floats(numbers: Sequence[float] | float | None) -> tuple[float, ...]:
    """None, one number or several, as an attribute."""
    if numbers is None:
        return ()
    if isinstance(numbers, int | float):
        return (float(numbers),)
    return tuple(map(float, numbers))


def expect_boxes(boxes: Tensor, what: str) -> None:
    expect_rank(boxes, 2, what)
    expect_float(boxes, what)
    expect_shape(boxes, [boxes.shape[0], 4], what)


def box_counts(counts: Tensor | None, boxes: Tensor, what: str) -> Tensor:
    """How many of the boxes each image has, as int32. With None there is one image."""
    if counts is None:
        return as_tensor(boxes.shape[:1], "int32")
    counts = as_tensor(counts)
    if counts.ndim == 0:
        counts = counts[None]
    expect_rank(counts, 1, what)
    if not counts.dtype.is_integer:
        raise TypeError(f"{what} must hold integers, not {counts.dtype.label}")
    return astype(counts, dtypes.int32)


def image_of_each(boxes: Tensor, counts: Tensor) -> Tensor:
    """The position in the batch of each box's image."""
    counts, size = astype(counts, dtypes.int64), boxes.shape[0]
    problem = "boxes_num adds up to {value}, but there are {size} boxes"
    claimed = P.require(total(counts), total(counts) == size, error="ValueError", problem=problem, size=size)
    is_past = P.positions((size, 1), 0) >= P.minimum(P.cumulative_sum(counts, axis=0), claimed)
    return P.reshape(P.reduce_sum(astype(is_past, dtypes.int64), axes=(1,)), shape=(size,))
