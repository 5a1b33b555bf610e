"""First to third derivatives through branches, loops and tensor arrays, against float64 finite differences."""

import numpy as np
import pytest
from support.modes import MODES

import oarlock as ol
from oarlock import static
from oarlock.static.nn import cond, switch_case, while_loop
from oarlock.tensor import array_read, array_write, create_array


def zero():
    return ol.zeros([], "int64")


def counted(x, n):
    return while_loop(lambda i, h: i < n, lambda i, h: (i + 1, ol.sin(h) * x + 0.3), [zero(), x * 2])[1]


def counted_numpy(x, n):
    h = x * 2
    for _ in range(n):
        h = np.sin(h) * x + 0.3
    return h


def until_large(x, n):
    return while_loop(lambda h: h.sum() < 2 * n, lambda h: h * (1.2 + x * x), [x * x])[0]


def until_large_numpy(x, n):
    h = x * x
    while h.sum() < 2 * n:
        h = h * (1.2 + x * x)
    return h


def nested(x, n):
    def outer(i, h):
        def inner(j, g):
            return j + 1, cond(j % 2 == 0, lambda: ol.tanh(g * x), lambda: g + h * x)

        return i + 1, while_loop(lambda j, g: j <= i, inner, [zero(), h])[1]

    return while_loop(lambda i, h: i < n, outer, [zero(), x * x])[1]


def nested_numpy(x, n):
    h = x * x
    for i in range(n):
        g = h
        for j in range(i + 1):
            g = np.tanh(g * x) if j % 2 == 0 else g + h * x
        h = g
    return h


def loop_in_branch(x, n):
    return switch_case(n, {0: lambda: ol.exp(x), 3: lambda: counted(x, n)}, default=lambda: ol.log(x - 100))


def loop_in_branch_numpy(x, n):
    return counted_numpy(x, n) if n else np.exp(x)


def growing(x, n):
    def step(i, h):
        return i + 1, ol.concat([ol.sin(h), x * h.mean()])

    return while_loop(lambda i, h: i < n, step, [zero(), x])[1]


def growing_numpy(x, n):
    h = x
    for _ in range(n):
        h = np.concatenate([np.sin(h), x * h.mean()])
    return h


def history(x, n):
    def step(i, items):
        value = ol.cos(array_read(items, i)) * array_read(items, i // 2)
        return ol.increment(i), array_write(value, i, items)

    items = create_array("float64", [x * x])
    return ol.stack(while_loop(lambda i, items: i < n, step, [zero(), items])[1])


def history_numpy(x, n):
    items = [x * x]
    for i in range(n):
        items.append(np.cos(items[i]) * items[i // 2])
    return np.stack(items)


def overwritten(x, n):
    def step(i, items):
        return i + 1, array_write(ol.sin(array_read(items, 1 - i % 2)) * x, i % 2, items)

    items = create_array("float64", [x, x * x])
    return ol.concat(while_loop(lambda i, items: i < n, step, [zero(), items])[1])


def overwritten_numpy(x, n):
    items = [x, x * x]
    for i in range(n):
        items[i % 2] = np.sin(items[1 - i % 2]) * x
    return np.concatenate(items)


FUNCTIONS = [counted, until_large, nested, loop_in_branch, growing, history, overwritten]
X, DIRECTION, STEP = np.array([0.4, -0.7, 0.9]), np.array([0.5, 0.3, -0.4]), 4e-3


def expected_derivatives(function, n):
    """Orders 0 to 3 of the loss along DIRECTION, from the polynomial through seven points."""
    reference, offsets = globals()[f"{function.__name__}_numpy"], np.arange(-3, 4)
    losses = [np.sin(reference(X + offset * STEP * DIRECTION, n)).sum() for offset in offsets]
    return np.polynomial.polynomial.polyfit(offsets, losses, 6)[:4] * [1, 1, 2, 6] / STEP ** np.arange(4)


def derivatives(loss, x, grad=lambda y, x: ol.grad(y, x, create_graph=True), order=3):
    found = [loss]
    for _ in range(order):
        found.append((grad(found[-1], x)[0] * ol.to_tensor(DIRECTION)).sum())
    return found


def check(found, function, n):
    expected = expected_derivatives(function, n)[: len(found)]
    np.testing.assert_allclose([float(item) for item in found], expected, rtol=2e-4, atol=1e-6)


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("mode", MODES, ids=str)
def test_derivatives_across_a_call(mode, function):
    x, n = ol.to_tensor(X, stop_gradient=False), 3
    order = 3 if mode.name == "eager" or function is counted else 2 if mode.name == "interpreted" else 1
    with mode as convert:
        loss = convert(lambda x, n: ol.sin(function(x, n)).sum())(x, ol.to_tensor(n))
        check(derivatives(loss, x, order=order), function, n)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_derivatives_in_a_program_with_a_fed_iteration_count(function):
    program = static.Program()
    with static.program_guard(program, static.Program()):
        x, n = static.data("x", [3], "float64"), static.data("n", [], "int64")
        x.stop_gradient = False
        order = 2 if function is nested else 3
        fetches = derivatives(ol.sin(function(x, n)).sum(), x, static.gradients, order)
    for iterations in (3, 0):
        check(static.Executor().run(program, {"x": X, "n": iterations}, fetches), function, iterations)
