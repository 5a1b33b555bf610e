"""A large table's gradient stays a few rows until it is read. Nobody can tell, except by the memory that it saves."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.work import kernels_of, returns_to_python

import oarlock as paddle
import oarlock.nn.functional as F
from oarlock.core.primitives.row_gradient import RowGradient

ROWS, WIDTH, RATE = 65536, 16, 0.5
START = np.random.default_rng(0).standard_normal((ROWS, WIDTH)).astype("float32")
IDS = np.array([7, 0, 7, ROWS - 1, 12])
SCALES = np.arange(1, 6, dtype="float32")[:, None]
DENSE = np.zeros((ROWS, WIDTH), "float32")
np.add.at(DENSE, IDS, SCALES)

modes = pytest.mark.parametrize("convert", [lambda f: f, paddle.jit.to_static], ids=["eager", "to_static"])


def new_table():
    return paddle.create_parameter([ROWS, WIDTH], "float32", default_initializer=paddle.nn.initializer.Assign(START))


def loss_of(table):
    return (F.embedding(paddle.to_tensor(IDS), table) * paddle.to_tensor(SCALES)).sum()


@modes
@pytest.mark.parametrize("limit", [None, 2.0])
def test_a_step_takes_the_rows_as_they_are(convert, limit):
    table = new_table()
    clip = limit and paddle.nn.ClipGradByGlobalNorm(limit)
    convert(loss_of)(table).backward()
    paddle.optimizer.SGD(RATE, parameters=[table], grad_clip=clip).step()
    assert type(table.grad_slot) is RowGradient
    assert_allclose(table.numpy(), START - RATE * DENSE * (limit / np.linalg.norm(DENSE) if limit else 1), atol=1e-6)
    assert type(table.grad) is paddle.Tensor
    assert_allclose(table.grad.numpy(), DENSE)


@modes
def test_gradients_add_up_and_can_be_changed(convert):
    table, loss = new_table(), convert(loss_of)
    loss(table).backward()
    loss(table).backward()
    table.grad[1] = 1.0
    paddle.optimizer.SGD(RATE, parameters=[table]).step()
    assert_allclose(table.numpy(), START - RATE * (2 * DENSE + (np.arange(ROWS) == 1)[:, None]), atol=1e-6)


@modes
def test_two_tables_that_get_one_gradient_do_not_share_it(convert):
    first, second = new_table(), new_table()
    convert(lambda a, b: loss_of(a + b))(first, second).backward()
    first.grad.zero_()
    assert_allclose(second.grad.numpy(), DENSE)


@modes
def test_changing_the_ids_after_backward_leaves_the_gradient(convert):
    table, ids = new_table(), paddle.to_tensor(IDS)
    convert(lambda: (F.embedding(ids, table) * paddle.to_tensor(SCALES)).sum())().backward()
    ids[0] = 100
    assert_allclose(table.grad.numpy(), DENSE)


def test_a_converted_step_after_an_eager_backward():
    table = new_table()
    optimizer = paddle.optimizer.SGD(RATE, parameters=[table])
    step = paddle.jit.to_static(lambda: (optimizer.step(), optimizer.clear_grad()))
    for _ in range(4):
        loss_of(table).backward()
        step()
    assert_allclose(table.numpy(), START - 4 * RATE * DENSE, atol=1e-5)
    assert paddle.jit.stats(step).replays >= 2


def by_sgd(table, grad, slots):
    return table - RATE * grad * 2 / np.linalg.norm(grad)


def by_adagrad(table, grad, slots):
    slots[0] += grad * grad
    return table - RATE * grad / (np.sqrt(slots[0]) + 1e-6)


def by_lazy_adam(table, grad, slots):
    rows, slots[2] = grad.any(1), slots[2] + 1
    slots[0][rows], slots[1][rows] = (0.9 * slots[0] + 0.1 * grad)[rows], (0.999 * slots[1] + 0.001 * grad**2)[rows]
    step = slots[0] / (1 - 0.9 ** slots[2]) / (np.sqrt(slots[1] / (1 - 0.999 ** slots[2])) + 1e-8)
    return table - RATE * step * rows[:, None]


def by_decaying_sgd(table, grad, slots):
    return table - RATE * (grad + 0.1 * table)


def by_sgd_clipped_above_zero(table, grad, slots):
    return table - RATE * grad.clip(0.5, 2)


STEPS = {
    by_sgd: lambda params: paddle.optimizer.SGD(RATE, params, grad_clip=paddle.nn.ClipGradByGlobalNorm(2)),
    by_adagrad: lambda params: paddle.optimizer.Adagrad(RATE, parameters=params),
    by_lazy_adam: lambda params: paddle.optimizer.Adam(RATE, parameters=params, lazy_mode=True),
    by_decaying_sgd: lambda params: paddle.optimizer.SGD(RATE, params, weight_decay=0.1),
    by_sgd_clipped_above_zero: lambda params: paddle.optimizer.SGD(
        RATE, params, None, paddle.nn.ClipGradByValue(2, 0.5)
    ),
}


@modes
@pytest.mark.parametrize("exact", STEPS)
def test_a_step_touches_only_the_rows_where_its_maths_allows(convert, exact):
    table, expected, slots = new_table(), START, np.zeros((3, ROWS, WIDTH))
    optimizer = STEPS[exact]([table])

    @convert
    def step(first, second):
        looked_up = [F.embedding(ids, table, sparse=True) for ids in (first, second)]
        (looked_up[0] * paddle.to_tensor(SCALES) + looked_up[1]).sum().backward()
        optimizer.step()
        optimizer.clear_grad()

    for ids in (IDS, IDS // 2 + 1, IDS[::-1].copy()):
        kernels = kernels_of(lambda ids=ids: step(paddle.to_tensor(ids), paddle.to_tensor(ids // 7)))
        grad = np.zeros((ROWS, WIDTH))
        np.add.at(grad, np.append(ids, ids // 7), np.append(SCALES, np.ones_like(SCALES), 0))
        expected = exact(expected, grad, slots)
    assert_allclose(table.numpy(), expected, atol=2e-5)
    assert not returns_to_python(kernels)
    if exact in (by_sgd, by_adagrad, by_lazy_adam):
        assert sum(kernel.nbytes for kernel in kernels) < START.nbytes / 4
