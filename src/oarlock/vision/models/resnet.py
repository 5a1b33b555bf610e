"""Residual networks (He et al., 2016), with their grouped and wide variants."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from oarlock import nn
from oarlock.core.tensor import Tensor
from oarlock.vision.models.parts import Pretrained, conv_block, with_weights

__all__ = [
    "ResNet",
    "resnet18",
    "resnet34",
    "resnet50",
    "resnet101",
    "resnet152",
    "resnext50_32x4d",
    "resnext50_64x4d",
    "resnext101_32x4d",
    "resnext101_64x4d",
    "resnext152_32x4d",
    "resnext152_64x4d",
    "wide_resnet50_2",
    "wide_resnet101_2",
]

_BLOCK_COUNTS = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3), 101: (3, 4, 23, 3), 152: (3, 8, 36, 3)}


class BasicBlock(nn.Layer):
    """Two 3 by 3 convolutions beside a shortcut."""

    expansion = 1

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        downsample: nn.Layer | None = None,
        groups: int = 1,
        base_width: int = 64,
        dilation: int = 1,
        norm_layer: Callable[..., nn.Layer] | None = None,
    ) -> None:
        super().__init__()
        if (groups, base_width, dilation) != (1, 64, 1):
            raise NotImplementedError("only BottleneckBlock has groups, other widths and dilation")
        norm = norm_layer or nn.BatchNorm2D
        self.conv1, self.bn1, self.relu = conv_block(inplanes, planes, 3, stride, norm=norm)
        self.conv2, self.bn2 = conv_block(planes, planes, 3, activation=None, norm=norm)
        self.downsample, self.stride = downsample, stride

    def forward(self, x: Tensor) -> Tensor:
        out = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        output: Tensor = self.relu(out + (x if self.downsample is None else self.downsample(x)))
        return output


class BottleneckBlock(nn.Layer):
    """A 3 by 3 convolution between a narrowing and a widening one, beside a shortcut."""

    expansion = 4

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        downsample: nn.Layer | None = None,
        groups: int = 1,
        base_width: int = 64,
        dilation: int = 1,
        norm_layer: Callable[..., nn.Layer] | None = None,
    ) -> None:
        super().__init__()
        norm, width = norm_layer or nn.BatchNorm2D, planes * base_width // 64 * groups
        self.conv1, self.bn1 = conv_block(inplanes, width, activation=None, norm=norm)
        self.conv2 = nn.Conv2D(width, width, 3, stride, dilation, dilation, groups, bias_attr=False)
        self.bn2 = norm(width)
        self.conv3, self.bn3, self.relu = conv_block(width, planes * self.expansion, norm=norm)
        self.downsample, self.stride = downsample, stride

    def forward(self, x: Tensor) -> Tensor:
        out = self.relu(self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x))))))
        output: Tensor = self.relu(self.bn3(self.conv3(out)) + (x if self.downsample is None else self.downsample(x)))
        return output


class ResNet(nn.Layer):
    """Four stages of `block`. Without classes it gives the features."""

    def __init__(
        self,
        block: type[BasicBlock | BottleneckBlock],
        depth: int = 50,
        width: int = 64,
        num_classes: int = 1000,
        with_pool: bool = True,
        groups: int = 1,
    ) -> None:
        super().__init__()
        if depth not in _BLOCK_COUNTS:
            raise ValueError(f"depth must be one of {tuple(_BLOCK_COUNTS)}, not {depth}")
        self.groups, self.base_width, self.num_classes, self.with_pool = groups, width, num_classes, with_pool
        self.inplanes = 64
        self.conv1, self.bn1, self.relu = conv_block(3, self.inplanes, 7, 2)
        self.maxpool = nn.MaxPool2D(3, 2, 1)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            self._make_layer(block, 64 << stage, count, 2 if stage else 1)
            for stage, count in enumerate(_BLOCK_COUNTS[depth])
        )
        if with_pool:
            self.avgpool = nn.AdaptiveAvgPool2D((1, 1))
        if num_classes > 0:
            self.fc = nn.Linear(self.inplanes, num_classes)

    def _make_layer(
        self, block: type[BasicBlock | BottleneckBlock], planes: int, blocks: int, stride: int = 1
    ) -> nn.Sequential:
        inputs, outputs, widths = self.inplanes, planes * block.expansion, (self.groups, self.base_width)
        shortcut = None if (stride, inputs) == (1, outputs) else conv_block(inputs, outputs, 1, stride, activation=None)
        self.inplanes, first = outputs, block(inputs, planes, stride, shortcut, *widths)
        return nn.Sequential(first, *[block(outputs, planes, 1, None, *widths) for _ in range(blocks - 1)])

    def forward(self, x: Tensor) -> Tensor:
        x = self.maxpool(self.relu(self.bn1(self.conv1(x))))
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        x = self.avgpool(x) if self.with_pool else x
        logits: Tensor = self.fc(x.flatten(1)) if self.num_classes > 0 else x
        return logits


def _variant(name: str, depth: int, groups: int = 1, width: int = 64) -> Callable[..., ResNet]:
    def build(pretrained: Pretrained = False, **kwargs: Any) -> ResNet:
        block = BasicBlock if depth < 50 else BottleneckBlock
        return with_weights(ResNet(block, depth, **{"groups": groups, "width": width, **kwargs}), name, pretrained)

    build.__name__ = build.__qualname__ = name
    build.__doc__ = f"A ResNet of {depth} layers, whose first stage has {groups} x {width} channels."
    return build


resnet18 = _variant("resnet18", 18)
resnet34 = _variant("resnet34", 34)
resnet50 = _variant("resnet50", 50)
resnet101 = _variant("resnet101", 101)
resnet152 = _variant("resnet152", 152)
resnext50_32x4d = _variant("resnext50_32x4d", 50, groups=32, width=4)
resnext50_64x4d = _variant("resnext50_64x4d", 50, groups=64, width=4)
resnext101_32x4d = _variant("resnext101_32x4d", 101, groups=32, width=4)
resnext101_64x4d = _variant("resnext101_64x4d", 101, groups=64, width=4)
resnext152_32x4d = _variant("resnext152_32x4d", 152, groups=32, width=4)
resnext152_64x4d = _variant("resnext152_64x4d", 152, groups=64, width=4)
wide_resnet50_2 = _variant("wide_resnet50_2", 50, width=128)
wide_resnet101_2 = _variant("wide_resnet101_2", 101, width=128)
