"""backward() refuses an overwritten value exactly where eager code does, whichever way the tensor conditions go."""

import numpy as np
import pytest
from support.modes import backend

import oarlock as paddle
import oarlock.nn.functional as F


def saved_in_an_arm(x, w, data, n):
    return x * data if n > 0 else x * 2


def saved_behind_a_branch(x, w, data, n):
    product = x * data
    return product + 1 if n > 0 else x + 1


def saved_as_a_clone(x, w, data, n):
    return x * data.clone() if n > 0 else x * 2


def saved_as_a_view(x, w, data, n):
    return x * data[:1] if n > 0 else x * 2


def saved_for_an_unused_value(x, w, data, n):
    product = x * data if n > 0 else x * 2
    return product.detach() + x


def saved_under_another_name(x, w, data, n):
    chosen = data if n > 0 else data + 1
    return x * chosen


def saved_from_the_second_iteration(x, w, data, n):
    total = paddle.zeros([2])
    while n > 0:
        total, n = total * data + x, n - 1
    return total + x


def saved_as_a_first_carry(x, w, data, n):
    total = data
    while n > 0:
        total, n = total * w, n - 1
    return total + x


def saved_behind_layers(x, w, data, n):
    return F.linear(F.linear((x * data)[None], paddle.eye(2), w), paddle.eye(2), w)[0]


SAVE_DATA = {
    saved_in_an_arm: {1, 2},
    saved_behind_a_branch: {1, 2},
    saved_as_a_clone: set(),
    saved_as_a_view: {1, 2},
    saved_for_an_unused_value: set(),
    saved_under_another_name: {1, 2},
    saved_from_the_second_iteration: {2},
    saved_as_a_first_carry: {1, 2},
    saved_behind_layers: {0, 1, 2},
}


def result_of_an_arm(x, w, data, n):
    return paddle.exp(x) if n > 0 else x * 2


def result_of_the_last_iteration(x, w, data, n):
    total = x + 1
    while n > 0:
        total, n = paddle.tanh(total), n - 1
    return total


def result_that_no_iteration_saves(x, w, data, n):
    total = x + 1
    while n > 0:
        total, n = total * w, n - 1
    return total


SAVE_RESULT = {result_of_an_arm: {1, 2}, result_of_the_last_iteration: {1, 2}, result_that_no_iteration_saves: set()}


def written_in_an_arm(x, w, data, n):
    product = x * data
    if n > 0:
        data.add_(paddle.ones([2]))
    return product


def written_by_the_next_iteration(x, w, data, n):
    while n > 0:
        data.add_(paddle.ones([2]))
        x, n = x * data, n - 1
    return x + 1


def written_before_it_is_saved(x, w, data, n):
    while n > 0:
        hidden = x * w
        hidden.add_(data)
        x, n = hidden * hidden, n - 1
    return x + 1


WRITE = {written_in_an_arm: {1, 2}, written_by_the_next_iteration: {2}, written_before_it_is_saved: set()}


@pytest.fixture(autouse=True)
def interpreted():
    with backend("reference"):
        yield


@pytest.fixture(params=[False, True], ids=["default", "full_graph"])
def convert(request):
    return lambda function: paddle.jit.to_static(function, full_graph=request.param)


def names(value):
    return getattr(value, "__name__", "")


def gradient(step, n):
    """None if it is refused."""
    x, w = (paddle.to_tensor([0.5, -1.0], stop_gradient=False) for _ in range(2))
    try:
        step(x, w, paddle.to_tensor([2.0, 3.0]), paddle.to_tensor(n))
    except RuntimeError as error:
        if "changed in place after it was used" not in str(error):
            raise
        return None
    return x.grad.numpy()


def check(eager, converted, refused):
    for n in (0, 1, 2, 0):
        expected, found = gradient(eager, n), gradient(converted, n)
        assert (expected is None, found is None) == (n in refused, n in refused), n
        if found is not None:
            np.testing.assert_allclose(found, expected, rtol=1e-6)


def overwriting(function, target):
    def call(x, w, data, n):
        result = function(x, w, data, n)
        (data if target == "data" else result).add_(paddle.ones([2]))
        return result

    return call


def with_backward(function):
    return lambda *arguments: function(*arguments).sum().backward()


CASES = [(f, "data", n) for f, n in SAVE_DATA.items()] + [(f, "result", n) for f, n in SAVE_RESULT.items()]


@pytest.mark.parametrize(("function", "target", "refused"), CASES, ids=names)
def test_a_write_after_the_call(function, target, refused, convert):
    converted = convert(function)
    check(with_backward(overwriting(function, target)), with_backward(overwriting(converted, target)), refused)
    assert paddle.jit.stats(converted).replays == 3


def test_the_path_is_found_by_native_code_too():
    function = saved_from_the_second_iteration
    with backend("cpu"):
        check(*[with_backward(overwriting(f, "data")) for f in (function, paddle.jit.to_static(function))], {2})


@pytest.mark.parametrize(
    ("function", "refused"),
    [*[(overwriting(function, target), refused) for function, target, refused in CASES], *WRITE.items()],
)
def test_a_write_in_the_call(function, refused):
    step = with_backward(function)
    check(step, with_backward(paddle.jit.to_static(function)), refused)
    check(step, paddle.jit.to_static(step), refused)


@pytest.mark.parametrize(
    "function", [written_before_it_is_saved, overwriting(result_that_no_iteration_saves, "result")]
)
def test_a_harmless_write_stays_in_the_graph(function, convert):
    converted = convert(function)
    check(with_backward(function), with_backward(converted), set())
    assert paddle.jit.stats(converted).replays == 3


def test_a_conditional_write_to_what_the_caller_saved(convert):
    def bump(data, n):
        if n > 0:
            data.add_(paddle.ones([2]))

    def step(function):
        def run(x, w, data, n):
            function(data, n)
            product = x * data
            function(data, n)
            product.sum().backward()

        return run

    check(step(bump), step(convert(bump)), {1, 2})
