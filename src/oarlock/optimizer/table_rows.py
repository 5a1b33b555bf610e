"""Lets a step read and write only the rows of a table that were looked up."""

from __future__ import annotations

from typing import NamedTuple

from oarlock.core import primitives as P
from oarlock.core.tensor import Tensor
from oarlock.ir import Dim, Shape, dtypes, sizes

_COST_OF_AN_INDEX = 64
"""Of sorting it, in elements that are moved."""
_COST_OF_A_LOOKUP = 5
"""Of an element of a row that is looked up, in elements of one pass over the table."""


def are_few(count: Dim, table: Shape) -> bool:
    """Whether updating so many rows is quicker than a pass over the table."""
    rows, width = sizes.estimate(table[0]), sizes.estimate(sizes.product(table[1:]))
    return _COST_OF_A_LOOKUP * sizes.estimate(count) * (width + _COST_OF_AN_INDEX) <= rows * width


class TableRows(NamedTuple):
    """Gives each distinct row a place in a small table, which has as many places as there were lookups."""

    order: Tensor
    """The lookups, sorted by their row."""
    rows: Tensor
    """Each one's row, in that order."""
    places: Tensor

    @staticmethod
    def named_by(index: Tensor) -> TableRows:
        (count,) = index.ir_type.shape
        order = P.sorted_positions(index, axis=0, count=count, descending=False)
        index = P.gather(index, order, axis=0)
        before = P.gather(index, P.maximum(P.iota(size=count) - 1, P.scalar(0, dtypes.int64)), axis=0)
        return TableRows(order, index, P.cumulative_sum(P.cast(index != before, dtype=dtypes.int64), axis=0))

    def summed(self, grads: Tensor) -> Tensor:
        """The small table's gradient, from that of each lookup. Spare places get zeros."""
        in_order = P.gather(grads, self.order, axis=0)
        return P.scatter(P.zeros_of(grads.ir_type), self.places, in_order, axis=0, accumulate=True)

    def taken(self, table: Tensor) -> Tensor:
        return P.gather(table, P.scatter(self.rows, self.places, self.rows, axis=0, accumulate=False), axis=0)

    def put_back(self, table: Tensor, small: Tensor) -> Tensor:
        return P.scatter(table, self.rows, P.gather(small, self.places, axis=0), axis=0, accumulate=False)
