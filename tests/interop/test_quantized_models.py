"""Quantized models that Paddle saved, and oarlock's own."""

import numpy as np
import pytest
from support.modes import backend
from support.paddle_files import assert_agree, example, operator_model

import oarlock as paddle
from oarlock import inference
from oarlock.compiler.passes.fold_weights import fold_weights
from oarlock.core.recording import trace
from oarlock.formats.models import read_model
from oarlock.interop.translation import Translator
from oarlock.nn.quant.format import LinearDequanter, LinearQuanter
from oarlock.static import InputSpec

LEGACY = ["trained", "trained_linear", "frozen", "frozen_by_channel"]
each_model = pytest.mark.parametrize(
    ("kind", "name"), [("pir", "calibrated"), ("pir", "faked"), *[("legacy", name) for name in LEGACY]]
)


@pytest.fixture(autouse=True)
def interpreter():
    with backend("reference"):
        yield


def op_names(path):
    return [op.name for op in read_model(path).program.body.walk()]


@each_model
def test_a_quantized_model_agrees_with_paddle_and_survives_saving(kind, name, tmp_path):
    path = operator_model(kind, name, tmp_path, "quantized")
    inputs, expected = example(path)
    paddle.jit.save(paddle.jit.load(path), tmp_path / "again")
    for model in (path, tmp_path / "again"):
        assert_agree(inference.create_predictor(inference.Config(model)).run(inputs), expected)


def test_a_trained_model_can_be_tuned_further(tmp_path):
    path = operator_model("legacy", "trained", tmp_path, "quantized")
    model = paddle.jit.load(path)
    model(*example(path)[0]).sum().backward()
    assert all(weight.grad.abs().max() > 0 for weight in model.parameters() if weight.ndim > 1)


@pytest.mark.parametrize(("zero_point", "is_whole"), [(0.0, True), (3.0, False)])
def test_saving_writes_paddles_operations_where_they_compute_the_same(zero_point, is_whole, tmp_path):
    model = paddle.nn.Sequential(LinearQuanter(2.0, zero_point), LinearDequanter([1.0, 4.0], quant_axis=1))
    paddle.jit.save(model, tmp_path / "model", [InputSpec([None, 2])])
    assert ("fake_quantize_moving_average_abs_max" in op_names(tmp_path / "model")) == is_whole
    assert "fake_channel_wise_dequantize_max_abs" in op_names(tmp_path / "model")
    x = np.array([[0.3, -5], [5, 0.7]], "float32")
    levels = np.clip(np.rint(x * 63.5) + zero_point, -128, 127)
    np.testing.assert_allclose(paddle.jit.load(tmp_path / "model")(x), levels * [1, 4] / 127, rtol=1e-6)


@each_model
def test_weights_are_quantized_once_and_not_in_each_run(kind, name, tmp_path):
    model = read_model(operator_model(kind, name, tmp_path, "quantized"))
    types = [paddle.to_tensor(array).ir_type for array in (np.zeros((2, 2, 5, 5), "float32"), *model.weights.values())]
    block = trace(lambda x, *weights: Translator(model.program)([x], dict(zip(model.weights, weights))), types)
    rest = fold_weights(block, range(1, len(types))).rest
    from_input = {rest.arguments[0]}
    for op in rest.ops:
        if not from_input.isdisjoint(op.operands):
            from_input.update(op.results)
        else:
            assert set(op.operands).isdisjoint(rest.arguments), op.name
