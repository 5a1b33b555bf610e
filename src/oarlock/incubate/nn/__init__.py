"""Layers that Paddle fuses by hand. Here the compiler does that, so they are the plain computation."""

from oarlock.incubate.nn.layers import (
    FusedBiasDropoutResidualLayerNorm,
    FusedDropoutAdd,
    FusedFeedForward,
    FusedLinear,
    FusedMultiHeadAttention,
    FusedTransformerEncoderLayer,
)
from oarlock.incubate.nn.multi_transformer import FusedMultiTransformer
from oarlock.support.missing import module_getattr

__all__ = [
    "FusedBiasDropoutResidualLayerNorm",
    "FusedDropoutAdd",
    "FusedFeedForward",
    "FusedLinear",
    "FusedMultiHeadAttention",
    "FusedMultiTransformer",
    "FusedTransformerEncoderLayer",
]

__getattr__ = module_getattr(__name__)
