"""Distributions of real vectors."""

from __future__ import annotations

from collections.abc import Sequence

from oarlock.core import primitives as P
from oarlock.core.argument_types import TensorLike
from oarlock.core.tensor import Tensor
from oarlock.distribution.base import Distribution, parameters, register_kl, times_log
from oarlock.distribution.continuous import LOG_SQRT_TWO_PI, positive_gamma
from oarlock.distribution.exponential_family import ExponentialFamily
from oarlock.tensor import folds
from oarlock.tensor.factorizations import cholesky
from oarlock.tensor.lines import with_axis
from oarlock.tensor.matrices import check_matrices, diagonal_of, lower_part
from oarlock.tensor.solvers import cholesky_inverse, inverse, triangular_solve
from oarlock.tensor.special import digamma, lgamma

__all__ = ["Dirichlet", "MultivariateNormal"]


class Dirichlet(ExponentialFamily):
    """Positive vectors that sum to one, with a density proportional to `prod(x ** (concentration - 1))`."""

    def __init__(self, concentration: TensorLike) -> None:
        (self.concentration,) = parameters(concentration)
        if not self.concentration.ndim:
            raise ValueError("the concentration needs at least one dimension")
        self._describe(self.concentration, event_rank=1)

    @property
    def _total(self) -> Tensor:
        return folds.sum(self.concentration, -1, keepdim=True)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self._total

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.mean) / (self._total + 1)

    def sample(self, shape: Sequence[int] = ()) -> Tensor:
        parts = positive_gamma(self._spread(self.concentration, shape))
        return parts / folds.sum(parts, -1, keepdim=True)

    def _log_beta(self) -> Tensor:
        return folds.sum(lgamma(self.concentration), -1) - lgamma(folds.sum(self.concentration, -1))

    def log_prob(self, value: Tensor) -> Tensor:
        return folds.sum(times_log(self.concentration - 1, self._cast(value)), -1) - self._log_beta()

    def _cross_entropy(self, other: Dirichlet) -> Tensor:
        expected_logs = digamma(self.concentration) - digamma(self._total)
        return other._log_beta() - folds.sum((other.concentration - 1) * expected_logs, -1)

    def entropy(self) -> Tensor:
        return self._cross_entropy(self)


register_kl(Dirichlet, Dirichlet)(lambda p, q: p._cross_entropy(q) - p.entropy())


class MultivariateNormal(Distribution):
    """With mean `loc`, and a covariance given as itself, as its inverse or as its Cholesky factor."""

    def __init__(
        self,
        loc: TensorLike,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
    ) -> None:
        given = [each for each in (covariance_matrix, precision_matrix, scale_tril) if each is not None]
        if len(given) != 1:
            raise ValueError("give exactly one of covariance_matrix, precision_matrix and scale_tril")
        (matrix,) = parameters(*given)
        check_matrices(matrix.ir_type, square=True)
        if scale_tril is None:
            matrix = cholesky(matrix if precision_matrix is None else inverse(matrix))
        self.scale_tril, self.dtype = lower_part(matrix), matrix.dtype
        self.loc = parameters(self._cast(loc), diagonal_of(matrix))[0]
        self._describe(self.loc, event_rank=1)

    @property
    def covariance_matrix(self) -> Tensor:
        """The covariance."""
        return self.scale_tril @ P.swap_last(self.scale_tril)

    @property
    def precision_matrix(self) -> Tensor:
        """The inverse of the covariance."""
        return cholesky_inverse(self.scale_tril)

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return self._spread(folds.sum(self.scale_tril**2, -1), ())

    def rsample(self, shape: Sequence[int] = ()) -> Tensor:
        return self.loc + (self.scale_tril @ with_axis(self._noise(shape), -1))[..., 0]

    def _whitened_energy(self, columns: Tensor) -> Tensor:
        return folds.sum(triangular_solve(self.scale_tril, columns, upper=False) ** 2, [-2, -1]) / 2

    def log_prob(self, value: Tensor) -> Tensor:
        log_normalizer = folds.sum(P.log(diagonal_of(self.scale_tril)) + LOG_SQRT_TWO_PI, -1)
        return -self._whitened_energy(with_axis(self._cast(value) - self.loc, -1)) - log_normalizer

    def entropy(self) -> Tensor:
        return self.event_shape[0] / 2 - self.log_prob(self.loc)


register_kl(MultivariateNormal, MultivariateNormal)(
    lambda p, q: q._whitened_energy(p.scale_tril) - q.log_prob(p.loc) - p.entropy()
)
