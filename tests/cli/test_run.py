import os
import subprocess
import sys
import textwrap

import pytest
from support.systems import INTERRUPTED_STATUS


@pytest.fixture
def run(tmp_path):
    def call(*arguments, env=(), **files):
        for name, source in files.items():
            (tmp_path / f"{name}.py").write_text(textwrap.dedent(source))
        command = [sys.executable, "-m", "oarlock", "run", *arguments]
        return subprocess.run(
            command, cwd=tmp_path, env=os.environ | dict(env), capture_output=True, text=True, timeout=120
        )

    return call


def test_paddle_is_oarlock_here_and_in_children(run):
    script = """
        import multiprocessing, subprocess, sys
        assert "numpy" not in sys.modules
        import oarlock, paddle, paddle.nn.functional as F, paddle.optimizer.lr, paddle.framework.core
        from paddle.base import core
        from paddle.common_ops_import import Variable

        def child():
            print(paddle.__name__, flush=True)

        if __name__ == "__main__":
            assert paddle is oarlock is paddle.paddle and F is oarlock.nn.functional and core is paddle.framework.core
            assert sys.modules["paddle.optimizer.lr"] is sys.modules["oarlock.optimizer.lr"]
            assert F.__name__ == F.__spec__.name == "oarlock.nn.functional" and Variable is paddle.Tensor
            print(paddle.__version__, paddle.version.major, flush=True)
            process = multiprocessing.get_context("spawn").Process(target=child)
            process.start()
            process.join()
            subprocess.run([sys.executable, "-c", "import paddle; print(paddle.__name__)"])
    """
    result = run("script.py", script=script)
    assert result.stdout.split() == ["3.3.1", "3", "oarlock", "oarlock"], result.stderr


def test_a_module_gets_its_arguments_and_sets_the_status(run):
    result = run("-m", "tool", "-m", "--help", "--", "x", tool="import sys; print(__name__, sys.argv[1:]); sys.exit(7)")
    assert (result.returncode, result.stdout) == (7, "__main__ ['-m', '--help', '--', 'x']\n")


def test_arguments_and_paths_with_spaces_quotes_and_other_scripts(run):
    arguments = ["a b", 'say "hi"', "", "back\\slash\\", "训练 数据"]
    result = run("模型 一.py", *arguments, **{"模型 一": "import sys; print(ascii(sys.argv[1:]))"})
    assert result.stdout.strip() == ascii(arguments), result.stderr


def test_an_interrupted_script_sets_the_status(run):
    assert run("-c", "raise KeyboardInterrupt").returncode == INTERRUPTED_STATUS


def test_killing_the_command_ends_the_script():
    command = [sys.executable, "-m", "oarlock", "run", "-c", "import time; print(flush=True); time.sleep(100)"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.kill()
        process.communicate(timeout=60)  # the pipe closes only when the script has gone too


def test_a_traceback_has_only_the_scripts_frames(run):
    result = run("script.py", script="import paddle.no_such_module")
    assert result.returncode == 1
    assert result.stderr.count("File ") == 1
    assert result.stderr.endswith("No module named 'paddle.no_such_module'\n")


def test_an_existing_sitecustomize_and_an_installed_paddle(run, tmp_path):
    files = {"sitecustomize": "import sys; sys.customized = True", "paddle": "raise SystemExit('the other paddle')"}
    result = run("-c", "import sys, paddle; print(sys.customized)", env={"PYTHONPATH": str(tmp_path)}, **files)
    assert result.stdout == "True\n", result.stderr


def test_explain_says_when_nothing_was_converted(run):
    assert run("--explain", "-c", "import paddle").stderr == "No function under to_static was called.\n"
