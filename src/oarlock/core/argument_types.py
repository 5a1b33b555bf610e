"""The forms in which the API takes numbers, sizes and data.

A symbolic size passes for an `int`, and a number that a tensor decides for an `int` or a `float`.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, cast

import numpy as np

from oarlock.core.tensor import Array, Tensor

if TYPE_CHECKING:
    from typing_extensions import TypeIs

Item = TypeVar("Item")

IntLike: TypeAlias = int | Tensor
"""An integer, or a tensor that holds one."""
FloatLike: TypeAlias = float | Tensor
"""A real number, or a tensor that stands in its place."""
Operand: TypeAlias = complex | Tensor
"""A tensor, or a Python number, which takes the dtype of the tensor that it meets."""
TensorLike: TypeAlias = "Tensor | Array | np.generic | complex | Sequence[TensorLike]"
"""Whatever `to_tensor` takes."""

Ints: TypeAlias = int | Sequence[int]
"""One integer for each axis, or one for all."""
IntsLike: TypeAlias = IntLike | Sequence[IntLike]
"""One integer or several, such as axes or offsets. Tensors may hold some or all of them."""
ShapeLike: TypeAlias = IntsLike
PaddingLike: TypeAlias = str | int | Sequence[Ints]
"""A mode ("SAME" or "VALID"), one width, one or two for each spatial axis, or a pair for every axis."""


def is_several(items: object) -> TypeIs[Sequence[Any]]:
    """Whether an argument lists values, rather than being one number or a 0-d tensor."""
    return isinstance(items, Iterable) and getattr(items, "ndim", None) != 0


def as_list(items: Item | Sequence[Item] | None) -> list[Item]:
    """None, one item, or a list or tuple of them, as a list."""
    if items is None:
        return []
    return list(items) if isinstance(items, list | tuple) else [cast(Item, items)]
