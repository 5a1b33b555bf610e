"""Immutable sequences: tensor arrays, and the stacks that a loop's backward reads. They exist only in graphs.

A sequence may have gaps. As a gradient, a gap stands for one that was never reached.
"""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from oarlock.core import primitives as P
from oarlock.core.primitive import primitive
from oarlock.core.tensor import Array, Tensor
from oarlock.ir import Kind, SequenceType, TensorType, Type, dtypes
from oarlock.ir.sizes import fresh_symbol
from oarlock.ir.types import common_element

Items = tuple[Any, ...]
MISSING_ELEMENT = "element {value} of a tensor array of length {size} is read, but was never written"


def _item_at(items: Items, index: Array) -> Any:
    """None for a gap, and outside the sequence."""
    return items[int(index)] if 0 <= int(index) < len(items) else None


@primitive(Kind.SEQUENCE, lambda *, type: type)
def sequence_empty(*, type: SequenceType) -> Items:
    return ()


@primitive(Kind.SEQUENCE, lambda items: TensorType(dtypes.int64, ()))
def sequence_length(items: Items) -> Array:
    return np.array(len(items), np.int64)


@primitive(Kind.SEQUENCE, lambda items, index: TensorType(dtypes.bool_, ()))
def sequence_holds(items: Items, index: Array) -> Array:
    return np.array(_item_at(items, index) is not None)


@primitive(
    Kind.SEQUENCE,
    lambda items, index, drops: items,
    {"items": lambda grad, index, drops: sequence_drop(grad, index, drops)},
)
def sequence_drop(items: Items, index: Array, drops: Array) -> Items:
    """The sequence with a gap in place of one item, if `drops` holds."""
    if not drops or _item_at(items, index) is None:
        return items
    return (*items[: int(index)], None, *items[int(index) + 1 :])


def _written_item_vjp(grad: Tensor, index: Tensor, item_type: Type) -> Tensor:
    found: Tensor = sequence_read_gradient(grad, index, type=item_type)
    if isinstance(item_type, TensorType):
        found.grad_presence = sequence_holds(grad, index)
    return found


@primitive(
    Kind.SEQUENCE,
    lambda items, index, item: SequenceType(item.dtype, common_element(items.element, item)),
    {
        "items": lambda grad, index: sequence_drop(grad, index, P.scalar(True, dtypes.bool_)),
        "item": _written_item_vjp,
    },
)
def sequence_write(items: Items, index: Array, item: object) -> Items:
    """The sequence with an item at `index`, which must not be negative. It grows as needed."""
    position = int(index)
    return (*items[:position], *[None] * (position - len(items)), item, *items[position + 1 :])


def _element_type(items: SequenceType, index: TensorType) -> Type:
    if items.element is None:
        raise IndexError("the tensor array is read before anything was written to it")
    if isinstance(items.element, SequenceType):
        return items.element
    return items.element.with_shape(fresh_symbol() if size is None else size for size in items.element.shape)


def _read_vjp(grad: Tensor, items_type: SequenceType, index: Tensor) -> Tensor:
    items = sequence_write(sequence_empty(type=items_type), index, grad)
    return items if grad.grad_presence is None else sequence_drop(items, index, P.bitwise_not(grad.grad_presence))


@primitive(Kind.SEQUENCE, _element_type, {"items": _read_vjp}, can_fail=True, defines_sizes=True)
def sequence_read(items: Items, index: Array) -> Any:
    if (item := _item_at(items, index)) is None:
        raise P.requirement_error("IndexError", MISSING_ELEMENT, int(index), len(items))
    return item


@primitive(Kind.SEQUENCE, lambda items, index, *, type: type, {"items": _read_vjp})
def sequence_read_gradient(items: Items, index: Array, *, type: Any) -> Any:
    """An item of a known type, or zeros if there is none."""
    if (item := _item_at(items, index)) is not None:
        return item
    return () if isinstance(type, SequenceType) else np.zeros(type.shape, type.dtype.numpy)


def _marked_vjp(grad: Tensor, x_type: TensorType) -> Tensor:
    (size,) = x_type.shape
    found: Tensor = P.narrow(grad, 0, 0, size).new_cell()
    found.grad_presence = P.cast(P.reshape(P.narrow(grad, 0, size, 1), shape=()), dtype=dtypes.bool_)
    return found


@primitive(
    Kind.MOVEMENT,
    lambda x: x.with_shape((x.shape[0] + 1,)),
    {"x": _marked_vjp},
    lowering=lambda x: P.concatenate(x, P.filled((1,), 0, x.dtype), axis=0),
)
def append_mark(x: Array) -> Array:
    """A vector, then a zero. The vector's gradient is absent where that of this mark is zero."""
    return np.concatenate([x, np.zeros(1, x.dtype)])


def _sum_of_items(a: Any, b: Any) -> Any:
    if a is None or b is None:
        return b if a is None else a
    return tuple(itertools.starmap(_sum_of_items, itertools.zip_longest(a, b))) if isinstance(a, tuple) else a + b


@primitive(
    Kind.SEQUENCE,
    lambda a, b: SequenceType(a.dtype, common_element(a.element, b.element)),
    {"a": lambda grad: grad, "b": lambda grad: grad},
)
def sequence_add(a: Items, b: Items) -> Any:
    return _sum_of_items(a, b)
