"""Short-time Fourier transforms, and the framing that they are made of."""

from __future__ import annotations

from oarlock import fft
from oarlock.core import primitives as P
from oarlock.core.shapes import expect_at_least, expect_equal, size_min
from oarlock.core.tensor import Tensor
from oarlock.ir import DType, dtypes, sizes
from oarlock.support.missing import module_getattr
from oarlock.tensor.arguments import expect_same_shape
from oarlock.tensor.attribute import real
from oarlock.tensor.elementary import checked
from oarlock.tensor.lines import length, with_axis

__all__ = ["frame", "istft", "overlap_add", "stft"]

_reports_its_effects = True


def _check_framing(axis: int, *lengths: int) -> None:
    if axis not in (0, -1):
        raise ValueError(f"axis must be 0 or -1, not {axis}")
    if any(type(each) is int and each < 1 for each in lengths):
        raise ValueError("frame and hop lengths must be positive")


def _reversed_axes(x: Tensor) -> Tensor:
    return P.transpose(x, perm=tuple(reversed(range(x.ndim))))


def frame(x: Tensor, frame_length: int, hop_length: int, axis: int = -1, name: str | None = None) -> Tensor:
    """Windows `hop_length` apart: `[..., frame_length, frames]` for axis -1, `[frames, frame_length, ...]` for 0."""
    _check_framing(axis, frame_length, hop_length)
    if not x.ndim:
        raise ValueError("frame: a 0-d tensor has no axis to cut into frames")
    if axis == 0:
        return _reversed_axes(frame(_reversed_axes(x), frame_length, hop_length))
    *batch, size = x.ir_type.shape
    lines = P.reshape(x, shape=(sizes.product(batch), size, 1))
    windows = P.windows(lines, window=(frame_length,), strides=(hop_length,), dilations=(1,))
    return P.swap_last(P.reshape(windows, shape=(*batch, length(windows, 1), frame_length)))


def overlap_add(x: Tensor, hop_length: int, axis: int = -1, name: str | None = None) -> Tensor:
    """Add up windows, laid out as `frame` gives them, where they overlap."""
    _check_framing(axis, hop_length)
    if x.ndim < 2:
        raise ValueError(f"overlap_add: expected at least 2 dimensions, not {x.ndim}")
    if axis == 0:
        return _reversed_axes(overlap_add(_reversed_axes(x), hop_length))
    *batch, width, count = x.ir_type.shape
    size = (count - 1) * hop_length + width
    windows = P.reshape(P.swap_last(x), shape=(sizes.product(batch), count, width, 1))
    return P.reshape(
        P.overlap_add(windows, spatial=(size,), strides=(hop_length,), dilations=(1,)), shape=(*batch, size)
    )


def _window(window: Tensor | None, win_length: int | None, n_fft: int, dtype: DType) -> Tensor:
    """The window, centered in a column of `n_fft`."""
    width = n_fft if win_length is None else win_length
    if not 0 < width <= n_fft:
        raise ValueError(f"win_length must be from 1 to n_fft ({n_fft}), not {width}")
    window = P.filled((width,), 1, dtypes.real_part_of(dtype)) if window is None else window
    expect_same_shape(window.shape, [width], f"the window must be a vector of length {width}, not a {window.ir_type}")
    return with_axis(P.pad(window, [((n_fft - width) // 2, (n_fft - width + 1) // 2)]), -1)


def _padded(x: Tensor, width: int, mode: str) -> Tensor:
    last, size = x.ndim - 1, x.shape[-1]
    if mode == "constant":
        return P.pad(x, [(0, 0)] * last + [(width, width)])
    if mode != "reflect":
        raise ValueError(f"pad_mode must be 'reflect' or 'constant', not {mode!r}")
    expect_at_least(size, width + 1, f"the signal is too short to reflect {width} samples")
    return P.concatenate(P.narrow(x, last, width, width, -1), x, P.narrow(x, last, size - 2, width, -1), axis=last)


def stft(
    x: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    name: str | None = None,
) -> Tensor:
    """The spectra of overlapping windows of a signal or a batch of them: `[..., frequencies, frames]`."""
    if x.ndim not in (1, 2):
        raise ValueError(f"stft: expected a signal or a batch of them, not a {x.ir_type}")
    hop = n_fft // 4 if hop_length is None else hop_length
    frames = frame(_padded(x, n_fft // 2, pad_mode) if center else x, n_fft, hop)
    frames = frames * _window(window, win_length, n_fft, x.dtype)
    if onesided and frames.dtype.is_complex:
        raise ValueError("stft: the spectrum of a complex signal or window cannot be one-sided")
    transform = fft.fft if onesided is False or frames.dtype.is_complex else fft.rfft
    return transform(frames, None, -2, "ortho" if normalized else "backward")


def istft(
    x: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool = True,
    length: int | None = None,
    return_complex: bool = False,
    name: str | None = None,
) -> Tensor:
    """The signal whose `stft` is nearest to `x`, cut to `length`."""
    if x.ndim not in (2, 3) or not x.dtype.is_complex:
        raise ValueError(f"istft: expected complex [batch, frequencies, frames] or one of them, not a {x.ir_type}")
    if onesided and return_complex:
        raise ValueError("istft: a one-sided spectrum has a real signal")
    wanted = n_fft // 2 + 1 if onesided else n_fft
    expect_equal(x.shape[-2], wanted, f"istft: expected {wanted} frequencies, not a {x.ir_type}")
    hop = n_fft // 4 if hop_length is None else hop_length
    weights = _window(window, win_length, n_fft, x.dtype)
    frames = (fft.irfft if onesided else fft.ifft)(x, n_fft, -2, "ortho" if normalized else "backward")
    signal = overlap_add((frames if return_complex else real(frames)) * weights, hop)
    envelope = overlap_add(P.broadcast_to(weights * weights, (n_fft, x.shape[-1])), hop)
    start = n_fft // 2 if center else 0
    size = signal.shape[-1] - 2 * start if length is None else size_min(length, signal.shape[-1] - start)
    signal, envelope = (P.narrow(each, each.ndim - 1, start, size) for each in (signal, envelope))
    return signal / checked(envelope, abs(envelope) >= 1e-11, "istft: the windows leave gaps")


__getattr__ = module_getattr(__name__)
