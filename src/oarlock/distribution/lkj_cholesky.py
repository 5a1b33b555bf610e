"""A distribution of correlation matrices."""

from __future__ import annotations

import math
from collections.abc import Sequence

from oarlock.core import primitives as P
from oarlock.core.conversion import astype
from oarlock.core.shapes import as_shape
from oarlock.core.tensor import Tensor
from oarlock.distribution.base import Distribution, parameters
from oarlock.distribution.continuous import Beta
from oarlock.tensor import folds
from oarlock.tensor.creation import eye
from oarlock.tensor.diagonals import tril
from oarlock.tensor.elementary import checked, select
from oarlock.tensor.matrices import diagonal_of
from oarlock.tensor.scans import cumprod
from oarlock.tensor.special import lgamma, multigammaln

__all__ = ["LKJCholesky"]


class LKJCholesky(Distribution):
    """Cholesky factors of correlation matrices whose density goes as `det ** (concentration - 1)`.

    The distribution and both ways to sample it are from Lewandowski, Kurowicka and Joe (2009).
    """

    def __init__(self, dim: int = 2, concentration: float | Tensor = 1.0, sample_method: str = "onion") -> None:
        if not isinstance(dim, int):
            raise TypeError(f"dim must be an integer, not {type(dim).__name__}")
        if dim < 2:
            raise ValueError(f"dim must be at least 2, not {dim}")
        if sample_method not in ("onion", "cvine"):
            raise ValueError(f"sample_method must be 'onion' or 'cvine', not {sample_method!r}")
        (given,) = parameters(concentration)
        self.concentration = checked(given, given > 0, "the concentration must be positive")
        self.dim, self.sample_method, self.dtype = dim, sample_method, given.dtype
        super().__init__(given.shape, (dim, dim))

    def _steps(self) -> Tensor:
        return astype(P.iota(size=self.dim), self.dtype)

    def _onion(self, shape: Sequence[int]) -> Tensor:
        """Left of the diagonal, each row is a uniform direction with a beta-distributed squared length."""
        rows = self._steps()[1:]
        squares = Beta(rows / 2, self.concentration[..., None] + (self.dim - 1 - rows) / 2).sample(shape)[..., None]
        directions = tril(self._noise(shape)[..., 1:, :])
        directions = directions / P.sqrt(folds.sum(directions**2, -1, keepdim=True))
        identity = eye(self.dim, dtype=self.dtype)
        lower = P.sqrt(squares) * directions + P.sqrt(1 - squares) * identity[1:]
        first = P.broadcast_to(identity[:1], (*lower.ir_type.shape[:-2], 1, self.dim))
        return P.concatenate(first, lower, axis=lower.ndim - 2)

    def _cvine(self, shape: Sequence[int]) -> Tensor:
        """Each partial correlation takes its share of what is left of its row's unit length."""
        columns = select(self._steps() < self.dim - 1, self._steps(), 0)  # the last column's draws go unused
        weights = self._spread(self.concentration[..., None, None] + (self.dim - 2 - columns) / 2, shape)
        partial = tril(2 * Beta(weights, weights).sample() - 1, -1)
        left = cumprod(P.sqrt(1 - partial[..., :-1] ** 2), -1)
        left = P.pad(left, [(0, 0)] * (left.ndim - 1) + [(1, 0)], 1)
        return (partial + eye(self.dim, dtype=self.dtype)) * left

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        draw = self._onion if self.sample_method == "onion" else self._cvine
        return draw(as_shape(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        powers = 2 * self.concentration[..., None] + self.dim - 3 - self._steps()[1:]
        density = folds.sum(powers * P.log(diagonal_of(self._cast(value))[..., 1:]), -1)
        order = self.dim - 1
        alpha = self.concentration + order / 2
        return density - (order / 2 * math.log(math.pi) + multigammaln(alpha - 0.5, order) - order * lgamma(alpha))
