"""Choosing and describing devices."""

from __future__ import annotations

from typing import Any

from oarlock.device import cuda
from oarlock.device.places import CPUPlace, CUDAPinnedPlace, CUDAPlace, CustomPlace, Place, XPUPlace, as_place
from oarlock.utils.missing import module_getattr

__all__ = [
    "CPUPlace",
    "CUDAPinnedPlace",
    "CUDAPlace",
    "CustomPlace",
    "Place",
    "XPUPlace",
    "cuda",
    "get_all_custom_device_type",
    "get_all_device_type",
    "get_available_custom_device",
    "get_available_device",
    "get_cudnn_version",
    "get_device",
    "is_compiled_with_cinn",
    "is_compiled_with_cuda",
    "is_compiled_with_custom_device",
    "is_compiled_with_distribute",
    "is_compiled_with_ipu",
    "is_compiled_with_rocm",
    "is_compiled_with_xpu",
    "set_device",
    "synchronize",
]


def set_device(device: str | Place) -> CPUPlace:
    """Choose where new tensors live. Anything but the CPU raises ValueError."""
    return as_place(device)


def get_device() -> str:
    """The name of the device on which new tensors live."""
    return "cpu"


def synchronize(device: Any = None) -> None:
    """Wait for a device's work. The CPU's is done when a call returns."""
    as_place(device)


def get_available_device() -> list[str]:
    """The names that `set_device` accepts."""
    return ["cpu"]


def get_available_custom_device() -> list[str]:
    """The names of plug-in devices."""
    return []


get_all_device_type, get_all_custom_device_type = get_available_device, get_available_custom_device


def get_cudnn_version() -> None:
    """None, as cuDNN is not used."""


def is_compiled_with_cuda() -> bool:
    """False: none of Paddle's optional builds (CUDA, ROCm, XPU, IPU, CINN) applies."""
    return False


is_compiled_with_rocm = is_compiled_with_xpu = is_compiled_with_ipu = is_compiled_with_cinn = is_compiled_with_cuda


def is_compiled_with_distribute() -> bool:
    """True: data-parallel training is part of the package."""
    return True


def is_compiled_with_custom_device(device_type: str) -> bool:
    """Whether a plug-in device of this type exists."""
    return device_type in get_all_custom_device_type()


__getattr__ = module_getattr(__name__)
