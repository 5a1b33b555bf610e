"""The simple layers of `paddle.compat.nn`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import ClassVar

from oarlock import nn
from oarlock.compat.names.compat.nn.functional import Sizes, linear, softmax, unfold
from oarlock.core.tensor import Tensor
from oarlock.device.places import DeviceLike
from oarlock.ir import DTypeLike
from oarlock.nn import functional as F
from oarlock.nn.layer.function_layer import InputFunctionLayer


class Linear(nn.Layer):
    """`input @ weight.T + bias`, with a weight of shape `[out_features, in_features]`."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        create = functools.partial(
            self.create_parameter, dtype=dtype, device=device, default_initializer=self._initializer()
        )
        self.weight = create([out_features, in_features])
        self.bias = create([out_features], is_bias=True) if bias else None

    def _initializer(self) -> nn.initializer.Uniform:
        bound = self.in_features**-0.5 if self.in_features else 0.0
        return nn.initializer.Uniform(-bound, bound)

    def reset_parameters(self) -> None:
        """Draw the weight and the bias again."""
        for parameter in self.parameters():
            self._initializer()(parameter)

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}, bias={self.bias is not None}"


class Softmax(InputFunctionLayer, function=softmax):
    """`exp(input)`, scaled to sum to one along `dim`."""

    def __init__(self, dim: int | None = None) -> None:
        self._configure(None, dim=dim)


class Unfold(InputFunctionLayer, function=unfold):
    """Each sliding window as a column."""

    def __init__(self, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1) -> None:
        self._configure(None, kernel_size=kernel_size, dilation=dilation, padding=padding, stride=stride)


class _AveragePool(nn.Layer):
    _pool: ClassVar[Callable[..., Tensor]]

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        super().__init__()
        self.kernel_size, self.stride, self.padding = kernel_size, kernel_size if stride is None else stride, padding
        self.ceil_mode, self.count_include_pad, self.divisor_override = ceil_mode, count_include_pad, divisor_override

    def forward(self, input: Tensor) -> Tensor:
        options: dict[str, int] = {"ceil_mode": self.ceil_mode, "exclusive": not self.count_include_pad}
        if self.divisor_override is not None:
            options["divisor_override"] = self.divisor_override
        return type(self)._pool(input, self.kernel_size, self.stride, self.padding, **options)

    def extra_repr(self) -> str:
        return f"kernel_size={self.kernel_size}, stride={self.stride}, padding={self.padding}"


class AvgPool1D(_AveragePool):
    """The mean of each window of `[batch, channels, length]`."""

    _pool = F.avg_pool1d

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode, count_include_pad)


class AvgPool2D(_AveragePool):
    """The mean of each window of `[batch, channels, height, width]`."""

    _pool = F.avg_pool2d


class AvgPool3D(_AveragePool):
    """The mean of each window of `[batch, channels, depth, height, width]`."""

    _pool = F.avg_pool3d
