"""The keywords and attribute names that Paddle 3.3.1 accepts for layers and functions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import oarlock as paddle
from oarlock import nn


def test_layer_containers_take_paddles_keywords():
    a, b, c = nn.ReLU(), nn.Tanh(), nn.Sigmoid()
    layers = nn.LayerList().append(sublayer=a).extend(sublayers=[b]).insert(index=0, sublayer=c)
    chain = nn.Sequential().append(module=a).extend(sequential=[b]).insert(index=0, module=c)
    assert list(layers) == list(chain) == [c, a, b]
    assert layers.pop(key=1) is a
    named = nn.LayerDict()
    named.update(sublayers={"a": a})
    named.add_module(name="b", module=b)
    assert dict(named.items()) == {"a": a, "b": b}


def test_parameter_containers_take_paddles_keywords():
    weight, named = nn.Linear(1, 1).type(dst_type="float64").weight, nn.ParameterDict()
    named.update(parameters={"weight": weight})
    assert named["weight"] is nn.ParameterList().append(parameter=weight)[0] is weight
    assert weight.dtype is paddle.float64


@pytest.mark.parametrize(
    ("layer", "keyword", "shape", "expected"),
    [
        (nn.MaxPool1D(2), "input", [1, 1, 4], [1, 3]),
        (nn.AdaptiveMaxPool1D(2), "input", [1, 1, 4], [1, 3]),
        (nn.AdaptiveAvgPool1D(2), "input", [1, 1, 4], [0.5, 2.5]),
        (nn.LocalResponseNorm(1, alpha=0.0, beta=1.0, k=2.0), "input", [1, 1, 4], [0, 0.5, 1, 1.5]),
        (nn.Unfold(2), "input", [1, 1, 2, 2], [0, 1, 2, 3]),
        (nn.Fold([2, 2], 2), "input", [1, 4, 1], [0, 1, 2, 3]),
        (nn.SyncBatchNorm(1, epsilon=1.0), "x", [4, 1], [-1, -1 / 3, 1 / 3, 1]),
    ],
)
def test_forward_takes_its_tensor_by_name(layer, keyword, shape, expected):
    x = paddle.arange(4, dtype="float32").reshape(shape)
    assert_allclose(layer(**{keyword: x}).numpy().ravel(), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        (nn.Embedding(5, 2, padding_idx=-1), {"padding_idx": -1}),
        (nn.CosineSimilarity(), {"dim": 1}),
        (nn.GLU(), {"dim": -1}),
        (nn.PairwiseDistance(), {"norm": 2.0, "eps": 1e-6}),
        (nn.Softshrink(), {"lambd": 0.5}),
        (nn.Fold([4, 4], 2), {"output_size": [4, 4], "kernel_size": 2, "dilation": 1, "padding": 0, "stride": 1}),
        *[(kind(2), {"output_size": 2}) for kind in (nn.AdaptiveAvgPool2D, nn.AdaptiveAvgPool3D)],
        *[(getattr(nn, f"AdaptiveMaxPool{n}D")(2), {"return_indices": False}) for n in "123"],
    ],
)
def test_options_can_be_read_by_their_other_names(layer, expected):
    assert {name: getattr(layer, name) for name in expected} == expected


def test_setting_an_option_by_its_other_name_reaches_a_captured_layer():
    layer, x = nn.Hardshrink(), paddle.to_tensor([1.0, 2.0])
    shrink = paddle.jit.to_static(lambda x: layer(x) + layer.lambd)
    for _ in range(3):
        assert shrink(x).tolist() == [1.5, 2.5]
    layer.lambd = 1.5
    assert shrink(x).tolist() == [1.5, 3.5]


def test_huber_loss():
    errors = np.array([0.5, -3.0], "float32")
    loss = nn.HuberLoss("none", delta=2.0)(input=paddle.to_tensor(errors), label=paddle.zeros([2]))
    assert_allclose(loss.numpy(), np.where(abs(errors) < 2, errors**2 / 2, 2 * (abs(errors) - 1)))
