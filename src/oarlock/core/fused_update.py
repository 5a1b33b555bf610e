"""Updates of many cells, such as an optimizer's step, that eager code runs as one compiled call."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from oarlock.core.graph import Graph
from oarlock.core.mutation import store
from oarlock.core.recording import trace
from oarlock.core.state import grad_mode, local
from oarlock.core.tensor import Tensor
from oarlock.ir import TensorType, dtypes


class FusedUpdate:
    """Stores `function(cells, others, **attrs)` in the cells. Eager code does that in one compiled call, in place.

    The function is pure and returns a new value for each cell. The attributes are hashable.
    """

    def __init__(self, function: Callable[..., Sequence[Tensor]]) -> None:
        self.function = function
        self._graph = functools.lru_cache(maxsize=32)(self._new_graph)

    def __call__(self, cells: Sequence[Tensor], others: Sequence[Tensor], **attrs: Any) -> None:
        tensors = [*cells, *others]
        if local.state.recording is not None or any(cell._view is not None for cell in cells):
            with grad_mode(False):
                results = self.function(cells, others, **attrs)
            for cell, result in zip(cells, results, strict=True):
                store(cell, result)
            return
        signature = tuple([(tensor._value.shape, tensor._value.dtype) for tensor in tensors])
        for cell, result in zip(cells, self._graph(signature, len(cells), tuple(attrs.items()))(tensors)):
            cell._hold(result._value, cell._edge)

    def _new_graph(self, signature: Any, count: int, attrs: Any) -> Graph:
        def update(*tensors: Tensor) -> Sequence[Tensor]:
            return self.function(tensors[:count], tensors[count:], **dict(attrs))

        types = [TensorType(dtypes.BY_NUMPY[dtype], shape) for shape, dtype in signature]
        block = trace(update, types, [False] * len(types))
        overwrites = {position: position for position in range(count)}
        return Graph(block, self.function.__name__, overwrites=overwrites, differentiable=[False] * count)
