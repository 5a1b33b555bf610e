"""What all distributions share."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oarlock.core import primitives as P
from oarlock.core import random as core_random
from oarlock.core.argument_types import TensorLike
from oarlock.core.conversion import as_tensor, wider_dtype
from oarlock.core.settings import settings
from oarlock.core.shapes import as_shape
from oarlock.core.state import grad_mode
from oarlock.core.tensor import Tensor
from oarlock.tensor import folds, random
from oarlock.tensor.elementary import select
from oarlock.tensor.shaping import broadcast_tensors

Divergence = Callable[[Any, Any], Tensor]
_DIVERGENCES: dict[tuple[type, type], Divergence] = {}


def parameters(*given: TensorLike) -> list[Tensor]:
    """Numbers, lists, arrays and tensors as floating-point tensors of one dtype and shape."""
    typed = [as_tensor(item).dtype for item in given if isinstance(item, Tensor | np.ndarray)]
    dtype = functools.reduce(wider_dtype, [each for each in typed if each.is_inexact] or [settings.default_dtype])
    tensors = [as_tensor(item, dtype) for item in given]
    return tensors if len({tensor.ir_type.shape for tensor in tensors}) == 1 else broadcast_tensors(tensors)


def times_log(weight: Tensor, x: Tensor, log: Callable[[Tensor], Tensor] = P.log) -> Tensor:
    """`weight * log(x)`, which is zero wherever the weight is."""
    return weight * log(select(weight == 0, 1, x))


def sum_of_last(x: Tensor, count: int) -> Tensor:
    return folds.sum(x, range(-count, 0)) if count > 0 else x


class Distribution:
    """A batch of independent distributions. A sample has the shape asked for, then the batch's, then an event's."""

    def __init__(self, batch_shape: Sequence[int] = (), event_shape: Sequence[int] = ()) -> None:
        self._batch_shape, self._event_shape = tuple(batch_shape), tuple(event_shape)

    def _describe(self, parameter: Tensor, event_rank: int = 0, name: str | None = None) -> None:
        """Take the shapes and the dtype from a parameter."""
        cut = parameter.ndim - event_rank
        Distribution.__init__(self, parameter.shape[:cut], parameter.shape[cut:])
        self.dtype = parameter.dtype
        self.name = name or type(self).__name__

    def _lacks(self, what: str) -> Exception:
        return NotImplementedError(f"{type(self).__name__} has no {what}")

    def _extend_shape(self, shape: Sequence[int]) -> tuple[int, ...]:
        return as_shape(shape) + self._batch_shape + self._event_shape

    def _cast(self, value: TensorLike) -> Tensor:
        return as_tensor(value, self.dtype)

    def _unit(self, shape: Sequence[int]) -> Tensor:
        """Uniform in (0, 1), with the shape of a sample."""
        unit = random.rand(self._extend_shape(shape), self.dtype)
        return select(unit == 0, 0.5, unit)

    def _noise(self, shape: Sequence[int], seed: int = 0) -> Tensor:
        return random.draw(core_random.normal, self._extend_shape(shape), self.dtype, seed)

    def _spread(self, parameter: Tensor, shape: Sequence[int]) -> Tensor:
        return P.broadcast_to(parameter, self._extend_shape(shape))

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The shape of the batch."""
        return self._batch_shape

    @property
    def event_shape(self) -> tuple[int, ...]:
        """The shape of one draw from one distribution."""
        return self._event_shape

    @property
    def mean(self) -> Tensor:
        """The expected value."""
        raise self._lacks("mean")

    @property
    def variance(self) -> Tensor:
        """The variance of each element."""
        raise self._lacks("variance")

    @property
    def stddev(self) -> Tensor:
        """The square root of the variance."""
        return P.sqrt(self.variance)

    def sample(self, shape: Sequence[int] = ()) -> Tensor:
        """Draws that carry no gradient."""
        with grad_mode(False):
            return self.rsample(shape)

    def rsample(self, shape: Sequence[int] = ()) -> Tensor:
        """Draws that are differentiable functions of the parameters."""
        raise self._lacks("differentiable samples")

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the density, or of the probability."""
        raise self._lacks("log_prob")

    def prob(self, value: Tensor) -> Tensor:
        """The density, or the probability."""
        return P.exp(self.log_prob(value))

    def probs(self, value: Tensor) -> Tensor:
        """Another name for `prob`, in distributions that have no parameter of this name."""
        return self.prob(value)

    def cdf(self, value: Tensor) -> Tensor:
        """The probability of a draw up to `value`."""
        raise self._lacks("cdf")

    def icdf(self, value: Tensor) -> Tensor:
        """The inverse of `cdf`."""
        raise self._lacks("icdf")

    def entropy(self) -> Tensor:
        """The entropy, in nats."""
        raise self._lacks("entropy")

    def kl_divergence(self, other: Distribution) -> Tensor:
        """The Kullback-Leibler divergence of this distribution from another."""
        return kl_divergence(self, other)


def register_kl(cls_p: type, cls_q: type) -> Callable[[Divergence], Divergence]:
    """Decorate the function that gives `kl_divergence` for two classes and their subclasses."""
    if not all(isinstance(kind, type) and issubclass(kind, Distribution) for kind in (cls_p, cls_q)):
        raise TypeError("register_kl takes two subclasses of Distribution")

    def register(function: Divergence) -> Divergence:
        _DIVERGENCES[cls_p, cls_q] = function
        return function

    return register


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """The expectation under `p` of `p.log_prob - q.log_prob`."""
    for kinds in itertools.product(type(p).__mro__, type(q).__mro__):
        if kinds in _DIVERGENCES:
            return _DIVERGENCES[kinds](p, q)
    raise NotImplementedError(f"no divergence of {type(p).__name__} from {type(q).__name__}; add one with register_kl")


class Independent(Distribution):
    """Another distribution, with its last batch axes counted as part of one event."""

    def __init__(self, base: Distribution, reinterpreted_batch_rank: int) -> None:
        if not 0 < reinterpreted_batch_rank <= len(base.batch_shape):
            raise ValueError(f"cannot take {reinterpreted_batch_rank} axes from a batch of shape {base.batch_shape}")
        self._base, self._rank = base, reinterpreted_batch_rank
        super().__init__(base.batch_shape[: -self._rank], base.batch_shape[-self._rank :] + base.event_shape)

    @property
    def mean(self) -> Tensor:
        return self._base.mean

    @property
    def variance(self) -> Tensor:
        return self._base.variance

    def sample(self, shape: Sequence[int] = ()) -> Tensor:
        return self._base.sample(shape)

    def rsample(self, shape: Sequence[int] = ()) -> Tensor:
        return self._base.rsample(shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return sum_of_last(self._base.log_prob(value), self._rank)

    def entropy(self) -> Tensor:
        return sum_of_last(self._base.entropy(), self._rank)


@register_kl(Independent, Independent)
def _independent_divergence(p: Independent, q: Independent) -> Tensor:
    if p._rank != q._rank:
        raise ValueError(f"one distribution joins {p._rank} axes into an event, and the other {q._rank}")
    return sum_of_last(kl_divergence(p._base, q._base), p._rank)
