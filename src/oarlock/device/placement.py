"""Moving tensors between devices."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast

from oarlock.core import pytree
from oarlock.core.autodiff.custom import attach_backward
from oarlock.core.devices import CPU, device_of, placed
from oarlock.core.errors import GraphBreak
from oarlock.core.settings import settings
from oarlock.core.state import effect, local, unrecorded
from oarlock.core.tensor import Tensor, wrap
from oarlock.device.places import claimed
from oarlock.ir import Value

if TYPE_CHECKING:
    from oarlock.sparse.storage import SparseTensor


def device_name(tensor: Tensor) -> str:
    """Where a tensor lives. A graph runs wherever its inputs are, which is taken to be the default device."""
    if not settings.uses_devices or tensor.is_sparse():
        return device_name(cast("SparseTensor", tensor).values()) if settings.uses_devices else CPU
    return settings.device if type(tensor.raw_value) is Value else device_of(tensor.raw_value)


def moved(tensor: Tensor, device: Any) -> Tensor:
    """The tensor on a device, with a gradient that flows back. One that is already there is returned itself."""
    target, recording = claimed(device), local.state.recording
    if not settings.uses_devices:
        return tensor
    if tensor.is_sparse():
        if device_name(tensor) != target:
            raise NotImplementedError("a sparse tensor cannot change its device; make it there")
        return tensor
    if recording is not None:
        if target == settings.device and (target != CPU or not recording.may_break):
            return tensor
        recording.interrupt(GraphBreak("moves a tensor to another device", "move it outside the graph"))
    with unrecorded():
        value = tensor.current_value()
        source, there = device_of(value), placed(value, target)
        if source == target:
            tensor.raw_value = there
            return tensor
        result = wrap(there)
        attach_backward(
            [tensor], [result], lambda grads: [grad if grad is None else moved(grad, source) for grad in grads]
        )
    return result


def move_in_place(tensor: Tensor, device: Any) -> None:
    """Move a tensor and its gradient, keeping its identity, as a layer does with its parameters."""
    target = claimed(device)
    if settings.uses_devices and type(tensor.raw_value) is not Value:
        if device_of(tensor.raw_value) != target:
            effect("moves a tensor to another device")
        with unrecorded():
            tensor.raw_value = placed(tensor.current_value(), target)
        if isinstance(tensor.grad_slot, Tensor):
            move_in_place(tensor.grad_slot, target)


def placing_results(create: Callable[..., Any]) -> Callable[..., Any]:
    """Make a public function's new tensors live with its tensor arguments, or else on the default device.

    The library's own calls leave them unplaced, to follow whatever tensors they meet.
    """

    @functools.wraps(create)
    def call(*args: Any, **kwargs: Any) -> Any:
        result = create(*args, **kwargs)
        if settings.uses_devices and local.state.recording is None:
            model = next((arg for arg in (*args[:1], kwargs.get("x")) if isinstance(arg, Tensor)), None)
            for tensor in pytree.leaves(result):
                if isinstance(tensor, Tensor) and not getattr(tensor.raw_value, "is_placed", True):
                    move_in_place(tensor, None if model is None else device_name(model))
        return result

    return call
