"""The mel scale, decibels, and the matrices that turn spectra into features."""

from __future__ import annotations

import math
from typing import TypeVar

import numpy as np

from oarlock.audio.windows import get_window
from oarlock.core import primitives as P
from oarlock.core.conversion import as_tensor, astype, inexact
from oarlock.core.tensor import Tensor
from oarlock.ir import DTypeLike, as_dtype
from oarlock.nn.functional import normalize
from oarlock.tensor.creation import linspace

__all__ = [
    "compute_fbank_matrix",
    "create_dct",
    "fft_frequencies",
    "get_window",
    "hz_to_mel",
    "mel_frequencies",
    "mel_to_hz",
    "power_to_db",
]

_reports_its_effects = True

Pitch = TypeVar("Pitch", Tensor, float)

# Slaney's scale is linear up to a knee, and logarithmic above it.
_KNEE_HZ, _HZ_PER_MEL, _LOG_PER_MEL = 1000.0, 200 / 3, math.log(6.4) / 27
_KNEE_MEL = _KNEE_HZ / _HZ_PER_MEL
# HTK's is logarithmic throughout.
_HTK_CORNER_HZ, _HTK_MELS_PER_LOG = 700.0, 2595 / math.log(10)


def hz_to_mel(freq: Pitch, htk: bool = False) -> Pitch:
    """A number or a tensor of hertz, in mels."""
    if not isinstance(freq, Tensor):
        if htk:
            return _HTK_MELS_PER_LOG * math.log1p(freq / _HTK_CORNER_HZ)
        return min(freq, _KNEE_HZ) / _HZ_PER_MEL + math.log(max(freq / _KNEE_HZ, 1)) / _LOG_PER_MEL
    hertz = inexact(freq)
    if htk:
        return _HTK_MELS_PER_LOG * P.log1p(hertz / _HTK_CORNER_HZ)
    above = _KNEE_MEL + P.log(hertz.clip(min=_KNEE_HZ) / _KNEE_HZ) / _LOG_PER_MEL
    return P.where(hertz > _KNEE_HZ, above, hertz / _HZ_PER_MEL)


def mel_to_hz(mel: Pitch, htk: bool = False) -> Pitch:
    """A number or a tensor of mels, in hertz."""
    if htk:
        hertz: Pitch = _HTK_CORNER_HZ * (math.e ** (mel / _HTK_MELS_PER_LOG) - 1)
        return hertz
    below, above = mel * _HZ_PER_MEL, _KNEE_HZ * math.e ** ((mel - _KNEE_MEL) * _LOG_PER_MEL)
    if isinstance(mel, Tensor):
        return P.where(mel > _KNEE_MEL, above, below)
    return above if mel > _KNEE_MEL else below


def mel_frequencies(
    n_mels: int = 64, f_min: float = 0.0, f_max: float = 11025.0, htk: bool = False, dtype: DTypeLike = "float32"
) -> Tensor:
    """Frequencies in hertz that are evenly spaced in mels."""
    mels = linspace(hz_to_mel(f_min, htk), hz_to_mel(f_max, htk), n_mels, "float64")
    return astype(mel_to_hz(mels, htk), as_dtype(dtype))


def fft_frequencies(sr: int, n_fft: int, dtype: DTypeLike = "float32") -> Tensor:
    """The frequencies of a one-sided spectrum's bins, from 0 to half the sample rate."""
    return linspace(0, sr / 2, n_fft // 2 + 1, dtype)


def compute_fbank_matrix(
    sr: int,
    n_fft: int,
    n_mels: int = 64,
    f_min: float = 0.0,
    f_max: float | None = None,
    htk: bool = False,
    norm: str | float | None = "slaney",
    dtype: DTypeLike = "float32",
) -> Tensor:
    """Triangular filters, `[n_mels, n_fft // 2 + 1]`. Each has unit area (`slaney`), or a unit p-norm for a number."""
    if isinstance(norm, str) and norm != "slaney":
        raise ValueError(f"norm must be 'slaney', a number or None, not {norm!r}")
    corners = mel_frequencies(n_mels + 2, f_min, sr / 2 if f_max is None else f_max, htk, "float64")[:, None]
    low, peak, high = corners[:-2], corners[1:-1], corners[2:]
    bins = fft_frequencies(sr, n_fft, "float64")
    filters = P.minimum((bins - low) / (peak - low), (high - bins) / (high - peak)).clip(min=0)
    if isinstance(norm, str):
        filters = filters * 2 / (high - low)
    elif norm is not None:
        filters = normalize(filters, norm, -1)
    return astype(filters, as_dtype(dtype))


def power_to_db(spect: Tensor, ref_value: float = 1.0, amin: float = 1e-10, top_db: float | None = 80.0) -> Tensor:
    """`10 * log10(spect / ref_value)`, for powers of at least `amin`, and at most `top_db` below the loudest."""
    if amin <= 0 or ref_value <= 0:
        raise ValueError(f"amin and ref_value must be strictly positive, not {amin} and {ref_value}")
    if top_db is not None and top_db < 0:
        raise ValueError(f"top_db must be non-negative, not {top_db}")
    decibels = 10 * (spect.clip(min=amin).log10() - math.log10(max(ref_value, amin)))
    return decibels if top_db is None else decibels.maximum(decibels.max() - top_db)


def create_dct(n_mfcc: int, n_mels: int, norm: str | None = "ortho", dtype: DTypeLike = "float32") -> Tensor:
    """The matrix of the type-2 cosine transform, `[n_mels, n_mfcc]`."""
    if norm not in ("ortho", None):
        raise ValueError(f"norm must be 'ortho' or None, not {norm!r}")
    basis = 2 * np.cos(np.pi / n_mels * np.outer(np.arange(n_mels) + 0.5, np.arange(n_mfcc)))
    if norm == "ortho":
        basis /= np.sqrt(np.where(np.arange(n_mfcc) == 0, 4, 2) * n_mels)
    return as_tensor(basis, dtype)
