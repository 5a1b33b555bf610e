"""Consecutive operations as an XLA computation, compiled for each set of sizes that it meets."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from oarlock.compiler.backends.xla.discovery import wait_for_device
from oarlock.compiler.backends.xla.stacks import OutOfRoom, first_capacity
from oarlock.compiler.backends.xla.tracing import Tracer
from oarlock.core.settings import settings
from oarlock.ir import Block, Operation, Value
from oarlock.ir.sizes import substitute

_MOST_SPECIALIZATIONS = 256
_MOST_PREFETCHED = 2
_GROWTH = 4
_CHECKED_FROM = 16 << 20
"""A computation that needs fewer bytes is not worth asking the device for its free memory."""


class _Computation(NamedTuple):
    call: Any
    tracer: Tracer
    new_bytes: int
    """What a run must allocate."""


class Computation:
    def __init__(self, ops: list[Operation], wanted: set[Value], donations: Mapping[Value, Value], place: Any) -> None:
        """`donations` maps values to those whose memory they may take."""
        made = {value: None for op in ops for value in op.results}
        read = {value: None for op in ops for value in op.operands if value not in made}
        donations = {new: old for new, old in donations.items() if new in made and new.type == old.type}
        # XLA pairs donated inputs and outputs of one type in order, so both come first.
        self.donated = list(donations.values())
        inputs = dict.fromkeys([*self.donated, *read])
        self.block = Block(list(inputs), ops, list(dict.fromkeys([*donations, *filter(wanted.__contains__, made)])))
        self.symbols, self.place = sorted(self.block.symbols()), place
        self.capacity = first_capacity(self.block)
        self.scalars = [
            n for n, value in enumerate(self.block.results) if not value.tensor_type.shape and n >= len(donations)
        ]
        self._specialized = functools.lru_cache(_MOST_SPECIALIZATIONS)(self._specialize)

    def _specialize(self, is_deterministic: bool, capacity: int, *sizes: int) -> _Computation:
        known = dict(zip(self.symbols, sizes))
        tracer = Tracer(known, capacity)

        def computation(*arguments: Any) -> tuple[list[Any], Any]:
            results = tracer.run(self.block, arguments)
            if not tracer.checks:
                return results, None
            for number in range(len(self.donated)):  # a failed step leaves the weights as they were
                results[number] = jnp.where(tracer.failure.check == 0, results[number], arguments[number])
            return results, tracer.failure

        donated = tuple(range(len(self.donated)))
        function = jax.jit(computation, in_shardings=self.place, out_shardings=self.place, donate_argnums=donated)
        types = [substitute(value.type, known) for value in self.block.arguments]
        lowered = function.lower(*[jax.ShapeDtypeStruct(type_.shape, type_.dtype.numpy) for type_ in types])
        # With excess precision, XLA would drop a cast to 16 bits that another undoes.
        call = lowered.compile({"xla_allow_excess_precision": False, "xla_gpu_deterministic_ops": is_deterministic})
        memory: Any = call.memory_analysis()
        new_bytes = memory.temp_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
        return _Computation(call, tracer, new_bytes)

    def run(self, data: dict[Value, Any], sizes: Mapping[str, int]) -> None:
        while True:
            try:
                return self._attempt(data, sizes)
            except OutOfRoom as shortage:
                self.capacity = _GROWTH * shortage.args[0]

    def _attempt(self, data: dict[Value, Any], sizes: Mapping[str, int]) -> None:
        flags = settings.flags
        is_deterministic = bool(flags["FLAGS_cudnn_deterministic"] or flags["FLAGS_embedding_deterministic"])
        call, tracer, new_bytes = self._specialized(
            is_deterministic, self.capacity, *[sizes[name] for name in self.symbols]
        )
        if new_bytes >= _CHECKED_FROM:
            _require_memory(next(iter(self.place.device_set)), new_bytes)
        results, failure = call(*[data[value] for value in self.block.arguments])
        if failure is not None:  # the host must wait anyway, so a loss need not cost it a second round trip
            for number in self.scalars[:_MOST_PREFETCHED]:
                results[number].copy_to_host_async()
            if np.asarray(failure.check):
                data.update(zip(self.donated, results))
                raise tracer.error(failure)
        data.update(zip(self.block.results, results))


def _free_bytes(device: Any) -> float:
    figures = device.memory_stats()
    return figures["bytes_limit"] - figures["bytes_in_use"] if figures else float("inf")


def _require_memory(device: Any, nbytes: int) -> None:
    """XLA would only say so when a result is read, and the donated weights would be gone by then."""
    if nbytes > _free_bytes(device):
        wait_for_device(device)  # what is still running gives its memory back
        if nbytes > (free := _free_bytes(device)):
            raise MemoryError(f"cannot allocate {nbytes:,} bytes on {device}, which has {free:,} free")
