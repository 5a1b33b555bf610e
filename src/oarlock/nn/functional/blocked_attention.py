"""Attention on long sequences, a block of queries at a time, so that its memory is linear in the length.

Forward keeps only the logarithm of each softmax's denominator, from which backward computes the weights again. Under a
causal mask, a block skips the keys that come after it. All tensors are `[batch, heads, length, size]`.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from oarlock.core import primitives as P
from oarlock.core.composite import composite
from oarlock.core.score_matrices import row_blocks
from oarlock.core.tensor import Tensor
from oarlock.ir import Dim, dtypes
from oarlock.nn.functional.shorthands import kept

_PAYS_FROM, _PAYS_IF_CAUSAL_FROM = 1024, 384
"""In queries. Below that the scores fit in a cache, and computing them twice costs more than it saves."""


class _QueryBlock(NamedTuple):
    start: int
    rows: int
    keys: int
    """How many of the first keys its queries may see."""


def pays_in_blocks(queries: Dim, keys: Dim, *, causal: bool) -> bool:
    if not (isinstance(queries, int) and isinstance(keys, int)):
        return False
    return min(queries, keys) >= (_PAYS_IF_CAUSAL_FROM if causal else _PAYS_FROM)


def _blocks(q: Tensor, k: Tensor, causal: bool) -> Iterator[_QueryBlock]:
    keys = k.shape[2]
    for rows in row_blocks(q.shape[2]):
        yield _QueryBlock(rows.start, len(rows), min(rows.stop, keys) if causal else keys)


def _queries_of(x: Tensor, block: _QueryBlock) -> Tensor:
    return P.narrow(x, 2, block.start, block.rows)


def _keys_of(x: Tensor, block: _QueryBlock) -> Tensor:
    return P.narrow(x, 2, 0, block.keys)


def _scores(q: Tensor, k: Tensor, mask: Tensor | None, block: _QueryBlock, causal: bool) -> Tensor:
    scores = P.matmul(_queries_of(q, block), P.swap_last(_keys_of(k, block)))
    if mask is not None:
        mask = mask if mask.shape[2] == 1 else _queries_of(mask, block)
        mask = mask if mask.shape[3] == 1 else P.narrow(mask, 3, 0, block.keys)
        scores = kept(mask, scores, -math.inf) if mask.dtype is dtypes.bool_ else scores + mask
    if causal:
        # As narrow as the scores, so that a vector of each has as many lanes.
        own = P.cast(P.iota(size=q.shape[2]), dtype=dtypes.int32)
        seen = P.cast(P.iota(size=k.shape[2]), dtype=dtypes.int32)
        own = P.reshape(P.narrow(own, 0, block.start, block.rows), shape=(block.rows, 1))
        scores = kept(P.narrow(seen, 0, 0, block.keys) <= own, scores, -math.inf)
    return scores


def _added_to_first_keys(total: Tensor, part: Tensor, block: _QueryBlock) -> Tensor:
    return P.update_slice(total, _keys_of(total, block) + part, starts=(0,) * 4, steps=(1,) * 4)


def _gradients(
    grad: tuple[Tensor, Tensor],
    out: tuple[Tensor, Tensor],
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    causal: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    (of_mixed, of_logarithms), (mixed, logarithms) = grad, out
    centre = P.reduce_sum(of_mixed * mixed, axes=(3,)) - of_logarithms
    again = P.opaque(q)  # or the compiler would merge these scores with forward's, and keep them all
    of_q, of_k, of_v = [], P.zeros_of(k.ir_type), P.zeros_of(v.ir_type)
    for block in _blocks(q, k, causal):
        weights = P.exp(_scores(again, k, mask, block, causal) - _queries_of(logarithms, block))
        incoming = _queries_of(of_mixed, block)
        of_weights = P.matmul(incoming, P.swap_last(_keys_of(v, block)))
        of_scores = weights * (of_weights - _queries_of(centre, block))
        of_q.append(P.matmul(of_scores, _keys_of(k, block)))
        of_k = _added_to_first_keys(of_k, P.matmul(P.swap_last(of_scores), _queries_of(q, block)), block)
        of_v = _added_to_first_keys(of_v, P.matmul(P.swap_last(weights), incoming), block)
    return P.concatenate(*of_q, axis=2), of_k, of_v


@composite({"q k v": _gradients}, result_count=2)
def attention_in_blocks(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None, *, causal: bool
) -> tuple[Tensor, Tensor]:
    """The weighted values, and the logarithms of the denominators. The queries are scaled already."""
    mixed, logarithms = [], []
    for block in _blocks(q, k, causal):
        scores = _scores(q, k, mask, block, causal)
        highest = P.detach(P.reduce_max(scores, axes=(3,)))
        highest = kept(highest != -math.inf, highest)  # a query that may see nothing gives zeros
        powers = P.exp(scores - highest)
        total = P.reduce_sum(powers, axes=(3,))
        total = kept(total != 0, total, 1)
        mixed.append(P.matmul(powers, _keys_of(v, block)) / total)
        logarithms.append(highest + P.log(total))
    return P.concatenate(*mixed, axis=2), P.concatenate(*logarithms, axis=2)
