import numpy as np
import pytest
from support.modes import MODES

import oarlock as ol
from oarlock.autograd import PyLayer

X = np.array([0.5, -1.0, 2.0])


def leaf():
    return ol.to_tensor(X, stop_gradient=False)


@pytest.fixture(params=MODES, ids=str)
def convert(request):
    with request.param as convert:
        yield convert


class DoubledTanh(PyLayer):
    """Its gradient is twice the true one, so that tests can tell that it was used."""

    @staticmethod
    def forward(ctx, x, factor):
        y = ol.tanh(x)
        ctx.save_for_backward(y)
        ctx.factor = factor
        return y

    @staticmethod
    def backward(ctx, grad):
        (y,) = ctx.saved_tensor()
        return ctx.factor * grad * (1 - y * y)


class Pair(PyLayer):
    @staticmethod
    def forward(ctx, tensors, materializes):
        ctx.set_materialize_grads(materializes)
        a, b = tensors
        marked = a - b
        ctx.mark_non_differentiable(marked)
        return a, b * 2, marked

    @staticmethod
    def backward(ctx, first, second, third):
        return [first * 3, first * 0 + 9 if second is None else second + 1]


def test_a_second_derivative_goes_through_a_saved_output(convert):
    x, y = leaf(), np.tanh(X)
    (first,) = ol.grad(convert(lambda x: DoubledTanh.apply(x, factor=2))(x), x, create_graph=True)
    np.testing.assert_allclose(first.numpy(), 2 * (1 - y * y))
    np.testing.assert_allclose(ol.grad(first, x)[0].numpy(), -8 * y * (1 - y * y))


@pytest.mark.parametrize(("materializes", "expected"), [(True, 1.0), (False, 9.0)])
def test_lists_unreached_outputs_and_marks(materializes, expected):
    a, b = leaf(), leaf()
    same, _, marked = Pair.apply([a, b], materializes)
    assert same is not a
    assert a.is_leaf
    assert marked.stop_gradient
    same.backward()
    assert (a.grad.tolist(), b.grad.tolist()) == ([3.0] * 3, [expected] * 3)


def test_nothing_is_taped_without_a_need():
    assert DoubledTanh.apply(ol.to_tensor(X), 2).stop_gradient
    with ol.no_grad():
        assert DoubledTanh.apply(leaf(), 2).stop_gradient


@pytest.mark.parametrize(
    ("backward", "error", "message"),
    [
        (lambda ctx, grad: (grad, grad), ValueError, "2 gradients for 1 tensor inputs"),
        (lambda ctx, grad: grad[:1], ValueError, r"float64\[1\] as the gradient of input 0"),
        (lambda ctx, grad: 1.0, TypeError, "tensors or None"),
    ],
)
def test_a_wrong_backward_is_named(backward, error, message):
    layer = type("Wrong", (DoubledTanh,), {"backward": staticmethod(backward)})
    with pytest.raises(error, match=f"Wrong.backward.*{message}"):
        layer.apply(leaf(), 2).backward()


@pytest.mark.parametrize(("is_marked", "expected"), [(False, 10), (True, 6)])
def test_an_input_that_forward_changes_and_returns_is_an_output(convert, is_marked, expected):
    class Doubling(PyLayer):
        @staticmethod
        def forward(ctx, x):
            if is_marked:
                ctx.mark_not_inplace(x)
            return x.scale_(2.0)

        @staticmethod
        def backward(ctx, grad):
            return grad * 5

    def function(x):
        hidden = x * 1
        return Doubling.apply(hidden) + hidden

    x = leaf()
    y = convert(function)(x)
    y.sum().backward()
    assert (y.tolist(), x.grad.tolist()) == ((4 * X).tolist(), [expected] * 3)
