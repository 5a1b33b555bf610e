"""Runs the repository's own scripts as a user would."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def output_of(script, *arguments, folder):
    """What `oarlock run` prints for a script that must succeed."""
    command = [sys.executable, "-m", "oarlock", "run", script, *arguments]
    finished = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout
