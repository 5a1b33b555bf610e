"""The layer that holds the parameters of `fused_multi_transformer`."""

from __future__ import annotations

from collections.abc import Sequence

from oarlock.core.tensor import Tensor
from oarlock.framework.initializers import Constant
from oarlock.framework.param_attr import ParamAttrLike
from oarlock.incubate.nn.functional.attention import refuse
from oarlock.incubate.nn.functional.multi_transformer import PerLayer, fused_multi_transformer
from oarlock.nn import Layer

Attrs = ParamAttrLike | list[ParamAttrLike] | tuple[ParamAttrLike, ...]


class FusedMultiTransformer(Layer):
    """A stack of Transformer layers. Each `*_attrs` is one for all layers, or a list. A bias needs one."""

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dim_feedforward: int,
        dropout_rate: float = 0.0,
        activation: str = "gelu",
        normalize_before: bool = True,
        ln_scale_attrs: Attrs = None,
        ln_bias_attrs: Attrs = None,
        qkv_weight_attrs: Attrs = None,
        qkv_bias_attrs: Attrs = None,
        linear_weight_attrs: Attrs = None,
        linear_bias_attrs: Attrs = None,
        ffn_ln_scale_attrs: Attrs = None,
        ffn_ln_bias_attrs: Attrs = None,
        ffn1_weight_attrs: Attrs = None,
        ffn1_bias_attrs: Attrs = None,
        ffn2_weight_attrs: Attrs = None,
        ffn2_bias_attrs: Attrs = None,
        epsilon: float = 1e-5,
        residual_alpha: float = 1.0,
        num_layers: int = -1,
        nranks: int = 1,
        trans_qkvw: bool = True,
        ring_id: int = -1,
        norm_type: str = "layernorm",
        use_neox_rotary_style: bool = False,
        gqa_group_size: int = -1,
        name: str | None = None,
    ) -> None:
        super().__init__()
        refuse("FusedMultiTransformer", nranks=nranks != 1, ring_id=ring_id != -1)
        self.num_layers = len(qkv_weight_attrs) if isinstance(qkv_weight_attrs, list | tuple) else num_layers
        if self.num_layers < 1:
            raise ValueError("give num_layers, or a list of qkv_weight_attrs")
        if num_heads <= 0 or embed_dim % num_heads:
            raise ValueError(f"{embed_dim} features do not divide into {num_heads} heads")
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.dropout_rate, self.activation, self.normalize_before = dropout_rate, activation, normalize_before
        self._epsilon, self._residual_alpha, self._norm_type = epsilon, residual_alpha, norm_type
        self._trans_qkvw, self._gqa_group_size, self.name = trans_qkvw, gqa_group_size, name

        heads = [num_heads + 2 * gqa_group_size, self.head_dim] if gqa_group_size > 0 else [3, num_heads, self.head_dim]
        hidden = 2 * dim_feedforward if activation.endswith("glu") else dim_feedforward
        self.ln_scales = self._weights([embed_dim], ln_scale_attrs, default_initializer=Constant(1.0))
        self.ln_biases = self._biases([embed_dim], ln_bias_attrs)
        self.qkv_weights = self._weights([*heads, embed_dim] if trans_qkvw else [embed_dim, *heads], qkv_weight_attrs)
        self.qkv_biases = self._biases(heads, qkv_bias_attrs)
        self.linear_weights = self._weights([embed_dim, embed_dim], linear_weight_attrs)
        self.linear_biases = self._biases([embed_dim], linear_bias_attrs)
        self.ffn_ln_scales = self._weights([embed_dim], ffn_ln_scale_attrs, default_initializer=Constant(1.0))
        self.ffn_ln_biases = self._biases([embed_dim], ffn_ln_bias_attrs)
        self.ffn1_weights = self._weights([embed_dim, hidden], ffn1_weight_attrs)
        self.ffn1_biases = self._biases([hidden], ffn1_bias_attrs)
        self.ffn2_weights = self._weights([dim_feedforward, embed_dim], ffn2_weight_attrs)
        self.ffn2_biases = self._biases([embed_dim], ffn2_bias_attrs)

    def _weights(
        self, shape: Sequence[int], attrs: Attrs, is_bias: bool = False, default_initializer: Constant | None = None
    ) -> list[Tensor]:
        listed = attrs if isinstance(attrs, list | tuple) else [attrs] * self.num_layers
        if len(listed) != self.num_layers:
            raise ValueError(f"there are {self.num_layers} layers but {len(listed)} parameter attributes")
        weights = [self.create_parameter(shape, attr, None, is_bias, default_initializer) for attr in listed]
        for weight in weights:  # as in Paddle, the keys of the state are the parameters' own names
            self._parameters[weight.name] = weight
        return weights

    def _biases(self, shape: Sequence[int], attrs: Attrs) -> list[Tensor] | None:
        is_given = any(attrs) if isinstance(attrs, list | tuple) else bool(attrs)
        return self._weights(shape, attrs, is_bias=True) if is_given else None

    def forward(
        self,
        src: Tensor,
        attn_mask: Tensor | None = None,
        caches: PerLayer | None = None,
        pre_caches: PerLayer | None = None,
        rotary_embs: Tensor | None = None,
        rotary_emb_dims: int = 0,
        beam_offset: Tensor | None = None,
        seq_lens: Tensor | None = None,
        time_step: Tensor | None = None,
    ) -> Tensor | tuple[Tensor, PerLayer]:
        return fused_multi_transformer(
            src,
            self.ln_scales,
            self.ln_biases,
            self.qkv_weights,
            self.qkv_biases,
            self.linear_weights,
            self.linear_biases,
            self.ffn_ln_scales,
            self.ffn_ln_biases,
            self.ffn1_weights,
            self.ffn1_biases,
            self.ffn2_weights,
            self.ffn2_biases,
            pre_layer_norm=self.normalize_before,
            epsilon=self._epsilon,
            residual_alpha=self._residual_alpha,
            cache_kvs=caches,
            beam_offset=beam_offset,
            pre_caches=pre_caches,
            seq_lens=seq_lens,
            rotary_embs=rotary_embs,
            time_step=time_step,
            attn_mask=attn_mask,
            dropout_rate=self.dropout_rate,
            activation=self.activation,
            training=self.training,
            trans_qkvw=self._trans_qkvw,
            norm_type=self._norm_type,
            gqa_group_size=self._gqa_group_size,
        )
