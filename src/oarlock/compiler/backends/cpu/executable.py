"""Calls native programs from Python."""

from __future__ import annotations

import ctypes
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, cast

import numpy as np

from oarlock.compiler.backends.cpu import linker, profile, runtime
from oarlock.compiler.backends.cpu.arrays import new_array
from oarlock.compiler.backends.cpu.codegen.abi import Register, Status
from oarlock.compiler.backends.cpu.input_layouts import StridedInputs, arranged, laid_out_like, order_of, serves, suits
from oarlock.compiler.backends.cpu.program import HostStop, Program
from oarlock.compiler.backends.cpu.shrinking import shrinker
from oarlock.compiler.backends.cpu.workspace import Workspace, idle_workspaces
from oarlock.compiler.backends.reference import run_reference
from oarlock.compiler.cache import plain_data, store
from oarlock.compiler.schedule.memory import Argument, BufferView, ConstantMemory, Layout, Order, Strided
from oarlock.core import primitives as P
from oarlock.core.engine import Arrays
from oarlock.core.locks import Lock
from oarlock.core.primitives.sequences import MISSING_ELEMENT
from oarlock.ir import Operation, Shape, Size, TensorType, sizes
from oarlock.ir.location import located
from oarlock.ir.pass_manager import collector_paused
from oarlock.ir.types import bindings

if TYPE_CHECKING:
    from oarlock.compiler.schedule.steps import Schedule

Layouts: TypeAlias = tuple[Layout, ...]
_MOST_DENSE_VARIANTS, _MOST_STRIDED_VARIANTS = 4, 2
_MOST_REMEMBERED_SHAPES = 32
_TUPLE_ITEMS = tuple.__basicsize__
_NEXT, _ARRAYS, _POOL, _BLOCK = map(int, (Register.NEXT, Register.ARRAYS, Register.POOL, Register.BLOCK))
_FINISHED, _WRONG_ARRAY = int(Status.FINISHED), int(Status.WRONG_ARRAY)


class WrongLayout(Exception):
    """A program has refused an input, before doing anything else."""


class NativeExecutable:
    """A block as native code: one program for each arrangement in memory in which its inputs come."""

    def __init__(
        self,
        types: Sequence[TensorType],
        schedule: Callable[[Layouts], Schedule],
        title: str,
        key: str | None = None,
        strided: StridedInputs | None = None,
    ) -> None:
        """With a `key` that stands for all that decides the schedules, the programs are cached on disk."""
        self.types, self.schedule, self.title, self.key, self.strided = types, schedule, title, key, strided
        self.variants: dict[Layouts, Variant] = {}
        self.current: Variant | None = None
        self.lock = Lock()
        self._anticipated: dict[Layouts, Program] = {}

    def __call__(self, arrays: Sequence[Any]) -> list[Any]:
        variant = self.current
        if variant is not None:
            try:
                if not variant.usually_copied:
                    return variant.run(arrays)
                if not (self.strided and self.strided.earns_a_program(arrays, variant.usually_copied)):
                    return variant.run(variant.with_usual_copies(arrays))
            except WrongLayout:
                pass
        variant = self.current = self.variant_for(arrays)
        inputs = list(map(arranged, arrays, variant.layouts))
        copied = [number for number, array in enumerate(arrays) if inputs[number] is not array]
        variant.usually_copied = [n for n in copied if suits(arrays[n], variant.order_of_input(n))]
        try:
            return variant.run(inputs)
        except WrongLayout as refusal:
            number = refusal.args[0]
            raise ValueError(
                f"{self.title} takes a {self.types[number]}, not shape {list(arrays[number].shape)}"
            ) from None

    def variant_for(self, arrays: Sequence[Any]) -> Variant:
        for array, type_ in zip(arrays, self.types, strict=True):
            if array.dtype != type_.dtype.numpy or array.ndim != type_.ndim:
                raise TypeError(f"{self.title} takes a {type_}, not {array.dtype}{list(array.shape)}")
        with self.lock:
            orders = tuple(map(order_of, arrays))
            for wanted in (self.strided.layouts_for(arrays) if self.strided else orders, orders):
                alike = [layouts for layouts in self.variants if _are_all_dense(layouts) == _are_all_dense(wanted)]
                if found := [layouts for layouts in alike if all(map(serves, layouts, arrays, wanted))]:
                    return self.variants[found[0]]
                if len(alike) < (_MOST_DENSE_VARIANTS if _are_all_dense(wanted) else _MOST_STRIDED_VARIANTS):
                    with collector_paused():
                        self.variants[wanted] = self._new_variant(wanted)
                    return self.variants[wanted]
            return self.variants[alike[-1]]

    def anticipate(self, arrays: Arrays) -> Arrays | None:
        """Plan the first call, and have the other cores compile its kernels. See `engine.Anticipator`."""
        with self.lock, collector_paused():
            if self.variants:
                return None
            orders = tuple(map(order_of, arrays))
            program = self._program(orders)
            self._anticipated = {orders: program}
            linker.anticipate_kernels(program.kernels())
            return list(map(laid_out_like, program.results))

    def _program(self, layouts: Layouts) -> Program:
        key = self.key and store.key_of(self.key, layouts, linker.code_version(), runtime.threads())
        return plain_data.cached(key, lambda: _assembled(self.schedule(layouts)))

    def _new_variant(self, layouts: Layouts) -> Variant:
        program, self._anticipated = self._anticipated.get(layouts) or self._program(layouts), {}
        schedule, title, variant = self.schedule, self.title, Variant(program.linked(self.title), layouts)
        if not variant.program.steps:
            variant.for_profiler = functools.cache(
                lambda: Variant(_assembled(schedule(layouts)).linked(title), layouts)
            )
        return variant


def _assembled(schedule: Schedule) -> Program:
    from oarlock.compiler.backends.cpu.assembler import assemble  # a program that is on disk needs no code generator

    return assemble(schedule, runtime.threads())


def _are_all_dense(layouts: Layouts) -> bool:
    return Strided not in map(type, layouts)


def _stored_shape(view: BufferView) -> tuple[Any, ...]:
    return tuple([view.shape[axis] for axis in view.order()])


def _at_address(address: int, view: BufferView, known: dict[str, int]) -> Any:
    """The array that a dense view is, in memory that the program owns."""
    shape, dtype = sizes.substitute(_stored_shape(view), known), view.buffer.dtype.numpy
    memory: Any = (ctypes.c_char * (sizes.product(shape) * dtype.itemsize)).from_address(address)  # type: ignore[operator]
    return np.ndarray(shape, dtype, memory).transpose(P.inverse_permutation(view.order()))


class _Outputs(NamedTuple):
    """How a call with inputs of given shapes allocates its results, and hands them out."""

    allocations: list[tuple[tuple[int, ...], np.dtype[np.generic]]]
    views: list[tuple[int, tuple[int, ...], tuple[int, ...]] | int] | None
    """For each result, an array's number, with its shape in memory and a permutation unless it is the array itself.

    None if some result is not one of the call's arrays.
    """


class Variant:
    def __init__(self, program: Program, layouts: Layouts) -> None:
        self.program, self.layouts, self.inputs, self.results = program, layouts, program.inputs, program.results
        self.arena_bytes = program.needs.arena_bytes
        self.call = runtime.program_runner()
        self.usually_copied: list[int] = []
        """The inputs that came as strided views in an earlier call, and so are likely to again."""
        self.for_profiler: Callable[[], Variant] | None = None
        """Plans the program again, if it came without its steps."""
        self._result_layouts = [(view.order(), _stored_shape(view)) for view in program.results]
        shapes = {view.buffer: shape for view, (_, shape) in zip(program.results[::-1], self._result_layouts[::-1])}
        self._allocations = [(shapes[buffer], buffer.dtype.numpy) for buffer in program.allocated]
        self._sized_inputs = [number for number, view in enumerate(self.inputs) if sizes.symbols_of(view.shape)]
        self._outputs_by_shapes: dict[tuple[tuple[int, ...], ...], _Outputs] = {}

    def order_of_input(self, number: int) -> Order:
        """Of one that is dense."""
        return cast(Order, self.layouts[number])

    def with_usual_copies(self, arrays: Sequence[Any]) -> list[Any]:
        arrays = list(arrays)
        for number in self.usually_copied:
            array, order = arrays[number], self.order_of_input(number)
            if array.ndim == len(order) and suits(array, order):
                arrays[number] = arranged(array, order)
        return arrays

    def _outputs(self, shapes: Sequence[tuple[int, ...]]) -> _Outputs:
        """`shapes` are those of the inputs that have symbolic sizes."""
        known: dict[str, int] = {}
        for number, shape in zip(self._sized_inputs, shapes):
            for declared, size in zip(self.inputs[number].shape, shape):
                if isinstance(declared, Size) and declared.is_symbol:
                    known.setdefault(declared.text, size)

        @functools.cache
        def concrete(shape: Shape) -> tuple[int, ...]:
            """A size is only negative if the program is about to refuse these inputs."""
            return tuple([max(size, 0) for size in sizes.substitute(shape, known)])

        allocations = [(concrete(shape), dtype) for shape, dtype in self._allocations]
        views: list[tuple[int, tuple[int, ...], tuple[int, ...]] | int] = []
        for result, (order, stored_shape) in zip(self.results, self._result_layouts):
            place = result.buffer.place
            if not isinstance(place, Argument) or not sizes.symbols_of(result.shape) <= known.keys():
                return _Outputs(allocations, None)
            if place.number < len(self.inputs):
                if result != self.inputs[place.number]:
                    return _Outputs(allocations, None)
                views.append(place.number)
                continue
            shape = concrete(stored_shape)
            is_whole = shape == allocations[place.number - len(self.inputs)][0] and list(order) == sorted(order)
            views.append(place.number if is_whole else (place.number, shape, P.inverse_permutation(order)))
        return _Outputs(allocations, views)

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        if profile.active and self.for_profiler is not None:
            return self.for_profiler().run(inputs)
        program, remembered = self.program, self._outputs_by_shapes
        shapes = tuple([inputs[number].shape for number in self._sized_inputs]) if self._sized_inputs else ()
        if (outputs := remembered.get(shapes)) is None:
            if len(remembered) >= _MOST_REMEMBERED_SHAPES:
                remembered.clear()
            outputs = remembered[shapes] = self._outputs(shapes)
        allocations, views = outputs
        arrays = (*inputs, *itertools.starmap(new_array, allocations))
        try:
            workspace = idle_workspaces.pop()
        except IndexError:
            workspace = Workspace()
        try:
            if program.needs not in workspace.fits:
                workspace.make_room(program.needs)
            if self.arena_bytes > workspace.arena_used:
                workspace.arena_used = self.arena_bytes
            frame = workspace.frame
            frame[_NEXT], frame[_ARRAYS] = 0, id(arrays) + _TUPLE_ITEMS
            if program.is_parallel:
                frame[_POOL] = runtime.pool_address()
            if profile.active:
                with profile.timing(program, workspace):
                    self._finish(self.call(program.address, workspace.address), workspace)
            elif (status := self.call(program.address, workspace.address)) != _FINISHED:
                self._finish(status, workspace)
            if views is None:
                return self._results(arrays, workspace)
            return [arrays[v] if isinstance(v, int) else arrays[v[0]].reshape(v[1]).transpose(v[2]) for v in views]
        finally:
            if workspace.frame[_BLOCK]:
                workspace.reset_heap()
            idle_workspaces.append(workspace)
            shrinker.countdown -= 1
            if shrinker.countdown <= 0:
                shrinker.review()

    def _known_sizes(self, workspace: Workspace) -> dict[str, int]:
        return {name: workspace.frame[register] for name, register in self.program.symbols.items()}

    def _results(self, arrays: Sequence[Any], workspace: Workspace) -> list[Any]:
        known = self._known_sizes(workspace)
        addresses = iter(workspace.arguments(2 + len(self.results))[2:])
        found = []
        for result in self.results:
            place = result.buffer.place
            if isinstance(place, ConstantMemory):
                whole = place.array.view()
                whole.flags.writeable = False
            elif isinstance(place, Argument):
                whole = arrays[place.number]
                whole = whole.transpose(self.order_of_input(place.number)) if place.number < len(self.inputs) else whole
            else:
                found.append(_at_address(next(addresses), result, known).copy(order="K"))
                continue
            shape = sizes.substitute(_stored_shape(result), known) if known else _stored_shape(result)
            found.append(whole.reshape(shape).transpose(P.inverse_permutation(result.order())))
        return found

    def _finish(self, status: int, workspace: Workspace) -> None:
        """Serve a program that has stopped for Python, until it finishes or fails."""
        frame = workspace.frame
        pending: list[Any] = []
        while status != _FINISHED:
            error_site = frame[Register.ERROR_SITE]
            if status == _WRONG_ARRAY:
                raise WrongLayout(error_site)
            if status == Status.OUT_OF_MEMORY:
                raise MemoryError(f"cannot allocate a tensor of {frame[Register.VALUE]:,} bytes")
            if status == Status.FAILED:
                raise _failure(self.program.error_sites[error_site], frame, self._known_sizes(workspace))
            if status == Status.HOST:
                pending = self._serve(self.program.host_stops[error_site], pending, workspace)
            status = self.call(self.program.address, workspace.address)

    def _serve(self, stop: HostStop, pending: list[Any], workspace: Workspace) -> list[Any]:
        known = self._known_sizes(workspace)
        addresses = workspace.arguments(2 + len(stop.views))[2:]
        arrays = [_at_address(address, view, known) for address, view in zip(addresses, stop.views)]
        if stop.op is None:
            for target, result in zip(arrays, pending, strict=True):
                target[...] = result
            return []
        with np.errstate(all="ignore"):
            results = [_apart_from(arrays, result) for result in run_reference(stop.op, arrays, known)]
        for value, result in zip(stop.op.results, results):
            for name, size in bindings(value.type, result):
                if name in stop.defines:
                    workspace.frame[self.program.symbols[name]] = cast(int, size)
        return results


def _apart_from(operands: Sequence[Any], result: Any) -> Any:
    """A result may be a view of an operand, whose memory is about to be reused."""
    array = np.asarray(result)
    return array.copy() if any(np.may_share_memory(array, operand) for operand in operands) else array


def _failure(op: Operation, frame: Any, known: dict[str, int]) -> Exception:
    if op.definition is P.sequence_read:
        return P.requirement_error(
            "IndexError", located(MISSING_ELEMENT, op.location), frame[Register.VALUE], frame[Register.LIMIT]
        )
    size = sizes.substitute(op.attrs.get("size", 0), known)
    return P.requirement_error(
        op.attrs["error"], located(op.attrs["problem"], op.location), frame[Register.VALUE], size
    )
