"""Runs a block on an XLA device: as one computation where it can be, else as several that the host drives."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import jax
import numpy as np

from oarlock.compiler.backends.reference import run_reference
from oarlock.compiler.backends.xla.discovery import check_not_forked, jax_device
from oarlock.compiler.backends.xla.input_checks import MOST_KEPT_ON_HOST, InputChecks
from oarlock.compiler.backends.xla.segment import Computation, upload
from oarlock.compiler.backends.xla.tracing import Implemented, is_traceable
from oarlock.compiler.passes.decompose import decomposition_to
from oarlock.core.devices import DeviceArray, device_of, on_host
from oarlock.core.tensor import Array
from oarlock.ir import Block, Kind, Operation, TensorType, Value, dtypes
from oarlock.ir.types import bindings

Item = TypeVar("Item")

_is_shared = operator.attrgetter("is_shared")
decompose = decomposition_to(Implemented(), takes_halves=[Kind.CONTRACTION])
"""Leaves convolutions whole, and products in their own precision, for XLA's kernels."""


class _Program:
    """A block as segments, between which the host runs whatever XLA cannot."""

    def __init__(self, block: Block, donations: Mapping[int, int], place: jax.sharding.Sharding) -> None:
        self.block, self.place = block, place
        self.steps: list[Computation | Operation] = []
        self.regions: dict[Block, _Program] = {}
        traces = functools.partial(is_traceable, with_stacks=_is_one_computation(block))
        runs = [(traceable, list(ops)) for traceable, ops in itertools.groupby(block.ops, traces)]
        # The results of a region that the host drives may be the arguments' very buffers.
        drives_regions = any(op.regions for traceable, ops in runs if not traceable for op in ops)
        wanted = set(block.results)
        for traceable, ops in reversed(runs):
            if traceable:
                donors = {} if self.steps or drives_regions else _donations(block, donations)
                self.steps.append(Computation(ops, wanted, donors, place))
            else:
                self.steps += reversed(ops)
                self.regions |= {region: _Program(region, {}, place) for op in ops for region in op.regions}
            wanted.update(value for op in ops for value in op.operands)
        self.steps.reverse()
        self.is_symbolic = bool(block.symbols())

    def run(
        self, data: dict[Value, Any], outer_sizes: Mapping[str, int], passed: frozenset[Operation] = frozenset()
    ) -> list[Any]:
        """`data` holds the arguments, and afterwards what replaces the donated ones, also after a failure.

        `passed` has the checks that need not be made again.
        """
        sizes = dict(outer_sizes)
        if self.is_symbolic:
            _bind_sizes(self.block.arguments, data, sizes)
        for step in self.steps:
            if isinstance(step, Computation):
                step.run(data, sizes, passed)
            else:
                data.update(zip(step.results, self._drive(step, [data[value] for value in step.operands], sizes)))
                _bind_sizes(step.results, data, sizes)
        return list(map(data.__getitem__, self.block.results))

    def _drive(self, op: Operation, operands: list[Any], sizes: Mapping[str, int]) -> list[Any]:
        def run_region(region: Block, arguments: Sequence[Any]) -> list[Any]:
            return self.regions[region].run(dict(zip(region.arguments, arguments, strict=True)), sizes)

        if op.regions:
            return op.definition.interpret(op, operands, run_region)
        if op.definition.kind is Kind.SEQUENCE:  # its items stay on the device
            return run_reference(op, operands, sizes, as_array=lambda item: item)
        with np.errstate(all="ignore"):
            return run_reference(op, [np.array(operand) for operand in operands], sizes)


def _bind_sizes(values: Sequence[Value], data: Mapping[Value, Any], sizes: dict[str, int]) -> None:
    for value in values:
        for name, size in bindings(value.type, data[value]):
            sizes.setdefault(name, size)  # type: ignore[arg-type]


def _is_one_computation(block: Block) -> bool:
    """Only then can its sequences be stacks, as the host holds them in another form."""
    is_closed = all(isinstance(value.type, TensorType) for value in (*block.arguments, *block.results))
    return is_closed and all(is_traceable(op, with_stacks=True) for op in block.ops)


def _donations(block: Block, donations: Mapping[int, int]) -> dict[Value, Value]:
    pairs = [(block.results[result], block.arguments[argument]) for result, argument in donations.items()]
    returned = set(block.results)
    return {new: old for new, old in pairs if old not in returned}


class _DirectCall:
    """Runs a block that is one computation of known sizes, with all that `_Program` looks up worked out beforehand."""

    def __init__(self, block: Block, computation: Computation, device: str) -> None:
        self.computation, self.device = computation, device
        given = {value: position for position, value in enumerate([*block.arguments, *computation.constants])}
        made = {value: position for position, value in enumerate(computation.block.results)}
        inputs, count = [given[value] for value in computation.block.arguments], len(computation.donated)
        self._constants = list(computation.constants.values())
        self._inputs, self._donated = _picker(inputs), _picker(inputs[:count])
        self._results = _picker([made[value] for value in block.results])
        self._new = [
            (number, (value.tensor_type.shape, value.type.dtype.numpy))
            for number, value in enumerate(computation.block.results[count:], count)
        ]

    def run(self, values: Sequence[Any], buffers: list[Any], passed: frozenset[Operation]) -> list[Any] | None:
        """None, before doing anything, if the host would have to wait for a check, or to copy what is donated."""
        call, tracer, needs = self.computation.specialized(passed, self.computation.capacity)
        arrays, has_host_arrays = [*self._donated(values)], np.ndarray in map(type, buffers)
        if tracer.checks or (has_host_arrays and np.ndarray in map(type, self._donated(buffers))):
            return None
        if arrays and (any(map(_is_shared, arrays)) or _has_repeats(buffers)):
            return None
        if needs is not None:
            needs.require()
        operands = self._inputs(buffers + self._constants)
        if has_host_arrays:
            with jax.enable_x64(True):  # which only matters to arrays from the host, and takes microseconds
                results, _ = call(*operands)
        else:
            results, _ = call(*operands)
        for owner, data in zip(arrays, results):
            owner.data, owner.host_copy, owner.is_placed = data, None, True
        for number, type_ in self._new:
            arrays.append(DeviceArray(results[number], self.device, known=type_))
        return [*self._results(arrays)]


def _has_repeats(buffers: Sequence[object]) -> bool:
    return len(set(map(id, buffers))) < len(buffers)


def _picker(positions: Sequence[int]) -> Callable[[Sequence[Item]], Sequence[Item]]:
    """Given one position, `itemgetter` would give no sequence."""
    if len(positions) > 1:
        return operator.itemgetter(*positions)
    return lambda items: [items[position] for position in positions]


class XlaExecutable:
    def __init__(self, block: Block, donations: Mapping[int, int], device: str) -> None:
        self.device, self.place = device, jax.sharding.SingleDeviceSharding(jax_device(device))
        self.program = _Program(block, donations, self.place)
        last = self.program.steps[-1] if self.program.steps else None
        donated = set(last.donated) if isinstance(last, Computation) else set()
        self.donated = [position for position, value in enumerate(block.arguments) if value in donated]
        self._is_one_call = isinstance(last, Computation) and len(self.program.steps) == 1
        returned = set(block.results if self._is_one_call else block.arguments)
        self._returnable = [position for position, value in enumerate(block.arguments) if value in returned]
        """The arguments whose own buffers may be among the results."""
        self._direct: _DirectCall | None = None
        if isinstance(last, Computation) and self._is_one_call and not self.program.is_symbolic:
            self._direct = _DirectCall(block, last, device) if set(block.results) <= set(last.block.results) else None
        self._input_checks = InputChecks(block, donated)
        self._scalars: dict[int, tuple[bytes, Any]] = {}

    def __call__(self, values: Sequence[Any]) -> list[Any]:
        check_not_forked()
        passed, buffers = self._input_checks.make(values), self._buffers(values)
        if self._direct is not None and (results := self._direct.run(values, buffers, passed)) is not None:
            return results
        with jax.enable_x64(True):
            return self._run_program(values, buffers, passed)

    def _run_program(self, values: Sequence[Any], buffers: list[Any], passed: frozenset[Operation]) -> list[Any]:
        arguments, device = self.program.block.arguments, self.device
        # A buffer has one DeviceArray, whose holders then say whether it may be overwritten.
        held: dict[int, DeviceArray] = {}
        owners = self._claim(values, buffers)
        data = dict(zip(arguments, buffers, strict=True))
        try:
            results = self.program.run(data, {}, passed)
        finally:  # as on the CPU, a donated array is updated in place, so that an error cannot take it away
            for position in owners:
                owner = values[position]
                owner.data, owner.host_copy, owner.is_placed = data[arguments[position]], None, True
                held[id(owner.data)] = owner
        for value in map(values.__getitem__, self._returnable):
            if type(value) is DeviceArray and value.device == device:
                held[id(value.data)] = value
        return [held[key] if (key := id(r)) in held else held.setdefault(key, DeviceArray(r, device)) for r in results]

    def _buffers(self, values: Sequence[Any]) -> list[Any]:
        device, on_the_host = self.device, np.ndarray
        return [
            data
            if type(value) is DeviceArray and value.device == device and type(data := value.data) is not on_the_host
            else self._from_host(position, value)
            for position, value in enumerate(values)
        ]

    def _from_host(self, position: int, value: Any) -> Any:
        """What XLA takes for a value that it does not have yet.

        A small batch travels with the call, which is quicker than an upload. What is used again is uploaded once.
        """
        data = on_host(value)
        if not data.shape:
            return data if position in self.donated else self._scalar(position, data)
        if device_of(value) != self.device:
            return data
        is_small, is_read_once = data.size <= MOST_KEPT_ON_HOST, self._is_one_call and position not in self.donated
        if is_small and is_read_once and value.host_copy is None:
            value.host_copy = data.copy()  # XLA reads it later, and the array may be one that NumPy code shares
            return value.host_copy
        value.data = upload(data, self.place)
        is_checkable = is_small and not dtypes.BY_NUMPY[data.dtype].is_inexact
        value.host_copy = data.copy() if is_checkable else None
        return value.data

    def _scalar(self, position: int, scalar: Array) -> Any:
        """A scalar travels with the call, until it is seen to repeat, as a learning rate does."""
        (last, buffer), contents = self._scalars.get(position, (None, None)), scalar.tobytes()
        if contents == last and buffer is not None:
            return buffer
        buffer = upload(scalar, self.place) if contents == last else None
        self._scalars[position] = contents, buffer
        return scalar if buffer is None else buffer

    def _claim(self, values: Sequence[Any], buffers: list[Any]) -> list[int]:
        """Copy the buffers that are to be donated but cannot be. Returns the positions of the others."""
        has_repeats = _has_repeats(buffers)
        owners = []
        for position in self.donated:
            buffer = buffers[position]
            is_repeated = has_repeats and sum(other is buffer for other in buffers) > 1
            if type(buffer) is np.ndarray or values[position].is_shared or is_repeated:
                buffers[position] = upload(buffer, self.place)
            else:
                owners.append(position)
        return owners
