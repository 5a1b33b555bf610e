"""The gradient of a large table, kept as the few rows that were looked up until something reads all of it.

An optimizer's step takes the rows as they are, so the dense gradient is never written to memory.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from oarlock.core import primitives as P
from oarlock.core.settings import settings
from oarlock.core.state import local, unrecorded
from oarlock.core.tensor import Array, Tensor, wrap
from oarlock.ir import Dim, TensorType

_SPARSE_FROM = 4
"""How many times more rows a table must have than are looked up."""
_NARROWEST_ROW = 16
_SMALLEST_TABLE = 1 << 16


def is_mostly_zero(table: TensorType, count: Dim) -> bool:
    """Whether a table's gradient is worth keeping compact, if this many rows are looked up."""
    if not isinstance(table.numel, int) or not isinstance(count, int):
        return False
    return 0 < count * _SPARSE_FROM <= table.shape[0] <= table.numel // _NARROWEST_ROW  # type: ignore[operator]


def stays_as_rows(table: TensorType, count: Dim) -> bool:
    return is_mostly_zero(table, count) and table.numel >= _SMALLEST_TABLE and not settings.uses_devices  # type: ignore[operator]


def mark_as_sparse(table: Tensor) -> None:
    """Note that the user asked for a sparse gradient, which is what a lazy optimizer goes by."""
    vars(table)["_is_sparse_table"] = True


def is_marked_as_sparse(table: Tensor) -> bool:
    return "_is_sparse_table" in vars(table)


def spread_rows(table: TensorType, index: Tensor, rows: Tensor, axis: int = 0) -> Tensor:
    return P.scatter(P.zeros_of(table), index, rows, axis=axis, accumulate=True)


def gradient_of_table(table: TensorType, index: Tensor, rows: Tensor, axis: int) -> Tensor:
    """What a table gets from the gradients of the rows that were looked up along an axis."""
    state = local.state
    if (
        axis == 0
        and state.recording is None
        and not state.grad_enabled
        and stays_as_rows(table, index.ir_type.shape[0])
    ):
        return RowGradient(table, index.current_value(), rows.current_value())
    return spread_rows(table, index, rows, axis)


class RowGradient(Tensor):
    """Becomes a plain `Tensor` when its value is first read or written, so no other code need know of it."""

    def __init__(self, table: TensorType, index: Array, rows: Array) -> None:
        self._lookups = table, index, rows

    def _again(self) -> RowGradient:
        return RowGradient(*self._lookups)

    def _padded(self) -> list[Tensor]:
        """The index and the rows, filled up with zeros to a power of two, so that few lengths get compiled."""
        _, *parts = self._lookups
        missing = (1 << (len(parts[0]) - 1).bit_length()) - len(parts[0])
        if missing:
            parts = [np.concatenate([part, np.zeros((missing, *part.shape[1:]), part.dtype)]) for part in parts]
        return [wrap(part) for part in parts]

    @property
    def ir_type(self) -> Any:
        return self._lookups[0]

    @property
    def raw_value(self) -> Any:
        table, index, rows = self._lookups
        with unrecorded():
            self.raw_value = value = spread_rows(table, wrap(index), wrap(rows)).raw_value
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
