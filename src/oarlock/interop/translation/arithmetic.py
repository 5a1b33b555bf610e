"""Elementwise operations, reductions and products."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from oarlock import fft, signal
from oarlock import tensor as T
from oarlock.core import primitives as P
from oarlock.core.conversion import as_tensor, astype, wider_dtype
from oarlock.core.tensor import Tensor
from oarlock.interop.translation.arguments import dtype_of, number, numbers
from oarlock.interop.translation.table import rule
from oarlock.ir import dtypes
from oarlock.tensor.norms import vector_norm

_UNARY = """abs acos acosh asin asinh atanh bitwise_not conj cos cosh digamma erf erfinv exp expm1 floor gammaln i0 i0e
    i1 i1e imag lgamma log log10 log1p log2 logical_not real sign sin sinh sqrt tanh"""
_BINARY = {
    "add": "add elementwise_add",
    "subtract": "subtract elementwise_sub",
    "multiply": "multiply elementwise_mul",
    "maximum": "maximum elementwise_max",
    "minimum": "minimum elementwise_min",
    "fmax": "fmax elementwise_fmax",
    "fmin": "fmin elementwise_fmin",
    "pow": "elementwise_pow",
    "remainder": "remainder elementwise_mod",
    "floor_divide": "floor_divide elementwise_floordiv",
    "heaviside": "heaviside elementwise_heaviside",
}
_SAME_NAME_BINARY = """bitwise_and bitwise_or bitwise_xor complex equal greater_equal greater_than
    less_equal less_than logical_and logical_or logical_xor nextafter not_equal"""


def lined_up(x: Tensor, y: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """A legacy `axis` says where in the operand of higher rank the other's dimensions begin."""

    def padded(low: Tensor, rank: int) -> Tensor:
        return P.reshape(low, shape=(*low.ir_type.shape, *[1] * (rank - axis - low.ndim))[: rank - axis])

    if axis < 0 or x.ndim == y.ndim:
        return x, y
    return (x, padded(y, x.ndim)) if x.ndim > y.ndim else (padded(x, y.ndim), y)


def _binary(function: Callable[..., Tensor], x: Tensor, y: Tensor, axis: int = -1) -> Tensor:
    if x.ndim and y.ndim:
        x, y = (astype(operand, wider_dtype(x.dtype, y.dtype)) for operand in (x, y))
    return function(*lined_up(x, y, axis))


def _divide(x: Tensor, y: Tensor) -> Tensor:
    """The stored operation keeps integers, rounding towards zero."""
    if x.dtype.is_inexact or y.dtype.is_inexact:
        return x / y
    return T.abs(x) // T.abs(y) * T.sign(x) * T.sign(y)


for _name in _UNARY.split():
    rule(_name)(getattr(T, _name))
for _name in ("isfinite", "isinf", "isnan"):
    rule(f"{_name}_v2")(getattr(T, _name))
for _name, _stored in (_BINARY | {name: name for name in _SAME_NAME_BINARY.split()}).items():
    rule(_stored, "X Y | axis")(functools.partial(_binary, getattr(T, _name)))
rule("divide elementwise_div", "X Y | axis")(functools.partial(_binary, _divide))
rule("trunc_divide", "X Y")(functools.partial(T.divide, rounding_mode="trunc"))
rule("atan2", "X1 X2")(T.atan2)
rule("bitwise_left_shift", "X Y | is_arithmetic")(T.bitwise_left_shift)
rule("bitwise_right_shift", "X Y | is_arithmetic")(T.bitwise_right_shift)
rule("round", "X | decimals")(T.round)
rule("legacy:round")(lambda x: T.trunc(x) + T.trunc(2 * (x - T.trunc(x))))  # halves go away from zero
rule("where", "Condition X Y")(T.where)
rule("add_n legacy:sum", "X*")(lambda terms: T.add_n(terms))
rule("pow", "X | y=FactorTensor/factor")(lambda x, y: astype(x ** number(y), x.dtype))


def _in_dtype_of(x: Tensor, value: Any) -> Any:
    if isinstance(value, Tensor):
        return astype(value, x.dtype)
    return int(value) if type(value) is float and not x.dtype.is_inexact else value


@rule("scale", "X ScaleTensor/scale | bias bias_after_scale")
def _scale(x: Tensor, factor: Any, bias: Any = 0.0, bias_after_scale: bool = True) -> Tensor:
    factor, bias = _in_dtype_of(x, number(factor, 1)), _in_dtype_of(x, bias)
    y = x + bias if bias and not bias_after_scale else x
    y = y if type(factor) in (int, float) and factor == 1 else y * factor
    return astype(y + bias if bias and bias_after_scale else y, x.dtype)


rule("increment", "X | value=step")(lambda x, value=1.0: _scale(x, 1, value))


@rule("clip", "X Min/min Max/max")
def _clip(x: Tensor, low: Any, high: Any) -> Tensor:
    def bound(value: Any) -> Any:
        if type(value) is float and x.dtype.is_integer:
            value = min(max(value, dtypes.extreme(x.dtype, highest=False)), dtypes.extreme(x.dtype, highest=True))
        return as_tensor(_in_dtype_of(x, value), x.dtype)

    return T.clip(x, bound(number(low)), bound(number(high)))


def _reduce(function: Callable[..., Tensor], x: Tensor, axes: Any, **options: Any) -> Tensor:
    axes = None if options.get("reduce_all") else numbers(axes) or None
    return function(
        astype(x, dtype_of(options.get("dtype"), x.dtype)), axis=axes, keepdim=options.get("keepdim", False)
    )


def _frobenius_norm(x: Tensor, **options: Any) -> Tensor:
    return T.sqrt(T.sum(x * x, **options))


_REDUCTION = "X dim/axis | keepdim=keep_dim reduce_all dtype=out_dtype"
for _name in ("sum", "mean", "max", "min", "prod", "any", "all", "amax", "amin"):
    rule(f"{_name} reduce_{_name}", _REDUCTION)(functools.partial(_reduce, getattr(T, _name)))
rule("logsumexp", _REDUCTION)(functools.partial(_reduce, T.logsumexp))
rule("frobenius_norm", _REDUCTION)(functools.partial(_reduce, _frobenius_norm))
rule("mean_all")(T.mean)


@rule("var", "X | axis keepdim correction")
def _variance(x: Tensor, axis: Any = (), keepdim: bool = False, correction: float = 1.0) -> Tensor:
    """The stored `correction` already follows from `unbiased`."""
    return T.var(x, axis or None, keepdim=keepdim, correction=correction)


rule("std", "X | axis keepdim correction")(lambda x, **options: T.sqrt(_variance(x, **options)))


def _median(function: Callable[..., Any], x: Tensor, axis: list[int], keepdim: bool, mode: str = "avg") -> Any:
    found = function(x, axis[0] if len(axis) == 1 else axis or None, keepdim, mode)
    return [found] if isinstance(found, Tensor) else found


for _name in ("median", "nanmedian"):
    rule(_name, "X | axis keepdim mode", "Out MedianIndex")(functools.partial(_median, getattr(T, _name)))


@rule("p_norm", "X | porder axis keepdim asvector")
def _norm(x: Tensor, porder: float = 2.0, axis: int = -1, keepdim: bool = False, asvector: bool = False) -> Tensor:
    return vector_norm(x, porder, None if asvector else axis, keepdim)


def _position(
    function: Callable[..., Tensor],
    x: Tensor,
    axis: Any,
    keepdims: bool = False,
    flatten: bool = False,
    dtype: Any = None,
) -> Tensor:
    return function(x, None if flatten else number(axis), keepdims, dtype_of(dtype, dtypes.int64))


rule("argmax arg_max", "X axis | keepdims flatten dtype")(functools.partial(_position, T.argmax))
rule("argmin arg_min", "X axis | keepdims flatten dtype")(functools.partial(_position, T.argmin))


@rule("cumsum", "X axis | flatten exclusive reverse")
def _cumsum(x: Tensor, axis: Any, flatten: bool = False, exclusive: bool = False, reverse: bool = False) -> Tensor:
    x, axis = (T.flatten(x), 0) if flatten else (x, number(axis, -1))
    if reverse:
        return T.flip(_cumsum(T.flip(x, axis), axis, exclusive=exclusive), axis)
    sums = T.cumsum(x, axis)
    if exclusive:
        sums = T.slice(T.concat([T.zeros_like(T.slice(sums, [axis], [0], [1])), sums], axis), [axis], [0], [-1])
    return sums


@rule("topk top_k_v2 top_k", "X K/k | axis largest", "Out Indices")
def _topk(x: Tensor, k: Any, axis: int = -1, largest: bool = True) -> Any:
    return T.topk(x, number(k), axis, largest)


@rule("argsort", "X | axis descending", "Out Indices")
def _argsort(x: Tensor, axis: int = -1, descending: bool = False) -> tuple[Tensor, Tensor]:
    order = T.argsort(x, axis, descending)
    return T.take_along_axis(x, order, axis), order


@rule("matmul matmul_v2", "X Y | transpose_x=trans_x/transpose_X transpose_y=trans_y/transpose_Y alpha")
def _matmul(x: Tensor, y: Tensor, transpose_x: bool = False, transpose_y: bool = False, alpha: float = 1.0) -> Tensor:
    return _scale(T.matmul(x, y, transpose_x, transpose_y), alpha)


@rule("mul matmul_with_flatten", "X Y | x_num_col_dims y_num_col_dims")
def _flattened_matmul(x: Tensor, y: Tensor, x_num_col_dims: int = 1, y_num_col_dims: int = 1) -> Tensor:
    rows, columns, inner = x.shape[:x_num_col_dims], y.shape[y_num_col_dims:], math.prod(y.shape[:y_num_col_dims])
    return T.reshape(T.reshape(x, [*rows, inner]) @ T.reshape(y, [inner, math.prod(columns)]), rows + columns)


@rule("linear_v2", "Input Weight Bias | transpose_weight")
def _linear(x: Tensor, weight: Tensor, bias: Tensor, transpose_weight: bool = False) -> Tensor:
    return T.matmul(x, weight, False, transpose_weight) + bias


rule("legacy:addmm", "Input X Y | beta=Beta alpha=Alpha")(T.addmm)
rule("einsum", "Operands* | equation")(lambda operands, equation: T.einsum(equation, *operands))
rule("legacy:cross", "X Y | axis=dim")(T.cross)
rule("histogram", "X Weight | bins min max density")(
    lambda x, weight, **options: T.histogram(x, weight=weight, **options)
)
rule("bincount", "X Weights minlength")(lambda x, weights, least: T.bincount(x, weights, number(least, 0)))


def _closeness(function: Callable[..., Tensor], x: Tensor, y: Tensor, rtol: Any, atol: Any, **options: Any) -> Tensor:
    return function(x, y, float(number(rtol)), float(number(atol)), **options)


for _name in ("isclose", "allclose"):
    rule(_name, "Input Other Rtol/rtol Atol/atol | equal_nan")(functools.partial(_closeness, getattr(T, _name)))


@rule("unique", "X | axis dtype is_sorted", "Out Indices Index Counts")
def _unique(x: Tensor, dtype: Any, axis: Any = (), is_sorted: bool = False) -> Any:
    if not is_sorted:
        raise NotImplementedError("only the sorted form is supported")
    return T.unique(x, True, True, True, number(axis or None), dtype_of(dtype))


@rule("unique_consecutive", "X | axis dtype", "Out Index Counts")
def _unique_consecutive(x: Tensor, dtype: Any, axis: Any = ()) -> Any:
    return T.unique_consecutive(x, True, True, number(axis or None), dtype_of(dtype))


rule("legacy:cummax", "x | axis dtype", "out indices")(T.cummax)
rule("legacy:cummin", "x | axis dtype", "out indices")(T.cummin)


@rule("logcumsumexp", "X | axis flatten exclusive reverse")
def _logcumsumexp(x: Tensor, axis: int, flatten: bool = False, **options: bool) -> Tensor:
    if any(options.values()):
        raise NotImplementedError("exclusive and reversed sums are not supported")
    return T.logcumsumexp(x, None if flatten else axis)


@rule("fft_c2c", "X | axes normalization forward")
def _complex_spectrum(x: Tensor, axes: list[int], normalization: str, forward: bool) -> Tensor:
    return (fft.fftn if forward else fft.ifftn)(x, axes=axes, norm=normalization)


@rule("fft_r2c", "X | axes normalization forward onesided")
def _real_spectrum(x: Tensor, axes: list[int], normalization: str, forward: bool, onesided: bool) -> Tensor:
    if not onesided:
        return _complex_spectrum(x, axes, normalization, forward)
    return (fft.rfftn if forward else fft.ihfftn)(x, axes=axes, norm=normalization)


@rule("fft_c2r", "X | axes normalization forward last_dim_size")
def _real_signal(x: Tensor, axes: list[int], normalization: str, forward: bool, last_dim_size: int = 0) -> Tensor:
    shape = [*[x.shape[axis] for axis in axes[:-1]], last_dim_size] if last_dim_size else None
    return (fft.hfftn if forward else fft.irfftn)(x, shape, axes, normalization)


rule("frame", "X | frame_length hop_length axis")(signal.frame)
rule("overlap_add", "X | hop_length axis")(signal.overlap_add)
