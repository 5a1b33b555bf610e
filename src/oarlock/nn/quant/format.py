"""The layers of a converted model, which quantize with fixed scales."""

from __future__ import annotations

import abc
import copy
from typing import Self

from oarlock.core import primitives as P
from oarlock.core.conversion import as_tensor, astype
from oarlock.core.mutation import store
from oarlock.core.tensor import Array, Tensor
from oarlock.ir import dtypes
from oarlock.nn.layer.layers import Layer
from oarlock.nn.quant.base import BaseQuanter, applied
from oarlock.nn.quant.fake_quanters import statistic
from oarlock.nn.quant.rounding import divided, highest_level, round_half_even
from oarlock.nn.quant.weight_only import in_groups

__all__ = ["ConvertibleQuantedLayer", "LinearDequanter", "LinearQuanter", "LinearQuanterDequanter"]

Numbers = Tensor | Array | list[float] | float


class _LinearGrid(Layer):
    """`scales` is the largest magnitude: of all, of each slice along `quant_axis`, or as a matrix of each group."""

    def __init__(
        self,
        scales: Numbers,
        zero_point: Numbers | None = None,
        quant_axis: int | None = None,
        bit_length: int = 8,
        group_size: int = 128,
    ) -> None:
        super().__init__()
        self._scales = self._fixed(scales)
        self._zero_point = self._fixed(0.0 if zero_point is None else zero_point)
        self._quant_axis = -1 if quant_axis is None else quant_axis
        self._bit_length, self._group_size, self._qmax = bit_length, group_size, highest_level(bit_length)

    @classmethod
    def from_quanter(cls, quanter: BaseQuanter) -> Self:
        """With the scales that a quanter or an observer has found."""
        scales = quanter.scales()
        if scales is None:
            raise ValueError(f"{type(quanter).__name__} has no scale yet: run the model before converting it")
        group_size = getattr(quanter, "group_size", 128)
        return cls(scales, quanter.zero_points(), quanter.quant_axis(), quanter.bit_length(), group_size)

    def _fixed(self, numbers: Numbers) -> Tensor:
        value = as_tensor(numbers, dtypes.float32)
        parameter = statistic(self, 0, shape=value.shape)
        store(parameter, value)
        return parameter

    def _aligned(self, x: Tensor) -> list[Tensor]:
        """`x` in float32, and the scales and zero points in shapes that broadcast to it."""
        x, grid = astype(x, dtypes.float32), (self._scales, self._zero_point)
        if self._scales.ndim == 2:
            return [in_groups(x, self._group_size), *(part.unsqueeze(1) if part.ndim == 2 else part for part in grid)]
        shape = [-1 if axis == self._quant_axis else 1 for axis in range(x.ndim)]
        return [x, *(part.reshape(shape) for part in grid)]


class LinearQuanter(_LinearGrid):
    """Gives the nearest integer levels, in the dtype of its input."""

    def forward(self, input: Tensor) -> Tensor:
        x, scales, zero_point = self._aligned(input)
        levels = round_half_even(divided(x, scales) * self._qmax) + zero_point
        return astype(P.reshape(levels.clip(-self._qmax - 1, self._qmax), shape=input.ir_type.shape), input.dtype)


class LinearDequanter(_LinearGrid):
    """Gives the values that integer levels stand for."""

    def forward(self, input: Tensor) -> Tensor:
        levels, scales, zero_point = self._aligned(input)
        return astype(P.reshape((levels - zero_point) * scales / self._qmax, shape=input.ir_type.shape), input.dtype)


class LinearQuanterDequanter(Layer):
    """Quantizes, then dequantizes. A weight that is stored as levels has no quanter."""

    def __init__(self, quanter: LinearQuanter | None, dequanter: LinearDequanter | None) -> None:
        super().__init__()
        self._quanter, self._dequanter = quanter, dequanter

    @staticmethod
    def from_quanter(quanter: BaseQuanter) -> LinearQuanterDequanter:
        """With the scales that a quanter or an observer has found."""
        return LinearQuanterDequanter(LinearQuanter.from_quanter(quanter), LinearDequanter.from_quanter(quanter))

    def forward(self, input: Tensor) -> Tensor:
        return applied(self._dequanter, applied(self._quanter, input))


class ConvertibleQuantedLayer(Layer, metaclass=abc.ABCMeta):
    """A layer that names its quanters, so that `convert` can fix their scales."""

    def __init__(self) -> None:
        super().__init__()
        self.converted = False

    @abc.abstractmethod
    def weights_to_quanters(self) -> list[tuple[str, str]]:
        """The attribute names of each weight and its quanter."""

    @abc.abstractmethod
    def activation_quanters(self) -> list[str]:
        """The attribute names of the other quanters."""

    def _fix_scales(self, remain_weight: bool = False) -> None:
        for weight_name, name in self.weights_to_quanters():
            if (quanter := getattr(self, name, None)) is None:
                continue
            fixed = LinearQuanterDequanter.from_quanter(quanter)
            if not remain_weight:
                weight = getattr(self, weight_name)
                setattr(self, weight_name, _stored_as(weight, LinearQuanter.from_quanter(quanter)(weight)))
                fixed._quanter = None
            setattr(self, name, fixed)
        for name in self.activation_quanters():
            if (quanter := getattr(self, name, None)) is not None:
                setattr(self, name, LinearQuanterDequanter.from_quanter(quanter))
        self.converted = True


def _stored_as(weight: Tensor, levels: Tensor) -> Tensor:
    """A parameter of its own, as a layer that shares `weight` still needs the values."""
    own = copy.deepcopy(weight)
    store(own, levels)
    return own
