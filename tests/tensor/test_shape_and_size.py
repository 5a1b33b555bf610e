import pickle

import pytest

import oarlock as paddle


def test_a_shape_is_a_list_that_also_acts_as_pytorchs():
    shape = paddle.ones([2, 3, 4]).shape
    assert isinstance(shape, paddle.Size) and shape == [2, 3, 4] and shape == (2, 3, 4) and shape != (2, 3)
    assert (shape.numel(), shape[1:].numel(), (shape + (5,)).numel(), ((5,) + shape).numel()) == (24, 12, 120, 120)  # noqa: RUF005
    assert type(pickle.loads(pickle.dumps(shape))) is list
    sizes = alias = [1]
    sizes += shape
    assert alias == [1, 2, 3, 4]


def test_size_is_a_number_that_can_be_called():
    x = paddle.ones([2, 3])
    assert (x.size, x.size(), x.size(0), x.size(dim=-1), type(x.size + 1)) == (6, [2, 3], 2, 3, int)
    with pytest.raises(IndexError, match="axis 2"):
        x.size(2)


def spread(x):
    return x.reshape([x.size(0), x.shape[1:].numel()]) + x.size + len(range(x.size()[1]))


def test_sizes_that_vary_replay():
    converted = paddle.jit.to_static(spread, full_graph=True)
    for rows in (2, 3, 4, 5):
        assert converted(paddle.zeros([rows, 2, 3])).tolist() == [[rows * 6 + 2] * 6] * rows
    assert paddle.jit.stats(converted).replays == 2


def test_a_count_that_is_kept_outside_is_guarded():
    kept = {}
    converted = paddle.jit.to_static(lambda x: x * kept["count"])
    for length in (2, 3):
        kept["count"] = paddle.ones([length]).size
        assert converted(paddle.ones([])).item() == length
