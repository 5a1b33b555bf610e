"""Observers for post-training quantization."""

from __future__ import annotations

from oarlock.core import primitives as P
from oarlock.core.conversion import astype
from oarlock.core.mutation import store
from oarlock.core.tensor import Tensor
from oarlock.core.views import without_gradient
from oarlock.ir import dtypes
from oarlock.nn import Layer
from oarlock.nn.quant.base import BaseObserver, ObserverFactory
from oarlock.nn.quant.rounding import largest_magnitude
from oarlock.nn.quant.weight_only import in_groups

__all__ = ["AbsmaxObserver", "GroupWiseWeightObserver"]


class _MaxObserver(BaseObserver):
    """`_max` holds the largest magnitudes, and is negative until there has been an input."""

    def __init__(self, quant_bits: int, shape: tuple[int, ...]) -> None:
        super().__init__()
        self._quant_bits = quant_bits
        self.register_buffer("_max", P.filled(shape, -1, dtypes.float32), persistable=False)

    def cal_thresholds(self) -> None:
        """The scales are always up to date."""

    def scales(self) -> Tensor | None:
        return self._max if (self._max >= 0).all() else None

    def zero_points(self) -> Tensor:
        return P.zeros_of(self._max.ir_type)

    def quant_axis(self) -> int:
        return -1

    def bit_length(self) -> int:
        return self._quant_bits


class AbsmaxObserverLayer(_MaxObserver):
    """The observer that `AbsmaxObserver` makes."""

    def __init__(self, layer: Layer, quant_bits: int = 8) -> None:
        super().__init__(quant_bits, ())

    def forward(self, input: Tensor) -> Tensor:
        store(self._max, P.maximum(self._max, astype(largest_magnitude(input), self._max.dtype)))
        return input


class GroupWiseWeightObserverLayer(_MaxObserver):
    """The observer that `GroupWiseWeightObserver` makes."""

    def __init__(self, layer: Layer, quant_bits: int = 8, group_size: int = 128) -> None:
        groups, _, outputs = in_groups(layer.weight, group_size).shape
        super().__init__(quant_bits, (groups, outputs))
        self.group_size = group_size

    def forward(self, input: Tensor) -> Tensor:
        store(self._max, astype(in_groups(without_gradient(input), self.group_size).abs().max(1), self._max.dtype))
        return input


class AbsmaxObserver(ObserverFactory):
    """The scale is the largest magnitude in all that was seen."""

    def __init__(self, quant_bits: int = 8) -> None:
        super().__init__(quant_bits=quant_bits)

    def _get_class(self) -> type[AbsmaxObserverLayer]:
        return AbsmaxObserverLayer


class GroupWiseWeightObserver(ObserverFactory):
    """For a linear layer's weight: a scale for each output and each run of `group_size` inputs."""

    def __init__(self, quant_bits: int = 8, group_size: int = 128) -> None:
        super().__init__(quant_bits=quant_bits, group_size=group_size)

    def _get_class(self) -> type[GroupWiseWeightObserverLayer]:
        return GroupWiseWeightObserverLayer
