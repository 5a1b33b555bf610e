"""The continuous Bernoulli distribution, whose closed forms are all 0/0 at a probability of one half."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from oarlock.core import primitives as P
from oarlock.core.argument_types import TensorLike
from oarlock.core.tensor import Tensor
from oarlock.distribution.base import Distribution, register_kl
from oarlock.distribution.discrete import Bernoulli
from oarlock.tensor.arithmetic import clip
from oarlock.tensor.elementary import select

_SERIES_REACH = 0.3
"""For smaller logits the closed forms of the moments lose digits to cancellation."""


def _either(near: Tensor, t: Tensor, series: Tensor, closed: Callable[[Tensor], Tensor]) -> Tensor:
    return select(near, series, closed(select(near, 1, t)))  # the inner choice keeps NaN out of the gradient


class ContinuousBernoulli(Distribution):
    """On [0, 1], with a density in proportion to `probs**x * (1 - probs)**(1 - x)`.

    Series replace the closed forms for `probs` near one half, and wherever it is between `lims`.
    """

    def __init__(self, probs: TensorLike, lims: Sequence[float] = (0.499, 0.501)) -> None:
        coin = Bernoulli([probs] if isinstance(probs, int | float) else probs)
        self.probs: Tensor = coin.probs  # type: ignore[assignment]
        self.lims, self._logits = lims, coin.logits
        self._describe(self.probs)

    def _near(self, t: Tensor) -> Tensor:
        return (abs(t) < _SERIES_REACH) | ((self.probs > self.lims[0]) & (self.probs < self.lims[1]))

    def _log_integral(self, t: Tensor) -> Tensor:
        """The logarithm of the integral of `exp(t * x)` over [0, 1]."""
        series = t / 2 + t**2 / 24 - t**4 / 2880 + t**6 / 181440
        return _either(self._near(t), t, series, lambda t: P.log(P.expm1(t) / t))

    @property
    def mean(self) -> Tensor:
        t = self._logits
        return _either(self._near(t), t, 0.5 + t / 12 - t**3 / 720 + t**5 / 30240, lambda t: -1 / P.expm1(-t) - 1 / t)

    @property
    def variance(self) -> Tensor:
        t = self._logits
        series = 1 / 12 - t**2 / 240 + t**4 / 6048 - t**6 / 172800
        return _either(self._near(t), t, series, lambda t: 1 / t**2 + 1 / (P.expm1(t) * P.expm1(-t)))

    def rsample(self, shape: Sequence[int] = ()) -> Tensor:
        return self.icdf(self._unit(shape))

    def log_prob(self, value: Tensor) -> Tensor:
        return self._logits * self._cast(value) - self._log_integral(self._logits)

    def cdf(self, value: Tensor) -> Tensor:
        x = clip(self._cast(value), 0, 1)
        return x * P.exp(self._log_integral(self._logits * x) - self._log_integral(self._logits))

    def icdf(self, value: Tensor) -> Tensor:
        t, share = self._logits, self._cast(value)
        series = share + t * share * (1 - share) / 2 * (1 + t * (1 - 2 * share) / 3)
        return _either(abs(t) < 1e-3, t, series, lambda t: P.log1p(share * P.expm1(t)) / t)

    def entropy(self) -> Tensor:
        return -self.log_prob(self.mean)  # the log density is linear


register_kl(ContinuousBernoulli, ContinuousBernoulli)(lambda p, q: p.log_prob(p.mean) - q.log_prob(p.mean))
