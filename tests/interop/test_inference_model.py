import types

import numpy as np
import pytest
from support.exported_models import floats

import oarlock as paddle
from oarlock import nn, static

X = floats(5, 3)


@pytest.fixture
def trained():
    """A program with dropout and batch norm after one step of training, and its outputs for X in eval mode."""
    main, startup, executor = static.Program(), static.Program(), static.Executor()
    with static.scope_guard(static.Scope()):
        with static.program_guard(main, startup):
            x, label = static.data("x", [None, 3]), static.data("label", [None, 2])
            linear, norm = nn.Linear(3, 2), nn.BatchNorm1D(2)
            y = nn.Dropout()(norm(linear(x)))
            paddle.optimizer.Adam(0.1).minimize(((y - label) ** 2).mean())
        executor.run(startup)
        executor.run(main, feed={"x": X, "label": floats(5, 2)})
        state = main.state_dict()
        cells = linear.weight, linear.bias, norm._mean, norm._variance, norm.weight, norm.bias
        weight, bias, mean, variance, scale, shift = (state[cell.name].numpy() for cell in cells)
        expected = (X @ weight + bias - mean) / np.sqrt(variance + 1e-5) * scale + shift
        names = {cell.name for cell in cells}
        yield types.SimpleNamespace(main=main, executor=executor, x=x, y=y, expected=expected, names=names)


def assert_loaded_agrees(trained, program, feeds, fetches):
    assert feeds == ["x"]
    (actual,) = trained.executor.run(program, feed={"x": X}, fetch_list=fetches)
    np.testing.assert_allclose(actual, trained.expected, rtol=1e-4, atol=1e-6)


def test_a_training_program_is_saved_for_inference(trained, tmp_path):
    static.save_inference_model(tmp_path / "model", trained.x, [trained.y], trained.executor, program=trained.main)
    assert static.load_program_state(tmp_path / "model").keys() == trained.names
    assert_loaded_agrees(trained, *static.load_inference_model(tmp_path / "model", trained.executor))


def test_serialized_bytes_load_back(trained):
    with static.program_guard(trained.main):
        program = static.serialize_program([trained.x], [trained.y])
        weights = static.serialize_persistables([trained.x], [trained.y], trained.executor)
    loaded = static.load_inference_model(None, trained.executor, model_filename=program, params_filename=weights)
    assert_loaded_agrees(trained, *loaded)


def test_a_normalized_program_only_infers(trained):
    before = trained.main.num_ops()
    program = static.normalize_program(trained.main, [trained.x], [trained.y])
    assert program.num_ops() < trained.main.num_ops() == before
    assert_loaded_agrees(trained, program, ["x"], [trained.y])


def test_a_missing_input_is_named(trained, tmp_path):
    with pytest.raises(ValueError, match="lacks 'x'"):
        static.save_inference_model(tmp_path / "model", [], [trained.y], trained.executor, program=trained.main)
    with pytest.raises(ValueError, match="feed_vars must be a tensor"):
        static.save_inference_model(tmp_path / "model", ["x"], [trained.y], trained.executor, program=trained.main)
    assert not list(tmp_path.iterdir())
