"""The questions that scripts ask about GPUs. No GPU holds tensors, so they answer as Paddle's CPU build does."""

from __future__ import annotations

from typing import Any, NoReturn

from oarlock.device.places import no_such_device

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
]


def device_count() -> int:
    """How many GPUs can hold tensors."""
    return 0


def is_available() -> bool:
    """Whether any GPU can hold tensors."""
    return device_count() > 0


def empty_cache() -> None:
    """Give unused GPU memory back. None is ever held."""


def _about_one_gpu(device: Any = None) -> NoReturn:
    """Raises ValueError, as there is no GPU to describe."""
    raise no_such_device("a GPU")


get_device_capability = get_device_name = get_device_properties = _about_one_gpu
max_memory_allocated = max_memory_reserved = memory_allocated = memory_reserved = _about_one_gpu
