"""Measures each kernel of the native programs that run while a profile is active."""

from __future__ import annotations

import contextlib
import threading
import time
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from oarlock.compiler.backends.cpu.codegen.abi import Register
from oarlock.compiler.schedule import steps as S
from oarlock.compiler.schedule.printer import summary
from oarlock.ir import Location, sizes


class KernelTime(NamedTuple):
    name: str
    location: Location | None
    runs: int
    """More than one inside a loop."""
    nanoseconds: int
    flops: int
    nbytes: int
    step: S.Step


class CallTime(NamedTuple):
    title: str
    thread: int
    start: int
    nanoseconds: int
    kernels: list[KernelTime]


active: list[list[CallTime]] = []
"""The lists to which each native call is appended."""


_described: weakref.WeakKeyDictionary[S.Step, tuple[str, tuple[Any, Any]]] = weakref.WeakKeyDictionary()


@contextlib.contextmanager
def collecting(calls: Any) -> Iterator[None]:
    active.append(calls)
    try:
        yield
    finally:
        active[:] = [other for other in active if other is not calls]


def _describe(step: S.Step) -> tuple[str, tuple[Any, Any]]:
    if step not in _described:
        _described[step] = summary(step), _work(step)
    return _described[step]


@contextlib.contextmanager
def timing(program: Any, workspace: Any) -> Iterator[None]:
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


def _work(step: S.Step) -> tuple[Any, Any]:
    """Arithmetic operations, and the bytes that must move at the least."""
    if isinstance(step, S.Contraction):
        flops, nbytes = _work(step.epilogue)
        axes = (*step.batch, *step.rows, step.column, *step.depth)
        for view in (step.left, step.right):
            nbytes += sizes.minimum(view.numel, view.buffer.size) * view.buffer.dtype.itemsize
        return flops + 2 * step.packing * sizes.product(axis.size for axis in axes), nbytes
    if isinstance(step, S.Tiled):
        nbytes = sum(buffer.nbytes for buffer in {*step.reads(), *step.writes()})
        return step.count * sum(_work(inner)[0] for inner in step.body.steps), nbytes
    if isinstance(step, S.Call) and step.routine == "copy_bytes":
        return 0, 2 * step.arguments[-1]
    if not isinstance(step, S.Map):
        return 0, 0
    accesses = [*step.loads(), *(store.access for store in step.stores)]
    touched = [sizes.product(size for size, stride in a.pattern if stride != 0 or a.lookup) for a in accesses]
    nbytes = sum(sizes.minimum(count, a.buffer.size) * a.buffer.dtype.itemsize for count, a in zip(touched, accesses))
    return step.count * (
        sum(bool(node.inputs) for node in step.nodes()) + sum(bool(s.combine) for s in step.stores)
    ), nbytes
