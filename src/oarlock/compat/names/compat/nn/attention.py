"""Multi-head attention with PyTorch's weights and masks."""

from __future__ import annotations

import math
from typing import Any

import oarlock
from oarlock import nn
from oarlock.compat.names.compat.nn.functional import linear, pad
from oarlock.compat.names.compat.nn.layers import Linear
from oarlock.core import primitives as P
from oarlock.core.tensor import Tensor
from oarlock.device.places import DeviceLike
from oarlock.ir import DTypeLike, dtypes
from oarlock.nn import functional as F


class MultiheadAttention(nn.Layer):
    """Attention over `[length, batch, features]`, or `[batch, length, features]` with `batch_first`.

    The batch axis is optional. In a bool mask, True hides a key; any other mask is added to the scores.
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: DeviceLike = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__()
        if min(embed_dim, num_heads) <= 0 or embed_dim % num_heads:
            raise ValueError(f"embed_dim, {embed_dim}, must be a positive multiple of num_heads, {num_heads}")
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim, self.vdim = kdim or embed_dim, vdim or embed_dim
        self.dropout, self.add_zero_attn, self.batch_first = dropout, add_zero_attn, batch_first

        def parameter(is_wanted: bool, *shape: int, initializer: type = nn.initializer.XavierUniform) -> Tensor | None:
            return self.create_parameter(shape, None, dtype, False, initializer(), device) if is_wanted else None

        is_packed = self.kdim == self.vdim == embed_dim
        self.in_proj_weight = parameter(is_packed, 3 * embed_dim, embed_dim)
        self.q_proj_weight = parameter(not is_packed, embed_dim, embed_dim)
        self.k_proj_weight = parameter(not is_packed, embed_dim, self.kdim)
        self.v_proj_weight = parameter(not is_packed, embed_dim, self.vdim)
        self.in_proj_bias = parameter(bias, 3 * embed_dim, initializer=nn.initializer.Constant)
        self.bias_k = parameter(add_bias_kv, 1, 1, embed_dim, initializer=nn.initializer.XavierNormal)
        self.bias_v = parameter(add_bias_kv, 1, 1, embed_dim, initializer=nn.initializer.XavierNormal)
        self.out_proj = Linear(embed_dim, embed_dim, bias, device, dtype)
        if self.out_proj.bias is not None:
            nn.initializer.Constant(0.0)(self.out_proj.bias)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """The result, and the weights that it gave to the keys. `is_causal` makes a mask where none is given."""
        if query.ndim not in (2, 3) or not query.ndim == key.ndim == value.ndim:
            raise ValueError("query, key and value must all have 3 dimensions, or all lack the batch")
        queries, keys, values = self._projected(*[self._batch_first(x) for x in (query, key, value)])
        keys, values = self._extended(keys, self.bias_k), self._extended(values, self.bias_v)
        scores = self._by_head(queries * self.head_dim**-0.5) @ self._by_head(keys).mT
        if is_causal and attn_mask is None:
            shape = queries.shape[1], self._batch_first(key).shape[1]
            attn_mask = P.positions(shape, 1) > P.positions(shape, 0)
        if attn_mask is not None:
            per_head = attn_mask.unflatten(0, [queries.shape[0], self.num_heads]) if attn_mask.ndim == 3 else attn_mask
            scores = self._masked(scores, per_head)
        if key_padding_mask is not None:
            scores = self._masked(scores, key_padding_mask[..., None, None, :])
        weights = F.dropout(F.softmax(scores), self.dropout, training=self.training)
        result = self.out_proj((weights @ self._by_head(values)).moveaxis(1, 2).flatten(2))
        weights = weights.mean(1) if average_attn_weights else weights
        if query.ndim == 2:
            return result[0], weights[0] if need_weights else None
        return self._batch_first(result), weights if need_weights else None

    def _batch_first(self, x: Tensor) -> Tensor:
        if x.ndim == 2:
            return x[None]
        return x if self.batch_first else x.moveaxis(0, 1)

    def _projected(self, *inputs: Tensor) -> list[Tensor]:
        separate = self.q_proj_weight, self.k_proj_weight, self.v_proj_weight
        weights: Any = separate if self.in_proj_weight is None else self.in_proj_weight.chunk(3)
        biases = [None] * 3 if self.in_proj_bias is None else self.in_proj_bias.chunk(3)
        return [linear(*operands) for operands in zip(inputs, weights, biases)]

    def _extended(self, x: Tensor, learned: Tensor | None) -> Tensor:
        if learned is not None:
            x = oarlock.concat([x, learned.astype(x.dtype).expand([x.shape[0], 1, self.embed_dim])], 1)
        return pad(x, [0, 0, 0, 1]) if self.add_zero_attn else x

    def _by_head(self, x: Tensor) -> Tensor:
        return x.unflatten(2, [self.num_heads, self.head_dim]).moveaxis(1, 2)

    def _masked(self, scores: Tensor, mask: Tensor) -> Tensor:
        """The keys that `_extended` added are never hidden."""
        mask = pad(mask, [0, sum([self.bias_k is not None, self.add_zero_attn])])
        return scores.masked_fill(mask, -math.inf) if mask.dtype is dtypes.bool_ else scores + mask
