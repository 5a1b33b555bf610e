"""Runs random blocks natively and compares them with the reference: `python -m support.differential FIRST STOP`.

A stray access ends the process, so this runs as a program of its own, and names each seed before trying it.
"""

import contextlib
import ctypes
import faulthandler
import math
import mmap
import sys
import traceback
from unittest import mock

import numpy as np

from oarlock.compiler import driver
from oarlock.compiler.backends import reference
from oarlock.compiler.backends.cpu import executable
from oarlock.compiler.schedule import plan_memory, tile_rows
from oarlock.compiler.schedule.memory import ConstantMemory
from oarlock.core.platform import libraries
from oarlock.core.settings import settings
from oarlock.ir import sizes
from support.random_blocks import sample

_GUARD_BYTES = 16 * mmap.PAGESIZE
_PAGE_NOACCESS = 1


def _forbid(address):
    pages = ctypes.c_void_p(address), ctypes.c_size_t(_GUARD_BYTES)
    if sys.platform == "win32":
        assert libraries.kernel32.VirtualProtect(*pages, _PAGE_NOACCESS, ctypes.byref(ctypes.c_uint32()))
    else:
        assert libraries.libc.mprotect(*pages, 0) == 0


def guarded(shape, dtype, at_end):
    """An array of garbage that starts or ends at pages which can be neither read nor written."""
    nbytes = math.prod(shape) * np.dtype(dtype).itemsize
    room = -(-nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = mmap.mmap(-1, room + 2 * _GUARD_BYTES)
    whole = np.frombuffer(memory, np.uint8)
    whole[_GUARD_BYTES : _GUARD_BYTES + room] = 0x55
    for start in (0, _GUARD_BYTES + room):
        _forbid(whole.ctypes.data + start)
    return np.ndarray(shape, dtype, memory, _GUARD_BYTES + (room - nbytes) * at_end)


def guarded_copy(array, at_end):
    order = np.argsort([-stride for stride in array.strides], kind="stable")
    copy = guarded(array.transpose(order).shape, array.dtype, at_end).transpose(np.argsort(order))
    copy[...] = array
    return copy


@contextlib.contextmanager
def guarded_buffers(known_sizes, at_end, *, temporaries):
    """Programs compiled meanwhile get guarded outputs and, in place of their arena and slots, guarded temporaries."""

    def take(allocator, buffer):
        return ConstantMemory(guarded([max(0, sizes.substitute(buffer.nbytes, known_sizes))], np.uint8, at_end))

    def plan_tile(body):
        """Each thread needs memory of its own for a tile."""
        with mock.patch.multiple(plan_memory._Allocator, **unguarded):
            return plan_memory.plan_closed_body(body)

    unguarded = {name: getattr(plan_memory._Allocator, name) for name in ("take", "give_back")}
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.multiple(tile_rows, plan_closed_body=plan_tile))
        stack.enter_context(mock.patch.multiple(executable, new_array=lambda *form: guarded(*form, at_end)))
        if temporaries:
            stack.enter_context(mock.patch.multiple(plan_memory._Allocator, take=take, give_back=lambda *_: None))
        yield


def check(seed):
    block, inputs, donations, known_sizes = sample(seed)
    expected = reference.compile_block(block)(inputs)
    for at_end, temporaries in ((True, True), (False, seed % 4 == 0)):
        given = [guarded_copy(array, at_end) for array in inputs]
        with guarded_buffers(known_sizes, at_end, temporaries=temporaries):
            results = driver.compile_block(block, donations, f"seed {seed}")(given)
        for number, (result, wanted) in enumerate(zip(results, expected, strict=True)):
            assert (result.dtype, result.shape) == (wanted.dtype, wanted.shape), f"the type of result {number}"
            assert np.array_equal(result, wanted), f"{(result != wanted).sum()} elements of result {number} differ"
        for number, (after, before) in enumerate(zip(given, inputs)):
            assert number in donations.values() or np.array_equal(after, before), f"input {number} was changed"


def main(first, stop):
    faulthandler.enable()
    settings.change(verifies_ir=True)
    failures = []
    for seed in range(first, stop):
        print("seed", seed, flush=True)
        try:
            check(seed)
        except Exception:
            failures.append(seed)
            print(f"FAILED {seed}", traceback.format_exc(limit=-3), flush=True)
    return f"these seeds failed: {failures}" if failures else 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
