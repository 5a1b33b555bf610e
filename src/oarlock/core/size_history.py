"""Which sizes of a function's inputs have varied, and so are symbolic in its next graph.

A size of 1 is best kept literal: it broadcasts, and makes a product a quicker kernel. But a lone 1, such as a last
batch, is not worth a graph of its own. So it takes two in a row to ask for a graph (`note`), and only one to shape a
graph that the specializer has to make anyway (`without_ones`).
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import NamedTuple

from oarlock.ir import Dim, Size, TensorType, sizes

_MOST_INPUTS = 4096


class Declared(NamedTuple):
    """Stands for the first size of an axis that was declared unknown, and so is symbolic before it has varied."""

    axis: int


def _magnitude(size: int) -> int:
    """A batch, a line or an image's side. One call says no more, and the next process should find this one's code."""
    if size < 16:
        return 4
    return 64 if size < 160 else 512


class SizeHistory:
    def __init__(self) -> None:
        self._inputs: dict[Hashable, tuple[TensorType, TensorType, set[int]]] = {}
        """Each input's first type, its last, and the axes that have varied."""

    def note(self, name: Hashable, type_: TensorType) -> dict[int, Dim]:
        """The axes along which this input has had several sizes, each with the first that it had.

        One that has settled at 1 is left out, as a decoder's tokens do after the prompt.
        """
        first, last, axes = self._inputs.get(name, (type_, type_, set()))
        if first.ndim != type_.ndim:
            first, last, axes = type_, type_, set()
        axes |= {axis for axis, (a, b) in enumerate(zip(first.shape, type_.shape)) if a != b}
        if len(self._inputs) < _MOST_INPUTS:
            self._inputs[name] = first, type_, axes
        return {axis: first.shape[axis] for axis in sorted(axes) if not type_.shape[axis] == last.shape[axis] == 1}


def without_ones(type_: TensorType, varying: Mapping[int, Hashable]) -> dict[int, Hashable]:
    """The axes whose size is not 1, or was declared unknown."""
    return {axis: first for axis, first in varying.items() if type_.shape[axis] != 1 or isinstance(first, Declared)}


class Symbols:
    """The symbols of one recording's inputs. Sizes that have always agreed, such as two inputs' batch, share one."""

    def __init__(self, hints: dict[str, int]) -> None:
        self._hints = hints
        self._shared: dict[Hashable, Size] = {}

    def general(self, type_: TensorType, varying: Mapping[int, Hashable]) -> TensorType:
        """The type with a symbol on each of these axes, whose first size is given, or None if nothing is known."""
        shape = list(type_.shape)
        for axis, first in varying.items():
            size = shape[axis]
            assert isinstance(size, int)
            fresh = sizes.fresh_symbol(_magnitude(size) if isinstance(first, Declared) else size)
            symbol = self._shared.setdefault(object() if first is None else (first, size), fresh)
            self._hints[symbol.text], shape[axis] = size, symbol
        return type_.with_shape(shape)
