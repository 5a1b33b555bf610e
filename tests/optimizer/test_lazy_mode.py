"""In lazy mode, Adam moves only the rows of a sparse table that a step looks up."""

import numpy as np
import pytest

import oarlock as paddle
from oarlock import nn, static

BATCHES, RATE = [[0, 2], [1, 1], [2, 1], [0, 0]], 0.1


def expected(rows, is_lazy, decay):
    table, first, second = np.ones(rows), np.zeros(rows), np.zeros(rows)
    for count, batch in enumerate(BATCHES, 1):
        grad = np.bincount(batch, minlength=rows)
        moved = grad > 0 if is_lazy else slice(None)
        first[moved], second[moved] = (0.9 * first + 0.1 * grad)[moved], (0.999 * second + 0.001 * grad**2)[moved]
        step = first / (1 - 0.9**count) / (np.sqrt(second / (1 - 0.999**count)) + 1e-8)
        table[moved] -= RATE * (step + decay * table)[moved]
    return table


def eager(table, optimizer, convert=lambda step: step):
    @convert
    def step(ids):
        table(ids).sum().backward()
        optimizer.step()
        optimizer.clear_grad()

    for batch in BATCHES:
        step(paddle.to_tensor(batch))


def compiled(table, optimizer):
    eager(table, optimizer, lambda step: paddle.jit.to_static(step, full_graph=True))


def program(table, optimizer):
    with static.program_guard(main := static.Program(), startup := static.Program()):
        optimizer.minimize(table(static.data("ids", [None], "int64")).sum())
    with static.scope_guard(static.Scope()):
        static.Executor().run(startup)
        for batch in BATCHES:
            static.Executor().run(main, {"ids": np.array(batch)})


def check(train, make, is_lazy, *, sparse=True, rows=4, decay=0.0):
    table = nn.Embedding(rows, 16, sparse=sparse, weight_attr=nn.initializer.Constant(1.0))
    train(table, make(table.parameters()))
    np.testing.assert_allclose(table.weight.numpy()[:, 0], expected(rows, is_lazy, decay), rtol=1e-5)


def lazy_adam(parameters):
    return paddle.optimizer.Adam(RATE, parameters=parameters, lazy_mode=True)


@pytest.mark.parametrize("train", [eager, compiled, program])
@pytest.mark.parametrize("rows", [4, 4096])
def test_other_rows_keep_their_values_and_moments(train, rows):
    check(train, lazy_adam, True, rows=rows)


def test_it_takes_both_a_sparse_table_and_lazy_mode():
    check(eager, lazy_adam, False, sparse=False)
    check(eager, lambda parameters: paddle.optimizer.Adam(RATE, parameters=parameters), False)


def test_a_group_may_ask_for_it_and_other_rows_do_not_decay():
    def make(parameters):
        return paddle.optimizer.AdamW(RATE, parameters=[{"params": parameters, "lazy_mode": True}], weight_decay=0.5)

    check(eager, make, True, decay=0.5)


def test_the_nodes_of_a_sparse_hierarchical_sigmoid_are_rows_too():
    loss = nn.HSigmoidLoss(2, 4, is_sparse=True)
    optimizer, history = lazy_adam([loss.weight]), []
    for label in (0, 3):  # their paths share the root, and go on to the nodes 1 and 2
        loss(paddle.ones([1, 2]), paddle.to_tensor([label])).sum().backward()
        optimizer.step()
        optimizer.clear_grad()
        history.append(loss.weight.numpy())
    assert (history[0] != history[1]).any(1).tolist() == [True, False, True]
