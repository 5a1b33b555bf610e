"""Distributions of real numbers."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from oarlock.core import primitives as P
from oarlock.core.argument_types import TensorLike
from oarlock.core.tensor import Tensor
from oarlock.core.views import without_gradient
from oarlock.distribution.base import Distribution, kl_divergence, parameters, register_kl, times_log
from oarlock.distribution.exponential_family import ExponentialFamily
from oarlock.tensor import random
from oarlock.tensor.arithmetic import clip
from oarlock.tensor.elementary import atan, checked, select, tan
from oarlock.tensor.special import digamma, erfinv, lgamma

__all__ = [
    "Beta",
    "Cauchy",
    "Chi2",
    "Exponential",
    "Gamma",
    "Gumbel",
    "Laplace",
    "LogNormal",
    "Normal",
    "StudentT",
    "Uniform",
]

LOG_SQRT_TWO_PI = math.log(2 * math.pi) / 2


def positive_gamma(concentration: Tensor) -> Tensor:
    """Gamma variates, kept from rounding to zero."""
    return clip(random.standard_gamma(concentration), float(np.finfo(concentration.dtype.numpy).tiny))


def _positive(parameter: Tensor, what: str) -> Tensor:
    return checked(parameter, parameter > 0, f"{what} must be positive")


class _LocationScale(Distribution):
    """`loc + scale * z`, for `z` from a standard distribution."""

    def __init__(self, loc: TensorLike, scale: TensorLike, name: str | None = None) -> None:
        self.loc, self.scale = parameters(loc, scale)
        self._describe(self.loc, name=name)

    def _standardized(self, value: TensorLike) -> Tensor:
        return (self._cast(value) - self.loc) / self.scale

    def rsample(self, shape: Sequence[int] = ()) -> Tensor:
        return self.icdf(self._unit(shape))


class Normal(_LocationScale):
    """With mean `loc` and standard deviation `scale`."""

    def __init__(self, loc: TensorLike, scale: TensorLike, name: str | None = None) -> None:
        super().__init__(loc, scale, name)
        if self.dtype.is_complex or isinstance(loc, complex):
            raise NotImplementedError("a complex normal distribution is not supported")

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return self.scale**2

    def sample(self, shape: Sequence[int] = (), seed: int = 0) -> Tensor:
        return without_gradient(self.loc + self.scale * self._noise(shape, seed))

    def rsample(self, shape: Sequence[int] = ()) -> Tensor:
        return self.loc + self.scale * self._noise(shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return self._standardized(value) ** 2 / -2 - P.log(self.scale) - LOG_SQRT_TWO_PI

    def cdf(self, value: Tensor) -> Tensor:
        return (1 + P.erf(self._standardized(value) / math.sqrt(2))) / 2

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * math.sqrt(2) * erfinv(2 * value - 1)

    def entropy(self) -> Tensor:
        return P.log(self.scale) + (0.5 + LOG_SQRT_TWO_PI)


@register_kl(Normal, Normal)
def _normal_divergence(p: Normal, q: Normal) -> Tensor:
    ratio = p.scale / q.scale
    return (ratio**2 + q._standardized(p.loc) ** 2 - 1) / 2 - P.log(ratio)


class LogNormal(Distribution):
    """The exponential of `Normal(loc, scale)`."""

    def __init__(self, loc: TensorLike, scale: TensorLike) -> None:
        self._base = Normal(loc, scale)
        self.loc, self.scale = self._base.loc, self._base.scale
        self._describe(self.loc)

    @property
    def mean(self) -> Tensor:
        return P.exp(self.loc + self.scale**2 / 2)

    @property
    def variance(self) -> Tensor:
        return P.expm1(self.scale**2) * self.mean**2

    def rsample(self, shape: Sequence[int] = ()) -> Tensor:
        return P.exp(self._base.rsample(shape))

    def log_prob(self, value: Tensor) -> Tensor:
        logarithm = P.log(self._cast(value))
        return self._base.log_prob(logarithm) - logarithm

    def entropy(self) -> Tensor:
        return self._base.entropy() + self.loc


register_kl(LogNormal, LogNormal)(lambda p, q: kl_divergence(p._base, q._base))


def _side_of(x: Tensor) -> Tensor:
    """The sign, but 1 at zero, where `sign` and `abs` would lose the slope of a smooth formula."""
    return select(x == 0, 1, P.sign(x))


class Laplace(_LocationScale):
    """With a density proportional to `exp(-abs(x - loc) / scale)`."""

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return 2 * self.scale**2

    def log_prob(self, value: Tensor) -> Tensor:
        return -abs(self._standardized(value)) - P.log(2 * self.scale)

    def cdf(self, value: Tensor) -> Tensor:
        z = self._standardized(value)
        side = _side_of(z)
        return 0.5 - side * P.expm1(-side * z) / 2

    def icdf(self, value: Tensor) -> Tensor:
        side = _side_of(value - 0.5)
        return self.loc - self.scale * side * P.log1p(-side * (2 * value - 1))

    def entropy(self) -> Tensor:
        return 1 + P.log(2 * self.scale)


@register_kl(Laplace, Laplace)
def _laplace_divergence(p: Laplace, q: Laplace) -> Tensor:
    ratio, distance = p.scale / q.scale, abs(p.loc - q.loc)
    return ratio * P.exp(-distance / p.scale) + distance / q.scale - P.log(ratio) - 1


class Cauchy(_LocationScale):
    """With median `loc` and quartiles `scale` away from it. It has no mean and no variance."""

    def _lacks(self, what: str) -> ValueError:
        return ValueError(f"a Cauchy distribution has no {what}")

    def sample(self, shape: Sequence[int] = (), name: str | None = None) -> Tensor:
        return super().sample(shape)

    def rsample(self, shape: Sequence[int] = (), name: str | None = None) -> Tensor:
        return super().rsample(shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return -P.log1p(self._standardized(value) ** 2) - P.log(math.pi * self.scale)

    def cdf(self, value: Tensor) -> Tensor:
        return atan(self._standardized(value)) / math.pi + 0.5

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * tan(math.pi * (value - 0.5))

    def entropy(self) -> Tensor:
        return P.log(4 * math.pi * self.scale)


register_kl(Cauchy, Cauchy)(
    lambda p, q: P.log(((p.scale + q.scale) ** 2 + (p.loc - q.loc) ** 2) / (4 * p.scale * q.scale))
)


class Gumbel(_LocationScale):
    """The law of extreme values, with mode `loc`."""

    @property
    def mean(self) -> Tensor:
        return self.loc + self.scale * np.euler_gamma

    @property
    def variance(self) -> Tensor:
        return (math.pi * self.scale) ** 2 / 6

    def log_prob(self, value: Tensor) -> Tensor:
        z = self._standardized(value)
        return -z - P.exp(-z) - P.log(self.scale)

    def cdf(self, value: Tensor) -> Tensor:
        return P.exp(-P.exp(-self._standardized(value)))

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc - self.scale * P.log(-P.log(value))

    def entropy(self) -> Tensor:
        return P.log(self.scale) + (1 + np.euler_gamma)


def _log_beta(a: Tensor, b: Tensor) -> Tensor:
    return lgamma(a) + lgamma(b) - lgamma(a + b)


class StudentT(_LocationScale):
    """Student's t, with `df` degrees of freedom."""

    def __init__(self, df: TensorLike, loc: TensorLike, scale: TensorLike, name: str | None = None) -> None:
        df, loc, scale = parameters(df, loc, scale)
        self.df = _positive(df, "df")
        super().__init__(loc, _positive(scale, "scale"), name)

    @property
    def mean(self) -> Tensor:
        return select(self.df > 1, self.loc, math.nan)

    @property
    def variance(self) -> Tensor:
        return select(self.df > 1, self.scale**2 * self.df / P.relu(self.df - 2), math.nan)

    def sample(self, shape: Sequence[int] = ()) -> Tensor:
        chi_square = 2 * positive_gamma(self._spread(self.df / 2, shape))
        return without_gradient(self.loc + self.scale * self._noise(shape) * P.sqrt(self.df / chi_square))

    def _log_normalizer(self) -> Tensor:
        return P.log(self.scale * P.sqrt(self.df)) + _log_beta(self.df / 2, self._cast(0.5))

    def log_prob(self, value: Tensor) -> Tensor:
        return -(self.df + 1) / 2 * P.log1p(self._standardized(value) ** 2 / self.df) - self._log_normalizer()

    def entropy(self) -> Tensor:
        half = (self.df + 1) / 2
        return half * (digamma(half) - digamma(self.df / 2)) + self._log_normalizer()


class Uniform(Distribution):
    """Equally likely anywhere in `[low, high)`."""

    def __init__(self, low: TensorLike, high: TensorLike, name: str | None = None) -> None:
        self.low, self.high = parameters(low, high)
        self._describe(self.low, name=name)

    @property
    def mean(self) -> Tensor:
        return (self.low + self.high) / 2

    @property
    def variance(self) -> Tensor:
        return (self.high - self.low) ** 2 / 12

    def sample(self, shape: Sequence[int] = (), seed: int = 0) -> Tensor:
        return without_gradient(self.icdf(random.uniform(self._extend_shape(shape), self.dtype, seed=seed)))

    def rsample(self, shape: Sequence[int] = ()) -> Tensor:
        return self.icdf(self._unit(shape))

    def log_prob(self, value: Tensor) -> Tensor:
        value = self._cast(value)
        return select((self.low < value) & (value < self.high), -self.entropy(), -math.inf)

    def cdf(self, value: Tensor) -> Tensor:
        return clip((self._cast(value) - self.low) / (self.high - self.low), 0, 1)

    def icdf(self, value: Tensor) -> Tensor:
        return self.low + value * (self.high - self.low)

    def entropy(self) -> Tensor:
        return P.log(self.high - self.low)


register_kl(Uniform, Uniform)(
    lambda p, q: select((q.low <= p.low) & (p.high <= q.high), q.entropy() - p.entropy(), math.inf)
)


class Gamma(ExponentialFamily):
    """With a density proportional to `x ** (concentration - 1) * exp(-rate * x)`."""

    def __init__(self, concentration: TensorLike, rate: TensorLike) -> None:
        self.concentration, self.rate = parameters(concentration, rate)
        self._describe(self.rate)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.rate

    @property
    def variance(self) -> Tensor:
        return self.concentration / self.rate**2

    def rsample(self, shape: Sequence[int] = ()) -> Tensor:
        """Draws that are differentiable in the rate, but not in the concentration."""
        return positive_gamma(self._spread(self.concentration, shape)) / self.rate

    def log_prob(self, value: Tensor) -> Tensor:
        scaled = self._cast(value) * self.rate
        return times_log(self.concentration - 1, scaled) - scaled + P.log(self.rate) - lgamma(self.concentration)

    def entropy(self) -> Tensor:
        shape = self.concentration
        return shape - P.log(self.rate) + lgamma(shape) + (1 - shape) * digamma(shape)


@register_kl(Gamma, Gamma)
def _gamma_divergence(p: Gamma, q: Gamma) -> Tensor:
    a, b, ratio = p.concentration, q.concentration, q.rate / p.rate
    return (a - b) * digamma(a) - lgamma(a) + lgamma(b) - b * P.log(ratio) + a * (ratio - 1)


class Chi2(Gamma):
    """The sum of the squares of `df` standard normal variates."""

    def __init__(self, df: TensorLike) -> None:
        self.df = _positive(parameters(df)[0], "df")
        super().__init__(self.df / 2, 0.5)


class Exponential(Gamma):
    """The waiting time for an event of constant `rate`."""

    def __init__(self, rate: TensorLike) -> None:
        super().__init__(1.0, rate)

    def rsample(self, shape: Sequence[int] = ()) -> Tensor:
        return self.icdf(self._unit(shape))

    def cdf(self, value: Tensor) -> Tensor:
        return -P.expm1(-self.rate * value)

    def icdf(self, value: Tensor) -> Tensor:
        return -P.log1p(-value) / self.rate


class Beta(ExponentialFamily):
    """On (0, 1), with a density proportional to `x ** (alpha - 1) * (1 - x) ** (beta - 1)`."""

    def __init__(self, alpha: TensorLike, beta: TensorLike) -> None:
        self.alpha, self.beta = parameters(alpha, beta)
        self._describe(self.alpha)

    @property
    def mean(self) -> Tensor:
        return self.alpha / (self.alpha + self.beta)

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.mean) / (self.alpha + self.beta + 1)

    def sample(self, shape: Sequence[int] = ()) -> Tensor:
        first, second = (positive_gamma(self._spread(each, shape)) for each in (self.alpha, self.beta))
        return first / (first + second)

    def log_prob(self, value: Tensor) -> Tensor:
        value = self._cast(value)
        return (
            times_log(self.alpha - 1, value)
            + times_log(self.beta - 1, -value, P.log1p)
            - _log_beta(self.alpha, self.beta)
        )

    def _cross_entropy(self, other: Beta) -> Tensor:
        total = digamma(self.alpha + self.beta)
        expected = (other.alpha - 1) * (digamma(self.alpha) - total) + (other.beta - 1) * (digamma(self.beta) - total)
        return _log_beta(other.alpha, other.beta) - expected

    def entropy(self) -> Tensor:
        return self._cross_entropy(self)


register_kl(Beta, Beta)(lambda p, q: p._cross_entropy(q) - p.entropy())
