"""What `Tensor.shape` and `Tensor.size` give: a list and an int that also answer to PyTorch's spellings."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, SupportsIndex

_item: Callable[..., Any] = list.__getitem__


class TensorShape(list[int]):
    """A list of sizes that also equals a tuple and joins with one. It is `paddle.Size`."""

    __slots__ = ()
    _reports_its_effects = True

    def numel(self) -> int:
        """The number of elements in a tensor of this shape."""
        return math.prod(self)

    def __getitem__(self, index: SupportsIndex | slice) -> Any:
        found = _item(self, index)
        return TensorShape(found) if type(index) is slice else found

    def __add__(self, other: Sequence[int]) -> TensorShape:  # type: ignore[override]
        return TensorShape([*self, *other]) if isinstance(other, list | tuple) else NotImplemented

    def __radd__(self, other: Sequence[int]) -> TensorShape:
        # A list goes its own way, or `sizes += x.shape` would make a new list instead of extending that one.
        return TensorShape([*other, *self]) if isinstance(other, tuple) else NotImplemented

    def __eq__(self, other: object) -> bool:
        return list.__eq__(self, list(other) if isinstance(other, tuple) else other)

    def __ne__(self, other: object) -> bool:
        return list.__ne__(self, list(other) if isinstance(other, tuple) else other)

    def __reduce__(self) -> tuple[object, ...]:
        """Files hold a plain list, which every reader knows."""
        return list, (), None, iter(self)


class ElementCount(int):
    """The number of elements. Calling it gives the shape, or the size of one axis."""

    shape: TensorShape

    def __call__(self, dim: int | None = None) -> TensorShape | int:
        return size_of(self.shape, dim)

    def as_size(self) -> int:
        return int(self)

    def __reduce__(self) -> tuple[object, ...]:
        return int, (int(self),)


def size_of(shape: TensorShape, dim: int | None) -> TensorShape | int:
    """What `x.size(dim)` gives."""
    if dim is not None and not -len(shape) <= dim < len(shape):
        raise IndexError(f"axis {dim} is out of range for a tensor of {len(shape)} dimensions")
    return TensorShape(shape) if dim is None else shape[dim]
