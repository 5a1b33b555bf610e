"""The folded weights of one model, which all its graphs share."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from oarlock.compiler.backends.reference import run_reference
from oarlock.core.builder import attribute_key
from oarlock.core.devices import CPU, device_of, on_host, placed
from oarlock.core.locks import Lock
from oarlock.core.platform.huge_pages import huge_pages
from oarlock.core.tensor import Array, Tensor, wrap
from oarlock.ir import Block
from oarlock.ir.liveness import pruned
from oarlock.ir.numbering import Numbering


class _Recipe(NamedTuple):
    preparation: Block
    names: Sequence[str]
    """Of the weights that it takes."""
    cells: Sequence[Tensor]
    """Where its results go."""


class FoldedWeights:
    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        self._weights = weights
        self._arrays: dict[str, Array] = {}
        """What the weights held when they were folded. An array with a second holder is never changed in place."""
        self._numbering = Numbering(lambda op: attribute_key(op.attrs))
        self._cells: dict[Hashable, Tensor] = {}
        self._recipes: list[_Recipe] = []
        self._lock = Lock()

    def results_of(self, preparation: Block, names: Sequence[str]) -> list[Tensor]:
        """A cell for each result of a block that takes these weights. What another has computed is used again."""
        with self._lock:
            self._arrays = {name: self._weights[name].current_value() for name in names} | self._arrays
            if not self._recipes:  # most models have no second graph, so the first is numbered only when one comes
                return self._new_cells(preparation, names)
            if not self._cells:
                first = self._recipes[0]
                self._cells.update(zip(self._numbers_of(first.preparation, first.names), first.cells))
            numbers = self._numbers_of(preparation, names)
            missing = {n: value for n, value in zip(numbers, preparation.results) if n not in self._cells}
            if missing:
                self._cells.update(zip(missing, self._new_cells(pruned(preparation, missing.values()), names)))
            return [self._cells[number] for number in numbers]

    def _numbers_of(self, preparation: Block, names: Sequence[str]) -> list[Hashable]:
        numbers = self._numbering.of_block(preparation, names)
        return [numbers[value] for value in preparation.results]

    def _new_cells(self, preparation: Block, names: Sequence[str]) -> list[Tensor]:
        cells = [wrap(array) for array in _computed(preparation, [self._arrays[name] for name in names])]
        self._recipes.append(_Recipe(preparation, names, cells))
        return cells

    def are_stale(self) -> bool:
        weights = self._weights
        return any([weights[name].current_value() is not array for name, array in self._arrays.items()])

    def refresh(self) -> None:
        """Fold the weights' present values into the same cells."""
        with self._lock:
            arrays = {name: self._weights[name].current_value() for name in self._arrays}
            for preparation, names, cells in self._recipes:
                for cell, array in zip(cells, _computed(preparation, [arrays[name] for name in names])):
                    cell.hold_value(array, None)
            self._arrays = arrays


def _computed(block: Block, arguments: Sequence[Array]) -> list[Array]:
    """Through NumPy, as it runs too seldom to compile. A result is stored in the order of its axes, which packs it.

    The results live on the weights' device.
    """
    data, uses = dict(zip(block.arguments, map(on_host, arguments), strict=True)), block.uses()
    with np.errstate(all="ignore"), huge_pages(sum(array.nbytes for array in data.values())) as allocate:
        for op in block.ops:
            (array,) = run_reference(op, [data[value] for value in op.operands], {})
            if None in uses[op.result] and not array.flags.c_contiguous:
                array, strided = allocate(array.nbytes).view(array.dtype).reshape(array.shape), array
                array[...] = strided
            data[op.result] = array
            for value in set(op.operands):
                if uses[value][-1] is op:
                    del data[value]
    device = device_of(arguments[0]) if arguments else CPU
    return [placed(data[value], device) for value in block.results]
