"""The base of the learning-rate schedulers, and the cell through which a rate reaches compiled code."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from oarlock.core.argument_types import FloatLike
from oarlock.core.errors import warn
from oarlock.core.locks import cached_property
from oarlock.core.notices import effect, repeatable
from oarlock.core.state import unrecorded
from oarlock.core.tensor import Tensor, wrap


def refresh(cell: Tensor, rate: FloatLike) -> None:
    """Put a new rate in its cell. Graphs take the cell as an input, so they are not compiled again."""
    value = np.array(float(rate))
    with unrecorded():
        cell.hold_value(value, None)


class LRScheduler:
    """A learning rate that depends on a step count. A subclass computes it from `last_epoch` in `get_lr`."""

    _reports_its_effects = True

    last_lr: float

    def __init__(self, learning_rate: float = 0.1, last_epoch: int = -1, verbose: bool = False) -> None:
        if not isinstance(learning_rate, int | float | np.floating):
            raise TypeError(f"the learning rate must be a float, not {type(learning_rate).__name__}")
        if learning_rate < 0:
            raise ValueError(f"the learning rate must not be negative, but is {learning_rate}")
        self.base_lr = self.last_lr = float(learning_rate)
        self.last_epoch, self.verbose = last_epoch, verbose
        self.step()

    @cached_property
    def _rate(self) -> Tensor:
        return wrap(np.zeros(()))

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "last_lr" and value is not None:  # subclasses with their own `step` assign it directly
            refresh(self._rate, value)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_rate"}

    def __setstate__(self, state: dict[str, object]) -> None:
        for name, value in state.items():
            setattr(self, name, value)

    def __call__(self) -> float:
        """The current rate."""
        effect("reads the learning rate")
        return self.last_lr

    def get_lr(self) -> float:
        """The rate for `last_epoch`."""
        raise NotImplementedError(f"{type(self).__name__} must define get_lr()")

    def step(self, epoch: int | None = None) -> None:
        """Advance by one, or go to `epoch`."""
        repeatable(functools.partial(self._advance, epoch), self._rate)

    def _advance(self, epoch: int | None) -> None:
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self.last_lr = self.get_lr() if epoch is None else getattr(self, "_get_closed_form_lr", self.get_lr)()
        self._report()

    def _report(self) -> None:
        if self.verbose:
            print(f"Epoch {self.last_epoch}: {type(self).__name__} set learning rate to {self.last_lr}.")

    def state_keys(self) -> None:
        """Set `self.keys` to the attributes that a checkpoint holds."""
        self.keys = ["last_epoch", "last_lr"]

    def state_dict(self) -> dict[str, Any]:
        """The attributes that `state_keys` names."""
        effect("reads a scheduler's state")
        self.state_keys()
        state = {key: getattr(self, key) for key in self.keys if hasattr(self, key)}
        return {key: float(value) if isinstance(value, Tensor) else value for key, value in state.items()}

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Restore what `state_dict` returned."""
        effect("sets a scheduler's state")
        self.state_keys()
        if lacking := [key for key in self.keys if key not in state_dict]:
            raise RuntimeError(f"the saved state of this {type(self).__name__} lacks {lacking}")
        if unused := state_dict.keys() - set(self.keys):
            warn(f"{type(self).__name__} does not use the saved {sorted(unused)}")
        for key in self.keys:
            setattr(self, key, state_dict[key])

    set_dict = set_state_dict
