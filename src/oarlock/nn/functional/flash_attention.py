"""Paddle's names for attention by fused kernels. Here each is the plain computation under a mask.

So time and memory grow with all queries times all keys, also where several sequences are packed into one.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from oarlock.core import primitives as P
from oarlock.core.conversion import astype, widened
from oarlock.core.shapes import expect_at_least, sizes_equal
from oarlock.core.tensor import Tensor
from oarlock.ir import dtypes
from oarlock.nn.functional.arguments import expect_rank
from oarlock.nn.functional.attention import attention_scores, scaled_dot_product_attention
from oarlock.nn.functional.lookups import looked_up
from oarlock.tensor.folds import logsumexp
from oarlock.tensor.gathering import repeat_interleave
from oarlock.tensor.sorting import searchsorted

__all__ = [
    "flash_attention",
    "flash_attention_v3_varlen",
    "flash_attn_qkvpacked",
    "flash_attn_unpadded",
    "flash_attn_varlen_qkvpacked",
    "flashmask_attention",
    "scaled_dot_product_attention",
    "sdp_kernel",
]


def _refuse(function: str, **options: object) -> None:
    given = [name for name, value in options.items() if isinstance(value, Tensor) or value]
    if given:
        raise NotImplementedError(f"{function} does not take {' or '.join(given)}")


@contextlib.contextmanager
def sdp_kernel(
    enable_math: bool = False, enable_flash: bool = True, enable_mem_efficient: bool = True
) -> Iterator[None]:
    """Choose among Paddle's kernels, which all give the same result. Here one computation stands for them all."""
    if not (enable_math or enable_flash or enable_mem_efficient):
        raise ValueError("sdp_kernel needs at least one kernel to be enabled")
    yield


def flash_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout: float = 0.0,
    causal: bool = False,
    return_softmax: bool = False,
    *,
    fixed_seed_offset: Tensor | None = None,
    rng_name: str = "",
    training: bool = True,
    name: str | None = None,
    softmax_scale: float | None = None,
) -> tuple[Tensor, None]:
    """Attention over `[batch, length, heads, size]`, and None in place of the weights."""
    _refuse("flash_attention", return_softmax=return_softmax, fixed_seed_offset=fixed_seed_offset, rng_name=rng_name)
    return scaled_dot_product_attention(query, key, value, None, dropout, causal, training, scale=softmax_scale), None


def _unpacked(qkv: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """From `[..., groups + 2, heads, size]`, which ends with the keys and the values."""
    *leading, parts, heads, size = qkv.shape
    query = P.reshape(qkv[..., :-2, :, :], shape=(*leading, (parts - 2) * heads, size))
    return query, qkv[..., -2, :, :], qkv[..., -1, :, :]


def flash_attn_qkvpacked(
    qkv: Tensor,
    dropout: float = 0.0,
    causal: bool = False,
    return_softmax: bool = False,
    *,
    fixed_seed_offset: Tensor | None = None,
    rng_name: str = "",
    training: bool = True,
    name: str | None = None,
) -> tuple[Tensor, None]:
    """`flash_attention` of one tensor, `[batch, length, groups + 2, heads, size]`: queries, keys, then values."""
    expect_rank(qkv, 5, "qkv")
    return flash_attention(
        *_unpacked(qkv),
        dropout,
        causal,
        return_softmax,
        fixed_seed_offset=fixed_seed_offset,
        rng_name=rng_name,
        training=training,
    )


class _Tokens(NamedTuple):
    """Where each token of packed sequences belongs."""

    sequence: Tensor
    remaining: Tensor
    """How many tokens its sequence has from it onwards. For padding, none."""


def _locate(x: Tensor, bounds: Tensor, padded_to: int | None = None) -> _Tokens:
    """`bounds` is the running total of the lengths, from 0."""
    expect_rank(x, 3, "packed queries, keys and values")
    expect_rank(bounds, 1, "cu_seqlens")
    expect_at_least(bounds.shape[0], 1, "cu_seqlens must not be empty")
    bounds, positions = astype(bounds, dtypes.int64), P.iota(size=x.shape[0])
    starts = bounds if padded_to is None else P.iota(size=bounds.shape[0]) * padded_to
    ends = starts + P.pad(bounds[1:] - bounds[:-1], [(0, 1)], 0)
    sequence = searchsorted(starts[1:], positions, right=True)
    return _Tokens(sequence, looked_up(ends, sequence) - positions)


def _packed_mask(queries: _Tokens, keys: _Tokens, causal: bool, window: tuple[int, int] = (-1, -1)) -> Tensor:
    """Which keys each query sees. A sequence's queries and keys are lined up at their ends."""
    visible = (queries.sequence[:, None] == keys.sequence) & (queries.remaining[:, None] > 0) & (keys.remaining > 0)
    lag = keys.remaining - queries.remaining[:, None]
    before, after = window[0], 0 if causal else window[1]
    if before >= 0:
        visible = visible & (lag <= before)
    if after >= 0:
        visible = visible & (lag >= -after)
    return visible


def flash_attn_unpadded(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    scale: float,
    dropout: float = 0.0,
    causal: bool = False,
    return_softmax: bool = False,
    fixed_seed_offset: Tensor | None = None,
    rng_name: str = "",
    training: bool = True,
    name: str | None = None,
) -> tuple[Tensor, None]:
    """Attention within sequences that lie end to end in `[tokens, heads, size]`, between the bounds `cu_seqlens`."""
    _refuse(
        "flash_attn_unpadded", return_softmax=return_softmax, fixed_seed_offset=fixed_seed_offset, rng_name=rng_name
    )
    mask = _packed_mask(_locate(query, cu_seqlens_q), _locate(key, cu_seqlens_k), causal)
    return scaled_dot_product_attention(query, key, value, mask, dropout, training=training, scale=scale), None


def flash_attn_varlen_qkvpacked(
    qkv: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    scale: float,
    dropout: float = 0.0,
    causal: bool = False,
    return_softmax: bool = False,
    fixed_seed_offset: Tensor | None = None,
    rng_name: str = "",
    varlen_padded: bool = True,
    training: bool = True,
    name: str | None = None,
) -> tuple[Tensor, None]:
    """`flash_attn_unpadded` of one tensor. With `varlen_padded`, each sequence takes up `max_seqlen` rows."""
    _refuse(
        "flash_attn_varlen_qkvpacked",
        return_softmax=return_softmax,
        fixed_seed_offset=fixed_seed_offset,
        rng_name=rng_name,
    )
    expect_rank(qkv, 4, "qkv")
    query, key, value = _unpacked(qkv)
    queries = _locate(query, cu_seqlens_q, max_seqlen_q if varlen_padded else None)
    keys = _locate(key, cu_seqlens_k, max_seqlen_k if varlen_padded else None)
    mask = _packed_mask(queries, keys, causal)
    return scaled_dot_product_attention(query, key, value, mask, dropout, training=training, scale=scale), None


def flash_attention_v3_varlen(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    seqused_q: Tensor | None = None,
    seqused_k: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    qv: Tensor | None = None,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    num_splits: int = 1,
    pack_gqa: bool | None = None,
    sm_margin: int = 0,
) -> tuple[Tensor, Tensor]:
    """`flash_attn_unpadded` with a sliding window, and the scores' `logsumexp` as `[heads, tokens]`.

    `num_splits`, `pack_gqa` and `sm_margin` tune a GPU kernel, and change no result.
    """
    _refuse("flash_attention_v3_varlen", seqused_q=seqused_q, seqused_k=seqused_k, qv=qv, softcap=softcap)
    _refuse("flash_attention_v3_varlen", q_descale=q_descale, k_descale=k_descale, v_descale=v_descale)
    mask = _packed_mask(_locate(query, cu_seqlens_q), _locate(key, cu_seqlens_k), causal, window_size)
    scores = attention_scores(widened(query), widened(key), mask, softmax_scale)
    return scaled_dot_product_attention(query, key, value, mask, scale=softmax_scale), logsumexp(scores[0], -1)


def _unmasked_rows(rows: Tensor, ranges: Tensor, causal: bool) -> Tensor:
    """Whether each row is outside the ranges that its column hides."""
    expect_rank(ranges, 4, "startend_row_indices")
    match causal, [astype(ranges[:, :, None, :, part], dtypes.int64) for part in range(ranges.shape[3])]:
        case True, [start]:
            return rows < start
        case True, [start, end]:
            return (rows < start) | (rows >= end)
        case False, [start, upper_end]:
            return (rows < start) & (rows >= upper_end)
        case False, [start, end, upper_start, upper_end]:
            return ((rows < start) | (rows >= end)) & ((rows < upper_start) | (rows >= upper_end))
    wanted = "1 or 2" if causal else "2 or 4"
    raise ValueError(f"with {causal=}, the last size of startend_row_indices must be {wanted}, not {ranges.shape[3]}")


def flashmask_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    startend_row_indices: Tensor | None = None,
    *,
    dropout: float = 0.0,
    causal: bool = False,
    window_size: int | tuple[int, int] | None = None,
    return_softmax_lse: bool = False,
    return_seed_offset: bool = False,
    fixed_seed_offset: Tensor | None = None,
    rng_name: str = "",
    training: bool = True,
    name: str | None = None,
    softmax_scale: float | None = None,
    block_mask: Tensor | None = None,
) -> Tensor:
    """Attention in which each key hides from ranges of queries (Wang et al., 2024), or sees a sliding window.

    `startend_row_indices` is `[batch, heads, keys, n]`. With `causal`, it holds where a range starts and perhaps
    where it ends. Otherwise it holds the start of the last rows and the end of the first, or two whole ranges.
    """
    _refuse("flashmask_attention", return_softmax_lse=return_softmax_lse, return_seed_offset=return_seed_offset)
    _refuse("flashmask_attention", fixed_seed_offset=fixed_seed_offset, rng_name=rng_name, block_mask=block_mask)
    expect_rank(query, 4, "the query")
    if window_size is not None and startend_row_indices is not None:
        raise ValueError("flashmask_attention takes window_size or startend_row_indices, not both")
    rows = P.iota(size=query.shape[1])[:, None]
    lag = rows + (key.shape[1] - query.shape[1]) - P.iota(size=key.shape[1])
    mask = lag >= 0 if causal else P.scalar(True, dtypes.bool_)
    if window_size is not None:
        before, after = (window_size, window_size) if isinstance(window_size, int) else window_size
        mask = mask & (lag <= before) & (lag >= -after)
    if startend_row_indices is not None:
        by_head = _unmasked_rows(rows, startend_row_indices, bool(causal))
        if not sizes_equal(by_head.shape[1], 1):
            by_head = repeat_interleave(by_head, query.shape[2] // by_head.shape[1], 1)
        mask = mask & by_head
    return scaled_dot_product_attention(query, key, value, mask, dropout, training=training, scale=softmax_scale)
