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


def test_synonyms_of_single_functions(x):
    row = x[0]
    assert paddle.outer(input=row, vec2=row)[2, 2].item() == 4 and paddle.dot(input=row, tensor=row).item() == 5
    assert paddle.bucketize(input=x[1], boundaries=row).tolist() == [3, 3, 3]
    assert paddle.searchsorted(row, input=row).tolist() == [0, 1, 2]
    assert paddle.linalg.solve(A=2 * paddle.eye(3), B=row).tolist() == [0, 0.5, 1]
    assert x.view(size=[-1]).shape == [6] and x.exponential_(lambd=1e9).max().item() < 1e-6


def test_unknown_and_doubled_keywords(x):
    with pytest.raises(ValueError, match="another name for axis"):
        x.squeeze(axis=0, dim=0)
    with pytest.raises(TypeError, match="colour"):
        x.squeeze(colour=0)


def test_separate_sizes(x):
    assert paddle.zeros(2, 3, dtype="int32").shape == x.view(2, -1).shape == [2, 3]
    assert x.permute(1, 0).shape == x.transpose(0, 1).shape == x.reshape(3, 2).shape == [3, 2]
    assert x.repeat(2, 1).shape == [4, 3] and x.expand(4, -1, -1).shape == [4, 2, 3]


def test_a_class_after_the_shape_is_a_dtype(x):
    assert paddle.ones([2], np.int32).dtype is paddle.int32
    assert x.new_zeros([2], dtype=int).dtype is paddle.int64


def test_the_axis_may_come_before_the_index(x):
    rows, cells = paddle.to_tensor([1]), paddle.to_tensor([[2], [0]])
    assert x.gather(1, index=cells).tolist() == [[2], [3]]
    assert x.index_select(np.int64(0), index=rows).tolist() == [[3, 4, 5]]
    assert x.index_add(0, index=rows, source=x[:1], alpha=2).tolist() == [[0, 1, 2], [3, 6, 9]]
    assert x.scatter(1, index=cells, value=9.0).tolist() == [[0, 1, 9], [9, 4, 5]]
    assert x.scatter(1, cells, x + 1, "add").tolist() == [[0, 1, 3], [7, 4, 5]]


@pytest.mark.parametrize("options", [{}, {"src": 1.0}, {"updates": paddle.ones([1, 3]), "reduce": "add"}])
def test_the_two_forms_of_scatter_do_not_mix(x, options):
    with pytest.raises(TypeError, match="either"):
        x.scatter(paddle.to_tensor([1]), **options)


def test_less_usual_spellings(x):
    assert x.transpose(np.int64(0), 1).shape == paddle.swapdims(x, dim0=0, dim1=1).shape == [3, 2]
    assert x.repeat(repeats=[2, 1]).shape == x.repeat_interleave(2, 0, output_size=-1).shape == [4, 3]
    assert paddle.linspace(0, 1, 3.0).tolist() == [0, 0.5, 1]
    assert paddle.norm(x, 1, None, False, None, "float64").dtype is paddle.float64
    assert paddle.fft.fftn(x, dim=[0]).tolist() == [[3, 5, 7], [-3, -3, -3]]


def test_out_receives_the_result(x):
    whole, values, indices = paddle.zeros([2, 2, 3]), paddle.empty([0]), paddle.empty([0])
    paddle.tril(x, out=whole[1])
    paddle.topk(x, 1, out=(values, indices))
    assert paddle.norm(x, 1, out=whole[0, 0, 0]).item() == whole[0, 0, 0].item() == 15
    np.testing.assert_array_equal(whole[1].numpy(), np.tril(x.numpy()))
    assert (values.tolist(), indices.tolist()) == ([[2], [5]], [[2], [2]])


def test_requires_grad():
    assert not paddle.ones([2], requires_grad=True).stop_gradient


def test_pytorchs_keywords_make_median_take_the_lower_middle(x):
    assert (paddle.median(x).item(), paddle.median(input=x).item()) == (2.5, 2)
    assert paddle.median(input=x, mode="avg").item() == 2.5
    assert [part.tolist() for part in paddle.median(input=x, axis=0)] == [[0, 1, 2], [0, 0, 0]]
    with pytest.raises(ValueError, match="only one"):
        paddle.median(x, axis=0, dim=1)


def test_check_shape_refuses_what_is_no_shape():
    paddle.check_shape([2, paddle.to_tensor(3)], "op")
    for shape in ("ab", [1.5], paddle.ones([2])):
        with pytest.raises(TypeError, match="op: "):
            paddle.check_shape(shape, "op")
