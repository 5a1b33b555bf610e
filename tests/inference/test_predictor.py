from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.modes import backend
from support.paddle_files import FOLDER, MODELS, SUFFIXES, assert_agree, copied, example, program_path

from oarlock import inference, static
from oarlock.cli import main

CNN = program_path("pir", "cnn_bn")


def predictor_of(*paths):
    return inference.create_predictor(inference.Config(*paths))


def through_handles(predictor, inputs):
    for name, array in zip(predictor.get_input_names(), inputs, strict=True):
        predictor.get_input_handle(name).copy_from_cpu(array)
    predictor.run()
    return [predictor.get_output_handle(name).copy_to_cpu() for name in predictor.get_output_names()]


@pytest.mark.parametrize("kind", SUFFIXES)
@pytest.mark.parametrize("name", MODELS)
def test_agrees_with_paddle(kind, name):
    path = program_path(kind, name)
    inputs, expected = example(path)
    assert_agree(through_handles(predictor_of(str(path), str(path.with_suffix(".pdiparams"))), inputs), expected)


@pytest.mark.parametrize("kind", SUFFIXES)
def test_static_mode_makes_no_difference_and_its_program_stays_empty(kind):
    path, program = program_path(kind, "cnn_bn"), static.Program()
    inputs, expected = example(path)
    with static.program_guard(program, static.Program()):
        predictor = predictor_of(path)
        by_handles, by_list = through_handles(predictor, inputs), predictor.clone().run(inputs)
    assert_agree(by_handles, expected)
    assert_agree(by_list, expected)
    assert not program.global_block().ops


def test_new_image_sizes_share_one_graph():
    (x,), (expected,) = example(CNN)
    predictor = predictor_of(CNN)
    for batch, height, width in [(2, 8, 8), (4, 16, 20), (5, 24, 16), (2, 40, 28)]:
        (y,) = predictor.run([np.ones((batch, 3, height, width), "float32")])
        np.testing.assert_allclose(y.numpy().sum(1), np.ones(batch), rtol=1e-5)
    assert_agree(predictor.run([x]), [expected])
    assert predictor._model.specializer.graph_count == 2


@pytest.mark.parametrize("name", ["transformer", "lstm"])
def test_symbolic_batch_agrees_with_paddle(name):
    path = program_path("legacy", name)
    (inputs, expected), predictor = example(path), predictor_of(path)
    with backend("reference"):
        predictor.run([array[:1] for array in inputs])
        assert_agree(predictor.run(inputs), expected)


def test_clones_run_in_threads_and_share_compiled_code():
    (x,), (expected,) = example(CNN)
    pool = inference.PredictorPool(inference.Config(CNN), 3)

    def work(row):
        for _ in range(20):
            assert_agree(through_handles(pool.retrieve(row), [x[row : row + 1]]), [expected[row : row + 1]])

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(work, range(3)))
    assert pool.retrieve(0)._model.specializer.graph_count == 2  # a general one, then that of the only shape


def test_handles_copy_and_describe_their_data():
    (x,), (expected,) = example(CNN)
    predictor = predictor_of(FOLDER / "pir", "cnn_bn")
    given, result = predictor.get_input_handle("x"), predictor.get_output_handle("fetch_name_0")
    assert (given.shape(), given.type()) == ([-1, 3, 12, 12], inference.DataType.FLOAT32)
    given.reshape(x.shape)
    given.copy_from_cpu(x)
    x[:] = 0
    predictor.run()
    result.copy_to_cpu()[:] = 0
    assert result.shape() == [3, 5]
    assert_agree([result.copy_to_cpu()], [expected])


def test_model_from_memory():
    program, weights = CNN.read_bytes(), CNN.with_suffix(".pdiparams").read_bytes()
    config = inference.Config()
    config.set_model_buffer(program, len(program), weights, len(weights))
    inputs, expected = example(CNN)
    with backend("reference"):
        assert_agree(inference.create_predictor(config).run(inputs), expected)


def test_misuse_is_explained():
    predictor = predictor_of(CNN)
    with pytest.raises(ValueError, match="'x' has no data yet"):
        predictor.run()
    with pytest.raises(ValueError, match=r"its inputs are \['x'\]"):
        predictor.get_input_handle("image")
    with pytest.raises(ValueError, match=r"must be float32\[\?, 3, 12, 12\], not float64"):
        through_handles(predictor, [np.ones((1, 3, 12, 12))])
    with pytest.raises(ValueError, match=r"cnn_bn\.json: cannot run the operation 'conv2d'.*4 channels"):
        predictor.run([np.ones((1, 4, 12, 12), "float32")])
    with pytest.raises(NotImplementedError, match="LoD"):
        predictor.get_input_handle("x").set_lod([[0, 1]])
    with pytest.raises(NotImplementedError, match="no hook"):
        predictor.register_output_hook(print)
    with pytest.raises(ValueError, match="names no model"):
        predictor_of()
    with pytest.raises(NotImplementedError, match="TensorRT"):
        inference.Config(CNN).enable_tensorrt_engine()


def test_inspect_describes_a_model(capsys):
    assert main(["inspect", str(program_path("legacy", "cnn_bn"))]) == 0
    text = " ".join(capsys.readouterr().out.split())
    for fact in ("Paddle 2.6.2", "405 weights in 13 tensors", "x float32[?, 3, 12, 12]", "batch_norm 2", "every op"):
        assert fact in text


def test_inspect_lists_what_cannot_run_with_control_characters_escaped(tmp_path, capsys):
    path = copied("pir", "cnn_bn", tmp_path)
    path.write_text(path.read_text().replace("1.relu", "1.new\\u001b[2J"))
    assert main(["inspect", str(tmp_path)]) == 1
    text = capsys.readouterr().out
    assert "\x1b" not in text
    assert "new" in text.partition("cannot run")[2]
    assert main(["inspect", str(tmp_path / "absent")]) == 1
    assert "no saved model" in capsys.readouterr().err
