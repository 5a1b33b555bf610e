"""Choosing and describing devices."""

from __future__ import annotations

import os
import sys
from types import ModuleType

from oarlock.device import cuda
from oarlock.device.cuda import (
    device_count,
    empty_cache,
    get_device_capability,
    get_device_name,
    get_device_properties,
    ipc_collect,
    is_available,
    max_memory_allocated,
    max_memory_reserved,
    memory_allocated,
    memory_reserved,
    reset_max_memory_allocated,
    reset_max_memory_reserved,
    reset_peak_memory_stats,
)
from oarlock.device.generators import Generator, get_rng_state, manual_seed, manual_seed_all, set_rng_state
from oarlock.device.places import (
    CPUPlace,
    CUDAPinnedPlace,
    CUDAPlace,
    CustomPlace,
    IPUPlace,
    Place,
    XPUPinnedPlace,
    XPUPlace,
)
from oarlock.device.selection import (
    Device,
    current_device,
    device_guard,
    get_default_device,
    get_device,
    set_default_device,
    set_device,
)
from oarlock.device.streams import (
    Event,
    Stream,
    current_stream,
    is_current_stream_capturing,
    set_stream,
    stream_guard,
    synchronize,
)
from oarlock.support.missing import module_getattr

__all__ = [
    "CPUPlace", "CUDAPinnedPlace", "CUDAPlace", "CustomPlace", "Device", "Event", "Generator", "IPUPlace", "Place",
    "Stream", "StreamContext", "XPUPinnedPlace", "XPUPlace", "cuda", "current_device", "current_stream", "device",
    "device_count", "device_guard", "empty_cache", "get_all_custom_device_type", "get_all_device_type",
    "get_available_custom_device", "get_available_device", "get_cudnn_version", "get_default_device", "get_device",
    "get_device_capability", "get_device_name", "get_device_properties", "get_rng_state", "ipc_collect", "is_available",
    "is_bf16_supported", "is_compiled_with_cinn", "is_compiled_with_cuda", "is_compiled_with_custom_device",
    "is_compiled_with_distribute", "is_compiled_with_ipu", "is_compiled_with_rocm", "is_compiled_with_xpu",
    "is_current_stream_capturing", "manual_seed", "manual_seed_all", "max_memory_allocated", "max_memory_reserved",
    "memory_allocated", "memory_reserved", "reset_max_memory_allocated", "reset_max_memory_reserved",
    "reset_peak_memory_stats", "set_default_device", "set_device", "set_rng_state", "set_stream", "stream",
    "stream_guard", "synchronize",
]  # fmt: skip

_reports_its_effects = True

device = device_guard
stream = StreamContext = stream_guard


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


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """Whether a GPU computes in bfloat16, or at least stores it."""
    return is_available() and (including_emulation or get_device_capability() >= (8, 0))


class _DeviceModule(ModuleType):
    def __call__(self, type: str | int | Place, index: int | None = None) -> Device:
        """`paddle.device("cuda:0")`, as in PyTorch."""
        return Device(type, index)


sys.modules[__name__].__class__ = _DeviceModule

_TENSOR_KINDS = ["BFloat16", "Bool", "Byte", "Char", "Double", "Float", "Half", "Int", "Long", "Short"]
__getattr__ = module_getattr(__name__, {f"{kind}Tensor": "oarlock.tensor.creation" for kind in _TENSOR_KINDS})

if _chosen := os.environ.get("OARLOCK_DEVICE"):
    set_device(_chosen)
