"""Consecutive operations as an XLA computation, compiled for each set of sizes that it meets."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from oarlock.compiler.backends.xla.memory import MemoryNeeds
from oarlock.compiler.backends.xla.packs import Packing
from oarlock.compiler.backends.xla.stacks import OutOfRoom, first_capacity
from oarlock.compiler.backends.xla.tracing import BlockTracer
from oarlock.core import primitives as P
from oarlock.core.settings import settings
from oarlock.core.tensor import Array
from oarlock.ir import Block, Operation, TensorType, Value
from oarlock.ir.sizes import substitute

_MOST_SPECIALIZATIONS = 256
_MOST_PREFETCHED = 2
_GROWTH = 4
_LARGEST_LITERAL = 1024
"""A constant with more elements, such as a frozen weight, is an argument: XLA would compile a copy into its code."""

_uploads: weakref.WeakValueDictionary[tuple[int, object], jax.Array] = weakref.WeakValueDictionary()
"""Constants by identity and place. Whatever holds the buffer also holds the array."""


class _CompiledSegment(NamedTuple):
    call: jax.stages.Compiled
    tracer: BlockTracer
    needs: MemoryNeeds | None


def _is_large_constant(op: Operation) -> bool:
    return op.definition is P.constant and op.attrs["value"].size > _LARGEST_LITERAL


def upload(array: Array, place: jax.sharding.Sharding) -> jax.Array:
    with jax.enable_x64(True):
        buffer: jax.Array = jax.device_put(array, place, may_alias=False)
    return buffer


def _uploaded(array: Array, place: jax.sharding.Sharding) -> jax.Array:
    if (buffer := _uploads.get((id(array), place))) is None:
        buffer = _uploads[id(array), place] = upload(array, place)
    return buffer


class Computation:
    def __init__(
        self, ops: list[Operation], wanted: set[Value], donations: Mapping[Value, Value], place: jax.sharding.Sharding
    ) -> None:
        """`donations` maps values to those whose memory they may take."""
        self.constants = {op.result: _uploaded(op.attrs["value"], place) for op in ops if _is_large_constant(op)}
        made = {value: None for op in ops for value in op.results}
        ops = [op for op in ops if not _is_large_constant(op)]
        read = {value: None for op in ops for value in op.operands if value not in made}
        self.donations = {new: old for new, old in donations.items() if new in made and new.type == old.type}
        # XLA pairs donated inputs and outputs of one type in order, so both come first.
        self.donated = list(self.donations.values())
        inputs = dict.fromkeys([*self.donated, *read, *self.constants])
        outputs = dict.fromkeys([*self.donations, *filter(wanted.__contains__, made)])
        self.block = Block(list(inputs), ops, list(outputs))
        self.symbols, self.place = sorted(self.block.symbols()), place
        self.capacity = first_capacity(self.block)
        self.scalars = [
            n for n, value in enumerate(self.block.results) if not value.tensor_type.shape and n >= len(self.donated)
        ]
        self.specialized = functools.lru_cache(_MOST_SPECIALIZATIONS)(self._specialize)
        self.packed = functools.cache(self._pack)

    def _specialize(self, passed: frozenset[Operation], capacity: int, *sizes: int) -> _CompiledSegment:
        known = dict(zip(self.symbols, sizes))
        tracer, types = BlockTracer(known, capacity, passed), [substitute(v.type, known) for v in self.block.arguments]
        run = functools.partial(tracer.run_updating, self.block, updates=self.donations)
        return self._compiled(run, tracer, types, len(self.donated))

    def _pack(self, passed: frozenset[Operation], packing: Packing) -> _CompiledSegment:
        """It takes and gives a pack's buffers in place of the donated arrays."""
        tracer, count, packs = BlockTracer({}, self.capacity, passed), len(self.donated), len(packing.buffer_types)

        def run(arguments: Sequence[jax.Array]) -> list[jax.Array]:
            results = tracer.run(self.block, [*packing.split(arguments[:packs]), *arguments[packs:]])
            return [*packing.join(results[:count]), *results[count:]]

        others = [value.tensor_type for value in self.block.arguments[count:]]
        return self._compiled(run, tracer, [*packing.buffer_types, *others], packs)

    def _compiled(
        self,
        run: Callable[[Sequence[jax.Array]], list[jax.Array]],
        tracer: BlockTracer,
        types: Sequence[TensorType],
        donated_count: int,
    ) -> _CompiledSegment:
        def computation(*arguments: jax.Array) -> tuple[list[jax.Array], object]:
            return run(arguments), tracer.failure if tracer.checks else None

        donated = tuple(range(donated_count))
        function = jax.jit(computation, in_shardings=self.place, out_shardings=self.place, donate_argnums=donated)
        with jax.enable_x64(True):
            lowered = function.lower(*[jax.ShapeDtypeStruct(type_.shape, type_.dtype.numpy) for type_ in types])
        flags = settings.flags
        is_deterministic = bool(flags["FLAGS_cudnn_deterministic"] or flags["FLAGS_embedding_deterministic"])
        # With excess precision, XLA would drop a cast to 16 bits that another undoes.
        call = lowered.compile({"xla_allow_excess_precision": False, "xla_gpu_deterministic_ops": is_deterministic})
        return _CompiledSegment(call, tracer, MemoryNeeds.of(call, self.place))

    def run(self, data: dict[Value, Any], sizes: Mapping[str, int], passed: frozenset[Operation]) -> None:
        data.update(self.constants)
        while True:
            try:
                return self._attempt(data, sizes, passed)
            except OutOfRoom as shortage:
                self.capacity = _GROWTH * shortage.args[0]

    def _attempt(self, data: dict[Value, Any], sizes: Mapping[str, int], passed: frozenset[Operation]) -> None:
        call, tracer, needs = self.specialized(passed, self.capacity, *[sizes[name] for name in self.symbols])
        if needs is not None:
            needs.require()
        results, failure = call(*map(data.__getitem__, self.block.arguments))
        data.update(zip(self.donated, results))
        if failure is not None:  # the host must wait anyway, so a loss need not cost it a second round trip
            for number in self.scalars[:_MOST_PREFETCHED]:
                results[number].copy_to_host_async()
            if np.asarray(failure.check):
                raise tracer.error(failure)
        data.update(zip(self.block.results, results))
