"""Reducing rows by group: by segment, or along the edges of a graph. A group with no rows gives zeros."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

from oarlock.core import primitives as P
from oarlock.core.builder import unwrap_size
from oarlock.core.conversion import astype
from oarlock.core.shapes import as_size, expect_equal, size_max
from oarlock.core.tensor import Tensor
from oarlock.core.views import without_gradient
from oarlock.ir import dtypes
from oarlock.nn.functional.shorthands import kept
from oarlock.tensor.arguments import expect_same_shape

_MESSAGES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
}


def index_vector(index: Tensor, what: str) -> Tensor:
    """A vector or a column of integers, as a vector of int64."""
    if not index.dtype.is_integer:
        raise TypeError(f"{what} must hold integers, not {index.dtype.label}")
    if index.ndim != 1:
        expect_same_shape(index.shape[1:], [1], f"{what} must be a vector or a column, not of shape {index.shape}")
    return astype(index.flatten(), dtypes.int64)


def _with_rank(x: Tensor, ndim: int) -> Tensor:
    """With axes of size 1 after the first."""
    return P.reshape(x, shape=(x.shape[0], *[1] * (ndim - x.ndim), *x.shape[1:]))


def _summed(rows: Tensor, groups: Tensor, count: int) -> Tensor:
    return P.scatter(P.filled((count, *rows.shape[1:]), 0, rows.dtype), groups, rows, axis=0, accumulate=True)


def _extreme(rows: Tensor, groups: Tensor, count: int, how: str) -> Tensor:
    """As with `max`, every row that ties gets the whole gradient."""
    width = math.prod(rows.shape[1:])
    values = P.reshape(without_gradient(rows), shape=(rows.shape[0], width))
    index = P.broadcast_to(groups[:, None], values.shape)
    best = P.filled((count, width), 0, rows.dtype).scatter_reduce(0, index, values, f"a{how}", include_self=False)
    best = P.reshape(best, shape=(count, *rows.shape[1:]))
    if not rows.dtype.is_inexact:
        return best
    return P.redirect_gradient(best, _summed(kept(rows == P.gather(best, groups, axis=0), rows), groups, count))


def _reduced(rows: Tensor, groups: Tensor, count: int, how: str) -> Tensor:
    if how not in ("sum", "mean", "max", "min"):
        raise ValueError(f"reduce_op must be sum, mean, max or min, not {how!r}")
    expect_equal(rows.shape[0], groups.shape[0], f"there are {rows.shape[0]} rows but {groups.shape[0]} indices")
    groups = P.checked_index(groups, unwrap_size(count), wrap_negative=False)
    if how in ("max", "min"):
        return _extreme(rows, groups, count, how)
    total = _summed(rows, groups, count)
    if how == "sum":
        return total
    sizes = _summed(P.filled(groups.ir_type.shape, 1, dtypes.int64), groups, count).clip(min=1)
    divisor = _with_rank(astype(sizes, rows.dtype), rows.ndim)
    return total / divisor if rows.dtype.is_inexact else total.sign() * (total.abs() // divisor)


def _by_segment(data: Tensor, segment_ids: Tensor, how: str) -> Tensor:
    ids = index_vector(segment_ids, "segment_ids")
    padded = P.pad(ids, [(1, 0)], -1)  # so that there is a last one
    problem = "the segment ids should be sorted and not negative, but {value} is out of place"
    ids = P.require(ids, (ids >= padded[:-1]) & (ids >= 0), error="ValueError", problem=problem)
    return _reduced(data, ids, as_size(padded.max() + 1), how)


def segment_sum(data: Tensor, segment_ids: Tensor, name: str | None = None) -> Tensor:
    """Row `i` is the sum of the rows whose id is `i`. The ids must be sorted."""
    return _by_segment(data, segment_ids, "sum")


def segment_mean(data: Tensor, segment_ids: Tensor, name: str | None = None) -> Tensor:
    """Row `i` is the mean of the rows whose id is `i`. The ids must be sorted."""
    return _by_segment(data, segment_ids, "mean")


def segment_max(data: Tensor, segment_ids: Tensor, name: str | None = None) -> Tensor:
    """Row `i` is the maximum of the rows whose id is `i`. The ids must be sorted."""
    return _by_segment(data, segment_ids, "max")


def segment_min(data: Tensor, segment_ids: Tensor, name: str | None = None) -> Tensor:
    """Row `i` is the minimum of the rows whose id is `i`. The ids must be sorted."""
    return _by_segment(data, segment_ids, "min")


def _at_nodes(x: Tensor, index: Tensor, what: str) -> Tensor:
    return P.gather(x, P.checked_index(index_vector(index, what), x.ir_type.shape[0], wrap_negative=False), axis=0)


def _combined(x: Tensor, y: Tensor, message_op: str) -> Tensor:
    """The axes after the first broadcast, and there is at least one."""
    if message_op not in _MESSAGES:
        raise ValueError(f"message_op must be add, sub, mul or div, not {message_op!r}")
    expect_equal(x.shape[0], y.shape[0], f"there are {x.shape[0]} edges but {y.shape[0]} rows to combine them with")
    ndim = max(x.ndim, y.ndim, 2)
    return _MESSAGES[message_op](_with_rank(x, ndim), _with_rank(y, ndim))


def _received(messages: Tensor, dst_index: Tensor, how: str, nodes: int, out_size: int | Tensor | None) -> Tensor:
    if isinstance(out_size, Tensor):
        nodes = as_size(P.where(out_size > 0, out_size, P.scalar(0, out_size.dtype) + nodes))
    elif out_size is not None:
        wanted = size_max(as_size(out_size), 0)
        nodes = wanted + nodes * size_max(1 - wanted, 0)  # as many as before, if none are asked for
    return _reduced(messages, index_vector(dst_index, "dst_index"), nodes, how)


def send_u_recv(
    x: Tensor,
    src_index: Tensor,
    dst_index: Tensor,
    reduce_op: str = "sum",
    out_size: int | Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """Send each edge's source row to its destination. There are `out_size` of those, or as many as `x` has rows."""
    return _received(_at_nodes(x, src_index, "src_index"), dst_index, reduce_op, x.shape[0], out_size)


def send_ue_recv(
    x: Tensor,
    y: Tensor,
    src_index: Tensor,
    dst_index: Tensor,
    message_op: str = "add",
    reduce_op: str = "sum",
    out_size: int | Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """`send_u_recv`, with each message first combined with the edge's own row of `y`."""
    messages = _combined(_at_nodes(x, src_index, "src_index"), y, message_op)
    return _received(messages, dst_index, reduce_op, x.shape[0], out_size)


def send_uv(
    x: Tensor, y: Tensor, src_index: Tensor, dst_index: Tensor, message_op: str = "add", name: str | None = None
) -> Tensor:
    """For each edge, its source's row of `x` combined with its destination's row of `y`."""
    return _combined(_at_nodes(x, src_index, "src_index"), _at_nodes(y, dst_index, "dst_index"), message_op)
