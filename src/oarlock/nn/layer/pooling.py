"""Pooling as layers."""

from __future__ import annotations

from collections.abc import Sequence

from oarlock.core.argument_types import Ints, PaddingLike
from oarlock.core.tensor import Tensor
from oarlock.nn.functional import adaptive_pooling, pooling
from oarlock.nn.layer.function_layer import FunctionLayer, InputFunctionLayer, synonym
from oarlock.tensor.keywords import with_extra_keywords

__all__ = [
    "AdaptiveAvgPool1D",
    "AdaptiveAvgPool2D",
    "AdaptiveAvgPool3D",
    "AdaptiveMaxPool1D",
    "AdaptiveMaxPool2D",
    "AdaptiveMaxPool3D",
    "AvgPool1D",
    "AvgPool2D",
    "AvgPool3D",
    "FractionalMaxPool2D",
    "FractionalMaxPool3D",
    "LPPool1D",
    "LPPool2D",
    "MaxPool1D",
    "MaxPool2D",
    "MaxPool3D",
    "MaxUnPool1D",
    "MaxUnPool2D",
    "MaxUnPool3D",
]


class _WindowPool(FunctionLayer):
    """Shows its window, stride and padding."""

    _shown = 3


class _Unpool(_WindowPool):
    """Takes the positions that max pooling gave as well."""

    def forward(self, x: Tensor, indices: Tensor, output_size: int | Sequence[int | None] | None = None) -> Tensor:  # type: ignore[override]
        *options, own_size = self._values()
        unpooled: Tensor = type(self)._function(x, indices, *options, own_size if output_size is None else output_size)
        return unpooled


class AdaptiveAvgPool1D(InputFunctionLayer, function=adaptive_pooling.adaptive_avg_pool1d):
    """`adaptive_avg_pool1d` as a layer."""

    def __init__(self, output_size: int | Sequence[int | None], name: str | None = None) -> None:
        self._configure(name, output_size=output_size)


class AdaptiveAvgPool2D(FunctionLayer, function=adaptive_pooling.adaptive_avg_pool2d):
    """`adaptive_avg_pool2d` as a layer."""

    output_size = synonym("_output_size")

    def __init__(
        self, output_size: int | Sequence[int | None], data_format: str = "NCHW", name: str | None = None
    ) -> None:
        self._configure(name, _output_size=output_size, _data_format=data_format)

    _shown = 1


class AdaptiveAvgPool3D(FunctionLayer, function=adaptive_pooling.adaptive_avg_pool3d):
    """`adaptive_avg_pool3d` as a layer."""

    output_size = synonym("_output_size")

    def __init__(
        self, output_size: int | Sequence[int | None], data_format: str = "NCDHW", name: str | None = None
    ) -> None:
        self._configure(name, _output_size=output_size, _data_format=data_format)

    _shown = 1


class AdaptiveMaxPool1D(InputFunctionLayer, function=adaptive_pooling.adaptive_max_pool1d):
    """`adaptive_max_pool1d` as a layer."""

    return_indices = synonym("return_mask")

    @with_extra_keywords
    def __init__(
        self, output_size: int | Sequence[int | None], return_mask: bool = False, name: str | None = None
    ) -> None:
        self._configure(name, output_size=output_size, return_mask=return_mask)


class AdaptiveMaxPool2D(FunctionLayer, function=adaptive_pooling.adaptive_max_pool2d):
    """`adaptive_max_pool2d` as a layer."""

    return_indices = synonym("_return_mask")

    @with_extra_keywords
    def __init__(
        self, output_size: int | Sequence[int | None], return_mask: bool = False, name: str | None = None
    ) -> None:
        self._configure(name, _output_size=output_size, _return_mask=return_mask)


class AdaptiveMaxPool3D(FunctionLayer, function=adaptive_pooling.adaptive_max_pool3d):
    """`adaptive_max_pool3d` as a layer."""

    return_indices = synonym("_return_mask")

    @with_extra_keywords
    def __init__(
        self, output_size: int | Sequence[int | None], return_mask: bool = False, name: str | None = None
    ) -> None:
        self._configure(name, _output_size=output_size, _return_mask=return_mask)


class AvgPool1D(_WindowPool, function=pooling.avg_pool1d):
    """`avg_pool1d` as a layer."""

    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: PaddingLike = 0,
        exclusive: bool = True,
        ceil_mode: bool = False,
        name: str | None = None,
    ) -> None:
        self._configure(
            name, kernel_size=kernel_size, stride=stride, padding=padding, exclusive=exclusive, ceil_mode=ceil_mode
        )


class AvgPool2D(_WindowPool, function=pooling.avg_pool2d):
    """`avg_pool2d` as a layer."""

    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: PaddingLike = 0,
        ceil_mode: bool = False,
        exclusive: bool = True,
        divisor_override: float | None = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        self._configure(
            name,
            ksize=kernel_size,
            stride=stride,
            padding=padding,
            ceil_mode=ceil_mode,
            exclusive=exclusive,
            divisor=divisor_override,
            data_format=data_format,
        )


class AvgPool3D(_WindowPool, function=pooling.avg_pool3d):
    """`avg_pool3d` as a layer."""

    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: PaddingLike = 0,
        ceil_mode: bool = False,
        exclusive: bool = True,
        divisor_override: float | None = None,
        data_format: str = "NCDHW",
        name: str | None = None,
    ) -> None:
        self._configure(
            name,
            ksize=kernel_size,
            stride=stride,
            padding=padding,
            ceil_mode=ceil_mode,
            exclusive=exclusive,
            divisor=divisor_override,
            data_format=data_format,
        )


class FractionalMaxPool2D(FunctionLayer, function=adaptive_pooling.fractional_max_pool2d):
    """`fractional_max_pool2d` as a layer."""

    def __init__(
        self,
        output_size: int | Sequence[int | None],
        kernel_size: Ints | None = None,
        random_u: float | None = None,
        return_mask: bool = False,
        name: str | None = None,
    ) -> None:
        self._configure(
            name, _output_size=output_size, _kernel_size=kernel_size, _random_u=random_u, _return_mask=return_mask
        )


class FractionalMaxPool3D(FunctionLayer, function=adaptive_pooling.fractional_max_pool3d):
    """`fractional_max_pool3d` as a layer."""

    def __init__(
        self,
        output_size: int | Sequence[int | None],
        kernel_size: Ints | None = None,
        random_u: float | None = None,
        return_mask: bool = False,
        name: str | None = None,
    ) -> None:
        self._configure(
            name, _output_size=output_size, _kernel_size=kernel_size, _random_u=random_u, _return_mask=return_mask
        )


class LPPool1D(FunctionLayer, function=pooling.lp_pool1d):
    """`lp_pool1d` as a layer."""

    def __init__(
        self,
        norm_type: float,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: PaddingLike = 0,
        ceil_mode: bool = False,
        data_format: str = "NCL",
        name: str | None = None,
    ) -> None:
        self._configure(
            name,
            norm_type=norm_type,
            kernel_size=kernel_size,
            stride=stride,
            padding=padding,
            ceil_mode=ceil_mode,
            data_format=data_format,
        )


class LPPool2D(FunctionLayer, function=pooling.lp_pool2d):
    """`lp_pool2d` as a layer."""

    def __init__(
        self,
        norm_type: float,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: PaddingLike = 0,
        ceil_mode: bool = False,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        self._configure(
            name,
            norm_type=norm_type,
            ksize=kernel_size,
            stride=stride,
            padding=padding,
            ceil_mode=ceil_mode,
            data_format=data_format,
        )


class MaxPool1D(InputFunctionLayer, _WindowPool, function=pooling.max_pool1d):
    """`max_pool1d` as a layer."""

    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: PaddingLike = 0,
        return_mask: bool = False,
        ceil_mode: bool = False,
        name: str | None = None,
    ) -> None:
        self._configure(
            name, kernel_size=kernel_size, stride=stride, padding=padding, return_mask=return_mask, ceil_mode=ceil_mode
        )


class MaxPool2D(_WindowPool, function=pooling.max_pool2d):
    """`max_pool2d` as a layer."""

    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: PaddingLike = 0,
        return_mask: bool = False,
        ceil_mode: bool = False,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        self._configure(
            name,
            ksize=kernel_size,
            stride=stride,
            padding=padding,
            return_mask=return_mask,
            ceil_mode=ceil_mode,
            data_format=data_format,
        )


class MaxPool3D(_WindowPool, function=pooling.max_pool3d):
    """`max_pool3d` as a layer."""

    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: PaddingLike = 0,
        return_mask: bool = False,
        ceil_mode: bool = False,
        data_format: str = "NCDHW",
        name: str | None = None,
    ) -> None:
        self._configure(
            name,
            ksize=kernel_size,
            stride=stride,
            padding=padding,
            return_mask=return_mask,
            ceil_mode=ceil_mode,
            data_format=data_format,
        )


class MaxUnPool1D(_Unpool, function=pooling.max_unpool1d):
    """`max_unpool1d` as a layer."""

    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: PaddingLike = 0,
        data_format: str = "NCL",
        output_size: int | Sequence[int | None] | None = None,
        name: str | None = None,
    ) -> None:
        self._configure(
            name, ksize=kernel_size, stride=stride, padding=padding, data_format=data_format, output_size=output_size
        )


class MaxUnPool2D(_Unpool, function=pooling.max_unpool2d):
    """`max_unpool2d` as a layer."""

    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: PaddingLike = 0,
        data_format: str = "NCHW",
        output_size: int | Sequence[int | None] | None = None,
        name: str | None = None,
    ) -> None:
        self._configure(
            name, ksize=kernel_size, stride=stride, padding=padding, data_format=data_format, output_size=output_size
        )


class MaxUnPool3D(_Unpool, function=pooling.max_unpool3d):
    """`max_unpool3d` as a layer."""

    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: PaddingLike = 0,
        data_format: str = "NCDHW",
        output_size: int | Sequence[int | None] | None = None,
        name: str | None = None,
    ) -> None:
        self._configure(
            name, ksize=kernel_size, stride=stride, padding=padding, data_format=data_format, output_size=output_size
        )
