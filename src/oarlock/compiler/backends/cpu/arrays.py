"""Memory for the arrays that programs return.

The C allocator hands large blocks back to the system, and every page of the next one then faults. So large
arrays come from a pool, to which their memory returns when NumPy drops them.
"""

from __future__ import annotations

import math
from collections import OrderedDict
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from oarlock.compiler.backends.cpu.shrinking import shrinker
from oarlock.core.locks import Lock
from oarlock.core.platform.huge_pages import BlockCutter

POOLED_FROM = 1 << 15
_FEWEST_KEPT_BYTES = 64 << 20
_CLASSES_PER_DOUBLING = 8


class _Block(NamedTuple):
    memory: NDArray[np.uint8]
    address: int
    size: int


def _size_class(nbytes: int) -> int:
    step = (1 << nbytes.bit_length() - 1) // _CLASSES_PER_DOUBLING
    return nbytes + -nbytes % step


class _Shelf:
    """Free blocks by size, with the size that was least recently put there first."""

    def __init__(self) -> None:
        self.blocks: OrderedDict[int, list[_Block]] = OrderedDict()
        self.nbytes = 0

    def put(self, size: int, blocks: list[_Block]) -> None:
        self.blocks.setdefault(size, []).extend(blocks)
        self.blocks.move_to_end(size)
        self.nbytes += size * len(blocks)

    def take(self, size: int) -> _Block | None:
        if not (blocks := self.blocks.get(size)):
            return None
        self.nbytes -= size
        return blocks.pop()

    def drop_oldest(self) -> None:
        size, blocks = self.blocks.popitem(last=False)
        self.nbytes -= size * len(blocks)


class _Pool:
    """A `shrinking.KeptMemory`."""

    def __init__(self) -> None:
        self.lock = Lock(repair=self._forget_free_blocks)
        self.cutter = BlockCutter()
        self.lent_bytes = self.peak_bytes = 0
        self.recent, self.unused = _Shelf(), _Shelf()
        """The blocks that came back in this period, and before it."""

    def take(self, nbytes: int) -> _Block:
        size = _size_class(nbytes)
        with self.lock:
            block = self.recent.take(size) or self.unused.take(size) or self._larger(size) or self._new_block(size)
            self.lent_bytes += block.size
            return block

    def give_back(self, block: _Block) -> None:
        with self.lock:
            self.recent.put(block.size, [block])
            self.lent_bytes -= block.size

    def _larger(self, size: int) -> _Block | None:
        """Where shapes change, a block of up to twice the size saves faulting in a new one."""
        for _ in range(_CLASSES_PER_DOUBLING):
            size = _size_class(size + 1)
            if block := self.unused.take(size) or self.recent.take(size):
                return block
        return None

    def _new_block(self, nbytes: int) -> _Block:
        # Holding no more than was ever needed at once bounds what sizes that do not come back can waste.
        most = max(self.peak_bytes * 5 // 4, _FEWEST_KEPT_BYTES)
        for shelf in (self.unused, self.recent):
            while shelf.blocks and self.held_bytes() + nbytes > most:
                shelf.drop_oldest()
        memory = self.cutter.new_block(nbytes)
        self.peak_bytes = max(self.peak_bytes, self.lent_bytes + nbytes)
        return _Block(memory, memory.ctypes.data, nbytes)

    def _forget_free_blocks(self) -> None:
        self.recent, self.unused = _Shelf(), _Shelf()

    def held_bytes(self) -> int:
        return self.lent_bytes + self.recent.nbytes + self.unused.nbytes

    def unused_bytes(self) -> int:
        return self.unused.nbytes

    def release_unused(self) -> None:
        with self.lock:
            self.unused = _Shelf()
            self.cutter.release()
            self.peak_bytes = min(self.peak_bytes, self.held_bytes())

    def start_period(self) -> None:
        with self.lock:
            returned, self.recent = self.recent, _Shelf()
            for size, blocks in returned.blocks.items():
                if blocks:
                    self.unused.put(size, blocks)


_pool = _Pool()
shrinker.reserves.append(_pool)


class _Loan:
    """The base of a pooled array."""

    __slots__ = ("__array_interface__", "block", "pool")

    def __del__(self) -> None:
        if hasattr(self, "block"):
            self.pool.give_back(self.block)  # type: ignore[attr-defined]


def new_array(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    nbytes = math.prod(shape) * dtype.itemsize
    if nbytes < POOLED_FROM or dtype.kind == "V":
        return np.empty(shape, dtype)
    loan: Any = _Loan()
    loan.pool = _pool
    loan.block = _pool.take(nbytes)
    loan.__array_interface__ = {"shape": shape, "typestr": dtype.str, "data": (loan.block.address, False), "version": 3}
    return np.asarray(loan)
