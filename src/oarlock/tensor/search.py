"""Finding elements: extremes and conditions. As in Paddle, sorting is found here too."""

from __future__ import annotations

from typing import Any

from oarlock.core import mutation
from oarlock.core import primitives as P
from oarlock.core.argument_types import IntLike, Operand
from oarlock.core.conversion import astype, promote
from oarlock.core.declaration import declared
from oarlock.core.shapes import expect_at_least, normalize_axis
from oarlock.core.tensor import Tensor
from oarlock.core.views import without_gradient
from oarlock.ir import DTypeLike, Shape, dtypes
from oarlock.tensor import sorting
from oarlock.tensor.arguments import index_dtype
from oarlock.tensor.folds import reduce_as
from oarlock.tensor.lines import flat, length, unraveled, with_axis
from oarlock.tensor.nucleus import top_p_sampling
from oarlock.tensor.shaping import broadcast_tensors
from oarlock.tensor.sorting import *  # noqa: F403

__all__ = ["argmax", "argmin", "argwhere", "masked_select", "nonzero", "top_p_sampling", "where", "where_"]
__all__ += sorting.__all__


def _extreme_position(largest: bool, x: Tensor, axis: IntLike | None, keepdim: bool, dtype: DTypeLike) -> Tensor:
    x, shape = without_gradient(x), x.ir_type.shape
    along = 0 if axis is None else normalize_axis(axis, len(shape))
    kept: Shape
    dropped: Shape
    if axis is None or not shape:
        x, kept, dropped = flat(x), (1,) * len(shape), ()
    else:
        kept, dropped = (*shape[:along], 1, *shape[along + 1 :]), (*shape[:along], *shape[along + 1 :])
    expect_at_least(x.shape[along], 1, f"an empty axis of shape {list(shape)} has no largest or smallest element")
    positions = sorting.first_extreme(x, axis=along, largest=largest)
    return astype(P.reshape(positions, shape=kept if keepdim else dropped), index_dtype(dtype))


@declared(keepdims="keepdim")
def argmax(
    x: Tensor, axis: IntLike | None = None, keepdim: bool = False, dtype: DTypeLike = "int64", name: str | None = None
) -> Tensor:
    """Where the largest element first occurs along an axis, or in the flattened tensor."""
    return _extreme_position(True, x, axis, keepdim, dtype)


@declared(keepdims="keepdim")
def argmin(
    x: Tensor, axis: IntLike | None = None, keepdim: bool = False, dtype: DTypeLike = "int64", name: str | None = None
) -> Tensor:
    """Where the smallest element first occurs along an axis, or in the flattened tensor."""
    return _extreme_position(False, x, axis, keepdim, dtype)


def where(condition: Tensor, x: Operand | None = None, y: Operand | None = None, name: str | None = None) -> Any:
    """`x` where the condition holds and `y` elsewhere. With neither, `nonzero(condition, as_tuple=True)`."""
    if x is None and y is None:
        return nonzero(condition, as_tuple=True)
    if x is None or y is None:
        raise ValueError("where: give both x and y, or neither")
    return P.where(astype(condition, dtypes.bool_), *promote(x, y))


def where_(condition: Tensor, x: Tensor, y: Operand, name: str | None = None) -> Tensor:
    """`where`, with the result stored in `x`."""
    return mutation.write(x, where(condition, x.new_cell(), y))


@declared(defines_sizes=True)
def nonzero(x: Tensor, as_tuple: bool = False) -> Any:
    """The indices of the elements that are not zero: one row for each, or one vector for each axis."""
    positions = P.nonzero(astype(x, dtypes.bool_))
    columns = unraveled(positions, x.ir_type.shape)
    if as_tuple:
        return tuple(columns)
    if not x.ndim:
        return P.filled((length(positions), 0), 0, dtypes.int64)
    return P.concatenate(*[with_axis(column, 1) for column in columns], axis=1)


def argwhere(input: Tensor) -> Tensor:
    """One row of indices for each element that is not zero."""
    indices: Tensor = nonzero(input)
    return indices


def _masked_select_vjp(grad: Tensor, x: Tensor, mask: Tensor) -> Tensor:
    whole, mask = broadcast_tensors([x, mask])
    places = P.cumulative_sum(astype(flat(mask), dtypes.int64), axis=0)
    spread = P.reshape(P.gather(P.pad(grad, [(1, 0)]), places, axis=0), shape=whole.ir_type.shape)
    return reduce_as(P.where(mask, spread, P.scalar(0, grad.dtype)), x)


@declared(vjp={"x": _masked_select_vjp}, defines_sizes=True)
def masked_select(x: Tensor, mask: Tensor, name: str | None = None) -> Tensor:
    """A vector of the elements at which `mask` is true. The two broadcast against each other."""
    if mask.dtype is not dtypes.bool_:
        raise TypeError(f"masked_select: the mask must be bool, not {mask.dtype.label}")
    x, mask = broadcast_tensors([x, mask])
    return P.gather(flat(x), P.nonzero(mask), axis=0)
