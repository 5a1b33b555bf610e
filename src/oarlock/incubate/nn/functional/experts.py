"""Routing tokens to the experts of a mixture, and combining what the experts give.

An expert serves all tokens whose first choice it is, then second choices, and so on until it is full.
"""

from __future__ import annotations

from collections.abc import Sequence

from oarlock.core import primitives as P
from oarlock.core.conversion import astype
from oarlock.core.shapes import as_size, expect_equal
from oarlock.core.tensor import Tensor
from oarlock.core.views import without_gradient
from oarlock.incubate.nn.functional.attention import refuse
from oarlock.incubate.nn.functional.products import plus
from oarlock.ir import DTypeLike, as_dtype, dtypes
from oarlock.nn.functional.arguments import expect_rank
from oarlock.nn.functional.shorthands import kept


def int_bincount(x: Tensor, low: int, high: int, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    """How often each integer from `low` up to but without `high` occurs."""
    if not x.dtype.is_integer:
        raise TypeError(f"int_bincount counts integers, not {x.dtype.label}")
    if high < low:
        raise ValueError(f"int_bincount: high ({high}) is below low ({low})")
    values, dtype = astype(x.flatten(), dtypes.int64), x.dtype if dtype is None else as_dtype(dtype)
    bins = kept((values >= low) & (values < high), values - low, high - low)  # one more bin takes the rest
    zeros, ones = P.filled((high - low + 1,), 0, dtype), P.filled(bins.ir_type.shape, 1, dtype)
    return P.scatter(zeros, bins, ones, axis=0, accumulate=True)[:-1]


def _queued(experts: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """For choices `[k, tokens]`: how many are ahead of each at its expert, and how many each expert has."""
    chosen = astype(experts.reshape([-1, 1]) == P.positions((1, count), 1), dtypes.int64)
    ahead = ((chosen.cumsum(0) - 1) * chosen).sum(1)
    return ahead.reshape(experts.shape), chosen.sum(0)


def _tokens_by_slot(slots: Tensor, served: Tensor, size: int) -> Tensor:
    """Which token fills each of `size` slots. An empty slot has the number of tokens."""
    tokens = P.broadcast_to(P.iota(size=slots.shape[1]), slots.shape)
    empty = P.filled((size + 1,), 0, dtypes.int64) + slots.shape[1]
    targets = P.where(served, slots, P.scalar(0, dtypes.int64) + size)
    return P.scatter(empty, targets.flatten(), tokens.flatten(), axis=0, accumulate=False)[:-1]


def _dispatched(x: Tensor, tokens: Tensor) -> Tensor:
    return P.gather(P.pad(x, [(0, 1), (0, 0)]), tokens, axis=0)


def moe_gate_dispatch(
    x: Tensor,
    gate_logits: Tensor,
    corr_bias: Tensor | None,
    k: int,
    capacity: int,
    use_pad: bool,
    name: str | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Send each token to the `k` experts with the highest `gate_logits + corr_bias`.

    Returns the experts' inputs `[experts * capacity, features]`; each choice's gate `[tokens, k]` and row of those
    inputs `[k, tokens]`, both 0 if its expert was full; the running total of the experts' choices; and the choices.
    """
    if not use_pad:
        raise NotImplementedError("moe_gate_dispatch needs use_pad=True")
    expect_rank(x, 2, "x")
    expect_rank(gate_logits, 2, "gate_logits")
    expect_equal(gate_logits.shape[0], x.shape[0], "gate_logits must have a row for each token of x")
    count = gate_logits.shape[1]
    experts = plus(gate_logits, corr_bias).topk(k, 1)[1]
    ahead, demand = _queued(experts.t(), count)
    served, slots = ahead < capacity, experts.t() * capacity + ahead
    inputs = _dispatched(x, _tokens_by_slot(slots, served, count * capacity))
    gates = kept(served.t(), gate_logits.take_along_axis(experts, 1, broadcast=False))
    return inputs, gates, astype(kept(served, slots), dtypes.int32), demand.cumsum(), astype(experts, dtypes.int32)


def moe_gate_dispatch_partial_nosoftmaxtopk(
    x: Tensor,
    combine_weights: Tensor,
    expert_id: Tensor,
    k: int,
    capacity: int,
    num_experts: int,
    use_pad: bool,
    expert_start_index: int,
    expert_end_index: int,
    reverse_token_drop: bool,
    name: str | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Dispatch choices that are already made, to a range of the experts, each of which gets its tokens in order.

    Returns those experts' inputs, padded to `capacity` each if `use_pad`; each choice's weight and row, 0 unless it is
    served here; each row's token; how many tokens choose each expert; and how many it serves here.
    With `reverse_token_drop`, a full expert turns away the first in its queue.
    """
    expect_rank(x, 2, "x")
    refuse("padded dispatch", reverse_token_drop=use_pad and reverse_token_drop)
    experts = P.checked_index(expert_id, num_experts, wrap_negative=False).reshape([x.shape[0], k]).t()
    ahead, demand = _queued(experts, num_experts)
    if reverse_token_drop:
        ahead = demand[experts] - 1 - ahead
    served = (ahead < capacity) & (experts >= expert_start_index) & (experts < expert_end_index)
    ahead, loads = _queued(kept(served, experts, -1).t(), num_experts)  # again, now in the order of the tokens
    if use_pad:
        starts, size = (experts - expert_start_index) * capacity, (expert_end_index - expert_start_index) * capacity
    else:
        starts, size = (loads.cumsum() - loads)[experts], as_size(loads.sum())
    slots = starts + ahead.t()
    tokens = _tokens_by_slot(slots, served, size)
    indices = astype(kept(served, slots), dtypes.int32), astype(tokens, dtypes.int32)
    return _dispatched(x, tokens), kept(served.t(), combine_weights), *indices, demand, loads


def moe_combine(x: Tensor, combine_weights: Tensor, scatter_index: Tensor, name: str | None = None) -> Tensor:
    """For each token, the weighted sum of the `k` rows of `x` that it names. Both others are `[tokens, k]`."""
    expect_rank(x, 2, "x")
    expect_rank(combine_weights, 2, "combine_weights")
    rows = x[scatter_index.reshape(combine_weights.shape)]
    return (rows * astype(combine_weights, x.dtype).unsqueeze(2)).sum(1)


def expand_modality_expert_id(
    expert_id: Tensor,
    num_expert_per_modality: int,
    group_size: int,
    modality_offset: int,
    is_group_expert: bool,
    name: str | None = None,
) -> Tensor:
    """Number one modality's experts among those of two, which alternate in runs of `num_expert_per_modality`.

    With `is_group_expert`, each column of `expert_id` counts within a group of its own.
    """
    expect_rank(expert_id, 2, "expert_id")
    if is_group_expert:
        expert_id = expert_id + astype(P.iota(size=expert_id.shape[1]), expert_id.dtype) * group_size
    if num_expert_per_modality <= 0:
        return expert_id
    return expert_id + (expert_id // num_expert_per_modality + modality_offset) * num_expert_per_modality


def build_src_rank_and_local_expert_id(
    expert_num_global_tensor: Tensor, expert_num_global: Sequence[int], num_local_experts: int, name: str | None = None
) -> tuple[Tensor, Tensor]:
    """For each dispatched token, its expert's rank and its number there, from how many tokens each expert has."""
    counts = expert_num_global_tensor.flatten()
    experts = P.iota(size=counts.shape[0]).repeat_interleave(counts, output_size=int(sum(expert_num_global)))
    return astype(experts // num_local_experts, dtypes.int32), astype(experts % num_local_experts, dtypes.int32)


def cal_aux_loss(
    gate_prob: Tensor,
    dispatch_mask: Tensor,
    tokens_mask: Tensor | None,
    dispatch_tokens_mask: Tensor | None,
    num_experts: int,
    use_group: bool,
    moe_k: int,
    clip_min: float,
    name: str | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The load-balancing loss of the Switch Transformer, the number of tokens, and each expert's share of them."""
    dtype = gate_prob.dtype
    counted = tokens_mask if dispatch_tokens_mask is None else dispatch_tokens_mask
    total = (P.scalar(0, dtype) + gate_prob.size) / num_experts if counted is None else astype(counted, dtype).sum()
    tokens = without_gradient(total.clip(min=clip_min))
    loads = dispatch_mask.sum(0) if dispatch_mask.ndim == 2 else dispatch_mask
    shares = without_gradient(astype(loads, dtype)) / tokens
    loss = (gate_prob.sum(0) / tokens * shares).sum() * num_experts
    if use_group:
        loss = loss / moe_k
    if tokens_mask is None or dispatch_tokens_mask is None:
        return loss, tokens, shares
    # Where the gates are those of only some dispatched tokens, the value is scaled up and the gradient is not.
    is_partial = P.size_value(size=gate_prob.ir_type.shape[0] - dispatch_tokens_mask.ir_type.shape[0]) != 0
    scale = kept(is_partial, total / astype(tokens_mask, dtype).sum().clip(min=clip_min), 1)
    return P.redirect_gradient(without_gradient(loss * scale), loss), tokens, shares
