"""How arrays lie in memory, and what a program that expects them to lie otherwise does about it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from oarlock.compiler.backends.cpu.arrays import new_array
from oarlock.compiler.schedule.memory import BufferView, Layout, Order, Strided
from oarlock.core import primitives as P
from oarlock.core.locks import cached_property
from oarlock.core.tensor import Array
from oarlock.ir import Block, sizes

_ALWAYS_COPIED = 1 << 10
"""An input with fewer elements is copied into the layout that a program expects, rather than given another."""
_READ_IN_PLACE_FROM = 1 << 15
"""The same for a slice or a broadcast."""
_ELEMENTS_PER_OPERATION, _OPERATIONS_PER_PROGRAM = 1 << 19, 16
"""What compiling costs, in elements copied."""


def order_of(array: Array) -> tuple[int, ...]:
    if array.flags.c_contiguous:
        return tuple(range(array.ndim))
    return BufferView(None, 0, array.shape, array.strides).order()  # type: ignore[arg-type]


class StridedInputs:
    """A slice or a broadcast is copied at first. Once that has taken as long as compiling, it is read where it lies."""

    def __init__(self, block: Block, overwritten: Iterable[int]) -> None:
        self._block, self._overwritten, self._elements_copied = block, set(overwritten), 0

    @cached_property
    def _cost_of_compiling(self) -> int:
        return _ELEMENTS_PER_OPERATION * (sum(1 for _ in self._block.walk()) + _OPERATIONS_PER_PROGRAM)

    def _has_copied_enough(self) -> bool:
        return self._elements_copied > 0 and self._elements_copied >= self._cost_of_compiling

    def earns_a_program(self, arrays: Sequence[Array], copied: Iterable[int]) -> bool:
        """Count the copies of one call. True for the call that brings them to enough."""
        if self._has_copied_enough():
            return False
        self._elements_copied += sum([size for n in copied if (size := arrays[n].size) >= _READ_IN_PLACE_FROM])
        return self._has_copied_enough()

    def layouts_for(self, arrays: Sequence[Array]) -> tuple[Layout, ...]:
        layouts = tuple(map(self._best_layout, range(len(arrays)), arrays))
        self.earns_a_program(arrays, [number for number, layout in enumerate(layouts) if isinstance(layout, Strided)])
        return layouts if self._has_copied_enough() else tuple(map(order_of, arrays))

    def _best_layout(self, number: int, array: Array) -> Layout:
        order = order_of(array)
        if array.size < _READ_IN_PLACE_FROM or number in self._overwritten or _is_dense(array, order):
            return order
        strides = [0 if size == 1 else stride for size, stride in zip(array.shape, array.strides)]
        may_vary = sizes.symbols_of(self._block.arguments[number].type) and max(strides) > array.itemsize
        if may_vary or any(stride < 0 or stride % array.itemsize for stride in strides):
            return order
        return Strided(tuple(stride // array.itemsize for stride in strides))


def _is_dense(array: Array, order: Order) -> bool:
    return array.transpose(order).flags.c_contiguous


def suits(array: Array, order: Order) -> bool:
    """Whether an array is in this order, or would be copied for any other program too."""
    return array.size < _ALWAYS_COPIED or _is_dense(array, order) or not _is_dense(array, order_of(array))


def serves(layout: Layout, array: Array, wanted: Layout) -> bool:
    """Whether a program for one layout is as good for an array as one for the wanted layout."""
    if isinstance(layout, Strided) or isinstance(wanted, Strided):
        return layout == wanted
    return suits(array, layout)


def arranged(array: Array, layout: Layout) -> Array:
    """The array or a copy of it, in a layout that serves it or is dense."""
    if isinstance(layout, Strided) or _is_dense(array, layout):
        return array
    seen = array.transpose(layout)
    copy: Array = new_array(seen.shape, seen.dtype)
    copy[...] = seen
    return copy.transpose(P.inverse_permutation(layout))


def laid_out_like(view: BufferView) -> NDArray[np.generic]:
    """A tiny array with a dense view's dtype, order and axes of size 1."""
    shape = [1 if view.shape[axis] == 1 else 2 for axis in view.order()]
    return np.empty(shape, view.buffer.dtype.numpy).transpose(P.inverse_permutation(view.order()))
