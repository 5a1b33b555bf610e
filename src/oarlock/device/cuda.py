"""The questions that scripts ask about GPUs. Without one, they answer as Paddle's CPU build does."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from oarlock.compiler.backends.xla import discovery
from oarlock.device.places import CUDAPlace, as_place

__all__ = [
    "device_count",
    "empty_cache",
    "get_device_capability",
    "get_device_name",
    "get_device_properties",
    "is_available",
    "max_memory_allocated",
    "max_memory_reserved",
    "memory_allocated",
    "memory_reserved",
    "synchronize",
]


class DeviceProperties(NamedTuple):
    name: str
    major: int
    minor: int
    total_memory: int
    """The bytes that XLA may use."""


def device_count() -> int:
    """How many GPUs can hold tensors."""
    return len(discovery.gpus())


def is_available() -> bool:
    """Whether any GPU can hold tensors."""
    return device_count() > 0


def empty_cache() -> None:
    """Accepted as a hint. XLA keeps the memory that it has taken, and uses it again."""


def _name_of(device: Any) -> str:
    place = CUDAPlace(device) if isinstance(device, int) else as_place("gpu" if device is None else device)
    if not place.is_gpu_place():
        raise ValueError(f"{place.name} is not a GPU")
    return place.name


def _gpu(device: Any) -> Any:
    return discovery.jax_device(_name_of(device))


def synchronize(device: Any = None) -> None:
    """Wait for a GPU's work."""
    discovery.wait_for_device(_gpu(device))


def get_device_name(device: Any = None) -> str:
    """A GPU's model."""
    return _gpu(device).device_kind


def get_device_capability(device: Any = None) -> tuple[int, int]:
    """A GPU's compute capability, as (major, minor)."""
    major, minor = _gpu(device).compute_capability.split(".")
    return int(major), int(minor.rstrip("abcdef"))


def get_device_properties(device: Any = None) -> DeviceProperties:
    """A GPU's model, compute capability and memory."""
    memory = _gpu(device).memory_stats()["bytes_limit"]
    return DeviceProperties(get_device_name(device), *get_device_capability(device), memory)


def _memory_figure(key: str, meaning: str) -> Callable[..., int]:
    def figure(device: Any = None) -> int:
        return _gpu(device).memory_stats()[key]

    figure.__doc__ = f"The bytes of a GPU's memory that {meaning}."
    return figure


memory_allocated = _memory_figure("bytes_in_use", "tensors hold")
max_memory_allocated = _memory_figure("peak_bytes_in_use", "tensors have held at most")
memory_reserved = _memory_figure("pool_bytes", "XLA has taken")
max_memory_reserved = _memory_figure("peak_pool_bytes", "XLA has taken at most")
