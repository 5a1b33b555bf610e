"""A convolution layer's geometry apart from its weights, so that quantized ones can take their place."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from oarlock.core.tensor import Tensor
from oarlock.nn import functional as F
from oarlock.nn.functional.arguments import window_padding
from oarlock.nn.layer.layers import Layer


class Convolution(NamedTuple):
    """The options of a two-dimensional convolution."""

    stride: list[int]
    padding: int | str | Sequence[int]
    dilation: list[int]
    groups: int
    data_format: str
    padding_mode: str
    output_padding: int | Sequence[int]

    @staticmethod
    def of(layer: Layer) -> Convolution:
        geometry = layer._stride, layer._padding, layer._dilation, layer._groups, layer._data_format
        return Convolution(*geometry, layer._padding_mode, layer.output_padding)

    def forward(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        padding = self.padding
        if self.padding_mode != "zeros":
            (top, bottom), (left, right) = window_padding(
                padding, x, weight.shape[2:], self.stride, self.data_format == "NHWC"
            )
            x, padding = F.pad(x, [left, right, top, bottom], self.padding_mode, data_format=self.data_format), 0
        return F.conv2d(x, weight, bias, self.stride, padding, self.dilation, self.groups, self.data_format)

    def transposed(self, x: Tensor, weight: Tensor, bias: Tensor | None, output_size: Sequence[int] | None) -> Tensor:
        return F.conv2d_transpose(
            x,
            weight,
            bias,
            self.stride,
            self.padding,
            self.output_padding if output_size is None else 0,
            groups=self.groups,
            dilation=self.dilation,
            output_size=output_size,
            data_format=self.data_format,
        )
