"""Integers that ask for a gradient get one of their own dtype."""

import numpy as np
import pytest
from support.modes import eager, interpreted, native

import oarlock as paddle
from oarlock import static


def integers():
    return paddle.to_tensor([[1, 2], [3, 4]], stop_gradient=False)


@pytest.mark.parametrize("mode", [eager, interpreted], ids=str)
@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: x * x + x, [[3, 5], [7, 9]]),
        (lambda x: x**3, [[3, 12], [27, 48]]),
        (lambda x: 2**x, [[1, 2], [5, 11]]),  # 2^x ln 2, rounded down
        (lambda x: x.astype("float32") * 2.5, [[2, 2], [2, 2]]),
        (lambda x: paddle.concat([x, x[:1]]), [[2, 2], [1, 1]]),
        (lambda x: paddle.gather(x, paddle.to_tensor([0, 0])), [[2, 2], [0, 0]]),
        (lambda x: x.amax(), [[0, 0], [0, 1]]),
        (lambda x: x.maximum(5 - x), [[-1, -1], [1, 1]]),
        (lambda x: x.prod(), [[24, 12], [8, 6]]),
        (lambda x: x[0].scatter_reduce(0, paddle.to_tensor([0, 0]), x[1], "prod"), [[12, 1], [4, 3]]),
        (lambda x: x.cumprod(1), [[3, 1], [5, 3]]),
    ],
)
def test_gradients(function, expected, mode):
    with mode as convert:
        convert(function)(x := integers()).backward()
    assert x.grad.dtype == paddle.int64 and x.grad.tolist() == expected


def test_native_code_has_them():
    with native as convert:
        convert(lambda x: x * x)(x := integers()).backward()
    assert x.grad.tolist() == [[2, 4], [6, 8]]


def test_a_converted_function_notices_that_one_is_wanted():
    function = paddle.jit.to_static(lambda x: x * 3)
    assert all(function(paddle.ones([2, 2], "int64")).stop_gradient for _ in range(2))
    function(x := integers()).backward()
    assert x.grad.tolist() == [[3, 3], [3, 3]]


def test_indices_rounded_floats_and_parameters_get_none():
    table, index = paddle.to_tensor([0.5, 1.5], stop_gradient=False), paddle.to_tensor([1, -1], stop_gradient=False)
    weight = paddle.nn.Parameter(paddle.to_tensor([3]), requires_grad=False)
    weight.stop_gradient = False
    (table[index] * weight.astype("float32") + table.astype("int64").astype("float32")).backward()
    assert (table.grad.tolist(), index.grad, weight.grad, weight.stop_gradient) == ([0, 6], None, None, False)


def test_a_static_loop_differentiates_its_counter():
    with static.program_guard(main := static.Program(), static.Program()):
        x, start = static.data("x", [], "float32"), static.data("start", [], "int64")
        x.stop_gradient = start.stop_gradient = False
        _, total = static.nn.while_loop(
            lambda i, total: i < 4, lambda i, total: [i + 1, total + i.astype("float32") * x], [start, x * 0]
        )
        feed = {"x": np.float32(2), "start": np.int64(1)}
        assert static.Executor().run(main, feed, static.gradients(total, [x, start])) == [1 + 2 + 3, 3 * 2]


def test_a_recurrent_layers_lengths_may_ask_for_one():
    rnn, x = paddle.nn.SimpleRNN(1, 1), paddle.ones([2, 3, 1])
    x.stop_gradient = False
    rnn(x, sequence_length=paddle.to_tensor([3, 1], stop_gradient=False))[0].sum().backward()
    assert (x.grad.numpy()[..., 0] != 0).tolist() == [[True] * 3, [True, False, False]]
