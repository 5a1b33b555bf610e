"""`paddle.compat.nn.functional`."""

from __future__ import annotations

from collections.abc import Sequence

import oarlock
from oarlock.core.shapes import as_shape
from oarlock.core.tensor import Tensor
from oarlock.ir import DTypeLike
from oarlock.nn import functional as F
from oarlock.tensor.keywords import delivered

__all__ = ["linear", "pad", "scaled_dot_product_attention", "softmax", "unfold"]

Sizes = int | Sequence[int]


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input @ weight.T + bias`, with a weight of shape `[out, in]`."""
    return F.linear(input, weight.t(), bias)


def pad(input: Tensor, pad: Sequence[int] | Tensor, mode: str = "constant", value: float = 0.0) -> Tensor:
    """Add elements around a tensor. `pad` lists (before, after) widths from the last axis backwards."""
    widths = list(as_shape(pad))
    axes, is_odd = divmod(len(widths), 2)
    if is_odd or axes > input.ndim:
        raise ValueError(f"pad needs two widths for each of at most {input.ndim} axes, not {len(widths)} widths")
    if not axes:
        return input.clone()
    if mode == "constant":
        return F.pad(input, widths + [0, 0] * (input.ndim - axes), mode, value, pad_from_left_axis=False)
    if axes > 3 or input.ndim - axes not in (1, 2):
        raise ValueError(f"mode {mode!r} pads at most 3 axes, which follow the channels and an optional batch")
    return F.pad(input, widths, mode) if input.ndim == axes + 2 else F.pad(input[None], widths, mode)[0]


def softmax(
    input: Tensor, dim: int | None = None, dtype: DTypeLike | None = None, *, out: Tensor | None = None
) -> Tensor:
    """`exp(input)`, scaled to sum to one along `dim`. With no `dim`, the rank decides between 0 and 1."""
    result = oarlock.softmax(input, dim, dtype)
    return result if out is None else delivered(result, out)


def unfold(input: Tensor, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1) -> Tensor:
    """Each sliding window as a column: `[batch, channels * window, positions]`."""
    return F.unfold(input, kernel_size, stride, padding, dilation)


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """Attention over `[batch, heads, length, size]`, whose batch axis is optional."""
    if is_causal and attn_mask is not None:
        raise ValueError("attention takes a mask or is_causal, but not both")
    query, key, value = (x.moveaxis(-3, -2) for x in (query, key, value))
    result = F.scaled_dot_product_attention(
        query, key, value, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
    )
    return result.moveaxis(-2, -3)
