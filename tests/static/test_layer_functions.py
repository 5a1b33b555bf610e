import numpy as np
import pytest

import oarlock as paddle
from oarlock import static
from oarlock.nn.initializer import Assign, Constant
from oarlock.static import nn

X = np.random.default_rng(0).normal(size=(2, 4, 3, 3)).astype("float32")
ONES = Constant(1.0)


def standardized(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def spread(values, shape):
    return np.broadcast_to(values, shape)


SUMS, PIXELS = X.sum((1, 2, 3)), X.sum(1, keepdims=True)
CASES = {
    "fc": (lambda x: nn.fc([x, x], 5, 1, ONES, ONES, "relu"), spread(np.maximum(2 * SUMS[:, None] + 1, 0), (2, 5))),
    "fc_last": (lambda x: nn.fc(x, 1, -1, ONES, False), X.sum(-1, keepdims=True)),
    "conv2d": (lambda x: nn.conv2d(x, 2, 3, param_attr=ONES), spread(SUMS[:, None, None, None], (2, 2, 1, 1))),
    "conv3d": (lambda x: nn.conv3d(x.unsqueeze(2), 1, 1, param_attr=ONES), PIXELS[:, :, None]),
    "conv2d_transpose": (
        lambda x: nn.conv2d_transpose(x, 1, output_size=6, stride=2, param_attr=ONES),
        PIXELS.repeat(2, 2).repeat(2, 3),
    ),
    "batch_norm": (nn.batch_norm, standardized(X, (0, 2, 3))),
    "batch_norm_test": (lambda x: nn.batch_norm(x, is_test=True, epsilon=3.0), X / 2),
    "instance_norm": (nn.instance_norm, standardized(X, (2, 3))),
    "group_norm": (lambda x: nn.group_norm(x, 2), standardized(X.reshape(2, 2, -1), 2).reshape(X.shape)),
    "layer_norm": (lambda x: nn.layer_norm(x, shift=False), standardized(X, (1, 2, 3))),
    "prelu_channel": (lambda x: nn.prelu(x, "channel"), np.maximum(X, X / 4)),
    "prelu_element": (lambda x: nn.prelu(x, "element"), np.maximum(X, X / 4)),
    "embedding": (
        lambda x: nn.embedding((x > 0).astype("int64"), [2, 1], padding_idx=0, param_attr=ONES),
        (X > 0)[..., None],
    ),
    "bilinear": (
        lambda x: nn.bilinear_tensor_product(x.flatten(1), x.flatten(1), 1, param_attr=ONES),
        SUMS[:, None] ** 2,
    ),
}


@pytest.mark.parametrize(("layer", "expected"), CASES.values(), ids=CASES)
def test_layer_function(run, layer, expected):
    (found,) = run([layer(static.data("x", [-1, 4, 3, 3]))], x=X)
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


def test_parameters_are_named_after_the_call(main):
    nn.fc(static.data("x", [-1, 2]), 3, name="named_head")
    assert [(p.name, p.shape) for p in main.all_parameters()] == [("named_head.w_0", [2, 3]), ("named_head.b_0", [3])]


def test_an_unknown_width_is_refused(main):
    with pytest.raises(ValueError, match=r"fc needs known sizes.*\[-1\]"):
        nn.fc(static.data("x", [2, -1]), 3)


def test_row_conv_looks_ahead(run):
    y = nn.row_conv(static.data("x", [None, None, 2]), 1, Assign(np.float32([[1, 2], [10, 20]])))
    (found,) = run([y], x=np.arange(8, dtype="float32").reshape(1, 4, 2))
    np.testing.assert_array_equal(found, [[[20, 62], [42, 106], [64, 150], [6, 14]]])


def test_deform_conv2d_without_offsets_is_a_convolution(run):
    y = nn.deform_conv2d(static.data("x", X.shape), paddle.zeros([2, 18, 1, 1]), None, 5, 3, weight_attr=ONES)
    np.testing.assert_allclose(run([y], x=X)[0], X.sum((1, 2, 3), keepdims=True).repeat(5, 1), atol=1e-5)


@pytest.mark.parametrize(("dim", "lengths"), [(None, [[30**0.5]]), (1, [[5, 2, 1]])])
def test_a_normalized_weight_starts_as_its_initializer_says(main, run, dim, lengths):
    attr = static.WeightNormParamAttr(dim, "w", Assign(np.float32([[3, 0, 1], [4, 2, 0]])))
    y = nn.fc(static.data("x", [1, 2]), 3, weight_attr=attr, bias_attr=False)
    np.testing.assert_allclose(run([y], x=[[1, 1]])[0], [[7, 2, 1]], rtol=1e-6)
    np.testing.assert_allclose(main.state_dict()["w_g"].numpy(), lengths, rtol=1e-6)
    main.set_state_dict({"w_g": np.float32(lengths) * 2})
    np.testing.assert_allclose(run([y], x=[[1, 1]])[0], [[14, 4, 2]], rtol=1e-6)
    with pytest.raises(TypeError, match="WeightNormParamAttr"):
        paddle.nn.Linear(2, 3, attr)


def test_ctr_metrics_add_up_over_runs(run):
    totals = static.ctr_metric_bundle(static.data("p", [None, 1]), static.data("y", [None, 1], "int64"))
    p = np.float32([[0.2], [0.7], [0.9]])
    run(totals, p=p, y=[[0], [1], [0]])
    expected = 2 * np.array([0.94, 1.4, 1.8, (1 / (1 + np.exp(-p))).sum(), 1, 3])
    np.testing.assert_allclose(np.ravel(run(totals, p=p, y=[[0], [1], [0]])), expected, rtol=1e-6)


@pytest.mark.parametrize("filename", [None, "all"])
def test_chosen_variables_are_saved_and_loaded(main, run, tmp_path, filename):
    y = nn.fc(static.data("x", [1, 1]), 1, weight_attr=ONES, bias_attr=paddle.ParamAttr("b", Constant(2.0)))
    run([y], x=[[1]])
    static.save_vars(None, tmp_path, predicate=lambda cell: cell.name == "b", filename=filename)
    assert [path.name for path in tmp_path.iterdir()] == [filename or "b"]
    main.set_state_dict({cell.name: np.zeros(cell.shape, "float32") for cell in main.all_parameters()})
    static.load_vars(None, tmp_path, predicate=lambda cell: cell.name == "b", filename=filename)
    assert run([y], x=[[1]])[0].item() == 2
    with pytest.raises((ValueError, FileNotFoundError)):
        static.load_vars(None, tmp_path, filename=filename)
