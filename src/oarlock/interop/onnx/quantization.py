"""`QuantizeLinear` and `DequantizeLinear`, for saved scales and at most 8 bits. Anything else becomes arithmetic."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from oarlock.core.tensor import Array
from oarlock.interop.export.builder import StoredValue
from oarlock.interop.onnx.exporter import OnnxExporter, onnx_rule
from oarlock.ir import dtypes
from oarlock.nn.quant.rounding import HALF_AWAY, along, highest_level


class _Grid(NamedTuple):
    """0-d arrays, or vectors along an axis."""

    steps: Array
    zero_points: Array

    def operands(self, out: OnnxExporter) -> list[StoredValue]:
        return [out.weight("step", self.steps), out.weight("zero_point", self.zero_points)]


def _as_int8(array: Array | None) -> Array | None:
    if array is None or not np.array_equal(array, np.rint(array).clip(-128, 127)):
        return None
    return array.astype(np.int8)


def _grid(out: OnnxExporter, scale: StoredValue, zero_point: StoredValue | None, bits: int) -> _Grid | None:
    scales, zero_points = out.known_array(scale), _as_int8(out.known_array(zero_point) if zero_point else np.zeros(()))
    if scales is None or zero_points is None or bits > 8 or out.type.dtype is not dtypes.float32:
        return None
    steps = np.maximum(scales / highest_level(bits), np.finfo(np.float32).tiny).astype(np.float32)
    return _Grid(*(array.copy() for array in np.broadcast_arrays(steps.squeeze(), zero_points.squeeze())))


@onnx_rule("quantize_linear")
def _quantize(
    out: OnnxExporter,
    x: StoredValue,
    scale: StoredValue,
    zero_point: StoredValue | None = None,
    *,
    quant_axis: int,
    bit_length: int,
    round_type: int,
) -> StoredValue | None:
    """ONNX rounds every half to even, and stops only at the ends of int8."""
    if (grid := _grid(out, scale, zero_point, bit_length)) is None:
        return None
    highest = highest_level(bit_length)
    lowest = -highest if round_type == HALF_AWAY else -highest - 1
    if lowest > -128:
        ends = [(level - grid.zero_points.astype(np.float32)) * grid.steps for level in (lowest, highest)]
        bounds = [out.constant(np.asarray(end, np.float32)) for end in ends]
        x = out.traced(lambda x, *ends: x.clip(*[along(quant_axis, end, x) for end in ends]), x, *bounds)
    levels = out.node("QuantizeLinear", [x, *grid.operands(out)], x.type.with_dtype(dtypes.int8), axis=quant_axis)
    result = out.cast(levels, x.dtype)
    out.levels[result.name] = levels
    return result


@onnx_rule("dequantize_linear")
def _dequantize(
    out: OnnxExporter,
    x: StoredValue,
    scale: StoredValue,
    zero_point: StoredValue | None = None,
    *,
    quant_axis: int,
    bit_length: int,
) -> StoredValue | None:
    if (grid := _grid(out, scale, zero_point, bit_length)) is None:
        return None
    levels = out.levels.get(x.name)
    if levels is None and (saved := _as_int8(out.known_array(x))) is not None:
        levels = out.weight("levels", saved)
    return levels and out.node("DequantizeLinear", [levels, *grid.operands(out)], out.type, axis=quant_axis)
