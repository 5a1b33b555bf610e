"""AlexNet (Krizhevsky, Sutskever and Hinton, 2012)."""

from __future__ import annotations

from typing import Any

from oarlock import nn
from oarlock.core.tensor import Tensor
from oarlock.nn import functional as F
from oarlock.vision.models.parts import Pretrained, classic_dropout, named, uniform, with_weights

__all__ = ["AlexNet", "alexnet"]

_FEATURES = 256 * 6 * 6


def _conv(inputs: int, outputs: int, kernel: int, stride: int = 1, padding: int = 1) -> nn.Conv2D:
    fan_in = inputs * kernel**2
    return nn.Conv2D(inputs, outputs, kernel, stride, padding, weight_attr=uniform(fan_in), bias_attr=uniform(fan_in))


def _pooled(conv: nn.Conv2D) -> nn.Sequential:
    return named(_conv=conv, relu=nn.ReLU(), _pool=nn.MaxPool2D(3, 2))


def _linear(inputs: int, outputs: int) -> nn.Linear:
    return nn.Linear(inputs, outputs, uniform(_FEATURES), uniform(_FEATURES))


class AlexNet(nn.Layer):
    """Five convolutions and three linear layers, for images of 224 by 224 pixels."""

    def __init__(self, num_classes: int = 1000) -> None:
        super().__init__()
        self.num_classes = num_classes
        self._conv1 = _pooled(_conv(3, 64, 11, stride=4, padding=2))
        self._conv2 = _pooled(_conv(64, 192, 5, padding=2))
        self._conv3, self._conv4 = _conv(192, 384, 3), _conv(384, 256, 3)
        self._conv5 = _pooled(_conv(256, 256, 3))
        if num_classes > 0:
            self._drop1, self._fc6 = classic_dropout(0.5), _linear(_FEATURES, 4096)
            self._drop2, self._fc7 = classic_dropout(0.5), _linear(4096, 4096)
            self._fc8 = _linear(4096, num_classes)

    def forward(self, inputs: Tensor) -> Tensor:
        x = self._conv2(self._conv1(inputs))
        x = self._conv5(F.relu(self._conv4(F.relu(self._conv3(x)))))
        if self.num_classes <= 0:
            return x  # type: ignore[no-any-return]
        x = F.relu(self._fc6(self._drop1(x.flatten(1))))
        logits: Tensor = self._fc8(F.relu(self._fc7(self._drop2(x))))
        return logits


def alexnet(pretrained: Pretrained = False, **kwargs: Any) -> AlexNet:
    """An `AlexNet`, optionally with ImageNet weights."""
    return with_weights(AlexNet(**kwargs), "AlexNet", pretrained)
