"""Unchanged Paddle scripts give their stored numbers in each of their modes.

The numbers come from Paddle 3.3.1 or, where a script says that Paddle is wrong, from an independent derivation.
"""

import ast
import contextlib
import json
import multiprocessing
import os
import runpy
import sys
from pathlib import Path

import pytest
from support.figures import differences
from support.processes import run_python

import oarlock as paddle
from oarlock.compat import alias
from oarlock.utils import unique_name

SCRIPTS = sorted(Path(__file__).with_name("scripts").glob("*.py"))
TIMEOUT_SECONDS = 180


def modes_of(script):
    assignments = (node for node in ast.parse(script.read_text()).body if isinstance(node, ast.Assign))
    return next(ast.literal_eval(node.value) for node in assignments if ast.unparse(node.targets[0]) == "MODES")


def run(script, mode, output):
    alias.install()
    sys.argv = [str(script), mode]
    with output.open("w") as file, contextlib.redirect_stdout(file), unique_name.guard():
        runpy.run_path(str(script), run_name="__main__")


def run_in_fork(script, mode, output):
    """A fork keeps a script's global switches from the other tests, without the cost of a new interpreter."""
    child = multiprocessing.get_context("fork").Process(target=run, args=(script, mode, output))
    child.start()
    child.join(TIMEOUT_SECONDS)
    child.kill()
    child.join()
    assert child.exitcode == 0, "see the captured stderr"


def run_in_interpreter(script, mode, output):
    """XLA does not survive a fork, and only Linux has a safe one."""
    output.write_text(run_python("-m", "oarlock", "run", script, mode, timeout=TIMEOUT_SECONDS))


@pytest.mark.parametrize(
    ("script", "mode"), [pytest.param(s, mode, id=f"{s.stem}-{mode}") for s in SCRIPTS for mode in modes_of(s)]
)
def test_program(script, mode, tmp_path):
    output = tmp_path / "output"
    can_fork = sys.platform == "linux" and paddle.get_device() == "cpu" and "OARLOCK_TEST_NO_FORK" not in os.environ
    (run_in_fork if can_fork else run_in_interpreter)(script, mode, output)
    got = json.loads(output.read_text().splitlines()[-1])
    assert differences(got, json.loads(script.with_suffix(".json").read_text()), rtol=1e-3, atol=1e-5) == []
