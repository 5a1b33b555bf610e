"""Which layers are quantized, and how."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from oarlock.nn import Conv2D, Layer, Linear
from oarlock.nn.quant.base import QuanterFactory, SingleLayerConfig
from oarlock.nn.quant.qat import QuantedConv2D, QuantedLinear
from oarlock.nn.quant.stub import QuanterStub, Stub

__all__ = ["QuantConfig", "SingleLayerConfig"]

Item = TypeVar("Item")
Factory = QuanterFactory | None
Mappings = dict[type[Layer], Callable[..., Layer]]

DEFAULT_QAT_LAYER_MAPPINGS: Mappings = {Stub: QuanterStub, Linear: QuantedLinear, Conv2D: QuantedConv2D}


def _listed(items: Item | list[Item]) -> list[Item]:
    return items if isinstance(items, list) else [items]


def _expect_layer_types(*kinds: object) -> None:
    for kind in kinds:
        if not (isinstance(kind, type) and issubclass(kind, Layer)):
            raise TypeError(f"expected a subclass of Layer, not {kind!r}")


class QuantConfig:
    """A layer takes the settings for its name, else for its type, else its parent's, and at the top the global ones."""

    def __init__(self, activation: Factory, weight: Factory) -> None:
        self.global_config = None if activation is None and weight is None else SingleLayerConfig(activation, weight)
        self.default_qat_layer_mapping = DEFAULT_QAT_LAYER_MAPPINGS
        self.qat_layer_mappings = dict(DEFAULT_QAT_LAYER_MAPPINGS)
        self.customized_leaves: list[type[Layer]] = []
        self._by_name: dict[str, SingleLayerConfig] = {}
        self._by_type: dict[type[Layer], SingleLayerConfig] = {}

    def add_layer_config(self, layer: Layer | list[Layer], activation: Factory = None, weight: Factory = None) -> None:
        """Settings for these layers, and for their copies."""
        self.add_name_config([each.full_name() for each in _listed(layer)], activation, weight)

    def add_name_config(self, layer_name: str | list[str], activation: Factory = None, weight: Factory = None) -> None:
        """Settings for the layers with these values of `full_name()`."""
        self._by_name |= dict.fromkeys(_listed(layer_name), SingleLayerConfig(activation, weight))

    def add_type_config(
        self, layer_type: type[Layer] | list[type[Layer]], activation: Factory = None, weight: Factory = None
    ) -> None:
        """Settings for the layers of exactly these types."""
        _expect_layer_types(*_listed(layer_type))
        self._by_type |= dict.fromkeys(_listed(layer_type), SingleLayerConfig(activation, weight))

    def add_qat_layer_mapping(self, source: type[Layer], target: type[Layer]) -> None:
        """Replace each `source` by `target(layer, its settings)`."""
        _expect_layer_types(source, target)
        self.qat_layer_mappings[source] = target

    def add_customized_leaf(self, layer_type: type[Layer]) -> None:
        """Observe the input of such layers as a whole, rather than those of their sublayers."""
        self.customized_leaves.append(layer_type)

    def settings_of(self, layer: Layer, inherited: SingleLayerConfig | None) -> SingleLayerConfig | None:
        """A layer's settings, given its parent's."""
        return self._by_name.get(layer.full_name(), self._by_type.get(type(layer), inherited))

    def details(self) -> str:
        """All the settings, as text."""
        sections = {
            "Global config": self.global_config,
            "Layer type config": self._by_type,
            "Layer prefix config": self._by_name,
        }
        return "".join(f"{title}:\n{section}\n" for title, section in sections.items() if section != {})

    __str__ = details
