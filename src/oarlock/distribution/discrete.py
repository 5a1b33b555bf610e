"""Distributions of whole numbers."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from oarlock.core import primitives as P
from oarlock.core.argument_types import TensorLike
from oarlock.core.conversion import as_tensor, astype
from oarlock.core.shapes import as_shape, as_size
from oarlock.core.tensor import Tensor
from oarlock.distribution.base import Distribution, parameters, register_kl, times_log
from oarlock.distribution.exponential_family import ExponentialFamily
from oarlock.ir import dtypes
from oarlock.tensor import folds, random
from oarlock.tensor.arithmetic import clip
from oarlock.tensor.elementary import checked, logit, select
from oarlock.tensor.gathering import take_along_axis
from oarlock.tensor.lines import with_axis
from oarlock.tensor.special import lgamma

__all__ = ["Bernoulli", "Binomial", "Categorical", "Geometric", "Multinomial", "Poisson"]

_TAIL_DEVIATIONS = 30
"""How far past the mean a sum over all counts goes."""


def _probabilities(probs: Tensor) -> Tensor:
    return checked(probs, (probs >= 0) & (probs <= 1), "a probability must be in [0, 1]")


def _coin_log_prob(heads: Tensor, tails: Tensor, probs: Tensor) -> Tensor:
    return times_log(heads, probs) + times_log(tails, -probs, P.log1p)


def _coin_divergence(p: Tensor, q: Tensor) -> Tensor:
    return _coin_log_prob(p, 1 - p, p) - _coin_log_prob(p, 1 - p, q)


def _counts_up_to(limit: Tensor, rank: int) -> Tensor:
    """0, 1, ... up to the largest limit, along an axis in front of `rank` others."""
    counts = P.iota(size=as_size(astype(folds.max(limit), dtypes.int64) + 1))
    return P.reshape(astype(counts, limit.dtype), shape=counts.ir_type.shape + (1,) * rank)


class Bernoulli(ExponentialFamily):
    """1 with probability `probs`, and otherwise 0. So that logarithms are finite, it is kept just inside (0, 1)."""

    def __init__(self, probs: TensorLike, name: str | None = None) -> None:
        probs = _probabilities(*parameters(probs))
        margin = float(np.finfo(probs.dtype.numpy).eps)
        self.probs: Tensor = clip(probs, margin, 1 - margin)  # type: ignore[assignment]
        self.logits = logit(self.probs)
        self._describe(probs, name=name)

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, shape: Sequence[int] = ()) -> Tensor:
        return astype(self._unit(shape) < self.probs, self.dtype)

    def rsample(self, shape: Sequence[int] = (), temperature: float = 1.0) -> Tensor:
        """Logits whose sigmoid is a relaxed draw: the nearer to 0 or 1, the lower the temperature."""
        return (self.logits + logit(self._unit(shape))) / temperature

    def log_prob(self, value: Tensor) -> Tensor:
        value = self._cast(value)
        return _coin_log_prob(value, 1 - value, self.probs)

    def cdf(self, value: Tensor) -> Tensor:
        return select(value < 0, 0, select(value < 1, 1 - self.probs, 1))

    def entropy(self) -> Tensor:
        return -self.log_prob(self.probs)


register_kl(Bernoulli, Bernoulli)(lambda p, q: _coin_divergence(p.probs, q.probs))


def _categories(weights: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Draws of shape `shape` from each line of weights, with that shape first."""
    *batch, count = weights.shape
    drawn = random.multinomial(P.reshape(weights, shape=(math.prod(batch), count)), math.prod(shape), replacement=True)
    return P.reshape(P.swap_last(drawn), shape=(*shape, *batch))


class Categorical(Distribution):
    """A position along the last axis of `logits`.

    As in Paddle, `sample`, `entropy` and `kl_divergence` take the softmax of `logits`, whereas `probs` and `log_prob`
    divide `logits` by their sum.
    """

    def __init__(self, logits: TensorLike, name: str | None = None) -> None:
        (self.logits,) = parameters(logits)
        if not self.logits.ndim:
            raise ValueError("the logits need an axis of categories")
        super().__init__(self.logits.shape[:-1])
        self.name = name or type(self).__name__

    def _log_softmax(self) -> Tensor:
        return self.logits - folds.logsumexp(self.logits, -1, keepdim=True)

    def _expectation(self, values: Tensor, keepdim: bool = False) -> Tensor:
        weights = P.exp(self._log_softmax())
        return folds.sum(weights * select(weights == 0, 0, values), -1, keepdim=keepdim)

    def sample(self, shape: Sequence[int] = ()) -> Tensor:
        return _categories(P.exp(self._log_softmax()), as_shape(shape))

    def prob(self, value: Tensor) -> Tensor:
        """The shares of the categories along the last axis of `value`. One vector serves the whole batch."""
        shares, value = self.logits / folds.sum(self.logits, -1, keepdim=True), as_tensor(value, dtypes.int64)
        return shares[..., value] if shares.ndim == 1 or value.ndim < 2 else take_along_axis(shares, value, -1)

    def log_prob(self, value: Tensor) -> Tensor:
        return P.log(self.prob(value))

    def entropy(self) -> Tensor:
        return -self._expectation(self._log_softmax())


register_kl(Categorical, Categorical)(lambda p, q: p._expectation(p._log_softmax() - q._log_softmax(), keepdim=True))


class Geometric(Distribution):
    """The number of failures before a first success of probability `probs`."""

    def __init__(self, probs: TensorLike) -> None:
        self.probs: Tensor = _probabilities(*parameters(probs))  # type: ignore[assignment]
        self._describe(self.probs)

    @property
    def mean(self) -> Tensor:
        return 1 / self.probs - 1

    @property
    def variance(self) -> Tensor:
        return self.mean / self.probs

    def rsample(self, shape: Sequence[int] = ()) -> Tensor:
        return P.floor(P.log(self._unit(shape)) / P.log1p(-self.probs))

    def log_prob(self, value: Tensor) -> Tensor:
        return _coin_log_prob(self._cast(1), self._cast(value), self.probs)

    def cdf(self, value: Tensor) -> Tensor:
        return 1 - (1 - self.probs) ** (self._cast(value) + 1)

    def entropy(self) -> Tensor:
        return -self.log_prob(self.mean)

    log_pmf, pmf = log_prob, Distribution.prob


register_kl(Geometric, Geometric)(lambda p, q: _coin_divergence(p.probs, q.probs) / p.probs)


class Binomial(Distribution):
    """The number of successes in `total_count` trials of probability `probs`."""

    def __init__(self, total_count: TensorLike, probs: TensorLike) -> None:
        self.total_count, probs = parameters(total_count, probs)
        self.probs: Tensor = _probabilities(probs)  # type: ignore[assignment]
        self._describe(probs)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def sample(self, shape: Sequence[int] = ()) -> Tensor:
        return self._cast(random.binomial(self._spread(self.total_count, shape), self.probs))

    def log_prob(self, value: Tensor) -> Tensor:
        heads = self._cast(value)
        tails = self.total_count - heads
        ways = lgamma(self.total_count + 1) - lgamma(heads + 1) - lgamma(tails + 1)
        return ways + _coin_log_prob(heads, tails, self.probs)

    def _expectation(self, function: Callable[[Tensor], Tensor]) -> Tensor:
        counts = _counts_up_to(self.total_count, self.probs.ndim)
        possible = P.minimum(counts, self.total_count)
        weights = select(counts == possible, self.prob(possible), 0)
        return folds.sum(weights * select(weights == 0, 0, function(possible)), 0)

    def entropy(self) -> Tensor:
        return -self._expectation(self.log_prob)


register_kl(Binomial, Binomial)(lambda p, q: p._expectation(lambda counts: p.log_prob(counts) - q.log_prob(counts)))


class Poisson(Distribution):
    """The number of independent events that occur `rate` times on average."""

    def __init__(self, rate: TensorLike) -> None:
        (self.rate,) = parameters([rate] if isinstance(rate, int | float) else rate)  # a batch of one, as in Paddle
        self._describe(self.rate)

    @property
    def mean(self) -> Tensor:
        return self.rate

    @property
    def variance(self) -> Tensor:
        return self.rate

    def sample(self, shape: Sequence[int] = ()) -> Tensor:
        return random.poisson(self._spread(self.rate, shape))

    def log_prob(self, value: Tensor) -> Tensor:
        value = self._cast(value)
        return times_log(value, self.rate) - self.rate - lgamma(value + 1)

    def entropy(self) -> Tensor:
        logarithms = self.log_prob(_counts_up_to(self.rate + _TAIL_DEVIATIONS * P.sqrt(self.rate + 1), self.rate.ndim))
        return -folds.sum(P.exp(logarithms) * select(logarithms == -math.inf, 0, logarithms), 0)


register_kl(Poisson, Poisson)(lambda p, q: times_log(p.rate, p.rate / q.rate) - p.rate + q.rate)


class Multinomial(Distribution):
    """How often each category comes up in `total_count` draws, in proportion to `probs`."""

    def __init__(self, total_count: int, probs: TensorLike) -> None:
        (probs,) = parameters(probs)
        if total_count < 1 or not probs.ndim:
            raise ValueError("total_count must be positive, and probs needs an axis of categories")
        self.total_count = total_count
        self.probs: Tensor = probs / folds.sum(probs, -1, keepdim=True)  # type: ignore[assignment]
        self._describe(probs, event_rank=1)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def sample(self, shape: Sequence[int] = ()) -> Tensor:
        drawn = _categories(self.probs, (self.total_count, *as_shape(shape)))
        return folds.sum(with_axis(drawn, -1) == P.iota(size=self.probs.shape[-1]), 0, self.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        value = self._cast(value)
        return lgamma(folds.sum(value, -1) + 1) + folds.sum(times_log(value, self.probs) - lgamma(value + 1), -1)

    def entropy(self) -> Tensor:
        log_factorials = Binomial(self.total_count, self.probs)._expectation(lambda counts: lgamma(counts + 1))
        return folds.sum(log_factorials - times_log(self.mean, self.probs), -1) - math.lgamma(self.total_count + 1)
