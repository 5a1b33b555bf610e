"""Discrete Fourier transforms. None divides by the length."""

from __future__ import annotations

import numpy as np

from oarlock.core import primitives as P
from oarlock.core.primitive import primitive
from oarlock.core.primitives.rules import replaced
from oarlock.core.tensor import Array, Tensor
from oarlock.ir import Dim, Kind, Operation, TensorType, dtypes, sizes

_NATIVE_FROM = 1 << 16


def is_large(x: TensorType, **attrs: object) -> bool:
    return sizes.estimate(x.numel) >= _NATIVE_FROM


def _fourier_vjp(grad: Tensor, axes: tuple[int, ...], inverse: bool) -> Tensor:
    return fourier(grad, axes=axes, inverse=not inverse)


@primitive(Kind.HOST, lambda x, **attrs: x, {"x": _fourier_vjp}, prefers_native=is_large)
def fourier(x: Array, *, axes: tuple[int, ...], inverse: bool) -> Array:
    """Complex to complex."""
    spectrum = np.fft.ifftn(x, axes=axes, norm="forward") if inverse else np.fft.fftn(x, axes=axes)
    return spectrum.astype(x.dtype, copy=False)


def small_factors(length: Dim) -> tuple[int, ...] | None:
    """The radices of an FFT of this length. None if the length is unknown, or has a large prime factor."""
    if not isinstance(length, int):
        return None
    found = []
    for radix in (4, 2, 3, 5, 7, 11, 13):
        while length > 1 and length % radix == 0:
            found.append(radix)
            length //= radix
    return tuple(found) if length == 1 else None


def roots_of_unity(steps: Array, whole_turn: int) -> Array:
    """`exp(2j * pi * steps / whole_turn)`, from angles small enough to be right to the last digit."""
    quarters, rest = np.divmod(4 * steps + whole_turn // 2, whole_turn)
    turn: Array = np.exp(0.5j * np.pi * (rest - whole_turn // 2) / whole_turn)
    return np.array([1, 1j, -1, -1j])[quarters % 4] * turn  # type: ignore[no-any-return]


def multiplicities(size: int) -> Array:
    """How many frequencies of the whole spectrum each one of its first half stands for."""
    frequency = np.arange(size // 2 + 1)
    return np.where((frequency > 0) & (2 * frequency < size), 2, 1)


def _multiplicity(half: Tensor, axis: int, size: Dim) -> Tensor:
    if isinstance(size, int):  # as a constant, the compiler sees that it leaves zeros as they are
        shape = [-1 if each == axis else 1 for each in range(half.ndim)]
        return P.from_array(multiplicities(size).astype(half.dtype.numpy).reshape(shape))
    frequency = P.positions(half.ir_type.shape, axis)
    return P.cast((frequency > 0) & (2 * frequency < P.size_value(size=size)), dtype=half.dtype) + 1


def _half_type(x: TensorType, *, axis: int) -> TensorType:
    dtype = dtypes.complex128 if x.dtype is dtypes.float64 else dtypes.complex64
    return TensorType(dtype, replaced(x.shape, axis, x.shape[axis] // 2 + 1))


def _half_vjp(grad: Tensor, x_type: TensorType, axis: int) -> Tensor:
    size = x_type.shape[axis]
    return real_signal(grad / _multiplicity(grad, axis, size), axis=axis, size=size)


@primitive(Kind.HOST, _half_type, {"x": _half_vjp}, prefers_native=is_large)
def half_spectrum(x: Array, *, axis: int) -> Array:
    return np.fft.rfft(x, axis=axis).astype(np.result_type(x.dtype, np.complex64), copy=False)


def _signal_vjp(grad: Tensor, axis: int, size: Dim) -> Tensor:
    half = half_spectrum(grad, axis=axis)
    return half * _multiplicity(half, axis, size)


@primitive(
    Kind.HOST,
    lambda x, *, axis, size: TensorType(dtypes.real_part_of(x.dtype), replaced(x.shape, axis, size)),
    {"x": _signal_vjp},
    prefers_native=is_large,
)
def real_signal(x: Array, *, axis: int, size: int) -> Array:
    return np.fft.irfft(x, size, axis, norm="forward").astype(x.real.dtype, copy=False)


TRANSFORMS = (fourier, half_spectrum, real_signal)


def axes_of(transform: Operation) -> tuple[int, ...]:
    return tuple(transform.attrs["axes"]) if transform.definition is fourier else (transform.attrs["axis"],)
