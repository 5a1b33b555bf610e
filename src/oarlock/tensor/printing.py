"""Tensors as text."""

from __future__ import annotations

from typing import Any

import numpy as np

from oarlock.core.notices import effect
from oarlock.core.tensor import Array, Tensor, has_only_a_type

__all__ = ["set_printoptions"]

_options: dict[str, Any] = {"precision": 8, "threshold": 1000, "edgeitems": 3, "sci_mode": False, "linewidth": 80}
_INDENT = " " * len("Tensor(")


def set_printoptions(
    precision: int | None = None,
    threshold: int | None = None,
    edgeitems: int | None = None,
    sci_mode: bool | None = None,
    linewidth: int | None = None,
) -> None:
    """Choose how tensors print. Beyond `threshold` elements, only `edgeitems` show at each end of an axis."""
    given = zip(_options, (precision, threshold, edgeitems, sci_mode, linewidth))
    changes = {key: value for key, value in given if value is not None}
    for key, value in changes.items():
        if not isinstance(value, type(_options[key])):
            raise TypeError(f"{key} must be {type(_options[key]).__name__}, not {type(value).__name__}")
    effect("changes how tensors print")
    _options.update(changes)


def _number(item: np.generic) -> str:
    spec = f".{_options['precision']}{'e' if _options['sci_mode'] else 'f'}"
    if isinstance(item, complex):
        return f"({item.real:{spec}}{item.imag:+{spec}}j)"
    if isinstance(item, float):
        return f"{item:.0f}." if item.is_integer() and not _options["sci_mode"] else format(item, spec)
    return str(item)


def _elements(array: Array) -> str:
    layout: dict[str, Any] = {key: _options[key] for key in ("threshold", "edgeitems")}
    layout |= {"max_line_width": _options["linewidth"], "separator": ", ", "prefix": _INDENT}
    shown: list[str] = []

    def remember(item: Any) -> str:
        shown.append(_number(item.item()))
        return shown[-1]

    np.array2string(array, formatter={"all": remember}, **layout)
    width, has_signs = max(map(len, shown), default=0), any(text.startswith("-") for text in shown)

    def padded(item: Any) -> str:
        text = _number(item.item())
        return (f" {text}" if has_signs and len(text) < width and not text.startswith("-") else text).ljust(width)

    return np.array2string(array, formatter={"all": padded}, **layout)


def describe(tensor: Tensor) -> str:
    """A tensor's type and elements. A value of a static program or a saved model has only its type."""
    if not tensor._is_initialized():
        return "Tensor(not initialized)"
    if has_only_a_type(tensor):
        return f"Tensor({tensor.raw_value.type}, in a graph)"
    array = tensor.host_array("prints a tensor")
    facts = f"shape={list(array.shape)}, dtype={tensor.dtype.label}, place={tensor.place}"
    text = _elements(array.astype(np.float32) if tensor.dtype.is_half else array)
    return f"Tensor({facts}, stop_gradient={tensor.stop_gradient},\n{_INDENT}{text})"
