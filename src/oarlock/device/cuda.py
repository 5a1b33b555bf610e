"""The questions that scripts ask about GPUs before choosing a device."""

__all__ = ["device_count", "empty_cache", "is_available"]


def device_count() -> int:
    """How many GPUs can hold tensors."""
    return 0


def is_available() -> bool:
    """Whether any GPU can hold tensors."""
    return device_count() > 0


def empty_cache() -> None:
    """Give unused GPU memory back. None is ever held."""
