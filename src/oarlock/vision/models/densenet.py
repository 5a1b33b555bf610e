"""DenseNet (Huang, Liu, van der Maaten and Weinberger, 2017)."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from oarlock import nn
from oarlock import tensor as T
from oarlock.core.tensor import Tensor
from oarlock.vision.models.parts import Pretrained, classic_dropout, named, uniform, with_weights

__all__ = ["DenseNet", "densenet121", "densenet161", "densenet169", "densenet201", "densenet264"]

_PLANS = {
    121: (32, (6, 12, 24, 16)),
    161: (48, (6, 12, 36, 24)),
    169: (32, (6, 12, 32, 32)),
    201: (32, (6, 12, 48, 32)),
    264: (32, (6, 12, 64, 48)),
}
"""By depth: how many channels each layer adds, and how many layers each block has."""


def _preactivated(inputs: int, outputs: int, kernel: int) -> nn.Sequential:
    norm = nn.BatchNorm(inputs, act="relu")
    return named(_batch_norm=norm, _conv=nn.Conv2D(inputs, outputs, kernel, padding=kernel // 2, bias_attr=False))


class _DenseLayer(nn.Layer):
    """Appends `growth` new channels to those that it is given."""

    def __init__(self, inputs: int, bottleneck: int, growth: int, dropout: float) -> None:
        super().__init__()
        self.bn_ac_func1, self.bn_ac_func2 = _preactivated(inputs, bottleneck, 1), _preactivated(bottleneck, growth, 3)
        self.dropout_func = classic_dropout(dropout) if dropout else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return T.concat([x, self.dropout_func(self.bn_ac_func2(self.bn_ac_func1(x)))], 1)


class DenseNet(nn.Layer):
    """Four blocks, within which each layer reads all the earlier ones. `bn_size` widens the layers' bottlenecks."""

    def __init__(
        self, layers: int = 121, bn_size: int = 4, dropout: float = 0.0, num_classes: int = 1000, with_pool: bool = True
    ) -> None:
        super().__init__()
        if layers not in _PLANS:
            raise ValueError(f"layers must be one of {list(_PLANS)}, not {layers}")
        self.num_classes, self.with_pool = num_classes, with_pool
        growth, depths = _PLANS[layers]
        channels = 2 * growth
        stem = nn.Conv2D(3, channels, 7, 2, 3, bias_attr=False)
        self.conv1_func = named(_conv=stem, _batch_norm=nn.BatchNorm(channels, act="relu"))
        self.pool2d_max = nn.MaxPool2D(3, 2, 1)
        self._stages: list[nn.Layer] = []
        for stage, depth in enumerate(depths, 2):
            if self._stages:
                transition = named(conv_ac_func=_preactivated(channels, channels // 2, 1), pool2d_avg=nn.AvgPool2D(2))
                self._stages.append(self.add_sublayer(f"tr_conv{stage - 1}_blk", transition))
                channels //= 2
            block = nn.Sequential()
            for number in range(1, depth + 1):
                block.add_sublayer(f"conv{stage}_{number}", _DenseLayer(channels, bn_size * growth, growth, dropout))
                channels += growth
            self._stages.append(self.add_sublayer(f"db_conv_{stage}", block))
        self.batch_norm = nn.BatchNorm(channels, act="relu")
        if with_pool:
            self.pool2d_avg = nn.AdaptiveAvgPool2D(1)
        if num_classes > 0:
            self.out = nn.Linear(channels, num_classes, uniform(channels))

    def forward(self, input: Tensor) -> Tensor:
        x = self.pool2d_max(self.conv1_func(input))
        for stage in self._stages:
            x = stage(x)
        x = self.batch_norm(x)
        x = self.pool2d_avg(x) if self.with_pool else x
        logits: Tensor = self.out(x.flatten(1)) if self.num_classes > 0 else x
        return logits


def _variant(layers: int) -> Callable[..., DenseNet]:
    def build(pretrained: Pretrained = False, **kwargs: Any) -> DenseNet:
        return with_weights(DenseNet(layers, **kwargs), f"DenseNet{layers}", pretrained)

    build.__name__ = build.__qualname__ = f"densenet{layers}"
    build.__doc__ = f"A DenseNet of {layers} layers."
    return build


densenet121 = _variant(121)
densenet161 = _variant(161)
densenet169 = _variant(169)
densenet201 = _variant(201)
densenet264 = _variant(264)
