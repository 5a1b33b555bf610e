"""The description of a model's input."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.core.tensor import Array, Tensor
from oarlock.ir import dtypes

__all__ = ["InputSpec"]


def declared_shape(shape: Sequence[Any]) -> tuple[int, ...]:
    """A shape in which -1 stands for every size that is not known."""
    if not isinstance(shape, list | tuple):
        raise TypeError(f"a shape must be a list or tuple, not {type(shape).__name__}")
    sizes = tuple(-1 if size is None or hasattr(type(size), "as_size") else size for size in shape)
    for size in sizes:
        if not isinstance(size, int | np.integer) or size < -1:
            raise ValueError(
                f"a size must be None, -1 or an integer that is not negative, but {list(shape)} has {size!r}"
            )
    return tuple(map(int, sizes))


class InputSpec:
    """A tensor's shape, dtype and name. A size of None or -1 may differ from call to call."""

    def __init__(
        self,
        shape: Sequence[int | None],
        dtype: dtypes.DTypeLike = "float32",
        name: str | None = None,
        stop_gradient: bool = False,
    ) -> None:
        self.shape = declared_shape(shape)
        self.dtype = dtypes.as_dtype("float32" if dtype is None else dtype)
        self.name, self.stop_gradient = name, stop_gradient

    @classmethod
    def from_tensor(cls, tensor: Tensor, name: str | None = None) -> InputSpec:
        """Describe a tensor."""
        if not isinstance(tensor, Tensor):
            raise ValueError(f"from_tensor takes a Tensor, not {type(tensor).__name__}")
        return cls(tensor.shape, tensor.dtype, name or tensor.name)

    @classmethod
    def from_numpy(cls, ndarray: Array, name: str | None = None) -> InputSpec:
        """Describe an array."""
        return cls(ndarray.shape, ndarray.dtype, name)

    def batch(self, batch_size: int | Sequence[int]) -> InputSpec:
        """Put a size in front of the shape, in place."""
        sizes = batch_size if isinstance(batch_size, list | tuple) else [batch_size]
        if len(sizes) != 1:
            raise ValueError(f"batch_size must be one size, not {batch_size}")
        if not isinstance(sizes[0], int):
            raise TypeError(f"batch_size must be an int, not {type(sizes[0]).__name__}")
        self.shape = declared_shape([*sizes, *self.shape])
        return self

    def unbatch(self) -> InputSpec:
        """Drop the first size, in place."""
        if not self.shape:
            raise ValueError("an InputSpec of shape () has no batch size to drop")
        self.shape = self.shape[1:]
        return self

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash((tuple(self.shape), self.dtype, self.stop_gradient))

    def __repr__(self) -> str:
        return (
            f"InputSpec(shape={self.shape}, dtype={self.dtype}, name={self.name}, stop_gradient={self.stop_gradient})"
        )
