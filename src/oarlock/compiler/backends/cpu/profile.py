"""Measures each kernel of the native programs that run while a profile is active."""

from __future__ import annotations

import contextlib
import itertools
import threading
import time
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple, cast

import numpy as np

from oarlock.compiler.backends.cpu.codegen.abi import Register
from oarlock.compiler.schedule import steps as S
from oarlock.compiler.schedule.memory import Argument, Buffer
from oarlock.compiler.schedule.printer import summary
from oarlock.ir import Dim, Location, sizes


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
        _described[step] = summary(step), (_operations(step), _bytes_moved(step))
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


def _operations(step: S.Step) -> Dim:
    if isinstance(step, S.Contraction):
        axes = (*step.batch, *step.rows, step.column, *step.depth)
        return _operations(step.epilogue) + 2 * step.packing * sizes.product(axis.size for axis in axes)
    if isinstance(step, S.Tiled):
        return step.count * sum(map(_operations, step.body.steps))
    if not isinstance(step, S.Map):
        return 0
    return step.count * (sum(bool(node.inputs) for node in step.nodes()) + sum(bool(s.combine) for s in step.stores))


def _bytes_moved(step: S.Step) -> Dim:
    """At the least."""
    if isinstance(step, S.Call) and step.routine == "copy_bytes":
        return cast(Dim, 2 * step.arguments[-1])
    return sum(sizes.minimum(count, buffer.size) * buffer.dtype.itemsize for buffer, count in _touched(step))


def _touched(step: S.Step) -> Iterator[tuple[Buffer, Dim]]:
    """Each access's buffer, and how many elements it names."""
    if isinstance(step, S.Contraction):
        yield from _touched(step.epilogue)
        yield from ((view.buffer, view.numel) for view in (step.left, step.right))
    elif isinstance(step, S.Map):
        for access in [*step.loads(), *(store.access for store in step.stores)]:
            yield access.buffer, sizes.product(size for size, stride in access.pattern if stride != 0 or access.lookup)
    elif isinstance(step, S.Tiled):
        in_a_tile: list[Dim] = [0] * len(step.operands)
        for buffer, count in itertools.chain.from_iterable(map(_touched, step.body.steps)):
            if isinstance(buffer.place, Argument):
                in_a_tile[buffer.place.number] += count
        for operand, count in zip(step.operands, in_a_tile):
            yield operand.buffer, step.count * count if operand.stride else count
