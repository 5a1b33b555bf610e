"""Places: where a tensor's data lives."""

from __future__ import annotations

import re
from typing import Any

from oarlock.compiler.backends.xla import discovery
from oarlock.compiler.backends.xla.discovery import XLA_CPU
from oarlock.core.devices import CPU
from oarlock.core.settings import settings

_GPU_NAME = re.compile(r"(?:gpu|cuda)(?::(\d+))?")


class Place:
    """A device."""

    name = CPU
    """As `set_device` takes it."""

    def __init__(self, *args: Any) -> None:
        if type(self) not in (Place, CPUPlace):
            raise no_such_device(type(self).__name__)

    def is_cpu_place(self) -> bool:
        return self.name == CPU

    def is_gpu_place(self) -> bool:
        return self.name.startswith("gpu")

    def is_xpu_place(self) -> bool:
        return False

    is_custom_place = is_cuda_pinned_place = is_ipu_place = is_xpu_pinned_place = is_xpu_place

    def get_device_id(self) -> int:
        return int(self.name.removeprefix("gpu:")) if self.is_gpu_place() else 0

    gpu_device_id = xpu_device_id = ipu_device_id = custom_device_id = get_device_id

    def custom_device_type(self) -> str:
        """The kind of plug-in device, which is empty for a built-in one."""
        return ""

    def set_place(self, place: Place) -> None:
        """Stand for the same device as another place."""
        self.name = place.name

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Place) and other.name == self.name

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return f"Place({self.name})"

    _equals = __eq__


class CPUPlace(Place):
    """The CPU."""


class CUDAPlace(Place):
    """A GPU, which XLA drives. Making one that does not exist raises ValueError."""

    def __init__(self, device_id: int = 0) -> None:
        self.name, count = f"gpu:{device_id}", len(discovery.gpus())
        if not count:
            raise ValueError(
                f"{self.name} is not available: no GPU was found."
                " Using one takes its driver and: pip install 'oarlock[xla]' 'jax[cuda12]'"
            )
        if not 0 <= device_id < count:
            raise ValueError(f"{self.name} is not available: the last GPU is gpu:{count - 1}")


class XLACPUPlace(Place):
    """The CPU as XLA drives it: the path that GPUs take, without a GPU."""

    name = XLA_CPU

    def __init__(self) -> None:
        if not discovery.is_installed():
            raise ValueError(f"{XLA_CPU} is not available without JAX: pip install 'oarlock[xla]'")


class CUDAPinnedPlace(Place):
    """Page-locked memory for a GPU. It exists for `isinstance`; making one raises ValueError."""


class XPUPlace(Place):
    """An XPU. It exists for `isinstance`; making one raises ValueError."""


class XPUPinnedPlace(Place):
    """Page-locked memory for an XPU. It exists for `isinstance`; making one raises ValueError."""


class IPUPlace(Place):
    """An IPU. It exists for `isinstance`; making one raises ValueError."""


class CustomPlace(Place):
    """A plug-in device. It exists for `isinstance`; making one raises ValueError."""


DeviceLike = Place | str | int | None
"""A place, a device's name or a GPU's number. None stands for the default device."""


def no_such_device(device: str) -> ValueError:
    return ValueError(f"{device} is not available: the devices are 'cpu', 'gpu', 'gpu:N' and '{XLA_CPU}'")


def as_place(device: DeviceLike) -> Place:
    """The place of a device. Raises if it does not exist."""
    if isinstance(device, Place):
        return device
    if type(device) is int:
        return CUDAPlace(device)
    if not isinstance(device, str | None):
        raise TypeError(f"a device must be a name, a number or a place, not {type(device).__name__}")
    name = settings.device if device is None else device.lower()
    if name in (CPU, "cpu:0"):
        return CPUPlace()
    if name == XLA_CPU:
        return XLACPUPlace()
    if found := _GPU_NAME.fullmatch(name):
        return CUDAPlace(int(found[1])) if found[1] else CUDAPlace(_current_gpu())
    raise no_such_device(f"the device {device!r}")


def _current_gpu() -> int:
    return int(settings.device.removeprefix("gpu:")) if settings.device.startswith("gpu") else 0


def running_device(place: DeviceLike) -> str:
    """Where an executor or a predictor runs. While XLA drives the CPU by default, the CPU means that."""
    name = claimed(place)
    return XLA_CPU if name == CPU and settings.device == XLA_CPU else name


def claimed(device: DeviceLike) -> str:
    """The name of a device on which tensors are about to live."""
    name = settings.device if device is None else as_place(device).name
    if name != CPU:
        settings.change(uses_devices=True)
    return name
