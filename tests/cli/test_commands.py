import re
import shutil

import pytest

from oarlock.cli import demo, main, run

PROJECT = """
import paddle as pd
import paddle.nn.functional as F
from paddle import nn
from paddle.base import core
from paddle.quantum import Gate
from . import paddle

pd.patched = 1

def f(x, nn):
    return F.rellu(x) + nn.anything + pd.patched + pd.zeros([1]).whatever + paddle.local

nn.Linear, core._set_prim_all_enabled, pd.framework.core, pd.float32.name
raise SystemExit("was run")
"""


def test_check_lists_what_is_missing(tmp_path, capsys):
    (tmp_path / "model.py").write_text(PROJECT)
    (tmp_path / "broken.py").write_text("def (")
    (tmp_path / "env").mkdir()
    for name in ("pyvenv.cfg", "other.py"):
        (tmp_path / "env" / name).write_text("import paddle.elsewhere")
    assert main(["check", str(tmp_path)]) == 1
    out, err = capsys.readouterr()
    assert re.findall(r"model.py:(\d+): (\S+)", out) == [("12", "paddle.nn.functional.rellu"), ("6", "paddle.quantum")]
    assert "nearest: paddle.nn.functional.relu" in out
    assert "lacks 2 of" in out
    assert "broken.py: not checked" in err


def test_check_passes_a_covered_file(tmp_path):
    (tmp_path / "model.py").write_text("import paddle\npaddle.nn.Linear(1, 1)")
    assert main(["check", str(tmp_path / "model.py")]) == 0


def test_check_does_not_pass_a_notebook_unread(tmp_path, capsys):
    (tmp_path / "a.ipynb").write_text('{"cells": [{"source": ["import paddle.quantum"]}]}')
    assert main(["check", str(tmp_path / "a.ipynb")]) == 1
    assert "notebook" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("view model -o model.json", "not overwritten"),
        ("view model -o missing/page.html", "no folder missing"),
        ("run --trace train.py", "not overwritten"),
        ("run --trace .", "is a folder"),
        ("run --nproc 2 missing.py", "no such script"),
    ],
)
def test_paths_are_checked_before_any_work(command, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delattr(run, "become")  # which would replace the test run
    for name in ("model.json", "train.py"):
        (tmp_path / name).touch()
    with pytest.raises(SystemExit, match="2"):
        main(command.split())
    assert message in capsys.readouterr().err


def test_several_ranks_without_an_mpi_say_what_to_install(monkeypatch, capsys):
    monkeypatch.delattr(run, "become")
    monkeypatch.setattr(shutil, "which", lambda *names, **places: None)
    with pytest.raises(SystemExit, match="2"):
        main(["run", "--nproc", "2", "-c", "pass"])
    assert "needs mpi4py and an MPI: pip install" in capsys.readouterr().err


@pytest.mark.parametrize("arguments", [[], ["run"], ["check", "no/such/path"], ["demo", "--epochs", "0"]])
def test_misuse_is_explained(arguments, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    assert "error: " in capsys.readouterr().err


def test_the_demo_holds_out_other_digits_than_it_trains_on():
    (train, _), (test, labels) = demo.load_digits()
    assert (len(train), len(test), len(set(labels))) == (4000, 1000, 10)
    assert not {image.tobytes() for image in train} & {image.tobytes() for image in test}


def test_the_demo_learns(capsys):
    assert main(["demo", "--epochs", "1"]) == 0
    last = re.fullmatch(r"test accuracy: (\d+\.\d)%", capsys.readouterr().out.splitlines()[-1])
    assert float(last[1]) > 90
