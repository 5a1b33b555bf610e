"""What a recording is told about the values of a model's weights. It knows nothing else but their types."""

from __future__ import annotations

import numpy as np

from oarlock.core.devices import on_host
from oarlock.core.tensor import Array

_LARGEST_LITERAL = 64


def is_literal_weight(array: Array) -> bool:
    """A few integers may be a shape or axes, which a recording has to know."""
    return array.dtype.kind in "biu" and array.size <= _LARGEST_LITERAL


def is_like_zero_points(array: Array) -> bool:
    """Those of a quantized model are nearly always zero, and its products then need only the levels."""
    return array.ndim <= 1 and not on_host(array).any()


def holds_levels(array: Array) -> bool:
    """Whether a matrix or a kernel would fit in int8. Paddle stores a quantized one as float32."""
    if array.ndim < 2 or array.dtype != np.float32:
        return False
    values = on_host(array)
    with np.errstate(invalid="ignore"):
        return np.array_equal(values.astype(np.int8), values)
