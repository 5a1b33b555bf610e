"""SqueezeNet (Iandola et al., 2016)."""

from __future__ import annotations

from typing import Any

from oarlock import nn
from oarlock import tensor as T
from oarlock.core.tensor import Tensor
from oarlock.nn import functional as F
from oarlock.vision.models.parts import Pretrained, classic_dropout, named, with_weights

__all__ = ["SqueezeNet", "squeezenet1_0", "squeezenet1_1"]

_SQUEEZED = (16, 16, 32, 32, 48, 48, 64, 64)
_POOLED_AFTER = {"1.0": (3, 7), "1.1": (2, 4)}
"""By version: which fire modules, counted from 1, a pooling follows."""


def _conv(inputs: int, outputs: int, kernel: int) -> nn.Sequential:
    return named(_conv=nn.Conv2D(inputs, outputs, kernel, padding=kernel // 2), relu=nn.ReLU())


class _Fire(nn.Layer):
    """Squeezes its input to a few channels, then expands those eightfold."""

    def __init__(self, inputs: int, squeezed: int) -> None:
        super().__init__()
        self._conv = _conv(inputs, squeezed, 1)
        self._conv_path1, self._conv_path2 = _conv(squeezed, 4 * squeezed, 1), _conv(squeezed, 4 * squeezed, 3)

    def forward(self, x: Tensor) -> Tensor:
        x = self._conv(x)
        return T.concat([self._conv_path1(x), self._conv_path2(x)], 1)


class SqueezeNet(nn.Layer):
    """Eight fire modules. Version "1.1" has a smaller stem than "1.0", and pools earlier."""

    def __init__(self, version: str, num_classes: int = 1000, with_pool: bool = True) -> None:
        super().__init__()
        if version not in _POOLED_AFTER:
            raise ValueError(f"version must be '1.0' or '1.1', not {version!r}")
        self.version, self.num_classes, self.with_pool = version, num_classes, with_pool
        channels, kernel, padding = (96, 7, 0) if version == "1.0" else (64, 3, 1)
        self._conv, self._pool = nn.Conv2D(3, channels, kernel, 2, padding), nn.MaxPool2D(3, 2)
        self._fires: list[nn.Layer] = []
        for number, squeezed in enumerate(_SQUEEZED, 1):
            self._fires.append(self.add_sublayer(f"_conv{number}", _Fire(channels, squeezed)))
            channels = 8 * squeezed
        if num_classes > 0:
            self._drop, self._conv9 = classic_dropout(0.5), nn.Conv2D(channels, num_classes, 1)
        self._avg_pool = nn.AdaptiveAvgPool2D(1)

    def forward(self, inputs: Tensor) -> Tensor:
        x = self._pool(F.relu(self._conv(inputs)))
        for number, fire in enumerate(self._fires, 1):
            x = fire(x)
            if number in _POOLED_AFTER[self.version]:
                x = self._pool(x)
        if self.num_classes > 0:
            x = self._conv9(self._drop(x))
        logits: Tensor = self._avg_pool(F.relu(x)).flatten(1) if self.with_pool else x
        return logits


def squeezenet1_0(pretrained: Pretrained = False, **kwargs: Any) -> SqueezeNet:
    """The SqueezeNet of the paper."""
    return with_weights(SqueezeNet("1.0", **kwargs), "SqueezeNet1_0", pretrained)


def squeezenet1_1(pretrained: Pretrained = False, **kwargs: Any) -> SqueezeNet:
    """The revised SqueezeNet, which computes less."""
    return with_weights(SqueezeNet("1.1", **kwargs), "SqueezeNet1_1", pretrained)
