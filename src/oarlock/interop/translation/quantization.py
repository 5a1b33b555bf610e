"""Quantized models: `quantize_linear` and its inverse, and the older `fake_*` operations.

Scales are used as they were saved. Those that training kept as moving averages no longer move.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

from oarlock.core.conversion import astype
from oarlock.core.tensor import Tensor
from oarlock.interop.translation.table import rule
from oarlock.nn.quant import rounding, weight_only
from oarlock.nn.quant.rounding import HALF_AWAY, HALF_TO_EVEN, along, highest_level

_LINEAR = "X Scale ZeroPoint | quant_axis bit_length qmax only_observer"


def _expect_integers(bit_length: int, qmax: int | None) -> None:
    if qmax is not None and qmax > max(highest_level(bit_length), highest_level(8)):
        raise NotImplementedError("float8 is not supported")


@rule("quantize_linear", f"{_LINEAR} round_type", "Y")
def _quantize(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None,
    quant_axis: int = 0,
    bit_length: int = 8,
    qmax: int | None = None,
    only_observer: bool = False,
    round_type: int = HALF_TO_EVEN,
) -> Tensor:
    _expect_integers(bit_length, qmax)
    if only_observer:
        return x
    options = {"quant_axis": quant_axis, "bit_length": bit_length, "round_type": round_type}
    return rounding.quantize_linear(x, scale, zero_point, **options)


@rule("dequantize_linear", _LINEAR, "Y")
def _dequantize(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None,
    quant_axis: int = 0,
    bit_length: int = 8,
    qmax: int | None = None,
    only_observer: bool = False,
) -> Tensor:
    _expect_integers(bit_length, qmax)
    if only_observer:
        return x
    levels = astype(x, scale.dtype)  # a weight may be stored as int8
    return rounding.dequantize_linear(levels, scale, zero_point, quant_axis=quant_axis, bit_length=bit_length)


def _levels(x: Tensor, scale: Tensor, bits: int, axis: int, round_type: int) -> Tensor:
    return rounding.quantize_linear(x, scale, quant_axis=axis, bit_length=bits, round_type=round_type)


Rounder = Callable[[Tensor, Tensor, int, int, int], Tensor]


def _by_saved_scale(
    rounder: Rounder, x: Tensor, scale: Tensor, bit_length: int = 8, round_type: int = HALF_AWAY
) -> tuple[Tensor, Tensor]:
    return rounder(x, scale, bit_length, -1, round_type), scale


def _by_own_scale(
    rounder: Rounder, x: Tensor, bit_length: int = 8, round_type: int = HALF_AWAY
) -> tuple[Tensor, Tensor]:
    return _by_saved_scale(rounder, x, rounding.largest_magnitude(x).reshape([1]), bit_length, round_type)


def _by_channel(
    rounder: Rounder, x: Tensor, bit_length: int = 8, round_type: int = HALF_AWAY, quant_axis: int = 0
) -> tuple[Tensor, Tensor]:
    scales = rounding.largest_magnitudes(x, quant_axis)
    return rounder(x, scales, bit_length, quant_axis, round_type), scales


_OPTIONS, _RESULTS = "bit_length round_type", "Out OutScale"
for _action, _rounder in {"quantize": _levels, "quantize_dequantize": rounding.fake_quantized}.items():
    rule(f"fake_{_action}_abs_max", f"X | {_OPTIONS}", _RESULTS)(functools.partial(_by_own_scale, _rounder))
    rule(f"fake_{_action}_moving_average_abs_max", f"X InScale | {_OPTIONS}", _RESULTS)(
        functools.partial(_by_saved_scale, _rounder)
    )
    rule(f"fake_channel_wise_{_action}_abs_max", f"X | {_OPTIONS} quant_axis", _RESULTS)(
        functools.partial(_by_channel, _rounder)
    )
rule("fake_quantize_range_abs_max", f"X InScale | {_OPTIONS}", _RESULTS)(functools.partial(_by_saved_scale, _levels))
rule("moving_average_abs_max_scale")(lambda x: x)


@rule("fake_dequantize_max_abs dequantize_abs_max", "X Scale | max_range")
def _rescaled(x: Tensor, scale: Tensor, max_range: float) -> Tensor:
    """For a product of levels, `max_range` also holds the other factor's scale."""
    levels, bits = astype(x, scale.dtype), int(max_range).bit_length() + 1
    if 2 <= bits <= 16 and max_range == highest_level(bits):
        return rounding.dequantize_linear(levels, scale, quant_axis=-1, bit_length=bits)
    return levels * scale.reshape([]) / max_range


@rule("fake_channel_wise_dequantize_max_abs", "X Scales* | quant_bits quant_axis x_num_col_dims")
def _rescaled_by_channel(
    x: Tensor, scales: list[Tensor], quant_bits: list[int], quant_axis: int = 0, x_num_col_dims: int = 1
) -> Tensor:
    """With one scale `x` is a weight. With two it is a product of levels, and they are the weight's and the input's."""
    if len(scales) == 1:
        return rounding.dequantize_linear(x, scales[0], quant_axis=quant_axis, bit_length=quant_bits[0])
    of_weight, of_input = scales
    factors = of_weight * of_input.reshape([]) / (highest_level(quant_bits[0]) * highest_level(quant_bits[1]))
    return x * along(x_num_col_dims, factors, x)


rule("weight_only_linear", "x weight bias weight_scale | weight_dtype arch group_size", "out")(
    weight_only.weight_only_linear
)
rule("llm_int8_linear", "x weight bias weight_scale | threshold", "out")(weight_only.llm_int8_linear)
rule("weight_quantize", "x | algo arch group_size", "out scale")(weight_only.weight_quantize)


@rule("weight_dequantize", "x scale | algo group_size", "out")
def _weight(x: Tensor, scale: Tensor, algo: str, group_size: int = -1) -> Tensor:
    return weight_only.weight_dequantize(x, scale, algo, scale.dtype, group_size)
