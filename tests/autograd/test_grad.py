import numpy as np
import pytest

import oarlock as ol
from oarlock.autograd import hessian, jacobian
from oarlock.distributed.fleet.utils import recompute
from oarlock.incubate import autograd as functional

X = np.array([0.5, -1.0, 2.0])


def leaf(data=X):
    return ol.to_tensor(data, stop_gradient=False)


def test_fourth_derivative():
    x = leaf()
    y = ol.sin(2 * x)
    for _ in range(4):
        (y,) = ol.grad(y, x, create_graph=True)
    np.testing.assert_allclose(y.numpy(), 16 * np.sin(2 * X))
    assert x.grad is None


def test_seeds_and_blocked_tensors():
    x = leaf()
    square = x * x
    (found,) = ol.grad([square * x], [x], [ol.to_tensor([1.0, 0.0, 2.0], "float64")], no_grad_vars=[square])
    np.testing.assert_allclose(found.numpy(), X * X * [1, 0, 2])


def test_unused_inputs():
    x, other = leaf(), leaf()
    assert ol.grad(x * 2, [x, other], allow_unused=True)[1] is None
    with pytest.raises(ValueError, match="do not depend on input 1"):
        ol.grad(x * 2, [x, other])


def test_a_graph_is_freed_unless_retained():
    x = leaf()
    y = x * x
    ol.autograd.backward([y, y * 3], retain_graph=True)
    np.testing.assert_allclose(x.grad.numpy(), 8 * X)
    ol.grad(y, x)
    with pytest.raises(RuntimeError, match="retain_graph"):
        ol.grad(y, x)


def test_modes_as_contexts_and_decorators():
    x = leaf()
    with ol.no_grad():
        assert (x * 2).stop_gradient
        with ol.enable_grad():
            assert not (x * 2).stop_gradient
        with ol.set_grad_enabled(True):
            assert ol.is_grad_enabled()
        assert not ol.is_grad_enabled()
    for decorator in (ol.no_grad, ol.no_grad(), ol.set_grad_enabled(False)):
        assert decorator(ol.is_grad_enabled)() is False
    assert ol.is_grad_enabled()


def test_a_decorated_generator_leaves_the_mode_alone_between_items():
    @ol.no_grad()
    def modes():
        yield ol.is_grad_enabled()
        yield ol.is_grad_enabled()

    assert [(inside, ol.is_grad_enabled()) for inside in modes()] == [(False, True)] * 2


def test_jacobian_and_hessian():
    x, matrix = leaf(), np.arange(6.0).reshape(2, 3)
    found = jacobian(ol.to_tensor(matrix) @ (x * x), x)
    assert found.shape == [2, 3]
    np.testing.assert_allclose(found[:].numpy(), matrix * 2 * X)
    np.testing.assert_allclose(found[-1, 1:].numpy(), (matrix * 2 * X)[-1, 1:])
    np.testing.assert_allclose(jacobian(x.prod(), x)[:].numpy(), X.prod() / X)
    np.testing.assert_allclose(hessian(x.sum() ** 2 + (x**3).sum(), x).numpy(), 2 + np.diag(6 * X))


def test_batched_derivatives_of_several_inputs():
    a, b = leaf(np.stack([X, X + 1])), leaf(np.stack([X * 2, X]))
    by_a, _ = jacobian(a * b, [a, b], batch_axis=0)
    np.testing.assert_allclose(by_a[:].numpy(), [np.diag(X * 2), np.diag(X)])
    (aa, ab), _ = hessian((a * b).sum(1), [a, b], batch_axis=0)
    np.testing.assert_allclose(aa[:].numpy(), np.zeros((2, 3, 3)))
    np.testing.assert_allclose(ab[1].numpy(), np.eye(3))
    with pytest.raises(ValueError, match="0 or 1 axes"):
        jacobian(a * b, a)


def test_jvp_and_vjp():
    matrix, v = np.arange(6.0).reshape(2, 3), np.array([1.0, -2.0, 0.5])

    def function(x):
        return ol.to_tensor(matrix) @ ol.sin(x)

    x = ol.to_tensor(X)
    np.testing.assert_allclose(functional.jvp(function, x, ol.to_tensor(v))[1].numpy(), matrix * np.cos(X) @ v)
    np.testing.assert_allclose(functional.vjp(function, x)[1].numpy(), (matrix * np.cos(X)).sum(0))
    assert x.stop_gradient


def test_one_tensor_given_twice_has_a_derivative_for_each_place():
    x = leaf()
    found = functional.Jacobian(lambda a, b: a * b * b, [x, x])[:]
    np.testing.assert_allclose(found.numpy(), np.hstack([np.diag(X * X), np.diag(2 * X * X)]))
    np.testing.assert_allclose(functional.Hessian(lambda a: (a**3).sum(), x)[:].numpy(), np.diag(6 * X))


def test_recompute_draws_the_same_numbers_and_reaches_weights():
    def gradients(call):
        ol.seed(3)
        layer, x, calls = ol.nn.Linear(3, 8), leaf(X.astype("float32")), []
        layer.weight.register_hook(lambda grad: grad * 2)
        gain = x.sum()

        def block(x, scale):
            calls.append(1)
            return ol.nn.functional.dropout(ol.tanh(layer(x)), 0.5) * gain * scale, "label"

        y, label = call(block, x * gain, scale=3)
        (y * ol.rand([8])).sum().backward()
        return len(calls), label, [t.numpy() for t in (x.grad, layer.weight.grad, layer.bias.grad, ol.rand([2]))]

    count, label, found = gradients(recompute)
    assert (count, label) == (2, "label")
    for actual, expected in zip(found, gradients(lambda function, *args, **kwargs: function(*args, **kwargs))[2]):
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)


def test_second_derivative_through_recompute():
    x = leaf()
    (first,) = ol.grad(recompute(lambda h: ol.sin(h) * x, x * 1), x, create_graph=True)
    np.testing.assert_allclose(ol.grad(first, x)[0].numpy(), 2 * np.cos(X) - X * np.sin(X))


@pytest.mark.parametrize("dtype", ["float32", "float16", "float64"])
def test_a_gradient_is_the_same_however_often_it_has_been_taken(dtype):
    """Rules that are used often are written out as flat functions, one for each set of wanted gradients."""
    rng = np.random.default_rng(0)
    arrays = [rng.uniform(0.5, 1, shape).astype(dtype) for shape in ((4, 3), (3, 2), (2,), ())]

    def gradients(wanted):
        x, w, b, s = leaves = [ol.to_tensor(array, stop_gradient=False) for array in arrays]
        hidden = ol.tanh(x @ w - b) / s
        loss = (ol.maximum(hidden, b).t()[::-1] ** s).max(0).prod() + ol.exp(s) * hidden.mean()
        return [grad.numpy().tobytes() for grad in ol.grad(loss, [leaves[number] for number in wanted])]

    first = gradients(range(4))
    for wanted in [range(4), [1], [0, 3]] * 20:
        assert gradients(wanted) == [first[number] for number in wanted]
