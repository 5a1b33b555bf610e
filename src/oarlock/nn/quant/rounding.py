"""Rounding to a grid of integers, and to the values that they stand for."""

from __future__ import annotations

from oarlock.core import primitives as P
from oarlock.core.composite import composite
from oarlock.core.conversion import astype, widened
from oarlock.core.shapes import normalize_axis
from oarlock.core.tensor import Tensor
from oarlock.core.views import without_gradient

_LEAST_SCALE = 1e-30
"""Keeps a tensor of zeros from being divided by zero."""

HALF_TO_EVEN, HALF_AWAY = 0, 1
"""Paddle's values of `round_type`. The first uses all the levels, and the second leaves out the lowest."""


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


def largest_magnitudes(x: Tensor, axis: int) -> Tensor:
    """A vector with that of each slice along `axis`."""
    others = tuple(other for other in range(x.ndim) if other != normalize_axis(axis, x.ndim))
    return P.reduce_max(without_gradient(x).abs(), axes=others).flatten()


def straight_through(rounded: Tensor, x: Tensor) -> Tensor:
    """`rounded`, with the gradient that `x` would have in its place."""
    return P.redirect_gradient(without_gradient(astype(rounded, x.dtype)), x)


def along(axis: int, vector: Tensor, x: Tensor) -> Tensor:
    """`vector` in a shape that broadcasts along an axis of `x`. With a negative axis it must be one number."""
    return vector.reshape([-1 if other == axis else 1 for other in range(x.ndim)])


def to_levels(x: Tensor, scale: Tensor, zero_point: Tensor | None, bits: int, round_type: int) -> Tensor:
    """The nearest integers, where the highest stands for `scale`. The operands broadcast."""
    highest = highest_level(bits)
    scaled = x * (highest * scale.clip(min=_LEAST_SCALE).reciprocal())  # as Paddle rounds it, which decides near ties
    if round_type == HALF_AWAY:
        levels, lowest = round_half_away(scaled), -highest
    else:
        levels, lowest = P.round_even(scaled), -highest - 1
    return (levels if zero_point is None else levels + zero_point).clip(lowest, highest)


def from_levels(levels: Tensor, scale: Tensor, zero_point: Tensor | None, bits: int) -> Tensor:
    """The values that `to_levels`' results stand for."""
    return (levels if zero_point is None else levels - zero_point) * scale / highest_level(bits)


def _grid(x: Tensor, scale: Tensor, zero_point: Tensor | None, axis: int) -> tuple[Tensor, Tensor | None]:
    offset = None if zero_point is None else along(axis, astype(zero_point, x.dtype), x)
    return along(axis, astype(scale, x.dtype), x), offset


@composite()
def quantize_linear(
    x: Tensor, scale: Tensor, zero_point: Tensor | None = None, *, quant_axis: int, bit_length: int, round_type: int
) -> Tensor:
    """Levels in the dtype of `x`, with one scale, or one for each slice along `quant_axis`."""
    return to_levels(x, *_grid(x, scale, zero_point, quant_axis), bit_length, round_type)


@composite()
def dequantize_linear(
    x: Tensor, scale: Tensor, zero_point: Tensor | None = None, *, quant_axis: int, bit_length: int
) -> Tensor:
    """The inverse of `quantize_linear`."""
    return from_levels(x, *_grid(x, scale, zero_point, quant_axis), bit_length)


def fake_quantized(x: Tensor, scale: Tensor, bits: int, axis: int = -1, round_type: int = HALF_AWAY) -> Tensor:
    """`x` on the nearest of the even steps from `-scale` to `scale`. The gradient passes straight through."""
    scale = without_gradient(scale)
    wide = widened(without_gradient(x))
    levels = quantize_linear(wide, scale, quant_axis=axis, bit_length=bits, round_type=round_type)
    return straight_through(dequantize_linear(levels, scale, quant_axis=axis, bit_length=bits), x)
