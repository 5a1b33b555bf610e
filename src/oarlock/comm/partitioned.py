"""Crossings between a tensor that all ranks hold alike and one of which each holds a part or a term.

All ranks compute the same loss, so what they hold alike has the same, whole gradient on each. That makes the
operations pairs, in which each is the other's VJP. On one rank they are all the identity.
"""

from __future__ import annotations

import numpy as np

from oarlock.comm.primitives import collective, reduce_over_ranks, stack_ranks
from oarlock.comm.world import Ranks, position
from oarlock.core import primitives as P
from oarlock.core.primitive import primitive
from oarlock.core.primitives.rules import same_type
from oarlock.core.shapes import expect_equal, normalize_axis
from oarlock.core.tensor import Array, Tensor
from oarlock.ir import Kind


def row(x: Tensor, index: int) -> Tensor:
    return P.reshape(P.narrow(x, 0, index, 1), shape=tuple(x.shape[1:]))


@primitive(Kind.HOST, same_type, {"x": lambda grad, ranks: sum_terms(grad, ranks)}, lowering=lambda x, ranks: x)
def fan_out_to_ranks(x: Array, *, ranks: Ranks) -> Array:
    return x.view()


@collective(same_type, {"x": lambda grad, ranks: fan_out(grad, ranks)})
def sum_terms_of_ranks(x: Array, *, ranks: Ranks) -> Array:
    total: Array = reduce_over_ranks.reference(x, operation="sum", ranks=ranks)
    return total


def _row_vjp(grad: Tensor, index: int, ranks: Ranks) -> Tensor:
    return stack_rows_of_ranks(grad, index=index, ranks=ranks)


@primitive(
    Kind.HOST,
    lambda x, **_: x.with_shape(x.shape[1:]),
    {"x": _row_vjp},
    lowering=lambda x, index, ranks: row(x, index),
)
def row_of_rank(x: Array, *, index: int, ranks: Ranks) -> Array:
    return np.array(x[index])


@collective(
    lambda x, *, index, ranks: stack_ranks.infer(x, ranks=ranks),
    {"x": lambda grad, index, ranks: row_of_rank(grad, index=index, ranks=ranks)},
)
def stack_rows_of_ranks(x: Array, *, index: int, ranks: Ranks) -> Array:
    stacked: Array = stack_ranks.reference(x, ranks=ranks)
    return stacked


def fan_out(x: Tensor, ranks: Ranks) -> Tensor:
    """`x`, for each rank to use in its own way. Its gradient is the sum of theirs."""
    return x if len(ranks) == 1 else fan_out_to_ranks(x, ranks=ranks)


def sum_terms(x: Tensor, ranks: Ranks) -> Tensor:
    """The sum of each rank's `x`."""
    return x if len(ranks) == 1 else sum_terms_of_ranks(x, ranks=ranks)


def own_part(x: Tensor, axis: int, ranks: Ranks) -> Tensor:
    """This rank's share of `x` along an axis."""
    if len(ranks) == 1:
        return x
    axis, shape, count = normalize_axis(axis, x.ndim), tuple(x.shape), len(ranks)
    expect_equal(shape[axis] % count, 0, f"axis {axis} of shape {list(shape)} does not divide among {count} ranks")
    parts = P.reshape(x, shape=(*shape[:axis], count, shape[axis] // count, *shape[axis + 1 :]))
    return row_of_rank(P.move_axis(parts, axis, 0), index=ranks.index(position()[0]), ranks=ranks)


def join_parts(x: Tensor, axis: int, ranks: Ranks) -> Tensor:
    """The concatenation of each rank's `x` along an axis."""
    if len(ranks) == 1:
        return x
    axis, shape = normalize_axis(axis, x.ndim), tuple(x.shape)
    parts = stack_rows_of_ranks(x, index=ranks.index(position()[0]), ranks=ranks)
    return P.reshape(P.move_axis(parts, 0, axis), shape=(*shape[:axis], len(ranks) * shape[axis], *shape[axis + 1 :]))
