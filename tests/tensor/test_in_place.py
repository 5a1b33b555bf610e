import inspect

import numpy as np
import pytest
from ops import harness
from support.modes import MODES

import oarlock as paddle


def _derived_rows():
    """For each derived in-place form, a row of its function and a sample whose result has the first argument's type."""
    for module in harness.case_modules().values():
        for case in module.CASES:
            name = getattr(case.op, "__name__", "")
            in_place = paddle.tensor.FUNCTIONS.get(f"{name}_")
            if in_place is not None and inspect.unwrap(in_place) is inspect.unwrap(case.op):
                yield pytest.param(case, in_place, id=str(case))


@pytest.mark.parametrize(("case", "in_place"), list(_derived_rows()))
def test_in_place_form_stores_the_result(case, in_place):
    for sample in case.samples:
        tensors = [paddle.to_tensor(array) for array in sample.arrays]
        if not sample.args or sample.args[0] is not sample.arrays[0]:
            continue
        result, target = sample.apply(case.op, tensors), tensors[0]
        if result.shape != target.shape and case.op.__name__ not in paddle.tensor.methods.REBINDING:
            with pytest.raises(ValueError, match="cannot be written in place"):
                sample.apply(in_place, tensors)
        elif result.dtype is target.dtype or result.dtype is paddle.bool:
            assert sample.apply(in_place, tensors) is target
            harness.assert_matches(case, sample, target)


@pytest.mark.parametrize("mode", MODES, ids=str)
def test_gradients_pass_through_in_place_forms(mode):
    def function(x):
        y = x * 2
        y.sin_().multiply_(y).reshape_([-1, 1])
        return y

    x = paddle.to_tensor([0.5, 1.0], stop_gradient=False)
    with mode as convert:
        y = convert(function)(x)
        y.sum().backward()
    np.testing.assert_allclose(y.numpy(), np.sin([[1], [2]]) ** 2, rtol=1e-5)
    np.testing.assert_allclose(x.grad.numpy(), 2 * np.sin([2, 4]), rtol=1e-5)


def test_a_leaf_that_needs_gradients_is_not_written():
    with pytest.raises(ValueError, match="leaf"):
        paddle.to_tensor([1.0], stop_gradient=False).exp_()


@pytest.mark.parametrize(
    ("part", "shares"),
    [
        (lambda x: x.reshape([-1]), True),
        (lambda x: x.flatten(), True),
        (lambda x: x.unsqueeze(0).squeeze(), True),
        (lambda x: x.T, True),
        (lambda x: x.slice([0], [0], [1]), True),
        (lambda x: x.unbind()[0], True),
        (lambda x: x.diagonal(), True),
        (lambda x: x.view("int32"), True),
        (lambda x: x.expand([2, 2]), False),
        (lambda x: x.split(1)[0], False),
        (lambda x: x.flip(0), False),
        (lambda x: x.tile([1]), False),
        (lambda x: x.rot90(), False),
        (lambda x: paddle.concat([x]), False),
    ],
)
def test_which_results_share_data(part, shares):
    x = paddle.ones([2, 2])
    part(x).zero_()
    assert x[0, 0].item() == (0 if shares else 1)


def test_where_in_place():
    x = paddle.to_tensor([1.0, 2.0])
    assert paddle.where_(x > 1, x, paddle.zeros([2])) is x and x.tolist() == [0, 2]


@pytest.mark.parametrize(
    ("shape", "options", "filled"),
    [
        ((2, 3), {"offset": 1}, [[0, 1], [1, 2]]),
        ((7, 3), {"offset": -1}, [[1, 0], [2, 1]]),
        ((7, 3), {"offset": 1, "wrap": True}, [[0, 1], [1, 2], [4, 1], [5, 2]]),
        ((2, 2, 2), {}, [[0, 0, 0], [1, 1, 1]]),
    ],
)
def test_fill_diagonal(shape, options, filled):
    x = paddle.zeros(shape)
    x.fill_diagonal_(1, **options)
    assert np.argwhere(x.numpy()).tolist() == filled


def test_resize_and_set():
    x = paddle.arange(1, 4)
    assert x.resize_([2, 2]).tolist() == [[1, 2], [3, 0]]
    assert x.resize_([1]).tolist() == [1]
    assert x.set_(paddle.arange(6), [2], [2], 8).tolist() == [1, 3]
    assert x.set_().shape == [0]


def test_copy_and_assign():
    x = paddle.zeros([2, 2])
    row = x[0]
    x.copy_(paddle.to_tensor([[1, 2]] * len(x)))
    assert row.tolist() == [1, 2]
    paddle.assign(np.int64([7]), x)
    assert (x.tolist(), x.dtype) == ([7], paddle.int64)


REARRANGEMENTS = {
    "reshape_": (lambda x: x.reshape_([9]), lambda array: array.reshape(9)),
    "t_": (lambda x: x.t_(), lambda array: array.T),
    "twice": (lambda x: x.t_().unsqueeze_(0), lambda array: array.T[None]),
}


@pytest.mark.parametrize("convert", [lambda function: function, paddle.jit.to_static], ids=["eager", "to_static"])
@pytest.mark.parametrize("how", REARRANGEMENTS)
def test_views_keep_their_elements_when_the_parent_is_rearranged(how, convert):
    def program(x, rearrange):
        x = x + 0
        row, column = x[0], x[:, 1]
        whole = rearrange(x)
        whole[...] = whole * 2
        row[1] = -1
        return whole, row, column

    function, (in_place, in_numpy) = convert(program), REARRANGEMENTS[how]
    for start in range(2):
        array = np.arange(start, start + 9, dtype="float32").reshape(3, 3)
        for found, expected in zip(function(paddle.to_tensor(array), in_place), program(array, in_numpy), strict=True):
            assert found.tolist() == expected.tolist()


def test_views_keep_the_old_contents_when_the_parent_gets_other_elements():
    x = paddle.zeros([2, 2])
    row, plain = x[0], x.detach()
    x[...] = 3
    x.copy_(paddle.ones([5]))
    row[0] = 7
    assert (x.tolist(), row.tolist(), plain.tolist()) == ([1] * 5, [7, 3], [[7, 3], [3, 3]])
