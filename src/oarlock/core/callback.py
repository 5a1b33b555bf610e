"""The operation that calls Python each time a graph runs, and the callback that prints a tensor."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from oarlock.core.primitive import primitive
from oarlock.core.state import unrecorded
from oarlock.core.tensor import Array
from oarlock.ir import Kind, TensorType, dtypes


@primitive(Kind.HOST, lambda *operands, function, types: list(types), can_fail=True, result_count=None)
def call_python(*operands: Array, function: Callable[..., Any], types: tuple[TensorType, ...]) -> tuple[Array, ...]:
    """Calls `function` on copies of the arrays. Since it may have effects, it is never dropped or merged."""
    with unrecorded():
        returned = function(*[np.array(array) for array in operands])
        parts = returned if isinstance(returned, list | tuple) else [returned]
        if types and (len(parts) != len(types) or any(part is None for part in parts)):
            raise ValueError(f"py_func expects {list(types)}, but got {[type(part).__name__ for part in parts]}")
        results = tuple(np.array(part, type_.dtype.numpy) for part, type_ in zip(parts, types))
    if types and [array.shape for array in results] != [type_.shape for type_ in types]:
        raise ValueError(f"py_func expects {list(types)}, but got shapes {[list(np.shape(part)) for part in parts]}")
    return results


class Printer:
    """Prints the first `summarize` elements on each of its `first_n` calls. A negative count means all."""

    def __init__(self, heading: list[str], first_n: int, summarize: int, shows_type: bool, shows_shape: bool) -> None:
        self.heading, self.first_n, self.remaining, self.summarize = heading, first_n, first_n, summarize
        self.shows_type, self.shows_shape = shows_type, shows_shape

    def __call__(self, array: Array) -> None:
        if self.remaining:
            self.remaining -= 1
            lines = [f"shape: {list(array.shape)}"] if self.shows_shape else []
            if self.shows_type:
                lines.append(f"dtype: {dtypes.BY_NUMPY[array.dtype].label}")
            lines.append(f"data: {array.ravel()[: None if self.summarize < 0 else self.summarize]}")
            print(*self.heading, *[f"  - {line}" for line in lines], sep="\n")

    def __repr__(self) -> str:
        return "print"
