"""Convolutions as layers."""

from __future__ import annotations

import math
from typing import Any

from oarlock.core.argument_types import Ints, PaddingLike, ShapeLike
from oarlock.core.tensor import Tensor
from oarlock.device.places import DeviceLike
from oarlock.framework.initializers import Normal
from oarlock.framework.param_attr import ParamAttrLike
from oarlock.ir import DTypeLike
from oarlock.nn.functional.arguments import (
    FORMATS,
    Padding,
    explicit_padding,
    is_channels_last,
    per_axis,
    window_padding,
)
from oarlock.nn.functional.conv import convolve, convolve_transposed
from oarlock.nn.functional.padding import pad
from oarlock.nn.layer.layers import Layer

__all__ = ["Conv1D", "Conv1DTranspose", "Conv2D", "Conv2DTranspose", "Conv3D", "Conv3DTranspose"]

_PADDING_MODES = ("zeros", "reflect", "replicate", "circular")


def _last_axis_first(pairs: Padding) -> list[int]:
    return [width for pair in reversed(pairs) for width in pair]


class _ConvNd(Layer):
    _rank: int
    _padding_mode = "zeros"
    output_padding: Ints = 0

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints,
        padding: PaddingLike,
        dilation: Ints,
        groups: int,
        data_format: str | None,
    ) -> None:
        super().__init__()
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(
                f"{in_channels} input and {out_channels} output channels do not divide into {groups} groups"
            )
        self._in_channels, self._out_channels, self._groups = in_channels, out_channels, groups
        self._kernel_size = list(per_axis(kernel_size, self._rank, "kernel_size"))
        self._stride = list(per_axis(stride, self._rank, "stride"))
        self._dilation = list(per_axis(dilation, self._rank, "dilation"))
        self._padding, self._data_format = padding, data_format or FORMATS[self._rank][0]
        self._channel_dim = self._rank + 1 if is_channels_last(self._data_format, self._rank) else 1

    # A subclass with its own `forward` hands these to Paddle's private convolution function.
    _use_cudnn = False

    @property
    def _op_type(self) -> str:
        return f"conv{self._rank}d"

    @property
    def _padding_algorithm(self) -> str:
        if self._padding_mode == "zeros" and isinstance(self._padding, str):
            return self._padding.upper()
        return "EXPLICIT"

    @property
    def _updated_padding(self) -> list[int]:
        """The zeros around each axis: one width for each where both sides agree, and otherwise two."""
        if self._padding_mode != "zeros" or isinstance(self._padding, str):
            return [0] * self._rank
        pairs = explicit_padding(self._padding, self._rank, self._channel_dim != 1)
        if all(before == after for before, after in pairs):
            return [before for before, _ in pairs]
        return [width for pair in pairs for width in pair]

    @property
    def _reversed_padding_repeated_twice(self) -> list[int]:
        """The padding as `pad` takes it."""
        return _last_axis_first(explicit_padding(self._padding, self._rank, self._channel_dim != 1))

    def _options(self, padding: PaddingLike) -> tuple[Any, ...]:
        return self._stride, padding, self._dilation, self._groups, self._data_format

    def extra_repr(self) -> str:
        ones = [1] * self._rank
        defaults = {
            "_stride": ones,
            "_padding": 0,
            "_padding_mode": "zeros",
            "output_padding": 0,
            "_dilation": ones,
            "_groups": 1,
        }
        changed = [
            f"{key.lstrip('_')}={getattr(self, key)}" for key, usual in defaults.items() if getattr(self, key) != usual
        ]
        sizes = f"{self._in_channels}, {self._out_channels}, kernel_size={self._kernel_size}"
        return ", ".join([sizes, *changed, f"data_format={self._data_format}"])


class _Conv(_ConvNd):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: PaddingLike = 0,
        dilation: Ints = 1,
        groups: int = 1,
        *,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: DeviceLike = None,
        dtype: DTypeLike | None = None,
        weight_attr: ParamAttrLike = None,
        bias_attr: ParamAttrLike = None,
        data_format: str | None = None,
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, stride, padding, dilation, groups, data_format)
        if padding_mode not in _PADDING_MODES:
            raise ValueError(f"padding_mode must be one of {', '.join(_PADDING_MODES)}, not {padding_mode!r}")
        if weight_attr is False:
            raise ValueError("a convolution needs its weight, so weight_attr must not be False")
        self._padding_mode, self._param_attr, self._bias_attr = padding_mode, weight_attr, bias_attr if bias else False
        shape = [out_channels, in_channels // groups, *self._kernel_size]
        std = math.sqrt(2 / max(in_channels * math.prod(self._kernel_size), 1))
        self.weight = self.create_parameter(shape, weight_attr, dtype, False, Normal(0.0, std), device)
        self.bias = self.create_parameter([out_channels], self._bias_attr, dtype, is_bias=True, device=device)

    def forward(self, x: Tensor) -> Tensor:
        padding = self._padding
        if self._padding_mode != "zeros":
            pairs = window_padding(padding, x, self._kernel_size, self._stride, self._channel_dim != 1)
            x, padding = pad(x, _last_axis_first(pairs), self._padding_mode, data_format=self._data_format), 0
        return convolve(self._rank, x, self.weight, self.bias, *self._options(padding))


class Conv1D(_Conv):
    """Convolution over sequences."""

    _rank = 1


class Conv2D(_Conv):
    """Convolution over images."""

    _rank = 2


class Conv3D(_Conv):
    """Convolution over volumes."""

    _rank = 3


class _ConvTranspose(_ConvNd):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: PaddingLike = 0,
        output_padding: Ints = 0,
        dilation: Ints = 1,
        groups: int = 1,
        weight_attr: ParamAttrLike = None,
        bias_attr: ParamAttrLike = None,
        data_format: str | None = None,
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, stride, padding, dilation, groups, data_format)
        self.output_padding, self._param_attr, self._bias_attr = output_padding, weight_attr, bias_attr
        self.weight = self.create_parameter([in_channels, out_channels // groups, *self._kernel_size], weight_attr)
        self.bias = self.create_parameter([out_channels], bias_attr, is_bias=True)

    def forward(self, x: Tensor, output_size: ShapeLike | None = None) -> Tensor:
        extra = self.output_padding if output_size is None else 0
        options = self._options(self._padding)
        return convolve_transposed(self._rank, x, self.weight, self.bias, extra, output_size, *options)


class Conv1DTranspose(_ConvTranspose):
    """Transposed convolution over sequences. Unlike the others, it takes `groups` before `dilation`."""

    _rank = 1

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: PaddingLike = 0,
        output_padding: Ints = 0,
        groups: int = 1,
        dilation: Ints = 1,
        weight_attr: ParamAttrLike = None,
        bias_attr: ParamAttrLike = None,
        data_format: str = "NCL",
    ) -> None:
        geometry = kernel_size, stride, padding, output_padding, dilation, groups
        super().__init__(in_channels, out_channels, *geometry, weight_attr, bias_attr, data_format)


class Conv2DTranspose(_ConvTranspose):
    """Transposed convolution over images."""

    _rank = 2


class Conv3DTranspose(_ConvTranspose):
    """Transposed convolution over volumes."""

    _rank = 3
