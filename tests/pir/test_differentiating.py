import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.static_programs import data, names_in

import oarlock as paddle
import oarlock.nn.functional as F
from oarlock import nn, pir, static
from oarlock.core.settings import settings
from oarlock.decomposition import decompose
from oarlock.pir import backward

X = np.float32([0.5, 1.0])


def edit(x):
    """Any edit makes the tape be derived from the operations again."""
    x.exp().get_defining_op().erase()


def test_a_result_that_is_found_by_walking_has_a_gradient(main, run):
    data().tanh()
    op = main.clone().global_block().back()
    with static.program_guard(op.program):
        grads = backward.calc_gradient(op.result(0), op.operand_source(0))
    assert_allclose(run(grads, op.program, x=X)[0], 1 - np.tanh(X) ** 2, rtol=1e-6)


def test_three_orders_through_an_edited_loop_with_an_array(main, run):
    x, array = data(), paddle.tensor.create_array("float32")

    def step(i, product):
        paddle.tensor.array_write(product + x, i, array)
        return i + 1, product * x

    static.nn.while_loop(lambda i, _: i < 5, step, [paddle.zeros([1], "int64"), paddle.ones([2])])
    (total,) = (op for op in main.blocks[1].ops if op.type == "add" and op.result(0).dtype is x.dtype)
    pir.set_insertion_point(total)
    total.replace_all_uses_with([total.operand_source(0) * 2])
    pir.reset_insertion_point_to_end()
    orders = [paddle.tensor.array_read(array, 4)]  # 2 * x**4
    for _ in range(3):
        orders += backward.grad(orders[-1], x)
    assert_allclose(run(orders, x=X), [2 * X**4, 8 * X**3, 24 * X**2, 48 * X])


def test_stops_and_custom_rules_outlast_an_edit(main, run):
    x = data()
    stopped = x.sin()
    stopped.stop_gradient = True
    y = stopped * 2 + static.nn.static_pylayer(paddle.exp, [x], lambda grad: grad * 7)
    edit(x)
    assert_allclose(run(backward.grad(y, x), x=X)[0], [7, 7])


def test_an_edited_program_trains(main, run):
    layer = nn.Linear(2, 1, weight_attr=nn.initializer.Constant(1.0), bias_attr=False)
    x = data(shape=[1, 2])
    loss = F.dropout(layer(x), 0.5).sum()
    (dropout,) = (op for op in main.global_block().ops if op.type == "dropout")
    dropout.replace_all_uses_with(dropout.operands_source())
    updates, _ = paddle.optimizer.SGD(1.0).minimize(loss)
    assert [op.name() for op in updates] == ["pd_op.sgd_"]
    run([], x=X[None])
    assert_allclose(layer.weight.numpy().ravel(), 1 - X)


def test_one_operations_gradient(main, run):
    x, seed = data(), paddle.full([], 4.0)
    mean, doubled, flag = x.mean(), x * 2, x > 0
    assert [backward.has_vjp(value.get_defining_op()) for value in (mean, doubled, flag, x)] == [1, 1, 0, 0]
    (of_mean,), (of_axis,) = backward.call_vjp(mean.get_defining_op(), [[x]], [[mean]], [[seed]], [[False], [True]])
    ((of_doubled,),) = backward.call_vjp(doubled.get_defining_op(), [[x]], [[doubled]], [[x]], [[False]])
    assert of_axis is None
    assert_allclose(run([of_mean, of_doubled], x=X), [[2, 2], 2 * X])


@pytest.fixture
def prim():
    settings.change(decompose_forward=True)
    yield
    settings.change(decompose_forward=False)


def test_decomposing_waits_to_be_asked_and_keeps_gradients(main, run, prim):
    x = data()
    y = F.silu(F.softmax(x))
    assert names_in(main) == ["softmax", "silu"]
    assert backward.has_custom_vjp(main.global_block().ops[1])
    ((expanded,),) = backward.call_decomp_rule(y.get_defining_op())
    (y,) = decompose(main, [y], blacklist={"pd_op.silu"})
    assert "softmax" not in names_in(main)
    assert "silu" in names_in(main)
    shares = np.exp(X) / np.exp(X).sum()
    gate = 1 / (1 + np.exp(-shares))
    slope = gate + shares * gate * (1 - gate)
    expected = [shares * gate, shares * gate, shares * (slope - slope @ shares)]
    assert_allclose(run([y, expanded, *backward.grad(y, x)], x=X), expected, atol=1e-6)


def test_loss_scaling_skips_a_step_that_overflows(main, run):
    weight = static.create_parameter([2], "float32", default_initializer=nn.initializer.Constant(1.0))
    optimizer = static.amp.decorate(paddle.optimizer.SGD(1.0), init_loss_scaling=8.0)
    optimizer.minimize((data() * weight).sum())
    for x in (np.float32([np.inf, 1]), X):
        run([], x=x)
    assert_allclose(weight.numpy(), 1 - X)
    assert run([optimizer.get_loss_scaling()], x=X)[0] == 4
