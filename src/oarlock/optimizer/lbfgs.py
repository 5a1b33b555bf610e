"""L-BFGS. It decides in Python how often to evaluate the loss, so its own arithmetic is NumPy, in float64."""

from __future__ import annotations

import collections
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from oarlock.core.conversion import as_tensor
from oarlock.core.mutation import store
from oarlock.core.notices import effect
from oarlock.core.state import grad_mode
from oarlock.core.tensor import Array, Tensor
from oarlock.optimizer.optimizer import Clip, Decay, Optimizer, Parameters

_SUFFICIENT_DECREASE, _CURVATURE, _MOST_TRIALS = 1e-4, 0.9, 25


class _Trial(NamedTuple):
    """The objective at one step length along a direction."""

    length: float
    loss: float
    grad: Array
    slope: float


def _cubic_minimum(a: _Trial, b: _Trial, low: float, high: float) -> float:
    """Where in [low, high] the cubic through two trials is least (Nocedal and Wright, eq. 3.59)."""
    a, b = sorted((a, b), key=lambda trial: trial.length)
    first = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.length - b.length)
    square = first * first - a.slope * b.slope
    if square >= 0 and (divisor := b.slope - a.slope + 2 * math.sqrt(square)):
        best = b.length - (b.length - a.length) * (b.slope + math.sqrt(square) - first) / divisor
        if math.isfinite(best):
            return min(max(best, low), high)
    return (low + high) / 2


def _strong_wolfe(probe: Callable[[float], _Trial], start: _Trial, length: float, resolution: float) -> _Trial:
    """Grow the step until it brackets a point that meets the strong Wolfe conditions, then narrow the bracket."""
    best, other = start, None
    for _ in range(_MOST_TRIALS):
        trial, previous = probe(length), best
        if not trial.loss <= start.loss + _SUFFICIENT_DECREASE * length * start.slope or trial.loss >= best.loss:
            other = trial
        elif abs(trial.slope) <= -_CURVATURE * start.slope:
            return trial
        else:
            if trial.slope * (1 if other is None else other.length - best.length) >= 0:
                other = best
            best = trial
        if other is None:
            length = _cubic_minimum(previous, trial, length + 0.01 * (length - previous.length), 10 * length)
            continue
        low, high = sorted((best.length, other.length))
        if high - low <= resolution:
            break
        length = _cubic_minimum(best, other, low + 0.1 * (high - low), high - 0.1 * (high - low))
    return best


class LBFGS(Optimizer):
    """Limited-memory BFGS. `step` takes a closure that clears the gradients, calls backward and returns the loss."""

    def __init__(
        self,
        learning_rate: float = 1.0,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Clip = None,
        name: str | None = None,
    ) -> None:
        if line_search_fn not in (None, "strong_wolfe"):
            raise ValueError(f"line_search_fn must be None or 'strong_wolfe', not {line_search_fn!r}")
        if weight_decay or grad_clip is not None:
            raise NotImplementedError("LBFGS needs the loss's true gradient; put any penalty in the closure's loss")
        super().__init__(learning_rate, parameters, None, None, name)
        self.max_iter, self.max_eval = max_iter, max_iter * 5 // 4 if max_eval is None else max_eval
        self.tolerance_grad, self.tolerance_change = tolerance_grad, tolerance_change
        self.history_size, self.line_search_fn = history_size, line_search_fn
        self.state: dict[str, Any] = {"func_evals": 0, "n_iter": 0, "old_sk": [], "old_yk": []}

    def state_dict(self) -> dict[str, Any]:
        """The history of steps and gradients."""
        return {"state": dict(self.state)}

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Restore what `state_dict` returned."""
        state = state_dict["state"]
        self.state = state | {key: [np.asarray(item) for item in state[key]] for key in ("old_sk", "old_yk")}

    load_state_dict = set_dict = set_state_dict

    def step(self, closure: Callable[[], Tensor]) -> Tensor:  # type: ignore[override]
        """Do up to `max_iter` iterations, and return the loss from before them."""
        effect("takes an L-BFGS step")
        params = [param for param in self._all_parameters() if not param.stop_gradient]
        state, budget = self.state, self.state["func_evals"] + self.max_eval
        first_loss, grad = self._evaluate(closure, params)
        loss, point = float(first_loss), _flattened(params)

        def probe(length: float) -> _Trial:
            _assign(params, point + length * direction)
            value, gradient = self._evaluate(closure, params)
            return _Trial(length, float(value), gradient, float(gradient @ direction))

        for iteration in range(1, self.max_iter + 1):
            if np.abs(grad).max(initial=0) <= self.tolerance_grad:
                break
            direction = self._direction(grad)
            start = _Trial(0.0, loss, grad, float(grad @ direction))
            if start.slope > -self.tolerance_change:
                break
            state["n_iter"] += 1
            length = self.get_lr() * (min(1.0, 1 / np.abs(grad).sum()) if state["n_iter"] == 1 else 1)
            if self.line_search_fn:
                end = _strong_wolfe(probe, start, length, self.tolerance_change / np.abs(direction).max())
            else:
                end = probe(length) if iteration < self.max_iter else start._replace(length=length)
            move = end.length * direction
            state["last_move"], state["last_grad"] = move, grad
            point, loss, grad = point + move, end.loss, end.grad
            _assign(params, point)
            if state["func_evals"] >= budget or min(np.abs(move).max(), abs(loss - start.loss)) < self.tolerance_change:
                break
        return first_loss

    def _evaluate(self, closure: Callable[[], Tensor], params: list[Tensor]) -> tuple[Tensor, Array]:
        self.state["func_evals"] += 1
        with grad_mode(True):
            loss = closure()
        return loss, _flattened([np.zeros(param.shape) if param.grad is None else param.grad for param in params])

    def _direction(self, grad: Array) -> Array:
        """The two-loop recursion, after adding the last move to the history."""
        state = self.state
        if "last_move" in state:
            move, change = np.asarray(state.pop("last_move")), grad - np.asarray(state.pop("last_grad"))
            if move @ change > 1e-10:
                for key, item in (("old_sk", move), ("old_yk", change)):
                    state[key] = list(collections.deque([*state[key], item], self.history_size))
        history = [(move, change, move @ change) for move, change in zip(state["old_sk"], state["old_yk"])]
        direction, weights = -grad, []
        for move, change, curvature in reversed(history):
            weights.append(move @ direction / curvature)
            direction -= weights[-1] * change
        if history:
            direction *= history[-1][2] / (history[-1][1] @ history[-1][1])
        for move, change, curvature in history:
            direction += (weights.pop() - change @ direction / curvature) * move
        return direction


def _flattened(items: list[Any]) -> Array:
    return np.concatenate([as_tensor(item, "float64").numpy().ravel() for item in items])


def _assign(params: list[Tensor], point: Array) -> None:
    for param, part in zip(params, np.split(point, np.cumsum([param.size for param in params]))):
        store(param, as_tensor(part.reshape(param.shape), param.dtype))
