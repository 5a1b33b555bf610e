"""Attention."""

from __future__ import annotations

import math
from typing import Any

from oarlock.amp.policy import autocast
from oarlock.core import primitives as P
from oarlock.core.conversion import astype
from oarlock.core.shapes import expect_equal, sizes_equal
from oarlock.core.tensor import Tensor
from oarlock.ir import dtypes
from oarlock.nn.functional.activation import softmax
from oarlock.nn.functional.dropouts import dropout
from oarlock.nn.functional.shorthands import kept

__all__ = ["scaled_dot_product_attention"]


def _shared_heads(x: Tensor, heads: Any) -> Tensor:
    """Repeat each head of `[batch, own, length, size]` for its group of query heads."""
    batch, own, length, size = x.shape
    if sizes_equal(own, heads):
        return x
    expect_equal(heads % own, 0, f"the query's heads cannot share {x._type.shape[1]} key and value heads")
    grouped = P.broadcast(x[:, :, None], shape=(batch, own, heads // own, length, size))
    return P.reshape(grouped, shape=(batch, heads, length, size))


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
    operands = autocast("scaled_dot_product_attention", query, key, value)
    q, k, v = (P.move_axis(x if x.ndim == 4 else x[None], 1, 2) for x in operands)
    if not enable_gqa:
        expect_equal(q.shape[1], k.shape[1], "query and key need the same number of heads unless enable_gqa is set")
    k, v = _shared_heads(k, q.shape[1]), _shared_heads(v, q.shape[1])
    scores = (q * (1 / P.sqrt(P.scalar(q.shape[3], q.dtype)) if scale is None else scale)) @ P.swap_last(k)
    if is_causal:
        scores = kept(P.positions(scores._type.shape, 3) <= P.positions(scores._type.shape, 2), scores, -math.inf)
    if attn_mask is None:
        weights = softmax(scores)
    else:
        is_switch = attn_mask.dtype is dtypes.bool_
        scores = kept(attn_mask, scores, -math.inf) if is_switch else scores + astype(attn_mask, scores.dtype)
        sees_any = P.reduce_max(scores != -math.inf, axes=(3,))
        weights = kept(sees_any, softmax(kept(sees_any, scores)))
    out = P.move_axis(astype(dropout(weights, dropout_p, training=training), v.dtype) @ v, 1, 2)
    return out if query.ndim == 4 else out[0]
