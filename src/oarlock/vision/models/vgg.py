"""VGG (Simonyan and Zisserman, 2015)."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from oarlock import nn
from oarlock.core.tensor import Tensor
from oarlock.vision.models.parts import Pretrained, with_weights

__all__ = ["VGG", "vgg11", "vgg13", "vgg16", "vgg19"]


class VGG(nn.Layer):
    """A classifier on top of `features`, which must give 512 channels."""

    def __init__(self, features: nn.Layer, num_classes: int = 1000, with_pool: bool = True) -> None:
        super().__init__()
        self.features, self.num_classes, self.with_pool = features, num_classes, with_pool
        if with_pool:
            self.avgpool = nn.AdaptiveAvgPool2D((7, 7))
        if num_classes > 0:
            hidden = [
                layer for width in (512 * 7 * 7, 4096) for layer in (nn.Linear(width, 4096), nn.ReLU(), nn.Dropout())
            ]
            self.classifier = nn.Sequential(*hidden, nn.Linear(4096, num_classes))

    def forward(self, x: Tensor) -> Tensor:
        x = self.features(x)
        x = self.avgpool(x) if self.with_pool else x
        logits: Tensor = self.classifier(x.flatten(1)) if self.num_classes > 0 else x
        return logits


def _variant(name: str, depths: tuple[int, ...]) -> Callable[..., VGG]:
    def build(pretrained: Pretrained = False, batch_norm: bool = False, **kwargs: Any) -> VGG:
        layers: list[nn.Layer] = []
        channels = 3
        for width, depth in zip((64, 128, 256, 512, 512), depths):
            for _ in range(depth):
                layers.append(nn.Conv2D(channels, width, 3, padding=1))
                layers += [nn.BatchNorm2D(width), nn.ReLU()] if batch_norm else [nn.ReLU()]
                channels = width
            layers.append(nn.MaxPool2D(2, 2))
        return with_weights(VGG(nn.Sequential(*layers), **kwargs), f"{name}_bn" if batch_norm else name, pretrained)

    build.__name__ = build.__qualname__ = name
    build.__doc__ = f"A VGG whose stages have {depths} convolutions."
    return build


vgg11 = _variant("vgg11", (1, 1, 2, 2, 2))
vgg13 = _variant("vgg13", (2, 2, 2, 2, 2))
vgg16 = _variant("vgg16", (2, 2, 3, 3, 3))
vgg19 = _variant("vgg19", (2, 2, 4, 4, 4))
