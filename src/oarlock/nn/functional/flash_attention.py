"""Paddle's name for attention by a fused kernel. Here it is the plain computation, which the compiler fuses."""

from __future__ import annotations

from oarlock.core.tensor import Tensor
from oarlock.nn.functional.attention import scaled_dot_product_attention

__all__ = ["flash_attention", "scaled_dot_product_attention"]


def flash_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout: float = 0.0,
    causal: bool = False,
    return_softmax: bool = False,
    *,
    fixed_seed_offset: Tensor | None = None,
    rng_name: str = "",
    training: bool = True,
    name: str | None = None,
    softmax_scale: float | None = None,
) -> tuple[Tensor, None]:
    """Attention over `[batch, length, heads, size]`, and None in place of the weights."""
    if return_softmax or fixed_seed_offset is not None or rng_name:
        raise NotImplementedError("flash_attention does not take return_softmax, fixed_seed_offset or rng_name")
    return scaled_dot_product_attention(query, key, value, None, dropout, causal, training, scale=softmax_scale), None
