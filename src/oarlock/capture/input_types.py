"""The types under which a recording takes outside tensors: with a symbol for each size that may vary."""

from __future__ import annotations

import weakref
from collections.abc import Hashable, Mapping, Sequence

from oarlock.core.size_history import SizeHistory, Symbols
from oarlock.core.tensor import Tensor
from oarlock.ir import TensorType, Type


class InputTypes:
    def __init__(self, history: SizeHistory, hints: dict[str, int]) -> None:
        self.unknown_axes: Mapping[int, Sequence[int]] = {}
        """By the id of an argument, from its `InputSpec`."""
        self._history, self._symbols = history, Symbols(hints)
        self._declared: dict[int, tuple[weakref.ref[Tensor], Type]] = {}

    def declare(self, tensor: Tensor, type_: Type) -> None:
        self._declared[id(tensor)] = weakref.ref(tensor), type_

    def general(self, tensor: Tensor, actual: TensorType, path: str | None) -> Type:
        """`path` is how the function reaches the tensor, by which its sizes are compared from call to call."""
        known = self._declared.get(id(tensor))
        if known is not None and known[0]() is tensor:
            return known[1]
        varying: dict[int, Hashable] = {}
        if path and not getattr(tensor, "persistable", False):
            varying.update(self._history.note(path, actual))
        for axis in self.unknown_axes.get(id(tensor), ()):
            varying.setdefault(axis, None if axis else "batch")
        type_ = self._symbols.general(actual, varying)
        self.declare(tensor, type_)
        return type_
