"""Memory for the arrays that programs return.

The C allocator hands large blocks back to the system, and every page of the next one then faults. So large
arrays come from a pool, to which their memory returns when NumPy drops them.
"""

from __future__ import annotations

import math
from collections import OrderedDict
from typing import Any

import numpy as np

from oarlock.compiler.backends.cpu.runtime import aligned_bytes
from oarlock.core.locks import Lock

POOLED_FROM = 1 << 15
_FEWEST_KEPT_BYTES = 32 << 20


class _Pool:
    def __init__(self) -> None:
        self.free: OrderedDict[int, list[Any]] = OrderedDict()
        """By size, least recently used first."""
        self.free_bytes = self.lent_bytes = self.peak_bytes = 0
        self.lock = Lock()

    def take(self, nbytes: int) -> Any:
        with self.lock:
            self.lent_bytes += nbytes
            if blocks := self.free.get(nbytes):
                self.free.move_to_end(nbytes)
                self.free_bytes -= nbytes
                return blocks.pop()
            # Holding no more than was ever needed at once bounds what sizes that do not come back can waste.
            while self.free and self.free_bytes + self.lent_bytes > max(self.peak_bytes * 5 // 4, _FEWEST_KEPT_BYTES):
                size, blocks = self.free.popitem(last=False)
                self.free_bytes -= size * len(blocks)
            try:
                memory = aligned_bytes(nbytes)
            except (MemoryError, ValueError):
                self.lent_bytes -= nbytes
                raise MemoryError(f"cannot allocate a tensor of {nbytes:,} bytes") from None
            self.peak_bytes = max(self.peak_bytes, self.lent_bytes)
            return memory, memory.ctypes.data

    def give_back(self, nbytes: int, block: Any) -> None:
        with self.lock:
            self.free.setdefault(nbytes, []).append(block)
            self.free_bytes += nbytes
            self.lent_bytes -= nbytes


_pool = _Pool()


class _Loan:
    """The base of a pooled array."""

    __slots__ = ("__array_interface__", "block", "nbytes", "pool")

    def __del__(self) -> None:
        if hasattr(self, "block"):
            self.pool.give_back(self.nbytes, self.block)  # type: ignore[attr-defined]


def new_array(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    nbytes = math.prod(shape) * dtype.itemsize
    if nbytes < POOLED_FROM or dtype.kind == "V":
        return np.empty(shape, dtype)
    loan: Any = _Loan()
    loan.pool, loan.nbytes = _pool, nbytes
    loan.block = _pool.take(nbytes)
    loan.__array_interface__ = {"shape": shape, "typestr": dtype.str, "data": (loan.block[1], False), "version": 3}
    return np.asarray(loan)
