"""Spellings of elementwise functions, reductions, products and the host functions that Paddle has too."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

from oarlock.core import primitives as P
from oarlock.core.primitives.elementwise import SCRAMBLE_ROUNDS
from oarlock.core.tensor import Tensor
from oarlock.formats.program import Int64
from oarlock.interop.export.builder import Variable, wide_ints
from oarlock.interop.export.networks import pooled_windows
from oarlock.interop.export.speller import Speller, spelling
from oarlock.ir import DType, dtypes, sizes

_SAME_NAME = """add subtract multiply divide floor_divide remainder maximum minimum sign floor exp expm1 log log1p log2
    log10 sqrt sin cos tanh erf asin acos asinh acosh atanh sinh cosh real imag"""
_RENAMED = {
    "absolute": "abs",
    "logistic": "sigmoid",
    "make_complex": "complex",
    "log_gamma": "lgamma",
    "inverse_erf": "erfinv",
    "next_float": "nextafter",
    "determinant": "det",
}
_COMPARISONS = {"equal": "equal", "less": "less_than", "less_equal": "less_equal"}
_REDUCTIONS = {"reduce_sum": "sum", "reduce_prod": "prod", "reduce_max": "max", "reduce_min": "min"}


def _unbroadcast(out: Speller, *operands: Variable) -> Sequence[Variable]:
    """The operands as they were before being broadcast, if the operation's own broadcasting does the same."""
    sources = [operand.source or operand for operand in operands]
    along = itertools.zip_longest(*[reversed(source.shape) for source in sources], fillvalue=1)
    joint = [functools.reduce(sizes.broadcast, axis) for axis in along]
    return sources if tuple(joint[::-1]) == out.type.shape else operands


@spelling(" ".join([_SAME_NAME, *_RENAMED]))
def _direct(out: Speller, *operands: Variable) -> Variable:
    return out.emit(_RENAMED.get(out.op.name, out.op.name), _unbroadcast(out, *operands), out.type)


@spelling(" ".join(_COMPARISONS))
def _comparison(out: Speller, x: Variable, y: Variable) -> Variable:
    return out.emit(_COMPARISONS[out.op.name], _unbroadcast(out, x, y), out.type.with_dtype(dtypes.bool_))


@spelling("bitwise_and bitwise_or bitwise_xor bitwise_not", widens_from=None)
def _bitwise(out: Speller, *operands: Variable) -> Variable:
    name = out.op.name
    return out.emit(name.replace("bitwise", "logical") if out.type.dtype is dtypes.bool_ else name, operands, out.type)


@spelling("shift_left shift_right")
def _shift(out: Speller, x: Variable, y: Variable) -> Variable:
    return out.emit(f"bitwise_{out.op.name.removeprefix('shift_')}_shift", [x, y], out.type, is_arithmetic=True)


@spelling("scramble")
def _scramble(out: Speller, x: Variable) -> Variable:
    def rounds(bits: Tensor) -> Tensor:
        for shift, factor in SCRAMBLE_ROUNDS:
            shifted = P.shift_right(bits, P.scalar(shift, dtypes.int64)) & (2 ** (64 - shift) - 1)
            bits = (bits ^ shifted) * (factor - 2**64 if factor >= 2**63 else factor)
        return bits

    return out.traced(rounds, x)


@spelling("negative")
def _negative(out: Speller, x: Variable) -> Variable:
    return out.emit("multiply", [x, out.full((), -1, x.dtype)], out.type)


@spelling("positive_part")
def _positive_part(out: Speller, x: Variable) -> Variable:
    if x.dtype.is_integer:
        return out.emit("maximum", [x, out.full((), 0, x.dtype)], out.type)
    return out.emit("relu", [x], out.type)


@spelling("power")
def _power(out: Speller, x: Variable, y: Variable) -> Variable:
    if x.dtype.is_inexact or (y.splat is not None and y.splat >= 0):
        return out.emit("elementwise_pow", [x, y], out.type)
    exponent = out.traced(lambda y: P.where(y < 0, y % 2, y), y)  # Paddle may never return from a negative one
    raised = out.emit("elementwise_pow", [x, exponent], out.type)
    return out.traced(lambda r, x, y: P.where((y >= 0) | (abs(x) == 1), r, P.scalar(0, r.dtype)), raised, x, y)


@spelling("round_even")
def _round(out: Speller, x: Variable) -> Variable:
    return out.emit("round", [x], out.type, decimals=0)


@spelling("atan2")
def _atan2(out: Speller, y: Variable, x: Variable) -> Variable:
    return out.emit("atan2", out.spread(y, x), out.type)


@spelling("sign_bit")
def _sign_bit(out: Speller, x: Variable) -> Variable:
    return out.traced(lambda sign: sign < 0, out.emit("copysign", [out.full(x.shape, 1, x.dtype), x], x.type))


@spelling("where", widens_from=1)
def _where(out: Speller, *operands: Variable) -> Variable:
    return out.emit("where", out.spread(*operands), out.type)


@spelling("cast", widens_from=None)
def _cast(out: Speller, x: Variable, *, dtype: DType) -> Variable:
    return out.cast(x, dtype)


def _identity(reduction: str, dtype: DType) -> Any:
    if reduction in ("min", "max"):
        return dtypes.extreme(dtype, highest=reduction == "min")
    return 1 if reduction == "prod" else 0


@spelling(" ".join(_REDUCTIONS))
def _reduce(out: Speller, x: Variable, *, axes: tuple[int, ...]) -> Variable:
    name = _REDUCTIONS[out.op.name]
    if not axes:
        return x
    identity = _identity(name, out.op.result.type.dtype)
    if 0 in x.shape:
        return out.traced(P.filled, shape=out.type.shape, number=identity, dtype=x.dtype)
    if pooled := pooled_windows(out, name, axes):
        return pooled
    if name in ("min", "max"):  # Paddle refuses to find the extreme of nothing
        widths = [(0, 1 if axis in axes and out.may_be_zero(size) else 0) for axis, size in enumerate(x.shape)]
        x = out.traced(P.pad, x, widths=widths, value=identity)
    extra = {"sum": {"dtype": x.dtype}, "prod": {"reduce_all": False}}.get(name, {})
    return out.emit(name, [x, out.size_vector(axes)], out.type, keepdim=True, **extra)  # type: ignore[arg-type]


@spelling("cumulative_sum")
def _cumulative_sum(out: Speller, x: Variable, *, axis: int) -> Variable:
    return out.emit("cumsum", [x, out.axis(axis)], out.type, flatten=False, exclusive=False, reverse=False)


@spelling("running_product")
def _running_product(out: Speller, x: Variable) -> Variable:
    return out.emit("cumprod", [x], out.type, dim=x.ndim - 1, exclusive=False, reverse=False)


@spelling("running_log_sum")
def _running_log_sum(out: Speller, x: Variable) -> Variable:
    return out.emit("logcumsumexp", [x], out.type, axis=x.ndim - 1, flatten=False, exclusive=False, reverse=False)


@spelling("running_leader")
def _running_leader(out: Speller, x: Variable, *, largest: bool) -> Variable:
    name = "cummax" if largest else "cummin"
    return out.emit_many(name, [x], [x.type, out.type], axis=x.ndim - 1, dtype=dtypes.int64)[1]


@spelling("matrix_product")
def _matrix_product(out: Speller, x: Variable, y: Variable) -> Variable:
    return out.emit("matmul", [x, y], out.type, transpose_x=False, transpose_y=False)


def _contract_by_matmul(x: Tensor, y: Tensor, *, x_axes: str, y_axes: str, out_axes: str) -> Any:
    size_of = dict(zip(x_axes + y_axes, (*x._type.shape, *y._type.shape)))
    batch = [label for label in out_axes if label in x_axes and label in y_axes]
    rows, columns = ([label for label in out_axes if label not in other] for other in (y_axes, x_axes))
    summed = [label for label in x_axes if label not in out_axes]

    def matrices(tensor: Tensor, axes: str, *groups: list[str]) -> Any:
        ordered = P.transpose(tensor, perm=tuple(axes.index(label) for group in groups for label in group))
        return P.reshape(ordered, shape=tuple(sizes.product(map(size_of.__getitem__, group)) for group in groups))

    product = P.matrix_product(matrices(x, x_axes, batch, rows, summed), matrices(y, y_axes, batch, summed, columns))
    labels = batch + rows + columns
    unmerged = P.reshape(product, shape=tuple(size_of[label] for label in labels))
    return P.transpose(unmerged, perm=tuple(map(labels.index, out_axes)))


@spelling("contract")
def _contract(out: Speller, x: Variable, y: Variable, **labels: str) -> Variable:
    return out.traced(_contract_by_matmul, x, y, **labels)


@spelling("sorted_positions")
def _sorted_positions(out: Speller, x: Variable, *, axis: int, count: Any, descending: bool) -> Variable:
    types = [x.type, x.type.with_dtype(dtypes.int64)]
    order = out.emit_many("argsort", [x], types, axis=axis, descending=descending, stable=True)[1]
    return out.traced(functools.partial(P.narrow, axis=axis, start=0, size=count), order)


@spelling("insertion_points")
def _insertion_points(out: Speller, rows: Variable, values: Variable, *, side: str) -> Variable:
    return out.emit("searchsorted", [rows, values], out.type, out_int32=False, right=side == "right")


@spelling("polygamma_function")
def _polygamma(out: Speller, x: Variable, *, order: int) -> Variable:
    return out.emit("polygamma", [x], out.type, n=order) if order else out.emit("digamma", [x], out.type)


@spelling("bessel_function")
def _bessel(out: Speller, x: Variable, *, order: int, scaled: bool) -> Variable | None:
    return out.emit(f"i{order}{'e' if scaled else ''}", [x], out.type) if order < 2 else None


@spelling("cholesky_factor")
def _cholesky(out: Speller, x: Variable) -> Variable | None:
    return None if x.dtype.is_complex else out.emit("cholesky", [x], out.type, upper=False)


@spelling("linear_solve")
def _solve(out: Speller, a: Variable, b: Variable) -> Variable | None:
    if a.dtype.is_complex:
        return None
    matrices = out.reshaped(b, (1,) * (a.ndim - b.ndim) + b.shape)  # with one axis fewer, Paddle may see vectors
    return out.emit("solve", [a, matrices], out.type)


def _unscaled(axes: tuple[int, ...], *, inverse: bool) -> dict[str, Any]:
    return {"axes": wide_ints(axes), "normalization": "forward" if inverse else "backward", "forward": not inverse}


@spelling("fourier")
def _fourier(out: Speller, x: Variable, *, axes: tuple[int, ...], inverse: bool) -> Variable:
    return out.emit("fft_c2c", [x], out.type, **_unscaled(axes, inverse=inverse)) if axes else x


@spelling("half_spectrum")
def _half_spectrum(out: Speller, x: Variable, *, axis: int) -> Variable:
    return out.emit("fft_r2c", [x], out.type, **_unscaled((axis,), inverse=False), onesided=True)


@spelling("real_signal")
def _real_signal(out: Speller, x: Variable, *, axis: int, size: Any) -> Variable | None:
    if type(size) is not int and size != 2 * (x.shape[axis] - 1):
        return None
    length = Int64(size if type(size) is int else 0)
    return out.emit("fft_c2r", [x], out.type, **_unscaled((axis,), inverse=True), last_dim_size=length)
