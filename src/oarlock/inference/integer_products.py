"""Makes a quantized model's products and convolutions multiply the levels, as integers, and scale the sums.

    y = matmul(dequantize(a, s), dequantize(b, t))        y = cast(packed_contract(packed(a), packed(b))) * (s * t)

The sums are exact. An activation's NaN has no level, and counts as zero.
"""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import numpy as np

from oarlock.compiler.passes.decompose import inline_lowering, inlining_all_but
from oarlock.compiler.passes.winograd import suits_winograd
from oarlock.core import primitives as P
from oarlock.core.primitives.convolutions import Geometry
from oarlock.core.primitives.packed import packed
from oarlock.core.tensor import Tensor
from oarlock.ir import Block, Dim, Operation, Rewriter, Value, dtypes
from oarlock.nn.quant.rounding import dequantize_linear, highest_level, quantize_linear

_FEWEST_CHANNELS = 16
"""With fewer, packing the activations takes longer than it saves."""
_LONGEST_SUM = (1 << 31) // 128**2 - 1


class _Quantized(NamedTuple):
    """A value as `levels * step`."""

    levels: Value
    """Whole numbers that fit in int8, in the value's type."""
    step: Value | None
    """One number, or else of the value's rank. None stands for 1."""


def with_integer_products(block: Block, packing: int) -> Block:
    """`packing` is how many levels the CPU wants in a word."""

    def on_levels(op: Operation, rewriter: Rewriter) -> Value | None:
        return _on_levels(op, rewriter, packing) if _fits(op, packing) and _pays(op, packing) else None

    rules = inlining_all_but(quantize_linear, dequantize_linear)
    rules.rewrite(P.convolution, P.matmul)(on_levels)
    return rules(block)


def _fits(op: Operation, packing: int) -> bool:
    *window, channels, _ = op.operands[1].tensor_type.shape
    known = [size for size in window if isinstance(size, int)]
    if op.result.type.dtype is not dtypes.float32 or not isinstance(channels, int) or known != window:
        return False
    is_plain = op.attrs["groups"] == 1 if op.definition is P.convolution else math.prod(known) == 1
    return is_plain and channels % packing == 0 and _FEWEST_CHANNELS <= channels <= _LONGEST_SUM // math.prod(known)


def _pays(op: Operation, packing: int) -> bool:
    """A product with one row has a float kernel of its own, and Winograd's convolution saves more than pairs do."""
    if op.definition is P.matmul:
        return any(size != 1 for size in op.result.tensor_type.shape[:-1])
    return packing > 2 or not suits_winograd(op)


def _on_levels(op: Operation, rewriter: Rewriter, packing: int) -> Value | None:
    x, weight = (_quantized(operand, rewriter) for operand in op.operands)
    if x is None or weight is None or not _is_uniform(x.step) or not _is_by_column(weight.step):
        return None
    lowering = _convolution if op.definition is P.convolution else _product
    call = Operation(op.definition, [x.levels, weight.levels], {**op.attrs, "packing": packing}, [op.result.type])
    (sums,) = inline_lowering(call, lowering, rewriter)
    steps = [step for step in (x.step, weight.step) if step is not None]
    vectors = [rewriter.emit(P.reshape, step, shape=(step.tensor_type.numel,)) for step in steps]
    multiplied = functools.partial(rewriter.emit, P.multiply)
    return multiplied(sums, functools.reduce(multiplied, vectors)) if vectors else sums


def _is_uniform(step: Value | None) -> bool:
    return step is None or step.tensor_type.numel == 1


def _is_by_column(step: Value | None) -> bool:
    return step is None or all(size == 1 for size in step.tensor_type.shape[:-1])


def _quantized(value: Value, rewriter: Rewriter) -> _Quantized | None:
    if _is_levels(value):
        return _Quantized(value, None)
    op = value.op
    if op is not None and op.definition is dequantize_linear:
        return _dequantized(op, rewriter)
    if op is None or op.definition not in (P.transpose, P.reshape):
        return None
    if (source := _quantized(op.operands[0], rewriter)) is None:
        return None
    levels, step = rewriter.emit(op.definition, source.levels, **op.attrs), source.step
    if step is None or _is_uniform(step):
        return _Quantized(levels, step)
    if op.definition is P.transpose:
        return _Quantized(levels, rewriter.emit(P.transpose, step, **op.attrs))
    keeps_columns = levels.tensor_type.shape[-1] == source.levels.tensor_type.shape[-1]
    if not keeps_columns or not _is_by_column(step):
        return None
    shape = (*[1] * (levels.tensor_type.ndim - 1), step.tensor_type.numel)
    return _Quantized(levels, rewriter.emit(P.reshape, step, shape=shape))


def _is_levels(value: Value) -> bool:
    if op := value.produced_by(quantize_linear):
        return op.attrs["bit_length"] <= 8 and _has_no_zero_point(op)
    return (op := value.produced_by(P.cast)) is not None and op.operands[0].type.dtype is dtypes.int8


def _has_no_zero_point(op: Operation) -> bool:
    constants = [point.produced_by(P.constant) for point in op.operands[2:]]
    return all(constant is not None and not constant.attrs["value"].any() for constant in constants)


def _dequantized(op: Operation, rewriter: Rewriter) -> _Quantized | None:
    levels, scale = op.operands[:2]
    if not _is_levels(levels) or not _has_no_zero_point(op) or scale.type.dtype is not levels.type.dtype:
        return None
    axes, dtype = range(levels.tensor_type.ndim), scale.type.dtype
    shape = tuple(scale.tensor_type.numel if axis == op.attrs["quant_axis"] else 1 for axis in axes)
    highest = rewriter.emit(P.constant, value=np.array(highest_level(op.attrs["bit_length"]), dtype.numpy))
    return _Quantized(levels, rewriter.emit(P.divide, rewriter.emit(P.reshape, scale, shape=shape), highest))


def _product(x: Tensor, weight: Tensor, *, packing: int) -> Tensor:
    rows = "".join(chr(ord("A") + axis) for axis in range(x.ndim - 1))
    matrix = P.reshape(weight, shape=weight.ir_type.shape[-2:])
    words = packed(x, x.ndim - 1, packing), packed(matrix, 0, packing)
    sums = P.packed_contract(*words, x_axes=f"{rows}c", y_axes="co", out_axes=f"{rows}o", packing=packing)
    return P.cast(sums, dtype=x.dtype)


def _convolution(
    x: Tensor,
    weight: Tensor,
    *,
    strides: tuple[int, ...],
    padding: tuple[tuple[Dim, Dim], ...],
    dilations: tuple[int, ...],
    groups: int,
    packing: int,
) -> Tensor:
    padded = P.pad(packed(x, x.ndim - 1, packing), [(0, 0), *padding, (0, 0)])
    seen = P.windows(padded, window=weight.ir_type.shape[:-2], strides=strides, dilations=dilations)
    x_axes, y_axes, out_axes = (
        axes.replace("g", "") for axes in Geometry(strides, padding, dilations, groups).labels()
    )
    words = seen, packed(weight, weight.ndim - 2, packing)
    sums = P.packed_contract(*words, x_axes=x_axes, y_axes=y_axes, out_axes=out_axes, packing=packing)
    return P.cast(sums, dtype=x.dtype)
