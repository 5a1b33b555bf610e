"""Values that are not plain host arrays, and the choice of the device on which an operation runs.

A NumPy array lives on the CPU. Nothing here runs until a program first names another device.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from oarlock.core.engine import Executable
from oarlock.core.settings import settings
from oarlock.ir import Block, TensorType, Value

if TYPE_CHECKING:
    from oarlock.core.tensor import Array

CPU = "cpu"


class DeviceArray:
    """The elements of a tensor on a device."""

    __slots__ = ("data", "device", "dtype", "host_copy", "is_placed", "is_shared", "shape")
    shape: tuple[int, ...]
    dtype: np.dtype[np.generic]
    base = None

    def __init__(
        self,
        data: Any,
        device: str,
        is_placed: bool = True,
        known: tuple[tuple[int, ...], np.dtype[np.generic]] | None = None,
    ) -> None:
        """A back end that has `known` the shape and dtype all along saves asking its buffer, which is slow."""
        self.data = data
        """What the back end keeps it in, which NumPy can read. It is a NumPy array until the device first needs it."""
        self.shape, self.dtype = known or (data.shape, data.dtype)
        self.device = device
        self.is_placed = is_placed
        """False for what the library made from numbers and sizes alone, which follows the tensors that it meets."""
        self.is_shared = False
        """Another `DeviceArray` may hold the same buffer, which must therefore not be overwritten."""
        self.host_copy: Array | None = None
        """What a back end has kept of a small array that it was given."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def item(self) -> Any:
        return on_host(self).item()

    def __bool__(self) -> bool:
        return bool(on_host(self))

    def copy(self, order: str = "K") -> DeviceArray:
        """The back end makes the actual copy, if it is about to overwrite either."""
        twin = DeviceArray(self.data, self.device, self.is_placed, (self.shape, self.dtype))
        self.is_shared = twin.is_shared = True
        twin.host_copy = self.host_copy
        return twin

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.data, dtype)


AnyArray: TypeAlias = "Array | DeviceArray"
"""The elements of a tensor, wherever they are."""


def on_host(value: Any) -> Array:
    """A value as a NumPy array, which the caller must not change."""
    if type(value) is not DeviceArray:
        return value  # type: ignore[no-any-return]
    return value.data if type(value.data) is np.ndarray else np.array(value.data)


def unplaced(array: Array) -> AnyArray:
    """The value for an array of the library's own, which follows the tensors that it meets."""
    return DeviceArray(array, settings.device, is_placed=False) if settings.uses_devices else array


def device_of(value: AnyArray) -> str:
    return value.device if type(value) is DeviceArray else CPU


def placed(value: Any, device: str) -> Any:
    """A value on a device. One that is already there is not copied."""
    if device == CPU:
        return on_host(value)
    if device_of(value) != device:
        return DeviceArray(on_host(value), device)
    if not value.is_placed:
        value = value.copy()
        value.is_placed = True
    return value


def placed_like(value: AnyArray, old: AnyArray) -> AnyArray:
    """A value that is to replace another in a cell, on that one's device."""
    return value if type(old) is DeviceArray and not old.is_placed else placed(value, device_of(old))


def device_for(values: Sequence[AnyArray], *, gives_scalars: bool) -> tuple[str, bool]:
    """Where to compute from these values, and whether the results are then placed. A CPU's scalar goes anywhere."""
    devices = set()
    for value in values:
        if type(value) is not DeviceArray:
            if value.shape:
                devices.add(CPU)
        elif value.is_placed:
            devices.add(value.device)
    if len(devices) > 1:
        raise ValueError(f"tensors on {' and '.join(sorted(devices))} cannot be combined; move them to one with to()")
    if devices:
        return devices.pop(), True
    if shaped := [value for value in values if value.shape]:
        return shaped[0].device, False
    if gives_scalars and any(type(value) is not DeviceArray for value in values):
        return CPU, True
    return settings.device, False


def from_host(array: Array, device: str, is_placed: bool) -> AnyArray:
    """The value for a result that NumPy or native code computed."""
    return np.asarray(array) if is_placed and device == CPU else DeviceArray(np.asarray(array), device, is_placed)


def _counters(block: Block) -> dict[int, set[int]]:
    """The integer scalars among the results that follow from such arguments alone, with those arguments."""

    def is_counter(value: Value) -> bool:
        return isinstance(value.type, TensorType) and not value.type.shape and value.type.dtype.is_integer

    sources = {value: {position} for position, value in enumerate(block.arguments) if is_counter(value)}
    for op in block.ops:
        if all(operand in sources for operand in op.operands):
            read = set[int]().union(*[sources[operand] for operand in op.operands])
            sources.update(dict.fromkeys(filter(is_counter, op.results), read))
    return {number: sources[value] for number, value in enumerate(block.results) if value in sources}


class OnAnyDevice:
    """A block that is compiled for each device on which its arguments turn up."""

    def __init__(self, block: Block, overwritten: Collection[int], compile_for: Callable[[str], Executable]) -> None:
        self.overwritten, self.compile_for = overwritten, compile_for
        self.gives_scalars = not any(getattr(value.type, "shape", ()) for value in block.results)
        self.counters = _counters(block)
        self.executables: dict[str, Executable] = {}

    def __call__(self, values: Sequence[AnyArray]) -> list[Any]:
        device, is_placed = device_for(values, gives_scalars=self.gives_scalars)
        if device not in self.executables:
            self.executables[device] = self.compile_for(device)
        if device != CPU:
            following = self._following(values) if self.counters else ()
            results = self.executables[device](values)
            for number in following if is_placed else range(len(results)):
                results[number].is_placed = False
            return results
        arrays = [on_host(value) for value in values]
        for position in self.overwritten:
            if arrays[position] is not values[position]:
                arrays[position] = arrays[position].copy(order="K")
        return [from_host(array, CPU, is_placed) for array in self.executables[CPU](arrays)]

    def _following(self, values: Sequence[AnyArray]) -> list[int]:
        """The results that no placed operand has a part in. Among them is the random state, which all devices share."""
        return [
            number
            for number, sources in self.counters.items()
            if not any([type(value := values[position]) is DeviceArray and value.is_placed for position in sources])
        ]
