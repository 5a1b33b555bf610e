"""Values that are not plain host arrays, and the choice of the device on which an operation runs.

A NumPy array lives on the CPU. Nothing here runs until a program first names another device.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from oarlock.core.engine import Executable
from oarlock.core.settings import settings
from oarlock.ir import Block, Shape

if TYPE_CHECKING:
    from oarlock.core.tensor import Array

CPU = "cpu"


class DeviceArray:
    """The elements of a tensor on a device."""

    __slots__ = ("data", "device", "dtype", "host_copy", "is_placed", "is_shared", "shape")
    shape: Shape
    dtype: np.dtype[np.generic]
    base = None

    def __init__(
        self, data: Any, device: str, is_placed: bool = True, known: tuple[Shape, np.dtype[np.generic]] | None = None
    ) -> None:
        """A back end that has `known` the shape and dtype all along saves asking its buffer, which is slow."""
        self.data = data
        """The back end's buffer, or a NumPy array until the device first needs it."""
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
        return self.data.size  # type: ignore[no-any-return]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def item(self) -> Any:
        return on_host(self).item()

    def __bool__(self) -> bool:
        return bool(on_host(self))

    def copy(self, order: str = "K") -> DeviceArray:
        """The back end makes the actual copy, if it is about to overwrite either."""
        twin = DeviceArray(self.data, self.device, self.is_placed)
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


class OnAnyDevice:
    """A block that is compiled for each device on which its arguments turn up."""

    def __init__(self, block: Block, overwritten: Collection[int], compile_for: Callable[[str], Executable]) -> None:
        self.overwritten, self.compile_for = overwritten, compile_for
        self.gives_scalars = not any(getattr(value.type, "shape", ()) for value in block.results)
        self.executables: dict[str, Executable] = {}

    def __call__(self, values: Sequence[AnyArray]) -> list[Any]:
        device, is_placed = device_for(values, gives_scalars=self.gives_scalars)
        if device not in self.executables:
            self.executables[device] = self.compile_for(device)
        if device != CPU:
            results = self.executables[device](values)
            for result in () if is_placed else results:
                result.is_placed = False
            return results
        arrays = [on_host(value) for value in values]
        for position in self.overwritten:
            if arrays[position] is not values[position]:
                arrays[position] = arrays[position].copy(order="K")
        return [from_host(array, CPU, is_placed) for array in self.executables[CPU](arrays)]
