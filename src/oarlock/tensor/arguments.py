"""Reading the arguments that several tensor functions share."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import TypeVar, cast

from oarlock.core.argument_types import IntLike, IntsLike, ShapeLike, is_several
from oarlock.core.conversion import astype, number_category, wider_dtype
from oarlock.core.primitives.known_values import contents_at_hand
from oarlock.core.shapes import expect_equal, normalize_axis
from oarlock.core.symbolic import wrap_size
from oarlock.core.tensor import Tensor
from oarlock.ir import DType, DTypeLike, as_dtype, dtypes

Sizes = TypeVar("Sizes", bound=ShapeLike)


def is_literal(size: object, number: int) -> bool:
    """Whether a size is this plain integer. Asking decides nothing about a symbolic one."""
    return type(size) is int and size == number


def is_fractional(number: object) -> bool:
    """Whether a number or a tensor is of a kind that holds fractions."""
    return number.dtype.is_inexact if isinstance(number, Tensor) else number_category(number) is dtypes.Category.FLOAT


def integers(items: IntsLike) -> list[int]:
    """One integer or several, in a list or a tensor, as Python integers."""
    if isinstance(items, Tensor):
        items = items.host_array("takes an axis or a count from a tensor").tolist()
    return [operator.index(item) for item in (items if is_several(items) else [items])]


def distinct_axes(axes: IntsLike, ndim: int) -> list[int]:
    """Axes counted from the front, in the order given."""
    positions = [normalize_axis(axis, ndim) for axis in integers(axes)]
    if len(set(positions)) != len(positions):
        raise ValueError(f"axes {integers(axes)} name one axis twice")
    return positions


def expect_same_shape(a: Sequence[int], b: Sequence[int], problem: str) -> None:
    """Raise `ValueError(problem)` unless the shapes are equal: now, or else when the graph runs."""
    expect_equal(len(a), len(b), problem)
    for size, other in zip(a, b):
        expect_equal(size, other, problem)


def tensor_list(tensors: object, function: str) -> list[Tensor]:
    """A non-empty list or tuple of tensors."""
    if not isinstance(tensors, list | tuple) or not all(isinstance(item, Tensor) for item in tensors):
        raise TypeError(f"{function} takes a list or tuple of tensors")
    if not tensors:
        raise ValueError(f"{function} needs at least one tensor")
    return list(tensors)


def with_common_dtype(tensors: Sequence[Tensor], function: str) -> list[Tensor]:
    """Tensors of one dtype. Only floating-point and complex ones are promoted."""
    dtype, *others = dict.fromkeys([tensor.dtype for tensor in tensors])
    for other in others:
        if not (dtype.is_inexact and other.is_inexact):
            raise TypeError(f"{function}: the tensors must have one dtype, not {dtype.label} and {other.label}")
        dtype = wider_dtype(dtype, other)
    return [astype(tensor, dtype) for tensor in tensors] if others else list(tensors)


def index_dtype(dtype: DTypeLike) -> DType:
    """The dtype asked for indices, which must be int32 or int64."""
    found = as_dtype(dtype)
    if found not in (dtypes.int32, dtypes.int64):
        raise TypeError(f"indices are int32 or int64, not {found.label}")
    return found


def known_size(tensor: Tensor) -> IntLike:
    """The value of a tensor of one integer if no graph has to run to find it, or else the tensor."""
    if not tensor.dtype.is_integer or tensor.ir_type.numel != 1:
        return tensor
    known = contents_at_hand(tensor)
    return tensor if known is None else wrap_size(known.item())


def truncated(sizes: Sizes) -> Sizes:
    """A tensor of floats as integers, for the functions whose sizes Paddle casts. Anything else stays."""
    return cast(Sizes, astype(sizes, dtypes.int64)) if isinstance(sizes, Tensor) and sizes.dtype.is_inexact else sizes
