"""What XLA is given for the arrays of a call."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import TypeAlias

import jax
import numpy as np

from oarlock.compiler.backends.xla.input_checks import MOST_KEPT_ON_HOST
from oarlock.compiler.backends.xla.packs import Part
from oarlock.compiler.backends.xla.segment import upload
from oarlock.core.devices import AnyArray, DeviceArray, on_host
from oarlock.core.tensor import Array
from oarlock.ir import dtypes

Buffer: TypeAlias = jax.Array | Array


def has_repeats(buffers: Sequence[Buffer]) -> bool:
    return len(set(map(id, buffers))) < len(buffers)


class Operands:
    def __init__(
        self, device: str, place: jax.sharding.Sharding, donated: Collection[int], *, is_one_call: bool
    ) -> None:
        self.device, self.place, self.donated, self._is_one_call = device, place, set(donated), is_one_call
        self._scalars: dict[int, tuple[bytes, jax.Array | None]] = {}

    def buffers(self, values: Sequence[AnyArray], positions: Iterable[int]) -> list[Buffer]:
        device, buffers = self.device, []
        for position in positions:
            value = values[position]
            if type(value) is not DeviceArray or value.device != device or type(value.data) is np.ndarray:
                buffers.append(self._from_host(position, value))
                continue
            if type(value.data) is Part:
                value.data = value.data.pack.unpacked()[value.data.number]
            buffers.append(value.data)
        return buffers

    def _from_host(self, position: int, value: AnyArray) -> Buffer:
        """What XLA takes for a value that it does not have yet.

        A small batch travels with the call, which is quicker than an upload. What is used again is uploaded once.
        """
        data = on_host(value)
        if not data.shape:
            return data if position in self.donated else self._scalar(position, data)
        if not isinstance(value, DeviceArray) or value.device != self.device:
            return data
        is_small, is_read_once = data.size <= MOST_KEPT_ON_HOST, self._is_one_call and position not in self.donated
        if is_small and is_read_once and value.host_copy is None:
            value.host_copy = data.copy()  # XLA reads it later, and the array may be one that NumPy code shares
            return value.host_copy
        buffer = value.data = upload(data, self.place)
        is_checkable = is_small and not dtypes.BY_NUMPY[data.dtype].is_inexact
        value.host_copy = data.copy() if is_checkable else None
        return buffer

    def _scalar(self, position: int, scalar: Array) -> Buffer:
        """A scalar travels with the call, until it is seen to repeat, as a learning rate does."""
        (last, buffer), contents = self._scalars.get(position, (None, None)), scalar.tobytes()
        if contents == last and buffer is not None:
            return buffer
        buffer = upload(scalar, self.place) if contents == last else None
        self._scalars[position] = contents, buffer
        return scalar if buffer is None else buffer
