"""What the models share."""

from __future__ import annotations

import os
from typing import Any, TypeVar

from oarlock import nn
from oarlock.utils.download import get_weights_path_from_url

Model = TypeVar("Model", bound=nn.Layer)
Pretrained = bool | str | os.PathLike[str]

_CHECKSUMS = {
    "resnet18": "cf548f46534aa3560945be4b95cd11c4",
    "resnet34": "8d2275cf8706028345f78ac0e1d31969",
    "resnet50": "ca6f485ee1ab0492d38f323885b0ad80",
    "resnet101": "02f35f034ca3858e1e54d4036443c92d",
    "resnet152": "7ad16a2f1e7333859ff986138630fd7a",
    "resnext50_32x4d": "dc47483169be7d6f018fcbb7baf8775d",
    "resnext50_64x4d": "063d4b483e12b06388529450ad7576db",
    "resnext101_32x4d": "967b090039f9de2c8d06fe994fb9095f",
    "resnext101_64x4d": "98e04e7ca616a066699230d769d03008",
    "resnext152_32x4d": "18ff0beee21f2efc99c4b31786107121",
    "resnext152_64x4d": "77c4af00ca42c405fa7f841841959379",
    "wide_resnet50_2": "0282f804d73debdab289bd9fea3fa6dc",
    "wide_resnet101_2": "d4360a2d23657f059216f5d5a1a9ac93",
    "vgg16": "89bbffc0f87d260be9b8cdc169c991c4",
    "vgg19": "23b18bb13d8894f60f54e642be79a0dd",
    "mobilenetv1_1.0": "3033ab1975b1670bef51545feb65fc45",
    "mobilenet_v2_x1.0": "0340af0a901346c8d46f4529882fb63d",
    "mobilenet_v3_small_x1.0": "34fe0e7c1f8b00b2b056ad6788d0590c",
    "mobilenet_v3_large_x1.0": "118db5792b4e183b925d8e8e334db3df",
}
"""The MD5 sum of each weights file that Paddle publishes."""


def with_weights(model: Model, name: str, pretrained: Pretrained) -> Model:
    """Load Paddle's ImageNet weights if `pretrained` is True, or the file that it names."""
    if not pretrained:
        return model
    from oarlock.framework.io import load

    if not isinstance(pretrained, str | os.PathLike):
        if name not in _CHECKSUMS:
            raise ValueError(f"there are no pretrained weights for {name}")
        pretrained = get_weights_path_from_url(
            f"https://paddle-hapi.bj.bcebos.com/models/{name}.pdparams", _CHECKSUMS[name]
        )
    model.set_state_dict(load(os.fspath(pretrained)))
    return model


def rounded_channels(count: float, multiple: int = 8) -> int:
    """The nearest multiple, or the next one if that would lose over a tenth."""
    rounded = max(multiple, int(count + multiple / 2) // multiple * multiple)
    return rounded + multiple if rounded < 0.9 * count else rounded


def conv_block(
    inputs: int,
    outputs: int,
    kernel: int = 1,
    stride: int = 1,
    groups: int = 1,
    activation: Any = nn.ReLU,
    norm: Any = nn.BatchNorm2D,
) -> nn.Sequential:
    """A convolution that keeps the size at stride 1, a norm, and an activation unless that is None."""
    convolution = nn.Conv2D(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias_attr=False)
    return nn.Sequential(convolution, norm(outputs), *([activation()] if activation else []))
