"""Recorded derivatives by coordinates: the values of reverse mode, in fewer passes through the network."""

import numpy as np
import pytest
from support import modes
from support.work import kernels_of, products_in

import oarlock as paddle
import oarlock.nn.functional as F

POINTS, WIDTH = 40, 16
chance = np.random.default_rng(0)
X, Y = chance.standard_normal((2, POINTS, 1))
WEIGHTS = [chance.standard_normal(shape) / 3 for shape in [(2, WIDTH), (WIDTH, WIDTH), (WIDTH, 3)]]


def slope(u, x, seed=None):
    return paddle.grad(u, x, seed, create_graph=True)[0]


def tracked(*arrays):
    return [paddle.to_tensor(array, stop_gradient=False) for array in arrays]


def network(x, y, first, second, last):
    return F.linear(paddle.tanh(F.linear(F.silu(F.linear(paddle.concat([x, y], 1), first)), second)), last)


def exact_network(x, y, first, second, last):
    hidden = np.concatenate([x, y], 1) @ first
    return np.tanh(hidden / (1 + np.exp(-hidden)) @ second) @ last


def exact_slope(function, x, order=1):
    """By Cauchy's integral, for a function that acts on each row."""
    roots = np.exp(2j * np.pi * np.arange(24) / 24) / 5
    return np.prod(range(1, order + 1)) * np.mean([function(x + root) / root**order for root in roots], 0).real


def flow(x, y, *weights):
    u, v, p = paddle.split(network(x, y, *weights), 3, 1)
    diffusion = [slope(slope(each, x), x) + slope(slope(each, y), y) for each in (u, v)]
    return u * slope(v, x) + slope(p, y) - diffusion[0] + 2 * diffusion[1]


def exact_flow(*weights):
    along_x, along_y = (lambda x: exact_network(x, Y, *weights)), (lambda y: exact_network(X, y, *weights))
    diffusion = (exact_slope(along_x, X, 2) + exact_slope(along_y, Y, 2)) @ [-1, 2, 0]
    return along_x(X)[:, 0] * exact_slope(along_x, X)[:, 1] + exact_slope(along_y, Y)[:, 2] + diffusion


def wave(x, y, *weights):
    u_x, u_y = paddle.grad(network(x, y, *weights).sum(1), [x, y], create_graph=True)
    return u_y + slope(slope(u_x, x), x)


def exact_wave(*weights):
    along_x, along_y = (lambda x: exact_network(x, Y, *weights)), (lambda y: exact_network(X, y, *weights))
    return (exact_slope(along_y, Y) + exact_slope(along_x, X, 3)).sum(1)


@pytest.mark.parametrize(
    ("residual", "exact", "mode"),
    [(flow, exact_flow, modes.native), (wave, exact_wave, modes.native), (wave, exact_wave, modes.symbolic)],
    ids=["flow", "wave", "symbolic"],
)
def test_a_residual_and_its_gradient_take_five_passes_each_way(residual, exact, mode):
    def with_gradient(x, y, *weights):
        x.stop_gradient = y.stop_gradient = weights[1].stop_gradient = False
        found = residual(x, y, *weights)
        return found, paddle.grad(found.square().sum(), weights[1])[0]

    results, change = [], chance.standard_normal((WIDTH, WIDTH)) * 1e-5
    with mode as convert:
        kernels = kernels_of(lambda: results.extend(convert(with_gradient)(*map(paddle.to_tensor, [X, Y, *WEIGHTS]))))
    np.testing.assert_allclose(results[0].numpy()[:, 0], exact(*WEIGHTS), atol=1e-10)
    more, less = (np.square(exact(WEIGHTS[0], WEIGHTS[1] + sign * change, WEIGHTS[2])).sum() for sign in (1, -1))
    np.testing.assert_allclose((results[1].numpy() * change).sum(), (more - less) / 2, rtol=1e-5)
    if mode is modes.native:  # only a reverse pass has to go back through the middle layer, for a third product
        square = [k for k in products_in(kernels) if min(k.step.left.numel, k.step.right.numel) >= WIDTH * WIDTH]
        assert len([kernel for kernel in square if kernel.step.epilogue.count >= WIDTH * WIDTH]) <= 2 * 5 + 1


def hooked(x):
    hidden = x * x
    hidden.register_hook(lambda grad: 2 * grad)
    return hidden.sin()


SQUARE = WEIGHTS[1][:5, :5]
OTHERS = {
    "centred": lambda x: (x - x.mean(0)).sin(),
    "mixed": lambda x: (paddle.to_tensor(SQUARE) @ x).sin(),
    "transposed": lambda x: (x * paddle.to_tensor(SQUARE)).T.sin(),
    "flipped": lambda x: x.flip(0).sin() * x,
    "summed up": lambda x: x.cumsum(0).sin(),
    "stretched across": lambda x: (x[:, 0] * x).sin(),
    "hooked": hooked,
    "rounded": lambda x: x.sin().floor(),
    "detached": lambda x: x.detach().exp() * x.sin(),
    "kinked": lambda x: F.relu(x),
    "linear": lambda x: 3 * x,
    "halves": lambda x: paddle.concat([x.sin(), x.exp()], 1).astype("float32")[:, 1:],
}


@pytest.mark.parametrize("name", OTHERS)
def test_rows_that_mix_and_unusual_rules_give_what_eager_code_does(name):
    def derivatives(x):
        u = OTHERS[name](x)
        found = [slope(u, x, u * 0 + 2 if name == "halves" else None)]
        while len(found) < 3 and found[-1] is not None:
            found += paddle.grad(found[-1], x, create_graph=True, allow_unused=True)
        return found

    with modes.backend("reference"):
        recorded = paddle.jit.to_static(derivatives)(*tracked(X[:5]))
    for ours, expected in zip(recorded, derivatives(*tracked(X[:5])), strict=True):
        assert (ours is None) == (expected is None)
        if expected is not None:
            np.testing.assert_allclose(ours.numpy(), expected.numpy(), rtol=1e-6)
