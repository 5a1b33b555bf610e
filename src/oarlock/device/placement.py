"""Moving tensors between devices."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast

from oarlock.core import pytree
from oarlock.core.devices import CPU
from oarlock.core.settings import settings
from oarlock.core.tensor import Tensor
from oarlock.core.transfers import home_of, new_tensors_need_a_device, transfer_in_place, transferred
from oarlock.device.places import DeviceLike, claimed

if TYPE_CHECKING:
    from oarlock.sparse.storage import SparseTensor


def device_name(tensor: Tensor) -> str:
    """Where a tensor lives."""
    if not settings.uses_devices:
        return CPU
    return home_of(cast("SparseTensor", tensor).values() if tensor.is_sparse() else tensor)


def moved(tensor: Tensor, device: DeviceLike) -> Tensor:
    """The tensor on a device, with a gradient that flows back. One that is already there is returned itself."""
    target = claimed(device)
    if not settings.uses_devices:
        return tensor
    if tensor.is_sparse():
        if device_name(tensor) != target:
            raise NotImplementedError("a sparse tensor cannot change its device; make it there")
        return tensor
    return transferred(tensor, target)


def move_in_place(tensor: Tensor, device: DeviceLike) -> None:
    """Move a tensor and its gradient, keeping its identity, as a layer does with its parameters."""
    target = claimed(device)
    if settings.uses_devices:
        transfer_in_place(tensor, target)


def placing_results(create: Callable[..., Any]) -> Callable[..., Any]:
    """Make a public function's new tensors live with its tensor arguments, or else on the default device.

    The library's own calls leave them unplaced, to follow whatever tensors they meet.
    """

    @functools.wraps(create)
    def call(*args: object, **kwargs: object) -> object:
        result = create(*args, **kwargs)
        if new_tensors_need_a_device():
            model = next((arg for arg in (*args[:1], kwargs.get("x")) if isinstance(arg, Tensor)), None)
            for tensor in pytree.leaves(result):
                if isinstance(tensor, Tensor) and not getattr(tensor.raw_value, "is_placed", True):
                    move_in_place(tensor, None if model is None else device_name(model))
        return result

    return call
