"""What the models share."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TypeVar

from oarlock import nn
from oarlock.framework.param_attr import ParamAttr
from oarlock.nn.functional.arguments import per_axis
from oarlock.support.download import get_weights_path_from_url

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
    "inception_v3": "649a4547c3243e8b59c656f41fe330b8",
    "shufflenet_v2_x0_25": "1e509b4c140eeb096bb16e214796d03b",
    "shufflenet_v2_x0_33": "3d7b3ab0eaa5c0927ff1026d31b729bd",
    "shufflenet_v2_x0_5": "5e5cee182a7793c4e4c73949b1a71bd4",
    "shufflenet_v2_x1_0": "122d42478b9e81eb49f8a9ede327b1a4",
    "shufflenet_v2_x1_5": "faced5827380d73531d0ee027c67826d",
    "shufflenet_v2_x2_0": "cd3dddcd8305e7bcd8ad14d1c69a5784",
    "shufflenet_v2_swish": "adde0aa3b023e5b0c94a68be1c394b84",
}
"""The MD5 sum of each weights file that Paddle publishes."""
_PADDLECLAS_CHECKSUMS = {
    "AlexNet": "7f0f9f737132e02732d75a1459d98a43",
    "DenseNet121": "db1b239ed80a905290fd8b01d3af08e4",
    "DenseNet161": "62158869cb315098bd25ddbfd308a853",
    "DenseNet169": "82cc7c635c3f19098c748850efb2d796",
    "DenseNet201": "16ca29565a7712329cf9e36e02caaf58",
    "DenseNet264": "3270ce516b85370bba88cfdd9f60bff4",
    "GoogLeNet": "80c06f038e905c53ab32c40eca6e26ae",
    "SqueezeNet1_0": "30b95af60a2178f03cf9b66cd77e1db1",
    "SqueezeNet1_1": "a11250d3a1f91d7131fd095ebbf09eee",
}
"""The same for the models whose weights are on PaddleClas's server."""


def _downloaded(name: str) -> str:
    if name in _CHECKSUMS:
        return get_weights_path_from_url(f"https://paddle-hapi.bj.bcebos.com/models/{name}.pdparams", _CHECKSUMS[name])
    if name in _PADDLECLAS_CHECKSUMS:
        address = f"https://paddle-imagenet-models-name.bj.bcebos.com/dygraph/{name}_pretrained.pdparams"
        return get_weights_path_from_url(address, _PADDLECLAS_CHECKSUMS[name])
    raise ValueError(f"there are no pretrained weights for {name}")


def with_weights(model: Model, name: str, pretrained: Pretrained) -> Model:
    """Load Paddle's ImageNet weights if `pretrained` is True, or the file that it names."""
    if not pretrained:
        return model
    from oarlock.framework.io import load

    if not isinstance(pretrained, str | os.PathLike):
        pretrained = _downloaded(name)
    model.set_state_dict(load(os.fspath(pretrained)))
    return model


def rounded_channels(count: float, multiple: int = 8) -> int:
    """The nearest multiple, or the next one if that would lose over a tenth."""
    rounded = max(multiple, int(count + multiple / 2) // multiple * multiple)
    return rounded + multiple if rounded < 0.9 * count else rounded


def conv_block(
    inputs: int,
    outputs: int,
    kernel: int | tuple[int, int] = 1,
    stride: int = 1,
    groups: int = 1,
    activation: Callable[..., nn.Layer] | None = nn.ReLU,
    norm: Callable[..., nn.Layer] = nn.BatchNorm2D,
    pads: bool = True,
) -> nn.Sequential:
    """A convolution, a norm, and an activation unless that is None. If it `pads`, stride 1 keeps the size."""
    padding = [side // 2 if pads else 0 for side in per_axis(kernel, 2, "kernel")]
    convolution = nn.Conv2D(inputs, outputs, kernel, stride, padding, groups=groups, bias_attr=False)
    return nn.Sequential(convolution, norm(outputs), *([activation()] if activation else []))


def named(**layers: nn.Layer) -> nn.Sequential:
    """Layers that run in turn, under the names that they have in a state dict."""
    return nn.Sequential(*layers.items())


def uniform(fan_in: float) -> ParamAttr:
    """A parameter that starts within `1 / sqrt(fan_in)` of zero."""
    bound = fan_in**-0.5
    return ParamAttr(initializer=nn.initializer.Uniform(-bound, bound))


def classic_dropout(p: float) -> nn.Dropout:
    """Dropout as it was first described: it scales at inference, not in training."""
    return nn.Dropout(p, mode="downscale_in_infer")
