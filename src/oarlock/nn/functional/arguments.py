"""The argument forms that convolution, pooling, padding and normalization share."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from oarlock.core import primitives as P
from oarlock.core.argument_types import Ints, PaddingLike, is_several
from oarlock.core.builder import unwrap_size
from oarlock.core.shapes import as_size, expect_at_least, expect_equal, size_max
from oarlock.core.tensor import Tensor
from oarlock.ir import Dim

Padding = tuple[tuple[int, int], ...]
FORMATS = {1: ("NCL", "NLC"), 2: ("NCHW", "NHWC"), 3: ("NCDHW", "NDHWC")}
"""By the number of spatial axes: channels first, then channels last."""

_CHANNELS_LAST = {name: bool(last) for pair in FORMATS.values() for last, name in enumerate(pair)} | {"NC": False}


def is_channels_last(data_format: str, rank: int | None = None) -> bool:
    """Whether the channels come last. With `rank`, the format must be one for that many spatial axes."""
    allowed = _CHANNELS_LAST if rank is None else FORMATS[rank]
    if data_format not in allowed:
        raise ValueError(f"data_format must be one of {', '.join(allowed)}, not {data_format!r}")
    return _CHANNELS_LAST[data_format]


def expect_rank(x: Tensor, ndim: int, what: str) -> None:
    if not isinstance(x, Tensor):
        raise TypeError(f"{what} must be a Tensor, not {type(x).__name__}")
    if x.ndim != ndim:
        raise ValueError(f"{what} must have {ndim} dimensions, but its shape is {x.shape}")


def expect_shape(tensor: Tensor, shape: Sequence[Dim], what: str) -> None:
    problem = f"{what} must have shape {list(unwrap_size(tuple(shape)))}, not {list(tensor.ir_type.shape)}"
    for given, wanted in [(tensor.ndim, len(shape)), *zip(tensor.shape, shape)]:
        expect_equal(given, wanted, problem)


def expect_float(x: Tensor, operation: str) -> Tensor:
    if not isinstance(x, Tensor) or not x.dtype.is_floating_point:
        found = x.dtype.label if isinstance(x, Tensor) else type(x).__name__
        raise TypeError(f"{operation} needs a floating-point tensor, not {found}")
    return x


def per_axis(value: Ints, rank: int, what: str, least: int = 1) -> tuple[int, ...]:
    """One integer for each spatial axis, from one for all or from a list."""
    values = tuple(map(operator.index, value)) if is_several(value) else (operator.index(value),) * rank
    if len(values) != rank or min(values) < least:
        raise ValueError(f"{what} must be an integer or {rank} of them, each at least {least}, not {value}")
    return values


def spatial_sizes(x: Tensor, channels_last: bool) -> list[int]:
    return x.shape[1:-1] if channels_last else x.shape[2:]


def to_channels_last(x: Tensor, already: bool) -> Tensor:
    return x if already else P.move_axis(x, 1, -1)


def from_channels_last(x: Tensor, stay: bool) -> Tensor:
    return x if stay else P.move_axis(x, -1, 1)


def explicit_padding(padding: Any, rank: int, channels_last: bool) -> Padding:
    """(before, after) for each spatial axis, from one width, one or two per axis, or a pair for every axis."""
    if not is_several(padding):
        pairs = [(padding, padding)] * rank
    elif any(map(is_several, padding)):
        pairs = [tuple(pair) for pair in padding]
        if len(pairs) == rank + 2:
            channels, batch = pairs.pop(-1 if channels_last else 1), pairs.pop(0)
            if channels != (0, 0) or batch != (0, 0):
                raise ValueError(f"the batch and the channels cannot be padded, but padding is {padding}")
    else:
        widths = list(padding)
        pairs = list(zip(widths[::2], widths[1::2]) if len(widths) == 2 * rank else zip(widths, widths))
    if len(pairs) != rank or any(len(pair) != 2 for pair in pairs):
        raise ValueError(f"padding {padding} does not describe {rank} spatial axes")
    result = tuple((as_size(before), as_size(after)) for before, after in pairs)
    for pair in result:
        for width in pair:
            if type(width) is not int or width < 0:
                expect_at_least(width, 0, f"padding must not be negative, but is {padding}")
    return result


def window_padding(
    padding: PaddingLike, x: Tensor, window: Sequence[int], strides: Sequence[int], last: bool
) -> Padding:
    """Like `explicit_padding`, but also for "SAME" and "VALID"."""
    if not isinstance(padding, str):
        return explicit_padding(padding, len(window), last)
    if padding.upper() == "VALID":
        return ((0, 0),) * len(window)
    if padding.upper() != "SAME":
        raise ValueError(f"padding must be 'SAME', 'VALID' or widths, not {padding!r}")
    sizes = spatial_sizes(x, last)
    totals = [size_max((n - 1) // step * step + k - n, 0) for n, k, step in zip(sizes, window, strides)]
    return tuple((total // 2, total - total // 2) for total in totals)


def shown(sizes: Ints) -> object:
    """A size or a shape for a message that may never be raised. Printing a symbolic size itself would fix it."""
    return list(unwrap_size(tuple(sizes))) if isinstance(sizes, list | tuple) else unwrap_size(sizes)
