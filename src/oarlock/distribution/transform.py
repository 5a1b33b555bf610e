"""Changes of variables, and the distributions that they make of others."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.core import primitives as P
from oarlock.core.conversion import as_tensor, astype
from oarlock.core.tensor import Tensor
from oarlock.core.views import without_gradient
from oarlock.distribution.base import Distribution, sum_of_last
from oarlock.tensor import folds
from oarlock.tensor.arithmetic import logaddexp
from oarlock.tensor.elementary import atanh, logit
from oarlock.tensor.joining import stack, unbind
from oarlock.tensor.scans import cumprod, cumsum
from oarlock.tensor.shaping import broadcast_tensors

__all__ = [
    "AbsTransform",
    "AffineTransform",
    "ChainTransform",
    "ExpTransform",
    "IndependentTransform",
    "PowerTransform",
    "ReshapeTransform",
    "SigmoidTransform",
    "SoftmaxTransform",
    "StackTransform",
    "StickBreakingTransform",
    "TanhTransform",
    "Transform",
    "TransformedDistribution",
]

Shape = tuple[int, ...]


def _log_sigmoid(x: Tensor) -> Tensor:
    return -logaddexp(-x, P.scalar(0, x.dtype))


class Transform:
    """A function with an inverse. A subclass defines `_forward`, `_inverse` and `_forward_log_det_jacobian`."""

    _event_ranks = 0, 0
    """How many last axes of the input, and of the result, it treats as one."""

    def __call__(self, input: Any) -> Any:
        """Apply it to a tensor or a distribution, or chain another transform after it."""
        if isinstance(input, Distribution):
            return TransformedDistribution(input, [self])
        return ChainTransform([self, input]) if isinstance(input, Transform) else self.forward(input)

    def _forward(self, x: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} has no forward function")

    def _inverse(self, y: Tensor) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no inverse")

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} has no Jacobian determinant")

    def forward(self, x: Tensor) -> Tensor:
        """The function's value."""
        return self._forward(x)

    def inverse(self, y: Tensor) -> Any:
        """The input that gives `y`."""
        return self._inverse(y)

    def forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        """The logarithm of the factor by which it stretches volumes at `x`."""
        return self._forward_log_det_jacobian(x)

    def inverse_log_det_jacobian(self, y: Tensor) -> Any:
        """The logarithm of the factor by which its inverse stretches volumes at `y`."""
        return -self.forward_log_det_jacobian(self.inverse(y))

    def forward_shape(self, shape: Sequence[int]) -> Shape:
        """The shape of the result for an input of this shape."""
        return tuple(shape)

    def inverse_shape(self, shape: Sequence[int]) -> Shape:
        """The shape of the input for a result of this shape."""
        return tuple(shape)


class AbsTransform(Transform):
    """`abs(x)`. Its inverse gives both candidates."""

    def _forward(self, x: Tensor) -> Tensor:
        return abs(x)

    def _inverse(self, y: Tensor) -> tuple[Tensor, Tensor]:
        return -y, y

    def inverse_log_det_jacobian(self, y: Tensor) -> tuple[Tensor, Tensor]:
        return P.scalar(0, y.dtype), P.scalar(0, y.dtype)


class _Broadcasting(Transform):
    _parameters: Sequence[Tensor]

    def forward_shape(self, shape: Sequence[int]) -> Shape:
        return np.broadcast_shapes(tuple(shape), *(tuple(each.shape) for each in self._parameters))

    inverse_shape = forward_shape


class AffineTransform(_Broadcasting):
    """`loc + scale * x`."""

    def __init__(self, loc: Tensor, scale: Tensor) -> None:
        self._parameters = as_tensor(loc), as_tensor(scale)

    @property
    def loc(self) -> Tensor:
        return self._parameters[0]

    @property
    def scale(self) -> Tensor:
        return self._parameters[1]

    def _forward(self, x: Tensor) -> Tensor:
        return self.loc + self.scale * x

    def _inverse(self, y: Tensor) -> Tensor:
        return (y - self.loc) / self.scale

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        return P.log(abs(self.scale))


class PowerTransform(_Broadcasting):
    """`x ** power`."""

    def __init__(self, power: Tensor) -> None:
        self._parameters = (as_tensor(power),)

    @property
    def power(self) -> Tensor:
        return self._parameters[0]

    def _forward(self, x: Tensor) -> Tensor:
        return x**self.power

    def _inverse(self, y: Tensor) -> Tensor:
        return y ** (1 / self.power)

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        return P.log(abs(self.power * x ** (self.power - 1)))


class ExpTransform(Transform):
    """`exp(x)`."""

    def _forward(self, x: Tensor) -> Tensor:
        return P.exp(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return P.log(y)

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        return x


class SigmoidTransform(Transform):
    """`sigmoid(x)`."""

    def _forward(self, x: Tensor) -> Tensor:
        return P.sigmoid(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return logit(y)

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        return _log_sigmoid(x) + _log_sigmoid(-x)


class TanhTransform(Transform):
    """`tanh(x)`."""

    def _forward(self, x: Tensor) -> Tensor:
        return P.tanh(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return atanh(y)

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        return 2 * (math.log(2) - logaddexp(x, -x))


class SoftmaxTransform(Transform):
    """The softmax along the last axis. Many inputs give one result, so it has no Jacobian determinant."""

    _event_ranks = 1, 1

    def _forward(self, x: Tensor) -> Tensor:
        return P.exp(x - folds.logsumexp(x, -1, keepdim=True))

    def _inverse(self, y: Tensor) -> Tensor:
        return P.log(y)


class StickBreakingTransform(Transform):
    """A vector as one more weights that sum to one: each element says what share of the rest to take."""

    _event_ranks = 1, 1

    def _offsets(self, x: Tensor) -> Tensor:
        """They make zeros give equal weights."""
        return P.log(astype(x.shape[-1] - P.iota(size=x.shape[-1]), x.dtype))

    def _forward(self, x: Tensor) -> Tensor:
        shares, batch = P.sigmoid(x - self._offsets(x)), [(0, 0)] * (x.ndim - 1)
        return P.pad(shares, [*batch, (0, 1)], 1) * P.pad(cumprod(1 - shares, -1), [*batch, (1, 0)], 1)

    def _inverse(self, y: Tensor) -> Tensor:
        taken = y[..., :-1]
        return P.log(taken / (1 - cumsum(taken, -1))) + self._offsets(taken)

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        return folds.sum(_log_sigmoid(self._offsets(x) - x) + P.log(self._forward(x)[..., :-1]), -1)

    def forward_shape(self, shape: Sequence[int]) -> Shape:
        return (*shape[:-1], shape[-1] + 1)

    def inverse_shape(self, shape: Sequence[int]) -> Shape:
        return (*shape[:-1], shape[-1] - 1)


def _with_event(shape: Sequence[int], old: Shape, new: Shape) -> Shape:
    cut = len(shape) - len(old)
    if cut < 0 or tuple(shape[cut:]) != old:
        raise ValueError(f"shape {list(shape)} does not end in {list(old)}")
    return (*shape[:cut], *new)


class ReshapeTransform(Transform):
    """Gives the last axes another shape."""

    def __init__(self, in_event_shape: Sequence[int], out_event_shape: Sequence[int]) -> None:
        if math.prod(in_event_shape) != math.prod(out_event_shape):
            raise ValueError(f"shapes {list(in_event_shape)} and {list(out_event_shape)} differ in size")
        self._event_shapes = tuple(in_event_shape), tuple(out_event_shape)
        self._event_ranks = len(in_event_shape), len(out_event_shape)

    @property
    def in_event_shape(self) -> Shape:
        return self._event_shapes[0]

    @property
    def out_event_shape(self) -> Shape:
        return self._event_shapes[1]

    def _forward(self, x: Tensor) -> Tensor:
        return P.reshape(x, shape=self.forward_shape(x.shape))

    def _inverse(self, y: Tensor) -> Tensor:
        return P.reshape(y, shape=self.inverse_shape(y.shape))

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        return P.filled(_with_event(x.shape, self.in_event_shape, ()), 0, x.dtype)

    def forward_shape(self, shape: Sequence[int]) -> Shape:
        return _with_event(shape, self.in_event_shape, self.out_event_shape)

    def inverse_shape(self, shape: Sequence[int]) -> Shape:
        return _with_event(shape, self.out_event_shape, self.in_event_shape)


class ChainTransform(Transform):
    """Several transforms, the first applied first."""

    def __init__(self, transforms: Sequence[Transform]) -> None:
        if not all(isinstance(each, Transform) for each in transforms):
            raise TypeError("expected a list of Transforms")
        self.transforms = transforms
        first = last = 0
        for each in transforms:
            taken, given = each._event_ranks
            first, last = first + max(taken - last, 0), max(last - taken, 0) + given
        self._event_ranks = first, last

    def _forward(self, x: Tensor) -> Tensor:
        return functools.reduce(lambda value, each: each.forward(value), self.transforms, x)

    def _inverse(self, y: Tensor) -> Tensor:
        return functools.reduce(lambda value, each: each.inverse(value), reversed(self.transforms), y)

    def _log_det(self, x: Tensor, event_rank: int) -> Tensor:
        total = P.scalar(0, x.dtype)
        for each in self.transforms:
            taken, given = each._event_ranks
            term = each.forward_log_det_jacobian(x)
            term = broadcast_tensors([term, P.filled(tuple(x.shape[: x.ndim - taken]), 0, x.dtype)])[0]
            total = total + sum_of_last(term, event_rank - taken)
            x, event_rank = each.forward(x), event_rank - taken + given
        return total

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        return self._log_det(x, self._event_ranks[0])

    def forward_shape(self, shape: Sequence[int]) -> Shape:
        return functools.reduce(lambda sizes, each: each.forward_shape(sizes), self.transforms, tuple(shape))

    def inverse_shape(self, shape: Sequence[int]) -> Shape:
        return functools.reduce(lambda sizes, each: each.inverse_shape(sizes), reversed(self.transforms), tuple(shape))


class IndependentTransform(ChainTransform):
    """Another transform, with more of the last axes counted as part of one event."""

    def __init__(self, base: Transform, reinterpreted_batch_rank: int) -> None:
        if reinterpreted_batch_rank < 1:
            raise ValueError(f"reinterpreted_batch_rank must be positive, not {reinterpreted_batch_rank}")
        super().__init__([base])
        taken, given = base._event_ranks
        self._event_ranks = taken + reinterpreted_batch_rank, given + reinterpreted_batch_rank


class StackTransform(Transform):
    """One transform for each slice along an axis."""

    def __init__(self, transforms: Sequence[Transform], axis: int = 0) -> None:
        self._transforms, self._axis = transforms, axis

    @property
    def transforms(self) -> Sequence[Transform]:
        return self._transforms

    @property
    def axis(self) -> int:
        return self._axis

    def _each(self, method: str, x: Tensor) -> Tensor:
        if len(slices := unbind(x, self.axis)) != len(self.transforms):
            raise ValueError(f"there are {len(self.transforms)} transforms for {len(slices)} slices")
        return stack(
            broadcast_tensors([getattr(each, method)(part) for each, part in zip(self.transforms, slices)]), self.axis
        )

    def _forward(self, x: Tensor) -> Tensor:
        return self._each("forward", x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self._each("inverse", y)

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        return self._each("forward_log_det_jacobian", x)


class TransformedDistribution(Distribution):
    """The distribution of another's draws after some transforms."""

    def __init__(self, base: Distribution, transforms: Sequence[Transform]) -> None:
        self._base, self._chain = base, ChainTransform(transforms)
        taken, given = self._chain._event_ranks
        self._input_rank = max(taken, len(base.event_shape))
        shape = self._chain.forward_shape(base.batch_shape + base.event_shape)
        cut = len(shape) - (self._input_rank - taken + given)
        super().__init__(shape[:cut], shape[cut:])

    def sample(self, shape: Sequence[int] = ()) -> Tensor:
        return without_gradient(self._chain.forward(self._base.sample(shape)))

    def rsample(self, shape: Sequence[int] = ()) -> Tensor:
        return self._chain.forward(self._base.rsample(shape))

    def log_prob(self, value: Tensor) -> Tensor:
        x = self._chain.inverse(value)
        density = sum_of_last(self._base.log_prob(x), self._input_rank - len(self._base.event_shape))
        return density - self._chain._log_det(x, self._input_rank)
