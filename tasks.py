"""The demo and the tests, with all their set-up, on any system that has Python 3.11 or later.

    python tasks.py demo [ARGUMENTS]    trains a CNN on MNIST digits
    python tasks.py test [ARGUMENTS]    runs pytest
    python tasks.py develop             only sets up the environment of the tests

They install into the virtual environment `.venv`, or the one that VENV names.
"""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / os.environ.get("VENV", ".venv")
PYTHON = VENV / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
_INTERRUPTED = 130


def run(*command: object) -> None:
    if status := subprocess.call([str(word) for word in command], cwd=ROOT):
        sys.exit(status)


def install(requirement: str, stamp_name: str) -> None:
    stamp = VENV / stamp_name
    if stamp.exists() and stamp.stat().st_mtime >= (ROOT / "pyproject.toml").stat().st_mtime:
        return
    print(f"Installing into {VENV}", flush=True)
    if not any(PYTHON.parent.glob("pip*")):
        run(sys.executable, "-m", "venv", VENV)
    run(PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--editable", requirement)
    stamp.touch()


def demo(*arguments: str) -> None:
    install(".", ".runtime")
    run(PYTHON, "-m", "oarlock", "demo", *arguments)


def develop() -> None:
    install(".[dev]", ".development")


def test(*arguments: str) -> None:
    develop()
    run(PYTHON, "-m", "pytest", *(arguments or ["-n", "2"]))


if __name__ == "__main__":
    tasks = {task.__name__: task for task in (demo, develop, test)}
    if len(sys.argv) < 2 or sys.argv[1] not in tasks:
        sys.exit(__doc__)
    try:
        tasks[sys.argv[1]](*sys.argv[2:])
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
