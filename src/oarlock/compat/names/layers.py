"""The private functions behind Paddle's layers."""

from __future__ import annotations

from collections.abc import Sequence

from oarlock.core.tensor import Tensor
from oarlock.nn.functional.conv import convolve
from oarlock.nn.layer.transformer import additive_mask, attrs_of_parts

_convert_attention_mask = additive_mask
_convert_param_attr_to_list = attrs_of_parts


def _conv_nd(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: int | Sequence[int] = 1,
    padding: str | int | Sequence[int] = 0,
    padding_algorithm: str | None = None,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    data_format: str = "NCHW",
    channel_dim: int = 1,
    op_type: str = "conv2d",
    use_cudnn: bool = True,
    name: str | None = None,
) -> Tensor:
    """A convolution of any rank. `channel_dim` repeats `data_format`, and the two after it only choose a kernel."""
    if padding_algorithm in ("SAME", "VALID"):
        padding = padding_algorithm
    return convolve(x.ndim - 2, x, weight, bias, stride, padding, dilation, groups, data_format)


def _squared_l2_norm(x: Tensor) -> Tensor:
    return x.square().sum().reshape([1])
