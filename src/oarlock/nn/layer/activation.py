"""Activation functions as layers."""

from __future__ import annotations

from oarlock.core.tensor import Tensor
from oarlock.framework.initializers import Constant
from oarlock.framework.param_attr import ParamAttrLike
from oarlock.nn.functional import activation as F
from oarlock.nn.layer.function_layer import FunctionLayer, synonym
from oarlock.nn.layer.layers import Layer
from oarlock.tensor.keywords import with_extra_keywords

__all__ = [
    "CELU",
    "ELU",
    "GELU",
    "GLU",
    "SELU",
    "Hardshrink",
    "Hardsigmoid",
    "Hardswish",
    "Hardtanh",
    "LeakyReLU",
    "LogSigmoid",
    "LogSoftmax",
    "Maxout",
    "Mish",
    "PReLU",
    "RReLU",
    "ReLU",
    "ReLU6",
    "Sigmoid",
    "Silu",
    "Softmax",
    "Softmax2D",
    "Softplus",
    "Softshrink",
    "Softsign",
    "Swish",
    "Tanh",
    "Tanhshrink",
    "ThresholdedReLU",
]


class ReLU(FunctionLayer, function=F.relu):
    """`relu` as a layer."""


class ReLU6(FunctionLayer, function=F.relu6):
    """`relu6` as a layer."""


class Sigmoid(FunctionLayer, function=F.sigmoid):
    """`sigmoid` as a layer."""


class Tanh(FunctionLayer, function=F.tanh):
    """`tanh` as a layer."""


class Hardswish(FunctionLayer, function=F.hardswish):
    """`hardswish` as a layer."""


class Hardsigmoid(FunctionLayer, function=F.hardsigmoid):
    """`hardsigmoid` as a layer."""


class Swish(FunctionLayer, function=F.swish):
    """`swish` as a layer."""


class Mish(FunctionLayer, function=F.mish):
    """`mish` as a layer."""


class LogSigmoid(FunctionLayer, function=F.log_sigmoid):
    """`log_sigmoid` as a layer."""


class Softsign(FunctionLayer, function=F.softsign):
    """`softsign` as a layer."""


class Tanhshrink(FunctionLayer, function=F.tanhshrink):
    """`tanhshrink` as a layer."""


class Silu(FunctionLayer, function=F.silu):
    """`silu` as a layer."""

    def __init__(self, inplace: bool = False, name: str | None = None) -> None:
        self._configure(name, _inplace=inplace)


class CELU(FunctionLayer, function=F.celu):
    """`celu` as a layer."""

    def __init__(self, alpha: float = 1.0, name: str | None = None) -> None:
        self._configure(name, _alpha=alpha)


class ELU(FunctionLayer, function=F.elu):
    """`elu` as a layer."""

    def __init__(self, alpha: float = 1.0, name: str | None = None) -> None:
        self._configure(name, _alpha=alpha)


class SELU(FunctionLayer, function=F.selu):
    """`selu` as a layer."""

    def __init__(
        self, scale: float = 1.0507009873554805, alpha: float = 1.6732632423543772, name: str | None = None
    ) -> None:
        self._configure(name, _scale=scale, _alpha=alpha)


class GELU(FunctionLayer, function=F.gelu):
    """`gelu` as a layer."""

    def __init__(self, approximate: bool | str = False, name: str | None = None) -> None:
        self._configure(name, _approximate=approximate)


class GLU(FunctionLayer, function=F.glu):
    """`glu` as a layer."""

    dim = synonym("_axis")

    @with_extra_keywords
    def __init__(self, axis: int = -1, name: str | None = None) -> None:
        self._configure(name, _axis=axis)


class Hardshrink(FunctionLayer, function=F.hardshrink):
    """`hardshrink` as a layer."""

    lambd = synonym("_threshold")

    @with_extra_keywords
    def __init__(self, threshold: float = 0.5, name: str | None = None) -> None:
        self._configure(name, _threshold=threshold)


class Softshrink(FunctionLayer, function=F.softshrink):
    """`softshrink` as a layer."""

    lambd = synonym("_threshold")

    @with_extra_keywords
    def __init__(self, threshold: float = 0.5, name: str | None = None) -> None:
        self._configure(name, _threshold=threshold)


class Hardtanh(FunctionLayer, function=F.hardtanh):
    """`hardtanh` as a layer."""

    def __init__(self, min: float = -1.0, max: float = 1.0, name: str | None = None) -> None:
        self._configure(name, _min=min, _max=max)


class LeakyReLU(FunctionLayer, function=F.leaky_relu):
    """`leaky_relu` as a layer."""

    def __init__(self, negative_slope: float = 0.01, name: str | None = None) -> None:
        self._configure(name, _negative_slope=negative_slope)


class Softplus(FunctionLayer, function=F.softplus):
    """`softplus` as a layer."""

    def __init__(self, beta: float = 1, threshold: float = 20, name: str | None = None) -> None:
        self._configure(name, _beta=beta, _threshold=threshold)


class ThresholdedReLU(FunctionLayer, function=F.thresholded_relu):
    """`thresholded_relu` as a layer."""

    def __init__(self, threshold: float = 1.0, value: float = 0.0, name: str | None = None) -> None:
        self._configure(name, _threshold=threshold, _value=value)


class Softmax(FunctionLayer, function=F.softmax):
    """`softmax` as a layer."""

    def __init__(self, axis: int = -1, name: str | None = None) -> None:
        self._configure(name, _axis=axis)


class LogSoftmax(FunctionLayer, function=F.log_softmax):
    """`log_softmax` as a layer."""

    def __init__(self, axis: int = -1, name: str | None = None) -> None:
        self._configure(name, _axis=axis)


class Maxout(FunctionLayer, function=F.maxout):
    """`maxout` as a layer."""

    def __init__(self, groups: int, axis: int = 1, name: str | None = None) -> None:
        self._configure(name, _groups=groups, _axis=axis)


class RReLU(FunctionLayer, function=F.rrelu):
    """`rrelu` as a layer."""

    def __init__(self, lower: float = 1 / 8, upper: float = 1 / 3, name: str | None = None) -> None:
        self._configure(name, _lower=lower, _upper=upper)

    def forward(self, x: Tensor) -> Tensor:
        return F.rrelu(x, self._lower, self._upper, self.training)


class Softmax2D(FunctionLayer):
    """Softmax over the channels of an image, or of a batch of them."""

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim not in (3, 4):
            raise ValueError(f"the input of Softmax2D must have 3 or 4 dimensions, but its shape is {x.shape}")
        return F.softmax(x, axis=-3)


class PReLU(Layer):
    """A leaky ReLU that learns its slope: one in all, or one for each channel."""

    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        weight_attr: ParamAttrLike = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__()
        self._num_parameters, self._init, self._data_format = num_parameters, init, data_format
        self._weight_attr, self._name = weight_attr, name
        self._weight = self.create_parameter([num_parameters], weight_attr, default_initializer=Constant(init))

    def forward(self, x: Tensor) -> Tensor:
        return F.prelu(x, self._weight, self._data_format)

    def extra_repr(self) -> str:
        options = f"num_parameters={self._num_parameters}, data_format={self._data_format}, init={self._init}"
        return f"{options}, dtype={self._weight.dtype.label}"
