"""Drawing tokens from the likeliest part of a distribution."""

from __future__ import annotations

from oarlock.core import primitives as P
from oarlock.core.conversion import astype, widened
from oarlock.core.tensor import Tensor
from oarlock.core.views import without_gradient
from oarlock.ir import dtypes
from oarlock.tensor.elementary import select
from oarlock.tensor.gathering import picked_along
from oarlock.tensor.random import uniform
from oarlock.tensor.sorting import argsort

__all__ = ["top_p_sampling"]


def top_p_sampling(
    x: Tensor,
    ps: Tensor,
    threshold: Tensor | None = None,
    topp_seed: Tensor | None = None,
    seed: int = -1,
    k: int = 0,
    mode: str = "truncated",
    return_top: bool = False,
    name: str | None = None,
) -> tuple[Tensor, ...]:
    """For each row of probabilities, one of the likeliest that together reach `ps`, and its position.

    In "truncated" mode the last of them counts only as far as `ps`. None below `threshold` is drawn, unless it is
    the likeliest. `return_top` adds the `k` largest probabilities and their positions.
    """
    if topp_seed is not None:
        raise NotImplementedError("top_p_sampling does not take topp_seed; give one seed for all rows")
    if mode not in ("truncated", "non-truncated"):
        raise ValueError(f"mode must be 'truncated' or 'non-truncated', not {mode!r}")
    if x.ndim != 2:
        raise ValueError(f"top_p_sampling: expected a matrix of probabilities, not a {x.ir_type}")
    x = without_gradient(x)
    order = argsort(x, descending=True)
    ranked = picked_along(x, order, 1)
    weights = widened(ranked)
    room = astype(ps, weights.dtype).reshape([-1, 1]) - (P.cumulative_sum(weights, axis=1) - weights)
    is_allowed = room > 0
    if threshold is not None:
        is_allowed = is_allowed & (ranked >= threshold.reshape([-1, 1]))
    weights = select(is_allowed, P.minimum(weights, room) if mode == "truncated" else weights, 0)
    totals = P.cumulative_sum(weights, axis=1)
    point = uniform([x.shape[0], 1], totals.dtype, seed=max(seed + 1, 0)) * totals[:, -1:]
    rank = P.reduce_sum(astype(totals < point, dtypes.int64), axes=(1,))
    drawn = picked_along(ranked, rank, 1), picked_along(order, rank, 1)
    return (*drawn, ranked[:, :k], order[:, :k]) if return_top else drawn
