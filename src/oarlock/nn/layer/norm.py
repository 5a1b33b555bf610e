"""Normalization as layers."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from oarlock.amp.policy import without_autocast
from oarlock.core import primitives as P
from oarlock.core.argument_types import Ints, is_several
from oarlock.core.conversion import widened_dtype
from oarlock.core.settings import settings
from oarlock.core.state import grad_mode
from oarlock.core.tensor import Tensor
from oarlock.device.places import DeviceLike
from oarlock.framework.initializers import Constant, Normal
from oarlock.framework.param_attr import ParamAttr, ParamAttrLike
from oarlock.ir import DType, DTypeLike, as_dtype
from oarlock.nn.functional import activation
from oarlock.nn.functional import norm as F
from oarlock.nn.functional.arguments import FORMATS, is_channels_last
from oarlock.nn.keywords import also_named
from oarlock.nn.layer.function_layer import InputFunctionLayer
from oarlock.nn.layer.layers import Layer
from oarlock.tensor.keywords import with_extra_keywords

__all__ = [
    "BatchNorm",
    "BatchNorm1D",
    "BatchNorm2D",
    "BatchNorm3D",
    "GroupNorm",
    "InstanceNorm1D",
    "InstanceNorm2D",
    "InstanceNorm3D",
    "LayerNorm",
    "LocalResponseNorm",
    "SpectralNorm",
    "SyncBatchNorm",
]

_LEGACY_OPTIONS = {"hard_sigmoid": {"slope": 0.2}, "leaky_relu": {"negative_slope": 0.02}}
"""Where an activation that `act` names has other defaults than the function."""


def _scale_and_shift(
    layer: Layer,
    size: int,
    weight_attr: ParamAttrLike,
    bias_attr: ParamAttrLike,
    dtype: DTypeLike | None = None,
    device: DeviceLike = None,
) -> tuple[Any, Any]:
    layer._weight_attr, layer._bias_attr = weight_attr, bias_attr
    weight = layer.create_parameter([size], weight_attr, dtype, False, Constant(1.0), device)
    return weight, layer.create_parameter([size], bias_attr, dtype, is_bias=True, device=device)


def _expect_ranks(layer: Layer, x: Tensor, allowed: Sequence[int]) -> None:
    if x.ndim not in allowed:
        wanted = " or ".join(map(str, allowed))
        raise ValueError(
            f"the input of {type(layer).__name__} must have {wanted} dimensions, but its shape is {x.shape}"
        )


class _RunningStatistics(Layer):
    """What the legacy batch norm and the newer ones share. As in Paddle, the statistics are frozen parameters."""

    _keeps_float32 = True

    def _create(
        self, size: int, attrs: tuple[ParamAttrLike, ParamAttrLike], names: Sequence[str | None], dtype: DType
    ) -> None:
        dtype = widened_dtype(dtype)
        self._dtype = dtype.label
        self.weight, self.bias = _scale_and_shift(self, size, *attrs, dtype)
        self._mean, self._variance = (
            self.create_parameter([size], ParamAttr(name, Constant(start), trainable=False), dtype)
            for name, start in zip(names, (0.0, 1.0))
        )

    def _normalize(self, x: Tensor, data_format: str, use_global_stats: bool | None) -> Tensor:
        tensors = self._mean, self._variance, self.weight, self.bias
        return F.batch_norm(x, *tensors, self.training, self._momentum, self._epsilon, data_format, use_global_stats)


class BatchNorm(_RunningStatistics):
    """The older batch norm, for any number of spatial axes. `act` names an activation to apply afterwards."""

    def __init__(
        self,
        num_channels: int,
        act: str | None = None,
        is_test: bool = False,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        param_attr: ParamAttrLike = None,
        bias_attr: ParamAttrLike = None,
        dtype: DTypeLike = "float32",
        data_layout: str = "NCHW",
        in_place: bool = False,
        moving_mean_name: str | None = None,
        moving_variance_name: str | None = None,
        do_model_average_for_mean_and_var: bool = True,
        use_global_stats: bool = False,
        trainable_statistics: bool = False,
    ) -> None:
        super().__init__()
        self._act, self._momentum, self._epsilon, self._data_layout = act, momentum, epsilon, data_layout
        if act is not None:
            self._activation()
        self.training = not is_test
        self._is_test, self._in_place, self._param_attr = is_test, in_place, param_attr
        self._use_global_stats, self._trainable_statistics = use_global_stats, trainable_statistics
        self._create(num_channels, (param_attr, bias_attr), (moving_mean_name, moving_variance_name), as_dtype(dtype))
        self._mean.do_model_average = self._variance.do_model_average = do_model_average_for_mean_and_var

    def _activation(self) -> Any:
        name = str(self._act).replace("hard_", "hard")
        if name not in activation.__all__:
            raise ValueError(f"act must name an activation function, such as 'relu', not {self._act!r}")
        return functools.partial(getattr(activation, name), **_LEGACY_OPTIONS.get(str(self._act), {}))

    def forward(self, input: Tensor) -> Tensor:
        mode_decides = not (self._use_global_stats or self._trainable_statistics)
        y = self._normalize(input, self._data_layout, None if mode_decides else bool(self._use_global_stats))
        return y if self._act is None else self._activation()(y)


class _BatchNormBase(_RunningStatistics):
    _input_ranks: tuple[int, ...] = (2, 3, 4, 5)
    _default_format = "NCHW"

    def __init__(
        self,
        num_features: int,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        weight_attr: ParamAttrLike = None,
        bias_attr: ParamAttrLike = None,
        data_format: str | None = None,
        use_global_stats: bool | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__()
        self._num_features, self._momentum, self._epsilon = num_features, momentum, epsilon
        self._data_format = data_format or self._default_format
        self._use_global_stats, self._name = use_global_stats, name
        is_channels_last(self._data_format)
        names = [name and f"{name}_{statistic}" for statistic in ("mean", "variance")]
        self._create(num_features, (weight_attr, bias_attr), names, settings.default_dtype)

    def forward(self, input: Tensor) -> Tensor:
        _expect_ranks(self, input, self._input_ranks)
        return self._normalize(input, self._data_format, self._use_global_stats)

    def extra_repr(self) -> str:
        text = f"num_features={self._num_features}, momentum={self._momentum}, epsilon={self._epsilon}"
        text += "" if self._data_format == "NCHW" else f", data_format={self._data_format}"
        return f"{text}, name={self._name}" if self._name else text


class BatchNorm1D(_BatchNormBase):
    """Batch normalization of vectors or sequences."""

    _input_ranks, _default_format = (2, 3), "NCL"


class BatchNorm2D(_BatchNormBase):
    """Batch normalization of images."""

    _input_ranks = (4,)


class BatchNorm3D(_BatchNormBase):
    """Batch normalization of volumes."""

    _input_ranks, _default_format = (5,), "NCDHW"


class SyncBatchNorm(_BatchNormBase):
    """Batch normalization for any number of spatial axes. In training, its statistics span all ranks."""

    def __init__(
        self,
        num_features: int,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        weight_attr: ParamAttrLike = None,
        bias_attr: ParamAttrLike = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(num_features, momentum, epsilon, weight_attr, bias_attr, data_format, None, name)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x)

    def _normalize(self, x: Tensor, data_format: str, use_global_stats: bool | None) -> Tensor:
        from oarlock.comm.primitives import reduce_over_ranks
        from oarlock.comm.world import all_ranks

        if len(all_ranks()) == 1:
            return super()._normalize(x, data_format, use_global_stats)
        total = functools.partial(reduce_over_ranks, operation="sum", ranks=all_ranks())
        options = self.training, self._momentum, self._epsilon, data_format, use_global_stats
        return F.pooled_batch_norm(x, self._mean, self._variance, self.weight, self.bias, *options, total)

    @classmethod
    def _replaces(cls, layer: Layer) -> bool:
        return isinstance(layer, _BatchNormBase) and not isinstance(layer, cls)

    @classmethod
    def convert_sync_batchnorm(cls, layer: Layer) -> Layer:
        """Replace each BatchNorm1D, 2D and 3D in a tree by one of these, which shares its tensors."""
        result = layer
        if cls._replaces(layer):
            result = cls(layer._num_features, layer._momentum, layer._epsilon, data_format=layer._data_format)
            result.training, result._use_global_stats = layer.training, layer._use_global_stats
            for name in ("weight", "bias", "_mean", "_variance"):
                setattr(result, name, getattr(layer, name))
        for name, child in layer.named_children():
            result.add_sublayer(name, cls.convert_sync_batchnorm(child))
        return result


class _InstanceNormBase(Layer):
    _keeps_float32 = True

    _rank: int

    def __init__(
        self,
        num_features: int,
        epsilon: float = 1e-5,
        momentum: float = 0.9,
        weight_attr: ParamAttrLike = None,
        bias_attr: ParamAttrLike = None,
        data_format: str | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__()
        self._num_features, self._epsilon, self._momentum = num_features, epsilon, momentum
        self._data_format = data_format or FORMATS[self._rank][0]
        self.scale, self.bias = _scale_and_shift(self, num_features, weight_attr, bias_attr)

    def forward(self, input: Tensor) -> Tensor:
        _expect_ranks(self, input, (2, 3) if self._rank == 1 else (self._rank + 2,))
        return F.instance_norm(
            input, weight=self.scale, bias=self.bias, eps=self._epsilon, data_format=self._data_format
        )

    def extra_repr(self) -> str:
        return f"num_features={self._num_features}, epsilon={self._epsilon}"


class InstanceNorm1D(_InstanceNormBase):
    """Standardizes each channel of each sequence."""

    _rank = 1


class InstanceNorm2D(_InstanceNormBase):
    """Standardizes each channel of each image."""

    _rank = 2


class InstanceNorm3D(_InstanceNormBase):
    """Standardizes each channel of each volume."""

    _rank = 3


class GroupNorm(Layer):
    """Standardizes each sample over each group of consecutive channels."""

    @with_extra_keywords
    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        epsilon: float = 1e-5,
        *,
        affine: bool = True,
        device: DeviceLike = None,
        dtype: DTypeLike | None = None,
        weight_attr: ParamAttrLike = None,
        bias_attr: ParamAttrLike = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__()
        is_channels_last(data_format)
        self._num_groups, self._num_channels = num_groups, num_channels
        self._epsilon, self._data_format = epsilon, data_format
        attrs: tuple[ParamAttrLike, ParamAttrLike] = (weight_attr, bias_attr) if affine else (False, False)
        self.weight, self.bias = _scale_and_shift(self, num_channels, *attrs, dtype, device)

    def forward(self, input: Tensor) -> Tensor:
        return F.group_norm(input, self._num_groups, self._epsilon, self.weight, self.bias, self._data_format)

    def extra_repr(self) -> str:
        return f"num_groups={self._num_groups}, num_channels={self._num_channels}, epsilon={self._epsilon}"


class LayerNorm(Layer):
    """Standardizes over the trailing axes. As in Paddle, its weight and bias are flat."""

    _keeps_float32 = True

    @also_named(eps="epsilon")
    def __init__(
        self,
        normalized_shape: Ints,
        epsilon: float = 1e-5,
        *,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: DTypeLike | None = None,
        weight_attr: ParamAttrLike = None,
        bias_attr: ParamAttrLike = None,
        name: str | None = None,
    ) -> None:
        super().__init__()
        self._normalized_shape = list(normalized_shape) if is_several(normalized_shape) else [normalized_shape]
        self._epsilon = epsilon
        attrs = (weight_attr if elementwise_affine else False, bias_attr if elementwise_affine and bias else False)
        self.weight, self.bias = _scale_and_shift(self, math.prod(self._normalized_shape), *attrs, dtype, device)

    def forward(self, input: Tensor) -> Tensor:
        return F.layer_norm(input, self._normalized_shape, self.weight, self.bias, self._epsilon)

    def extra_repr(self) -> str:
        return f"normalized_shape={self._normalized_shape}, epsilon={self._epsilon}"


class LocalResponseNorm(InputFunctionLayer, function=F.local_response_norm):
    """`local_response_norm` as a layer."""

    _shown = 4

    def __init__(
        self,
        size: int,
        alpha: float = 1e-4,
        beta: float = 0.75,
        k: float = 1.0,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        self._configure(name, size=size, alpha=alpha, beta=beta, k=k, data_format=data_format)


@without_autocast
def spectrally_normalized(
    weight: Tensor, u: Tensor, v: Tensor, dim: int, iterations: int, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The weight over its largest singular value, and the estimates of that value's vectors after power iteration."""
    matrix = P.reshape(P.move_axis(weight, dim, 0), shape=(u.size, v.size))
    u, v = u.new_cell(), v.new_cell()
    with grad_mode(False):
        for _ in range(iterations):
            v = F.normalize(u @ matrix, axis=0, epsilon=eps)
            u = F.normalize(matrix @ v, axis=0, epsilon=eps)
    return weight / (u @ (matrix @ v)), u, v


class SpectralNorm(Layer):
    """Divides the weight that it is called with by an estimate of its largest singular value."""

    def __init__(
        self,
        weight_shape: Sequence[int],
        dim: int = 0,
        power_iters: int = 1,
        eps: float = 1e-12,
        dtype: DTypeLike = "float32",
    ) -> None:
        super().__init__(dtype=dtype)
        if not -len(weight_shape) <= dim < len(weight_shape) or min(weight_shape) < 1:
            raise ValueError(f"SpectralNorm needs positive sizes and one of their axes, not {weight_shape} and {dim}")
        self._weight_shape, self._dim, self._power_iters, self._eps = list(weight_shape), dim, power_iters, eps
        frozen, rows = ParamAttr(initializer=Normal(), trainable=False), weight_shape[dim]
        self.weight_u = self.create_parameter([rows], frozen, dtype)
        self.weight_v = self.create_parameter([math.prod(weight_shape) // rows], frozen, dtype)

    def forward(self, x: Tensor) -> Tensor:
        return spectrally_normalized(x, self.weight_u, self.weight_v, self._dim, self._power_iters, self._eps)[0]
