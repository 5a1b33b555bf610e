"""Export rules of quantization, in terms of the `fake_*` operations.

Paddle 3.3 has `quantize_linear` too, but its predictor drops that from a PIR program, and gives wrong results.
"""

from __future__ import annotations

from oarlock.interop.export.builder import StoredValue
from oarlock.interop.export.exporter import Exporter, export_rule
from oarlock.ir import dtypes
from oarlock.nn.quant.rounding import highest_level


def is_symmetric(out: Exporter, zero_point: StoredValue | None) -> bool:
    """Whether level 0 is known to stand for zero."""
    if zero_point is None:
        return True
    known = out.known_array(zero_point)
    return known is not None and not known.any()


def _fits(out: Exporter, x: StoredValue, scale: StoredValue, zero_point: StoredValue | None) -> bool:
    return x.dtype is scale.dtype is dtypes.float32 and is_symmetric(out, zero_point)


def _is_constant(out: Exporter, x: StoredValue) -> bool:
    constants = {weight.variable for weight in out.program.weights}
    for op in [*out.program.body.ops, *out.block.ops]:
        if all(constants.issuperset(names) for names in op.inputs.values()):
            constants.update(*op.outputs.values())
    return x.name in constants


@export_rule("quantize_linear")
def _quantize(
    out: Exporter,
    x: StoredValue,
    scale: StoredValue,
    zero_point: StoredValue | None = None,
    *,
    quant_axis: int,
    bit_length: int,
    round_type: int,
) -> StoredValue | None:
    if not _fits(out, x, scale, zero_point) or scale.type.numel != 1:
        return None
    if _is_constant(out, x):  # Paddle's predictor fails when it folds this operation
        return None
    scale, unused_sum = out.reshaped(scale, (1,)), out.full((1,), 1, x.dtype)
    operands, types = [x, scale, unused_sum, unused_sum], [out.type, *[scale.type] * 3]
    attrs = {"moving_rate": 0.9, "bit_length": bit_length, "is_test": True, "round_type": round_type}
    return out.emit_many("fake_quantize_moving_average_abs_max", operands, types, **attrs)[0]


@export_rule("dequantize_linear")
def _dequantize(
    out: Exporter,
    x: StoredValue,
    scale: StoredValue,
    zero_point: StoredValue | None = None,
    *,
    quant_axis: int,
    bit_length: int,
) -> StoredValue | None:
    if not _fits(out, x, scale, zero_point):
        return None
    scales = out.reshaped(scale, (scale.type.numel,))
    if scale.type.numel == 1:
        return out.emit("fake_dequantize_max_abs", [x, scales], out.type, max_range=float(highest_level(bit_length)))
    if quant_axis > 1:
        return None
    attrs = {"quant_bits": [bit_length], "quant_axis": quant_axis, "x_num_col_dims": 1}
    return out.emit("fake_channel_wise_dequantize_max_abs", [x, out.packed([scales])], out.type, **attrs)
