"""Turns a planned schedule into a program."""

from __future__ import annotations

import copy
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from oarlock.compiler.backends.cpu import linker
from oarlock.compiler.backends.cpu.codegen import contraction_kernel, map_kernel
from oarlock.compiler.backends.cpu.codegen.abi import TILE_FRAME_BYTES, Register, Status
from oarlock.compiler.backends.cpu.codegen.fourier_kernel import FourierKernel
from oarlock.compiler.backends.cpu.codegen.kernel import Pointer
from oarlock.compiler.backends.cpu.codegen.selection_kernel import SelectionKernel
from oarlock.compiler.backends.cpu.codegen.sorting_kernel import SortingKernel
from oarlock.compiler.backends.cpu.codegen.subroutine import EntryPoint, Subroutine
from oarlock.compiler.backends.cpu.codegen.target import host_target
from oarlock.compiler.backends.cpu.program import HostStop, Program
from oarlock.compiler.backends.cpu.workspace import Needs
from oarlock.compiler.schedule import steps as S
from oarlock.compiler.schedule.memory import Arena, Argument, BufferView, ConstantMemory, GrowingMemory
from oarlock.compiler.schedule.tile_rows import goes_tile_by_tile
from oarlock.ir import Dim, Operation, Size, sizes


class Operand(NamedTuple):
    register: int
    constant: int = 0
    linked: ConstantMemory | Subroutine | None = None
    """If given, linking adds its address to the constant."""


def assemble(schedule: S.Schedule, threads: int) -> Program:
    return _Assembler(threads).program(schedule)


class _Assembler:
    def __init__(self, threads: int) -> None:
        self.error_sites: list[Operation] = []
        self.host_stops: list[HostStop] = []
        self.steps: dict[int, S.Step] = {}
        self.symbols: dict[str, int] = {}
        self.is_parallel = False
        self._words: list[int] = []
        self._relocations: dict[Any, list[int]] = {}
        self._registers, self._most_arguments = int(Register.FIRST_FREE), 0
        self._bases: dict[Any, int] = {}
        self._computed: dict[Dim, Operand] = {}
        self._open_loops, self._threads = 0, threads

    def program(self, schedule: S.Schedule) -> Program:
        self._bind(schedule)
        self._body(schedule.body)
        in_workspace = [v for v in schedule.results if not isinstance(v.buffer.place, Argument | ConstantMemory)]
        self._emit("stop", Status.FINISHED, 0, *in_workspace)
        relocations: dict[str | linker.Kernel | ConstantMemory, list[int]] = {}
        for target, positions in self._relocations.items():
            named = target if isinstance(target, str | ConstantMemory) else linker.kernel_of(target)
            relocations.setdefault(named, []).extend(positions)
        return Program(
            words=np.array(self._words, np.int64),
            relocations=relocations,
            inputs=schedule.inputs,
            results=schedule.results,
            allocated=schedule.allocated,
            needs=Needs(self._registers, self._most_arguments + 8, schedule.arena_bytes, schedule.slot_count),
            is_parallel=self.is_parallel,
            symbols=self.symbols,
            error_sites=self.error_sites,
            host_stops=self.host_stops,
            steps=self.steps,
        )

    # Operands

    def _new_register(self) -> int:
        self._registers += 1
        return self._registers - 1

    def _register_for(self, table: dict[Any, int], key: Any) -> int:
        if key not in table:
            table[key] = self._new_register()
        return table[key]

    def _base(self, place: Any) -> int:
        return self._register_for(self._bases, (type(place), *place))

    def _writable(self, register: int) -> Operand:
        return Operand(Register.FRAME, 8 * register)

    def _arithmetic(self, name: str, a: Any, b: Any) -> Operand:
        a, b = self._operand(a), self._operand(b)
        if name == "add" and Register.ZERO in (a.register, b.register):
            return Operand(a.register + b.register, a.constant + b.constant, a.linked or b.linked)
        result = self._new_register()
        self._emit(f"size_{name}", self._writable(result), a, b)
        return Operand(result)

    def _operand(self, item: Any) -> Operand:
        if isinstance(item, Operand):
            return item
        if isinstance(item, int):
            return Operand(Register.ZERO, int(item))
        if isinstance(item, Size):
            if item not in self._computed:
                functions = {
                    name: functools.partial(self._arithmetic, name) for name in ("add", "multiply", *sizes.FUNCTIONS)
                }
                self._computed[item] = sizes.fold(item, lambda name: Operand(self.symbols[name]), functions)
            return self._computed[item]
        if isinstance(item, S.Output):
            return self._symbol_to_set(item.target) if isinstance(item.target, str) else self._operand(item.target)
        if isinstance(item, EntryPoint):
            return Operand(Register.ZERO, 0, item.subroutine)
        if isinstance(item, Operation):
            self.error_sites.append(item)
            return Operand(Register.ZERO, len(self.error_sites) - 1)
        assert isinstance(item, Pointer | BufferView)
        return self._arithmetic("add", self._start_of(item.buffer.place), item.offset * item.buffer.dtype.itemsize)

    def _start_of(self, place: Any) -> Operand:
        if place is None:  # a buffer without elements, which nothing writes
            return Operand(Register.ARENA)
        if isinstance(place, ConstantMemory):
            return Operand(Register.ZERO, 0, place)
        return Operand(Register.ARENA, place.offset) if isinstance(place, Arena) else Operand(self._base(place))

    def _symbol_to_set(self, name: str) -> Operand:
        self._forget([name])
        return self._writable(self._register_for(self.symbols, name))

    def _forget(self, names: Any) -> None:
        self._computed = {
            size: found for size, found in self._computed.items() if sizes.symbols_of(size).isdisjoint(names)
        }

    def _emit(self, routine: Any, *arguments: Any, chunks: Dim = 1, step: S.Step | None = None) -> int:
        """Append an instruction, and return the position of its first argument's constant."""
        operands = [self._operand(item) for item in (chunks, *arguments)]
        position = len(self._words)
        self._relocations.setdefault(routine, []).append(position)
        self._words += 0, len(arguments)
        for register, constant, linked in operands:
            self._words += register, constant
            if linked is not None:
                self._relocations.setdefault(linked, []).append(len(self._words) - 1)
        self._most_arguments = max(self._most_arguments, len(arguments))
        self.is_parallel |= chunks != 1
        if step is not None:
            self.steps[position] = step
        return position + 5

    # Steps

    def _bind(self, schedule: S.Schedule) -> None:
        for number, view in enumerate(schedule.inputs):
            for axis, size in enumerate(view.shape):
                if isinstance(size, Size) and size.is_symbol and size.text not in self.symbols:
                    self._emit("array_size", number, axis, S.Output(size.text))
        for number, view in enumerate(schedule.inputs):
            layout = [
                item
                for size, stride in zip(view.shape, view.strides)
                for item in (size, stride * view.buffer.dtype.itemsize)
            ]
            self._emit("bind_array", number, self._writable(self._base(view.buffer.place)), len(view.shape), *layout)
        for buffer in schedule.allocated:
            self._emit("bind_output", buffer.place.number, self._writable(self._base(buffer.place)))

    def _body(self, body: S.Body) -> None:
        outside = dict(self._computed)  # what the body computes is not there if it does not run
        for step in body.steps:
            self._step(step)
        self._set_sizes(body.sizes)
        self._computed = outside
        self._forget(body.sizes)

    def _set_sizes(self, values: Mapping[str, Dim]) -> None:
        staged = {name: self._new_register() for name in values}  # the new values may mention the old
        for name, size in values.items():
            self._emit("size_add", self._writable(staged[name]), size, 0)
        for name, register in staged.items():
            self._emit("size_add", S.Output(name), Operand(register), 0)

    def _step(self, step: S.Step) -> None:
        match step:
            case S.Map() | S.Contraction():
                self._kernel(step)
            case S.LineCall(method=method):
                kernel = line_kernel_for(method)
                self._emit(kernel, *step.arguments, chunks=step.chunks, step=step)
            case S.Tiled():
                self._tiled(step)
            case S.Call():
                self._emit(step.routine, *step.arguments, step=step)
            case S.Reserve():
                self._emit("reserve", step.slot, step.nbytes, self._writable(self._base(GrowingMemory(step.slot))))
            case S.SetSizes():
                self._set_sizes(step.sizes)
            case S.HostCall():
                self._host(step, HostStop(step.op, step.operands, step.defines))
                for name in step.defines:
                    self._symbol_to_set(name)
            case S.HostResults():
                self._host(step, HostStop(None, step.results))
            case S.Branch():
                to_second = self._emit("jump_unless", 0, step.condition)
                self._body(step.arms[0])
                to_end = self._emit("jump", 0)
                self._words[to_second] = len(self._words)
                self._body(step.arms[1])
                self._words[to_end] = len(self._words)
            case S.Loop():
                self._forget(step.body.sizes)
                top = len(self._words)
                to_end = self._emit("jump_unless", 0, step.condition)
                self._open_loops += 1
                self._body(step.body)
                self._open_loops -= 1
                self._emit("jump_back", top)
                self._words[to_end] = len(self._words)

    def _tiled(self, step: S.Tiled) -> None:
        """The body comes first and is jumped over. It has registers of its own, as `run_tiles` lays them out."""
        to_end, first = self._emit("jump", 0), len(self._words)
        inner = copy.copy(self)  # it appends to the same instructions
        chunks = 1 if goes_tile_by_tile(step, self._threads) else step.count
        inner._registers, inner._most_arguments = int(Register.FIRST_FREE), 0
        inner._threads = self._threads if chunks == 1 else 1
        inner._bases, inner._computed, inner.steps = {}, {}, {}
        inner.symbols = {S.TILE.text: inner._new_register()}
        for number in range(len(step.operands)):
            inner._base(Argument(number))
        inner._body(step.body)
        inner._emit("stop", Status.FINISHED, 0)
        assert 8 * (inner._registers + inner._most_arguments) <= TILE_FRAME_BYTES
        self._words[to_end] = len(self._words)
        places = [item for b, stride, _ in step.operands for item in (Pointer(b, 0), stride * b.dtype.itemsize)]
        arguments = first, inner._registers, len(step.operands), step.count // chunks, *places
        self._emit("run_tiles", *arguments, chunks=chunks, step=step)
        self.is_parallel = True

    def _kernel(self, step: S.Map | S.Contraction) -> None:
        is_exact = self._open_loops > 0  # such steps are often tiny, so that reading their sizes would show
        kernel: object
        if isinstance(step, S.Map):
            kernel, arguments, chunks = map_kernel.describe(step, host_target(), self._threads, is_exact=is_exact)
        else:
            kernel, arguments, chunks = contraction_kernel.describe(
                step, host_target(), self._threads, is_exact=is_exact
            )
        self._emit(kernel, *arguments, chunks=chunks, step=step)

    def _host(self, step: S.Step, stop: HostStop) -> None:
        self.host_stops.append(stop)
        self._emit("stop", Status.HOST, len(self.host_stops) - 1, *stop.views, step=step)


def line_kernel_for(method: S.Sorting | S.Fourier) -> SortingKernel | SelectionKernel | FourierKernel:
    if isinstance(method, S.Fourier):
        return FourierKernel(method)
    return SortingKernel(method) if method.stable else SelectionKernel(method)
