"""Tensor arrays: lists of tensors that a tensor may index and a recorded loop may extend."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, SupportsIndex

from oarlock.core import primitives as P
from oarlock.core.control import arrays, list_edits
from oarlock.core.control.joining import sequence_in
from oarlock.core.conversion import astype
from oarlock.core.shapes import normalize_axis
from oarlock.core.state import grad_mode, in_static_program
from oarlock.core.tensor import Tensor
from oarlock.core.traits import takes_sequences
from oarlock.ir import DTypeLike, TensorType, as_dtype, dtypes
from oarlock.tensor.attribute import shape
from oarlock.tensor.joining import concat, stack

__all__ = ["array_length", "array_read", "array_write", "create_array"]


class TensorArray(list[Any]):
    """A list that knows its dtype. In a static program it holds one cell, with a sequence in it."""

    stop_gradient = False
    zero_type: TensorType | None = None
    """For a gradient: the type of the zeros that its unwritten slots read as."""

    def __init__(self, dtype: DTypeLike, items: Sequence[Tensor] = ()) -> None:
        super().__init__(items)
        self.dtype = as_dtype(dtype)


class _SequenceArray(TensorArray):
    """One that holds a sequence from the start, which Python that was not converted may use as a stack."""

    def append(self, item: Tensor) -> None:
        arrays.append(self, item.new_cell())

    def pop(self, index: SupportsIndex = -1) -> Tensor:
        return list_edits.pop(self, index)


@takes_sequences
def create_array(dtype: DTypeLike, initialized_list: Sequence[Tensor] | None = None) -> TensorArray:
    """A tensor array, empty or with these tensors."""
    items = [] if initialized_list is None else initialized_list
    if not isinstance(items, list | tuple) or not all(isinstance(item, Tensor) for item in items):
        raise TypeError("initialized_list must be a list or tuple of tensors")
    array = TensorArray(dtype)
    arrays.declare(array, array.dtype)
    if sequence_in(array) is not None:
        array = _SequenceArray(dtype, array)
    for item in items:
        arrays.append(array, item.new_cell())
    return array


def _checked(array: object, index: object = None) -> list[Tensor]:
    if not isinstance(array, list):
        raise TypeError(f"a tensor array is a list, not a {type(array).__name__}")
    if isinstance(index, Tensor) and index.ir_type.numel != 1:
        raise ValueError(f"a tensor array's index must be one integer, not a {index.ir_type}")
    return array


@takes_sequences
def array_write(x: Tensor, i: Tensor | int, array: list[Tensor] | None = None) -> list[Tensor]:
    """Put `x` at position `i`, which may be just past the end, and return the array."""
    if not isinstance(x, Tensor):
        raise TypeError(f"a tensor array holds tensors, not a {type(x).__name__}")
    array = _checked(create_array(x.dtype) if array is None else array, i)
    arrays.write(array, i, x.new_cell())
    return array


@takes_sequences
def array_read(array: list[Tensor], i: Tensor | int) -> Tensor:
    """The tensor at position `i`."""
    zero_type = getattr(_checked(array, i), "zero_type", None)
    if zero_type is not None:
        position = P.cast(P.reshape(i, shape=()), dtype=dtypes.int64) if isinstance(i, Tensor) else P.size_value(size=i)
        return P.sequence_read_gradient(array[0], position, type=zero_type)
    with grad_mode(True):  # as with a Python list, taking a tensor out never stops its gradient
        return arrays.read(array, i).new_cell()


@takes_sequences
def array_length(array: list[Tensor]) -> Any:
    """The number of tensors: an int, but in a static program an int64 tensor of shape [1]."""
    sequence = sequence_in(_checked(array))
    if sequence is not None and in_static_program():
        return P.reshape(P.sequence_length(sequence), shape=(1,))
    return arrays.length(array)


@takes_sequences
def tensor_array_to_tensor(
    input: list[Tensor], axis: int = 1, use_stack: bool = False, name: str | None = None
) -> tuple[Tensor, Tensor]:
    """The tensors concatenated or stacked, and the size of each along `axis`. Only `tensor.manipulation` has it."""
    joined, sequence = (stack if use_stack else concat)(_checked(input), axis), sequence_in(input)
    if sequence is None:
        sizes = stack([shape(item)[normalize_axis(axis, item.ndim)] for item in input])
    else:
        shapes = arrays.flattened(sequence)[1]
        sizes = shapes[:, normalize_axis(axis, shapes.shape[1])]
    return joined, astype(sizes, dtypes.int32) if in_static_program() else sizes
