"""Choosing and describing devices."""

from __future__ import annotations

import os
from typing import Any

from oarlock.compiler.backends.xla import discovery
from oarlock.core.settings import settings
from oarlock.device import cuda
from oarlock.device.cuda import device_count, is_available
from oarlock.device.places import CPUPlace, CUDAPinnedPlace, CUDAPlace, CustomPlace, Place, XPUPlace, as_place, claimed
from oarlock.utils.missing import module_getattr

__all__ = [
    "CPUPlace",
    "CUDAPinnedPlace",
    "CUDAPlace",
    "CustomPlace",
    "Place",
    "XPUPlace",
    "cuda",
    "device_count",
    "get_all_custom_device_type",
    "get_all_device_type",
    "get_available_custom_device",
    "get_available_device",
    "get_cudnn_version",
    "get_device",
    "is_available",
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


def set_device(device: str | Place) -> Place:
    """Choose where new tensors live: "cpu", "gpu", "gpu:N" or "xla:cpu". One that is absent raises ValueError."""
    settings.change(device=claimed(device))
    return as_place(None)


def get_device() -> str:
    """The name of the device on which new tensors live."""
    return settings.device


def synchronize(device: Any = None) -> None:
    """Wait for a device's work. The CPU's is done when a call returns."""
    place = as_place(device)
    if not place.is_cpu_place():
        discovery.wait_for_device(discovery.jax_device(place.name))


def get_available_device() -> list[str]:
    """The CPU and the GPUs, as `set_device` names them."""
    return ["cpu", *[f"gpu:{number}" for number in range(cuda.device_count())]]


def get_available_custom_device() -> list[str]:
    """The names of plug-in devices."""
    return []


get_all_device_type, get_all_custom_device_type = get_available_device, get_available_custom_device


def get_cudnn_version() -> None:
    """None, as cuDNN is XLA's affair."""


def is_compiled_with_cuda() -> bool:
    """Whether a GPU can be used, which is what scripts ask this for."""
    return cuda.is_available()


def is_compiled_with_rocm() -> bool:
    """False: none of Paddle's other optional builds (ROCm, XPU, IPU, CINN) applies."""
    return False


is_compiled_with_xpu = is_compiled_with_ipu = is_compiled_with_cinn = is_compiled_with_rocm


def is_compiled_with_distribute() -> bool:
    """True: data-parallel training is part of the package."""
    return True


def is_compiled_with_custom_device(device_type: str) -> bool:
    """Whether a plug-in device of this type exists."""
    return device_type in get_all_custom_device_type()


__getattr__ = module_getattr(__name__)

if _chosen := os.environ.get("OARLOCK_DEVICE"):
    set_device(_chosen)
