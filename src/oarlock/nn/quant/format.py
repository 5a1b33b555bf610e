"""The layers of a converted model, which quantize with fixed scales."""

from __future__ import annotations

import abc
import copy
from typing import Self

from oarlock.core.conversion import as_tensor, astype
from oarlock.core.mutation import store
from oarlock.core.tensor import Array, Tensor
from oarlock.ir import dtypes
from oarlock.nn.layer.layers import Layer
from oarlock.nn.quant.base import BaseQuanter, applied
from oarlock.nn.quant.fake_quanters import statistic
from oarlock.nn.quant.rounding import (
    HALF_TO_EVEN,
    dequantize_linear,
    from_levels,
    highest_level,
    quantize_linear,
    to_levels,
)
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

    def _grouped(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """`x` in groups, and the scales and zero points in shapes that broadcast to it."""
        zero_point = self._zero_point.unsqueeze(1) if self._zero_point.ndim == 2 else self._zero_point
        return in_groups(x, self._group_size), self._scales.unsqueeze(1), zero_point


class LinearQuanter(_LinearGrid):
    """Gives the nearest integer levels, in the dtype of its input."""

    def forward(self, input: Tensor) -> Tensor:
        x, bits = astype(input, dtypes.float32), self._bit_length
        if self._scales.ndim == 2:
            levels = to_levels(*self._grouped(x), bits, HALF_TO_EVEN).reshape(x.shape)
        else:
            grid = self._scales, self._zero_point
            levels = quantize_linear(x, *grid, quant_axis=self._quant_axis, bit_length=bits, round_type=HALF_TO_EVEN)
        return astype(levels, input.dtype)


class LinearDequanter(_LinearGrid):
    """Gives the values that integer levels stand for."""

    def forward(self, input: Tensor) -> Tensor:
        levels, bits = astype(input, dtypes.float32), self._bit_length
        if self._scales.ndim == 2:
            values = from_levels(*self._grouped(levels), bits).reshape(levels.shape)
        else:
            grid = self._scales, self._zero_point
            values = dequantize_linear(levels, *grid, quant_axis=self._quant_axis, bit_length=bits)
        return astype(values, input.dtype)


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
