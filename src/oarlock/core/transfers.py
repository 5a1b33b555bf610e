"""A dense tensor's device. A graph's values have none: it runs wherever its inputs are."""

from __future__ import annotations

from oarlock.core.autodiff.custom import attach_backward
from oarlock.core.devices import CPU, device_of, placed
from oarlock.core.errors import GraphBreak
from oarlock.core.notices import effect
from oarlock.core.settings import settings
from oarlock.core.state import local, unrecorded
from oarlock.core.tensor import Tensor, wrap
from oarlock.ir import Value


def home_of(tensor: Tensor) -> str:
    """Where it lives. For a graph's value that is taken to be the default device."""
    return settings.device if type(tensor.raw_value) is Value else device_of(tensor.raw_value)


def new_tensors_need_a_device() -> bool:
    return settings.uses_devices and local.state.recording is None


def transferred(tensor: Tensor, target: str) -> Tensor:
    """The tensor on a device, with a gradient that flows back. One that is already there is returned itself."""
    recording = local.state.recording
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
            [tensor], [result], lambda grads: [grad if grad is None else transferred(grad, source) for grad in grads]
        )
    return result


def transfer_in_place(tensor: Tensor, target: str) -> None:
    """Move its data and its gradient's, if it has any."""
    if type(tensor.raw_value) is Value:
        return
    if device_of(tensor.raw_value) != target:
        effect("moves a tensor to another device")
    with unrecorded():
        tensor.raw_value = placed(tensor.current_value(), target)
    if isinstance(tensor.grad_slot, Tensor):
        transfer_in_place(tensor.grad_slot, target)
