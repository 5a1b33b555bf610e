"""A type checker sees through tensors, values and operations, so it rejects what they do not have."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

PROGRAM = """\
from oarlock.core import primitives as P
from oarlock.core.tensor import Tensor
from oarlock.ir import Operation, Value

def right(x: Tensor, op: Operation, value: Value) -> Tensor:
    print(x.ir_type.shape, op.definition.kind, value.type.dtype, value.tensor_type.shape)
    return P.reduce_sum(x.abs(), axes=(0,))

def wrong(x: Tensor, op: Operation, value: Value) -> int:
    x.no_such_method()  # attr-defined
    x.ir_type.nope  # attr-defined
    op.definition.nope  # attr-defined
    value.type.nope  # union-attr
    return P.reduce_sum(x, axes=(0,))  # return-value
"""


def test_mypy_rejects_what_tensors_values_and_operations_lack(tmp_path):
    pytest.importorskip("mypy")
    program = tmp_path / "program.py"
    program.write_text(PROGRAM)
    # In the repository's root, mypy has the project's settings and the cache that `make lint` leaves.
    command = [sys.executable, "-m", "mypy", "--no-color-output", str(program)]
    report = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    found = set(re.findall(r"program\.py:(\d+): error: .*\[([a-z-]+)\]$", report.stdout, re.MULTILINE))
    lines = enumerate(PROGRAM.splitlines(), 1)
    expected = {(str(number), line.partition("# ")[2]) for number, line in lines if "# " in line}
    assert found == expected, report.stdout + report.stderr
