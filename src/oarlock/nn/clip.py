"""Gradient clipping, for an optimizer's `grad_clip`."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TypeAlias

from oarlock.core import primitives as P
from oarlock.core.autodiff.presence import with_presence
from oarlock.core.conversion import astype, widened
from oarlock.core.state import grad_mode
from oarlock.core.tensor import Tensor
from oarlock.nn.functional.shorthands import total

__all__ = ["ClipGradByGlobalNorm", "ClipGradByNorm", "ClipGradByValue"]

Pairs: TypeAlias = Sequence[tuple[Tensor, Tensor | None]]


class ClipGradBase:
    """Maps (parameter, gradient) pairs to clipped pairs. Subclass it by overriding `_dygraph_clip`."""

    @property
    def _keeps_zeros(self) -> bool:
        return False

    def __call__(self, params_grads: Pairs) -> Pairs:
        with grad_mode(False):
            return self._dygraph_clip(params_grads)

    def _dygraph_clip(self, params_grads: Pairs) -> Pairs:
        pairs = [(param, grad) for param, grad in params_grads if grad is not None]
        chosen = [number for number, (param, _) in enumerate(pairs) if getattr(param, "need_clip", True)]
        for number, clipped in zip(chosen, self._clipped([pairs[n][1] for n in chosen]) if chosen else ()):
            param, grad = pairs[number]
            pairs[number] = param, with_presence(astype(clipped, grad.dtype), grad.grad_presence)
        return pairs

    def _clipped(self, grads: Sequence[Tensor]) -> list[Tensor]:
        """The clipping as a pure function, which optimizers fuse into their update."""
        raise NotImplementedError(f"{type(self).__name__} must define _dygraph_clip(params_grads)")


def squared_norm(x: Tensor) -> Tensor:
    """The sum of squares, 0-d and at least float32."""
    x = widened(x)
    return total(x * x)


def _scaled_to(limit: float, grads: Sequence[Tensor]) -> list[Tensor]:
    norm = P.sqrt(functools.reduce(Tensor.__add__, map(squared_norm, grads)))
    scale = P.where(norm <= limit, P.scalar(1, norm.dtype), limit / norm)
    return [widened(grad) * scale for grad in grads]


def _checked_norm(clip_norm: float) -> float:
    if not float(clip_norm) >= 0:
        raise ValueError(f"clip_norm must not be negative, but is {clip_norm}")
    return float(clip_norm)


class ClipGradByValue(ClipGradBase):
    """Clamps each element to [min, max]. By default `min` is `-max`."""

    def __init__(self, max: float, min: float | None = None) -> None:
        self.max, self.min = float(max), float(-max if min is None else min)
        if self.min > self.max:
            raise ValueError(f"cannot clip to [{self.min}, {self.max}], which is empty")

    @property
    def _keeps_zeros(self) -> bool:
        return self.min <= 0 <= self.max

    def _clipped(self, grads: Sequence[Tensor]) -> list[Tensor]:
        return [P.minimum(P.maximum(g, P.scalar(self.min, g.dtype)), P.scalar(self.max, g.dtype)) for g in grads]


class ClipGradByNorm(ClipGradBase):
    """Scales each gradient down to an L2 norm of at most `clip_norm`."""

    _keeps_zeros = True

    def __init__(self, clip_norm: float) -> None:
        self.clip_norm = _checked_norm(clip_norm)

    def _clipped(self, grads: Sequence[Tensor]) -> list[Tensor]:
        return [_scaled_to(self.clip_norm, [grad])[0] for grad in grads]


class ClipGradByGlobalNorm(ClipGradBase):
    """Scales all gradients by one factor, to a joint L2 norm of at most `clip_norm`.

    `auto_skip_clip` changes nothing: within the limit, the factor is exactly 1.
    """

    _keeps_zeros = True

    def __init__(self, clip_norm: float, group_name: str = "default_group", auto_skip_clip: bool = False) -> None:
        self.clip_norm, self.group_name, self.auto_skip_clip = _checked_norm(clip_norm), group_name, auto_skip_clip

    def _clipped(self, grads: Sequence[Tensor]) -> list[Tensor]:
        return _scaled_to(self.clip_norm, grads)


GradientClipBase = ClipGradBase
