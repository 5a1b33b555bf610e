"""Once the tape's structure repeats, backward runs compiled, and gives what the maths does."""

import numpy as np
import pytest

import oarlock as paddle
import oarlock.nn.functional as F
from oarlock.compiler.backends.cpu import profile
from oarlock.core.autodiff import compiled_walk
from oarlock.core.primitives.row_gradient import RowGradient

rng = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def soon(monkeypatch):
    monkeypatch.setattr(compiled_walk, "FEWEST_REPEATS", 2)
    monkeypatch.setattr(compiled_walk, "MOST_REPEATS", 2)
    compiled_walk._known.clear()
    yield
    compiled_walk._known.clear()


def leaf(*shape):
    return paddle.to_tensor(rng.standard_normal(shape), stop_gradient=False)


def compiled_stretches(step, repeats=3):
    """The titles of the compiled backward calls of the last of some steps."""
    for _ in range(repeats):
        with profile.collecting(calls := []):
            step()
    return [call.title for call in calls if call.title in ("backward", "gradient", "gradient forward")]


@pytest.mark.parametrize("rows", [5, 2100])
def test_a_network_of_small_or_compiled_operations(rows):
    def step():
        x, w, b = leaf(rows, 8), leaf(8, 8), leaf(8)
        hidden = paddle.tanh(F.linear(x, w, b))
        (F.softmax(hidden @ w)[:, 0] * 2).sum().backward()
        h = np.tanh(x.numpy() @ w.numpy() + b.numpy())
        p = np.exp(h @ w.numpy())
        p /= p.sum(1, keepdims=True)
        of_logits = 2 * p[:, :1] * (np.eye(8)[0] - p)
        of_sums = of_logits @ w.numpy().T * (1 - h * h)
        np.testing.assert_allclose(w.grad.numpy(), h.T @ of_logits + x.numpy().T @ of_sums, rtol=1e-9)
        np.testing.assert_allclose(b.grad.numpy(), of_sums.sum(0), rtol=1e-9)

    assert compiled_stretches(step) == ["backward"]


def test_third_derivatives():
    def step():
        x, a = leaf(7), leaf(7)
        y = paddle.exp(paddle.sin(x * a) * 0 + x * a) + x * x
        for _ in range(2):
            (y,) = paddle.grad(y, x, create_graph=True)
        (y * 1.0 + 0.0).sum().backward()
        power = np.exp(x.numpy() * a.numpy())
        np.testing.assert_allclose(y.numpy(), a.numpy() ** 2 * power + 2)
        np.testing.assert_allclose(x.grad.numpy(), a.numpy() ** 3 * power)
        np.testing.assert_allclose(a.grad.numpy(), (2 * a.numpy() + a.numpy() ** 2 * x.numpy()) * power)

    assert "gradient forward" in compiled_stretches(step, repeats=8)


def test_a_hook_ends_a_stretch_and_sees_its_whole_gradient():
    def step():
        x, seen = leaf(3), []
        middle = ((x * 2 + 1) * 3 - 1) + 2
        middle.register_hook(lambda grad: seen.append(grad.tolist()) or grad * 10)
        ((middle * 2 + 1) * 2 + middle).sum().backward()
        assert seen == [[5.0] * 3] and x.grad.tolist() == [300.0] * 3

    assert compiled_stretches(step) == ["backward", "backward"]


def test_errors_are_those_of_the_ordinary_walk():
    def loss_of(x):
        y = x + 1
        return y, ((y * y + 1) * 2).sum()

    assert compiled_stretches(lambda: loss_of(leaf(3))[1].backward())
    _, loss = loss_of(leaf(3))
    loss.backward()
    with pytest.raises(RuntimeError, match="retain_graph"):
        loss.backward()
    y, loss = loss_of(leaf(3))
    y.add_(paddle.ones([3], "float64"))
    with pytest.raises(RuntimeError, match="changed in place"):
        loss.backward()


def test_tapes_that_differ_only_in_their_edges_are_told_apart():
    def step(swapped):
        x, y = leaf(3), leaf(3)
        a, b = x * 2.0, y * 3.0
        ((b - a if swapped else a - b) * 1.0).sum().backward()
        assert (x.grad[0].item(), y.grad[0].item()) == ((-2, 3) if swapped else (2, -3))

    assert compiled_stretches(lambda: (step(False), step(True))) == ["backward", "backward"]


def test_changing_shapes_compile_nothing():
    sizes = iter(range(1, 40))
    assert not compiled_stretches(lambda: ((leaf(next(sizes)) * 2 + 1) * 3).sum().backward(), repeats=30)


@pytest.mark.parametrize("repeats", [1, 3])
def test_a_narrow_table_that_several_slots_share_keeps_its_rows(repeats):
    def step():
        table = paddle.zeros([600_000, 2]).requires_grad_()
        parts = [F.embedding(paddle.to_tensor([slot, 7]), table) * (slot + 1.0) for slot in range(3)]
        paddle.concat(parts, 1).sum().backward()
        assert type(table.grad_slot) is RowGradient
        assert table.grad[:8, 0].tolist() == [1, 2, 3, 0, 0, 0, 0, 6]

    assert len(compiled_stretches(step, repeats)) == (repeats == 3)
