"""Quasi-Newton minimization of a function of one vector (Nocedal and Wright, chapters 6 and 7).

Unlike `optimizer.LBFGS`, these loop on tensors, so they can be part of a graph.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from oarlock.core import primitives as P
from oarlock.core.autodiff.gradients import gradients
from oarlock.core.control.loop import carry
from oarlock.core.conversion import astype
from oarlock.core.notices import call_user
from oarlock.core.state import grad_mode
from oarlock.core.tensor import Tensor
from oarlock.core.views import without_gradient
from oarlock.ir import as_dtype, dtypes
from oarlock.linalg import eigvalsh
from oarlock.nn.functional.arguments import expect_rank, expect_shape
from oarlock.nn.functional.shorthands import kept
from oarlock.tensor.creation import eye
from oarlock.tensor.manipulation import concat

__all__ = ["minimize_bfgs", "minimize_lbfgs"]

Objective = Callable[[Tensor], Tensor]
_SUFFICIENT_DECREASE, _CURVATURE = 1e-4, 0.9


class _SearchLimits(NamedTuple):
    steps: int
    gradient: float
    change: float
    trials: int
    first_length: float


class _Estimate(NamedTuple):
    """An estimate of the inverse Hessian, held in the tensors of `memory`."""

    memory: list[Tensor]
    times: Callable[[list[Tensor], Tensor], Tensor]
    """Its product with a vector."""
    updated: Callable[[list[Tensor], Tensor, Tensor, Tensor], list[Tensor]]
    """The memory after a step, from the step, the gradient's change and the inverse of their product."""


def _evaluated(objective: Objective, position: Tensor) -> tuple[Tensor, Tensor]:
    x = position.detach()
    x.stop_gradient = False
    with grad_mode(True):
        value = call_user(objective, x)
        (grad,) = gradients([value], [x], None)
    if grad is None:
        raise ValueError("the objective does not depend on its argument")
    return without_gradient(value).reshape([]), without_gradient(grad)


def _line_search(
    objective: Objective, x: Tensor, direction: Tensor, start: tuple[Tensor, Tensor], limits: _SearchLimits
) -> list[Tensor]:
    """Double, then bisect, until a length meets the strong Wolfe conditions.

    Returns the number of trials, and the length, value and gradient of the last one that decreased enough.
    """
    start_value, start_slope = start[0], start[1].dot(direction)

    def trial(_: Tensor, length: Tensor, low: Tensor, high: Tensor, count: Tensor, *best: Tensor) -> list[Tensor]:
        value, grad = _evaluated(objective, x + length * direction)
        slope, limit = grad.dot(direction), -_CURVATURE * start_slope
        decreases = value <= start_value + _SUFFICIENT_DECREASE * length * start_slope
        is_short, is_long = decreases & (slope < -limit), ~decreases | (slope > limit)
        low, high = P.where(is_short, length, low), P.where(is_long, length, high)
        found = [P.where(decreases, new, old) for new, old in zip((length, value, grad), best)]
        following = P.where(high == math.inf, 2 * length, (low + high) / 2)
        return [(is_short | is_long) & (count + 1 < limits.trials), following, low, high, count + 1, *found]

    zero = P.scalar(0, x.dtype)
    bracket = [zero + limits.first_length, zero, zero + math.inf]
    state = [P.scalar(True, dtypes.bool_), *bracket, P.scalar(0, dtypes.int64), zero, *start]
    return carry(lambda goes_on, *_: goes_on, trial, state)[4:]


def _minimize(objective: Objective, start: Tensor, estimate: _Estimate, limits: _SearchLimits) -> list[Tensor]:
    """Whether it converged, how often it called the objective, the position, its value and gradient, and the memory."""

    def goes_on(steps_left: Tensor, converged: Tensor, *_: Tensor) -> Tensor:
        return (steps_left > 0) & ~converged

    def iterate(steps_left: Tensor, _: Tensor, calls: Tensor, *state: Tensor) -> list[Tensor]:
        x, value, grad, *memory = state
        direction = -estimate.times(memory, grad)
        trials, length, value, new_grad = _line_search(objective, x, direction, (value, grad), limits)
        step, change = length * direction, new_grad - grad
        curvature = step.dot(change)
        memory = estimate.updated(memory, step, change, kept(curvature > 0, 1 / curvature))
        converged = (new_grad.abs().max() < limits.gradient) | (direction.abs().max() < limits.change)
        return [kept(length > 0, steps_left - 1), converged, calls + trials, x + step, value, new_grad, *memory]

    counters = [P.scalar(limits.steps, dtypes.int64), P.scalar(False, dtypes.bool_), P.scalar(1, dtypes.int64)]
    state = [*counters, start, *_evaluated(objective, start), *estimate.memory]
    _, converged, calls, *rest = carry(goes_on, iterate, state)
    return [converged.reshape([1]), calls.reshape([1]), *rest]


def _checked_start(position: Tensor, inverse_hessian: Tensor | None, line_search: str, dtype: str) -> Tensor:
    if as_dtype(dtype) not in (dtypes.float32, dtypes.float64):
        raise ValueError(f"dtype must be float32 or float64, not {dtype}")
    if line_search != "strong_wolfe":
        raise NotImplementedError(f"the only line search is strong_wolfe, not {line_search!r}")
    expect_rank(position, 1, "initial_position")
    if inverse_hessian is not None:
        expect_shape(inverse_hessian, [position.shape[0]] * 2, "initial_inverse_hessian_estimate")
    return astype(without_gradient(position), as_dtype(dtype))


def _checked_estimate(matrix: Tensor) -> Tensor:
    matrix = without_gradient(matrix)
    is_valid = matrix.isclose(matrix.t()).all() & (eigvalsh(matrix) > 0).all()
    problem = "initial_inverse_hessian_estimate must be symmetric and positive definite"
    return matrix * astype(
        P.require(P.scalar(1, dtypes.int64), is_valid, error="ValueError", problem=problem), matrix.dtype
    )


def _bfgs_update(memory: list[Tensor], step: Tensor, change: Tensor, rho: Tensor) -> list[Tensor]:
    (inverse,) = memory
    moved = inverse @ change
    correction = (1 + rho * change.dot(moved)) * step.outer(step) - step.outer(moved) - moved.outer(step)
    return [inverse + rho * correction]


def minimize_bfgs(
    objective_func: Objective,
    initial_position: Tensor,
    max_iters: int = 50,
    tolerance_grad: float = 1e-7,
    tolerance_change: float = 1e-9,
    initial_inverse_hessian_estimate: Tensor | None = None,
    line_search_fn: str = "strong_wolfe",
    max_line_search_iters: int = 50,
    initial_step_length: float = 1.0,
    dtype: str = "float32",
    name: str | None = None,
) -> tuple[Tensor, ...]:
    """Whether BFGS converged, its number of calls, and the last position, value, gradient and inverse Hessian."""
    given = initial_inverse_hessian_estimate
    start = _checked_start(initial_position, given, line_search_fn, dtype)
    inverse = eye(start.shape[0], dtype=dtype) if given is None else _checked_estimate(given)
    estimate = _Estimate([inverse], lambda memory, vector: memory[0] @ vector, _bfgs_update)
    limits = _SearchLimits(max_iters, tolerance_grad, tolerance_change, max_line_search_iters, initial_step_length)
    return tuple(_minimize(objective_func, start, estimate, limits))


def _two_loops(memory: list[Tensor], vector: Tensor, initial: Tensor | None) -> Tensor:
    """The history is newest first, and `count` of its rows are filled."""
    count, steps, changes, rhos = memory

    def older(row: Tensor, rest: Tensor, alphas: Tensor) -> list[Tensor]:
        alpha = rhos[row] * steps[row].dot(rest)
        return [row + 1, rest - alpha * changes[row], P.where(P.iota(size=rhos.shape[0]) == row, alpha, alphas)]

    def newer(row: Tensor, product: Tensor) -> list[Tensor]:
        return [row - 1, product + steps[row] * (alphas[row] - rhos[row] * changes[row].dot(product))]

    _, rest, alphas = carry(lambda row, *_: row < count, older, [count * 0, vector, P.zeros_of(rhos.ir_type)])
    direction: Tensor = carry(lambda row, _: row >= 0, newer, [count - 1, rest if initial is None else initial @ rest])[
        1
    ]
    return direction


def _remembered(memory: list[Tensor], *newest: Tensor) -> list[Tensor]:
    count, *history = memory
    shifted = [concat([new[None], old[:-1]]) for new, old in zip(newest, history)]
    return [(count + 1).clip(max=history[0].shape[0]), *shifted]


def minimize_lbfgs(
    objective_func: Objective,
    initial_position: Tensor,
    history_size: int = 100,
    max_iters: int = 50,
    tolerance_grad: float = 1e-8,
    tolerance_change: float = 1e-8,
    initial_inverse_hessian_estimate: Tensor | None = None,
    line_search_fn: str = "strong_wolfe",
    max_line_search_iters: int = 50,
    initial_step_length: float = 1.0,
    dtype: str = "float32",
    name: str | None = None,
) -> tuple[Tensor, ...]:
    """`minimize_bfgs` from the last `history_size` steps, without an inverse Hessian among the results."""
    given = initial_inverse_hessian_estimate
    start = _checked_start(initial_position, given, line_search_fn, dtype)
    initial = None if given is None else _checked_estimate(given)
    rows = max(min(history_size, max_iters), 1)
    vectors = P.filled((rows, start.shape[0]), 0, start.dtype)
    memory = [P.scalar(0, dtypes.int64), vectors, vectors, P.filled((rows,), 0, start.dtype)]
    estimate = _Estimate(memory, lambda memory, vector: _two_loops(memory, vector, initial), _remembered)
    limits = _SearchLimits(max_iters, tolerance_grad, tolerance_change, max_line_search_iters, initial_step_length)
    return tuple(_minimize(objective_func, start, estimate, limits)[:5])
