"""Named streams of random numbers, so that ranks draw alike for what they share and differently for their own parts."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping

import numpy as np

from oarlock.core.mutation import store
from oarlock.core.notices import effect, observe
from oarlock.core.tensor import Tensor
from oarlock.distributed.fleet.topology import model_parallel_group
from oarlock.tensor import random

__all__ = ["RNGStatesTracker", "get_rng_state_tracker", "model_parallel_random_seed"]

MODEL_PARALLEL_RNG = "model_parallel_rng"


@contextlib.contextmanager
def drawing_from(state: list[Tensor]) -> Iterator[None]:
    """Inside, random numbers follow from `state`, which advances in place of the generator's own."""
    outer = random.get_rng_state()
    random.set_rng_state(state)
    try:
        yield
    finally:
        for cell, advanced in zip(state, random.get_rng_state()):
            store(cell, advanced)
        random.set_rng_state(outer)


def _copied(states: Mapping[str, list[Tensor]]) -> dict[str, list[Tensor]]:
    return {name: [cell.clone() for cell in state] for name, state in states.items()}


class RNGStatesTracker:
    """Keeps a state of the generator under each name."""

    def __init__(self) -> None:
        self.states_: dict[str, list[Tensor]] = {}
        self.seeds_: set[int] = set()

    @property
    def _fingerprint(self) -> dict[str, list[int]]:
        return {name: list(map(id, state)) for name, state in self.states_.items()}

    def reset(self) -> None:
        effect("forgets the named random states")
        self.states_, self.seeds_ = {}, set()

    def add(self, name: str, seed: int) -> None:
        """Start a stream from a seed."""
        if seed in self.seeds_:
            raise ValueError(f"seed {seed} already exists")
        if name in self.states_:
            raise ValueError(f"state {name} already exists")
        effect("adds a named random state")
        with drawing_from(state := random.get_rng_state()):
            random.seed(seed)
        self.states_[name] = state
        self.seeds_.add(seed)

    def get_states_tracker(self) -> dict[str, list[Tensor]]:
        """The states as they are now."""
        observe(self)
        return _copied(self.states_)

    def set_states_tracker(self, states: Mapping[str, list[Tensor]]) -> None:
        """Go back to what `get_states_tracker` gave."""
        effect("sets the named random states")
        self.states_ = _copied(states)

    def rng_state(self, name: str = MODEL_PARALLEL_RNG) -> contextlib.AbstractContextManager[None]:
        """Inside this `with`, random numbers come from the named stream."""
        observe(self)
        if name not in self.states_:
            raise ValueError(f"state {name} does not exist; the tracker has {list(self.states_)}")
        return drawing_from(self.states_[name])


_tracker = RNGStatesTracker()


def get_rng_state_tracker() -> RNGStatesTracker:
    """The tracker that fleet's layers use."""
    return _tracker


def model_parallel_random_seed(seed: int | None = None) -> None:
    """Seed the generator alike on all ranks that give the same seed, and the tracker's default stream apart."""
    shared = seed or int(np.random.randint(10_000))
    _tracker.reset()
    _tracker.add(MODEL_PARALLEL_RNG, shared + 1 + model_parallel_group().rank)
    random.seed(shared)
