"""Optimizers that work on the weights which another optimizer produces."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from oarlock.core import primitives as P
from oarlock.core.conversion import astype
from oarlock.core.fused_update import FusedUpdate
from oarlock.core.mutation import store
from oarlock.core.notices import effect, observe
from oarlock.core.tensor import Tensor
from oarlock.core.views import without_gradient
from oarlock.ir import dtypes
from oarlock.optimizer.optimizer import Optimizer, Pairs, Parameters
from oarlock.optimizer.slots import SlotSpec

__all__ = ["LookAhead", "ModelAverage"]

_SUMS = [SlotSpec(f"sum_{number}") for number in (1, 2, 3)]
_COUNTS = [SlotSpec(name, 0, (1,), dtypes.int64) for name in ("num_accumulates", "old_num_accumulates", "num_updates")]
_SPILL_EVERY = 16384
"""Steps after which the running sum is set aside, so that float32 does not lose the next terms."""


@FusedUpdate
def _accumulate(
    cells: Sequence[Tensor], others: Sequence[Tensor], *, rate: float, least: int, most: int
) -> list[Tensor]:
    recent, spilled, previous = cells[:3]
    count, old_count, updates = (P.reshape(cell, shape=()) for cell in cells[3:])
    recent, count, updates = recent + astype(others[0], recent.dtype), count + 1, updates + 1
    zero, spills = P.scalar(0, recent.dtype), updates % _SPILL_EVERY == 0
    is_full = (count >= least) & (
        (count >= most) | (count >= astype(astype(updates, dtypes.float64) * rate, count.dtype))
    )
    total = recent + spilled
    sums = [
        P.where(is_full | spills, zero, recent),
        P.where(is_full, zero, P.where(spills, total, spilled)),
        P.where(is_full, total, previous),
    ]
    counts = [P.where(is_full, P.scalar(0, count.dtype), count), P.where(is_full, count, old_count), updates]
    return sums + [P.reshape(value, shape=(1,)) for value in counts]


class ModelAverage(Optimizer):
    """Keeps each parameter's average over a recent window of steps. Call `step` after the real optimizer's."""

    def __init__(
        self,
        average_window_rate: float,
        parameters: Parameters = None,
        min_average_window: int = 10000,
        max_average_window: int = 10000,
        name: str | None = None,
    ) -> None:
        if parameters is None:
            raise ValueError("ModelAverage needs the parameters to average")
        super().__init__(0.0, parameters, name=name)
        self.average_window = average_window_rate
        self.min_average_window, self.max_average_window = min_average_window, max_average_window
        self._originals: list[tuple[Tensor, Tensor]] = []

    def _averaged(self) -> Iterator[tuple[Tensor, list[Tensor]]]:
        for param in self._all_parameters():
            if not param.stop_gradient:
                yield param, [self._slots.cell_of(param, slot) for slot in _SUMS + _COUNTS]

    def step(self) -> None:
        """Add the parameters' current values to the averages."""
        observe(self)
        window = {"rate": self.average_window, "least": self.min_average_window, "most": self.max_average_window}
        for param, cells in self._averaged():
            _accumulate(cells, [without_gradient(param)], **window)

    def minimize(self, loss: Tensor, *args: Any, **kwargs: Any) -> Any:
        """The same as `step`."""
        self.step()

    @contextlib.contextmanager
    def apply(self, executor: object = None, need_restore: bool = True) -> Iterator[None]:
        """Give the parameters their averages for the length of a `with`, or until `restore`."""
        effect("applies averaged weights")
        self._originals = self._originals or [(param, without_gradient(param)) for param, _ in self._averaged()]
        for param, (recent, spilled, previous, count, old_count, _) in self._averaged():
            if steps := int(count + old_count):
                store(param, astype((recent + spilled + previous) / steps, param.dtype))
        try:
            yield
        finally:
            if need_restore:
                self.restore()

    def restore(self, executor: object = None) -> None:
        """Undo `apply`."""
        effect("restores weights")
        for param, value in self._originals:
            store(param, value)
        self._originals = []


_LOOKAHEAD_SLOTS = [SlotSpec("slow"), SlotSpec("lookahead_step", 0, (1,), dtypes.int64)]


@FusedUpdate
def _look_ahead(cells: Sequence[Tensor], others: Sequence[Tensor], *, alpha: float, period: int) -> list[Tensor]:
    fast, slow, steps = cells[0], cells[1], cells[2] + 1
    count, wide = P.reshape(steps, shape=()), astype(fast, slow.dtype)
    slow = P.where(count == 1, wide, slow)
    is_due, blend = count % period == 0, slow + (wide - slow) * alpha
    return [P.where(is_due, astype(blend, fast.dtype), fast), P.where(is_due, blend, slow), steps]


class LookAhead(Optimizer):
    """Every `k` steps of the inner optimizer, keeps only `alpha` of the way that they went (Zhang et al., 2019)."""

    def __init__(self, inner_optimizer: Optimizer, alpha: float = 0.5, k: int = 5, name: str | None = None) -> None:
        if not 0 <= alpha <= 1 or k < 1:
            raise ValueError(f"LookAhead needs an alpha from 0 to 1 and a positive k, not {alpha} and {k}")
        super().__init__(alpha, inner_optimizer._all_parameters() or None, name=name)
        self.inner_optimizer, self.alpha, self.k = inner_optimizer, alpha, k

    def _synchronize(self, params: Iterable[Tensor]) -> None:
        observe(self)
        for param in params:
            if not param.stop_gradient:
                slots = [self._slots.cell_of(param, slot) for slot in _LOOKAHEAD_SLOTS]
                # With master weights, the inner optimizer's next step starts from those.
                master = self.inner_optimizer._master_weights.get(param.name, param)
                _look_ahead([master, *slots], [], alpha=self.alpha, period=self.k)
                if master is not param:
                    store(param, astype(master, param.dtype))

    def step(self) -> None:
        """A step of the inner optimizer, and of the slow weights if it is their turn."""
        self.inner_optimizer.step()
        self._synchronize(self._all_parameters())

    def _apply(self, pairs: Pairs) -> None:
        self.inner_optimizer.apply_gradients(pairs)
        self._synchronize(param for param, _ in pairs)
