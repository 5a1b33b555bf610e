"""Layers with a quanter on their input and another on their weight. They share the original's parameters."""

from __future__ import annotations

from oarlock.core.tensor import Tensor
from oarlock.nn.functional.common import linear
from oarlock.nn.layer.conv import Conv2D
from oarlock.nn.layer.layers import Layer
from oarlock.nn.quant.base import SingleLayerConfig, applied, quanter_for
from oarlock.nn.quant.convolution import Convolution
from oarlock.nn.quant.format import ConvertibleQuantedLayer

__all__ = ["QuantedConv2D", "QuantedLinear"]


class _Quanted(ConvertibleQuantedLayer):
    def __init__(self, layer: Layer, q_config: SingleLayerConfig) -> None:
        super().__init__()
        self.weight, self.bias = layer.weight, layer.bias
        self.weight_quanter = quanter_for(layer, q_config.weight)
        self.activation_quanter = quanter_for(layer, q_config.activation)

    def _operands(self, input: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        return applied(self.activation_quanter, input), applied(self.weight_quanter, self.weight), self.bias

    def weights_to_quanters(self) -> list[tuple[str, str]]:
        return [("weight", "weight_quanter")]

    def activation_quanters(self) -> list[str]:
        return ["activation_quanter"]


class QuantedLinear(_Quanted):
    """What a `Linear` becomes."""

    def forward(self, input: Tensor) -> Tensor:
        return linear(*self._operands(input))


class QuantedConv2D(_Quanted):
    """What a `Conv2D` becomes."""

    def __init__(self, layer: Conv2D, q_config: SingleLayerConfig) -> None:
        super().__init__(layer, q_config)
        self._convolution = Convolution.of(layer)

    def forward(self, input: Tensor) -> Tensor:
        return self._convolution.forward(*self._operands(input))
