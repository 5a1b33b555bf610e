"""The gradient of stacked recurrences that a user writes as loops: right, and linear in their length."""

import numpy as np
import pytest
from support.work import kernels_of

import oarlock as paddle

BATCH, WIDTH = 2, 8


def into_an_array(x, weight, count):
    state, states, step = paddle.zeros([BATCH, WIDTH], x.dtype), paddle.tensor.create_array(x.dtype), count * 0
    while step < count:
        state = paddle.tanh(state @ weight.T + x[step])
        paddle.tensor.array_write(state, step, states)
        step = step + 1
    return paddle.stack(states)


def into_a_tensor(x, weight, count):
    state, states, step = paddle.zeros([BATCH, WIDTH], x.dtype), paddle.zeros_like(x), count * 0
    while step < count:
        state = paddle.tanh(state @ weight.T + x[step])
        states[step] = state
        step = step + 1
    return states


def exact_loss(x, weight):
    for _ in range(2):
        state = np.zeros_like(x[0])
        x = np.stack([state := np.tanh(state @ weight.T + row) for row in x])
    return np.square(x).sum()


@pytest.mark.parametrize("layer", [into_an_array, into_a_tensor])
def test_each_time_step_costs_the_same_however_many_there_are(layer):
    @paddle.jit.to_static(full_graph=True)
    def gradient(x, weight, count):
        return paddle.grad(layer(layer(x, weight, count), weight, count).square().sum(), weight)[0]

    def bytes_for_each_of(count):
        x, found = chance.standard_normal((count, BATCH, WIDTH)), []
        tensors = paddle.to_tensor(x), paddle.to_tensor(weight, stop_gradient=False), paddle.to_tensor(count)
        kernels = kernels_of(lambda: found.append(gradient(*tensors).numpy()))
        expected = (exact_loss(x, weight + change) - exact_loss(x, weight - change)) / 2
        np.testing.assert_allclose((found[0] * change).sum(), expected, rtol=1e-5)
        return sum(kernel.nbytes for kernel in kernels) / count

    chance = np.random.default_rng(0)
    weight, change = chance.standard_normal((2, WIDTH, WIDTH)) * [[[0.2]], [[1e-6]]]
    assert bytes_for_each_of(20) * 1.1 > bytes_for_each_of(400)
