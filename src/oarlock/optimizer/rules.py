"""The update rules. Each maps one parameter, its gradient, the rate and its slots to the new parameter and slots.

A numeric option is a float, or a tensor where the user gave one.
"""

from __future__ import annotations

from typing import Any

from oarlock.core import primitives as P
from oarlock.core.argument_types import FloatLike
from oarlock.core.composite import composite
from oarlock.core.conversion import as_tensor, astype
from oarlock.core.tensor import Tensor
from oarlock.nn.clip import squared_norm

rule = composite(result_count=None)


def _numbers(like: Tensor, *options: FloatLike) -> list[Tensor]:
    """In the slots' precision, so that `1 - beta` cancels exactly against the stored power of beta."""
    return [_scalar(as_tensor(option, like.dtype)) for option in options]


def _scalar(x: Tensor) -> Tensor:
    return P.reshape(x, shape=())


def _blend(average: Tensor, sample: Tensor, keep: Tensor) -> Tensor:
    return keep * average + (1 - keep) * sample


@rule
def sgd(param: Tensor, grad: Tensor, rate: Tensor) -> tuple[Tensor, ...]:
    return (param - rate * grad,)


@rule
def momentum(
    param: Tensor, grad: Tensor, rate: Tensor, velocity: Tensor, *, momentum: FloatLike, use_nesterov: bool
) -> tuple[Tensor, ...]:
    (momentum,) = _numbers(param, momentum)
    velocity = momentum * velocity + grad
    return param - rate * (grad + momentum * velocity if use_nesterov else velocity), velocity


@rule
def adam(
    param: Tensor,
    grad: Tensor,
    rate: Tensor,
    first: Tensor,
    second: Tensor,
    power1: Tensor,
    power2: Tensor,
    *highest: Tensor,
    beta1: FloatLike,
    beta2: FloatLike,
    epsilon: FloatLike,
) -> tuple[Tensor, ...]:
    beta1, beta2, epsilon = _numbers(param, beta1, beta2, epsilon)
    first, second = _blend(first, grad, beta1), _blend(second, grad * grad, beta2)
    highest = tuple(P.maximum(old, second) for old in highest)
    # The bias corrections stay on scalars, so that an element costs one root and one division.
    correction = P.sqrt(1 - _scalar(power2))
    step = rate * correction / (1 - _scalar(power1))
    param = param - step * (first / (P.sqrt(highest[0] if highest else second) + epsilon * correction))
    return param, first, second, power1 * beta1, power2 * beta2, *highest


@rule
def adamw(
    param: Tensor, grad: Tensor, rate: Tensor, *slots: Tensor, weight_decay: FloatLike, **options: Any
) -> tuple[Tensor, ...]:
    (weight_decay,) = _numbers(param, weight_decay)
    updated: tuple[Tensor, ...] = adam.function(param * (1 - rate * weight_decay), grad, rate, *slots, **options)
    return updated


@rule
def adamax(
    param: Tensor,
    grad: Tensor,
    rate: Tensor,
    moment: Tensor,
    norm: Tensor,
    power1: Tensor,
    *,
    beta1: FloatLike,
    beta2: FloatLike,
    epsilon: FloatLike,
) -> tuple[Tensor, ...]:
    beta1, beta2, epsilon = _numbers(param, beta1, beta2, epsilon)
    moment, norm = _blend(moment, grad, beta1), P.maximum(abs(grad), beta2 * norm + epsilon)
    return param - rate / (1 - _scalar(power1)) * (moment / norm), moment, norm, power1 * beta1


@rule
def adagrad(param: Tensor, grad: Tensor, rate: Tensor, total: Tensor, *, epsilon: FloatLike) -> tuple[Tensor, ...]:
    (epsilon,) = _numbers(param, epsilon)
    total = total + grad * grad
    return param - rate * grad / (P.sqrt(total) + epsilon), total


@rule
def adadelta(
    param: Tensor, grad: Tensor, rate: Tensor, grads: Tensor, updates: Tensor, *, rho: FloatLike, epsilon: FloatLike
) -> tuple[Tensor, ...]:
    rho, epsilon = _numbers(param, rho, epsilon)
    grads = _blend(grads, grad * grad, rho)
    update = P.sqrt((updates + epsilon) / (grads + epsilon)) * grad
    return param - rate * update, grads, _blend(updates, update * update, rho)


@rule
def rmsprop(
    param: Tensor,
    grad: Tensor,
    rate: Tensor,
    velocity: Tensor,
    square: Tensor,
    mean: Tensor,
    *,
    rho: FloatLike,
    epsilon: FloatLike,
    momentum: FloatLike,
    centered: bool,
) -> tuple[Tensor, ...]:
    rho, epsilon, momentum = _numbers(param, rho, epsilon, momentum)
    square = _blend(square, grad * grad, rho)
    mean = _blend(mean, grad, rho) if centered else mean
    variance = square - mean * mean if centered else square
    velocity = momentum * velocity + rate * grad / P.sqrt(variance + epsilon)
    return param - velocity, velocity, square, mean


@rule
def lamb(
    param: Tensor,
    grad: Tensor,
    rate: Tensor,
    first: Tensor,
    second: Tensor,
    power1: Tensor,
    power2: Tensor,
    *,
    beta1: FloatLike,
    beta2: FloatLike,
    epsilon: FloatLike,
    lamb_weight_decay: float,
    always_adapt: bool,
) -> tuple[Tensor, ...]:
    beta1, beta2, epsilon = _numbers(param, beta1, beta2, epsilon)
    first, second = _blend(first, grad, beta1), _blend(second, grad * grad, beta2)
    direction = first / (1 - _scalar(power1)) / (P.sqrt(second / (1 - _scalar(power2))) + epsilon)
    direction = direction + lamb_weight_decay * param
    if lamb_weight_decay > 0 or always_adapt:
        size, length = squared_norm(param), squared_norm(direction)
        rate = P.where((size > 0) & (length > 0), rate * P.sqrt(size / length), rate)
    return param - rate * direction, first, second, power1 * beta1, power2 * beta2


_NADAM_BASE = 0.96


@rule
def nadam(
    param: Tensor,
    grad: Tensor,
    rate: Tensor,
    decay_power: Tensor,
    power2: Tensor,
    product: Tensor,
    first: Tensor,
    second: Tensor,
    *,
    beta1: FloatLike,
    beta2: FloatLike,
    epsilon: FloatLike,
    momentum_decay: float,
) -> tuple[Tensor, ...]:
    beta1, beta2, epsilon = _numbers(param, beta1, beta2, epsilon)
    decay_power, power2 = decay_power * _NADAM_BASE, power2 * beta2
    half = 0.5 * decay_power**momentum_decay
    now, upcoming = beta1 * (1 - half), beta1 * (1 - half * _NADAM_BASE**momentum_decay)
    product = product * now
    first, second = _blend(first, grad, beta1), _blend(second, grad * grad, beta2)
    direction = upcoming * first / (1 - product * upcoming) + (1 - now) * grad / (1 - product)
    param = param - rate * direction / (P.sqrt(second / (1 - power2)) + epsilon)
    return param, decay_power, power2, product, first, second


@rule
def radam(
    param: Tensor,
    grad: Tensor,
    rate: Tensor,
    power1: Tensor,
    power2: Tensor,
    shortfall: Tensor,
    first: Tensor,
    second: Tensor,
    *,
    beta1: FloatLike,
    beta2: FloatLike,
    epsilon: FloatLike,
) -> tuple[Tensor, ...]:
    beta1, beta2, epsilon = _numbers(param, beta1, beta2, epsilon)
    power1, power2 = power1 * beta1, power2 * beta2
    shortfall = (shortfall * (beta2 - power2) + power2) / (1 - power2)  # t * beta2**t / (1 - beta2**t), without t
    limit = 2 / (1 - beta2) - 1
    length = limit - 2 * shortfall
    first, second = _blend(first, grad, beta1), _blend(second, grad * grad, beta2)
    rectifier = P.sqrt((length - 4) * (length - 2) * limit / ((limit - 4) * (limit - 2) * length))
    adaptive = rectifier * P.sqrt(1 - power2) / (P.sqrt(second) + epsilon)
    param = param - rate * first / (1 - power1) * P.where(length > 5, adaptive, P.scalar(1, param.dtype))
    return param, power1, power2, shortfall, first, second


@rule
def rprop(
    param: Tensor,
    grad: Tensor,
    rate: Tensor,
    previous: Tensor,
    steps: Tensor,
    *,
    learning_rate_range: tuple[float, float],
    etas: tuple[float, float],
) -> tuple[Tensor, ...]:
    shrink, grow, least, most, zero = _numbers(param, *etas, *learning_rate_range, 0)
    agreement = grad * previous
    steps = P.where(agreement > 0, steps * grow, P.where(agreement < 0, steps * shrink, steps))
    steps = P.minimum(P.maximum(steps, least), most)
    grad = P.where(agreement < 0, zero, grad)
    return param - P.sign(grad) * steps, grad, steps


@rule
def asgd(
    param: Tensor, grad: Tensor, rate: Tensor, total: Tensor, recent: Tensor, count: Tensor, *, batch_num: int
) -> tuple[Tensor, ...]:
    is_oldest = P.positions(recent.ir_type.shape, 0) == _scalar(count) % batch_num
    oldest = P.reduce_sum(P.where(is_oldest, recent, P.scalar(0, recent.dtype)), axes=(0,))
    total = total - P.reshape(oldest, shape=total.ir_type.shape) + grad
    count = count + 1
    held = astype(P.minimum(_scalar(count), P.scalar(batch_num, count.dtype)), param.dtype)
    return param - rate / held * total, total, P.where(is_oldest, grad, recent), count


IDLE_WITHOUT_GRADIENT = (sgd, adagrad)
"""These leave an element and its slots as they are where its gradient is zero."""
