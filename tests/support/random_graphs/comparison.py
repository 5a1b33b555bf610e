"""Compares native code with the reference, and describes the smallest part of a program that differs."""

import contextlib
import tempfile
import traceback

import numpy as np

from support.random_graphs.program import Program, reference_backend
from support.random_graphs.running import results
from support.strided import inputs_as_slices
from support.tiles import small_tiles


def difference(program, draw, folder):
    """How native code differs, or None. If rounding is magnified, the reference's float32 error sets the bound."""
    with reference_backend():
        exact = results(program, "float64", draw, folder, is_compiled=False)
    try:
        found = results(program, program.dtype, draw, folder, is_compiled=True)
    except Exception as error:
        return "".join(traceback.format_exception_only(error)).strip()
    rounded, slack = None, 20 if program.dtype == "float32" else 1e-3
    for name, value in found.items():
        expected = exact.get(name, np.zeros_like(value))
        if value.shape != expected.shape:
            return f"{name} has shape {value.shape}, not {expected.shape}"
        error, scale = abs(value - expected).max(), abs(expected).max()
        scale = scale if scale > 1e-12 else 0.1  # terms that cancel, as in the gradient of a bias before a norm
        if error <= (1e-4 * scale + 1e-7 if program.dtype == "float32" else 1e-6 * scale + 1e-12):
            continue
        with reference_backend():
            rounded = rounded or results(program, "float32", draw, folder, is_compiled=False)
        is_representable = scale <= np.finfo(program.dtype).max  # training may diverge
        if (
            is_representable
            and np.isfinite(expected).all()
            and not error <= slack * abs(rounded.get(name, expected) - expected).max()
        ):
            return f"{name} is off by {error:.3g}, among values up to {scale:.3g}"
    return None


def lasting_difference(program, folder):
    """Rounding can tip a comparison the other way, but not on three draws of data in a row."""
    for draw in range(3):
        if (found := difference(program, draw, folder)) is None:
            return None
    return found


def shrunk(program, found, folder):
    """Keeps the earliest value that differs when it is the only output."""
    outputs = program.outputs
    for name in program.statements:
        program.outputs = [name]
        if alone := lasting_difference(program, folder):
            return alone
    program.outputs = outputs
    return found


@contextlib.contextmanager
def _pressed(seed):
    """Some programs take the ways that are otherwise kept for large tensors."""
    tiles = small_tiles if seed % 3 == 0 else contextlib.nullcontext
    slices = inputs_as_slices if seed % 4 == 1 else contextlib.nullcontext
    with tiles(), slices():
        yield


def report_on(seed):
    """How a seed's program differs, with its text, or None if it agrees."""
    program = Program(seed)
    with tempfile.TemporaryDirectory() as folder, _pressed(seed):
        if (found := lasting_difference(program, folder)) is None:
            return None
        found = shrunk(program, found, folder)
    source, leaves = program.source()
    shapes = "".join(f"# {name}: {list(dict.fromkeys(program.leaves[name][0]))}\n" for name in leaves)
    return f"seed {seed}, {program.mode}, {program.dtype}: {found}\n{shapes}{source}"
