"""Entropies and divergences that follow from the derivatives of a log normalizer."""

from __future__ import annotations

from collections.abc import Sequence

from oarlock.autograd import grad
from oarlock.core.argument_types import FloatLike
from oarlock.core.state import grad_mode, local
from oarlock.core.tensor import Tensor
from oarlock.core.views import without_gradient
from oarlock.distribution.base import Distribution, register_kl, sum_of_last
from oarlock.tensor import folds
from oarlock.tensor.creation import clone


class ExponentialFamily(Distribution):
    """With a log density of `dot(statistics(x), natural) - log_normalizer(natural) + carrier(x)`.

    A subclass that defines the three private members gets `entropy` and `kl_divergence`.
    """

    @property
    def _natural_parameters(self) -> Sequence[Tensor]:
        raise self._lacks("natural parameters")

    def _log_normalizer(self, *natural: Tensor) -> Tensor:
        raise self._lacks("log normalizer")

    @property
    def _mean_carrier_measure(self) -> FloatLike:
        raise self._lacks("mean carrier measure")

    def _expected_exponent(self, other: ExponentialFamily) -> Tensor:
        """The mean, over this distribution, of the log density of `other` without its carrier."""
        natural, weights = self._natural_parameters, other._natural_parameters
        differentiable = local.state.grad_enabled and not all(each.stop_gradient for each in natural)
        with grad_mode(True):
            # Copies, so that the derivatives are partial even where one parameter is computed from another.
            copies = [without_gradient(each) if each.stop_gradient else clone(each) for each in natural]
            for each in copies:
                each.stop_gradient = False
            statistics = grad(folds.sum(self._log_normalizer(*copies)), copies, create_graph=differentiable)
        result = -other._log_normalizer(*weights)
        for weight, statistic in zip(weights, statistics, strict=True):
            result = result + sum_of_last(weight * statistic, statistic.ndim - len(self.batch_shape))
        return result

    def entropy(self) -> Tensor:
        entropy: Tensor = -self._expected_exponent(self) - self._mean_carrier_measure
        return entropy


@register_kl(ExponentialFamily, ExponentialFamily)
def _family_divergence(p: ExponentialFamily, q: ExponentialFamily) -> Tensor:
    if type(p) is not type(q):
        raise p._lacks(f"divergence from {type(q).__name__}; add one with register_kl")
    return p._expected_exponent(p) - p._expected_exponent(q)
