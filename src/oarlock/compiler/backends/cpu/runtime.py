"""The runtime as Python sees it: its code, its threads, and the memory in which a program runs."""

from __future__ import annotations

import ctypes
import functools
import os
from typing import Any

import numpy as np

from oarlock.compiler.backends.cpu import linker, sequences
from oarlock.compiler.backends.cpu.abi import Register
from oarlock.compiler.backends.cpu.emitter import Module
from oarlock.compiler.backends.cpu.routines import ROUTINES, add_routines
from oarlock.compiler.backends.cpu.target import Target, host_target, thread_count, usable_cores
from oarlock.compiler.backends.cpu.thread_pool import CACHE_LINE_WORDS, Pool, add_thread_pool

_WORKER_STACK_BYTES = 4 << 20
_KEPT_HEAP_BYTES = 64 << 20
_libc = ctypes.CDLL(None)
_libc.free.argtypes = [ctypes.c_void_p]


def runtime_module(target: Target) -> Module:
    module = Module(target.vector_bytes)
    add_thread_pool(module, is_x86=target.triple.startswith("x86"))
    sequences.add_sequence_helpers(module)
    add_routines(module)
    return module


@functools.cache
def routines() -> dict[str, linker.Code]:
    target = host_target()
    with linker.lock:
        code = linker.cached_object(linker.key_of("runtime"), lambda: runtime_module(target))
        return linker.immortal(linker.link([code], [*ROUTINES, "run_program", "worker"]))  # type: ignore[no-any-return]


def program_runner() -> Any:
    """Calls `run_program(program, frame)`, letting other Python threads run meanwhile."""
    return ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)(routines()["run_program"].address)


def aligned_bytes(nbytes: int, alignment: int = 64) -> Any:
    raw = np.empty(nbytes + alignment, np.uint8)
    start = -raw.ctypes.data % alignment
    return raw[start : start + nbytes]


threads = functools.cache(thread_count)


@functools.cache
def pool_address() -> int:
    """Starts the workers, which happens when a program first has something to share out."""
    address = _new_pool(threads())
    attributes, handle = ctypes.create_string_buffer(256), ctypes.create_string_buffer(16)
    _libc.pthread_attr_init(attributes)
    _libc.pthread_attr_setstacksize(attributes, ctypes.c_size_t(_WORKER_STACK_BYTES))
    for _ in range(threads() - 1):  # if one cannot start, the others take its chunks
        _libc.pthread_create(
            handle, attributes, ctypes.c_void_p(routines()["worker"].address), ctypes.c_void_p(address)
        )
    _libc.pthread_attr_destroy(attributes)
    return address


def _new_pool(threads: int) -> int:
    words = linker.immortal(aligned_bytes(8 * (Pool.RUNS + threads * CACHE_LINE_WORDS), 128).view(np.int64))
    words[:] = 0
    words[Pool.THREADS], words[Pool.IS_CROWDED] = threads, threads > usable_cores()
    address: int = words.ctypes.data
    _libc.pthread_mutex_init(ctypes.c_void_p(address + 8 * Pool.MUTEX), None)
    _libc.pthread_cond_init(ctypes.c_void_p(address + 8 * Pool.CONDITION), None)
    return address


class Workspace:
    """The registers, arena, slots and heap of one running program. All programs share them, one at a time."""

    def __init__(self) -> None:
        self.needs = (0, 0, 0, 0)
        """The registers, arguments, arena bytes and slots that it has room for."""
        self.words = np.zeros(Register.FIRST_FREE, np.int64)
        self.arena = aligned_bytes(0)
        self.slots = np.zeros(0, np.int64)
        self.frame: Any = None
        """The registers, as a memoryview, which is quicker to index than the array."""
        self.address = 0
        self.fits: dict[tuple[int, ...], bool] = {}

    def make_room(self, needs: tuple[int, int, int, int]) -> None:
        registers, arguments, arena_bytes, slots = map(max, self.needs, needs)
        if arena_bytes > len(self.arena):
            self.needs, self.fits, self.arena = (*self.needs[:2], 0, self.needs[3]), {}, aligned_bytes(0)
            self.arena = aligned_bytes(arena_bytes, 4096)
        words = np.zeros(registers + arguments, np.int64)
        words[: Register.FIRST_FREE] = self.words[: Register.FIRST_FREE]
        self.slots = np.concatenate([self.slots, np.zeros(2 * slots - len(self.slots), np.int64)])
        self.words, self.frame, self.address = words, memoryview(words), words.ctypes.data  # type: ignore[arg-type]
        words[[Register.FRAME, Register.ARGUMENTS]] = self.address, self.address + 8 * registers
        words[[Register.ARENA, Register.SLOTS]] = self.arena.ctypes.data, self.slots.ctypes.data
        self.needs = registers, arguments, arena_bytes, slots
        if len(self.fits) > 4096:
            self.fits.clear()
        self.fits[needs] = True

    def arguments(self, count: int) -> list[int]:
        """Those of the instruction that stopped the program."""
        return self.frame[self.needs[0] : self.needs[0] + count].tolist()

    def reset_heap(self) -> None:
        """Forget the last call's sequences, keeping some of their memory for the next."""
        link, kept = self.address + 8 * Register.FIRST_BLOCK, 0
        while block := _word(link).value:
            kept += _word(block + 8 * sequences.Block.CAPACITY).value
            if kept > _KEPT_HEAP_BYTES:
                _word(link).value = _word(block + 8 * sequences.Block.NEXT).value
                _libc.free(block)
            else:
                link = block + 8 * sequences.Block.NEXT
        self.frame[Register.BLOCK] = 0


_word = ctypes.c_int64.from_address
idle_workspaces: list[Workspace] = []


def _forget_workers() -> None:
    threads.cache_clear()
    pool_address.cache_clear()
    for workspace in idle_workspaces:
        workspace.words[Register.POOL] = 0


os.register_at_fork(after_in_child=_forget_workers)
