"""`oarlock convert`, on models that Paddle saved."""

import pytest
from support.modes import backend
from support.paddle_files import MODELS, assert_agree, copied, example, operator_model, program_path

from oarlock import inference
from oarlock.cli import main
from oarlock.formats.models import read_model

AREAS = ["activations", "convolutions", "decoding", "detection", "images", "proposals", "recurrent"]
SAVED = [
    *[("operators", kind, name) for name, kind in zip(AREAS, ["pir", "legacy"] * 4)],
    *[("quantized", "legacy", name) for name in ("trained", "trained_linear", "frozen")],
    ("quantized", "pir", "calibrated"),
]


@pytest.fixture(autouse=True)
def interpreter():
    with backend("reference"):
        yield


def convert(model, to, *options):
    return main(["convert", str(model), "--to", to, *map(str, options)])


def port_names(program):
    return [port.name for port in (*program.inputs, *program.outputs)]


@pytest.mark.parametrize(("family", "kind", "name"), SAVED)
def test_an_onnx_model_agrees_with_paddle(family, kind, name, tmp_path):
    from support.onnx_models import node_kinds, onnx, run_onnx

    path = operator_model(kind, name, tmp_path, family)
    assert convert(path, "onnx") == 0
    contents, (inputs, expected) = path.with_suffix(".onnx").read_bytes(), example(path)
    assert_agree(run_onnx(contents, *inputs), expected)
    graph = onnx.load_from_string(contents).graph
    assert [port.name for port in (*graph.input, *graph.output)] == port_names(read_model(path).program)
    assert ("QuantizeLinear" in node_kinds(contents)) == (family == "quantized")


@pytest.mark.parametrize("name", MODELS)
def test_a_legacy_model_becomes_pir_with_the_same_names(name, tmp_path):
    path = program_path("legacy", name)
    assert convert(path, "pir", "-o", tmp_path / "new") == 0
    old, new = read_model(path), read_model(tmp_path / "new.json")
    assert port_names(new.program) == port_names(old.program)
    assert {key for key, array in old.weights.items() if array.ndim > 1} <= new.weights.keys()
    inputs, expected = example(path)
    assert_agree(inference.create_predictor(inference.Config(tmp_path / "new")).run(inputs), expected)


@pytest.mark.parametrize(("name", "op"), [("matrices", "slogdet"), ("suppression", "multiclass_nms3")])
def test_a_refusal_names_the_operation_and_leaves_no_file(name, op, tmp_path, capsys):
    pytest.importorskip("onnx")
    path = operator_model("pir", name, tmp_path)
    before = set(tmp_path.iterdir())
    assert convert(path, "onnx") == 1
    assert f"the operation '{op}' of {path}" in capsys.readouterr().err
    assert set(tmp_path.iterdir()) == before


def test_the_model_itself_is_never_replaced(tmp_path, capsys):
    path = copied("legacy", "cnn_bn", tmp_path)
    with pytest.raises(SystemExit):
        convert(path, "pir", "-o", tmp_path / "cnn_bn")
    assert "would replace the model itself" in capsys.readouterr().err
    assert convert(path, "pir") == 0
    assert path.exists() and (tmp_path / "cnn_bn_pir.json").exists()
    assert convert(tmp_path / "absent", "pir") == 1
