"""The questions that scripts ask about GPUs. Without one, they answer as Paddle's CPU build does."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from oarlock.compiler.backends.cpu.shrinking import shrinker
from oarlock.compiler.backends.xla import discovery
from oarlock.core.notices import effect
from oarlock.device import streams
from oarlock.device.generators import get_rng_state, manual_seed, set_rng_state
from oarlock.device.places import DeviceLike, as_place
from oarlock.device.streams import stream_guard

__all__ = [
    "Event",
    "Stream",
    "current_stream",
    "device_count",
    "empty_cache",
    "get_device_capability",
    "get_device_name",
    "get_device_properties",
    "get_rng_state",
    "is_available",
    "manual_seed",
    "max_memory_allocated",
    "max_memory_reserved",
    "memory_allocated",
    "memory_reserved",
    "memory_summary",
    "reset_max_memory_allocated",
    "reset_max_memory_reserved",
    "set_rng_state",
    "stream_guard",
    "synchronize",
    "vmm_compact",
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
    """Give the system the main memory that compiled code keeps for reuse. XLA keeps what it has taken on a GPU."""
    shrinker.release_all()


def _name_of(device: DeviceLike) -> str:
    place = as_place("gpu" if device is None else device)
    if not place.is_gpu_place():
        raise ValueError(f"{place.name} is not a GPU")
    return place.name


def _gpu(device: DeviceLike) -> Any:
    return discovery.jax_device(_name_of(device))


def synchronize(device: DeviceLike = None) -> None:
    """Wait for a GPU's work."""
    streams.synchronize(_name_of(device))


class Stream(streams.Stream):
    """A queue of a GPU's work."""

    def __init__(self, device: DeviceLike = None, priority: int = 2) -> None:
        super().__init__(_name_of(device), priority)


class Event(streams.Event):
    """A point in a GPU's work."""

    def record(self, stream: streams.Stream | None = None) -> None:
        super().record(stream or current_stream())


def current_stream(device: DeviceLike = None) -> streams.Stream:
    """The stream to which this thread gives a GPU's work."""
    return streams.current_stream(_name_of(device))


def get_device_name(device: DeviceLike = None) -> str:
    """A GPU's model."""
    name: str = _gpu(device).device_kind
    return name


def get_device_capability(device: DeviceLike = None) -> tuple[int, int]:
    """A GPU's compute capability, as (major, minor)."""
    major, minor = _gpu(device).compute_capability.split(".")
    return int(major), int(minor.rstrip("abcdef"))


def get_device_properties(device: DeviceLike = None) -> DeviceProperties:
    """A GPU's model, compute capability and memory."""
    memory = _gpu(device).memory_stats()["bytes_limit"]
    return DeviceProperties(get_device_name(device), *get_device_capability(device), memory)


def _memory_figure(key: str, meaning: str) -> Callable[..., int]:
    def figure(device: DeviceLike = None) -> int:
        effect("reads how much memory is in use")
        amount: int = _gpu(device).memory_stats()[key]
        return amount

    figure.__doc__ = f"The bytes of a GPU's memory that {meaning}."
    return figure


memory_allocated = _memory_figure("bytes_in_use", "tensors hold")
max_memory_allocated = _memory_figure("peak_bytes_in_use", "tensors have held at most")
memory_reserved = _memory_figure("pool_bytes", "XLA has taken")
max_memory_reserved = _memory_figure("peak_pool_bytes", "XLA has taken at most")


def mem_get_info(device: DeviceLike = None) -> tuple[int, int]:
    """The bytes of a GPU's memory that XLA can still give to tensors, and those that it may use in all."""
    total = get_device_properties(device).total_memory
    return total - memory_allocated(device), total


def memory_summary(device: DeviceLike = None) -> None:
    """Print how much of a GPU's memory is in use."""
    rows = {
        "allocated": (memory_allocated(device), max_memory_allocated(device)),
        "reserved": (memory_reserved(device), max_memory_reserved(device)),
    }
    for title, (now, most) in rows.items():
        print(f"{_name_of(device)} {title}: {now / 2**20:,.1f} MiB, at most {most / 2**20:,.1f} MiB")


def reset_peak_memory_stats(device: DeviceLike = None) -> None:
    """Have the peaks of a GPU's memory count from now. XLA cannot, so this raises unless they are the present use."""
    peaks = max_memory_allocated(device), max_memory_reserved(device)
    if peaks != (memory_allocated(device), memory_reserved(device)):
        raise NotImplementedError("XLA's peaks of memory count from the start of the process, and cannot be reset")


reset_max_memory_allocated = reset_max_memory_reserved = reset_peak_memory_stats


def vmm_compact(device: DeviceLike = None) -> int:
    """The bytes gained by moving a GPU's tensors together: 0, as XLA never moves them."""
    _name_of(device)
    return 0


def ipc_collect() -> None:
    """Free the GPU memory that other processes have finished with. None is ever lent, so none is waiting."""
    _name_of(None)
