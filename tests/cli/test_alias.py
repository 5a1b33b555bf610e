"""`oarlock alias`, and console scripts, in a virtual environment of the test's own."""

import os
import site
import subprocess
import sysconfig
import venv
from pathlib import Path

import pytest
from support.systems import IS_WINDOWS

PROBE = """
import importlib.metadata, sys
assert "numpy" not in sys.modules
import paddle
print(paddle.__name__, importlib.metadata.version("paddlepaddle"))
"""


class Environment:
    """It sees the packages of the Python that runs the tests."""

    def __init__(self, folder):
        venv.create(folder, symlinks=not IS_WINDOWS)
        paths = sysconfig.get_paths("venv", {"base": folder, "platbase": folder})
        self.packages, self.scripts = Path(paths["purelib"]), Path(paths["scripts"])
        lines = [f"import site; site.addsitedir({path!r})" for path in site.getsitepackages()]
        (self.packages / "outer.pth").write_text("\n".join(lines))

    def python(self, *arguments, **variables):
        command = [self.scripts / "python", *arguments]
        done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=120)
        return (done.stdout + done.stderr).strip()

    def alias(self, action):
        return self.python("-m", "oarlock", "alias", action)


@pytest.fixture
def environment(tmp_path):
    return Environment(tmp_path / "an environment")


def test_on_and_off(environment):
    assert "is off" in environment.alias("status")
    assert "is on" in environment.alias("on")
    assert environment.python("-I", "-c", PROBE) == "oarlock 3.3.1"
    assert "is off" in environment.alias("off")
    assert environment.python("-c", PROBE).endswith("No module named 'paddle'")


def test_real_paddle_is_hidden_and_can_be_reached(environment):
    (environment.packages / "paddle.py").touch()
    (environment.packages / "paddlepaddle-3.0.0.dist-info").mkdir()
    (environment.packages / "paddlepaddle-3.0.0.dist-info/METADATA").write_text("Name: paddlepaddle\nVersion: 3.0.0\n")
    assert "paddlepaddle 3.0.0 is installed here too" in environment.alias("on")
    assert environment.python("-c", PROBE) == "oarlock 3.3.1"
    assert environment.python("-c", PROBE, OARLOCK_ALIAS="0") == "paddle 3.0.0"


def test_run_finds_a_console_script(environment):
    (environment.scripts / "tool").write_text("import sys, paddle; print(paddle.__name__, sys.argv[1:])")
    (environment.scripts / "tool").chmod(0o755)
    assert environment.python("-m", "oarlock", "run", "tool", "a b") == "oarlock ['a b']"
