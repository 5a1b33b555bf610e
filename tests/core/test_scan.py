"""A recurrence that is recorded as a loop gives what Python's own loop gives, for work that is linear in its length."""

import numpy as np
import pytest
from support import modes
from support.work import kernels_of, products_in

import oarlock as paddle
from oarlock.core.control.scan import scan

STEPS, BATCH, WIDTH = 5, 3, 4


def gated(w, v):
    def step(carries, slices):
        (hidden, memory), (x,) = carries, slices
        memory = memory * paddle.nn.functional.sigmoid(x + hidden @ w.T) + v[0]
        hidden = paddle.tanh(memory @ v)
        return [hidden, memory], [hidden, hidden]

    return step


def swapping(w, v):
    return lambda carries, slices: ([carries[1], carries[0] * slices[0]], [slices[0], carries[0].T, w.exp()])


def tied(w, v):
    def step(carries, slices):
        hidden = paddle.tanh(carries[0] @ (w * v).exp() + slices[0] @ w + carries[0] @ w.T)
        return [hidden, carries[1] + carries[0].T[:BATCH].T @ v[:BATCH]], []

    return step


def detached(w, v):
    return lambda carries, slices: ([slices[0] @ w, carries[0].detach() * v[0]], [carries[1].argmax(1)])


def nested(w, v):
    def inner(carries, rows):
        return [paddle.sin(carries[0] + rows[0] * v[1])], [carries[0]]

    def step(carries, slices):
        _, (rows,) = scan(inner, [w[0]], [slices[0] + carries[0]])
        return [rows, carries[1]], [rows.sum()]

    return step


def branching(w, v):
    def step(carries, slices):
        hidden = paddle.static.nn.cond(slices[0].sum() > 0, lambda: carries[0] @ w, lambda: carries[0] + slices[0])
        return [hidden, carries[1]], [hidden]

    return step


def python_loop(step, carries, xs, reverse):
    rows = []
    for position in range(STEPS)[:: -1 if reverse else 1]:
        carries, ys = step(carries, [xs[0][position]])
        rows.append(ys)
    return carries, [paddle.stack(same) for same in zip(*(rows[::-1] if reverse else rows))]


def operands():
    numbers = np.random.default_rng(0)
    shapes = [(STEPS, BATCH, WIDTH), (1, BATCH, WIDTH), (WIDTH, WIDTH), (WIDTH, WIDTH)]
    return [paddle.to_tensor(numbers.standard_normal(shape) / 2, stop_gradient=False) for shape in shapes]


def total_of(loop, make_step, reverse):
    def total(x, start, w, v):
        w, v = w[:WIDTH].reshape([WIDTH, WIDTH]), v[:WIDTH].reshape([WIDTH, WIDTH])
        finals, ys = loop(make_step(w, v), [start[0], start[0] * 2], [x], reverse)
        return sum((y.astype("float64") * 0.7).sin().sum() for y in [finals[1], *ys])

    return total


def assert_same(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours is None) == (theirs is None)
        if ours is not None:
            np.testing.assert_allclose(ours.numpy(), theirs.numpy(), rtol=1e-10, atol=1e-12)


def with_gradients(function, tensors):
    total = function(*tensors)
    return [total, *paddle.grad(total, tensors, allow_unused=True)]


@pytest.mark.parametrize("mode", [modes.interpreted, modes.native, modes.symbolic], ids=str)
@pytest.mark.parametrize(
    ("make_step", "reverse"),
    [
        (gated, False),
        (gated, True),
        (swapping, True),
        (tied, False),
        (detached, False),
        (nested, True),
        (branching, False),
    ],
)
def test_values_and_gradients(mode, make_step, reverse):
    expected = with_gradients(total_of(python_loop, make_step, reverse), operands())
    with mode as convert:
        assert_same(with_gradients(convert(total_of(scan, make_step, reverse)), operands()), expected)


@pytest.mark.parametrize(
    ("mode", "make_step"), [(modes.native, gated), (modes.interpreted, tied), (modes.interpreted, nested)]
)
def test_second_derivatives(mode, make_step):
    def penalty_of(loop):
        def penalty(*tensors):
            slopes = paddle.grad(total_of(loop, make_step, False)(*tensors), tensors[:3], create_graph=True)
            return sum((slope * slope).sum() for slope in slopes)

        return penalty

    expected = with_gradients(penalty_of(python_loop), operands())
    with mode as convert:
        assert_same(with_gradients(convert(penalty_of(scan)), operands()), expected)


class Jittering(paddle.nn.SimpleRNNCell):
    """It draws numbers, so it is recorded as a `while`."""

    def forward(self, inputs, states):
        return super().forward(paddle.nn.functional.dropout(inputs, 0.1), states)


def work_of(layers, steps, is_joint):
    def loss(x):
        for layer in layers:
            x = layer(x)[0]
        total = x.sum()
        if is_joint:
            total.backward()
        return total

    converted, x = paddle.jit.to_static(loss, full_graph=True), paddle.ones([2, steps, 8])
    layers.clear_gradients(set_to_zero=False)
    return kernels_of(lambda: converted(x) if is_joint else converted(x).backward())


@pytest.mark.parametrize("is_joint", [True, False])
def test_a_stacked_lstm_multiplies_once_a_step_each_way(is_joint):
    layers = paddle.nn.LayerList([paddle.nn.LSTM(8, 8, num_layers=2)])
    short, long = (work_of(layers, steps, is_joint) for steps in (10, 100))
    assert len(long) == len(short) < 100
    assert [kernel.runs for kernel in products_in(long) if kernel.runs > 1] == [100] * 4
    assert sum(kernel.nbytes for kernel in long) <= 10 * sum(kernel.nbytes for kernel in short)


def test_stacked_cells_of_the_users_take_linear_work():
    layers = paddle.nn.LayerList([paddle.nn.RNN(Jittering(8, 8)) for _ in range(2)])
    short, long = (sum(kernel.nbytes for kernel in work_of(layers, steps, True)) for steps in (100, 400))
    assert long <= 4.1 * short
