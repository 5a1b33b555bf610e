"""Putting quanters into a model, and fixing their scales afterwards."""

from __future__ import annotations

import abc
import copy
from collections.abc import Callable

from oarlock.core.tensor import Tensor
from oarlock.nn import Layer
from oarlock.nn.quant.base import BaseQuanter, SingleLayerConfig
from oarlock.nn.quant.format import ConvertibleQuantedLayer, LinearQuanterDequanter
from oarlock.quantization.config import QuantConfig


class ObserveWrapper(Layer):
    """A layer with a quanter on its first input, or else on its result."""

    def __init__(self, observer: Layer, observed: Layer, observe_input: bool = True) -> None:
        super().__init__()
        self._observer, self._observed, self._observe_input = observer, observed, observe_input

    def forward(self, input: Tensor, *others: object, **kwargs: object) -> object:
        if self._observe_input:
            return self._observed(self._observer(input), *others, **kwargs)
        return self._observer(self._observed(input, *others, **kwargs))


def replace_children(parent: Layer, replacement: Callable[[Layer], Layer]) -> None:
    """A child that is held under several names is replaced once, by the same layer."""
    replaced = {id(child): replacement(child) for child in parent.children()}
    for name, child in list(parent._sub_layers.items()):
        if child is not None and replaced[id(child)] is not child:
            parent.add_sublayer(name, replaced[id(child)])


class Quantization(abc.ABC):
    """A way to find a model's scales."""

    def __init__(self, config: QuantConfig) -> None:
        self._config = copy.deepcopy(config)

    @abc.abstractmethod
    def quantize(self, model: Layer, inplace: bool = False) -> Layer:
        """The model with quanters."""

    def convert(self, model: Layer, inplace: bool = False, remain_weight: bool = False) -> Layer:
        """The model with fixed scales, for export. Weights hold their integer levels unless `remain_weight`."""

        def converted(layer: Layer) -> Layer:
            if isinstance(layer, BaseQuanter):
                return LinearQuanterDequanter.from_quanter(layer)
            if not isinstance(layer, ConvertibleQuantedLayer):
                replace_children(layer, converted)
            elif not layer.converted and _has_scales(layer):
                layer._fix_scales(remain_weight)
            return layer

        return converted(model if inplace else copy.deepcopy(model))

    def _with_quanters(self, model: Layer, inplace: bool) -> Layer:
        model = model if inplace else copy.deepcopy(model)
        replace_children(model, lambda child: self._quantized(child, self._config.global_config))
        return model

    def _quantized(self, layer: Layer, inherited: SingleLayerConfig | None) -> Layer:
        config = self._config
        settings = config.settings_of(layer, inherited)
        if settings is not None and type(layer) in config.qat_layer_mappings:
            return config.qat_layer_mappings[type(layer)](layer, settings)
        is_leaf = type(layer) in config.customized_leaves or not layer.sublayers()
        if settings is not None and settings.activation is not None and is_leaf:
            return ObserveWrapper(settings.activation._instance(layer), layer)
        replace_children(layer, lambda child: self._quantized(child, settings))
        return layer

    def __repr__(self) -> str:
        return self._config.details()


def _has_scales(layer: Layer) -> bool:
    """A layer that calibration never reached has none, and stays as it is."""
    return all(child.scales() is not None for child in layer.children() if isinstance(child, BaseQuanter))


class QAT(Quantization):
    """Quantization-aware training: the scales are found while the model learns to live with rounding."""

    def quantize(self, model: Layer, inplace: bool = False) -> Layer:
        """The model with quanters. It must be in training mode."""
        if not model.training:
            raise ValueError("quantization-aware training needs a model in training mode: call model.train()")
        return self._with_quanters(model, inplace)


class PTQ(Quantization):
    """Post-training quantization: the scales are found by running the model on samples."""

    def quantize(self, model: Layer, inplace: bool = False) -> Layer:
        """The model with observers. It must be in evaluation mode."""
        if model.training:
            raise ValueError("post-training quantization needs a model in evaluation mode: call model.eval()")
        return self._with_quanters(model, inplace)
