"""Moving tensors to the host and back. Each copy is complete on return, so there is never anything to wait for."""

from __future__ import annotations

from oarlock.core.mutation import store
from oarlock.core.tensor import Tensor
from oarlock.device import get_device

__all__ = ["async_offload", "async_offload_with_offset", "async_reload", "create_async_load"]


class FinishedCopy:
    """The task of a copy that has been made."""

    def is_completed(self) -> bool:
        return True

    def cpu_wait(self) -> None:
        """Return at once."""

    wait = cuda_wait = synchronize = cpu_wait


class AsyncLoad:
    """Stands for the stream on which Paddle queues its copies."""


def create_async_load() -> AsyncLoad:
    """What the other functions take as their loader."""
    return AsyncLoad()


def async_offload(src_tensor: Tensor, async_load: AsyncLoad) -> tuple[Tensor, FinishedCopy]:
    """A copy on the host."""
    return src_tensor.detach().cpu().clone(), FinishedCopy()


def async_reload(src_tensor: Tensor, async_load: AsyncLoad) -> tuple[Tensor, FinishedCopy]:
    """A copy on the current device."""
    return src_tensor.detach().to(get_device()).clone(), FinishedCopy()


def async_offload_with_offset(
    src_tensor: Tensor, dst_tensor: Tensor, src_offset: int, dst_offset: int, offload_size: int, async_loader: AsyncLoad
) -> FinishedCopy:
    """Copy `offload_size` elements from one vector into another."""
    part = src_tensor.narrow(0, src_offset, offload_size).to(dst_tensor.place)
    store(dst_tensor.narrow(0, dst_offset, offload_size), part)
    return FinishedCopy()
