"""The XLA back end, on XLA's CPU device or on the one that OARLOCK_TEST_DEVICE names.

Compiling is slow, so these run a sample of the op table and of the programs. OARLOCK_TEST_XLA=all runs the rest too.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from oarlock.compiler.backends.xla.discovery import is_installed

TESTS = Path(__file__).parents[2]
DEVICE = os.environ.get("OARLOCK_TEST_DEVICE", "xla:cpu")
RUNS_ALL = os.environ.get("OARLOCK_TEST_XLA") == "all"
SAMPLED_OPS = """
    conv2d conv3d_transpose max_pool2d avg_pool2d layer_norm cross_entropy matmul cumsum flip gather put_along_axis
    topk solve floor_divide pow cast fft roi_align
""".split()  # noqa: SIM905
SAMPLED_PROGRAMS = ["static_while_grad", "static_while_arrays"]

needs_jax = pytest.mark.skipif(not is_installed(), reason="needs the xla extra")


def python(*arguments, **variables):
    done = subprocess.run([sys.executable, *arguments], env=os.environ | variables, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def passes_on_xla(path, selection=""):
    arguments = "-q", "-p", "no:cacheprovider", str(TESTS / path), "-k", selection
    status, output = python("-m", "pytest", *arguments, OARLOCK_DEVICE=DEVICE, FLAGS_cudnn_allow_tf32="0")
    assert status == 0, output


@needs_jax
def test_devices():
    passes_on_xla("compiler/xla/on_device.py")


@needs_jax
def test_op_table():
    sample = f"native and ({' or '.join(f'.{name}-' for name in SAMPLED_OPS)})"
    passes_on_xla("ops/test_ops.py", "" if RUNS_ALL else sample)


@needs_jax
def test_programs():
    passes_on_xla("programs/test_programs.py", "" if RUNS_ALL else " or ".join(SAMPLED_PROGRAMS))


def test_the_extras_are_not_imported_unless_used():
    code = """
import sys, oarlock as paddle
paddle.distributed.init_parallel_env()
paddle.DataParallel(paddle.nn.Linear(2, 2))(paddle.ones([1, 2])).sum().backward()
assert not {"jax", "mpi4py"} & sys.modules.keys()
"""
    assert python("-c", code, OARLOCK_DEVICE="cpu") == (0, "")


@pytest.mark.parametrize("device", ["xla:cpu", "gpu"])
def test_without_the_extra_the_error_says_what_to_install(device):
    status, output = python("-c", "import sys; sys.modules['jax'] = None; import oarlock", OARLOCK_DEVICE=device)
    assert status != 0 and "pip install 'oarlock[xla]'" in output
