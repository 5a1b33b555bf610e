"""Sequences on the device: as XLA cannot grow an array, each has room for a fixed number of items of one shape.

A computation that writes beyond that room fails, and is run again with more.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from oarlock.core import primitives as P
from oarlock.ir import Block, OpDef, SequenceType, TensorType, sizes

_FEWEST_ITEMS, _MOST_FIRST_ITEMS = 4, 256
_FIRST_BYTES = 256 << 20


class OutOfRoom(Exception):
    """Its argument is the position that could not be written."""


class Stack(NamedTuple):
    items: jax.Array
    """Zeros where nothing was written."""
    is_written: jax.Array
    length: jax.Array

    def holds(self, index: jax.Array) -> jax.Array:
        is_written = lax.dynamic_index_in_dim(self.is_written, index, keepdims=False)
        return jnp.logical_and((index >= 0) & (index < self.length), is_written)

    def read(self, index: jax.Array) -> jax.Array:
        item = lax.dynamic_index_in_dim(self.items, index, keepdims=False)
        return jnp.where(self.holds(index), item, jnp.zeros_like(item))

    def write(self, index: jax.Array, item: jax.Array) -> Stack:
        items = lax.dynamic_update_index_in_dim(self.items, item, index, 0)
        is_written = lax.dynamic_update_index_in_dim(self.is_written, np.True_, index, 0)
        return Stack(items, is_written, jnp.maximum(self.length, index + 1))

    def drop(self, index: jax.Array, drops: jax.Array) -> Stack:
        is_dropped = drops & self.holds(index)
        item, was_written = (lax.dynamic_index_in_dim(part, index, keepdims=False) for part in self[:2])
        items = lax.dynamic_update_index_in_dim(self.items, jnp.where(is_dropped, jnp.zeros_like(item), item), index, 0)
        is_written = lax.dynamic_update_index_in_dim(self.is_written, was_written & ~is_dropped, index, 0)
        return Stack(items, is_written, self.length)

    def add(self, other: Stack) -> Stack:
        return Stack(
            self.items + other.items, self.is_written | other.is_written, jnp.maximum(self.length, other.length)
        )


LOWERINGS: dict[OpDef, Callable[..., Any]] = {
    P.sequence_length: lambda stack: stack.length,
    P.sequence_drop: Stack.drop,
    P.sequence_holds: Stack.holds,
    P.sequence_read: Stack.read,
    P.sequence_read_gradient: Stack.read,
    P.sequence_write: Stack.write,
}


def can_hold(type_: SequenceType) -> bool:
    """Whether all the items of such a sequence are tensors of one shape."""
    return type_.element is None or (isinstance(type_.element, TensorType) and None not in type_.element.shape)


def conformed(stack: Stack | None, type_: SequenceType, capacity: int) -> Stack:
    """A stack of this type. One whose items have another shape is still empty, as only writing gives them one."""
    shape: Any = (capacity, *(type_.element.shape if isinstance(type_.element, TensorType) else ()))
    if stack is not None and stack.items.shape == shape:
        return stack
    return Stack(jnp.zeros(shape, type_.dtype.numpy), jnp.zeros(capacity, np.bool_), jnp.int64(0))


def first_capacity(block: Block) -> int:
    """Room for many iterations if they are small, since each shortage costs a compilation."""
    written = [op.operands[2].tensor_type for op in block.walk() if op.definition is P.sequence_write]
    nbytes = sum(sizes.estimate(type_.numel) * type_.dtype.itemsize for type_ in written)
    return max(_FEWEST_ITEMS, min(_MOST_FIRST_ITEMS, _FIRST_BYTES // max(nbytes, 1)))
