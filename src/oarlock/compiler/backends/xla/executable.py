"""Runs a block on an XLA device: as one computation where it can be, else as several that the host drives."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from oarlock.compiler.backends.reference import run_reference
from oarlock.compiler.backends.xla.direct import DirectCall
from oarlock.compiler.backends.xla.discovery import check_not_forked, jax_device
from oarlock.compiler.backends.xla.input_checks import InputChecks
from oarlock.compiler.backends.xla.operands import Operands, has_repeats
from oarlock.compiler.backends.xla.segment import Computation, upload
from oarlock.compiler.backends.xla.tracing import Implemented, is_traceable
from oarlock.compiler.passes.decompose import decomposition_to
from oarlock.core.devices import DeviceArray
from oarlock.ir import Block, Kind, Operation, TensorType, Value
from oarlock.ir.types import bindings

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


class XlaExecutable:
    def __init__(self, block: Block, donations: Mapping[int, int], device: str) -> None:
        self.device, self.place = device, jax.sharding.SingleDeviceSharding(jax_device(device))
        self.program = _Program(block, donations, self.place)
        last = self.program.steps[-1] if self.program.steps else None
        donated = set(last.donated) if isinstance(last, Computation) else set()
        self.donated = [position for position, value in enumerate(block.arguments) if value in donated]
        is_one_call = isinstance(last, Computation) and len(self.program.steps) == 1
        returned = set(block.results if is_one_call else block.arguments)
        self._returnable = [position for position, value in enumerate(block.arguments) if value in returned]
        """The arguments whose own buffers may be among the results."""
        self._operands = Operands(device, self.place, self.donated, is_one_call=is_one_call)
        self._direct: DirectCall | None = None
        if isinstance(last, Computation) and is_one_call and not self.program.is_symbolic:
            is_all_made = set(block.results) <= set(last.block.results)
            self._direct = DirectCall(block, last, self._operands) if is_all_made else None
        self._input_checks = InputChecks(block, donated)

    def __call__(self, values: Sequence[Any]) -> list[Any]:
        check_not_forked()
        passed = self._input_checks.make(values)
        if self._direct is not None and (results := self._direct.run(values, passed)) is not None:
            return results
        with jax.enable_x64(True):
            return self._run_program(values, self._operands.buffers(values, range(len(values))), passed)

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

    def _claim(self, values: Sequence[Any], buffers: list[Any]) -> list[int]:
        """Copy the buffers that are to be donated but cannot be. Returns the positions of the others."""
        may_repeat = has_repeats(buffers)
        owners = []
        for position in self.donated:
            buffer = buffers[position]
            is_repeated = may_repeat and sum(other is buffer for other in buffers) > 1
            if type(buffer) is np.ndarray or values[position].is_shared or is_repeated:
                buffers[position] = upload(buffer, self.place)
            else:
                owners.append(position)
        return owners
