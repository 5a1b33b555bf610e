"""The keywords and attribute names that Paddle 3.3.1 accepts for layers and functions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import oarlock as paddle
from oarlock import nn
from oarlock.nn import functional as F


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


def test_layer_norm_takes_eps():
    x = paddle.to_tensor([[-1.0, 1.0]])
    for out in (nn.LayerNorm(2, eps=1e-3)(x), F.layer_norm(x, [2], eps=1e-3)):
        assert_allclose(out.numpy(), np.array([[-1, 1]]) / np.sqrt(1 + 1e-3), rtol=1e-6)
    with pytest.raises(ValueError, match="eps is another name for epsilon"):
        nn.LayerNorm(2, eps=1e-3, epsilon=1e-3)


def test_cross_entropy_takes_target():
    logits, label = paddle.to_tensor([[0.0, 1.0]]), paddle.to_tensor([0])
    assert_allclose(F.cross_entropy(input=logits, target=label).item(), np.log(1 + np.e), rtol=1e-6)
    for labels in ({}, {"label": label, "target": label}):
        with pytest.raises(TypeError, match="needs its labels once"):
            F.cross_entropy(logits, **labels)


def test_fold_takes_its_options_in_the_singular():
    columns = paddle.arange(4, dtype="float32").reshape([1, 1, 4])
    options = {"output_size": [3, 3], "kernel_size": 1, "dilation": 1, "padding": 0, "stride": 2}
    for out in (nn.Fold(**options)(columns), F.fold(input=columns, **options)):
        assert out.tolist() == [[[[0, 0, 1], [0, 0, 0], [2, 0, 3]]]]


def test_functions_take_pytorchs_names_for_their_tensors():
    x = paddle.to_tensor([[[[3.0, 4.0]]]])
    assert F.interpolate(input=x, size=[1, 4]).flatten().tolist() == [3, 3, 4, 4]
    assert F.grid_sample(input=x, grid=paddle.zeros([1, 1, 1, 2])).item() == 3.5
    assert_allclose(F.log_sigmoid(input=x).numpy().ravel(), -np.log1p(np.exp([-3, -4])), rtol=1e-5)
    for distance in (nn.PairwiseDistance(), F.pairwise_distance):
        assert_allclose(distance(x1=x[0, 0], x2=x[0, 0] * 2).item(), 5, rtol=1e-5)
