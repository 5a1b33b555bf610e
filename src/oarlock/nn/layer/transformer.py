"""Multi-head attention and the Transformer (Vaswani et al., 2017)."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from oarlock.amp.policy import autocast
from oarlock.core import primitives as P
from oarlock.core.argument_types import IntLike
from oarlock.core.conversion import as_tensor, astype
from oarlock.core.notices import call_user
from oarlock.core.settings import settings
from oarlock.core.shapes import as_size
from oarlock.core.tensor import Array, Tensor
from oarlock.framework.param_attr import ParamAttrLike
from oarlock.ir import DTypeLike, as_dtype
from oarlock.nn.functional import activation as activations
from oarlock.nn.functional.arguments import expect_rank
from oarlock.nn.functional.dropouts import dropout
from oarlock.nn.functional.shorthands import kept
from oarlock.nn.layer.common import Dropout, Linear
from oarlock.nn.layer.container import LayerList
from oarlock.nn.layer.layers import Layer
from oarlock.nn.layer.norm import LayerNorm

__all__ = [
    "MultiHeadAttention",
    "Transformer",
    "TransformerDecoder",
    "TransformerDecoderLayer",
    "TransformerEncoder",
    "TransformerEncoderLayer",
]

PartAttrs: TypeAlias = ParamAttrLike | Sequence[ParamAttrLike]
"""One attribute for all the parts of a layer, or one for each."""


def additive_mask(attn_mask: Tensor | Array | None, dtype: DTypeLike) -> Tensor | None:
    """What to add to the scores. A float mask is that already, and any other says which scores to keep."""
    if attn_mask is None:
        return None
    mask, dtype = as_tensor(attn_mask), as_dtype(dtype)
    if mask.dtype.is_inexact:
        return astype(mask, dtype)
    return kept(mask != 0, P.scalar(0, dtype), -1e4 if dtype.is_half else -1e9)


def attrs_of_parts(given: PartAttrs, count: int) -> list[ParamAttrLike]:
    """A parameter attribute for each part of a layer."""
    if not isinstance(given, list | tuple):
        return [_renamed(given, part) for part in range(count)]
    if len(given) != count:
        raise ValueError(f"expected one parameter attribute or a list of {count}, but got {len(given)}")
    return list(given)


def _renamed(attr: Any, part: int) -> Any:
    if isinstance(attr, str):
        return f"{attr}_{part}"
    if getattr(attr, "name", None):
        attr = copy.copy(attr)
        attr.name = f"{attr.name}_{part}"
    return attr


class MultiHeadAttention(Layer):
    """Attention with learned projections, over `[batch, length, features]`."""

    class Cache(NamedTuple):
        """The keys and values so far, which each call extends."""

        k: Tensor
        v: Tensor

    class StaticCache(NamedTuple):
        """Keys and values that are used as they are."""

        k: Tensor
        v: Tensor

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        kdim: int | None = None,
        vdim: int | None = None,
        need_weights: bool = False,
        weight_attr: ParamAttrLike = None,
        bias_attr: ParamAttrLike = None,
    ) -> None:
        super().__init__()
        if min(embed_dim, num_heads) <= 0 or embed_dim % num_heads:
            raise ValueError(f"embed_dim, {embed_dim}, must be a positive multiple of num_heads, {num_heads}")
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim, self.vdim = kdim or embed_dim, vdim or embed_dim
        self.dropout, self.need_weights = dropout, need_weights
        self.q_proj = Linear(embed_dim, embed_dim, weight_attr, bias_attr)
        self.k_proj = Linear(self.kdim, embed_dim, weight_attr, bias_attr)
        self.v_proj = Linear(self.vdim, embed_dim, weight_attr, bias_attr)
        self.out_proj = Linear(embed_dim, embed_dim, weight_attr, bias_attr)

    def _by_head(self, x: Tensor) -> Tensor:
        expect_rank(x, 3, "an input of attention")
        return P.move_axis(P.reshape(x, shape=(*x.shape[:2], self.num_heads, self.head_dim)), 1, 2)

    def compute_kv(self, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """The projected keys and values, as `[batch, heads, length, size]`."""
        return self._by_head(self.k_proj(key)), self._by_head(self.v_proj(value))

    def gen_cache(self, key: Tensor, value: Tensor | None = None, type: Any = Cache) -> Any:
        """A `StaticCache` of projections, a `Cache` of the given heads, or without `value` an empty `Cache`."""
        if type is self.StaticCache:
            return self.StaticCache(*self.compute_kv(key, key if value is None else value))
        if value is None:
            key, value = (P.filled((key.shape[0], self.num_heads, 0, self.head_dim), 0, key.dtype) for _ in "kv")
        return self.Cache(key, value)

    def _prepare_qkv(
        self, query: Tensor, key: Tensor, value: Tensor, cache: tuple[Tensor, Tensor] | None = None
    ) -> tuple[Any, ...]:
        """The heads of the queries, keys and values, and after them the new cache if one was given."""
        queries = self._by_head(self.q_proj(query))
        keys, values = cache if isinstance(cache, self.StaticCache) else self.compute_kv(key, value)
        if isinstance(cache, self.Cache):
            keys = P.concatenate(astype(cache.k, keys.dtype), keys, axis=2)
            values = P.concatenate(astype(cache.v, values.dtype), values, axis=2)
            cache = self.Cache(keys, values)
        return (queries, keys, values) if cache is None else (queries, keys, values, cache)

    def forward(
        self,
        query: Tensor,
        key: Tensor | None = None,
        value: Tensor | None = None,
        attn_mask: Tensor | Array | None = None,
        cache: Any = None,
    ) -> Any:
        key, value = query if key is None else key, query if value is None else value
        queries, keys, values, *extended = call_user(self._prepare_qkv, query, key, value, cache)
        scores = (queries * self.head_dim**-0.5) @ P.swap_last(keys)
        (scores,) = autocast("softmax", scores)  # before the mask is added, which may not fit in half precision
        mask = additive_mask(attn_mask, scores.dtype)
        weights = activations.softmax(scores if mask is None else scores + mask)
        if self.dropout:
            weights = dropout(weights, self.dropout, training=self.training)
        mixed = P.move_axis(weights @ values, 1, 2)
        out = self.out_proj(P.reshape(mixed, shape=(*mixed.shape[:2], self.embed_dim)))
        extras = [weights, *extended] if self.need_weights else extended
        return (out, *extras) if extras else out


class _TransformerLayer(Layer):
    """Attention, then a feed-forward network, each with a norm and a residual connection."""

    _attentions: tuple[str, ...]

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int,
        dropout: float = 0.1,
        activation: str = "relu",
        attn_dropout: float | None = None,
        act_dropout: float | None = None,
        normalize_before: bool = False,
        weight_attr: PartAttrs | None = None,
        bias_attr: PartAttrs | None = None,
        layer_norm_eps: float = 1e-05,
    ) -> None:
        config = {key: item for key, item in locals().items() if key not in ("self", "__class__")}
        super().__init__()
        if dim_feedforward <= 0:
            raise ValueError(f"dim_feedforward must be positive, not {dim_feedforward}")
        if activation not in activations.__all__:
            raise ValueError(f"there is no activation named {activation!r}")
        self._config, self.normalize_before = config, normalize_before
        parts = len(self._attentions) + 1
        weights, biases = attrs_of_parts(weight_attr, parts), attrs_of_parts(bias_attr, parts)
        attn_dropout = dropout if attn_dropout is None else attn_dropout
        for role, weight, bias in zip(self._attentions, weights, biases):
            setattr(self, role, MultiHeadAttention(d_model, nhead, attn_dropout, weight_attr=weight, bias_attr=bias))
        self.linear1 = Linear(d_model, dim_feedforward, weights[-1], biases[-1])
        self.dropout = Dropout(dropout if act_dropout is None else act_dropout)
        self.linear2 = Linear(dim_feedforward, d_model, weights[-1], biases[-1])
        for part in range(1, parts + 1):
            setattr(self, f"norm{part}", LayerNorm(d_model, layer_norm_eps))
        for part in range(1, parts + 1):
            setattr(self, f"dropout{part}", Dropout(dropout))
        self.activation = getattr(activations, activation)

    def _enter(self, x: Tensor, norm: Callable[[Tensor], Tensor]) -> Tensor:
        return norm(x) if self.normalize_before else x

    def _leave(self, x: Tensor, norm: Callable[[Tensor], Tensor]) -> Tensor:
        return x if self.normalize_before else norm(x)

    def _attend(
        self,
        x: Tensor,
        attention: Layer,
        norm: Layer,
        drop: Layer,
        memory: Tensor | None,
        mask: Tensor | Array | None,
        cache: tuple[Tensor, Tensor] | None,
    ) -> Any:
        query = self._enter(x, norm)
        memory = query if memory is None else memory
        found = attention(query, memory, memory, mask, cache)
        found, cache = (found, None) if cache is None else found
        return self._leave(x + drop(found), norm), cache

    def _feed_forward(self, x: Tensor, norm: Layer, drop: Layer) -> Tensor:
        hidden = self.dropout(call_user(self.activation, self.linear1(self._enter(x, norm))))
        return self._leave(x + drop(self.linear2(hidden)), norm)


class TransformerEncoderLayer(_TransformerLayer):
    """Self-attention and a feed-forward network."""

    _attentions = ("self_attn",)

    def forward(self, src: Tensor, src_mask: Tensor | Array | None = None, cache: Any = None) -> Any:
        src, cache = self._attend(src, self.self_attn, self.norm1, self.dropout1, None, src_mask, cache)
        src = self._feed_forward(src, self.norm2, self.dropout2)
        return src if cache is None else (src, cache)

    def gen_cache(self, src: Tensor) -> Any:
        """An empty cache, for encoding step by step."""
        return self.self_attn.gen_cache(src)


class TransformerDecoderLayer(_TransformerLayer):
    """Self-attention, attention to the encoder's output, and a feed-forward network."""

    _attentions = ("self_attn", "cross_attn")

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | Array | None = None,
        memory_mask: Tensor | Array | None = None,
        cache: Any = None,
    ) -> Any:
        growing, fixed = cache or (None, None)
        tgt, growing = self._attend(tgt, self.self_attn, self.norm1, self.dropout1, None, tgt_mask, growing)
        tgt, fixed = self._attend(tgt, self.cross_attn, self.norm2, self.dropout2, memory, memory_mask, fixed)
        tgt = self._feed_forward(tgt, self.norm3, self.dropout3)
        return tgt if cache is None else (tgt, (growing, fixed))

    def gen_cache(self, memory: Tensor) -> Any:
        """An empty cache for self-attention, and the projections of `memory`."""
        return self.self_attn.gen_cache(memory), self.cross_attn.gen_cache(memory, memory, self.cross_attn.StaticCache)


class _Stack(Layer):
    """One block, followed by more of its kind with weights of their own."""

    def __init__(self, block: Layer, num_layers: int, norm: Layer | None) -> None:
        super().__init__()
        self.layers = LayerList([type(block)(**block._config) if depth else block for depth in range(num_layers)])
        self.num_layers, self.norm = num_layers, norm

    def _through(self, x: Tensor, cache: Any, *others: Tensor | Array | None, **masks: Tensor | Array | None) -> Any:
        caches = []
        for depth, block in enumerate(self.layers):
            if cache is None:
                x = block(x, *others, **masks)
            else:
                x, updated = block(x, *others, **masks, cache=cache[depth])
                caches.append(updated)
        x = x if self.norm is None else self.norm(x)
        return x if cache is None else (x, caches)


class TransformerEncoder(_Stack):
    """A stack of encoder layers, and optionally a final norm."""

    def __init__(self, encoder_layer: Layer, num_layers: int, norm: Layer | None = None) -> None:
        super().__init__(encoder_layer, num_layers, norm)

    def forward(self, src: Tensor, src_mask: Tensor | Array | None = None, cache: Any = None) -> Any:
        return self._through(src, cache, src_mask=src_mask)

    def gen_cache(self, src: Tensor) -> list[Any]:
        """Each layer's cache."""
        return [block.gen_cache(src) for block in self.layers]


class TransformerDecoder(_Stack):
    """A stack of decoder layers, and optionally a final norm."""

    def __init__(self, decoder_layer: Layer, num_layers: int, norm: Layer | None = None) -> None:
        super().__init__(decoder_layer, num_layers, norm)

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | Array | None = None,
        memory_mask: Tensor | Array | None = None,
        cache: Any = None,
    ) -> Any:
        return self._through(tgt, cache, memory, tgt_mask=tgt_mask, memory_mask=memory_mask)

    def gen_cache(self, memory: Tensor, do_zip: bool = False) -> list[Any]:
        """Each layer's pair of caches, or with `do_zip` a pair of tuples."""
        caches = [block.gen_cache(memory) for block in self.layers]
        return list(zip(*caches)) if do_zip else caches


def _encoder_and_decoder_attrs(given: PartAttrs) -> tuple[PartAttrs, PartAttrs]:
    """From attributes for all parts, for attention and feed-forward, or for self-, cross- and feed-forward."""
    if not isinstance(given, list | tuple):
        return given, given
    if not 1 <= len(given) <= 3:
        raise ValueError(f"expected a list of 1, 2 or 3 parameter attributes, but got {len(given)}")
    return [given[0], given[-1]], [given[0], given[1 if len(given) == 3 else 0], given[-1]]


class Transformer(Layer):
    """An encoder and a decoder."""

    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str = "relu",
        attn_dropout: float | None = None,
        act_dropout: float | None = None,
        normalize_before: bool = False,
        weight_attr: PartAttrs | None = None,
        bias_attr: PartAttrs | None = None,
        custom_encoder: Layer | None = None,
        custom_decoder: Layer | None = None,
    ) -> None:
        super().__init__()
        self.d_model, self.nhead = d_model, nhead
        weights, biases = _encoder_and_decoder_attrs(weight_attr), _encoder_and_decoder_attrs(bias_attr)
        shared = d_model, nhead, dim_feedforward, dropout, activation, attn_dropout, act_dropout, normalize_before
        if custom_encoder is None:
            encoder_layer = TransformerEncoderLayer(*shared, weights[0], biases[0])
            custom_encoder = TransformerEncoder(encoder_layer, num_encoder_layers, LayerNorm(d_model))
        if custom_decoder is None:
            decoder_layer = TransformerDecoderLayer(*shared, weights[1], biases[1])
            custom_decoder = TransformerDecoder(decoder_layer, num_decoder_layers, LayerNorm(d_model))
        self.encoder, self.decoder = custom_encoder, custom_decoder

    def forward(
        self,
        src: Tensor,
        tgt: Tensor,
        src_mask: Tensor | Array | None = None,
        tgt_mask: Tensor | Array | None = None,
        memory_mask: Tensor | Array | None = None,
    ) -> Tensor:
        decoded: Tensor = self.decoder(
            tgt, self.encoder(src, src_mask=src_mask), tgt_mask=tgt_mask, memory_mask=memory_mask
        )
        return decoded

    def generate_square_subsequent_mask(self, length: IntLike) -> Tensor:
        """The mask that keeps each position from seeing later ones."""
        square = (as_size(length),) * 2
        return kept(P.positions(square, 1) <= P.positions(square, 0), P.scalar(0, settings.default_dtype), -math.inf)
