"""The handle on a tensor's data that `Tensor.get_tensor` gives."""

from __future__ import annotations

from typing import Any

import numpy as np

from oarlock.core import primitives as P
from oarlock.core.argument_types import TensorLike
from oarlock.core.tensor import Array, Tensor
from oarlock.device.places import DeviceLike


class DenseTensor:
    """Reads and replaces the data of a tensor, unseen by the tape."""

    def __init__(self, owner: Tensor) -> None:
        self._owner = owner

    def set(self, array: TensorLike, place: DeviceLike = None) -> None:
        """Replace the data by a copy of `array`, of any shape and dtype."""
        owner, new = self._owner, Tensor(np.array(array), place=place or self._owner.place)
        if new.place != owner.place:
            raise NotImplementedError(f"set cannot move a tensor from {owner.place} to {new.place}; use Tensor.to")
        if new.ir_type == owner.ir_type:
            owner.set_value(new)
        else:
            owner.data = new

    def shape(self) -> list[int]:
        """The size of each axis."""
        return self._owner.shape

    _get_dims = shape

    def _share_data_with(self, other: DenseTensor) -> None:
        """Take the other's data, without a copy. Later writes to one do not show in the other."""
        self._owner.data = other._owner

    def _clear(self) -> None:
        """Give up the data's memory. The tensor keeps its shape, and counts as uninitialized until it is written."""
        owner = self._owner
        owner.view_link = None
        owner.hold_value(P.zeros_of(owner.ir_type).raw_value, owner.grad_edge)
        vars(owner)["_cleared_at"] = owner.write_stamp

    def _is_initialized(self) -> bool:
        return self._owner._is_initialized()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return self._owner.__array__(dtype, copy)
