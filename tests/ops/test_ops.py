"""Runs the op table. To load only some of its files: OARLOCK_TEST_CASES=search,logic pytest tests/ops"""

import importlib
import inspect
import os

import pytest
from ops import harness
from support.modes import MODES, LargeOperands, Mode

import oarlock

MODULES = harness.case_modules()
ROWS = [(f"{file}.{case}", case) for file, module in MODULES.items() for case in module.CASES]
BACKEND = "cpu" if harness.EXHAUSTIVE else "reference"
TABLE_MODES = [*MODES, Mode("converted", "reference", oarlock.jit.to_static), LargeOperands("large", BACKEND)]
NAMESPACES = ("nn.functional", "linalg", "fft", "signal")


@pytest.mark.parametrize(
    ("case", "mode", "check", "limit"),
    [
        pytest.param(case, mode, check, limit, id=f"{name}-{mode}-{check.__name__}")
        for name, case in ROWS
        for mode in TABLE_MODES
        for check, limit in harness.checks_of(case, mode).items()
    ],
)
def test_op(case, mode, check, limit):
    with mode as convert:
        check(case, convert, limit)


def public_ops():
    ops = dict(oarlock.tensor.FUNCTIONS)
    for namespace in NAMESPACES:
        module = importlib.import_module(f"oarlock.{namespace}")
        ops |= {f"{namespace}.{name}": getattr(module, name) for name in module.__all__}
    return {name: op for name, op in ops.items() if callable(op) and not inspect.isclass(op)}


@pytest.mark.skipif(bool(os.environ.get("OARLOCK_TEST_CASES")), reason="only part of the table is loaded")
def test_every_public_op_has_a_row():
    tested = [op for _, case in ROWS for op in (case.op, *case.covers)]
    tested += [op for module in MODULES.values() for op in getattr(module, "TESTED_ELSEWHERE", ())]
    covered = {inspect.unwrap(op) for op in tested}
    ops = public_ops()
    derived = {name for name in ops if name.endswith("_") and name[:-1] in ops}
    assert [name for name, op in ops.items() if name not in derived and inspect.unwrap(op) not in covered] == []
