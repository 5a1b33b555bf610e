import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

import oarlock as paddle
from oarlock import static
from oarlock.compat.names import compat
from oarlock.compat.names.compat import nn
from oarlock.compat.names.compat.nn import functional as F
from oarlock.utils import map_structure

ROWS = [[3.0, 1, 4, 1], [2, 7, 7, 1]]

# Recorded from Paddle 3.3.1.
RESULTS = [
    (lambda x: compat.sort(x, 1, True), ([[4, 3, 1, 1], [7, 7, 2, 1]], [[2, 0, 1, 3], [1, 2, 0, 3]])),
    (lambda x: compat.split(x, 3, 1), ([[3, 1, 4], [2, 7, 7]], [[1], [1]])),
    (lambda x: compat.split(x, [1, 3], -1), ([[3], [2]], [[1, 4, 1], [7, 7, 1]])),
    (lambda x: compat.min(x), 1),
    (lambda x: compat.min(x, 1), ([1, 1], [1, 3])),
    (lambda x: compat.max(x, dim=0, keepdim=True), ([[3, 7, 7, 1]], [[0, 1, 1, 0]])),
    (lambda x: compat.max(x, x * 0 + 3), [[3, 3, 4, 3], [3, 7, 7, 3]]),
    (lambda x: compat.median(x), 2),
    (lambda x: compat.median(x, 1), ([1, 2], [3, 0])),
    (lambda x: compat.nanmedian(paddle.where(x == 2, np.nan, x), 1).values, [1, 7]),
    (lambda x: compat.unique(x, True, True, True), ([1, 2, 3, 4, 7], [2, 0, 3, 0, 1, 4, 4, 0], [3, 1, 1, 1, 2])),
    (lambda x: F.pad(x, [1, 0, 0, 1], value=9), [[9, 3, 1, 4, 1], [9, 2, 7, 7, 1], [9, 9, 9, 9, 9]]),
    (lambda x: F.pad(x, [1, 2], "reflect"), [[1, 3, 1, 4, 1, 4, 1], [7, 2, 7, 7, 1, 7, 7]]),
    (lambda x: F.pad(x[None], [1, 0, 0, 1], "replicate"), [[[3, 3, 1, 4, 1], [2, 2, 7, 7, 1], [2, 2, 7, 7, 1]]]),
    (lambda x: nn.AvgPool2d(2, padding=1)(x[None, None]), [[[[0.75, 1.25, 0.25], [0.5, 3.5, 0.25]]]]),
    (lambda x: nn.AvgPool1d(3, 2, 1, ceil_mode=True)(x[None])[0, 1], [3, 5, 0.5]),
    (lambda x: nn.Unfold(2, stride=2)(x[None, None]), [[[3, 4], [1, 1], [2, 7], [7, 1]]]),
]


@pytest.mark.parametrize(("function", "expected"), RESULTS)
def test_results_eagerly_and_with_an_unknown_batch(function, expected):
    assert map_structure(paddle.Tensor.tolist, function(paddle.to_tensor(ROWS))) == expected
    program = static.Program()
    with static.program_guard(program):
        results = paddle.utils.flatten(function(static.data("x", [None, 4])))
    found = [array.tolist() for array in static.Executor().run(program, {"x": np.float32(ROWS)}, results)]
    assert found == (list(expected) if isinstance(expected, tuple) else [expected])


def test_questions_outputs_and_misuse():
    x, out = paddle.to_tensor(ROWS), (paddle.empty([0]), paddle.empty([0]))
    assert (compat.equal(x, x.astype("int32")), compat.equal(x, x[0])) == (True, False)
    assert compat.slogdet(x[:, :2], out).sign.item() == 1
    assert out[1].item() == pytest.approx(np.log(19))
    assert compat.seed() == paddle.Generator().initial_seed()
    with pytest.raises(ValueError, match="negative"):
        compat.split(x, [1, -1], 1)
    with pytest.raises(TypeError, match="dim and keepdim"):
        compat.max(x, keepdim=True)


def test_only_the_chosen_extreme_gets_a_gradient():
    x = paddle.to_tensor(ROWS, stop_gradient=False)
    compat.max(x, 1).values.sum().backward()
    assert x.grad.tolist() == [[0, 0, 1, 0], [0, 1, 0, 0]]


def wave(*shape):
    return paddle.to_tensor(np.sin(np.arange(np.prod(shape)) * 0.7 + len(shape)).reshape(shape), "float32")


def test_linear_and_attention_have_pytorchs_layouts():
    line, x = nn.Linear(4, 3), wave(2, 3, 5, 4)
    before = line.weight.numpy()
    line.reset_parameters()
    weight, array = line.weight.numpy(), x.numpy()
    assert weight.shape == (3, 4) and np.abs(weight).max() <= 0.5 and (weight != before).any()
    assert_allclose(line(x).numpy(), array @ weight.T + line.bias.numpy(), atol=1e-6)
    expected = softmax(array @ array.swapaxes(2, 3) / 2, -1) @ array
    assert_allclose(F.scaled_dot_product_attention(x, x, x).numpy(), expected, atol=1e-6)
    assert_allclose(nn.Softmax()(x).numpy(), softmax(array, 1), atol=1e-6)


@pytest.mark.parametrize(
    ("options", "call", "results", "weights"),  # every third result and the first weights, from Paddle 3.3.1
    [
        ({}, dict, [1.6327, -2.3453, 1.1665, -0.5886, -0.5336, -1.2396], [0.4442, 0.5558, 0.3041, 0.6959]),
        (
            {"add_bias_kv": True, "add_zero_attn": True, "batch_first": True},
            lambda: {"key_padding_mask": paddle.to_tensor([[False, True], [False, False]]), "attn_mask": wave(4, 2, 2)},
            [0.7184, -0.1413, 1.1595, 0.9434, 0.7196, -0.8764],
            [0.2271, 0, 0.3062, 0.4667],
        ),
        (
            {"kdim": 2, "bias": False},
            lambda: {"is_causal": True, "average_attn_weights": False},
            [0.0773, 0.266, 0.5262, 0.4865, 1.2138, -1.086],
            [1, 0, 0.4804, 0.5196],
        ),
    ],
)
def test_multihead_attention(options, call, results, weights):
    attention = nn.MultiheadAttention(4, 2, **options)
    for parameter in attention.parameters():
        parameter.set_value(wave(*parameter.shape))
    found = attention(wave(2, 2, 4), wave(2, 2, attention.kdim) / 2, -wave(2, 2, 4), **call())
    assert_allclose(found[0].numpy().ravel()[::3], results, atol=1e-4)
    assert_allclose(found[1].numpy().ravel()[:4], weights, atol=1e-4)


def test_attention_without_a_batch_is_that_of_one_sample():
    attention, x = nn.MultiheadAttention(4, 2), wave(3, 4)
    alone, batched = attention(x, x, x), attention(*[x[:, None]] * 3)
    assert_allclose(alone[0].numpy(), batched[0].numpy()[:, 0], atol=1e-6)
    assert alone[1].shape == [3, 3]
