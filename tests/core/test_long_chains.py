"""Many small reads, writes and views of one tensor. `benchmarks/linear_costs.py` times them."""

import numpy as np
import pytest
from support.modes import MODES

import oarlock as paddle
from oarlock.core.primitives import movement

ROWS = 40


def rows(**options):
    return paddle.to_tensor(np.linspace(0, 1, ROWS * 128).reshape(ROWS, 128), **options)


@pytest.mark.parametrize(
    "step", [lambda x: x[1:], lambda x: x[1:].T.T, lambda x: x[::-1][:-1][::-1], lambda x: x.detach()[1:]]
)
def test_a_long_chain_of_views_can_be_written(step):
    chain = [paddle.zeros([1203, 1])]
    for _ in range(1200):
        chain.append(step(chain[-1]))
    chain[-1][1] = 3.0
    assert [x[-3:, 0].tolist() for x in (chain[0], chain[600])] == [[0, 3, 0]] * 2


def test_slices_of_slices_become_one():
    x = paddle.arange(100)
    for _ in range(40):
        x = x[1:]
    assert len(x.view_link.steps) <= 4 and x[0].item() == 40


def unbound(x):
    return sum(row.sum() * n for n, row in enumerate(x.unbind()))


def looked_up(x):
    return sum(x[paddle.to_tensor([n, n])].sum() * (n / 2) for n in range(ROWS))


def scattered(x):
    total = x * 3
    for n in range(ROWS):
        total.scatter_(paddle.to_tensor([n, n]), paddle.stack([x[n] * 5, x[n] * n]))
    return total.sum()


def assigned(x):
    total = x * 0
    for n in range(ROWS):
        total[n] = total[n] + x[n] * n
    return total.sum()


@pytest.mark.parametrize("mode", MODES[:3], ids=str)
@pytest.mark.parametrize("function", [unbound, looked_up, scattered, assigned])
def test_each_row_gets_its_own_gradient(mode, function):
    x = rows(stop_gradient=False)
    with mode as convert:
        convert(function)(x).backward()
    np.testing.assert_allclose(x.grad.numpy(), np.arange(ROWS)[:, None] * np.ones(128))


@pytest.mark.parametrize("function", [unbound, looked_up, scattered, assigned])
def test_eager_code_copies_the_whole_only_a_few_times(monkeypatch, function):
    copies, copy = [], movement._owned_copy
    monkeypatch.setattr(movement, "_owned_copy", lambda x, like: copies.append(x.size) or copy(x, like))
    function(rows(stop_gradient=False)).backward()
    assert copies.count(ROWS * 128) <= 4


def test_gradients_that_others_have_seen_are_not_overwritten():
    x, seed, hooked = rows(stop_gradient=False), paddle.ones([ROWS, 128], "float64"), []
    first = x * 1
    first[0] = 0.0
    second = first.clone()
    second.register_hook(hooked.append)
    third = second.clone()
    third[1] = 0.0
    third[2] = 0.0
    of_first, of_x = paddle.grad(third, [first, x], seed)
    assert [int(grad[:, 0].sum()) for grad in (seed, hooked[0], of_first, of_x)] == [ROWS, ROWS - 2, ROWS - 2, ROWS - 3]
