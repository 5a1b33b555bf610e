"""The run time's calls of the operating system: memory and threads."""

from __future__ import annotations

import ctypes
import mmap

import numpy as np
from numpy.typing import NDArray

_WORKER_STACK_BYTES = 1 << 20
"""Kernels need a few pages. The rest is for signal handlers and other libraries' thread-local storage."""
_libc = ctypes.CDLL(None)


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
    _libc.free(ctypes.c_void_p(address))


def return_freed_memory() -> None:
    """glibc keeps freed pages that lie below a block in use, until it is asked for them."""
    if hasattr(_libc, "malloc_trim"):
        _libc.malloc_trim(ctypes.c_size_t(0))


def prepare_for_sleep(mutex: int, condition: int) -> None:
    _libc.pthread_mutex_init(ctypes.c_void_p(mutex), None)
    _libc.pthread_cond_init(ctypes.c_void_p(condition), None)


def start_thread(routine: int, argument: int) -> bool:
    """Whether the system allowed another thread."""
    attributes, handle = ctypes.create_string_buffer(256), ctypes.create_string_buffer(16)
    _libc.pthread_attr_init(attributes)
    _libc.pthread_attr_setstacksize(attributes, ctypes.c_size_t(_WORKER_STACK_BYTES))
    error = _libc.pthread_create(handle, attributes, ctypes.c_void_p(routine), ctypes.c_void_p(argument))
    _libc.pthread_attr_destroy(attributes)
    return not error
