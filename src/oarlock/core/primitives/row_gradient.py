"""The gradient of a large table, kept as the few rows that were looked up until something reads all of it.

An optimizer's step takes the rows as they are, so the dense gradient is never written to memory.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from oarlock.core import primitives as P
from oarlock.core.primitives.known_values import adds_rows_to_zeros
from oarlock.core.settings import settings
from oarlock.core.state import in_static_program, local, unrecorded
from oarlock.core.tensor import Array, Tensor, wrap
from oarlock.ir import Block, Dim, TensorType, Value
from oarlock.ir.liveness import pruned
from oarlock.ir.sizes import estimate

AsGradients: TypeAlias = Callable[[Sequence[Array]], list[Tensor]]

_SPARSE_FROM = 4
"""How many times more rows a table must have than are looked up."""
_SMALLEST_TABLE = 1 << 20
"""A smaller dense gradient costs less than compiling a step for each number of rows."""


def is_mostly_zero(table: TensorType, count: Dim) -> bool:
    """Whether a table's gradient is worth keeping compact, if this many rows are looked up."""
    rows = table.shape[0]
    if not (isinstance(table.numel, int) and isinstance(rows, int) and isinstance(count, int)):
        return False
    return 0 < count * _SPARSE_FROM <= rows


def _stays_as_rows(table: TensorType, count: Dim) -> bool:
    return is_mostly_zero(table, count) and estimate(table.numel) >= _SMALLEST_TABLE and not settings.uses_devices


def mark_as_sparse(table: Tensor) -> None:
    """Note that the user asked for a sparse gradient, which is what a lazy optimizer goes by."""
    vars(table)["_is_sparse_table"] = True


def is_marked_as_sparse(table: Tensor) -> bool:
    return "_is_sparse_table" in vars(table)


def spread_rows(table: TensorType, index: Tensor, rows: Tensor, axis: int = 0) -> Tensor:
    return P.scatter(P.zeros_of(table), index, rows, axis=axis, accumulate=True)


def gradient_of_table(table: TensorType, index: Tensor, rows: Tensor, axis: int) -> Tensor:
    """What a table gets from the gradients of the rows that were looked up along an axis."""
    is_on_arrays = local.state.recording is None and not local.state.grad_enabled
    if axis == 0 and is_on_arrays and _stays_as_rows(table, index.ir_type.shape[0]):
        return RowGradient(table, [(index.current_value(), rows.current_value())])
    return spread_rows(table, index, rows, axis)


def with_rows_kept(block: Block) -> tuple[Block, AsGradients]:
    """A block of gradients, changed to give only a table's rows; and what makes tensors of its results."""
    lookups = [_lookups_in(value) for value in block.results]
    tables = [
        value.tensor_type if parts and _stays_as_rows(value.tensor_type, _row_count(parts)) else None
        for value, parts in zip(block.results, lookups)
    ]
    if not any(tables):
        return block, lambda arrays: list(map(wrap, arrays))

    def as_gradients(arrays: Sequence[Array]) -> list[Tensor]:
        rest = iter(arrays)
        return [
            RowGradient(table, [(next(rest), next(rest)) for _ in parts]) if table else wrap(next(rest))
            for table, parts in zip(tables, lookups)
        ]

    results: list[Value] = []
    for value, table, parts in zip(block.results, tables, lookups):
        results += [item for part in parts for item in part] if table else [value]
    return pruned(block, results), as_gradients


def recorded_rows(gradient: Tensor) -> list[Tensor] | None:
    """The index and the rows, if a recorded gradient is nothing but those of a large table."""
    if local.state.recording is None or in_static_program() or settings.uses_devices:
        return None
    value = gradient.current_value()
    lookups = _lookups_in(value)
    if not lookups or not _stays_as_rows(value.tensor_type, estimate(_row_count(lookups))):
        return None
    return [P.concatenate(*map(wrap, parts), axis=0) for parts in zip(*lookups)]


def _lookups_in(gradient: Value) -> list[tuple[Value, Value]]:
    """The index and the rows of each lookup, if a gradient is nothing but a sum of those."""
    found, terms = [], [gradient]
    while terms:
        op = terms.pop().op
        if op is not None and op.definition is P.add and op.operands[0].type == op.operands[1].type:
            terms += op.operands[::-1]
        elif op is not None and adds_rows_to_zeros(op):
            found.append((op.operands[1], op.operands[2]))
        else:
            return []
    return found


def _row_count(lookups: Sequence[tuple[Value, Value]]) -> Dim:
    return sum(index.tensor_type.shape[0] for index, _ in lookups)


class RowGradient(Tensor):
    """Becomes a plain `Tensor` when its value is first read or written, so no other code need know of it."""

    def __init__(self, table: TensorType, lookups: Sequence[tuple[Array, Array]]) -> None:
        """Each lookup is an index, and the gradient of the rows that it named."""
        self._lookups = table, lookups

    def again(self) -> RowGradient:
        return RowGradient(*self._lookups)

    def plus(self, other: RowGradient) -> Tensor:
        table, lookups = self._lookups[0], [*self._lookups[1], *other._lookups[1]]
        total = RowGradient(table, lookups)
        if not _stays_as_rows(table, sum([len(index) for index, _ in lookups])):
            make_plain(total)
        return total

    def index_and_rows(self, *, padded: bool = False) -> list[Tensor]:
        """If `padded`, they are filled up with zeros to a power of two, so that few lengths get compiled."""
        _, lookups = self._lookups
        count = sum([len(index) for index, _ in lookups])
        if padded and (missing := (1 << (count - 1).bit_length()) - count):
            index, rows = (np.zeros((missing, *part.shape[1:]), part.dtype) for part in lookups[0])
            lookups = [*lookups, (index, rows)]
        return [wrap(np.concatenate(parts) if len(parts) > 1 else parts[0]) for parts in zip(*lookups)]

    @property
    def ir_type(self) -> TensorType:
        return self._lookups[0]

    @property
    def raw_value(self) -> Any:
        with unrecorded():
            index, rows = self.index_and_rows()
            self.raw_value = value = spread_rows(self.ir_type, index, rows).raw_value
        return value

    @raw_value.setter
    def raw_value(self, value: Any) -> None:
        vars(self)["raw_value"] = value
        self.__class__ = Tensor  # type: ignore[assignment]
        vars(self).pop("_lookups", None)

    def before_change(self) -> None:
        self.current_value()  # a recording that undoes the change must find a value to put back
        Tensor.before_change(self)


def make_plain(grad: Any) -> None:
    """Users and guards may look at a gradient's class."""
    if type(grad) is RowGradient:
        grad.current_value()
