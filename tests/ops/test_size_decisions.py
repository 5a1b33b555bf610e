"""Choices that depend on a size, where the rows of the op table do not reach them."""

import numpy as np
import pytest
from ops import varying
from support.modes import backend

import oarlock as paddle
import oarlock.nn.functional as F

WEIGHT = np.float32([[1, 2], [3, 4], [5, 6]])


@pytest.fixture(autouse=True)
def interpreted():
    with backend("reference"):
        yield


def counting(*shape):
    return np.arange(np.prod(shape), dtype="float32").reshape(shape)


def if_single(x, axis):
    return x.squeeze(axis) if x.shape[axis] == 1 else x


def with_first_row(x, row):
    x = x.clone() if isinstance(x, paddle.Tensor) else x.copy()
    x[0] = row
    return x


def padded_to_four(x):
    return np.pad(x, [(0, 0), (0, 4)])[:, :4]


MATRICES = [(2, 3), (1, 3), (2, 1), (1, 1), (0, 3), (4, 3)]
EXACT = {
    "squeeze": (lambda x: F.gelu(x.squeeze() * 0) + 1, lambda x: np.ones_like(x).squeeze(), MATRICES),
    "squeeze of an axis": (lambda x: F.relu(x.squeeze(1)) * 2, lambda x: if_single(x, 1) * 2, MATRICES),
    "sum of a squeeze": (lambda x: (x.squeeze() * 2).sum(), lambda x: x.sum() * 2, MATRICES),
    "linear of a squeeze": (
        lambda x: F.linear(x.reshape([-1, 3, 1]).squeeze(), paddle.to_tensor(WEIGHT)),
        lambda x: x.squeeze() @ WEIGHT,
        [(2, 3), (1, 3), (0, 3)],
    ),
    "softmax of a squeeze": (
        lambda x: F.softmax(x.reshape([-1, 2, 1]).squeeze() * 0),
        lambda x: np.full_like(x, 0.5).squeeze(),
        [(3, 2), (1, 2)],
    ),
    "reshape of an empty batch": (lambda x: x.reshape([0, -1, 1]), lambda x: x[..., None], MATRICES),
    "reshape by its own size": (lambda x: x.reshape([x.shape[0], -1, 1]), lambda x: x[..., None], MATRICES),
    "padding that may crop": (lambda x: F.pad(x, [0, 0, 0, 4 - x.shape[1]]), padded_to_four, [(2, 3), (2, 6), (1, 4)]),
    "a row with an extra axis": (
        lambda x: with_first_row(x, x[-1:] * 2),
        lambda x: with_first_row(x, x[-1:] * 2),
        [(2, 3), (1, 3), (3, 1)],
    ),
    "concat with an empty vector": (lambda x: paddle.concat([x[0, 9:], x]), lambda x: x, [(2, 3), (1, 1), (3, 2)]),
}
CHECKED = {
    "first axis of a squeeze": (lambda x: x.squeeze().sum(0), (2, 3), (1, 3)),
    "last axis of a squeeze": (lambda x: x.squeeze(1).sum(-1), (2, 1), (2, 3)),
    "flattened squeeze": (lambda x: x.squeeze(0).flatten(), (1, 3), (2, 3)),
    "reshaped squeeze": (lambda x: x.reshape([-1, 3, 1]).squeeze().reshape([-1, 3]), (2, 3), (1, 3)),
    "squeeze by its size": (lambda x: (y := x.squeeze(1)) * y.shape[-1], (2, 1), (2, 3)),
    "cov": (paddle.linalg.cov, (2, 3), (1, 3)),
    "quantile": (lambda x: paddle.quantile(x, x[0] / 9), (2, 3), (2, 1)),
    "slight enlargement": (lambda x: F.interpolate(x[None], scale_factor=1.3, mode="linear"), (1, 9), (3, 1)),
}


@pytest.mark.parametrize("record", varying.RECORDERS)
@pytest.mark.parametrize("name", EXACT)
def test_one_recording_serves_every_size(name, record):
    function, expected, shapes = EXACT[name]
    run = record(function, [counting(*shapes[0])])
    for shape in [*shapes, *reversed(shapes)]:
        (found,) = run([counting(*shape)])
        np.testing.assert_array_equal(found, expected(counting(*shape)), strict=True)


@pytest.mark.parametrize("record", [varying.static_program, varying.saved_model])
@pytest.mark.parametrize("name", CHECKED)
def test_a_choice_that_proves_wrong_is_an_error(name, record):
    function, usual, other = CHECKED[name]
    run = record(function, [counting(*usual)])
    np.testing.assert_allclose(run([counting(*usual)])[0], function(paddle.to_tensor(counting(*usual))), rtol=1e-6)
    with pytest.raises(ValueError, match=r"size was unknown|cannot become"):  # a loaded model sees that sooner
        run([counting(*other)])


def total_of_chosen(table, scores):
    return table[paddle.nonzero(scores > 0).squeeze()].sum(0)


def test_to_static_finds_out_a_size_that_data_decides():
    converted = paddle.jit.to_static(total_of_chosen)
    for scores, expected in [([1, 1, 0], [4, 6]), ([0, 1, 0], 7), ([0, 0, 0], [0, 0])]:
        assert converted(paddle.to_tensor(WEIGHT), paddle.to_tensor(scores)).tolist() == expected


def test_a_full_graph_checks_a_size_that_data_decides():
    converted = paddle.jit.to_static(total_of_chosen, full_graph=True)
    assert converted(paddle.to_tensor(WEIGHT), paddle.to_tensor([1, 1, 0])).tolist() == [4, 6]
    with pytest.raises(ValueError, match="squeeze: give `axis`"):
        converted(paddle.to_tensor(WEIGHT), paddle.to_tensor([0, 1, 0]))


@pytest.mark.parametrize("record", varying.RECORDERS)
def test_a_computed_size_must_not_be_negative(record):
    with backend("cpu"):  # NumPy would refuse it anyway
        run = record(lambda x: paddle.ones([x.shape[0] - 2]), [counting(3)])
        for count in (3, 4, 5, 2):
            assert run([counting(count)])[0].shape == (count - 2,)
        with pytest.raises(ValueError, match="negative"):
            run([counting(0)])
