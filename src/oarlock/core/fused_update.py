"""Updates of many cells, such as an optimizer's step, that eager code runs as one compiled call."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence

from oarlock.core.mutation import store
from oarlock.core.specialize import EVERY_OPERAND, Specializer
from oarlock.core.state import local
from oarlock.core.tensor import Tensor

_view_link_of = operator.attrgetter("view_link")


class FusedUpdate:
    """Stores `function(cells, others, **attrs)` in the cells. Eager code does that in one compiled call, in place.

    The function is pure and returns a new value for each cell. The attributes are hashable.
    """

    def __init__(self, function: Callable[..., Sequence[Tensor]]) -> None:
        self._update = functools.partial(_update, function)
        self._compiled = Specializer(self._update, function.__name__, weights=EVERY_OPERAND)

    def __call__(self, cells: Sequence[Tensor], others: Sequence[Tensor], **attrs: object) -> None:
        state = local.state
        was_enabled = state.grad_enabled
        try:  # `grad_mode` would take a tenth of a small step
            state.grad_enabled = False
            if state.recording is not None or any(map(_view_link_of, cells)):
                self._update(*cells, *others, cell_count=len(cells), **attrs)
            else:
                self._compiled.update([*cells, *others], (("cell_count", len(cells)), *attrs.items()))
        finally:
            state.grad_enabled = was_enabled


def _update(
    function: Callable[..., Sequence[Tensor]], *tensors: Tensor, cell_count: int, **attrs: object
) -> list[Tensor]:
    cells = tensors[:cell_count]
    for cell, result in zip(cells, function(cells, tensors[cell_count:], **attrs), strict=True):
        store(cell, result)
    return []
