"""GoogLeNet, the first Inception network (Szegedy et al., 2015)."""

from __future__ import annotations

from typing import Any

from oarlock import nn
from oarlock import tensor as T
from oarlock.core.tensor import Tensor
from oarlock.nn import functional as F
from oarlock.vision.models.parts import Pretrained, classic_dropout, named, uniform, with_weights

__all__ = ["GoogLeNet", "googlenet"]


def _conv(inputs: int, outputs: int, kernel: int = 1, stride: int = 1) -> nn.Sequential:
    return named(_conv=nn.Conv2D(inputs, outputs, kernel, stride, kernel // 2, bias_attr=False))


def _classifier(num_classes: int) -> nn.Linear:
    return nn.Linear(1024, num_classes, uniform(1024 / 3))


class _Inception(nn.Layer):
    """Four branches side by side. Those with wide kernels narrow their input first, so they have two widths."""

    def __init__(self, inputs: int, ones: int, threes: tuple[int, int], fives: tuple[int, int], pooled: int) -> None:
        super().__init__()
        self._conv1 = _conv(inputs, ones)
        self._conv3r, self._conv3 = _conv(inputs, threes[0]), _conv(*threes, 3)
        self._conv5r, self._conv5 = _conv(inputs, fives[0]), _conv(*fives, 5)
        self._pool, self._convprj = nn.MaxPool2D(3, 1, 1), _conv(inputs, pooled)

    def forward(self, x: Tensor) -> Tensor:
        threes, fives = self._conv3(self._conv3r(x)), self._conv5(self._conv5r(x))
        return F.relu(T.concat([self._conv1(x), threes, fives, self._convprj(self._pool(x))], 1))


class GoogLeNet(nn.Layer):
    """Gives its logits and those of two auxiliary classifiers, which need images of about 224 by 224 pixels."""

    def __init__(self, num_classes: int = 1000, with_pool: bool = True) -> None:
        super().__init__()
        self.num_classes, self.with_pool = num_classes, with_pool
        self._conv, self._pool = _conv(3, 64, 7, 2), nn.MaxPool2D(3, 2)
        self._conv_1, self._conv_2 = _conv(64, 64), _conv(64, 192, 3)
        self._ince3a = _Inception(192, 64, (96, 128), (16, 32), 32)
        self._ince3b = _Inception(256, 128, (128, 192), (32, 96), 64)
        self._ince4a = _Inception(480, 192, (96, 208), (16, 48), 64)
        self._ince4b = _Inception(512, 160, (112, 224), (24, 64), 64)
        self._ince4c = _Inception(512, 128, (128, 256), (24, 64), 64)
        self._ince4d = _Inception(512, 112, (144, 288), (32, 64), 64)
        self._ince4e = _Inception(528, 256, (160, 320), (32, 128), 128)
        self._ince5a = _Inception(832, 256, (160, 320), (32, 128), 128)
        self._ince5b = _Inception(832, 384, (192, 384), (48, 128), 128)
        if with_pool:
            self._pool_5 = nn.AdaptiveAvgPool2D(1)
            self._pool_o1, self._pool_o2 = nn.AvgPool2D(5, 3), nn.AvgPool2D(5, 3)
        if num_classes > 0:
            self._drop, self._fc_out = classic_dropout(0.4), _classifier(num_classes)
            self._conv_o1, self._fc_o1 = _conv(512, 128), nn.Linear(1152, 1024, uniform(2048 / 3))
            self._drop_o1, self._out1 = classic_dropout(0.7), _classifier(num_classes)
            self._conv_o2, self._fc_o2 = _conv(528, 128), nn.Linear(1152, 1024, uniform(2048 / 3))
            self._drop_o2, self._out2 = classic_dropout(0.7), _classifier(num_classes)

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x = self._pool(self._conv_2(self._conv_1(self._pool(self._conv(inputs)))))
        early = self._ince4a(self._pool(self._ince3b(self._ince3a(x))))
        middle = self._ince4d(self._ince4c(self._ince4b(early)))
        late = self._ince5b(self._ince5a(self._pool(self._ince4e(middle))))
        if self.with_pool:
            late, early, middle = self._pool_5(late), self._pool_o1(early), self._pool_o2(middle)
        if self.num_classes <= 0:
            return late, early, middle
        # Only the first auxiliary classifier has a ReLU, and the published weights were trained so.
        early = F.relu(self._fc_o1(self._conv_o1(early).flatten(1)))
        middle = self._fc_o2(self._conv_o2(middle).flatten(1))
        logits = self._fc_out(self._drop(late).flatten(1))
        return logits, self._out1(self._drop_o1(early)), self._out2(self._drop_o2(middle))


def googlenet(pretrained: Pretrained = False, **kwargs: Any) -> GoogLeNet:
    """A `GoogLeNet`, optionally with ImageNet weights."""
    return with_weights(GoogLeNet(**kwargs), "GoogLeNet", pretrained)
