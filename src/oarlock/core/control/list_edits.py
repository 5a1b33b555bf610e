"""Python's ways to rearrange a list, for one that holds a sequence. Each copies the items into a new sequence."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from oarlock.core import primitives as P
from oarlock.core.control import arrays
from oarlock.core.control.joining import holding
from oarlock.core.control.loop import carry
from oarlock.core.state import grad_mode, local
from oarlock.core.tensor import Tensor, element_of
from oarlock.ir import SequenceType, dtypes


def _picked(sequence: Tensor, count: Tensor, source_of: Callable[[Tensor], Tensor]) -> Tensor:
    """A sequence of `count` items, each from the position that `source_of` gives for its own."""
    if element_of(sequence) is None:  # nothing was ever written to it
        return sequence.new_cell()

    def iteration(position: Tensor, picked: Tensor) -> tuple[Tensor, Tensor]:
        return position + 1, P.sequence_write(picked, position, P.sequence_read(sequence, source_of(position)))

    assert local.state.recording is not None
    with local.state.recording.without_breaks(), grad_mode(True):
        start = [P.scalar(0, dtypes.int64), P.sequence_empty(type=SequenceType(sequence.dtype, None))]
        return carry(lambda position, _: position < count, iteration, start)[1]  # type: ignore[no-any-return]


def _rearrange(items: list[Any], count: Tensor, source_of: Callable[[Tensor], Tensor]) -> None:
    picked = _picked(items[0], count, source_of)
    items[0].hold_value(picked.raw_value, picked.grad_edge)


def _from_front(items: list[Any], index: Any) -> Any:
    position: Any = arrays.position_in(items, index)
    return arrays.from_front(items[0], position)


def _clamped(items: list[Any], index: Any, lowest: int = 0) -> Any:
    """A slice's bound, counted from the front and kept in `[lowest, length + lowest]`."""
    from_lowest = P.relu(_from_front(items, index) - lowest)
    return P.minimum(from_lowest, P.sequence_length(items[0])) + lowest


def sliced(items: list[Any], part: slice) -> list[Tensor]:
    step = 1 if part.step is None else operator.index(part.step)
    if step == 0:
        raise ValueError("slice step cannot be zero")
    lowest = 0 if step > 0 else -1
    ends = [P.scalar(lowest, dtypes.int64), P.sequence_length(items[0]) + lowest][:: 1 if step > 0 else -1]
    start, stop = (
        end if bound is None else _clamped(items, bound, lowest) for bound, end in zip((part.start, part.stop), ends)
    )
    return holding(_picked(items[0], -((start - stop) // step), lambda position: start + position * step))


def pop(items: list[Any], index: Any = -1) -> Tensor:
    item: Tensor = arrays.read(items, index)
    gap = _from_front(items, index)
    _rearrange(items, P.sequence_length(items[0]) - 1, lambda position: P.where(position < gap, position, position + 1))
    return item


def insert(items: list[Any], index: Any, item: Any) -> None:
    place, last = _clamped(items, index), P.sequence_length(items[0])
    arrays.extend(items, [item])

    def source_of(position: Tensor) -> Any:
        return P.where(position < place, position, P.where(position == place, last, position - 1))

    _rearrange(items, last + 1, source_of)


def reverse(items: list[Any]) -> None:
    count = P.sequence_length(items[0])
    _rearrange(items, count, lambda position: count - 1 - position)


def clear(items: list[Any]) -> None:
    empty = P.sequence_empty(type=items[0].ir_type)
    items[0].hold_value(empty.raw_value, None)


def copy(items: list[Any]) -> list[Tensor]:
    return holding(items[0].new_cell())


METHODS: dict[str, Callable[..., Any]] = {edit.__name__: edit for edit in (pop, insert, reverse, clear, copy)}
