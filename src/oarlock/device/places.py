"""Places: where a tensor's data lives. All data lives on the CPU."""

from __future__ import annotations

from typing import Any


class Place:
    """A device. Only the CPU's place can be made."""

    def __init__(self, *args: Any) -> None:
        if type(self) not in (Place, CPUPlace):
            raise no_such_device(type(self).__name__)

    def is_cpu_place(self) -> bool:
        return True

    def is_gpu_place(self) -> bool:
        return False

    is_xpu_place = is_custom_place = is_cuda_pinned_place = is_gpu_place

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Place)

    def __hash__(self) -> int:
        return hash("cpu")

    def __repr__(self) -> str:
        return "Place(cpu)"

    _equals = __eq__


class CPUPlace(Place):
    """The CPU."""


class CUDAPlace(Place):
    """A GPU. It exists for `isinstance`; making one raises ValueError."""


class CUDAPinnedPlace(Place):
    """Page-locked memory for a GPU. It exists for `isinstance`; making one raises ValueError."""


class XPUPlace(Place):
    """An XPU. It exists for `isinstance`; making one raises ValueError."""


class CustomPlace(Place):
    """A plug-in device. It exists for `isinstance`; making one raises ValueError."""


def no_such_device(device: str) -> ValueError:
    return ValueError(f"{device} is not available: tensors live on the CPU only, so use 'cpu' or CPUPlace()")


def as_place(device: Any) -> CPUPlace:
    """The place that None, a name or a place stands for. Raises unless it is the CPU."""
    if device is None or isinstance(device, Place):
        return CPUPlace()
    if not isinstance(device, str):
        raise TypeError(f"a device must be a name or a place, not {type(device).__name__}")
    if device.lower() not in ("cpu", "cpu:0"):
        raise no_such_device(f"the device {device!r}")
    return CPUPlace()
