"""Recomputation that also repeats the draws from the tracker's streams, NumPy and `random`."""

from __future__ import annotations

import contextlib
import random
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from oarlock.core.autodiff.recomputation import GeneratorSnapshot, Result, recomputed
from oarlock.core.tensor import Tensor
from oarlock.distributed.fleet.rng import get_rng_state_tracker
from oarlock.nn import Sequential

__all__ = ["recompute", "recompute_sequential"]


class RandomStates(NamedTuple):
    """All but that of the generator itself."""

    tracked: dict[str, list[Tensor]]
    numpy: Any
    python: tuple[Any, ...]

    @classmethod
    def current(cls) -> RandomStates:
        return cls(get_rng_state_tracker().get_states_tracker(), np.random.get_state(), random.getstate())

    @contextlib.contextmanager
    def restored(self) -> Iterator[None]:
        tracker = get_rng_state_tracker()
        cells, now = tracker.states_, RandomStates.current()
        tracker.set_states_tracker(self.tracked)
        np.random.set_state(self.numpy)
        random.setstate(self.python)
        try:
            yield
        finally:
            tracker.states_ = cells  # the very cells, which compiled graphs hold
            np.random.set_state(now.numpy)
            random.setstate(now.python)


def recompute(
    function: Callable[..., Result],
    *args: object,
    preserve_rng_state: bool = True,
    use_reentrant: bool = True,
    **kwargs: object,
) -> Result:
    """`function(*args, **kwargs)`, which backward calls again, with the same random numbers, instead of saving values.

    `use_reentrant` picks between two implementations in Paddle; the one here has the abilities of both.
    """
    return recomputed(function, args, kwargs, [GeneratorSnapshot, RandomStates.current] if preserve_rng_state else [])


def recompute_sequential(ctx: Mapping[str, Any], functions: Iterable[Callable[..., Any]], x: Tensor) -> Tensor:
    """Run layers in turn, in `ctx["segments"]` runs, of which all but the last are recomputed."""
    layers, segments = list(functions), ctx.get("segments", 1)
    size = len(layers) // segments
    for start in (size * number for number in range(segments - 1)):
        segment = Sequential(*layers[start : start + size])
        x = recompute(segment, x, preserve_rng_state=ctx.get("preserve_rng_state", True))
    output: Tensor = Sequential(*layers[size * (segments - 1) :])(x)
    return output
