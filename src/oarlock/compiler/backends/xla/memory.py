"""Finding out before a call that its memory cannot be had.

XLA would only say so when a result is read, and the donated weights would be gone by then.
"""

from __future__ import annotations

import math
from typing import Any

import jax
import jax.numpy as jnp

from oarlock.compiler.backends.xla.discovery import wait_for_device
from oarlock.core.platform.memory import keep_freed_blocks

_CHECKED_FROM = 16 << 20
"""A computation that needs fewer bytes is not worth asking the device for its free memory."""
_SMALL_LOSS = 1 / 16
"""Of a computation's needs. Free memory that has shrunk by less is not tried again."""


class MemoryNeeds:
    """What each run of a computation allocates: one block of scratch memory, and its results."""

    def __init__(self, scratch: int, results: int, donates: bool, place: jax.sharding.Sharding) -> None:
        self.scratch, self.total, self.place = scratch, scratch + results, place
        self._device: Any = next(iter(place.device_set))
        self._tried_with: float | None = None
        """The free bytes with which the block was last found."""
        self._risks_weights = donates and scratch >= _CHECKED_FROM

    @classmethod
    def of(cls, compiled: Any, place: jax.sharding.Sharding) -> MemoryNeeds | None:
        """None if they are small."""
        memory = compiled.memory_analysis()
        reused = memory.alias_size_in_bytes
        needs = cls(memory.temp_size_in_bytes, memory.output_size_in_bytes - reused, reused > 0, place)
        if needs._device.platform == "cpu":  # which has no pool, and calls `malloc` on each run
            keep_freed_blocks(needs.scratch)
        return needs if needs.total >= _CHECKED_FROM else None

    def require(self) -> None:
        if (free := self._free_bytes()) < self.total:
            wait_for_device(self._device)  # what is still running gives its memory back
            if (free := self._free_bytes()) < self.total:
                raise MemoryError(f"cannot allocate {self.total:,} bytes on {self._device}, which has {free:,} free")
        if self._risks_weights and (self._tried_with is None or free < self._tried_with - self.total * _SMALL_LOSS):
            self._try_scratch()
            self._tried_with = free

    def _free_bytes(self) -> float:
        figures = self._device.memory_stats()
        return figures["bytes_limit"] - figures["bytes_in_use"] if figures else math.inf

    def _try_scratch(self) -> None:
        """The free memory may be in pieces, or taken by another program, which only allocating shows."""
        try:
            jnp.zeros(self.scratch, jnp.uint8, device=self.place).block_until_ready()
        except (jax.errors.JaxRuntimeError, ValueError) as error:
            raise MemoryError(f"cannot allocate {self.scratch:,} bytes in one piece on {self._device}") from error
