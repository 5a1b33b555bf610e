"""Learning-rate schedules."""

from __future__ import annotations

import bisect
import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from oarlock.core.argument_types import FloatLike
from oarlock.core.notices import effect, repeatable
from oarlock.core.tensor import Tensor
from oarlock.optimizer.scheduler import LRScheduler
from oarlock.support.missing import module_getattr

__all__ = [
    "CosineAnnealingDecay",
    "CosineAnnealingWarmRestarts",
    "CyclicLR",
    "ExponentialDecay",
    "InverseTimeDecay",
    "LRScheduler",
    "LambdaDecay",
    "LinearLR",
    "LinearWarmup",
    "MultiStepDecay",
    "MultiplicativeDecay",
    "NaturalExpDecay",
    "NoamDecay",
    "OneCycleLR",
    "PiecewiseDecay",
    "PolynomialDecay",
    "ReduceOnPlateau",
    "StepDecay",
]


def _count(name: str, value: int) -> int:
    if not isinstance(value, int | np.integer):
        raise TypeError(f"{name} must be an int, not {type(value).__name__}")
    return int(_positive(name, value))


def _positive(name: str, value: float) -> float:
    if not value > 0:
        raise ValueError(f"{name} must be positive, not {value}")
    return value


def _shrinking(name: str, value: float) -> float:
    if not value < 1:
        raise ValueError(f"{name} must be less than 1, not {value}")
    return value


def _choice(name: str, value: str, *allowed: str) -> str:
    if value not in allowed:
        raise ValueError(f"{name} must be one of {allowed}, not {value!r}")
    return value


def _function(name: str, value: Any) -> Any:
    if not callable(value):
        raise TypeError(f"{name} must be a function, not {type(value).__name__}")
    return value


def _linear(start: float, end: float, progress: float) -> float:
    return start + (end - start) * progress


def _cosine(start: float, end: float, progress: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * progress)) / 2


class NoamDecay(LRScheduler):
    """The Transformer's schedule: a linear rise, then the inverse square root."""

    def __init__(
        self, d_model: int, warmup_steps: int, learning_rate: float = 1.0, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        self.d_model, self.warmup_steps = _positive("d_model", d_model), _positive("warmup_steps", warmup_steps)
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        rising, falling = self.warmup_steps**-1.5 * self.last_epoch, max(self.last_epoch, 1) ** -0.5
        rate: float = self.base_lr * self.d_model**-0.5 * min(rising, falling)
        return rate


class PiecewiseDecay(LRScheduler):
    """`values[i]` until `boundaries[i]`, and the last value afterwards."""

    def __init__(
        self, boundaries: Sequence[int], values: Sequence[float], last_epoch: int = -1, verbose: bool = False
    ) -> None:
        if not len(boundaries) or len(values) <= len(boundaries):
            raise ValueError(
                f"{len(boundaries)} boundaries and {len(values)} values: give a boundary between each two values"
            )
        self.boundaries, self.values = boundaries, values
        super().__init__(last_epoch=last_epoch, verbose=verbose)

    def get_lr(self) -> float:
        return next((v for end, v in zip(self.boundaries, self.values) if self.last_epoch < end), self.values[-1])


class NaturalExpDecay(LRScheduler):
    """`learning_rate * exp(-gamma * epoch)`."""

    def __init__(self, learning_rate: float, gamma: float, last_epoch: int = -1, verbose: bool = False) -> None:
        self.gamma = _positive("gamma", gamma)
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        return self.base_lr * math.exp(-self.gamma * self.last_epoch)


class InverseTimeDecay(LRScheduler):
    """`learning_rate / (1 + gamma * epoch)`."""

    def __init__(self, learning_rate: float, gamma: float, last_epoch: int = -1, verbose: bool = False) -> None:
        self.gamma = gamma
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        return self.base_lr / (1 + self.gamma * self.last_epoch)


class PolynomialDecay(LRScheduler):
    """Falls to `end_lr` over `decay_steps`. With `cycle`, the horizon grows by that much each time it is reached."""

    def __init__(
        self,
        learning_rate: float,
        decay_steps: int,
        end_lr: float = 0.0001,
        power: float = 1.0,
        cycle: bool = False,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.decay_steps, self.power = _count("decay_steps", decay_steps), _positive("power", power)
        self.end_lr, self.cycle = end_lr, cycle
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        horizon = self.decay_steps * (max(1, math.ceil(self.last_epoch / self.decay_steps)) if self.cycle else 1)
        return _linear(self.end_lr, self.base_lr, (1 - min(self.last_epoch, horizon) / horizon) ** self.power)


class LinearWarmup(LRScheduler):
    """A line from `start_lr` to `end_lr`, then `learning_rate`, which may be another scheduler."""

    def __init__(
        self,
        learning_rate: float | LRScheduler,
        warmup_steps: int,
        start_lr: float,
        end_lr: float,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        if not isinstance(learning_rate, int | float | LRScheduler):
            raise TypeError(f"learning_rate must be a float or an LRScheduler, not {type(learning_rate).__name__}")
        if not end_lr > start_lr:
            raise ValueError(f"end_lr ({end_lr}) must be greater than start_lr ({start_lr})")
        self.learning_rate, self.warmup_steps = learning_rate, _count("warmup_steps", warmup_steps)
        self.start_lr, self.end_lr = start_lr, end_lr
        super().__init__(start_lr, last_epoch, verbose)

    def get_lr(self) -> float:
        if self.last_epoch < self.warmup_steps:
            return _linear(self.start_lr, self.end_lr, self.last_epoch / self.warmup_steps)
        if not isinstance(self.learning_rate, LRScheduler):
            return self.learning_rate
        self.learning_rate.step(self.last_epoch - self.warmup_steps)
        return self.learning_rate()

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict()
        if isinstance(self.learning_rate, LRScheduler):
            state["LinearWarmup_LR"] = self.learning_rate.state_dict()
        return state

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        state = dict(state_dict)
        if isinstance(self.learning_rate, LRScheduler):
            self.learning_rate.set_state_dict(state.pop("LinearWarmup_LR"))
        super().set_state_dict(state)

    set_dict = set_state_dict


class ExponentialDecay(LRScheduler):
    """`learning_rate * gamma ** epoch`."""

    def __init__(self, learning_rate: float, gamma: float, last_epoch: int = -1, verbose: bool = False) -> None:
        self.gamma = _shrinking("gamma", _positive("gamma", gamma))
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        return self.base_lr * self.gamma**self.last_epoch


class MultiStepDecay(LRScheduler):
    """Multiplies the rate by `gamma` at each milestone."""

    def __init__(
        self,
        learning_rate: float,
        milestones: Sequence[int],
        gamma: float = 0.1,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        if not isinstance(milestones, list | tuple):
            raise TypeError(f"milestones must be a list or tuple, not {type(milestones).__name__}")
        if any(a >= b for a, b in itertools.pairwise(milestones)):
            raise ValueError(f"milestones must increase, unlike {milestones}")
        self.milestones, self.gamma = milestones, _shrinking("gamma", gamma)
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        return self.base_lr * self.gamma ** bisect.bisect_right(self.milestones, self.last_epoch)


class StepDecay(LRScheduler):
    """Multiplies the rate by `gamma` every `step_size` epochs."""

    def __init__(
        self, learning_rate: float, step_size: int, gamma: float = 0.1, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        self.step_size, self.gamma = _count("step_size", step_size), _shrinking("gamma", gamma)
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        return self.base_lr * self.gamma ** (self.last_epoch // self.step_size)


class LambdaDecay(LRScheduler):
    """`learning_rate * lr_lambda(epoch)`."""

    def __init__(
        self, learning_rate: float, lr_lambda: Callable[[int], float], last_epoch: int = -1, verbose: bool = False
    ) -> None:
        self.lr_lambda = _function("lr_lambda", lr_lambda)
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        rate: float = self.base_lr * self.lr_lambda(self.last_epoch)
        return rate


class MultiplicativeDecay(LambdaDecay):
    """Multiplies the rate by `lr_lambda(epoch)` at each epoch."""

    def get_lr(self) -> float:
        return math.prod(map(self.lr_lambda, range(1, self.last_epoch + 1)), start=self.base_lr)


class ReduceOnPlateau(LRScheduler):
    """Multiplies the rate by `factor` when a metric has not improved for more than `patience` epochs."""

    def __init__(
        self,
        learning_rate: float,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float = 0,
        epsilon: float = 1e-8,
        verbose: bool = False,
    ) -> None:
        if not isinstance(learning_rate, int | float):
            raise TypeError(f"the learning rate must be a float, not {type(learning_rate).__name__}")
        self.mode, self.factor = _choice("mode", mode.lower(), "min", "max"), _shrinking("factor", factor)
        self.threshold, self.threshold_mode = threshold, _choice("threshold_mode", threshold_mode.lower(), "rel", "abs")
        self.patience, self.cooldown, self.min_lr, self.epsilon = patience, cooldown, min_lr, epsilon
        self.best: float | None = None
        self.cooldown_counter = self.num_bad_epochs = self.last_epoch = 0
        self.base_lr = self.last_lr = float(learning_rate)
        self.verbose = verbose

    def state_keys(self) -> None:
        self.keys = ["cooldown_counter", "best", "num_bad_epochs", "last_epoch", "last_lr"]

    def get_lr(self) -> float:
        return self.last_lr

    def step(self, metrics: FloatLike, epoch: int | None = None) -> None:  # type: ignore[override]
        """Take this epoch's value of the metric."""
        if not isinstance(metrics, int | float | np.generic | np.ndarray | Tensor):
            raise TypeError(f"the metric must be a number, an array or a Tensor, not {type(metrics).__name__}")
        current = metrics.item() if hasattr(metrics, "item") else metrics
        effect("steps a scheduler by a metric")
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        if self.cooldown_counter > 0:
            self.cooldown_counter -= 1
            return
        if self.best is None or self._is_better(current, self.best):
            self.best, self.num_bad_epochs = current, 0
        else:
            self.num_bad_epochs += 1
        if self.num_bad_epochs > self.patience:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
            lower = max(self.last_lr * self.factor, self.min_lr)
            if self.last_lr - lower > self.epsilon:
                self.last_lr = lower
                self._report()

    def _is_better(self, current: float, best: float) -> bool:
        margin = self.threshold * (best if self.threshold_mode == "rel" else 1)
        return current < best - margin if self.mode == "min" else current > best + margin


class CosineAnnealingDecay(LRScheduler):
    """Half a cosine down to `eta_min` over `T_max` epochs, then up again."""

    def __init__(
        self, learning_rate: float, T_max: int, eta_min: float = 0, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        self.T_max, self.eta_min = _count("T_max", T_max), float(eta_min)
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        return _cosine(self.base_lr, self.eta_min, self.last_epoch / self.T_max)


class CosineAnnealingWarmRestarts(LRScheduler):
    """Half a cosine down to `eta_min` over `T_0` epochs, repeated with each period `T_mult` times the last."""

    def __init__(
        self,
        learning_rate: float,
        T_0: int,
        T_mult: int = 1,
        eta_min: float = 0,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.T_0, self.T_mult, self.eta_min = _count("T_0", T_0), _count("T_mult", T_mult), eta_min
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        return self._rate_at(self.last_epoch)

    def _rate_at(self, epoch: float) -> float:
        period = self.T_0
        while self.T_mult > 1 and epoch >= period:
            epoch, period = epoch - period, period * self.T_mult
        return _cosine(self.base_lr, self.eta_min, epoch % period / period)

    def step(self, epoch: float | None = None) -> None:
        """Advance by one, or go to `epoch`, which may be fractional."""
        if epoch is None:
            return super().step()
        if epoch < 0:
            raise ValueError(f"the epoch must not be negative, but is {epoch}")
        repeatable(functools.partial(self._go_to, epoch), self._rate)

    def _go_to(self, epoch: float) -> None:
        self.last_epoch, self.last_lr = math.floor(epoch), self._rate_at(epoch)
        self._report()


class OneCycleLR(LRScheduler):
    """Rises to `max_learning_rate` over `phase_pct` of the steps, then falls to `end_learning_rate`."""

    def __init__(
        self,
        max_learning_rate: float,
        total_steps: int,
        divide_factor: float = 25.0,
        end_learning_rate: float = 0.0001,
        phase_pct: float = 0.3,
        anneal_strategy: str = "cos",
        three_phase: bool = False,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        if not 0 <= phase_pct <= 1 or (three_phase and phase_pct >= 0.5):
            raise ValueError(f"phase_pct must be in [0, 1], and below 0.5 with three phases, not {phase_pct}")
        if end_learning_rate < 0:
            raise ValueError(f"end_learning_rate must not be negative, but is {end_learning_rate}")
        self.total_steps = _count("total_steps", total_steps)
        self.anneal_strategy = _choice("anneal_strategy", anneal_strategy, "cos", "linear")
        first, peak = max_learning_rate / divide_factor, phase_pct * total_steps - 1
        descent = [(2 * peak, first)] if three_phase else []
        self._corners = [(0, first), (peak, max_learning_rate), *descent, (total_steps - 1, end_learning_rate)]
        super().__init__(first, last_epoch, verbose)

    def get_lr(self) -> float:
        if self.last_epoch > self.total_steps:
            raise ValueError(f"OneCycleLR was stepped {self.last_epoch} times, but total_steps is {self.total_steps}")
        phases = list(itertools.pairwise(self._corners))
        (start, before), (end, after) = next((p for p in phases if self.last_epoch <= p[1][0]), phases[-1])
        progress = (self.last_epoch - start) / (end - start) if end != start else 1.0
        return (_cosine if self.anneal_strategy == "cos" else _linear)(before, after, progress)


class CyclicLR(LRScheduler):
    """A triangular wave between two rates, whose height `mode` or `scale_fn` shrinks."""

    def __init__(
        self,
        base_learning_rate: float,
        max_learning_rate: float,
        step_size_up: int,
        step_size_down: int | None = None,
        mode: str = "triangular",
        exp_gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        if max_learning_rate < 0:
            raise ValueError(f"max_learning_rate must not be negative, but is {max_learning_rate}")
        self.max_lr, self.step_size_up = max_learning_rate, _count("step_size_up", step_size_up)
        self.step_size_down = step_size_up if step_size_down is None else _count("step_size_down", step_size_down)
        self.mode = mode if scale_fn else _choice("mode", mode, "triangular", "triangular2", "exp_range")
        self.gamma, self.scale_fn = exp_gamma, scale_fn
        self.scale_mode = _choice("scale_mode", scale_mode, "cycle", "iterations")
        super().__init__(base_learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        period = self.step_size_up + self.step_size_down
        finished, step = divmod(self.last_epoch, period)
        height = min(step / self.step_size_up, (period - step) / self.step_size_down)
        return _linear(self.base_lr, self.max_lr, height * self._scale(finished))

    def _scale(self, finished_cycles: int) -> float:
        if self.scale_fn is not None:
            return self.scale_fn(finished_cycles + 1 if self.scale_mode == "cycle" else self.last_epoch)
        if self.mode == "exp_range":
            return self.gamma**self.last_epoch
        return 0.5**finished_cycles if self.mode == "triangular2" else 1.0


class LinearLR(LRScheduler):
    """Scales the rate by a factor that goes from `start_factor` to `end_factor` over `total_steps`."""

    def __init__(
        self,
        learning_rate: float,
        total_steps: int,
        start_factor: float = 1.0 / 3,
        end_factor: float = 1.0,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        if not (0 < start_factor <= 1 and 0 <= end_factor <= 1):
            raise ValueError(f"the factors must be in (0, 1] and [0, 1], not {start_factor} and {end_factor}")
        self.total_steps = _positive("total_steps", total_steps)
        self.start_factor, self.end_factor = start_factor, end_factor
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        return self.base_lr * _linear(self.start_factor, self.end_factor, min(self.last_epoch / self.total_steps, 1))


__getattr__ = module_getattr(__name__)
