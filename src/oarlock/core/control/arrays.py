"""Lists of tensors whose length a tensor decides.

Such a list stays a Python list, but until the graph runs it holds one cell with a sequence in place of its
items. Every function here takes either kind.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from oarlock.core import primitives as P
from oarlock.core.autodiff.custom import CustomNode
from oarlock.core.autodiff.tape import Gradients
from oarlock.core.control.joining import as_sequence, sequence_in
from oarlock.core.control.loop import carry
from oarlock.core.conversion import as_tensor
from oarlock.core.errors import GraphBreak
from oarlock.core.primitives.known_values import known_array
from oarlock.core.shapes import expect_equal, normalize_axis
from oarlock.core.state import grad_mode, in_static_program, local
from oarlock.core.symbolic import Number
from oarlock.core.tensor import Tensor, element_of
from oarlock.ir import Dim, DType, SequenceType, TensorType, dtypes, sizes


def as_recorded(items: list[Any], dtype: DType) -> Tensor:
    """Make a list hold a sequence, if it does not yet, and return that."""
    if sequence_in(items) is None:
        assert local.state.recording is not None
        local.state.recording.holds_sequence(items)
        items[:] = [as_sequence(items, SequenceType(dtype, None))]
    return items[0]  # type: ignore[no-any-return]


def declare(items: list[Any], dtype: DType) -> None:
    """Say that a list is a new tensor array. A static program may be asked for its gradient as it is now."""
    if in_static_program() and dtype.is_inexact:
        as_recorded(items, dtype).stop_gradient = False


def position_in(items: list[Any], index: Any) -> int | Tensor:
    """An int if Python can do the indexing itself."""
    recording = local.state.recording
    if type(index) is Number and not index.is_decidable:
        index = index.tensor
    if not isinstance(index, Tensor):
        return P.size_value(size=index) if sequence_in(items) is not None else int(index)
    if not index.dtype.is_integer:
        raise TypeError(f"a tensor array's index must be an integer, not {index.dtype.label}")
    position: Tensor = P.cast(P.reshape(index, shape=()), dtype=dtypes.int64)
    if recording is None:
        return int(position)
    known = None if sequence_in(items) is not None else known_array(recording, position)
    return position if known is None else int(known)


def from_front(sequence: Tensor, position: Tensor) -> Tensor:
    """A position that, as in Python, counts from the end if it is negative."""
    return P.where(position < 0, position + P.sequence_length(sequence), position)


def length(items: list[Any]) -> Any:
    """An int, or a `Number`."""
    sequence = sequence_in(items)
    return len(items) if sequence is None else Number(P.sequence_length(sequence))


def read(items: list[Tensor], index: Any) -> Tensor:
    position = position_in(items, index)
    if isinstance(position, int) or not items:
        if not items or not -len(items) <= position < len(items):
            raise IndexError(f"element {index if items else 0} of a tensor array of length {len(items)} is read")
        return items[position]
    sequence = as_sequence(items)
    assert sequence is not None
    return _listed(P.sequence_read(sequence, from_front(sequence, position)))


def _listed(item: Tensor) -> Tensor:
    assert local.state.recording is not None
    local.state.recording.listed(item)
    return item


def write(items: list[Any], index: Any, item: Any, *, may_append: bool = True) -> None:
    """Replace an element, or add one at the end."""
    position = position_in(items, index)
    problem = "element {value} of a tensor array is written, beyond its end"
    if isinstance(position, int):
        if not -len(items) <= position < len(items) + may_append:
            raise IndexError(problem.format(value=position))
        items[position : position + 1 or None] = [item]
        return
    item = as_tensor(item)
    sequence = as_recorded(items, item.dtype)
    size = P.sequence_length(sequence)
    position = P.require(
        position, (position >= -size) & (position < size + int(may_append)), error="IndexError", problem=problem
    )
    _store(sequence, from_front(sequence, position), item)


def append(items: list[Any], item: Tensor) -> None:
    sequence = sequence_in(items)
    if sequence is None:
        items.append(item)
    else:
        _store(sequence, P.sequence_length(sequence), item)


def extend(items: list[Any], more: Any) -> None:
    assert local.state.recording is not None
    for item in list(more):
        if sequence_in(items) is not None and not isinstance(item, Tensor):
            reason = f"adds a {type(item).__name__} to a list of tensors whose length depends on a tensor"
            local.state.recording.interrupt(GraphBreak(reason))
        append(items, item)


class Extensible:
    """A list that holds a sequence, as the left side of `+` or `+=`."""

    def __init__(self, items: list[Any]) -> None:
        self.items = items

    def __iadd__(self, more: Any) -> list[Any]:
        extend(self.items, more)
        return self.items

    def __add__(self, more: Any) -> list[Any]:
        assert local.state.recording is not None
        copy = [item.new_cell() for item in self.items]
        local.state.recording.holds_sequence(copy)
        return Extensible(copy).__iadd__(more)


def total(sequence: Tensor, start: Any) -> Any:
    """Python's `sum`."""
    return _over_items(sequence, lambda item, so_far: (so_far + item,), start)[0]


def _store(sequence: Tensor, position: Tensor, item: Tensor) -> None:
    with grad_mode(True):  # putting a tensor in a list never stops its gradient
        written = P.sequence_write(sequence, position, _listed(item))
    sequence.hold_value(written.raw_value, written.grad_edge)


def _over_items(sequence: Tensor, step: Callable[..., tuple[Any, ...]], *state: Any) -> list[Any]:
    count = P.sequence_length(sequence)

    def iteration(position: Tensor, *state: Any) -> tuple[Any, ...]:
        return position + 1, *step(P.sequence_read(sequence, position), *state)

    assert local.state.recording is not None
    with local.state.recording.without_breaks():  # a break would leave the sequence behind
        return carry(lambda position, *_: position < count, iteration, [P.scalar(0, dtypes.int64), *state])[1:]


def _rows_of(
    sequence: Tensor, as_rows: Callable[[Tensor], Tensor], row_shape: Any, dtype: DType | None = None
) -> Tensor:
    """`as_rows(item)` of every item, concatenated along axis 0."""
    zero = P.scalar(0, dtypes.int64)

    def count(item: Tensor, total: Tensor) -> tuple[Tensor]:
        return (total + P.size_value(size=as_rows(item).ir_type.shape[0]),)

    def place(item: Tensor, offset: Tensor, out: Tensor) -> tuple[Tensor, Tensor]:
        rows = as_rows(item)
        length, *rest = rows.ir_type.shape
        for a, b in zip(rest, row_shape):
            expect_equal(a, b, "the tensors of a list differ in shape where they must agree")
        out = P.scatter(out, P.iota(size=length) + offset, rows, axis=0, accumulate=True)
        return offset + P.size_value(size=length), out

    (total,) = _over_items(sequence, count, zero)
    out = P.filled((P.size_from(total), *row_shape), 0, dtype or sequence.dtype)
    return _over_items(sequence, place, zero, out)[1]  # type: ignore[no-any-return]


def joined(sequence: Tensor, axis: int, *, stack: bool) -> Tensor:
    """`paddle.stack` or `paddle.concat` of a sequence."""
    size = P.sequence_length(sequence)
    P.require(size, size > 0, error="ValueError", problem="an empty list of tensors cannot be joined")
    first = P.sequence_read(sequence, P.scalar(0, dtypes.int64))
    axis = normalize_axis(axis, first.ndim + stack)

    def as_rows(item: Tensor) -> Any:
        return P.reshape(item, shape=(1, *item.ir_type.shape)) if stack else P.move_axis(item, axis, 0)

    return P.move_axis(_rows_of(sequence, as_rows, as_rows(first).ir_type.shape[1:]), 0, axis)


def flattened(sequence: Tensor) -> tuple[Tensor, Tensor]:
    """Two tensors that can leave a graph in a sequence's place: all elements in a row, and each item's shape.

    A mark follows each item's elements. Its gradient says whether the item has one, which zeros could not.
    """
    element = element_of(sequence)
    if element is None:
        return P.filled((0,), 0, sequence.dtype), P.filled((0, 0), 0, dtypes.int64)
    assert isinstance(element, TensorType)

    def shape_row(item: Tensor) -> Any:
        parts = [P.reshape(P.size_value(size=size), shape=(1, 1)) for size in item.ir_type.shape]
        return P.concatenate(P.filled((1, 0), 0, dtypes.int64), *parts, axis=1)

    with grad_mode(True):
        elements = _rows_of(sequence, lambda item: P.append_mark(P.reshape(item, shape=(item.ir_type.numel,))), ())
    return elements, _rows_of(sequence, shape_row, (element.ndim,), dtypes.int64)


def unflattened(elements: Tensor, shapes: Tensor) -> list[Tensor]:
    """The list that `flattened` described, once both tensors have their data."""
    listed = [tuple(shape) for shape in shapes.tolist()]
    if not listed:
        return []
    lengths = tuple([length for shape in listed for length in (sizes.product(shape), 1)])
    with grad_mode(False):
        parts = P.split_by_lengths(elements, axis=0, lengths=lengths)[::2]
        items = [P.reshape(part, shape=shape) for part, shape in zip(parts, listed)]
    if elements.grad_edge is not None:
        backward = functools.partial(_flat_gradient, lengths[::2], elements.dtype)
        CustomNode([elements], items, backward, is_recorded=True)
    return items


def _flat_gradient(lengths: Sequence[Dim], dtype: DType, grads: Gradients) -> Gradients:
    parts: list[Tensor] = []
    for length, grad in zip(lengths, grads):
        if grad is None:
            parts.append(P.filled((length + 1,), 0, dtype))
        else:
            mark = P.scalar(1, dtype) if grad.grad_presence is None else P.cast(grad.grad_presence, dtype=dtype)
            parts += [P.reshape(grad, shape=(length,)), P.reshape(mark, shape=(1,))]
    return [P.concatenate(*parts, axis=0)]
