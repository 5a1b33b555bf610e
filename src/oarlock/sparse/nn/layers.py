"""Layers for sparse tensors."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from oarlock import nn
from oarlock.core.argument_types import Ints
from oarlock.core.tensor import Tensor
from oarlock.framework.param_attr import ParamAttrLike
from oarlock.nn.initializer import Normal
from oarlock.sparse import ops
from oarlock.sparse.nn import functional as F

__all__ = [
    "BatchNorm",
    "Conv2D",
    "Conv3D",
    "LeakyReLU",
    "MaxPool3D",
    "ReLU",
    "ReLU6",
    "Softmax",
    "SubmConv2D",
    "SubmConv3D",
    "SyncBatchNorm",
]


class ReLU(nn.ReLU, function=F.relu):
    """`relu` of each stored value."""


class ReLU6(nn.ReLU6, function=F.relu6):
    """`relu6` of each stored value."""


class LeakyReLU(nn.LeakyReLU, function=F.leaky_relu):
    """`leaky_relu` of each stored value."""


class Softmax(nn.Softmax, function=F.softmax):
    """The softmax among the stored values along an axis."""


class MaxPool3D(nn.Layer):
    """The largest stored value in each window that has one."""

    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        return_mask: bool = False,
        ceil_mode: bool = False,
        data_format: str = "NDHWC",
        name: str | None = None,
    ) -> None:
        super().__init__()
        if return_mask:
            raise NotImplementedError("return_mask is not supported for sparse tensors")
        self._options = kernel_size, stride, padding, ceil_mode, data_format

    def forward(self, x: Tensor) -> Tensor:
        return F.max_pool3d(x, *self._options)


def _with_dense_channels(x: Tensor) -> Tensor:
    if ops.sparse(x).dense_dim() != 1:
        raise ValueError(f"the channels must be the one dense axis; call to_sparse_coo({x.ndim - 1})")
    return x


class BatchNorm(nn.BatchNorm1D):
    """Batch normalization of the stored values, whose one dense axis is the channels."""

    def __init__(
        self,
        num_features: int,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        weight_attr: ParamAttrLike = None,
        bias_attr: ParamAttrLike = None,
        data_format: str = "NDHWC",
        use_global_stats: bool | None = None,
        name: str | None = None,
    ) -> None:
        if data_format not in F.CHANNELS_LAST.values():
            raise ValueError(f"data_format must be 'NDHWC' or 'NHWC', not {data_format!r}")
        super().__init__(num_features, momentum, epsilon, weight_attr, bias_attr, "NCL", use_global_stats, name)

    def forward(self, input: Tensor) -> Tensor:
        return ops.mapped(super().forward, _with_dense_channels(input))


class SyncBatchNorm(nn.SyncBatchNorm):
    """`BatchNorm` whose statistics in training span all ranks. The channels are last, whatever `data_format` says."""

    def forward(self, x: Tensor) -> Tensor:
        return ops.mapped(lambda values: self._normalize(values, "NC", self._use_global_stats), _with_dense_channels(x))

    @classmethod
    def _replaces(cls, layer: nn.Layer) -> bool:
        return isinstance(layer, BatchNorm)


class _Convolution(nn.Layer):
    _rank: int
    _function: Callable[..., Tensor]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Ints = 0,
        dilation: Ints = 1,
        groups: int = 1,
        padding_mode: str = "zeros",
        weight_attr: ParamAttrLike = None,
        bias_attr: ParamAttrLike = None,
        data_format: str | None = None,
    ) -> None:
        super().__init__()
        if padding_mode != "zeros":
            raise NotImplementedError("a sparse convolution pads only with zeros")
        self._options = stride, padding, dilation, groups, data_format or F.CHANNELS_LAST[self._rank]
        shape = [*F.per_axis(kernel_size, self._rank, "kernel_size"), in_channels, out_channels]
        initializer = Normal(0.0, math.sqrt(2 / math.prod(shape[:-1])))
        self.weight = self.create_parameter(shape, weight_attr, default_initializer=initializer)
        self.bias = self.create_parameter([out_channels], bias_attr, is_bias=True)

    def forward(self, x: Tensor) -> Tensor:
        return type(self)._function(x, self.weight, self.bias, *self._options)


class _SubmanifoldConvolution(_Convolution):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Ints = 0,
        dilation: Ints = 1,
        groups: int = 1,
        padding_mode: str = "zeros",
        key: str | None = None,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        """`key` names neighbour lists that layers may share. They are found anew each time, with the same result."""
        super().__init__(
            in_channels, out_channels, kernel_size, stride, padding, dilation, groups, padding_mode, *args, **kwargs
        )


class Conv2D(_Convolution):
    """A convolution of images, stored wherever a stored value reaches."""

    _rank, _function = 2, F.conv2d


class Conv3D(_Convolution):
    """A convolution of volumes, stored wherever a stored value reaches."""

    _rank, _function = 3, F.conv3d


class SubmConv2D(_SubmanifoldConvolution):
    """A convolution of images, stored only at the input's coordinates."""

    _rank, _function = 2, F.subm_conv2d


class SubmConv3D(_SubmanifoldConvolution):
    """A convolution of volumes, stored only at the input's coordinates."""

    _rank, _function = 3, F.subm_conv3d
