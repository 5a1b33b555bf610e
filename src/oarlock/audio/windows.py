"""Windows for spectral analysis, by SciPy's names. Each shape takes a length of at least 2, and is symmetric."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from oarlock.core.conversion import as_tensor
from oarlock.core.tensor import Array, Tensor
from oarlock.ir import DTypeLike

_reports_its_effects = True

Window = str | tuple[str, *tuple[float | None, ...]]


def _offsets(length: int) -> Array:
    """Each sample's distance from the middle."""
    offsets: Array = np.abs(np.arange(length) - (length - 1) / 2)
    return offsets


def _cosine_sum(length: int, weights: Sequence[float]) -> Array:
    window: Array = np.cos(np.outer(np.linspace(-np.pi, np.pi, length), np.arange(len(weights)))) @ np.array(weights)
    return window


def _bohman(length: int) -> Array:
    x = np.abs(np.linspace(-1, 1, length))
    return np.where(x < 1, (1 - x) * np.cos(np.pi * x) + np.sin(np.pi * x) / np.pi, 0)


def _exponential(length: int, center: float | None = None, tau: float = 1.0) -> Array:
    return np.exp(-(_offsets(length) if center is None else np.abs(np.arange(length) - center)) / tau)


def _tukey(length: int, alpha: float = 0.5) -> Array:
    if alpha <= 0:
        return np.ones(length)
    from_edge = 1 - np.abs(np.linspace(-1, 1, length))
    window: Array = (1 - np.cos(np.pi * np.minimum(from_edge / min(alpha, 1), 1))) / 2
    return window


def _taylor(length: int, nbar: int = 4, sll: float = 30, norm: bool = True) -> Array:
    """`nbar` side lobes of nearly equal height, `sll` decibels below the main one (Carrara et al., 1995)."""
    spread, orders = (np.arccosh(10 ** (sll / 20)) / np.pi) ** 2, np.arange(1, nbar)
    zeros = nbar**2 * (spread + (orders - 0.5) ** 2) / (spread + (nbar - 0.5) ** 2)
    squares = orders[:, None] ** 2
    others = np.prod(1 - squares / orders**2 + np.eye(nbar - 1), axis=1)
    weights = -((-1.0) ** orders) * np.prod(1 - squares / zeros, axis=1) / others
    shape = 1 + np.cos(2 * np.pi / length * np.outer(_offsets(length), orders)) @ weights
    window: Array = shape / (1 + weights.sum()) if norm else shape
    return window


_SHAPES: dict[str, Callable[..., Array]] = {
    "bartlett": np.bartlett,
    "blackman": np.blackman,
    "bohman": _bohman,
    "cosine": lambda length: np.cos(np.pi * _offsets(length) / length),
    "exponential": _exponential,
    "gaussian": lambda length, std: np.exp(-((_offsets(length) / std) ** 2) / 2),
    "general_cosine": _cosine_sum,
    "general_gaussian": lambda length, p, sig: np.exp(-((_offsets(length) / sig) ** (2 * p)) / 2),
    "general_hamming": lambda length, alpha: _cosine_sum(length, [alpha, 1 - alpha]),
    "hamming": np.hamming,
    "hann": np.hanning,
    "kaiser": np.kaiser,
    "nuttall": functools.partial(_cosine_sum, weights=[0.3635819, 0.4891775, 0.1365995, 0.0106411]),
    "taylor": _taylor,
    "triang": lambda length: 1 - _offsets(length) / ((length + 1) // 2),
    "tukey": _tukey,
}


def get_window(window: Window, win_length: int, fftbins: bool = True, dtype: DTypeLike = "float64") -> Tensor:
    """A window by its name, or by a tuple of its name and parameters. It is periodic if `fftbins`, else symmetric."""
    name, *parameters = window if isinstance(window, tuple) else (window,)
    if name not in _SHAPES:
        raise ValueError(f"the window must be one of {', '.join(_SHAPES)}, not {name!r}")
    if not parameters and name.startswith(("exponential", "gaussian", "general", "kaiser")):
        raise ValueError(f"the {name} window needs parameters: give a tuple of its name and them")
    if win_length < 0:
        raise ValueError(f"a window's length must not be negative, but is {win_length}")
    if win_length <= 1:
        return as_tensor(np.ones(win_length), dtype)
    return as_tensor(_SHAPES[name](win_length + 1 if fftbins else win_length, *parameters)[:win_length], dtype)
