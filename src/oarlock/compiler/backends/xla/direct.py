"""Runs a block that is one computation of known sizes, with all that can be worked out beforehand."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar, cast

import jax
import numpy as np

from oarlock.compiler.backends.xla.operands import Buffer, Operands, has_repeats
from oarlock.compiler.backends.xla.packs import Pack, Packing, Part
from oarlock.compiler.backends.xla.segment import Computation
from oarlock.core.devices import AnyArray, DeviceArray
from oarlock.ir import Block, Operation, TensorType
from oarlock.ir.sizes import estimate

Item = TypeVar("Item")

_CALLS_BEFORE_PACKING = 16
"""It takes another compilation. The wait doubles each time that a pack is taken apart as soon."""
_FEWEST_PACKED = 4
_ELEMENTS_PER_BUFFER = 1 << 13
"""A step that computes more than this for each array that it updates gains little from a pack, which it must copy."""
_data_of, _is_shared = operator.attrgetter("data"), operator.attrgetter("is_shared")


def _picker(positions: Sequence[int]) -> Callable[[Sequence[Item]], Sequence[Item]]:
    """Given one position, `itemgetter` would give no sequence."""
    if len(positions) > 1:
        return operator.itemgetter(*positions)
    return lambda items: [items[position] for position in positions]


def _is_worth_packing(computation: Computation) -> bool:
    types = [value.type for op in computation.block.walk() for value in op.results]
    work = sum(estimate(type_.numel) for type_ in types if isinstance(type_, TensorType))
    return len(computation.donated) >= _FEWEST_PACKED and work <= _ELEMENTS_PER_BUFFER * len(computation.donated)


class _Packed(NamedTuple):
    pack: Pack
    parts: list[Part]
    passed: frozenset[Operation]
    call: jax.stages.Compiled


class DirectCall:
    """A small step that is called again and again keeps what it updates in a pack, until something else needs that."""

    def __init__(self, block: Block, computation: Computation, operands: Operands) -> None:
        self.computation, self.operands = computation, operands
        given = {value: position for position, value in enumerate(block.arguments)}
        made = {value: position for position, value in enumerate(computation.block.results)}
        self._inputs = [given[value] for value in computation.block.arguments if value in given]
        self._constants, count = list(computation.constants.values()), len(computation.donated)
        self._owners, self._only_read = _picker(self._inputs[:count]), self._inputs[count:]
        self._results = _picker([made[value] for value in block.results])
        new = [value.tensor_type for value in computation.block.results[count:]]
        self._new = [
            (number, (tuple(map(estimate, type_.shape)), type_.dtype.numpy))
            for number, type_ in enumerate(new, -len(new))
        ]
        donated = [value.tensor_type for value in computation.donated]
        self._packing = Packing(donated) if _is_worth_packing(computation) else None
        self._packed: _Packed | None = None
        self._streak, self._wait = 0, _CALLS_BEFORE_PACKING
        """The calls since it last packed or stopped to, and how many it takes to pack."""

    def run(self, values: Sequence[AnyArray], passed: frozenset[Operation]) -> list[DeviceArray] | None:
        """None, with nothing changed, if the host would have to wait for a check, or to copy what is donated."""
        owners = cast("list[DeviceArray]", [*self._owners(values)])
        outputs = None if self._packed is None else self._on_pack(self._packed, values, owners, passed)
        if outputs is None and (outputs := self._on_buffers(values, owners, passed)) is None:
            return None
        self._streak += 1
        for number, type_ in self._new:
            owners.append(DeviceArray(outputs[number], self.operands.device, True, type_))
        return [*self._results(owners)]

    def _on_buffers(
        self, values: Sequence[AnyArray], owners: list[DeviceArray], passed: frozenset[Operation]
    ) -> Sequence[jax.Array] | None:
        call, tracer, needs = self.computation.specialized(passed, self.computation.capacity)
        if tracer.checks:
            return None
        buffers = self.operands.buffers(values, self._inputs)
        if owners and (
            np.ndarray in map(type, buffers[: len(owners)]) or any(map(_is_shared, owners)) or has_repeats(buffers)
        ):
            return None
        if needs is not None:
            needs.require()
        outputs = self._called(call, buffers)
        for owner, data in zip(owners, outputs):
            owner.data, owner.host_copy, owner.is_placed = data, None, True
        if self._packing is not None and self._streak >= self._wait:
            self._pack(self._packing, owners, passed)
        return outputs

    def _pack(self, packing: Packing, owners: list[DeviceArray], passed: frozenset[Operation]) -> None:
        call, pack = self.computation.packed(passed, packing).call, Pack(packing, [*map(_data_of, owners)])
        parts = [Part(pack, number) for number in range(len(owners))]
        for owner, part in zip(owners, parts):
            owner.data = part
        self._packed, self._streak = _Packed(pack, parts, passed, call), 0

    def _on_pack(
        self, packed: _Packed, values: Sequence[AnyArray], owners: list[DeviceArray], passed: frozenset[Operation]
    ) -> Sequence[jax.Array] | None:
        pack, parts, usually_passed, call = packed
        buffers = self.operands.buffers(values, self._only_read)  # first, as one of these may be a part too
        is_whole = all(map(operator.is_, map(_data_of, owners), parts))
        if not is_whole or passed is not usually_passed or any(map(_is_shared, owners)):
            self._wait = _CALLS_BEFORE_PACKING if self._streak > _CALLS_BEFORE_PACKING else 2 * self._wait
            self._packed, self._streak = None, 0
            return None
        outputs = self._called(call, [*pack.buffers, *buffers])
        pack.buffers = outputs[: len(pack.buffers)]
        return outputs

    def _called(self, call: jax.stages.Compiled, buffers: list[Buffer]) -> Sequence[jax.Array]:
        outputs: Sequence[jax.Array]
        if np.ndarray in map(type, buffers):
            with jax.enable_x64(True):  # which only matters to arrays from the host, and takes microseconds
                outputs, _ = call(*buffers, *self._constants)
        else:
            outputs, _ = call(*buffers, *self._constants)
        return outputs
