"""Which of equal elements `topk` takes, and in what order: those that Paddle's CPU kernel does on Linux.

A detector's assigner ranks many equal scores, so its losses depend on this. The kernel in `codegen/selection_kernel.py`
takes the same steps. All work on keys, of which the lowest come first.
"""

from __future__ import annotations

import heapq
from dataclasses import dataclass

import numpy as np

from oarlock.core.tensor import Array

HEAP_RATIO = 64
"""A heap selects from a line that is more than this many times as long as the result."""
SELECTED_RANGE, SORTED_RANGE = 3, 16
"""No range up to these lengths is partitioned: while the first elements are found, and while they are put in order."""
MOST_PASSES = 64
"""Partitioning stops when it has read the line this often, so that no input takes quadratic time."""


def selected(keys: Array, count: int) -> list[int]:
    """The positions of the lowest `count` keys, in order."""
    return _by_heap(keys, count) if len(keys) > HEAP_RATIO * count else _by_partitions(keys.tolist(), count)


@dataclass(slots=True)
class _Entry:
    key: int
    position: int

    def __lt__(self, other: _Entry) -> bool:
        return self.key > other.key  # the highest key goes on top of the heap


def _by_heap(keys: Array, count: int) -> list[int]:
    heap = [_Entry(key, position) for position, key in enumerate(keys[:count].tolist())]
    heapq.heapify(heap)
    start = count
    while start < len(keys):  # NumPy passes over the hopeless, in blocks that double
        hopeful = start + np.flatnonzero(keys[start : 2 * start] < heap[0].key)
        for key, position in zip(keys[hopeful].tolist(), hopeful.tolist()):
            if key < heap[0].key:
                heapq.heapreplace(heap, _Entry(key, position))
        start *= 2
    return [heapq.heappop(heap).position for _ in range(count)][::-1]


def _by_partitions(keys: list[int], count: int) -> list[int]:
    """Quickselect, quicksort of what it puts before the last one wanted, and a stable sort to finish."""
    order, budget = list(range(len(keys))), MOST_PASSES * len(keys)
    start, end = 0, len(keys)
    while end - start > SELECTED_RANGE and budget > 0:
        budget -= end - start
        cut = _partition(keys, order, start, end)
        start, end = (cut, end) if cut < count else (start, cut)
    if budget > 0:
        order[start:end] = sorted(order[start:end], key=keys.__getitem__)
    ranges = [(0, count - 1)]
    while ranges and budget > 0:
        low, high = ranges.pop()
        if high - low > SORTED_RANGE:
            budget -= high - low
            cut = _partition(keys, order, low, high)
            ranges += (low, cut), (cut, high)
    return sorted(order[:end], key=keys.__getitem__)[:count]


def _partition(keys: list[int], order: list[int], start: int, end: int) -> int:
    """Hoare's scheme around the median of three. Returns a place before which no key is higher than any after it."""
    second, middle, last = start + 1, (start + end) // 2, end - 1
    a, b, c = keys[order[second]], keys[order[middle]], keys[order[last]]
    is_middle, is_second = (b < c, a >= c) if a < b else (b >= c, a < c)
    median = middle if is_middle else second if is_second else last
    order[start], order[median] = order[median], order[start]
    pivot, low, high = keys[order[start]], second, last
    while True:
        while keys[order[low]] < pivot:
            low += 1
        while keys[order[high]] > pivot:
            high -= 1
        if low >= high:
            return low
        order[low], order[high] = order[high], order[low]
        low, high = low + 1, high - 1
