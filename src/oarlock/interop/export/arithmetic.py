"""Spellings of elementwise functions, reductions, products and the host functions that Paddle has too."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

from oarlock.core import primitives as P
from oarlock.core.primitives.elementwise import SCRAMBLE_ROUNDS
from oarlock.core.tensor import Tensor
from oarlock.formats.program import Int64
from oarlock.interop.export.builder import MOST_KERNEL_DIMENSIONS, StoredValue, wide_ints
from oarlock.interop.export.exporter import Exporter, export_rule
from oarlock.interop.export.networks import pooled_windows
from oarlock.interop.identity import identity
from oarlock.ir import Dim, DType, dtypes, sizes

_DIRECT = """absolute acos acosh add asin asinh atanh cos cosh determinant divide erf exp expm1 floor floor_divide imag
    log log10 log1p log2 log_gamma make_complex maximum minimum multiply next_float real remainder sigmoid
    sign sin sinh sqrt subtract tanh"""
_REDUCTIONS = {"reduce_sum": "sum", "reduce_prod": "prod", "reduce_max": "max", "reduce_min": "min"}


def _unbroadcast(out: Exporter, *operands: StoredValue) -> Sequence[StoredValue]:
    """The operands as they were before being broadcast, if the operation's own broadcasting does the same."""
    sources = [operand.source or operand for operand in operands]
    along = itertools.zip_longest(*[reversed(source.shape) for source in sources], fillvalue=1)
    joint = [functools.reduce(sizes.broadcast, axis) for axis in along]
    return sources if tuple(joint[::-1]) == out.type.shape else operands


def _paddle_name(out: Exporter) -> str:
    return identity(out.op).name.removeprefix("pd_op.")


@export_rule(_DIRECT)
def _direct(out: Exporter, *operands: StoredValue) -> StoredValue:
    return out.emit(_paddle_name(out), _unbroadcast(out, *operands), out.type)


@export_rule("equal less less_equal")
def _comparison(out: Exporter, x: StoredValue, y: StoredValue) -> StoredValue:
    return out.emit(_paddle_name(out), _unbroadcast(out, x, y), out.type.with_dtype(dtypes.bool_))


@export_rule("bitwise_and bitwise_or bitwise_xor bitwise_not", widens_from=None)
@export_rule("shift_left shift_right round_even matmul cumulative_sum")
def _with_defaults(out: Exporter, *operands: StoredValue, **attrs: Any) -> StoredValue:
    return out.write(_paddle_name(out), operands, out.type, **attrs)


@export_rule("scramble")
def _scramble(out: Exporter, x: StoredValue) -> StoredValue:
    def rounds(bits: Tensor) -> Tensor:
        for shift, factor in SCRAMBLE_ROUNDS:
            shifted = P.shift_right(bits, P.scalar(shift, dtypes.int64)) & (2 ** (64 - shift) - 1)
            bits = (bits ^ shifted) * (factor - 2**64 if factor >= 2**63 else factor)
        return bits

    return out.traced(rounds, x)


@export_rule("negative")
def _negative(out: Exporter, x: StoredValue) -> StoredValue:
    return out.emit("multiply", [x, out.full((), -1, x.dtype)], out.type)


@export_rule("relu")
def _relu(out: Exporter, x: StoredValue) -> StoredValue:
    if x.dtype.is_integer:
        return out.emit("maximum", [x, out.full((), 0, x.dtype)], out.type)
    return out.emit("relu", [x], out.type)


@export_rule("power")
def _power(out: Exporter, x: StoredValue, y: StoredValue) -> StoredValue:
    if x.dtype.is_inexact or (y.splat is not None and y.splat >= 0):
        return out.emit("elementwise_pow", [x, y], out.type)
    exponent = out.traced(lambda y: P.where(y < 0, y % 2, y), y)  # Paddle may never return from a negative one
    raised = out.emit("elementwise_pow", [x, exponent], out.type)
    return out.traced(lambda r, x, y: P.where((y >= 0) | (abs(x) == 1), r, P.scalar(0, r.dtype)), raised, x, y)


@export_rule("atan2")
def _atan2(out: Exporter, y: StoredValue, x: StoredValue) -> StoredValue:
    return out.emit("atan2", out.spread(y, x), out.type)


@export_rule("sign_bit")
def _sign_bit(out: Exporter, x: StoredValue) -> StoredValue:
    return out.traced(lambda sign: sign < 0, out.emit("copysign", [out.full(x.shape, 1, x.dtype), x], x.type))


@export_rule("where", widens_from=1)
def _where(out: Exporter, *operands: StoredValue) -> StoredValue:
    return out.emit("where", out.spread(*operands), out.type)


@export_rule("cast", widens_from=None)
def _cast(out: Exporter, x: StoredValue, *, dtype: DType) -> StoredValue:
    return out.cast(x, dtype)


def _neutral(reduction: str, dtype: DType) -> Any:
    if reduction in ("min", "max"):
        return dtypes.extreme(dtype, highest=reduction == "min")
    return 1 if reduction == "prod" else 0


@export_rule(" ".join(_REDUCTIONS))
def _reduce(out: Exporter, x: StoredValue, *, axes: tuple[int, ...]) -> StoredValue:
    name = _REDUCTIONS[out.op.name]
    if not axes:
        return x
    neutral = _neutral(name, out.op.result.type.dtype)
    if 0 in x.shape:
        return out.traced(P.filled, shape=out.type.shape, number=neutral, dtype=x.dtype)
    if pooled := pooled_windows(out, name, axes):
        return pooled
    if name in ("min", "max"):  # Paddle refuses to find the extreme of nothing
        widths = [(0, 1 if axis in axes and out.may_be_zero(size) else 0) for axis, size in enumerate(x.shape)]
        x = out.traced(P.pad, x, widths=widths, value=neutral)
    return out.write(name, [x], out.type, axis=axes, keepdim=True, dtype=x.dtype, reduce_all=False)


@export_rule("running_product")
def _running_product(out: Exporter, x: StoredValue) -> StoredValue:
    return out.write("cumprod", [x], out.type, dim=x.ndim - 1)


@export_rule("running_log_sum")
def _running_log_sum(out: Exporter, x: StoredValue) -> StoredValue:
    return out.write("logcumsumexp", [x], out.type, axis=x.ndim - 1)


@export_rule("running_leader")
def _running_leader(out: Exporter, x: StoredValue, *, largest: bool) -> StoredValue:
    name = "cummax" if largest else "cummin"
    return out.emit_many(name, [x], [x.type, out.type], axis=x.ndim - 1, dtype=dtypes.int64)[1]


def _contract_by_matmul(x: Tensor, y: Tensor, *, x_axes: str, y_axes: str, out_axes: str) -> Any:
    size_of = dict(zip(x_axes + y_axes, (*x.ir_type.shape, *y.ir_type.shape)))
    batch = [label for label in out_axes if label in x_axes and label in y_axes]
    rows, columns = ([label for label in out_axes if label not in other] for other in (y_axes, x_axes))
    summed = [label for label in x_axes if label not in out_axes]

    def matrices(tensor: Tensor, axes: str, *groups: list[str]) -> Any:
        ordered = P.transpose(tensor, perm=tuple(axes.index(label) for group in groups for label in group))
        return P.reshape(ordered, shape=tuple(sizes.product(map(size_of.__getitem__, group)) for group in groups))

    product = P.matmul(matrices(x, x_axes, batch, rows, summed), matrices(y, y_axes, batch, summed, columns))
    labels = batch + rows + columns
    unmerged = P.reshape(product, shape=tuple(size_of[label] for label in labels))
    return P.transpose(unmerged, perm=tuple(map(labels.index, out_axes)))


@export_rule("contract")
def _contract(out: Exporter, x: StoredValue, y: StoredValue, **labels: str) -> StoredValue:
    return out.traced(_contract_by_matmul, x, y, **labels)


@export_rule("sorted_positions")
def _sorted_positions(
    out: Exporter, x: StoredValue, *, axis: int, count: Dim, descending: bool, stable: bool = True
) -> StoredValue:
    if not stable and count != 0:
        k = out.traced(functools.partial(P.size_value, size=count))
        types = [out.type.with_dtype(x.type.dtype), out.type]
        return out.emit_many("topk", [x, k], types, axis=axis, largest=descending, sorted=True)[1]
    types = [x.type, x.type.with_dtype(dtypes.int64)]
    order = out.emit_many("argsort", [x], types, axis=axis, descending=descending, stable=True)[1]
    return out.traced(functools.partial(P.narrow, axis=axis, start=0, size=count), order)


@export_rule("first_extreme")
def _first_extreme(out: Exporter, x: StoredValue, *, axis: int, largest: bool) -> StoredValue | None:
    if x.ndim > MOST_KERNEL_DIMENSIONS or 0 in x.shape:
        return None
    return out.write("argmax" if largest else "argmin", [x], out.type, axis=axis, keepdims=True)


@export_rule("insertion_points")
def _insertion_points(out: Exporter, rows: StoredValue, values: StoredValue, *, side: str) -> StoredValue:
    def with_infinities(found: Tensor, rows: Tensor, values: Tensor) -> Tensor:
        for infinity in (-math.inf, math.inf):  # Paddle puts both at the end
            before = rows <= infinity if side == "right" else rows < infinity
            found = P.where(values == infinity, P.reduce_sum(P.cast(before, dtype=dtypes.int64), axes=(1,)), found)
        return found

    found = out.emit("searchsorted", [rows, values], out.type, out_int32=False, right=side == "right")
    return out.traced(with_infinities, found, rows, values) if values.dtype.is_inexact else found


@export_rule("inverse_erf")
def _inverse_erf(out: Exporter, x: StoredValue) -> StoredValue:
    """Paddle's is inexact just below 1, though not above -1, and gives no NaN beyond them."""

    def mirrored(y: Tensor, x: Tensor) -> Tensor:
        return P.where(abs(x) > 1, P.scalar(math.nan, y.dtype), P.where(x > 0, -y, y))

    return out.traced(mirrored, out.emit("erfinv", [out.traced(lambda x: P.where(x > 0, -x, x), x)], out.type), x)


@export_rule("incomplete_gamma_function")
def _incomplete_gamma(out: Exporter, a: StoredValue, x: StoredValue, *, upper: bool) -> StoredValue | None:
    return out.emit("gammaincc", out.spread(a, x), out.type) if upper else None


@export_rule("polygamma_function")
def _polygamma(out: Exporter, x: StoredValue, *, order: int) -> StoredValue:
    return out.emit("polygamma", [x], out.type, n=order) if order else out.emit("digamma", [x], out.type)


@export_rule("bessel_function")
def _bessel(out: Exporter, x: StoredValue, *, order: int, scaled: bool) -> StoredValue | None:
    return out.emit(f"i{order}{'e' if scaled else ''}", [x], out.type) if order < 2 else None


@export_rule("cholesky_factor")
def _cholesky(out: Exporter, x: StoredValue) -> StoredValue | None:
    return None if x.dtype.is_complex else out.emit("cholesky", [x], out.type, upper=False)


@export_rule("linear_solve")
def _solve(out: Exporter, a: StoredValue, b: StoredValue) -> StoredValue | None:
    if a.dtype.is_complex:
        return None
    matrices = out.reshaped(b, (1,) * (a.ndim - b.ndim) + b.shape)  # with one axis fewer, Paddle may see vectors
    return out.emit("solve", [a, matrices], out.type)


@export_rule("general_eigen hermitian_eigen lu_factors qr_factors singular_factors", widens_from=None)
def _factors(out: Exporter, x: StoredValue, **attrs: object) -> list[StoredValue] | None:
    if x.dtype not in (dtypes.float32, dtypes.float64) or 0 in x.shape:
        return None
    return out.write_many(_paddle_name(out), [x], out.types, **identity(out.op).attributes)


def _unscaled(axes: tuple[int, ...], *, inverse: bool) -> dict[str, Any]:
    return {"axes": wide_ints(axes), "normalization": "forward" if inverse else "backward", "forward": not inverse}


@export_rule("fourier")
def _fourier(out: Exporter, x: StoredValue, *, axes: tuple[int, ...], inverse: bool) -> StoredValue:
    return out.emit("fft_c2c", [x], out.type, **_unscaled(axes, inverse=inverse)) if axes else x


@export_rule("half_spectrum")
def _half_spectrum(out: Exporter, x: StoredValue, *, axis: int) -> StoredValue:
    return out.emit("fft_r2c", [x], out.type, **_unscaled((axis,), inverse=False), onesided=True)


@export_rule("real_signal")
def _real_signal(out: Exporter, x: StoredValue, *, axis: int, size: Any) -> StoredValue | None:
    if type(size) is not int and size != 2 * (x.shape[axis] - 1):
        return None
    length = Int64(size if type(size) is int else 0)
    return out.emit("fft_c2r", [x], out.type, **_unscaled((axis,), inverse=True), last_dim_size=length)
