"""Choosing the device on which new tensors live."""

from __future__ import annotations

import re

from oarlock.compiler.backends.xla import discovery
from oarlock.core.settings import settings
from oarlock.core.tensor import Tensor
from oarlock.device.placement import device_name
from oarlock.device.places import CPUPlace, DeviceLike, Place, as_place, claimed

_NAME = re.compile(r"(cpu|gpu|cuda|xpu)(?::(\d+))?")


def set_device(device: DeviceLike) -> Place:
    """Choose where new tensors live: "cpu", "gpu", "gpu:N" or "xla:cpu". One that is absent raises ValueError."""
    if device == 0 and not discovery.gpus():
        device = CPUPlace()  # the first device of the only kind that there is
    settings.change(device=claimed(device))
    return as_place(None)


def get_device(input: Tensor | None = None) -> str | int:
    """The name of the device on which new tensors live; or, given a tensor, its GPU's number (-1 for none)."""
    if input is None:
        return settings.device
    place = as_place(device_name(input))
    return place.get_device_id() if place.is_gpu_place() else -1


def current_device() -> int:
    """The number of the device on which new tensors live."""
    return as_place(None).get_device_id()


class device_guard:
    """Within it, new tensors live on this device. None keeps the one in force."""

    def __init__(self, device: DeviceLike = None) -> None:
        self._device = device
        self._outer: list[str] = []

    def __enter__(self) -> None:
        outer = settings.device
        set_device(self._device)
        self._outer.append(outer)

    def __exit__(self, *error: object) -> None:
        set_device(self._outer.pop())


class Device(str):
    """A device's name with PyTorch's `type` and `index`. It need not exist until it is used, as by a `with`."""

    type: str
    index: int | None  # type: ignore[assignment]
    _guard: device_guard

    def __new__(cls, type: str | int | Place, index: int | None = None) -> Device:
        kind, number = _parts_of(type)
        if kind == "cpu":
            index = None
        elif index is None:
            index = number
        if index is not None and index < 0:
            raise ValueError(f"a device's index cannot be negative, as {index} is")
        self = super().__new__(cls, kind if index is None else f"{kind}:{index}")
        self.type, self.index = kind, index
        self._guard = device_guard(str(self))
        return self

    def __enter__(self) -> None:
        self._guard.__enter__()

    def __exit__(self, *error: object) -> None:
        self._guard.__exit__(*error)

    def __reduce__(self) -> tuple[object, tuple[str]]:
        return Device, (str(self),)


def _parts_of(device: str | int | Place) -> tuple[str, int]:
    if isinstance(device, int):
        return "cuda", device
    if not isinstance(device, str | Place):
        raise TypeError(f"a device must be a name, a number or a place, not {type(device).__name__}")
    found = _NAME.fullmatch(device.name if isinstance(device, Place) else device.lower())
    if found is None:
        raise ValueError(f"{device!r} is not a device's name, such as 'cpu' or 'cuda:0'")
    return found[1], int(found[2] or 0)


def get_default_device() -> Device:
    """The device on which new tensors live."""
    place = as_place(None)
    return Device("cuda", place.get_device_id()) if place.is_gpu_place() else Device("cpu")


def set_default_device(device: DeviceLike = None) -> None:
    """`set_device` under PyTorch's name."""
    set_device(device)
