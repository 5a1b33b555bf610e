"""Random tensors, and the state of the generator that draws them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from oarlock.core import primitives as P
from oarlock.core import random
from oarlock.core.argument_types import FloatLike, IntLike, ShapeLike
from oarlock.core.conversion import as_tensor, astype, inexact, widened
from oarlock.core.mutation import write
from oarlock.core.primitive import primitive
from oarlock.core.primitives.rules import broadcast_shape
from oarlock.core.settings import settings
from oarlock.core.shapes import as_shape, as_size, expect_at_least, sizes_equal, wrong_assumption
from oarlock.core.tensor import Array, Tensor
from oarlock.core.views import without_gradient
from oarlock.device import current_device, device_count
from oarlock.ir import DTypeLike, Kind, TensorType, as_dtype, dtypes
from oarlock.tensor.arguments import is_fractional, truncated
from oarlock.tensor.elementary import checked, tan
from oarlock.tensor.keywords import spread
from oarlock.tensor.lines import length
from oarlock.tensor.sorting import argsort, searchsorted

__all__ = [
    "bernoulli",
    "bernoulli_",
    "binomial",
    "cauchy_",
    "exponential_",
    "geometric_",
    "get_cuda_rng_state",
    "get_rng_state",
    "log_normal",
    "log_normal_",
    "manual_seed",
    "multinomial",
    "normal",
    "normal_",
    "poisson",
    "rand",
    "rand_like",
    "randint",
    "randint_like",
    "randn",
    "randn_like",
    "random_",
    "randperm",
    "seed",
    "set_cuda_rng_state",
    "set_rng_state",
    "standard_gamma",
    "standard_normal",
    "uniform",
    "uniform_",
]


def seed(seed: int) -> random.Generator:
    """Restart the random numbers from a seed."""
    return random.generator.manual_seed(int(seed))


manual_seed = seed


def get_rng_state(device: str | None = None) -> list[Tensor]:
    """The generator's state, for `set_rng_state`. One generator serves every device."""
    return [random.generator.get_state()]


def set_rng_state(state_list: Sequence[Any], device: str | None = None) -> None:
    """Go back to a state that `get_rng_state` gave."""
    if len(state_list) != 1:
        raise ValueError(f"expected the list of one state that get_rng_state gives, not of {len(state_list)}")
    random.generator.set_state(state_list[0])


def get_cuda_rng_state() -> list[Tensor]:
    """The state of each GPU's generator."""
    return [random.generator.get_state() for _ in range(device_count())]


def set_cuda_rng_state(state_list: Sequence[Any]) -> None:
    """Go back to states that `get_cuda_rng_state` gave. With no GPU, there is nothing to restore."""
    if count := device_count():
        if len(state_list) != count:
            raise ValueError(f"expected a state for each of the {count} GPUs, not {len(state_list)}")
        random.generator.set_state(state_list[current_device()])


def draw(law: Callable[..., Tensor], shape: ShapeLike, dtype: DTypeLike | None, seed: int = 0) -> Tensor:
    shape, dtype = truncated(shape), settings.default_dtype if dtype is None else as_dtype(dtype)
    if dtype.is_complex:
        return P.make_complex(*draw(law, (2, *as_shape(shape)), dtypes.real_part_of(dtype), seed))
    if not dtype.is_inexact:
        raise TypeError(f"this distribution needs a floating-point dtype, not {dtype.label}")
    return law(random.key_for(seed), shape=as_shape(shape), dtype=dtype)


@spread(0)
def rand(shape: ShapeLike, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    """Uniform in [0, 1)."""
    return draw(random.uniform, shape, dtype)


def _standard_normal(shape: ShapeLike, dtype: DTypeLike | None, seed: int = 0) -> Tensor:
    noise = draw(random.normal, shape, dtype, seed)
    return noise * math.sqrt(0.5) if noise.dtype.is_complex else noise  # the two parts share the variance


@spread(0)
def randn(shape: ShapeLike, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    """Normal, with mean 0 and variance 1."""
    return _standard_normal(shape, dtype)


standard_normal = randn


def rand_like(input: Tensor, name: str | None = None, *, dtype: DTypeLike | None = None) -> Tensor:
    """`rand`, with another tensor's shape and dtype."""
    return rand(input.shape, dtype or input.dtype)


def randn_like(x: Tensor, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    """`randn`, with another tensor's shape and dtype."""
    return randn(x.shape, dtype or x.dtype)


def uniform(
    shape: ShapeLike,
    dtype: DTypeLike | None = None,
    min: Any = 0,
    max: Any = 1.0,
    seed: int = 0,
    name: str | None = None,
) -> Tensor:
    """Uniform in `[min, max)`. A `seed` other than 0 gives the same numbers on every call."""
    unit = draw(random.uniform, shape, dtype, seed)
    if unit.dtype.is_complex:
        min, max = complex(min, min), complex(min, min) + (max - min)
    return astype(unit * (max - min) + min, unit.dtype)


def _pairs_elements(mean: Tensor, std: Tensor) -> bool:
    """As many deviations as means go with them one by one, whatever their shapes. Others broadcast."""
    equal = sizes_equal(mean.size, std.size)
    if equal is None:  # broadcasting is right unless it multiplies equal counts
        joint, excess = (mean + std).size, mean.size - std.size
        problem = wrong_assumption("normal", "`std` takes the shape of `mean` if they have one size")
        expect_at_least(excess * excess * joint, joint - mean.size, problem)
    return bool(equal)


def normal(
    mean: FloatLike = 0.0, std: FloatLike = 1.0, shape: ShapeLike | None = None, name: str | None = None
) -> Tensor:
    """Normal. If `mean` or `std` is a tensor, it gives the shape and dtype."""
    if not isinstance(mean, Tensor) and not isinstance(std, Tensor):
        if shape is None:
            raise ValueError("normal: give a shape, or a tensor as the mean or the standard deviation")
        return randn(shape, as_tensor(mean + 0.0).dtype if isinstance(mean, complex) else None) * std + mean
    if isinstance(mean, Tensor) and isinstance(std, Tensor) and _pairs_elements(mean, std):
        std = P.reshape(std, shape=mean.ir_type.shape)
    like = inexact(mean + std)
    samples: Tensor = randn(like.shape, like.dtype) * std + mean
    return samples


def gaussian(
    shape: ShapeLike,
    mean: FloatLike = 0.0,
    std: FloatLike = 1.0,
    seed: int = 0,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Tensor:
    """`normal` with a dtype, and a `seed` as for `uniform`. Only this module has it."""
    noise = _standard_normal(shape, dtype, seed)
    return astype(noise * std + mean, noise.dtype)


def log_normal(
    mean: FloatLike = 1.0, std: FloatLike = 2.0, shape: ShapeLike | None = None, name: str | None = None
) -> Tensor:
    """The exponential of `normal`."""
    return P.exp(normal(mean, std, shape))


def randint(
    low: IntLike = 0,
    high: IntLike | None = None,
    shape: ShapeLike = (1,),
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Tensor:
    """Uniform integers in `[low, high)`, or in `[0, low)` without `high`."""
    low, high = (0, low) if high is None else (low, high)
    if is_fractional(low) or is_fractional(high):
        raise TypeError("randint: low and high must be integers")
    if type(low) is type(high) is int and low >= high:
        raise ValueError(f"randint: the range [{low}, {high}) is empty")
    return as_tensor(random.bits(random.key_for(), as_shape(shape)) % (high - low) + low, dtype)


def randint_like(
    x: Tensor, low: int = 0, high: int | None = None, dtype: DTypeLike | None = None, name: str | None = None
) -> Tensor:
    """`randint`, with another tensor's shape and dtype."""
    return randint(low, high, x.shape, dtype or x.dtype)


def randperm(n: int, dtype: DTypeLike = "int64", name: str | None = None) -> Tensor:
    """0 to `n - 1` in a random order."""
    return as_tensor(argsort(random.bits(random.key_for(), (as_size(n),))), dtype)


def bernoulli(x: Tensor, p: FloatLike | None = None, name: str | None = None) -> Tensor:
    """1 with the probability in each element of `x`, or with probability `p`, and otherwise 0."""
    chance = widened(inexact(x if p is None else p))
    chance = checked(chance, (chance >= 0) & (chance <= 1), "bernoulli: a probability must be in [0, 1]")
    return astype(rand(x.shape, chance.dtype) < chance, x.dtype)


def multinomial(x: Tensor, num_samples: int = 1, replacement: bool = False, name: str | None = None) -> Tensor:
    """Positions along the last axis, drawn in proportion to the weights there."""
    if x.ndim not in (1, 2):
        raise ValueError(f"multinomial: expected a vector or a matrix of weights, not a {x.ir_type}")
    expect_at_least(count := as_size(num_samples), 1, "multinomial: num_samples must be positive")
    last, weights = x.ndim - 1, astype(without_gradient(x), dtypes.float64)
    weights = checked(
        weights, (weights >= 0) & (weights < math.inf), "multinomial: weights must be finite and not negative"
    )
    possible = P.reduce_sum(astype(weights > 0, dtypes.int64), axes=(last,))
    weights = checked(weights, possible >= (1 if replacement else count), "multinomial: too few weights are positive")
    if replacement:
        totals = P.cumulative_sum(weights, axis=last)
        return searchsorted(totals, rand([*x.shape[:-1], count], dtypes.float64) * totals[..., -1:], right=True)
    expect_at_least(length(x), count, "multinomial: without replacement, num_samples must not exceed the categories")
    arrivals = -P.log1p(-rand(x.shape, dtypes.float64)) / weights  # independent exponential clocks ring in this order
    return P.narrow(argsort(arrivals), last, 0, count)


def _drawn_type(key: TensorType, *parameters: TensorType, law: str) -> TensorType:
    return TensorType(dtypes.float64, broadcast_shape(*[parameter.shape for parameter in parameters]))


@primitive(Kind.HOST, _drawn_type, can_fail=True)
def rejection_sample(key: Array, *parameters: Array, law: str) -> Array:
    """Draws that take an unbounded number of tries, by a NumPy generator that the key seeds."""
    try:
        return np.asarray(getattr(np.random.default_rng(int(key) % 2**64), law)(*parameters), np.float64)
    except ValueError as error:
        raise ValueError(f"{law}: a parameter is out of range ({error})") from None


def poisson(x: Tensor, name: str | None = None) -> Tensor:
    """Poisson counts with these means."""
    return astype(rejection_sample(random.key_for(), astype(x, dtypes.float64), law="poisson"), x.dtype)


def standard_gamma(x: Tensor, name: str | None = None) -> Tensor:
    """Gamma variates with these shape parameters, and scale 1."""
    return astype(rejection_sample(random.key_for(), astype(x, dtypes.float64), law="standard_gamma"), x.dtype)


def binomial(count: Tensor, prob: Tensor, name: str | None = None) -> Tensor:
    """How many of `count` trials succeed, each with probability `prob`."""
    parameters = P.aligned([astype(count, dtypes.int64), astype(prob, dtypes.float64)])
    return astype(rejection_sample(random.key_for(), *parameters, law="binomial"), dtypes.int64)


def _fill(x: Tensor, value: Tensor) -> Tensor:
    return write(x, astype(value, x.dtype))


def _unit_like(x: Tensor) -> Tensor:
    return rand(x.shape, dtypes.float64 if x.dtype is dtypes.float64 else dtypes.float32)


def uniform_(x: Tensor, min: float = 0, max: float = 1.0, seed: int = 0, name: str | None = None) -> Tensor:
    """Fill `x` as `uniform` would."""
    return _fill(x, uniform(x.shape, x.dtype, min, max, seed))


def normal_(x: Tensor, mean: FloatLike = 0.0, std: FloatLike = 1.0, name: str | None = None) -> Tensor:
    """Fill `x` as `normal` would."""
    return _fill(x, randn_like(x) * std + mean)


def log_normal_(x: Tensor, mean: float = 1.0, std: float = 2.0, name: str | None = None) -> Tensor:
    """Fill `x` as `log_normal` would."""
    return _fill(x, P.exp(randn_like(x) * std + mean))


def bernoulli_(x: Tensor, p: FloatLike = 0.5, name: str | None = None) -> Tensor:
    """Fill `x` with ones where a uniform draw falls below `p`, and zeros elsewhere."""
    return _fill(x, _unit_like(x) < p)


def exponential_(x: Tensor, lam: float = 1.0, name: str | None = None) -> Tensor:
    """Fill `x` with exponential variates of rate `lam`."""
    return _fill(x, -P.log1p(-_unit_like(x)) / lam)


def cauchy_(x: Tensor, loc: FloatLike = 0, scale: FloatLike = 1, name: str | None = None) -> Tensor:
    """Fill `x` with Cauchy variates."""
    return _fill(x, tan((_unit_like(x) - 0.5) * math.pi) * scale + loc)


def geometric_(x: Tensor, probs: FloatLike, name: str | None = None) -> Tensor:
    """Fill `x` with the numbers of trials up to a first success."""
    unit = _unit_like(x)
    return _fill(x, P.floor(P.log1p(-unit) / P.log1p(-as_tensor(probs, unit.dtype))) + 1)


def random_(x: Tensor, from_: int = 0, to: int | None = None) -> Tensor:
    """Fill `x` with uniform integers in `[from_, to)`; by default, up to the largest that its dtype counts to."""
    if to is None:
        top = (
            2 ** (ml_dtypes.finfo(x.dtype.numpy).nmant + 1)
            if x.dtype.is_inexact
            else dtypes.extreme(x.dtype, highest=True)
        )
        from_, to = (0, from_) if from_ else (0, min(int(top) + 1, 2**63 - 1))
    return _fill(x, randint(from_, to, x.shape))
