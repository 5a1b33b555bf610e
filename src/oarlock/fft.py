"""Discrete Fourier transforms.

`n` or `s` crops or pads the input, and for a real result gives its length. `norm` says which direction divides by
the length: "backward", "forward", or "ortho" for its square root in both.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from oarlock.core import primitives as P
from oarlock.core.composite import composite
from oarlock.core.conversion import as_tensor, astype, inexact, wider_dtype
from oarlock.core.primitives.fourier import is_large
from oarlock.core.settings import settings
from oarlock.core.shapes import as_size, expect_at_least, size_min
from oarlock.core.tensor import Tensor
from oarlock.ir import DTypeLike, dtypes
from oarlock.support.missing import module_getattr
from oarlock.tensor.arguments import distinct_axes
from oarlock.tensor.elementary import select, widened
from oarlock.tensor.keywords import with_extra_keywords

__all__ = [
    "fft",
    "fft2",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "hfft2",
    "hfftn",
    "ifft",
    "ifft2",
    "ifftn",
    "ifftshift",
    "ihfft",
    "ihfft2",
    "ihfftn",
    "irfft",
    "irfft2",
    "irfftn",
    "rfft",
    "rfft2",
    "rfftfreq",
    "rfftn",
]

_reports_its_effects = True


def _resized(x: Tensor, axis: int, size: Any) -> Tensor:
    x = P.narrow(x, axis, 0, size_min(size, x.shape[axis]))
    return P.pad(x, [(0, size - x.shape[axis] if each == axis else 0) for each in range(x.ndim)])


def _transform(x: Tensor, s: Any, axes: Any, norm: str, inverse: bool, real_side: str | None) -> Tensor:
    if norm not in ("backward", "forward", "ortho"):
        raise ValueError(f"norm must be 'backward', 'forward' or 'ortho', not {norm!r}")
    x = widened(inexact(x))
    if real_side == "input" and x.dtype.is_complex:
        raise TypeError("this transform takes a real tensor, not a complex one")
    axes = distinct_axes(range(-(x.ndim if s is None else len(s)), 0) if axes is None else axes, x.ndim)
    if not x.ndim or not axes or (s is not None and len(s) != len(axes)):
        raise ValueError(f"cannot transform axes {axes} of a {x.ir_type}" + ("" if s is None else f" to sizes {s}"))
    sizes = [x.shape[axis] for axis in axes] if s is None else list(map(as_size, s))
    if real_side == "output" and s is None:
        sizes[-1] = 2 * (sizes[-1] - 1)
    for axis, size in zip(axes, sizes):
        expect_at_least(size, 1, "the length of a transform must be positive")
        x = _resized(x, axis, size // 2 + 1 if real_side == "output" and axis == axes[-1] else size)
    length = sizes[-1] if real_side == "output" else None
    return _fourier_transform(x, axes=tuple(axes), length=length, norm=norm, inverse=inverse, real_side=real_side)


@composite(fuses=lambda x, **attrs: is_large(x.ir_type))
def _fourier_transform(
    x: Tensor, *, axes: tuple[int, ...], length: int | None, norm: str, inverse: bool, real_side: str | None
) -> Tensor:
    """`length` is that of a real result. Other sizes are no attributes, so that one graph can serve them all."""
    *others, last = axes
    sizes = [*[x.shape[axis] for axis in others], x.shape[last] if length is None else length]
    if real_side == "input":
        x = P.half_spectrum(x, axis=last)
        x = P.conjugate(x) if inverse else x
    x = astype(x, wider_dtype(x.dtype, dtypes.complex64))
    if remaining := others if real_side else axes:
        x = P.fourier(x, axes=tuple(remaining), inverse=inverse)
    if real_side == "output":
        x = P.real_signal(x if inverse else P.conjugate(x), axis=last, size=length)
    count = P.scalar(math.prod(sizes), dtypes.real_part_of(x.dtype))
    if norm == "ortho":
        return x / P.sqrt(count)
    return x / count if norm == ("backward" if inverse else "forward") else x


def _family(stem: str, what: str, inverse: bool, real_side: str | None = None) -> list[Callable[..., Tensor]]:
    """The forms of a transform for one axis, two, and any number."""

    def one(x: Tensor, n: int | None = None, axis: int = -1, norm: str = "backward", name: str | None = None) -> Tensor:
        return _transform(x, None if n is None else [n], [axis], norm, inverse, real_side)

    def two(
        x: Tensor, s: Any = None, axes: Sequence[int] = (-2, -1), norm: str = "backward", name: str | None = None
    ) -> Tensor:
        if axes is not None and len(axes) != 2:
            raise ValueError(f"{stem}2 takes two axes, not {list(axes)}")
        return _transform(x, s, (-2, -1) if axes is None else axes, norm, inverse, real_side)

    def many(
        x: Tensor, s: Any = None, axes: Sequence[int] | None = None, norm: str = "backward", name: str | None = None
    ) -> Tensor:
        return _transform(x, s, axes, norm, inverse, real_side)

    forms: Any = {"": (one, "one axis"), "2": (two, "two axes"), "n": (many, "several axes, by default all")}
    for suffix, (function, where) in forms.items():
        function.__name__ = function.__qualname__ = stem + suffix
        function.__doc__ = f"{what}, along {where}."
    return [with_extra_keywords(function) for function, _ in forms.values()]


fft, fft2, fftn = _family("fft", "The spectrum", inverse=False)
ifft, ifft2, ifftn = _family("ifft", "The signal that has a spectrum", inverse=True)
rfft, rfft2, rfftn = _family("rfft", "The first half of a real signal's spectrum", inverse=False, real_side="input")
irfft, irfft2, irfftn = _family("irfft", "The real signal that has a half spectrum", inverse=True, real_side="output")
hfft, hfft2, hfftn = _family("hfft", "The real spectrum of half a Hermitian signal", inverse=False, real_side="output")
ihfft, ihfft2, ihfftn = _family("ihfft", "Half the signal that has a real spectrum", inverse=True, real_side="input")


def _frequencies(cycles: Tensor, n: int, d: float, dtype: DTypeLike | None) -> Tensor:
    if n * d == 0:
        raise ValueError("the length and the sample spacing must not be zero")
    return as_tensor(astype(cycles, dtypes.float64) / (n * d), dtype or settings.default_dtype)


@with_extra_keywords
def fftfreq(n: int, d: float = 1.0, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    """The frequencies of `fft`'s results, for `n` samples that lie `d` apart."""
    steps = P.iota(size=n)
    return _frequencies(select(2 * steps < n, steps, steps - n), n, d, dtype)


@with_extra_keywords
def rfftfreq(n: int, d: float = 1.0, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    """The frequencies of `rfft`'s results, for `n` samples that lie `d` apart."""
    return _frequencies(P.iota(size=n // 2 + 1), n, d, dtype)


def _halves_exchanged(x: Tensor, axes: Any, odd_one_first: bool) -> Tensor:
    for axis in range(x.ndim) if axes is None else distinct_axes(axes, x.ndim):
        size = x.shape[axis]
        cut = (size + int(odd_one_first)) // 2
        x = P.concatenate(P.narrow(x, axis, cut, size - cut), P.narrow(x, axis, 0, cut), axis=axis)
    return x.new_cell()


@with_extra_keywords
def fftshift(x: Tensor, axes: Any = None, name: str | None = None) -> Tensor:
    """Move the zero frequency to the middle."""
    return _halves_exchanged(x, axes, odd_one_first=True)


@with_extra_keywords
def ifftshift(x: Tensor, axes: Any = None, name: str | None = None) -> Tensor:
    """Undo `fftshift`."""
    return _halves_exchanged(x, axes, odd_one_first=False)


__getattr__ = module_getattr(__name__)
