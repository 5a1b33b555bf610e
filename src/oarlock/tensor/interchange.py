"""Exchanging tensors with other libraries through DLPack.

Data is copied in both directions: a tensor's array never changes, which memory shared with a stranger might.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from oarlock.core.conversion import as_tensor
from oarlock.core.tensor import Tensor
from oarlock.device.placement import moved

__all__ = ["from_dlpack", "to_dlpack"]

CPU_DEVICE = (1, 0)
"""DLPack's device type and number."""


class _Capsule:
    """A bare capsule as the object that NumPy asks for one."""

    def __init__(self, capsule: Any) -> None:
        self.capsule = capsule

    def __dlpack__(self, **options: Any) -> Any:
        return self.capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return CPU_DEVICE


def export(x: Tensor, *, copy: bool | None = None, **options: Any) -> Any:
    """The `__dlpack__` method."""
    if copy is False:
        raise BufferError("a tensor cannot be exported without a copy")
    if not x.stop_gradient:
        raise BufferError("a tensor that needs gradients cannot be exported; detach() it first")
    return np.array(x._array("exports a tensor through DLPack"), order="C").__dlpack__(**options)


def to_dlpack(x: Tensor) -> Any:
    """A DLPack capsule with a copy of the data."""
    if not isinstance(x, Tensor):
        raise TypeError(f"to_dlpack takes a Tensor, not {type(x).__name__}")
    return export(x.detach())


def from_dlpack(dlpack: Any, *, device: Any = None, copy: bool | None = None) -> Tensor:
    """A tensor with a copy of the data in a DLPack capsule, or in any object that has `__dlpack__`."""
    if copy is False:
        raise BufferError("a tensor cannot be imported without a copy")
    if not hasattr(dlpack, "__dlpack__") and type(dlpack).__name__ != "PyCapsule":
        raise TypeError(f"from_dlpack takes a capsule or an object with __dlpack__, not {type(dlpack).__name__}")
    source: Any = dlpack if hasattr(dlpack, "__dlpack__") else _Capsule(dlpack)
    return moved(as_tensor(np.from_dlpack(source)), device)
