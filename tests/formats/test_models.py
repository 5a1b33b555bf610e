import json
import os
import shutil

import pytest
from support.paddle_files import FOLDER, MODELS, SUFFIXES, copied, operator_model, program_path

from oarlock.formats.errors import FormatError
from oarlock.formats.models import find_model, parse_program, read_model, write_model
from oarlock.formats.pir_writer import to_json

CNN = program_path("pir", "cnn_bn")


@pytest.mark.parametrize("kind", SUFFIXES)
def test_every_way_to_name_a_model(kind, tmp_path):
    program = copied(kind, "cnn_bn", tmp_path, "模型 v1.2")
    weights = program.with_suffix(".pdiparams")
    (tmp_path / "labels.json").write_text("[]")
    for path in (program, weights, tmp_path / "模型 v1.2", tmp_path):
        assert find_model(path) == find_model(str(path)) == (program, weights)


def test_missing_and_ambiguous_models(tmp_path):
    with pytest.raises(ValueError, match="several models; name one of cnn_bn, control_flow"):
        find_model(FOLDER / "pir")
    with pytest.raises(FileNotFoundError, match="holds no saved model"):
        find_model(tmp_path)
    copied("pir", "cnn_bn", tmp_path).with_suffix(".pdiparams").unlink()
    with pytest.raises(FileNotFoundError, match=r"needs 13 weights, but .*cnn_bn\.pdiparams is missing"):
        read_model(tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_json_saved_again_by_an_editor(encoding):
    text = "\r\n" + json.dumps(json.loads(CNN.read_bytes()), indent="\t").replace("\n", "\r\n")
    assert parse_program(text.encode(encoding), "model") == parse_program(CNN.read_bytes(), "model")


def outline(region):
    """Each operation's name and attributes, without the ones that the program itself lists."""
    ops = [op for op in region["blocks"][0]["ops"] if op["#"] not in ("p", "1.data", "1.fetch")]
    return [
        (op["#"], op["A"], [entry["TT"] for entry in op["O"]], list(map(outline, op.get("regions", [])))) for op in ops
    ]


@pytest.mark.parametrize("name", [*MODELS, "loops", "shapes"])
def test_writing_gives_what_paddle_wrote(name, tmp_path):
    path = program_path("pir", name) if name in MODELS else operator_model("pir", name, tmp_path)
    write_model(tmp_path / "copy", *read_model(path))
    ours, theirs = (json.loads(file.read_bytes())["program"]["regions"][0] for file in (tmp_path / "copy.json", path))
    assert outline(ours) == outline(theirs)
    if name != "shapes":
        assert (tmp_path / "copy.pdiparams").read_bytes() == path.with_suffix(".pdiparams").read_bytes()


def test_weights_of_another_model(tmp_path):
    program = copied("pir", "cnn_bn", tmp_path)
    weights = program.with_suffix(".pdiparams")
    weights.write_bytes(weights.read_bytes() * 2)
    with pytest.raises(FormatError, match="holds 26 tensors instead of 13"):
        read_model(program)
    shutil.copyfile(FOLDER / "pir" / "lstm.pdiparams", weights)
    with pytest.raises(FormatError, match=r"cnn_bn\.pdiparams: these are not the weights .* should be float32\[8\]"):
        read_model(program)


@pytest.mark.parametrize("suffix", [".json", ".pdmodel", ".pdiparams"])
@pytest.mark.parametrize("cause", ["truncated", "git-lfs", "web page", "empty"])
def test_damaged_files_name_the_file_and_the_cause(suffix, cause, tmp_path):
    path = copied("legacy" if suffix == ".pdmodel" else "pir", "cnn_bn", tmp_path).with_suffix(suffix)
    contents = {"git-lfs": b"version https://git-lfs.github.com/spec/v1\n", "web page": b"<html>", "empty": b""}
    path.write_bytes(contents.get(cause, path.read_bytes()[:1001]))
    with pytest.raises(FormatError, match=f"{path.name}: .*{cause}"):
        read_model(path)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b'{"a":' * 100_000, "nested too deeply"),
        (b'{"labels": []}', "not a Paddle program"),
        (CNN.read_bytes().replace(b"[8,5]", b"[8000000000,5000000]"), "more elements than the limit"),
        (CNN.read_bytes().replace(b'"I":[{"%":14}', b'"I":[{"%":999}'), "used before it is defined"),
        ((FOLDER / "pir" / "checkpoint.pdparams").read_bytes(), "is a checkpoint"),
        (CNN.with_suffix(".pdiparams").read_bytes(), "holds weights"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_program(data, cause):
    with pytest.raises(FormatError, match=cause):
        parse_program(data, "model")


@pytest.mark.parametrize("failing_move", range(4))
def test_two_files_are_never_seen_mismatched(failing_move, tmp_path, monkeypatch):
    program = copied("pir", "cnn_bn", tmp_path)
    before, replace, moves = {file: file.read_bytes() for file in tmp_path.iterdir()}, os.replace, []

    def interrupted(source, destination):
        moves.append(source)
        if program.exists():  # this is what a kill would leave
            assert all(file.read_bytes() == data for file, data in before.items())
        if len(moves) == failing_move + 1:
            raise KeyboardInterrupt
        replace(source, destination)

    monkeypatch.setattr(os, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        write_model(tmp_path / "cnn_bn", *read_model(program_path("pir", "lstm")))
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_saving_replaces_a_legacy_program_that_shared_the_weights_file(tmp_path):
    copied("legacy", "cnn_bn", tmp_path)
    model = read_model(program_path("pir", "lstm"))
    write_model(tmp_path / "cnn_bn", *model)
    assert sorted(os.listdir(tmp_path)) == ["cnn_bn.json", "cnn_bn.pdiparams"]
    assert (tmp_path / "cnn_bn.json").read_bytes() == to_json(model.program)
