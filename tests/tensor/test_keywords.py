import numpy as np
import pytest

import oarlock as paddle


@pytest.fixture
def x():
    return paddle.arange(6.0).reshape([2, 3])


def test_synonyms(x):
    assert paddle.cat(tensors=[x, x], dim=1).shape == [2, 6]
    assert paddle.argmax(input=x, dim=1, keepdims=True).tolist() == [[2], [2]]
    assert x.unsqueeze(dim=0).flatten(start_dim=0, end_dim=1).shape == [2, 3]
    assert x.softmax(dim=0).sum(0).tolist() == pytest.approx([1, 1, 1])


def test_unknown_and_doubled_keywords(x):
    with pytest.raises(ValueError, match="another name for axis"):
        x.squeeze(axis=0, dim=0)
    with pytest.raises(TypeError, match="colour"):
        x.squeeze(colour=0)


def test_separate_sizes(x):
    assert paddle.zeros(2, 3, dtype="int32").shape == x.view(2, -1).shape == [2, 3]
    assert x.permute(1, 0).shape == x.transpose(0, 1).shape == x.reshape(3, 2).shape == [3, 2]
    assert x.repeat(2, 1).shape == [4, 3] and x.expand(4, -1, -1).shape == [4, 2, 3]


def test_out_receives_the_result(x):
    whole, values, indices = paddle.zeros([2, 2, 3]), paddle.empty([0]), paddle.empty([0])
    paddle.tril(x, out=whole[1])
    paddle.topk(x, 1, out=(values, indices))
    np.testing.assert_array_equal(whole[1].numpy(), np.tril(x.numpy()))
    assert (values.tolist(), indices.tolist()) == ([[2], [5]], [[2], [2]])


def test_requires_grad():
    assert not paddle.ones([2], requires_grad=True).stop_gradient
