import copy

import numpy as np
import pytest
from support.modes import backend
from support.paddle_files import MODELS, SUFFIXES, assert_agree, copied, example, program_path

import oarlock as paddle
from oarlock import static
from oarlock.jit.loading import load


@pytest.fixture(autouse=True)
def interpreter():
    with backend("reference"):
        yield


def listed(result):
    return result if isinstance(result, list) else [result]


@pytest.mark.parametrize("kind", SUFFIXES)
@pytest.mark.parametrize("name", MODELS)
def test_loaded_layer_agrees_with_paddle_and_has_the_right_gradient(kind, name):
    path = program_path(kind, name)
    (inputs, expected), layer = example(path), load(path.with_suffix(""))
    assert_agree(listed(layer(*inputs)), expected)

    def loss():
        return (listed(layer(*inputs))[0] ** 2).sum()

    loss().backward()
    rng, step = np.random.default_rng(0), 1e-3
    moves = [(p, p.numpy(), rng.standard_normal(p.shape).astype("float32")) for p in layer.parameters() if p.trainable]
    slope, losses = sum((p.grad.numpy() * move).sum() for p, _, move in moves), []
    for sign in (1, -1):
        for parameter, start, move in moves:
            parameter.set_value(start + sign * step * move)
        with paddle.no_grad():
            losses.append(loss())
    assert losses[0].stop_gradient
    assert slope == pytest.approx(float(losses[0] - losses[1]) / (2 * step), rel=0.03, abs=2e-3)


def test_fine_tuning_lowers_the_loss_and_leaves_a_copy_alone():
    path = program_path("pir", "cnn_bn")
    ((x,), expected), layer = example(path), load(path)
    twin, optimizer, losses = copy.deepcopy(layer), paddle.optimizer.SGD(0.1, layer.parameters()), []
    layer.train()
    with backend("cpu"):
        for _ in range(10):
            loss = -layer(x=x)[:, 0].log().mean()
            loss.backward()
            optimizer.step()
            optimizer.clear_grad()
            losses.append(float(loss))
    assert losses[-1] < losses[0] / 2
    assert list(layer.state_dict())[:2] == ["param_0", "param_1"]
    assert_agree([twin(x)], expected)


def test_training_mode_turns_dropout_on():
    path = program_path("pir", "transformer")
    (inputs, expected), layer = example(path), load(path)
    layer.train()
    assert not np.allclose(layer(*inputs)[0].numpy(), layer(*inputs)[0].numpy())
    layer.eval()
    assert_agree(layer(*inputs), expected)


def test_training_mode_updates_running_statistics(tmp_path):
    path = copied("pir", "cnn_bn", tmp_path)
    path.write_text(path.read_text().replace('true},"N":"use_global_stats"', 'false},"N":"use_global_stats"'))
    layer, weights = load(path), paddle.load(path.with_suffix(""))
    (x,), _ = example(program_path("pir", "cnn_bn"))
    layer.train()
    layer(x)
    y = paddle.nn.functional.conv2d(paddle.to_tensor(x), weights["conv2d_0.w_0"], weights["conv2d_0.b_0"], padding=1)
    expected = 0.9 * weights["batch_norm2d_0.w_1"].numpy() + 0.1 * y.numpy().mean((0, 2, 3))
    np.testing.assert_allclose(layer.state_dict()["param_2"].numpy(), expected, rtol=1e-4, atol=1e-6)


def test_loaded_layer_as_a_program():
    path = program_path("pir", "cnn_bn")
    (x,), expected = example(path)
    for program in (load(path).program(), paddle.load(path)):
        assert_agree(static.Executor().run(program, {"x": x}, ["fetch_name_0"]), expected)


def test_program_and_weights_from_bytes():
    path, executor = program_path("legacy", "cnn_bn"), static.Executor()
    (x,), expected = example(path)
    program = static.deserialize_program(static.load_from_file(path))
    static.deserialize_persistables(program, path.with_suffix(".pdiparams").read_bytes(), executor)
    assert_agree(executor.run(program, {"x": x}, ["save_infer_model/scale_0.tmp_0"]), expected)


def test_wrong_inputs_are_explained():
    layer = load(program_path("pir", "transformer"))
    with pytest.raises(ValueError, match=r"takes 2 inputs \('tokens', 'mask'\), not 1"):
        layer(paddle.ones([1, 6], "int64"))
