"""Attention."""

from __future__ import annotations

import math
from typing import Any

from oarlock.amp.policy import autocast, without_autocast
from oarlock.core import primitives as P
from oarlock.core.composite import composite
from oarlock.core.conversion import astype, widened
from oarlock.core.shapes import expect_equal, sizes_equal
from oarlock.core.tensor import Tensor
from oarlock.ir import dtypes
from oarlock.nn.functional.activation import softmax
from oarlock.nn.functional.arguments import expect_rank, expect_shape
from oarlock.nn.functional.blocked_attention import attention_in_blocks, pays_in_blocks
from oarlock.nn.functional.dropouts import dropout
from oarlock.nn.functional.shorthands import kept
from oarlock.tensor.gathering import put_along_axis
from oarlock.tensor.sorting import searchsorted

__all__ = ["scaled_dot_product_attention", "sparse_attention"]

_FUSED_FROM = 1 << 11


def _shared_heads(x: Tensor, heads: int) -> Tensor:
    """Repeat each head of `[batch, own, length, size]` for its group of query heads."""
    batch, own, length, size = x.shape
    if sizes_equal(own, heads):
        return x
    expect_equal(heads % own, 0, f"the query's heads cannot share {x.ir_type.shape[1]} key and value heads")
    grouped = P.broadcast(x[:, :, None], shape=(batch, own, heads // own, length, size))
    return P.reshape(grouped, shape=(batch, heads, length, size))


def _heads_first(x: Tensor) -> Tensor:
    return P.move_axis(x if x.ndim == 4 else x[None], 1, 2)


def _for_each_head(x: Tensor, query: Tensor) -> Tensor:
    return _shared_heads(_heads_first(x), query.shape[-2])


def _scaled(query: Tensor, scale: float | None) -> Tensor:
    return _heads_first(query) * (1 / P.sqrt(P.scalar(query.shape[-1], query.dtype)) if scale is None else scale)


def _like_query(x: Tensor, query: Tensor) -> Tensor:
    x = P.move_axis(x, 1, 2)
    return x if query.ndim == 4 else x[0]


def _biased(scores: Tensor, mask: Tensor) -> Tensor:
    scores = scores if mask.dtype is scores.dtype else widened(scores)  # a wider mask may not fit in half precision
    return scores + astype(mask, scores.dtype)


def attention_scores(query: Tensor, key: Tensor, mask: Tensor | None, scale: float | None) -> Tensor:
    """What the softmax is taken of, as `[batch, heads, queries, keys]`."""
    scores = _scaled(query, scale) @ P.swap_last(_for_each_head(key, query))
    if mask is None:
        return scores
    return kept(mask, scores, -math.inf) if mask.dtype is dtypes.bool_ else _biased(scores, mask)


def _weights(query: Tensor, key: Tensor, mask: Tensor | None, *, causal: bool, scale: float | None) -> Tensor:
    scores = attention_scores(query, key, mask, scale)
    if causal:
        scores = kept(P.positions(scores.ir_type.shape, 3) <= P.positions(scores.ir_type.shape, 2), scores, -math.inf)
    if mask is None:
        return softmax(scores)
    sees_any = P.reduce_max(scores != -math.inf, axes=(3,))
    return kept(sees_any, softmax(kept(sees_any, scores)))


def _mixed(weights: Tensor, value: Tensor, query: Tensor) -> Tensor:
    """The weighted values, in the layout of the query."""
    return _like_query(astype(weights, value.dtype) @ _for_each_head(value, query), query)


def _suits_blocks(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, *, causal: bool) -> bool:
    """Whether blocks pay, and nothing has to be converted, broadcast or reported that only the plain way would."""
    queries, keys = query.ir_type.shape[-3], key.ir_type.shape[-3]
    if not pays_in_blocks(queries, keys, causal=causal) or query.dtype.is_half:
        return False
    if mask is not None:
        full = (*query.ir_type.shape[:-3], query.ir_type.shape[-2], queries, keys)
        fits = mask.ndim <= len(full) and all(a in (1, b) for a, b in zip(mask.ir_type.shape[::-1], full[::-1]))
        if not fits or mask.grad_edge is not None or mask.dtype not in (dtypes.bool_, query.dtype):
            return False
    has_one_batch = query.ir_type.shape[:-3] == key.ir_type.shape[:-3]
    return (
        has_one_batch and key.ir_type.shape[:-1] == value.ir_type.shape[:-1] and query.dtype is key.dtype is value.dtype
    )


def _has_many_keys(query: Tensor, key: Tensor, *others: Tensor, **attrs: object) -> bool:
    """It is so many operations that one native call is quicker from a small size on."""
    return bool(key.raw_value.size >= _FUSED_FROM)


@composite(fuses=_has_many_keys)
@without_autocast
def _attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None, *, causal: bool, scale: float | None
) -> Tensor:
    if not _suits_blocks(query, key, value, mask, causal=causal):
        return _mixed(_weights(query, key, mask, causal=causal, scale=scale), value, query)
    if mask is not None:
        mask = P.reshape(mask, shape=(*[1] * (4 - mask.ndim), *mask.shape))
    q, k, v = _scaled(query, scale), _for_each_head(key, query), _for_each_head(value, query)
    return _like_query(attention_in_blocks(q, k, v, mask, causal=causal)[0], query)


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    training: bool = True,
    backend: str | None = None,
    scale: float | None = None,
    enable_gqa: bool = True,
    name: str | None = None,
) -> Tensor:
    """Attention over `[batch, length, heads, size]`, whose batch axis is optional.

    A bool mask says which keys a query may see, and any other is added to the scores. A query that may see
    nothing gives zeros.
    """
    if backend is not None:
        raise NotImplementedError(f"attention has no backend {backend!r}")
    if query.ndim not in (3, 4) or not query.ndim == key.ndim == value.ndim:
        raise ValueError("query, key and value must all be [batch, length, heads, size], or all lack the batch")
    query, key, value = autocast("scaled_dot_product_attention", query, key, value)
    if not enable_gqa:
        problem = "query and key need the same number of heads unless enable_gqa is set"
        expect_equal(query.shape[-2], key.shape[-2], problem)
    options: dict[str, Any] = {"causal": bool(is_causal), "scale": scale}
    if (training and dropout_p != 0) or isinstance(scale, Tensor):
        weights = dropout(_weights(query, key, attn_mask, **options), dropout_p, training=training)
        return _mixed(weights, value, query)
    return _attention(query, key, value, attn_mask, **options)


def sparse_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    sparse_csr_offset: Tensor,
    sparse_csr_columns: Tensor,
    key_padding_mask: Tensor | None = None,
    attn_mask: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """Attention over `[batch, heads, length, size]`, where each head lists the keys of each query as compressed rows.

    A zero in either mask hides a key too. It costs as much as dense attention.
    """
    expect_rank(query, 4, "the query")
    batch, heads, length, _ = query.shape
    expect_shape(sparse_csr_offset, [batch, heads, length + 1], "sparse_csr_offset")
    offsets, columns = astype(sparse_csr_offset, dtypes.int64), astype(sparse_csr_columns, dtypes.int64)
    entries = P.broadcast_to(P.iota(size=columns.shape[2]), columns.ir_type.shape)
    rows = searchsorted(offsets[..., 1:], entries, right=True)  # entries past the last row land in a spare one
    listed = P.filled((batch, heads, (length + 1) * length), 0, dtypes.int64)
    listed = put_along_axis(listed, rows * length + columns, 1, 2, broadcast=False)
    mask = P.reshape(listed, shape=(batch, heads, length + 1, length))[:, :, :-1] != 0
    if key_padding_mask is not None:
        mask = mask & (key_padding_mask[:, None, None] != 0)
    if attn_mask is not None:
        mask = mask & (attn_mask != 0)
    query, key, value = (P.move_axis(x, 1, 2) for x in (query, key, value))
    return P.move_axis(scaled_dot_product_attention(query, key, value, mask), 1, 2)
