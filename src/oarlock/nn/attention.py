"""Choosing a kernel for `scaled_dot_product_attention`."""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Iterator, Sequence

from oarlock.support.missing import module_getattr

__all__ = ["SDPBackend", "sdpa_kernel"]


class SDPBackend(enum.IntEnum):
    """Paddle's kernels for attention."""

    ERROR = -1
    MATH = 0
    FLASH_ATTENTION = 1
    EFFICIENT_ATTENTION = 2


@contextlib.contextmanager
def sdpa_kernel(backends: SDPBackend | Sequence[SDPBackend], set_priority: bool = False) -> Iterator[None]:
    """Allow only these kernels. All give the same result, and here one computation stands for them all."""
    chosen = backends if isinstance(backends, Sequence) else [backends]
    if not all(isinstance(backend, SDPBackend) for backend in chosen):
        raise TypeError(f"sdpa_kernel takes an SDPBackend or a list of them, not {backends!r}")
    if not set(chosen) - {SDPBackend.ERROR}:
        raise ValueError("sdpa_kernel needs at least one kernel")
    yield


__getattr__ = module_getattr(__name__)
