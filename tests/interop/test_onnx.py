"""What becomes one of ONNX's own operators, and the corners of what does not."""

import numpy as np
import pytest
from support.modes import backend
from support.onnx_models import node_kinds, run_onnx
from support.paddle_files import assert_agree, example, operator_model

import oarlock as paddle
import oarlock.nn.functional as F
from oarlock import nn
from oarlock.static import InputSpec
from oarlock.vision import ops
from oarlock.vision.ops.suppression import multiclass_nms

X = np.random.default_rng(0).random((2, 3, 5, 6), "float32")


@pytest.fixture
def export(tmp_path):
    """Gives a function's file, with all the sizes of its arguments unknown but those on the `known` axes."""

    def contents(function, *arrays, known=(), **options):
        shapes = [[n if axis in known else None for axis, n in enumerate(array.shape)] for array in arrays]
        specs = [InputSpec(shape, array.dtype.name) for shape, array in zip(shapes, arrays)]
        paddle.onnx.export(function, tmp_path / "model", specs, **options)
        return (tmp_path / "model.onnx").read_bytes()

    with backend("reference"):
        yield contents


def assert_same_as_eagerly(contents, function, *arrays):
    expected = paddle.utils.flatten(function(*map(paddle.to_tensor, arrays)))
    assert_agree(run_onnx(contents, *arrays), [tensor.numpy() for tensor in expected])


ONE_NODE = [
    ("Resize", lambda x: F.interpolate(x, scale_factor=2)),
    ("Resize", lambda x: F.interpolate(x, [7, 3], mode="bilinear")),
    ("Resize", lambda x: F.interpolate(x, scale_factor=[1.7, 0.5], mode="bilinear", align_mode=1, data_format="NHWC")),
    ("Resize", lambda x: F.interpolate(x, scale_factor=1.5, mode="bicubic", align_corners=True)),
    ("MaxPool", lambda x: F.max_pool2d(x, 3, 2, 1, ceil_mode=True)),
    ("AveragePool", lambda x: F.avg_pool2d(x, 2, ceil_mode=True)),
    ("GlobalAveragePool", lambda x: F.adaptive_avg_pool2d(x, 1)),
    ("ArgMax", lambda x: x.argmax(1)),
    ("ArgMin", lambda x: x.argmin(2, keepdim=True)),
    ("TopK", lambda x: x.topk(2, 2)),
    ("Clip", F.relu6),
]


@pytest.mark.parametrize(("kind", "function"), ONE_NODE)
def test_it_is_one_node(kind, function, export):
    contents = export(function, X)
    assert node_kinds(contents).count(kind) == 1
    assert_same_as_eagerly(contents, function, X)


def test_a_product_with_a_matrix_needs_no_reshapes(export):
    def function(x):
        return x @ paddle.to_tensor(X[0, 0].T)

    contents = export(function, X, known=(3,))
    assert "Reshape" not in node_kinds(contents)
    assert_same_as_eagerly(contents, function, X)


@pytest.mark.parametrize(("layer", "kind"), [(nn.LSTM, "LSTM"), (nn.GRU, "GRU"), (nn.SimpleRNN, "RNN")])
def test_each_recurrent_layer_is_one_node(layer, kind, export):
    model, lengths = layer(6, 4, 2, "bidirect").eval(), np.array([5, 0, 2])

    def function(x, lengths):
        return model(x, (x[0, :4, :4].unsqueeze(1) + x[:, 0, :4],) * 2 if kind == "LSTM" else None, lengths)

    contents = export(function, X[0], lengths, known=(1, 2))
    assert node_kinds(contents).count(kind) == 2
    assert_same_as_eagerly(contents, function, X[0], lengths)


def test_suppression_agrees_with_paddle(export, tmp_path):
    path, exportable = operator_model("pir", "suppression", tmp_path), [0, 1, 2, 6, 7, 8]
    inputs, expected = example(path)
    contents = export(paddle.jit.load(path), *inputs, output_spec=exportable)
    assert node_kinds(contents).count("NonMaxSuppression") == 1
    assert_agree(run_onnx(contents, *inputs), [expected[number] for number in exportable])


def candidates(images, count, best=1.0):
    """Boxes, some of them inverted, and scores with ties."""
    rng = np.random.default_rng(count)
    starts = rng.integers(0, 60, (images, count, 2))
    boxes = np.concatenate([starts, starts + rng.integers(-3, 40, starts.shape)], -1)
    return boxes.astype("float32"), (rng.random((images, 3, count)).round(1) * best).astype("float32")


@pytest.mark.parametrize(
    "function",
    [
        lambda boxes, scores: multiclass_nms(boxes, scores, None, 0.25, 5, 7, 0.3, normalized=False),
        lambda boxes, scores: ops.matrix_nms(boxes, scores, 0.25, 0.2, 20, 9, True, return_index=True),
        lambda boxes, scores: ops.nms(boxes[0], 0.3, scores[0, 0], (scores[0, 1] * 3).astype("int64"), [0, 2]),
    ],
)
def test_suppression_takes_batches_and_may_find_nothing(function, export):
    contents = export(function, *candidates(2, 30))
    for arrays in (candidates(3, 30), candidates(1, 4, best=0.1), candidates(2, 0)):
        assert_same_as_eagerly(contents, function, *arrays)


def test_a_reshape_may_be_empty(export):
    boxes = np.zeros((3, 4), "float32")
    (found,) = run_onnx(export(lambda x: x[x[:, 0] > 5].unsqueeze(0) * 2, boxes), boxes)
    assert found.shape == (1, 0, 4)


def test_atan2_keeps_the_signs_of_zeros_and_infinities(export):
    y, x = np.meshgrid(*[np.array([-np.inf, -2, -0.0, 0.0, 1, np.inf, np.nan], "float32")] * 2)
    (found,) = run_onnx(export(lambda y, x: paddle.atan2(y, x), y, x, known=(0, 1)), y, x)
    np.testing.assert_allclose(found, np.arctan2(y, x), rtol=1e-6)
    np.testing.assert_array_equal(np.signbit(found[:-1, :-1]), np.signbit(y[:-1, :-1]))
