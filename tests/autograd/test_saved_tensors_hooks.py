import numpy as np
import pytest

import oarlock as paddle
from oarlock.autograd import PyLayer, saved_tensors_hooks


class Square(PyLayer):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx, grad):
        return 2 * ctx.saved_tensor()[0] * grad


@pytest.mark.parametrize("square", [lambda x: x * x, Square.apply, paddle.jit.to_static(lambda x: x * x)])
def test_backward_reads_what_the_hooks_give(square):
    x = paddle.to_tensor([1.0, 2.0], stop_gradient=False)
    with saved_tensors_hooks(lambda tensor: tensor.numpy(), lambda array: paddle.to_tensor(array * 10)):
        y = square(x)
    for times in (1, 2):
        y.sum().backward(retain_graph=True)
        np.testing.assert_allclose(x.grad.numpy(), [20 * times, 40 * times])


def test_they_are_refused_inside_a_graph():
    @paddle.jit.to_static
    def hooked(x):
        with saved_tensors_hooks(lambda tensor: tensor, lambda tensor: tensor):
            return x * x

    with pytest.raises(paddle.jit.CaptureError, match="around the call"):
        hooked(paddle.ones([1]))
