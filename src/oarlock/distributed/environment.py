"""This process's place among those that train together. It trains alone."""

from __future__ import annotations

from typing import Any

__all__ = ["ParallelEnv", "get_rank", "get_world_size", "is_available", "is_initialized"]


def is_available() -> bool:
    """Whether processes can train together."""
    return False


def is_initialized() -> bool:
    """Whether this process has joined others."""
    return False


def get_rank(group: Any = None) -> int:
    """This process's number."""
    return 0


def get_world_size(group: Any = None) -> int:
    """The number of processes."""
    return 1


class ParallelEnv:
    """The rank and the number of processes, as attributes."""

    device_id = dev_id = 0
    device_type = "cpu"

    def __init__(self) -> None:
        self.rank = self.local_rank = get_rank()
        self.world_size = self.nranks = get_world_size()
