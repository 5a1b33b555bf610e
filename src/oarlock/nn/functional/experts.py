"""Sending tokens to the experts of a mixture, and collecting the results."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from oarlock.core import primitives as P
from oarlock.core.conversion import astype, widened
from oarlock.core.tensor import Tensor
from oarlock.ir import dtypes
from oarlock.nn.functional.arguments import expect_rank, expect_shape
from oarlock.nn.functional.shorthands import kept, sum_last
from oarlock.tensor import folds
from oarlock.tensor.creation import to_tensor
from oarlock.tensor.elementary import checked
from oarlock.tensor.gathering import index_select, scatter_nd, take_along_axis

__all__ = ["moe_permute", "moe_unpermute"]


def _rows_or_zeros(table: Tensor, rows: Tensor) -> Tensor:
    """The rows of a matrix at positions of any shape, and zeros for -1."""
    padded = P.concatenate(P.filled((1, table.shape[1]), 0, table.dtype), table, axis=0)
    return P.reshape(index_select(padded, rows.flatten() + 1), shape=(*rows.shape, table.shape[1]))


def _placed(values: Tensor, rows: Tensor, count: int) -> Tensor:
    """A vector with each value at its row, and zeros elsewhere. Values for row -1 are dropped."""
    return scatter_nd(rows.flatten()[:, None] + 1, values.flatten(), [count + 1])[1:]


def moe_permute(
    hidden_states: Tensor,
    scale: Tensor | None,
    expert_routemap_topk: Tensor,
    expert_prob_topk: Tensor,
    num_experts: int,
    tokens_per_expert: Sequence[int],
    padding_alignment: int,
    do_gather: bool = True,
    using_ue8m0_scale: bool = False,
    return_expert_indices: bool = False,
    override_buffer_size: int = -1,
    name: str | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Copy each token to its experts, whose rows are padded with zeros to a multiple of `padding_alignment`.

    Gives the rows; each token's row at each expert, or -1; each row's probability; and the rows of `scale`.
    """
    if not do_gather or return_expert_indices or override_buffer_size != -1:
        raise NotImplementedError("moe_permute does not take do_gather, return_expert_indices or override_buffer_size")
    if len(tokens_per_expert) != num_experts:
        raise ValueError(f"tokens_per_expert has {len(tokens_per_expert)} counts for {num_experts} experts")
    expect_rank(hidden_states, 2, "hidden_states")
    expect_shape(expert_routemap_topk, [hidden_states.shape[0], expert_prob_topk.shape[-1]], "expert_routemap_topk")
    sizes = [count + -count % padding_alignment for count in tokens_per_expert]
    *starts, total = itertools.accumulate(sizes, initial=0)
    is_choice = astype(expert_routemap_topk, dtypes.int64)[:, None] == P.iota(size=num_experts)[:, None]
    is_sent = folds.any(is_choice, -1)
    ranks = P.cumulative_sum(astype(is_sent, dtypes.int64), axis=0)
    problem = "moe_permute: an expert is sent more tokens than tokens_per_expert says"
    ranks = checked(ranks, ranks <= to_tensor(list(tokens_per_expert)), problem)
    rows = kept(is_sent, to_tensor(starts) + ranks - 1, -1)
    tokens = _placed(P.broadcast_to(P.positions(rows.ir_type.shape, 0), rows.ir_type.shape) + 1, rows, total) - 1
    chances = _placed(sum_last(kept(is_choice, expert_prob_topk[:, None])), rows, total)
    scales = P.filled((0,), 0, dtypes.float32) if scale is None else _rows_or_zeros(scale, tokens)
    return _rows_or_zeros(hidden_states, tokens), astype(rows, dtypes.int32), chances, scales


def moe_unpermute(
    hidden_states_unzipped: Tensor,
    zipped_expertwise_rowmap: Tensor,
    expert_routemap_topk: Tensor,
    token_prob_unzipped: Tensor,
    total_zipped_tokens: int,
    num_experts: int,
    using_mix_precision: bool = True,
    using_weighted_combine: bool = False,
    name: str | None = None,
) -> tuple[Tensor, Tensor]:
    """The sum of each token's rows from `moe_permute`, and the probabilities of its choices.

    The sum is in at least float32 whatever `using_mix_precision` says.
    """
    expect_shape(zipped_expertwise_rowmap, [total_zipped_tokens, num_experts], "zipped_expertwise_rowmap")
    experts = astype(expert_routemap_topk, dtypes.int64)
    rows = take_along_axis(zipped_expertwise_rowmap, kept(experts >= 0, experts), 1, broadcast=False)
    rows = kept(experts >= 0, rows, -1)
    chances = _rows_or_zeros(token_prob_unzipped.flatten()[:, None], rows)
    parts = widened(_rows_or_zeros(hidden_states_unzipped, rows))
    if using_weighted_combine:
        parts = parts * chances
    return astype(folds.sum(parts, 1), hidden_states_unzipped.dtype), chances[..., 0]
