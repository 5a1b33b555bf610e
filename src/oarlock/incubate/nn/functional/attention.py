"""Attention for batched generation, where each sequence has a length of its own."""

from __future__ import annotations

import math

from oarlock.core import primitives as P
from oarlock.core.conversion import astype
from oarlock.core.mutation import store
from oarlock.core.tensor import Tensor
from oarlock.incubate.nn.functional.products import plus, quantized_output
from oarlock.nn import functional as F
from oarlock.nn.functional.arguments import expect_rank
from oarlock.nn.functional.shorthands import kept
from oarlock.tensor.manipulation import stack


def refuse(function: str, **given: bool) -> None:
    """Raise if any of these arguments, which are not supported, was given."""
    if names := [name for name, is_given in given.items() if is_given]:
        raise NotImplementedError(f"{function} does not support {', '.join(names)}")


def _attend(q: Tensor, k: Tensor, v: Tensor, visible: Tensor, mask: Tensor | None, scale: float | None) -> Tensor:
    """Attention over `[batch, heads, length, size]`, of the keys that are `visible`."""
    bias = kept(visible, P.scalar(0, q.dtype) if mask is None else mask, -math.inf)
    q, k, v = (P.move_axis(x, 1, 2) for x in (q, k, v))
    return P.move_axis(F.scaled_dot_product_attention(q, k, v, bias, scale=scale), 1, 2)


def variable_length_memory_efficient_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    seq_lens: Tensor,
    kv_seq_lens: Tensor,
    mask: Tensor | None = None,
    scale: float | None = None,
    causal: bool = False,
    pre_cache_length: int = 0,
) -> Tensor:
    """Attention over `[batch, heads, length, size]` within each sequence's lengths. Padding gives zeros."""
    expect_rank(query, 4, "query")
    refuse("causal variable-length attention", pre_cache_length=causal and pre_cache_length != 0)
    shape = (1, 1, query.shape[2], key.shape[2])
    rows, columns = P.positions(shape, 2), P.positions(shape, 3)
    query_ends, key_ends = (astype(lengths, rows.dtype).reshape([-1, 1, 1, 1]) for lengths in (seq_lens, kv_seq_lens))
    visible = (rows < query_ends) & (columns < key_ends + pre_cache_length)
    if causal:
        visible = visible & (columns <= rows)
    if mask is not None:
        mask = mask[:, :, : shape[2], : shape[3]]
    return _attend(query, key, value, visible, mask, scale)


def masked_multihead_attention(
    x: Tensor,
    cache_kv: Tensor | None = None,
    bias: Tensor | None = None,
    src_mask: Tensor | None = None,
    cum_offsets: Tensor | None = None,
    sequence_lengths: Tensor | None = None,
    rotary_tensor: Tensor | None = None,
    beam_cache_offset: Tensor | None = None,
    qkv_out_scale: Tensor | None = None,
    out_shift: Tensor | None = None,
    out_smooth: Tensor | None = None,
    seq_len: int = 1,
    rotary_emb_dims: int = 0,
    use_neox_rotary_style: bool = False,
    compute_dtype: str = "default",
    out_scale: float = -1,
    quant_round_type: int = 1,
    quant_max_bound: float = 127.0,
    quant_min_bound: float = -127.0,
) -> tuple[Tensor, Tensor]:
    """One step of decoding: `x` is `[batch, 3 * heads * size]`, the new token's query, key and value.

    The key and value are written into `cache_kv`, `[2, batch, heads, capacity, size]`, after the `sequence_lengths`
    tokens that it holds, or else at the last position of `src_mask`.
    """
    refuse(
        "masked_multihead_attention",
        cum_offsets=cum_offsets is not None,
        rotary_tensor=rotary_tensor is not None or rotary_emb_dims != 0,
        beam_cache_offset=beam_cache_offset is not None,
        qkv_out_scale=qkv_out_scale is not None,
        out_shift=out_shift is not None,
        out_smooth=out_smooth is not None,
    )
    if cache_kv is None:
        raise ValueError("masked_multihead_attention needs cache_kv")
    expect_rank(cache_kv, 5, "cache_kv")
    _, batch, heads, capacity, size = cache_kv.shape
    if sequence_lengths is not None:
        step = sequence_lengths.reshape([batch, 1, 1, 1])
    elif src_mask is not None:
        step = P.size_value(size=src_mask.ir_type.shape[-1] - 1)
    else:
        raise ValueError("masked_multihead_attention needs sequence_lengths or src_mask to find the current step")
    step = P.checked_index(step, cache_kv.ir_type.shape[3], wrap_negative=False)
    q, k, v = plus(x.reshape([batch, 3, heads, size]), bias).unsqueeze(3).unbind(1)
    slots = P.positions((1, 1, capacity, 1), 2)
    updated = P.where(slots == step, astype(stack([k, v]), cache_kv.dtype), cache_kv)
    store(cache_kv, updated)
    if src_mask is not None:
        src_mask = P.pad(src_mask, [(0, 0), (0, 0), (0, 0), (0, capacity)])[..., :capacity]
    out = _attend(q, updated[0], updated[1], P.swap_last(slots) <= step, src_mask, None).reshape([batch, heads * size])
    return quantized_output(out, out_scale, quant_round_type, quant_max_bound, quant_min_bound), cache_kv


def blha_get_max_len(seq_lens_encoder: Tensor, seq_lens_decoder: Tensor, batch_size: Tensor) -> tuple[Tensor, Tensor]:
    """The longest of each kind of length, among as many sequences as `batch_size` has rows."""
    count = batch_size.shape[0]
    return seq_lens_encoder[:count].max().reshape([1]), seq_lens_decoder[:count].max().reshape([1])
