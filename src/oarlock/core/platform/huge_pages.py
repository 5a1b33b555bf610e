"""Blocks of memory that share huge pages.

Touching new memory costs a fault for each page, which in a virtual machine takes longer than most kernels. Linux gives
pages of 2 MB to a range that asks for them, but only where it covers a whole one. So blocks are cut from large ranges.
"""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import sys
import weakref
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from oarlock.core.platform.libraries import libc
from oarlock.core.platform.memory import aligned_bytes

_SMALLEST_BLOCK = 1 << 17
"""Each may become a mapping of its own, and a process can have only so many."""
_RANGE_BYTES = 64 << 20
_HUGE_PAGE_BYTES = 2 << 20


class BlockCutter:
    """One thread at a time may use it."""

    def __init__(self) -> None:
        self._rest = 0, 0
        """The start and the end of what is left of the newest range."""

    def new_block(self, nbytes: int) -> NDArray[np.uint8]:
        """Its pages go back to the system when the array is dropped."""
        if sys.platform != "linux" or not _SMALLEST_BLOCK <= nbytes <= _RANGE_BYTES // 4:
            return aligned_bytes(nbytes)
        length = nbytes + -nbytes % mmap.PAGESIZE
        if self._rest[1] - self._rest[0] < length:
            self.release()
            self._rest = _new_range()
        start, end = self._rest
        self._rest = start + length, end
        block = np.frombuffer(memoryview((ctypes.c_char * nbytes).from_address(start)), np.uint8)
        weakref.finalize(block, _unmap, start, start + length).atexit = False
        return block

    def release(self) -> None:
        """Give up the rest of the range, with the part of a page that lies in it."""
        (start, end), self._rest = self._rest, (0, 0)
        if start < end:
            _unmap(start, end)


@contextlib.contextmanager
def huge_pages(total_bytes: int) -> Iterator[Callable[[int], NDArray[np.uint8]]]:
    """Gives what allocates blocks of about so many bytes in all. Too few to fill a huge page get ordinary memory."""
    cutter = BlockCutter()
    try:
        yield cutter.new_block if total_bytes >= _HUGE_PAGE_BYTES else aligned_bytes
    finally:
        cutter.release()


def _new_range() -> tuple[int, int]:
    allocate = libc["mmap"]
    allocate.restype = ctypes.c_ssize_t
    size, access = ctypes.c_size_t(_RANGE_BYTES), mmap.PROT_READ | mmap.PROT_WRITE
    start: int = allocate(None, size, access, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, ctypes.c_long(0))
    if start == -1:
        raise MemoryError(f"cannot allocate {_RANGE_BYTES:,} bytes")
    libc.madvise(ctypes.c_void_p(start), size, mmap.MADV_HUGEPAGE)  # a kernel without them gives small pages
    return start, start + _RANGE_BYTES


def _unmap(start: int, end: int) -> None:
    libc.munmap(ctypes.c_void_p(start), ctypes.c_size_t(end - start))
