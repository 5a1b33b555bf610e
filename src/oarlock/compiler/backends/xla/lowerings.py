"""Each primitive in JAX's terms. A lowering has the signature of the primitive's reference, and its meaning."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from oarlock.core import primitives as P
from oarlock.core.primitives.convolutions import Geometry
from oarlock.core.primitives.elementwise import SCRAMBLE_ROUNDS
from oarlock.core.primitives.layout import python_slices
from oarlock.core.primitives.windows import window_count
from oarlock.core.settings import settings
from oarlock.ir import DType, OpDef, dtypes

Lowering: TypeAlias = Callable[..., jax.Array]
_MOST_SLICED_TAPS = 8

LOWERINGS: dict[OpDef, Lowering] = {
    P.constant: lambda *, value: jnp.asarray(value),
    P.iota: lambda *, size: lax.iota(np.int64, size),
    P.size_value: lambda *, size: jnp.int64(size),
    P.add: jnp.add,
    P.subtract: jnp.subtract,
    P.multiply: jnp.multiply,
    P.divide: jnp.divide,
    P.remainder: jnp.remainder,
    P.maximum: jnp.maximum,
    P.minimum: jnp.minimum,
    P.relu: lambda x: jnp.maximum(x, 0),
    P.negative: lax.neg,
    P.absolute: jnp.abs,
    P.sign: lax.sign,
    P.floor: lax.floor,
    P.round_even: jnp.rint,
    P.exp: lax.exp,
    P.expm1: lax.expm1,
    P.log: lax.log,
    P.log1p: lax.log1p,
    P.sqrt: lax.sqrt,
    P.sin: lax.sin,
    P.cos: lax.cos,
    P.tanh: lax.tanh,
    P.sigmoid: lax.logistic,
    P.erf: lax.erf,
    P.log2: jnp.log2,
    P.log10: jnp.log10,
    P.asin: lax.asin,
    P.acos: lax.acos,
    P.sinh: lax.sinh,
    P.cosh: lax.cosh,
    P.asinh: lax.asinh,
    P.acosh: lax.acosh,
    P.atanh: lax.atanh,
    P.sign_bit: jnp.signbit,
    P.atan2: jnp.arctan2,
    P.equal: jnp.equal,
    P.less: jnp.less,
    P.less_equal: jnp.less_equal,
    P.bitwise_and: jnp.bitwise_and,
    P.bitwise_or: jnp.bitwise_or,
    P.bitwise_xor: jnp.bitwise_xor,
    P.bitwise_not: lax.bitwise_not,
    P.shift_left: jnp.left_shift,
    P.shift_right: jnp.right_shift,
    P.where: jnp.where,
    P.real: jnp.real,
    P.imag: jnp.imag,
    P.reduce_sum: lambda x, *, axes: jnp.sum(x, axes, x.dtype, keepdims=True),
    P.reduce_prod: lambda x, *, axes: jnp.prod(x, axes, x.dtype, keepdims=True),
    P.cumulative_sum: lambda x, *, axis: lax.cumsum(x, axis),
    P.reshape: lambda x, *, shape: lax.reshape(x, shape),
    P.transpose: lambda x, *, perm: lax.transpose(x, perm),
    P.broadcast: lambda x, *, shape: jnp.broadcast_to(x, shape),
    P.concatenate: lambda *parts, axis: lax.concatenate(parts, axis),
}


def _lowers(definition: OpDef) -> Callable[[Lowering], Lowering]:
    return lambda lowering: LOWERINGS.setdefault(definition, lowering)


def _dtype(x: jax.Array) -> DType:
    return dtypes.BY_NUMPY[x.dtype]


@_lowers(P.floor_divide)
def _floor_divide(x: jax.Array, y: jax.Array) -> jax.Array:
    return jnp.where(y == 0, 0 if _dtype(x).is_integer else x / y, jnp.floor_divide(x, y))


@_lowers(P.power)
def _power(x: jax.Array, y: jax.Array) -> jax.Array:
    if not _dtype(x).is_integer:
        return jnp.power(x, y)
    exponent, result = jnp.where(y < 0, y & 1, y), jnp.ones_like(x)
    square = x
    for bit in range(8 * x.dtype.itemsize):  # JAX's own looks at only six bits
        result, square = jnp.where((exponent >> bit) & 1, result * square, result), square * square
    return jnp.where((y >= 0) | (jnp.abs(x) == 1), result, 0)


@_lowers(P.scramble)
def _scramble(x: jax.Array) -> jax.Array:
    bits = x.astype(np.uint64)
    for shift, factor in SCRAMBLE_ROUNDS:
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return bits.astype(np.int64)


@_lowers(P.cast)
def _cast(x: jax.Array, *, dtype: DType) -> jax.Array:
    if dtype is dtypes.bool_:
        return x != 0
    if _dtype(x).is_complex and not dtype.is_complex:
        x = x.real
    if _dtype(x).is_half or dtype.is_half:
        x = x.astype(np.float32)
    if dtype.is_integer and _dtype(x).is_inexact:
        wide = np.int64 if dtype is dtypes.int64 else np.int32
        lowest = np.iinfo(wide).min
        x = jnp.where(jnp.abs(x) < -float(lowest), x.astype(wide), lowest)
    return x.astype(dtype.numpy)


@_lowers(P.make_complex)
def _make_complex(re: jax.Array, im: jax.Array) -> jax.Array:
    return lax.complex(
        *[part if part.itemsize > 2 else part.astype(np.float32) for part in jnp.broadcast_arrays(re, im)]
    )


@_lowers(P.reduce_max)
def _reduce_max(x: jax.Array, *, axes: tuple[int, ...]) -> jax.Array:
    return jnp.max(x, axes, keepdims=True, initial=None if x.size else dtypes.extreme(_dtype(x), highest=False))


@_lowers(P.reduce_min)
def _reduce_min(x: jax.Array, *, axes: tuple[int, ...]) -> jax.Array:
    return jnp.min(x, axes, keepdims=True, initial=None if x.size else dtypes.extreme(_dtype(x), highest=True))


@_lowers(P.strided_slice)
def _strided_slice(
    x: jax.Array, *, starts: tuple[int, ...], shape: tuple[int, ...], steps: tuple[int, ...]
) -> jax.Array:
    firsts = [min(start, start + (size - 1) * step) for start, size, step in zip(starts, shape, steps)]
    limits = [first + (size - 1) * abs(step) + 1 for first, size, step in zip(firsts, shape, steps)]
    part = lax.slice(x, firsts, limits, [abs(step) for step in steps])
    return lax.rev(part, [axis for axis, step in enumerate(steps) if step < 0])


@_lowers(P.update_slice)
def _update_slice(x: jax.Array, update: jax.Array, *, starts: tuple[int, ...], steps: tuple[int, ...]) -> jax.Array:
    if not update.size:
        return x
    if set(steps) <= {1}:
        return lax.dynamic_update_slice(x, update, starts)
    return x.at[python_slices(starts, update.shape, steps)].set(update)


def padded(
    fill: Any, update: jax.Array, shape: tuple[int, ...], *, starts: tuple[int, ...], steps: tuple[int, ...]
) -> jax.Array:
    """`update_slice` into a tensor full of one number, with positive steps. XLA fuses this, unlike an update."""
    widths = [
        (start, whole - start - (size - 1) * step - 1, step - 1)
        for start, whole, size, step in zip(starts, shape, update.shape, steps)
    ]
    return lax.pad(update, np.array(fill, update.dtype), widths)


@_lowers(P.gather)
def _gather(x: jax.Array, index: jax.Array, *, axis: int) -> jax.Array:
    if not x.shape[axis]:
        return jnp.zeros((*x.shape[:axis], len(index), *x.shape[axis + 1 :]), x.dtype)
    return jnp.take(x, index, axis, mode="clip")


@_lowers(P.scatter)
def _scatter(x: jax.Array, index: jax.Array, updates: jax.Array, *, axis: int, accumulate: bool) -> jax.Array:
    size, before = x.shape[axis], (slice(None),) * axis
    index = jnp.clip(index, 0, size - 1)
    if accumulate:
        place = x.at[(*before, index)]
        return place.max(updates) if x.dtype == np.bool_ else place.add(updates)
    # A GPU leaves open which of several writers wins, so all but the last are dropped.
    order = jnp.arange(len(index))
    is_last = jnp.zeros(size, order.dtype).at[index].max(order)[index] == order
    return x.at[(*before, jnp.where(is_last, index, size))].set(updates, mode="drop")


def _windows_along(x: jax.Array, axis: int, count: int, window: int, stride: int, dilation: int) -> jax.Array:
    """Splits one axis into positions and taps."""
    if stride == window and dilation == 1:
        tiled = lax.slice_in_dim(x, 0, count * window, axis=axis)
        return tiled.reshape(*x.shape[:axis], count, window, *x.shape[axis + 1 :])
    starts = np.arange(window) * dilation
    if window > _MOST_SLICED_TAPS:
        return jnp.take(x, np.arange(count)[:, None] * stride + starts, axis, mode="clip")
    taps = [lax.slice_in_dim(x, start, start + (count - 1) * stride + 1, stride, axis) for start in starts.tolist()]
    return jnp.stack(taps, axis + 1)


def _some_windows(
    x: jax.Array, counts: Iterable[Any], window: tuple[int, ...], strides: tuple[int, ...], dilations: tuple[int, ...]
) -> jax.Array:
    rank = len(window)
    for number, along in enumerate(zip(counts, window, strides, dilations)):
        x = _windows_along(x, 1 + 2 * number, *along)
    return x.transpose(0, *range(1, 2 * rank, 2), *range(2, 2 * rank + 1, 2), 2 * rank + 1)


@_lowers(P.windows)
def _windows(
    x: jax.Array, *, window: tuple[int, ...], strides: tuple[int, ...], dilations: tuple[int, ...]
) -> jax.Array:
    counts = map(window_count, x.shape[1:-1], window, strides, dilations)
    return _some_windows(x, counts, window, strides, dilations)


def _transposed(linear: Callable[[jax.Array], jax.Array], shape: tuple[int, ...], y: jax.Array) -> jax.Array:
    """Applies to `y` the transpose of a linear function that takes a tensor of this shape."""
    x: jax.Array = jax.linear_transpose(linear, jax.ShapeDtypeStruct(shape, y.dtype))(y)[0]
    return x


@_lowers(P.overlap_add)
def _overlap_add(
    x: jax.Array, *, spatial: tuple[int, ...], strides: tuple[int, ...], dilations: tuple[int, ...]
) -> jax.Array:
    counts, window = x.shape[1 : 1 + len(spatial)], x.shape[1 + len(spatial) : -1]
    shape = (len(x), *spatial, x.shape[-1])
    return _transposed(lambda whole: _some_windows(whole, counts, window, strides, dilations), shape, x)


def _precision(flag: str) -> lax.Precision:
    """A GPU rounds the factors of float32 products to TF32's 11 bits only where a flag allows it."""
    return lax.Precision.DEFAULT if settings.flags[flag] else lax.Precision.HIGHEST


def _sum_dtype(x: jax.Array) -> jax.typing.DTypeLike:
    """Tensor cores multiply 16-bit floats and add them up in float32, which is what a product of them means."""
    return np.float32 if _dtype(x).is_half else x.dtype


@_lowers(P.matmul)
def _matmul(x: jax.Array, y: jax.Array) -> jax.Array:
    precision = _precision("FLAGS_cublas_allow_tf32")
    return jnp.matmul(x, y, precision=precision, preferred_element_type=_sum_dtype(x)).astype(x.dtype)


@_lowers(P.contract)
def _contract(x: jax.Array, y: jax.Array, *, x_axes: str, y_axes: str, out_axes: str) -> jax.Array:
    equation, precision = f"{x_axes},{y_axes}->{out_axes}", _precision("FLAGS_cublas_allow_tf32")
    return jnp.einsum(equation, x, y, precision=precision, preferred_element_type=_sum_dtype(x)).astype(x.dtype)


@_lowers(P.convolution)
def _convolution(x: jax.Array, weight: jax.Array, **attrs: Any) -> jax.Array:
    geometry = Geometry(**attrs)
    spatial = "DHW"[-len(geometry.strides) :]
    return lax.conv_general_dilated(
        x,
        weight,
        geometry.strides,
        geometry.padding,
        rhs_dilation=geometry.dilations,
        dimension_numbers=(f"N{spatial}C", f"{spatial}IO", f"N{spatial}C"),
        feature_group_count=geometry.groups,
        precision=_precision("FLAGS_cudnn_allow_tf32"),
    )


@_lowers(P.convolution_transposed)
def _convolution_transposed(y: jax.Array, weight: jax.Array, *, spatial: tuple[int, ...], **attrs: Any) -> jax.Array:
    shape = (len(y), *spatial, weight.shape[-2] * attrs["groups"])
    if (2, 2) not in zip(weight.shape, attrs["strides"]):
        return _transposed(lambda x: _convolution(x, weight, **attrs), shape, y)
    # With such an axis and a padding of 1, XLA's simplifier can abort the process, so padding is a step of its own.
    widths, unpadded = [(0, 0), *attrs["padding"], (0, 0)], attrs | {"padding": ((0, 0),) * len(spatial)}
    return _transposed(lambda x: _convolution(jnp.pad(x, widths), weight, **unpadded), shape, y)


@_lowers(P.convolution_weight)
def _convolution_weight(x: jax.Array, y: jax.Array, *, window: tuple[int, ...], **attrs: Any) -> jax.Array:
    shape = (*window, x.shape[-1] // attrs["groups"], y.shape[-1])
    return _transposed(lambda weight: _convolution(x, weight, **attrs), shape, y)
