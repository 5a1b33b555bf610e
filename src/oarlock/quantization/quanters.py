"""Quanters for quantization-aware training."""

from __future__ import annotations

from oarlock.core.tensor import Tensor
from oarlock.ir import DTypeLike
from oarlock.nn import Layer
from oarlock.nn.quant.base import BaseQuanter, QuanterFactory
from oarlock.nn.quant.fake_quanters import FakeQuantMovingAverageAbsMax

__all__ = ["FakeQuanterWithAbsMaxObserver"]


class FakeQuanterWithAbsMaxObserverLayer(FakeQuantMovingAverageAbsMax, BaseQuanter):
    """The quanter that `FakeQuanterWithAbsMaxObserver` makes."""

    def __init__(
        self,
        layer: Layer,
        name: str | None = None,
        moving_rate: float = 0.9,
        bit_length: int = 8,
        dtype: DTypeLike = "float32",
    ) -> None:
        super().__init__(name, moving_rate, bit_length, dtype)

    def scales(self) -> Tensor:
        return self._scale

    def zero_points(self) -> None:
        return None

    def quant_axis(self) -> int:
        return -1

    def bit_length(self) -> int:
        return self._quant_bits


class FakeQuanterWithAbsMaxObserver(QuanterFactory):
    """Rounds to a grid as wide as the moving average of the largest magnitude."""

    def __init__(
        self, moving_rate: float = 0.9, bit_length: int = 8, dtype: DTypeLike = "float32", name: str | None = None
    ) -> None:
        super().__init__(name=name, moving_rate=moving_rate, bit_length=bit_length, dtype=dtype)

    def _get_class(self) -> type[FakeQuanterWithAbsMaxObserverLayer]:
        return FakeQuanterWithAbsMaxObserverLayer
