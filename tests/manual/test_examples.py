import gzip
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from support.scripts import ROOT, output_of


@pytest.fixture
def run(tmp_path):
    return lambda name, *arguments: output_of(ROOT / "examples" / f"{name}.py", *arguments, folder=tmp_path)


def figures(label, output):
    return [float(figure) for figure in re.findall(rf"{label}:? (\d+\.\d+)", output)]


@pytest.mark.parametrize("command", ["resnet --steps 10", "language_model --steps 20", "word2vec --steps 100"])
def test_the_loss_falls(run, command):
    first, *_, last = figures("loss", run(*command.split()))
    assert last < 0.8 * first


@pytest.mark.parametrize("command", ["mnist --epochs 1", "static_training"])
def test_digits_are_learned(run, command):
    assert figures("test accuracy", run(*command.split()))[0] > 85


def test_the_exported_model_agrees(run):
    output = run("export_and_infer")
    assert figures("from the model", output)[0] < 1e-3
    assert figures("test accuracy", output)[0] > 85


def test_the_users_pass_fuses_and_keeps_the_results(run):
    output = run("fusion_pass")
    assert "fused 2 pairs" in output
    assert "sigmoid" not in output.partition("after:")[2]
    assert figures("from the model", output)[0] < 1e-5


def test_the_pinn_finds_and_plots_the_solution(run, tmp_path):
    assert figures("largest error", run("pinn"))[0] < 0.05
    assert len(ElementTree.parse(tmp_path / "pinn.svg").findall("{*}polyline")) == 2


def test_the_throw_reaches_its_target(run):
    assert figures("lands at", run("loop_gradients"))[-1] == pytest.approx(30, abs=0.01)


def test_fashion_mnist_trains_on_files_in_its_format(run, tmp_path):
    labels = np.arange(256, dtype="uint8") % 2
    images = np.repeat(labels * 255, 28 * 28)
    for part in ("train", "t10k"):
        (tmp_path / f"{part}-images-idx3-ubyte.gz").write_bytes(gzip.compress(bytes(16) + images.tobytes()))
        (tmp_path / f"{part}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(bytes(8) + labels.tobytes()))
    assert figures("test accuracy", run("fashion_mnist", "--data", tmp_path, "--epochs", "8")) == [100]


def test_data_parallel_also_runs_alone(run):
    assert figures("held-out digits", run("data_parallel", "--epochs", "1"))[0] > 85
