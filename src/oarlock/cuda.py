"""GPUs under PyTorch's names."""

from __future__ import annotations

from oarlock.device import (
    Event,
    Stream,
    StreamContext,
    current_device,
    current_stream,
    device,
    get_rng_state,
    is_bf16_supported,
    is_current_stream_capturing,
    manual_seed,
    manual_seed_all,
    set_rng_state,
    set_stream,
    stream,
    synchronize,
)
from oarlock.device import set_device as _set_device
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
    mem_get_info,
    memory_allocated,
    memory_reserved,
    reset_max_memory_allocated,
    reset_max_memory_reserved,
    reset_peak_memory_stats,
)
from oarlock.device.places import DeviceLike, as_place
from oarlock.support.missing import module_getattr
from oarlock.tensor.creation import (
    BFloat16Tensor,
    BoolTensor,
    ByteTensor,
    CharTensor,
    DoubleTensor,
    FloatTensor,
    HalfTensor,
    IntTensor,
    LongTensor,
    ShortTensor,
)

__all__ = [
    "BFloat16Tensor", "BoolTensor", "ByteTensor", "CharTensor", "CudaError", "DoubleTensor", "Event", "FloatTensor",
    "HalfTensor", "IntTensor", "LongTensor", "ShortTensor", "Stream", "StreamContext", "check_error", "current_device",
    "current_stream", "device", "device_count", "empty_cache", "get_device_capability", "get_device_name",
    "get_device_properties", "get_rng_state", "ipc_collect", "is_available", "is_bf16_supported",
    "is_current_stream_capturing", "is_initialized", "manual_seed", "manual_seed_all", "max_memory_allocated",
    "max_memory_reserved", "mem_get_info", "memory_allocated", "memory_reserved", "reset_max_memory_allocated",
    "reset_max_memory_reserved", "reset_peak_memory_stats", "set_device", "set_rng_state", "set_stream", "stream",
    "synchronize",
]  # fmt: skip


class CudaError(RuntimeError):
    """A call of CUDA's run-time library failed."""


def check_error(res: int) -> None:
    """Raise unless a status from CUDA's run-time library means success."""
    if res != 0:
        raise CudaError(f"CUDA returned the error {res}")


def is_initialized() -> bool:
    """Whether a GPU is ready for use. Finding one starts it."""
    return is_available()


def set_device(device: DeviceLike) -> None:
    """Choose where new tensors live. A number is a GPU's."""
    _set_device(as_place(device))


__getattr__ = module_getattr(__name__)
