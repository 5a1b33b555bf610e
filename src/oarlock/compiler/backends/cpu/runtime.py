"""The runtime as Python sees it: its code and its threads."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable

import numpy as np

from oarlock.compiler.backends.cpu import linker, teams
from oarlock.compiler.backends.cpu.codegen import routines as basic
from oarlock.compiler.backends.cpu.codegen import sequences
from oarlock.compiler.backends.cpu.codegen.abi import SCRATCH_BYTES
from oarlock.compiler.backends.cpu.codegen.emitter import Module
from oarlock.compiler.backends.cpu.codegen.target import Target, host_target
from oarlock.compiler.backends.cpu.codegen.thread_pool import CACHE_LINE_WORDS, Pool, Worker, add_thread_pool
from oarlock.core.platform.cores import usable_cores
from oarlock.core.platform.memory import fresh_pages
from oarlock.core.platform.threads import prepare_for_sleep, start_thread


def runtime_text(target: Target) -> str:
    module = Module(target)
    add_thread_pool(module)
    basic.add_routines(module)
    return str(module)


def sequences_text(target: Target) -> str:
    module = Module(target)
    sequences.add_routines(module)
    return str(module)


@functools.cache
def _library(write: Callable[[Target], str], *names: str) -> dict[str, linker.Code]:
    with linker.lock:
        writers = {linker.key_of(write.__name__): lambda: write(host_target())}
        return linker.immortal(linker.link(linker.cached_objects(writers, "the runtime"), names))  # type: ignore[no-any-return]


def routine(name: str) -> linker.Code:
    """Those of sequences are half of the runtime, and are only compiled for a program that needs one."""
    if name in sequences.routine:
        return _library(sequences_text, *sequences.routine)[name]
    return _library(runtime_text, *basic.routine, "run_program", "worker")[name]


def is_loaded() -> bool:
    return _library.cache_info().currsize > 0


def program_runner() -> Callable[[int, int], int]:
    """Calls `run_program(program, frame)`, letting other Python threads run meanwhile."""
    return ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)(routine("run_program").address)


def threads() -> int:
    """For how many a program that is assembled now cuts its work."""
    return teams.current_share().most_threads


def pool_address() -> int:
    team = teams.current_share().team
    if not team.pool_address:
        with linker.lock:  # two threads may get here at once
            team.pool_address = team.pool_address or _started_pool(team.size)
    return team.pool_address


def _started_pool(size: int) -> int:
    pool = linker.immortal(fresh_pages(8 * (Pool.RUNS + size * CACHE_LINE_WORDS)).view(np.int64))
    address: int = pool.ctypes.data
    prepare_for_sleep(address + 8 * Pool.MUTEX, address + 8 * Pool.CONDITION)
    count = 1
    while count < size and _start_worker(address, count):  # the system may refuse some
        count += 1
    pool[Pool.THREADS], pool[Pool.IS_CROWDED] = count, count > usable_cores()
    return address


def _start_worker(pool: int, number: int) -> bool:
    try:
        scratch = linker.immortal(fresh_pages(SCRATCH_BYTES).view(np.int64))
    except MemoryError:
        return False
    scratch[Worker.POOL], scratch[Worker.NUMBER] = pool, number
    return start_thread(routine("worker").address, scratch.ctypes.data)
