"""A stack of Transformer layers for generation, with a cache of fixed capacity."""

from __future__ import annotations

from collections.abc import Sequence

from oarlock.core import primitives as P
from oarlock.core.mutation import store
from oarlock.core.shapes import as_size, expect_at_least
from oarlock.core.tensor import Tensor
from oarlock.incubate.nn.functional.attention import refuse
from oarlock.incubate.nn.functional.norms import normalized_last
from oarlock.incubate.nn.functional.products import activated, fused_linear, plus
from oarlock.nn import functional as F
from oarlock.nn.functional.arguments import expect_rank
from oarlock.tensor.manipulation import stack

PerLayer = Sequence[Tensor]


def _normalized(x: Tensor, scale: Tensor, bias: Tensor | None, epsilon: float, kind: str) -> Tensor:
    if kind == "layernorm":
        return normalized_last(x, scale, bias, epsilon)
    if kind == "rmsnorm":
        return plus(F.rms_norm(x, x.shape[-1:], scale, epsilon), bias)
    raise ValueError(f"norm_type must be layernorm or rmsnorm, not {kind!r}")


def _heads(x: Tensor, weight: Tensor, bias: Tensor | None, features_last: bool, shared: int) -> list[Tensor]:
    """The query, key and value, each `[batch, length, heads, size]`. The last two have `shared` heads if positive."""
    if not features_last:
        weight = P.move_axis(weight, 0, weight.ndim - 1)
    weight = weight.flatten(0, -3)
    joint = fused_linear(x, weight.flatten(0, 1), None if bias is None else bias.flatten(), transpose_weight=True)
    total, size, _ = weight.shape
    own = shared if shared > 0 else total // 3
    return list(joint.reshape([*x.shape[:2], total, size]).split([total - 2 * own, own, own], 2))


def _cached(cache: Tensor, key: Tensor, value: Tensor, start: int) -> list[Tensor]:
    """Write the new keys and values from `start` on, and return all up to their end."""
    length = key.shape[1]
    expect_at_least(cache.shape[3], start + length, f"a cache of shape {cache.shape} is full")
    new = P.move_axis(stack([key, value]), 2, 3)
    updated = P.scatter(cache, P.iota(size=length) + start, new, axis=3, accumulate=False)
    store(cache, updated)
    return list(P.move_axis(P.narrow(updated, 3, 0, start + length), 3, 2).unbind(0))


def _of_layer(tensors: PerLayer | None, layer: int) -> Tensor | None:
    return None if tensors is None else tensors[layer]


def fused_multi_transformer(
    x: Tensor,
    ln_scales: PerLayer,
    ln_biases: PerLayer | None,
    qkv_weights: PerLayer,
    qkv_biases: PerLayer | None,
    linear_weights: PerLayer,
    linear_biases: PerLayer | None,
    ffn_ln_scales: PerLayer,
    ffn_ln_biases: PerLayer | None,
    ffn1_weights: PerLayer,
    ffn1_biases: PerLayer | None,
    ffn2_weights: PerLayer,
    ffn2_biases: PerLayer | None,
    pre_layer_norm: bool = True,
    epsilon: float = 1e-5,
    residual_alpha: float = 1.0,
    cache_kvs: PerLayer | None = None,
    beam_offset: Tensor | None = None,
    pre_caches: PerLayer | None = None,
    seq_lens: Tensor | None = None,
    rotary_embs: Tensor | None = None,
    time_step: Tensor | None = None,
    attn_mask: Tensor | None = None,
    dropout_rate: float = 0.0,
    rotary_emb_dims: int = 0,
    activation: str = "gelu",
    training: bool = False,
    mode: str = "upscale_in_train",
    trans_qkvw: bool = True,
    ring_id: int = -1,
    norm_type: str = "layernorm",
    use_neox_rotary_style: bool = False,
    gqa_group_size: int = -1,
    name: str | None = None,
) -> Tensor | tuple[Tensor, PerLayer]:
    """Each of `cache_kvs`, `[2, batch, heads, capacity, size]`, is written from `time_step` on and returned too."""
    unsupported = dict(beam_offset=beam_offset, pre_caches=pre_caches, seq_lens=seq_lens, rotary_embs=rotary_embs)
    refuse("fused_multi_transformer", ring_id=ring_id != -1, **{k: v is not None for k, v in unsupported.items()})
    expect_rank(x, 3, "x")

    def attention(x: Tensor, layer: int) -> Tensor:
        q, k, v = _heads(x, qkv_weights[layer], _of_layer(qkv_biases, layer), trans_qkvw, gqa_group_size)
        if cache_kvs is not None:
            k, v = _cached(cache_kvs[layer], k, v, 0 if time_step is None else as_size(time_step))
        mask = None if attn_mask is None else attn_mask[..., : k.shape[1]]
        attended = F.scaled_dot_product_attention(q, k, v, mask).flatten(2)
        return F.linear(attended, linear_weights[layer], _of_layer(linear_biases, layer))

    def feedforward(x: Tensor, layer: int) -> Tensor:
        hidden = activated(F.linear(x, ffn1_weights[layer], _of_layer(ffn1_biases, layer)), activation)
        return F.linear(hidden, ffn2_weights[layer], _of_layer(ffn2_biases, layer))

    for layer in range(len(qkv_weights)):
        for half, scales, biases in [(attention, ln_scales, ln_biases), (feedforward, ffn_ln_scales, ffn_ln_biases)]:
            norm = scales[layer], _of_layer(biases, layer), epsilon, norm_type
            change = half(_normalized(x, *norm) if pre_layer_norm else x, layer)
            x = x * residual_alpha + F.dropout(change, dropout_rate, training=training, mode=mode)
            if not pre_layer_norm:
                x = _normalized(x, *norm)
    return x if cache_kvs is None else (x, cache_kvs)
