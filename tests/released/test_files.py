"""The models and checkpoints that each release saved still open, and compute what they did."""

from pathlib import Path

import numpy as np
import pytest
from formats.test_checkpoints import resumed, step
from support.paddle_files import MODELS, assert_agree, example

import oarlock as paddle

pytestmark = pytest.mark.parametrize(
    "release", sorted(file.parent for file in Path(__file__).parent.glob("*/surface.json")), ids=lambda path: path.name
)


@pytest.mark.parametrize("name", MODELS)
def test_a_model_loads_as_a_layer(release, name):
    inputs, expected = example(release / name)
    outputs = paddle.jit.load(str(release / name))(*map(paddle.to_tensor, inputs))
    assert_agree(outputs if isinstance(outputs, list | tuple) else [outputs], expected)


@pytest.mark.parametrize("name", MODELS)
def test_a_model_runs_in_the_predictor(release, name):
    inputs, expected = example(release / name)
    config = paddle.inference.Config(str(release / f"{name}.json"), str(release / f"{name}.pdiparams"))
    assert_agree(paddle.inference.create_predictor(config).run(list(map(paddle.to_tensor, inputs))), expected)


def test_training_resumes_from_a_checkpoint(release):
    model, optimizer = resumed(release / "checkpoint")
    arrays = np.load(release / "checkpoint.npz")
    step(model, optimizer, arrays)
    for key, value in model.state_dict().items():
        np.testing.assert_allclose(value.numpy(), arrays[f"after.{key}"], rtol=1e-3, atol=1e-4)
