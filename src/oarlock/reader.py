"""Readers, Paddle's older way to feed data: functions that return an iterator of samples."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeAlias

from oarlock.io.sampler import batched
from oarlock.support.missing import module_getattr

__all__ = ["batch", "shuffle", "xmap_readers"]

Reader: TypeAlias = Callable[[], Iterable[Any]]


def batch(reader: Reader, batch_size: int, drop_last: bool = False) -> Reader:
    """A reader of lists of `batch_size` samples. The last may be shorter, unless `drop_last`."""
    if batch_size < 1:
        raise ValueError(f"batch_size must be positive, not {batch_size}")

    def batches() -> Iterator[list[Any]]:
        yield from batched(reader(), batch_size, drop_last)

    return batches


def shuffle(reader: Reader, buf_size: int) -> Reader:
    """A reader that shuffles each run of `buf_size` samples, by Python's `random`."""
    groups = batch(reader, buf_size)

    def shuffled() -> Iterator[Any]:
        for group in groups():
            random.shuffle(group)
            yield from group

    return shuffled


def xmap_readers(
    mapper: Callable[[Any], object], reader: Reader, process_num: int, buffer_size: int, order: bool = False
) -> Reader:
    """A reader of `mapper(sample)`, computed on threads for `buffer_size` samples at a time. They stay in order."""
    groups = batch(reader, buffer_size)

    def mapped() -> Iterator[object]:
        with ThreadPoolExecutor(process_num) as pool:
            for group in groups():
                yield from pool.map(mapper, group)

    return mapped


__getattr__ = module_getattr(__name__)
