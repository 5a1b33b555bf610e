"""Rounding to a grid of integers, and to the values that they stand for."""

from __future__ import annotations

from oarlock.core import primitives as P
from oarlock.core.conversion import astype, widened
from oarlock.core.tensor import Tensor
from oarlock.core.views import without_gradient

_LEAST_SCALE = 1e-30
"""Keeps a tensor of zeros from being divided by zero."""


def round_half_even(x: Tensor) -> Tensor:
    return P.round_even(x)


def round_half_away(x: Tensor) -> Tensor:
    nearest = P.round_even(x)
    return P.where(P.absolute(x - nearest) == 0.5, x + P.sign(x) * 0.5, nearest)


def highest_level(bits: int) -> int:
    """The largest signed integer of that many bits."""
    if not isinstance(bits, int):
        raise NotImplementedError(f"only integers are supported as quantized types, not the format {bits}")
    if not 2 <= bits <= 16:
        raise ValueError(f"a quantized number has 2 to 16 bits, not {bits}")
    return (1 << (bits - 1)) - 1


def divided(x: Tensor, scale: Tensor) -> Tensor:
    """`x / scale`, for a scale that is 0 where `x` is."""
    return x / scale.clip(min=_LEAST_SCALE)


def largest_magnitude(x: Tensor) -> Tensor:
    """0-d, and without a gradient."""
    return without_gradient(x).abs().max()


def straight_through(rounded: Tensor, x: Tensor) -> Tensor:
    """`rounded`, with the gradient that `x` would have in its place."""
    return P.redirect_gradient(without_gradient(astype(rounded, x.dtype)), x)


def fake_quantized(x: Tensor, scale: Tensor, bits: int) -> Tensor:
    """`x` on the nearest of the even steps from `-scale` to `scale`. The gradient passes straight through."""
    wide, highest = widened(without_gradient(x)), highest_level(bits)
    scale = astype(scale, wide.dtype)
    levels = round_half_away(divided(wide, scale).clip(-1, 1) * highest)
    return straight_through(levels * scale / highest, x)
