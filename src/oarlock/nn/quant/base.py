"""What a quanter is, and how a configuration makes one for each layer."""

from __future__ import annotations

import abc
from collections.abc import Callable
from typing import NamedTuple

from oarlock.core.tensor import Array, Tensor
from oarlock.nn.layer.layers import Layer


class BaseQuanter(Layer, metaclass=abc.ABCMeta):
    """A layer that simulates quantization, and knows the grid that it rounds to."""

    @abc.abstractmethod
    def forward(self, input: Tensor) -> Tensor: ...

    @abc.abstractmethod
    def scales(self) -> Tensor | Array | None:
        """The largest magnitudes, or None before any have been seen."""

    @abc.abstractmethod
    def zero_points(self) -> Tensor | Array | None:
        """The levels that stand for zero. None means level 0."""

    @abc.abstractmethod
    def quant_axis(self) -> int:
        """The axis whose slices have scales of their own, or -1."""

    @abc.abstractmethod
    def bit_length(self) -> int:
        """The bits of a level."""


class BaseObserver(BaseQuanter):
    """A quanter that gathers statistics and leaves its input as it is."""

    @abc.abstractmethod
    def cal_thresholds(self) -> None:
        """Compute the scales from the statistics."""


class QuanterFactory(abc.ABC):
    """Holds the arguments of a quanter, so that each layer can have one of its own."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        self.args, self.kwargs = args, kwargs

    @abc.abstractmethod
    def _get_class(self) -> Callable[..., BaseQuanter]:
        """The quanter's class, which takes the layer and then the arguments."""

    def _instance(self, layer: Layer) -> BaseQuanter:
        return self._get_class()(layer, *self.args, **self.kwargs)

    def __repr__(self) -> str:
        arguments = [*map(str, self.args), *(f"{key}={value}" for key, value in self.kwargs.items())]
        return f"{type(self).__name__}({','.join(arguments)})"


ObserverFactory = QuanterFactory


class SingleLayerConfig(NamedTuple):
    """How one layer's input and weight are quantized."""

    activation: QuanterFactory | None
    weight: QuanterFactory | None

    def __str__(self) -> str:
        return f"activation: {self.activation}\nweight: {self.weight}"


def quanter_for(layer: Layer, factory: QuanterFactory | None) -> BaseQuanter | None:
    """The factory's quanter, if there is a factory."""
    return None if factory is None else factory._instance(layer)


def applied(quanter: Layer | None, x: Tensor) -> Tensor:
    """`quanter(x)`, if there is a quanter."""
    return x if quanter is None else quanter(x)
