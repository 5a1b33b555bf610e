"""The two halves of a Transformer layer, each with its normalization and its residual."""

from __future__ import annotations

from oarlock.core import primitives as P
from oarlock.core.tensor import Tensor
from oarlock.incubate.nn.functional.attention import refuse
from oarlock.incubate.nn.functional.norms import normalized_last
from oarlock.incubate.nn.functional.products import activated, plus
from oarlock.nn import functional as F
from oarlock.nn.functional.arguments import expect_rank
from oarlock.nn.layer.transformer import additive_mask
from oarlock.tensor.manipulation import concat, stack


def fused_feedforward(
    x: Tensor,
    linear1_weight: Tensor,
    linear2_weight: Tensor,
    linear1_bias: Tensor | None = None,
    linear2_bias: Tensor | None = None,
    ln1_scale: Tensor | None = None,
    ln1_bias: Tensor | None = None,
    ln2_scale: Tensor | None = None,
    ln2_bias: Tensor | None = None,
    dropout1_rate: float = 0.5,
    dropout2_rate: float = 0.5,
    activation: str = "relu",
    ln1_epsilon: float = 1e-5,
    ln2_epsilon: float = 1e-5,
    pre_layer_norm: bool = False,
    training: bool = True,
    mode: str = "upscale_in_train",
    ring_id: int = -1,
    add_residual: bool = True,
    name: str | None = None,
) -> Tensor:
    """Two linear layers and a residual, normalized before (by `ln1_*`) or after (by `ln2_*`)."""
    refuse("fused_feedforward", ring_id=ring_id != -1)
    out = normalized_last(x, ln1_scale, ln1_bias, ln1_epsilon) if pre_layer_norm else x
    out = activated(F.linear(out, linear1_weight, linear1_bias), activation)
    out = F.dropout(out, dropout1_rate, training=training, mode=mode)
    out = F.dropout(F.linear(out, linear2_weight, linear2_bias), dropout2_rate, training=training, mode=mode)
    if add_residual:
        out = x + out
    return out if pre_layer_norm else normalized_last(out, ln2_scale, ln2_bias, ln2_epsilon)


def _projected(x: Tensor, weight: Tensor, bias: Tensor | None, heads: int, is_matrix: bool) -> list[Tensor]:
    """The query, key and value, each `[batch, heads, length, size]`."""
    expect_rank(x, 3, "x")
    expect_rank(weight, 2 if is_matrix else 4, "qkv_weight")
    if not is_matrix:
        heads, weight = weight.shape[1], weight.flatten(0, 2).t()
    elif heads <= 0:
        raise ValueError("transpose_qkv_wb needs num_heads")
    joint = F.linear(x, weight, None if bias is None else bias.flatten())
    parts = joint.reshape([*x.shape[:2], 3, heads, weight.shape[1] // (3 * heads)])
    return list(parts.transpose([2, 0, 3, 1, 4]).unbind(0))


def fused_multi_head_attention(
    x: Tensor,
    qkv_weight: Tensor,
    linear_weight: Tensor,
    pre_layer_norm: bool = False,
    pre_ln_scale: Tensor | None = None,
    pre_ln_bias: Tensor | None = None,
    ln_scale: Tensor | None = None,
    ln_bias: Tensor | None = None,
    pre_ln_epsilon: float = 1e-5,
    qkv_bias: Tensor | None = None,
    linear_bias: Tensor | None = None,
    cache_kv: Tensor | None = None,
    attn_mask: Tensor | None = None,
    dropout_rate: float = 0.5,
    attn_dropout_rate: float = 0.5,
    ln_epsilon: float = 1e-5,
    training: bool = True,
    mode: str = "upscale_in_train",
    ring_id: int = -1,
    add_residual: bool = True,
    num_heads: int = -1,
    transpose_qkv_wb: bool = False,
    name: str | None = None,
) -> Tensor | tuple[Tensor, Tensor]:
    """Self-attention and a residual, normalized before or after. With `cache_kv`, also the longer cache.

    `qkv_weight` is `[3, heads, size, features]`, or with `transpose_qkv_wb` `[features, 3 * features]`.
    """
    refuse("fused_multi_head_attention", ring_id=ring_id != -1)
    source = normalized_last(x, pre_ln_scale, pre_ln_bias, pre_ln_epsilon) if pre_layer_norm else x
    q, k, v = _projected(source, qkv_weight, qkv_bias, num_heads, transpose_qkv_wb)
    if cache_kv is not None:
        k, v = concat([cache_kv[0], k], 2), concat([cache_kv[1], v], 2)
    scores = (q * q.shape[3] ** -0.5) @ P.swap_last(k)
    weights = F.softmax(plus(scores, additive_mask(attn_mask, scores.dtype)))
    attended = F.dropout(weights, attn_dropout_rate, training=training, mode=mode) @ v
    out = F.linear(P.move_axis(attended, 1, 2).flatten(2), linear_weight, linear_bias)
    out = F.dropout(out, dropout_rate, training=training, mode=mode)
    if add_residual:
        out = x + out
    if not pre_layer_norm:
        out = normalized_last(out, ln_scale, ln_bias, ln_epsilon)
    return out if cache_kv is None else (out, stack([k, v]))
