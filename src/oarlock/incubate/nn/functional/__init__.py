"""Functions that Paddle fuses by hand. Here the compiler does that, so they are the plain computation."""

from oarlock.incubate.nn.functional.attention import (
    blha_get_max_len,
    masked_multihead_attention,
    variable_length_memory_efficient_attention,
)
from oarlock.incubate.nn.functional.experts import (
    build_src_rank_and_local_expert_id,
    cal_aux_loss,
    expand_modality_expert_id,
    int_bincount,
    moe_combine,
    moe_gate_dispatch,
    moe_gate_dispatch_partial_nosoftmaxtopk,
)
from oarlock.incubate.nn.functional.multi_transformer import fused_multi_transformer
from oarlock.incubate.nn.functional.norms import (
    fast_ln,
    fast_rms_norm,
    fused_bias_dropout_residual_layer_norm,
    fused_layer_norm,
    fused_rms_norm,
    fused_rms_norm_ext,
)
from oarlock.incubate.nn.functional.products import (
    fused_bias_act,
    fused_dropout_add,
    fused_linear,
    fused_linear_activation,
    fused_matmul_bias,
)
from oarlock.incubate.nn.functional.rotary import fused_rotary_position_embedding
from oarlock.incubate.nn.functional.transformer import fused_feedforward, fused_multi_head_attention
from oarlock.nn.functional import swiglu
from oarlock.support.missing import module_getattr

__all__ = [
    "blha_get_max_len",
    "build_src_rank_and_local_expert_id",
    "cal_aux_loss",
    "expand_modality_expert_id",
    "fast_ln",
    "fast_rms_norm",
    "fused_bias_act",
    "fused_bias_dropout_residual_layer_norm",
    "fused_dropout_add",
    "fused_feedforward",
    "fused_layer_norm",
    "fused_linear",
    "fused_linear_activation",
    "fused_matmul_bias",
    "fused_multi_head_attention",
    "fused_multi_transformer",
    "fused_rms_norm",
    "fused_rms_norm_ext",
    "fused_rotary_position_embedding",
    "int_bincount",
    "masked_multihead_attention",
    "moe_combine",
    "moe_gate_dispatch",
    "moe_gate_dispatch_partial_nosoftmaxtopk",
    "swiglu",
    "variable_length_memory_efficient_attention",
]

__getattr__ = module_getattr(__name__)
