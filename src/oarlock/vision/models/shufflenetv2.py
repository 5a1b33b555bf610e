"""ShuffleNet V2 (Ma, Zhang, Zheng and Sun, 2018)."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from oarlock import nn
from oarlock import tensor as T
from oarlock.core.tensor import Tensor
from oarlock.nn import functional as F
from oarlock.vision.models.parts import Pretrained, conv_block, with_weights

__all__ = [
    "ShuffleNetV2",
    "shufflenet_v2_swish",
    "shufflenet_v2_x0_5",
    "shufflenet_v2_x0_25",
    "shufflenet_v2_x0_33",
    "shufflenet_v2_x1_0",
    "shufflenet_v2_x1_5",
    "shufflenet_v2_x2_0",
]

Activation = type[nn.Layer] | None
_ACTIVATIONS: dict[str | None, Activation] = {"relu": nn.ReLU, "swish": nn.Swish, None: None}
_DEPTHS = (4, 8, 4)
_WIDTHS = {
    0.25: (24, 48, 96, 512),
    0.33: (32, 64, 128, 512),
    0.5: (48, 96, 192, 1024),
    1.0: (116, 232, 464, 1024),
    1.5: (176, 352, 704, 1024),
    2.0: (224, 488, 976, 2048),
}
"""By scale: the channels of the three stages, and of the last convolution."""


def _depthwise(channels: int, stride: int) -> nn.Sequential:
    return conv_block(channels, channels, 3, stride, channels, activation=None)


def _interleaved(left: Tensor, right: Tensor) -> Tensor:
    return F.channel_shuffle(T.concat([left, right], 1), 2)


class _Unit(nn.Layer):
    """Transforms half of the channels, and passes the others on."""

    def __init__(self, half: int, activation: Activation) -> None:
        super().__init__()
        self._conv_pw, self._conv_dw = conv_block(half, half, activation=activation), _depthwise(half, 1)
        self._conv_linear = conv_block(half, half, activation=activation)

    def forward(self, x: Tensor) -> Tensor:
        left, right = T.chunk(x, 2, 1)
        return _interleaved(left, self._conv_linear(self._conv_dw(self._conv_pw(right))))


class _DownsamplingUnit(nn.Layer):
    """Two branches that both read every channel and halve the resolution."""

    def __init__(self, inputs: int, half: int, activation: Activation) -> None:
        super().__init__()
        self._conv_dw_1, self._conv_linear_1 = _depthwise(inputs, 2), conv_block(inputs, half, activation=activation)
        self._conv_pw_2, self._conv_dw_2 = conv_block(inputs, half, activation=activation), _depthwise(half, 2)
        self._conv_linear_2 = conv_block(half, half, activation=activation)

    def forward(self, x: Tensor) -> Tensor:
        left = self._conv_linear_1(self._conv_dw_1(x))
        return _interleaved(left, self._conv_linear_2(self._conv_dw_2(self._conv_pw_2(x))))


class ShuffleNetV2(nn.Layer):
    """Three stages of units that shuffle their channels. `scale` picks the widths."""

    def __init__(
        self, scale: float = 1.0, act: str | None = "relu", num_classes: int = 1000, with_pool: bool = True
    ) -> None:
        super().__init__()
        if scale not in _WIDTHS:
            raise NotImplementedError(f"scale must be one of {list(_WIDTHS)}, not {scale}")
        if act not in _ACTIVATIONS:
            raise ValueError(f"act must be 'relu', 'swish' or None, not {act!r}")
        self.scale, self.num_classes, self.with_pool = scale, num_classes, with_pool
        activation, channels, (*widths, features) = _ACTIVATIONS[act], 24, _WIDTHS[scale]
        self._conv1, self._max_pool = conv_block(3, channels, 3, 2, activation=activation), nn.MaxPool2D(3, 2, 1)
        self._block_list: list[nn.Layer] = []
        for stage, (width, depth) in enumerate(zip(widths, _DEPTHS), 2):
            units: list[nn.Layer] = [_DownsamplingUnit(channels, width // 2, activation)]
            units += [_Unit(width // 2, activation) for _ in range(depth - 1)]
            self._block_list += [self.add_sublayer(f"{stage}_{number}", unit) for number, unit in enumerate(units, 1)]
            channels = width
        self._last_conv = conv_block(channels, features, activation=activation)
        if with_pool:
            self._pool2d_avg = nn.AdaptiveAvgPool2D(1)
        if num_classes > 0:
            self._fc = nn.Linear(features, num_classes)

    def forward(self, inputs: Tensor) -> Tensor:
        x = self._max_pool(self._conv1(inputs))
        for unit in self._block_list:
            x = unit(x)
        x = self._last_conv(x)
        x = self._pool2d_avg(x) if self.with_pool else x
        logits: Tensor = self._fc(x.flatten(1)) if self.num_classes > 0 else x
        return logits


def _variant(name: str, scale: float, **fixed: Any) -> Callable[..., ShuffleNetV2]:
    def build(pretrained: Pretrained = False, **kwargs: Any) -> ShuffleNetV2:
        return with_weights(ShuffleNetV2(scale, **fixed, **kwargs), name, pretrained)

    build.__name__ = build.__qualname__ = name
    build.__doc__ = f"A ShuffleNet V2 of scale {scale}."
    return build


shufflenet_v2_x0_25 = _variant("shufflenet_v2_x0_25", 0.25)
shufflenet_v2_x0_33 = _variant("shufflenet_v2_x0_33", 0.33)
shufflenet_v2_x0_5 = _variant("shufflenet_v2_x0_5", 0.5)
shufflenet_v2_x1_0 = _variant("shufflenet_v2_x1_0", 1.0)
shufflenet_v2_x1_5 = _variant("shufflenet_v2_x1_5", 1.5)
shufflenet_v2_x2_0 = _variant("shufflenet_v2_x2_0", 2.0)
shufflenet_v2_swish = _variant("shufflenet_v2_swish", 1.0, act="swish")
