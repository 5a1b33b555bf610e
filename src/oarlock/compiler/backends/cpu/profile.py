"""Measures each kernel of the native programs that run while a profile is active."""

from __future__ import annotations

import contextlib
import threading
import time
import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from oarlock.compiler.backends.cpu.codegen.abi import Register
from oarlock.ir import Dim, Location, sizes

if TYPE_CHECKING:
    from oarlock.compiler.backends.cpu.program import Program
    from oarlock.compiler.backends.cpu.workspace import Workspace
    from oarlock.compiler.schedule.steps import Step


class KernelTime(NamedTuple):
    name: str
    location: Location | None
    runs: int
    """More than one inside a loop."""
    nanoseconds: int
    flops: int
    nbytes: int
    step: Step


class CallTime(NamedTuple):
    title: str
    thread: int
    start: int
    nanoseconds: int
    kernels: list[KernelTime]


active: list[list[CallTime]] = []
"""The lists to which each native call is appended."""


_described: weakref.WeakKeyDictionary[Step, tuple[str, tuple[Dim, Dim]]] = weakref.WeakKeyDictionary()


@contextlib.contextmanager
def collecting(calls: Any) -> Iterator[None]:
    active.append(calls)
    try:
        yield
    finally:
        active[:] = [other for other in active if other is not calls]


def _describe(step: Step) -> tuple[str, tuple[Dim, Dim]]:
    from oarlock.compiler.schedule import printer, work  # a process that finds its programs on disk has no steps

    if step not in _described:
        _described[step] = printer.summary(step), (work.operations(step), work.bytes_moved(step))
    return _described[step]


@contextlib.contextmanager
def timing(program: Program, workspace: Workspace) -> Iterator[None]:
    times = np.zeros(len(program.words), np.int64)
    workspace.frame[Register.TIMES] = times.ctypes.data
    start = time.perf_counter_ns()
    try:
        yield
    finally:
        workspace.frame[Register.TIMES] = 0
    length = time.perf_counter_ns() - start
    known = {name: workspace.frame[register] for name, register in program.symbols.items()}
    kernels = []
    for at, step in program.steps.items():
        if runs := int(times[at + 1]):
            name, work = _describe(step)
            flops, nbytes = sizes.substitute(work, known)
            kernels.append(KernelTime(name, step.location, runs, int(times[at]), runs * flops, runs * nbytes, step))
    for calls in active:
        calls.append(CallTime(program.title, threading.get_ident(), start, length, kernels))
