import json

import numpy as np
import pytest
from support.exported_models import EXAMPLES, assert_agrees, built, checked_root, floats

import oarlock as paddle
from oarlock import nn
from oarlock.formats.models import read_model
from oarlock.nn import functional as F
from oarlock.static import InputSpec


@pytest.fixture
def prefix(tmp_path):
    return tmp_path / "new folder" / "model"


def op_names(prefix):
    return [op.name for op in read_model(prefix).program.body.walk()]


@pytest.mark.parametrize("example", EXAMPLES.values(), ids=EXAMPLES)
def test_a_loaded_model_acts_like_the_original(example, prefix):
    model = built(example)
    paddle.jit.save(model, prefix, example.specs)
    assert_agrees(model, example, paddle.jit.load(prefix))


@pytest.mark.parametrize("example", EXAMPLES.values(), ids=EXAMPLES)
def test_an_onnx_model_acts_like_the_original(example, prefix):
    from support.onnx_models import run_onnx

    model = built(example)
    paddle.onnx.export(model, prefix, example.specs)
    contents = prefix.with_suffix(".onnx").read_bytes()
    assert_agrees(model, example, lambda *arrays: run_onnx(contents, *arrays))


def test_layers_become_paddles_operations_and_weights_keep_their_names(prefix):
    model = nn.Sequential(nn.Conv2D(3, 4, 3, bias_attr=False), nn.BatchNorm2D(4), nn.ReLU(), nn.MaxPool2D(2))
    paddle.jit.save(model, prefix, [InputSpec([None, 3, None, None], name="image")])
    assert model.training
    assert op_names(prefix) == ["conv2d", "batch_norm_", "relu", "full_int_array", "pool2d"]
    program, weights = read_model(prefix)
    assert [(name, str(program.types[variable])) for name, variable in program.inputs] == [
        ("image", "float32[?, 3, ?, ?]")
    ]
    assert weights.keys() == {tensor.name for tensor in model.state_dict().values()}
    np.testing.assert_array_equal(weights[model[0].weight.name], model[0].weight.numpy())
    assert sum(weight.trainable for weight in program.weights) == 3


@pytest.mark.parametrize(
    ("dtype", "version", "integer", "real"),
    [("float32", 1, "0.a_i32", "0.a_f32"), ("float64", 4, "0.a_i64", "0.a_f64")],
)
def test_attributes_have_the_widths_of_the_lowest_version_that_holds_them(prefix, dtype, version, integer, real):
    model = nn.Sequential(nn.Conv2D(1, 1, 1), nn.AvgPool2D(2), nn.LeakyReLU()).to(dtype=dtype)
    paddle.jit.save(model, prefix, [InputSpec([1, 1, 4, 4], dtype)])
    document = json.loads(prefix.with_suffix(".json").read_text())
    ops = document["program"]["regions"][0]["blocks"][0]["ops"]
    attrs = {(op["#"], entry["N"]): entry["AT"] for op in ops if op["#"] != "p" for entry in op["A"]}
    assert document["base_code"]["version"] == version
    assert attrs["1.conv2d", "strides"]["D"][0]["#"] == attrs["1.conv2d", "groups"]["#"] == "0.a_i32"
    assert attrs["1.pool2d", "strides"]["D"][0]["#"] == integer
    assert attrs["1.leaky_relu", "negative_slope"]["#"] == real


def test_shared_weights_are_saved_once_and_unused_ones_not_at_all(prefix):
    shared = nn.Linear(3, 3, bias_attr=False)
    model = nn.Sequential(shared, shared)
    model.unused = model.create_parameter([2])
    paddle.jit.save(model, prefix, [InputSpec([None, 3])])
    assert list(read_model(prefix).weights) == [shared.weight.name]


def test_constants_are_exact(prefix):
    table, big = floats(100), np.array([2**62 + 1, -3])

    def constants(x):
        return x[:1] + paddle.to_tensor(table), paddle.to_tensor(big), x * -float("inf"), x, x

    paddle.jit.save(constants, prefix, [InputSpec([2])])
    x = np.float32([0, 1])
    for actual, expected in zip(paddle.jit.load(prefix)(x), [table, big, [np.nan, -np.inf], x, x], strict=True):
        np.testing.assert_array_equal(actual.numpy(), expected)


def test_random_draws_are_not_frozen(prefix):
    paddle.jit.save(lambda x: (x + paddle.randn(x.shape), paddle.randint(0, 2**30, [4])), prefix, [InputSpec([None])])
    loaded = paddle.jit.load(prefix)
    for first, second in zip(loaded(paddle.zeros([4])), loaded(paddle.zeros([4]))):
        assert (first != second).all()


def test_what_eval_mode_does_not_reach_is_saved_for_inference_too(prefix):
    norm, x = nn.BatchNorm1D(2, epsilon=3.0), floats(3, 2)
    paddle.jit.save(lambda x: (F.dropout(x, 0.25, mode="downscale_in_infer"), norm(x)), prefix, [InputSpec([None, 2])])
    dropped, normalized = paddle.jit.load(prefix)(x)
    np.testing.assert_allclose(dropped.numpy(), x * 0.75, rtol=1e-6)
    np.testing.assert_allclose(normalized.numpy(), x / 2, rtol=1e-6)
    assert (norm._mean.tolist(), norm._variance.tolist()) == ([0, 0], [1, 1])


def test_the_keywords_and_arrays_of_the_last_call_are_saved(prefix):
    @paddle.jit.to_static
    def affine(x, y, unused=None, shift=0, *, factor=1.0):
        return (x + y) * factor + shift

    affine(paddle.ones([1]), np.float32([1]), factor=10.0, shift=paddle.ones([1]))
    paddle.jit.save(affine, prefix)
    feed = {"x": np.float32([1]), "y": np.float32([2]), "shift": np.float32([4])}
    assert paddle.jit.load(prefix)(**feed).item() == 34
    program, _ = affine.get_concrete_program(*[InputSpec([1])] * 2, shift=InputSpec([1]), factor=2.0)
    assert paddle.static.Executor().run(program.main_program, feed, program.outputs)[0].item() == 10


def test_a_tensor_as_a_spec_keeps_a_name_that_it_was_given(prefix):
    image = paddle.ones([2])
    image.name = "image"
    paddle.jit.save(lambda x, y: x + y, prefix, [image, paddle.ones([2])])
    assert [port.name for port in read_model(prefix).program.inputs] == ["image", "y"]


def test_an_assertion_is_kept(prefix):
    paddle.jit.save(checked_root, prefix, [InputSpec([1])])
    loaded = paddle.jit.load(prefix)
    assert loaded(np.float32([4])).item() == 2
    with pytest.raises(ValueError, match="assertion"):
        loaded(np.float32([-4]))


def test_a_loaded_model_can_be_tuned_and_saved_again(prefix, tmp_path):
    paddle.jit.save(nn.Linear(3, 1, bias_attr=False), prefix, [InputSpec([None, 3])])
    loaded, x = paddle.jit.load(prefix), floats(2, 3)
    before = loaded.parameters()[0].numpy()
    loaded(x).sum().backward()
    paddle.optimizer.SGD(1.0, parameters=loaded.parameters()).step()
    paddle.jit.save(loaded, tmp_path / "tuned")
    expected = x @ (before - x.sum(0)[:, None])
    np.testing.assert_allclose(paddle.jit.load(tmp_path / "tuned")(x).numpy(), expected, rtol=1e-5)


def test_what_cannot_be_written_is_refused_at_its_line_and_nothing_is_written(prefix):
    def exponential(x):
        return paddle.linalg.matrix_exp(x)

    with pytest.raises(NotImplementedError, match=r"(?s)matrix_exponential.*return paddle.linalg.matrix_exp\(x\)"):
        paddle.jit.save(exponential, prefix, [InputSpec([2, 2])])
    assert not prefix.parent.exists()


def test_what_onnx_lacks_is_refused_at_its_line(prefix):
    pytest.importorskip("onnx")
    with pytest.raises(NotImplementedError, match=r"(?s)lgamma to ONNX.*lambda x: x.lgamma"):
        paddle.onnx.export(lambda x: x.lgamma(), prefix, [InputSpec([2])])


@pytest.mark.parametrize(
    ("arguments", "error", "pattern"),
    [
        ({"layer": 3}, TypeError, "not a int"),
        ({"path": "folder/"}, ValueError, "no file name"),
        ({"combine": True}, ValueError, "no option 'combine'"),
        ({"skip_forward": True}, ValueError, "nothing to save"),
        ({"output_spec": [1]}, ValueError, "output 1, but the model has 1"),
        ({"input_names_after_prune": ["y"]}, ValueError, "has 'y'"),
        ({"input_spec": [InputSpec([1], name="a")] * 2, "layer": lambda x, y: x + y}, ValueError, "name 'a'"),
        ({"layer": lambda x: None}, ValueError, "no tensor"),
    ],
)
def test_bad_arguments(prefix, arguments, error, pattern):
    with pytest.raises(error, match=pattern):
        paddle.jit.save(**{"layer": nn.ReLU(), "path": prefix, "input_spec": [InputSpec([1])]} | arguments)
