"""What the predictor and `jit.load` share: folded weights, one compilation, and a warm start."""

import copy
import re
import shutil
import subprocess
import sys
import textwrap
from unittest import mock

import numpy as np
import pytest
from support.modes import backend
from support.paddle_files import SUFFIXES, assert_agree, example, program_path
from support.work import kernels_of

import oarlock as paddle
from oarlock import inference, nn
from oarlock.compiler import pipeline
from oarlock.compiler.backends.cpu import linker
from oarlock.core.specialize import STEADY_CALLS
from oarlock.formats.models import read_model, write_model
from oarlock.inference import model_program
from oarlock.interop.translation import Translator
from oarlock.static import InputSpec

CNN = program_path("pir", "cnn_bn")


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("OARLOCK_CACHE_DIR", str(tmp_path / "cache"))


def predictor_of(path):
    return inference.create_predictor(inference.Config(path))


def saved(layer, folder, *shapes, dtype="float32"):
    layer.eval()
    paddle.jit.save(layer, str(folder / "model"), [InputSpec(shape, dtype) for shape in shapes])
    return folder / "model"


def randomized(layer, seed=0):
    rng = np.random.default_rng(seed)
    for parameter in layer.parameters():
        parameter.set_value(rng.uniform(0.5, 1.5, parameter.shape).astype("float32"))
    return layer


def pointwise_unit(x, weight, bias, scale, shift, mean, variance):
    y = np.einsum("nchw,oc->nhwo", x, weight[:, :, 0, 0]) + bias
    return ((y - mean) / np.sqrt(variance + 1e-5) * scale + shift).transpose(0, 3, 1, 2)


def code_and_kernels_of(call):
    """The code that a call loads, with its subroutines, and the kernels that it runs."""
    with mock.patch.object(linker, "load_kernels", wraps=linker.load_kernels) as load:
        kernels = kernels_of(call)
    return {part for arguments in load.call_args_list for part in arguments.args[0]}, [
        re.sub(r"[ns]\d+_", "", k.name) for k in kernels
    ]


def test_a_convolution_and_batch_norm_are_the_same_one_kernel_both_ways(tmp_path):
    unit = randomized(nn.Sequential(nn.Conv2D(3, 16, 1), nn.BatchNorm2D(16)))
    path, x = saved(unit, tmp_path, [None, 3, 6, 6]), np.random.default_rng(1).random((2, 3, 6, 6), "float32")
    results = []
    by_predictor = code_and_kernels_of(lambda: results.extend(predictor_of(path).run([x])))
    with paddle.no_grad():
        by_layer = code_and_kernels_of(lambda: results.append(paddle.jit.load(path)(x)))
    assert by_predictor == by_layer
    code, kernels = by_layer
    assert code
    assert len(kernels) == 1
    assert_agree(results, [pointwise_unit(x, *[p.numpy() for p in unit.parameters()])] * 2)


@pytest.mark.parametrize("kind", SUFFIXES)
def test_weights_are_folded_and_packed(kind, change_settings):
    calls = []
    change_settings(backend="reference", on_compiled_call=lambda block, donations, title, arrays: calls.append(arrays))
    path = program_path(kind, "cnn_bn")
    predictor_of(path).run(example(path)[0])
    _, *weights = calls[-1]
    assert sorted(array.size for array in weights) == [5, 8, 8, 40, 72, 216]
    assert sorted(array.shape for array in weights if array.ndim == 4) == [(3, 3, 1, 8), (3, 3, 3, 8)]
    assert all(array.flags.c_contiguous for array in weights)


@pytest.mark.parametrize("change", ["set_value", "in place", "optimizer", "converted step", "replaced"])
def test_a_loaded_layer_sees_a_later_change_to_its_weights(tmp_path, change):
    unit = randomized(nn.Sequential(nn.Conv2D(3, 4, 1), nn.BatchNorm2D(4)))
    layer = paddle.jit.load(saved(unit, tmp_path, [None, 3, 2, 2]))
    x = paddle.to_tensor(np.random.default_rng(1).random((2, 3, 2, 2), "float32"))
    (key,) = [key for key, value in layer.state_dict().items() if value.ndim == 4]
    optimizer = paddle.optimizer.SGD(0.1, [getattr(layer, key)])

    def step():
        layer(x).sum().backward()
        optimizer.step()
        optimizer.clear_grad()

    converted = paddle.jit.to_static(step)
    changes = {
        "set_value": lambda: getattr(layer, key).set_value(getattr(layer, key) * 2),
        "in place": paddle.no_grad()(lambda: getattr(layer, key).scale_(2)),
        "optimizer": step,
        "converted step": converted,
        "replaced": lambda: setattr(layer, key, randomized(nn.Conv2D(3, 4, 1), len(seen)).weight),
    }
    seen = []
    with backend("reference"):
        for _ in range(3):
            seen.append(getattr(layer, key).numpy())
            with paddle.no_grad():
                found = layer(x)
            assert_agree([found], [pointwise_unit(x.numpy(), seen[-1], *[p.numpy() for p in unit.parameters()[1:]])])
            changes[change]()
    assert not np.allclose(seen[1], seen[2])


def test_a_copy_of_a_loaded_layer_has_its_own_folded_weights():
    (x,), expected = example(CNN)
    layer = paddle.jit.load(CNN)
    with backend("reference"), paddle.no_grad():
        layer(x)
        twin = copy.deepcopy(layer)
        for parameter in twin.parameters():
            parameter.zero_()
        assert_agree([twin(x), layer(x)], [np.full((3, 5), 0.2, "float32"), *expected])


def test_unknown_sizes_compile_once_though_they_begin_as_one_and_as_equal(tmp_path):
    predictor = predictor_of(saved(nn.Sequential(nn.Conv2D(3, 4, 3, 2), nn.ReLU()), tmp_path, [None, 3, None, None]))
    with backend("reference"):
        for batch, height, width in [(1, 9, 9), (1, 9, 13), (4, 21, 7), (2, 5, 5), (1, 9, 9)]:
            (y,) = predictor.run([np.ones((batch, 3, height, width), "float32")])
            assert y.shape == [batch, 4, height // 2, width // 2]
    assert predictor._model.specializer.graph_count == 1


def test_a_model_whose_sizes_do_not_vary_gets_exact_code(change_settings):
    blocks, predictor, (inputs, _) = [], predictor_of(CNN), example(CNN)
    change_settings(backend="reference", on_compiled_call=lambda block, *rest: blocks.append(block))
    for _ in range(STEADY_CALLS):
        predictor.run(inputs)
    assert [bool(block.symbols()) for block in blocks] == [True] * (STEADY_CALLS - 1) + [False]


def test_a_known_model_is_neither_translated_nor_planned_whatever_its_weights(tmp_path):
    def run(seed, batch):
        unit = randomized(nn.Sequential(nn.Conv2D(3, 4, 1), nn.BatchNorm2D(4)), seed)
        model.set_state_dict(unit.state_dict())
        predictor, x = predictor_of(saved(model, tmp_path, [None, 3, 2, 2])), np.ones((batch, 3, 2, 2), "float32")
        with (
            mock.patch.object(Translator, "__call__", autospec=True, side_effect=Translator.__call__) as translate,
            mock.patch.object(pipeline, "schedule_passes", wraps=pipeline.schedule_passes) as plan,
        ):
            assert_agree(predictor.run([x]), [pointwise_unit(x, *[p.numpy() for p in unit.parameters()])])
        return translate.called, plan.called

    model = nn.Sequential(nn.Conv2D(3, 4, 1), nn.BatchNorm2D(4))
    assert [run(seed=0, batch=2), run(seed=1, batch=7)] == [(True, True), (False, False)]


def test_a_stored_graph_serves_only_the_sizes_that_it_assumed(tmp_path):
    class Sum(nn.Layer):
        def forward(self, x, y):
            return x + y

    path = saved(Sum(), tmp_path, [None, 2], [None, 2])
    with backend("reference"):
        for rows in [(3, 3), (1, 3), (3, 1), (1, 5), (4, 4)]:
            x, y = (np.arange(2 * count, dtype="float32").reshape(count, 2) for count in rows)
            assert_agree(predictor_of(path).run([x, y]), [x + y])


def test_an_operation_that_must_know_a_size_gets_exact_code(tmp_path):
    class Reshape(nn.Layer):
        def forward(self, shape):
            return paddle.ones(shape)

    path = saved(Reshape(), tmp_path, [2], dtype="int64")
    program, weights = read_model(path)
    variable = program.inputs[0].variable
    program.types[variable] = program.types[variable]._replace(shape=(-1,))
    write_model(path, program, weights)
    with backend("reference"):
        assert_agree(predictor_of(path).run([np.array([2, 3])]), [np.ones((2, 3), "float32")])


def test_a_warm_start_imports_no_layer_translation_or_code_generator():
    script = f"""
        import sys, numpy
        from paddle import inference
        inference.create_predictor(inference.Config({str(CNN)!r})).run([numpy.ones((1, 3, 12, 12), "float32")])
        compilers = "compiler.pipeline", "compiler.schedule.steps", "compiler.backends.cpu.assembler"
        packages = "nn", "optimizer", "interop", "capture"
        print(*[name for name in packages + compilers if "oarlock." + name in sys.modules])
    """
    command = [sys.executable, "-m", "oarlock", "run", "-c", textwrap.dedent(script)]
    cold, warm = (subprocess.run(command, capture_output=True, text=True, check=True).stdout.split() for _ in range(2))
    assert "interop" in cold
    assert warm == []


@pytest.mark.parametrize("kind", SUFFIXES)
def test_a_known_program_is_not_parsed_again_and_errors_name_the_present_file(kind, tmp_path):
    path = program_path(kind, "cnn_bn")
    inputs, expected = example(path)
    predictor_of(path).run(inputs)
    for file in (path, path.with_suffix(".pdiparams")):
        shutil.copy(file, tmp_path / f"moved{file.suffix}")
    with mock.patch.object(model_program, "parse_program", side_effect=AssertionError):
        predictor = predictor_of(tmp_path / "moved")
        assert_agree(predictor.run(inputs), expected)
        with pytest.raises(ValueError, match=f"moved{path.suffix} takes 1 inputs"):
            predictor.run([])


def test_a_known_program_is_parsed_when_a_new_graph_is_needed():
    inputs, expected = example(CNN)
    predictor_of(CNN)
    assert_agree(predictor_of(CNN).run(inputs), expected)


def test_a_program_that_is_saved_over_a_known_one_is_read(tmp_path):
    x = np.array([-1, 2], "float32")
    for layer, expected in [(nn.ReLU(), np.maximum(x, 0)), (nn.Tanh(), np.tanh(x))]:
        assert_agree(predictor_of(saved(layer, tmp_path, [2])).run([x]), [expected])
