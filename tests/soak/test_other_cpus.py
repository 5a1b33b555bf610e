import platform

import pytest
from support.processes import TESTS, run_python

from oarlock.compiler.backends.cpu.codegen.target import NAMED_TARGETS, host_target

HOST = ""


def skip_unless_runnable(cpu):
    if cpu and (platform.machine() != "x86_64" or NAMED_TARGETS[cpu].vector_bytes > host_target().vector_bytes):
        pytest.skip(f"this machine cannot run {cpu}")


@pytest.mark.parametrize("cpu", ["x86-64", "avx2"])
def test_the_op_table(cpu):
    skip_unless_runnable(cpu)
    suites = [TESTS / "ops", TESTS / "compiler" / "cpu" / "test_arithmetic.py"]
    print(run_python("-m", "pytest", "-q", *suites, timeout=3600, OARLOCK_CPU=cpu).splitlines()[-1])


@pytest.mark.parametrize(("cpu", "first"), [(HOST, 0), ("x86-64", 10_000), ("avx2", 20_000)])
def test_many_random_blocks(cpu, first):
    skip_unless_runnable(cpu)
    run_python("-m", "support.differential", first, first + 2000, timeout=3600, OARLOCK_CPU=cpu)
