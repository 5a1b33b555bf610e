"""MobileNet V1 (Howard et al., 2017), V2 (Sandler et al., 2018) and V3 (Howard et al., 2019)."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from oarlock import nn
from oarlock.core.tensor import Tensor
from oarlock.vision.models.parts import Model, Pretrained, conv_block, rounded_channels, with_weights

__all__ = [
    "MobileNetV1",
    "MobileNetV2",
    "MobileNetV3Large",
    "MobileNetV3Small",
    "mobilenet_v1",
    "mobilenet_v2",
    "mobilenet_v3_large",
    "mobilenet_v3_small",
]


class MobileNetV1(nn.Layer):
    """Depthwise separable convolutions. `scale` multiplies every width."""

    def __init__(self, scale: float = 1.0, num_classes: int = 1000, with_pool: bool = True) -> None:
        super().__init__()
        self.scale, self.num_classes, self.with_pool = scale, num_classes, with_pool
        channels = int(32 * scale)
        self.conv1 = conv_block(3, channels, 3, 2)
        self.dwsl = []
        steps = [("2_1", 64, 1), ("2_2", 128, 2), ("3_1", 128, 1), ("3_2", 256, 2), ("4_1", 256, 1), ("4_2", 512, 2)]
        steps += [*[(f"5_{number}", 512, 1) for number in range(1, 6)], ("5_6", 1024, 2), ("6", 1024, 1)]
        for suffix, width, stride in steps:
            inputs, channels = channels, int(width * scale)
            depthwise, pointwise = conv_block(inputs, inputs, 3, stride, inputs), conv_block(inputs, channels)
            pair = nn.Sequential(("_depthwise_conv", depthwise), ("_pointwise_conv", pointwise))
            self.dwsl.append(self.add_sublayer(f"conv{suffix}", pair))
        if with_pool:
            self.pool2d_avg = nn.AdaptiveAvgPool2D(1)
        if num_classes > 0:
            self.fc = nn.Linear(channels, num_classes)

    def forward(self, x: Tensor) -> Tensor:
        for layer in (self.conv1, *self.dwsl):
            x = layer(x)
        x = self.pool2d_avg(x) if self.with_pool else x
        return self.fc(x.flatten(1)) if self.num_classes > 0 else x


class _InvertedResidual(nn.Layer):
    def __init__(self, inputs: int, outputs: int, stride: int, expansion: int) -> None:
        super().__init__()
        self.has_shortcut, wide = stride == 1 and inputs == outputs, inputs * expansion
        widening = [conv_block(inputs, wide, activation=nn.ReLU6)] if expansion > 1 else []
        depthwise = conv_block(wide, wide, 3, stride, wide, nn.ReLU6)
        self.conv = nn.Sequential(*widening, depthwise, *conv_block(wide, outputs, activation=None))

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = x + self.conv(x) if self.has_shortcut else self.conv(x)
        return output


class MobileNetV2(nn.Layer):
    """Inverted residual blocks. `scale` multiplies every width."""

    def __init__(self, scale: float = 1.0, num_classes: int = 1000, with_pool: bool = True) -> None:
        super().__init__()
        self.num_classes, self.with_pool = num_classes, with_pool
        channels, self.last_channel = rounded_channels(32 * scale), rounded_channels(1280 * max(1, scale))
        layers: list[nn.Layer] = [conv_block(3, channels, 3, 2, activation=nn.ReLU6)]
        stages = [(16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]
        for stage, (width, count, stride) in enumerate(stages):
            for number in range(count):
                inputs, channels = channels, rounded_channels(width * scale)
                layers.append(_InvertedResidual(inputs, channels, 1 if number else stride, 6 if stage else 1))
        self.features = nn.Sequential(*layers, conv_block(channels, self.last_channel, activation=nn.ReLU6))
        if with_pool:
            self.pool2d_avg = nn.AdaptiveAvgPool2D(1)
        if num_classes > 0:
            self.classifier = nn.Sequential(nn.Dropout(0.2), nn.Linear(self.last_channel, num_classes))

    def forward(self, x: Tensor) -> Tensor:
        x = self.features(x)
        x = self.pool2d_avg(x) if self.with_pool else x
        logits: Tensor = self.classifier(x.flatten(1)) if self.num_classes > 0 else x
        return logits


_v3_block = functools.partial(conv_block, norm=functools.partial(nn.BatchNorm2D, epsilon=0.001, momentum=0.99))


class _SqueezeExcitation(nn.Layer):
    def __init__(self, channels: int) -> None:
        super().__init__()
        narrow = rounded_channels(channels // 4)
        self.avgpool = nn.AdaptiveAvgPool2D(1)
        self.fc1 = nn.Conv2D(channels, narrow, 1)
        self.fc2 = nn.Conv2D(narrow, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        return x * nn.functional.hardsigmoid(self.fc2(nn.functional.relu(self.fc1(self.avgpool(x)))))


class _SearchedBlock(nn.Layer):
    def __init__(
        self,
        inputs: int,
        wide: int,
        outputs: int,
        kernel: int,
        stride: int,
        excites: bool,
        activation: Callable[..., nn.Layer] | None,
    ) -> None:
        super().__init__()
        self.has_shortcut = stride == 1 and inputs == outputs
        if wide != inputs:
            self.expand_conv = _v3_block(inputs, wide, activation=activation)
        self.bottleneck_conv = _v3_block(wide, wide, kernel, stride, wide, activation)
        if excites:
            self.mid_se = _SqueezeExcitation(wide)
        self.linear_conv = _v3_block(wide, outputs, activation=None)

    def forward(self, x: Tensor) -> Tensor:
        out = x
        for layer in self.children():
            out = layer(out)
        return x + out if self.has_shortcut else out


class _MobileNetV3(nn.Layer):
    _BLOCKS: tuple[tuple[int, int, int, int, bool], ...]
    """The inner width, output width, kernel and stride of each block, and whether it excites."""
    _RELU_BLOCKS: int
    _HEAD_WIDTH: int

    def __init__(self, scale: float = 1.0, num_classes: int = 1000, with_pool: bool = True) -> None:
        super().__init__()
        self.scale, self.num_classes, self.with_pool = scale, num_classes, with_pool
        channels, blocks = rounded_channels(16 * scale), []
        self.conv = _v3_block(3, channels, 3, 2, activation=nn.Hardswish)
        for number, (wide, width, kernel, stride, excites) in enumerate(self._BLOCKS):
            inputs, channels = channels, rounded_channels(width * scale)
            activation = nn.ReLU if number < self._RELU_BLOCKS else nn.Hardswish
            blocks.append(
                _SearchedBlock(inputs, rounded_channels(wide * scale), channels, kernel, stride, excites, activation)
            )
        self.blocks = nn.Sequential(*blocks)
        self.lastconv = _v3_block(channels, 6 * channels, activation=nn.Hardswish)
        if with_pool:
            self.avgpool = nn.AdaptiveAvgPool2D(1)
        if num_classes > 0:
            head = rounded_channels(self._HEAD_WIDTH * scale)
            self.classifier = nn.Sequential(
                nn.Linear(6 * channels, head), nn.Hardswish(), nn.Dropout(0.2), nn.Linear(head, num_classes)
            )

    def forward(self, x: Tensor) -> Tensor:
        x = self.lastconv(self.blocks(self.conv(x)))
        x = self.avgpool(x) if self.with_pool else x
        logits: Tensor = self.classifier(x.flatten(1)) if self.num_classes > 0 else x
        return logits


class MobileNetV3Small(_MobileNetV3):
    """The smaller MobileNet V3. `scale` multiplies every width."""

    _RELU_BLOCKS, _HEAD_WIDTH = 3, 1024
    _BLOCKS = (
        (16, 16, 3, 2, True),
        (72, 24, 3, 2, False),
        (88, 24, 3, 1, False),
        (96, 40, 5, 2, True),
        *[(240, 40, 5, 1, True)] * 2,
        (120, 48, 5, 1, True),
        (144, 48, 5, 1, True),
        (288, 96, 5, 2, True),
        *[(576, 96, 5, 1, True)] * 2,
    )


class MobileNetV3Large(_MobileNetV3):
    """The larger MobileNet V3. `scale` multiplies every width."""

    _RELU_BLOCKS, _HEAD_WIDTH = 6, 1280
    _BLOCKS = (
        (16, 16, 3, 1, False),
        (64, 24, 3, 2, False),
        (72, 24, 3, 1, False),
        (72, 40, 5, 2, True),
        *[(120, 40, 5, 1, True)] * 2,
        (240, 80, 3, 2, False),
        (200, 80, 3, 1, False),
        *[(184, 80, 3, 1, False)] * 2,
        (480, 112, 3, 1, True),
        (672, 112, 3, 1, True),
        (672, 160, 5, 2, True),
        *[(960, 160, 5, 1, True)] * 2,
    )


def _variant(name: str, kind: Callable[..., Model], file: str) -> Callable[..., Model]:
    def build(pretrained: Pretrained = False, scale: float = 1.0, **kwargs: Any) -> Model:
        return with_weights(kind(scale, **kwargs), f"{file}{float(scale)}", pretrained)

    build.__name__ = build.__qualname__ = name
    build.__doc__ = kind.__doc__
    return build


mobilenet_v1 = _variant("mobilenet_v1", MobileNetV1, "mobilenetv1_")
mobilenet_v2 = _variant("mobilenet_v2", MobileNetV2, "mobilenet_v2_x")
mobilenet_v3_small = _variant("mobilenet_v3_small", MobileNetV3Small, "mobilenet_v3_small_x")
mobilenet_v3_large = _variant("mobilenet_v3_large", MobileNetV3Large, "mobilenet_v3_large_x")
