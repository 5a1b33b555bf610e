"""Paddle's conventions at the edges, with figures recorded from it."""

import numpy as np
import pytest
from scipy import special
from support.modes import MODES

import oarlock as paddle
from oarlock.nn import functional as F


@pytest.mark.parametrize(
    ("function", "value", "gradient"),
    [
        (lambda x: paddle.linalg.vector_norm(x, np.inf), 2, [1, 0, -1]),
        (lambda x: F.pairwise_distance(x, paddle.zeros([1, 3]), np.inf, epsilon=0), 2, [1, 0, -1]),
        (lambda x: paddle.linalg.vector_norm(x, 0), 3, [0, 0, 0]),
        (lambda x: paddle.addmm(x + np.nan, paddle.ones([1, 1]), paddle.ones([1, 3]), beta=0).sum(), 3, [0, 0, 0]),
        (lambda x: F.hardtanh(x, 1.0, -1.0).sum(), -3, [0, 0, 0]),
    ],
)
@pytest.mark.parametrize("converts", [False, True])
def test_gradients_at_ties_and_of_constants(function, value, gradient, converts):
    x = paddle.to_tensor([[2.0, 1.0, -2.0]], stop_gradient=False)
    result = (paddle.jit.to_static(function) if converts else function)(x)
    result.backward()
    assert (result.item(), x.grad.tolist()) == (value, [gradient])


def test_the_largest_size_may_be_infinite():
    assert paddle.linalg.vector_norm(paddle.to_tensor([1.0, -np.inf]), np.inf).item() == np.inf


def test_some_functions_truncate_sizes_that_are_floats():
    sizes = paddle.to_tensor([2.7, 3.7])
    results = paddle.rand(sizes), paddle.empty(sizes), paddle.eye(*sizes), F.interpolate(paddle.ones([1] * 4), sizes)
    assert [result.shape[-2:] for result in results] == [[2, 3]] * 4


@pytest.mark.parametrize("convolve", [F.conv1d, F.conv1d_transpose])
def test_one_bias_serves_every_channel(convolve):
    bias = paddle.to_tensor([0.5], stop_gradient=False)
    result = convolve(paddle.ones([1, 2, 1]), paddle.ones([2, 2, 1]), bias)
    result.backward()
    assert (result.tolist(), bias.grad.item()) == ([[[2.5], [2.5]]], 2)


def test_errors_name_their_category_once():
    with pytest.raises(ValueError, match=r"^\(InvalidArgument\) axis 2 is out of range"):
        paddle.ones([2]).flip(2)
    with pytest.raises(TypeError, match=r"^\(InvalidType\) a size"):
        paddle.ones(paddle.ones([2]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: paddle.flatten([1, 2]), "flatten: expected a Tensor, not list"),
        (lambda: paddle.reshape(x=None, shape=[1]), "reshape: expected a Tensor, not NoneType"),
        (lambda: paddle.argmax(np.ones([2, 3])), "argmax: expected a Tensor, not ndarray"),
    ],
)
def test_something_else_in_place_of_a_tensor_is_named(call, message):
    with pytest.raises(TypeError, match=message):
        call()


@pytest.mark.parametrize("mode", MODES, ids=str)
@pytest.mark.parametrize(
    ("act", "activate"),
    [("identity", lambda x: x), ("relu", lambda x: x * (x > 0)), ("gelu", lambda x: x * special.ndtr(x))],
)
def test_the_float8_product_scales_shifts_and_activates(mode, act, activate):
    def product(x):
        x = x.astype("float8_e4m3fn")
        return paddle.linalg.fp8_fp8_half_gemm_fused(x, x, False, True, paddle.ones([2], "float16"), 0.5, act=act)

    x = np.array([[1, -2], [0.5, 3]], "float32")
    with mode as convert:
        result = convert(product)(paddle.to_tensor(x))
    assert result.dtype == paddle.float16
    np.testing.assert_allclose(result.numpy(), activate(x @ x.T / 2 + 1), rtol=2e-3)
