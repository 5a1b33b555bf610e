"""Memory that Python shares with generated code."""

from __future__ import annotations

import ctypes
import mmap

import numpy as np
from numpy.typing import NDArray

from oarlock.core.platform.libraries import libc

ALLOCATOR = {name: ctypes.cast(libc[name], ctypes.c_void_p).value for name in ("malloc", "free")}
"""The addresses that generated code is linked to. A process may hold several C libraries, each with its own heap."""
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
_MOST_KEPT_BYTES, _BLOCK_SLACK = 1000 << 20, 1 << 20
"""Twice their sum must fit a C int."""
_largest_kept_block = 31 << 20


def aligned_bytes(nbytes: int, alignment: int = 64) -> NDArray[np.uint8]:
    try:
        raw = np.empty(nbytes + alignment, np.uint8)
    except (MemoryError, ValueError):
        raise MemoryError(f"cannot allocate {nbytes:,} bytes") from None
    start = -raw.ctypes.data % alignment
    return raw[start : start + nbytes]


def fresh_pages(nbytes: int) -> NDArray[np.uint8]:
    """Zeros, of which only the pages that get touched take memory."""
    try:
        return np.frombuffer(mmap.mmap(-1, nbytes, access=mmap.ACCESS_COPY), np.uint8)
    except OSError:
        raise MemoryError(f"cannot allocate {nbytes:,} bytes") from None


def free(address: int) -> None:
    """Free what generated code got from `malloc`."""
    libc.free(ctypes.c_void_p(address))


def return_freed_memory() -> None:
    """glibc keeps freed pages that lie below a block in use, until it is asked for them."""
    if hasattr(libc, "malloc_trim"):
        libc.malloc_trim(ctypes.c_size_t(0))


def keep_freed_blocks(nbytes: int) -> None:
    """From now on, have glibc reuse blocks of this size. By itself it unmaps those over 32 MB, and each page faults."""
    global _largest_kept_block
    if _largest_kept_block < nbytes < _MOST_KEPT_BYTES and hasattr(libc, "mallopt"):
        _largest_kept_block = nbytes
        if libc.mallopt(_MMAP_THRESHOLD, nbytes + _BLOCK_SLACK):  # an older one refuses
            libc.mallopt(_TRIM_THRESHOLD, 2 * (nbytes + _BLOCK_SLACK))  # as its own rule has it
