"""A large table's gradient stays a few rows until it is read. Nobody can tell, except by the memory that it saves."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import oarlock as paddle
import oarlock.nn.functional as F
from oarlock.core.primitives.row_gradient import RowGradient

ROWS, WIDTH, RATE = 4096, 16, 0.5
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
