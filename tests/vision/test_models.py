"""The models against figures measured with Paddle 3.3.1 from the same weights."""

import zlib
from pathlib import Path

import numpy as np
import pytest
from support.modes import backend

import oarlock
from oarlock.core import pytree
from oarlock.vision import models, ops

FIGURES = {
    "LeNet": ({}, 875690405, [2.9392, 2.9642, 5.8443]),
    "resnet18": ({}, 3063122409, [1.4169, 1.4753, 1.5115]),
    "resnext50_32x4d": ({}, 3878863762, [2.7068, 2.7472, 2.7551]),
    "vgg11": ({"batch_norm": True, "num_classes": 0}, 1471610410, [1.9292, 1.9292, 1.9292]),
    "mobilenet_v1": ({"scale": 0.25}, 1277786792, [1.0259, 1.042, 1.0721]),
    "mobilenet_v2": ({"scale": 0.35}, 2593597619, [1.1547, 1.2193, 1.237]),
    "mobilenet_v3_small": ({}, 641188127, [1.4285, 1.4355, 1.6784]),
    "mobilenet_v3_large": ({"scale": 0.5}, 2843455203, [1.3477, 1.4738, 1.5649]),
    "alexnet": ({"num_classes": 0}, 4170794222, [2.1612, 2.2092, 2.3634]),
    "densenet121": ({}, 3879616380, [1.1088, 1.1748, 1.2101]),
    "googlenet": ({}, 4145965052, [1.16, 1.1742, 1.2224]),
    "inception_v3": ({}, 3305150338, [1.1764, 1.2799, 1.3031]),
    "shufflenet_v2_x0_25": ({}, 128291762, [1.065, 1.0707, 1.1035]),
    "shufflenet_v2_swish": ({"with_pool": False}, 110506102, [1.055, 1.0677, 1.1028]),
    "squeezenet1_0": ({}, 1305229462, [1.3892, 1.3993, 1.437]),
    "squeezenet1_1": ({}, 2092659915, [1.3093, 1.3141, 1.4007]),
}
"""The options, a checksum of the state dict's keys and shapes, and the three largest outputs."""
SIDES = {"LeNet": 28, "alexnet": 64, "googlenet": 224, "inception_v3": 75, "squeezenet1_0": 48}


@pytest.mark.parametrize("name", FIGURES)
def test_keys_and_outputs_are_paddles(name):
    options, checksum, largest = FIGURES[name]
    model, rng = getattr(models, name)(**options), np.random.RandomState(0)
    assert zlib.crc32(str([(key, list(item.shape)) for key, item in model.state_dict().items()]).encode()) == checksum
    for weight in model.parameters():
        noise = rng.uniform(-1, 1, weight.shape)
        weight.set_value((noise * noise[0].size ** -0.5 if weight.ndim > 1 else 0.7 + noise / 5).astype("float32"))
    model.eval()
    side = SIDES.get(name, 32)
    image = rng.uniform(-9, 9, (1, 1 if name == "LeNet" else 3, side, side)).astype("float32")
    with backend("reference"):  # each layer runs once, so compiling it would take most of the time
        outputs = [output.numpy().ravel() for output in pytree.leaves(model(oarlock.to_tensor(image)))]
    np.testing.assert_allclose(np.sort(np.concatenate(outputs))[-3:], largest, rtol=2e-4)


@pytest.mark.parametrize(
    ("model", "option"), [(models.DenseNet, 120), (models.SqueezeNet, "2.0"), (models.ShuffleNetV2, 0.75)]
)
def test_an_unknown_variant_is_refused(model, option):
    with pytest.raises((ValueError, NotImplementedError), match=f"not '?{option}"):
        model(option)


@pytest.mark.parametrize("spelling", [str, Path])
def test_pretrained_weights_come_from_a_file(tmp_path, spelling):
    saved, path = models.mobilenet_v1(scale=0.25, num_classes=2), str(tmp_path / "weights.pdparams")
    oarlock.save(saved.state_dict(), path)
    assert models.mobilenet_v1(spelling(path), 0.25, num_classes=2).fc.weight.tolist() == saved.fc.weight.tolist()
    with pytest.raises(ValueError, match="no pretrained weights"):
        models.mobilenet_v1(True, 0.25)


def test_deformable_convolution_without_offsets_is_convolution():
    layer, x = ops.DeformConv2D(4, 6, 3, stride=2, padding=1, groups=2), oarlock.randn([2, 4, 5, 5])
    expected = oarlock.nn.functional.conv2d(x, layer.weight, layer.bias, 2, 1, groups=2)
    np.testing.assert_allclose(layer(x, oarlock.zeros([2, 18, 3, 3])).numpy(), expected.numpy(), atol=1e-5)


def test_roi_align_of_a_ramp_gives_the_middle_of_each_bin():
    ramp, box = oarlock.arange(8.0).expand([1, 1, 8, 8]), oarlock.to_tensor([[2.0, 2, 10, 10]])
    assert ops.RoIAlign((1, 2), 0.5)(ramp, box, oarlock.to_tensor([1]), aligned=False).flatten().tolist() == [2, 4]
