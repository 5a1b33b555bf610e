"""Marks for the places where a tensor is quantized although no layer takes it."""

from __future__ import annotations

from oarlock.core.tensor import Tensor
from oarlock.nn.layer.layers import Layer
from oarlock.nn.quant.base import QuanterFactory, SingleLayerConfig, applied, quanter_for


class Stub(Layer):
    """The identity, until quantization puts `observer` in its place, or else the configuration's."""

    def __init__(self, observer: QuanterFactory | None = None) -> None:
        super().__init__()
        self._observer = observer

    def forward(self, input: Tensor) -> Tensor:
        return input


class QuanterStub(Layer):
    """What a `Stub` becomes."""

    def __init__(self, layer: Stub, q_config: SingleLayerConfig) -> None:
        super().__init__()
        self._observer = quanter_for(layer, layer._observer or q_config.activation)

    def forward(self, input: Tensor) -> Tensor:
        return applied(self._observer, input)
