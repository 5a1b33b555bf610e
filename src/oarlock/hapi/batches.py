"""From what a Model is given to batches of tensors."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from oarlock.core.argument_types import as_list
from oarlock.core.conversion import as_tensor
from oarlock.distributed import all_gather_object, get_world_size
from oarlock.io import DataLoader, Dataset, DistributedBatchSampler, IterableDataset


def _is_numeric(item: object) -> bool:
    if isinstance(item, list | tuple):
        return bool(item) and all(map(_is_numeric, item))
    return isinstance(item, np.ndarray | np.number | int | float)


def as_tensors(items: Any) -> list[Any]:
    """Each item that is numeric data as a tensor. Others, such as strings or lists of tensors, stay as they are."""
    return [as_tensor(item) if _is_numeric(item) else item for item in as_list(items)]


def as_loader(data: Any, batch_size: int, num_workers: int, shuffle: bool = False, drop_last: bool = False) -> Any:
    if isinstance(data, IterableDataset):
        return DataLoader(data, batch_size=batch_size, drop_last=drop_last, num_workers=num_workers)
    if isinstance(data, Dataset):
        sampler = DistributedBatchSampler(data, batch_size, shuffle=shuffle, drop_last=drop_last)
        return DataLoader(data, batch_sampler=sampler, num_workers=num_workers)
    if not isinstance(data, Iterable):
        raise TypeError(f"the data must be a Dataset or a DataLoader, not {type(data).__name__}")
    return data


def step_count(loader: Any, limit: int | None = None) -> int | None:
    """None for a stream, whose length is unknown."""
    try:
        return len(loader) if limit is None else min(len(loader), limit)
    except TypeError:
        return None


class Shares:
    """Puts the ranks' shares of each batch together again, without the samples that were repeated to even them out."""

    def __init__(self, loader: Any = None) -> None:
        sampler = getattr(loader, "batch_sampler", None)
        is_shared = isinstance(sampler, DistributedBatchSampler) and sampler.nranks == get_world_size() > 1
        self.samples_left = len(loader.dataset) if is_shared else None

    def joined(self, *groups: list[Any]) -> Sequence[list[Any]]:
        if self.samples_left is None:
            return groups
        shares: list[Any] = []
        all_gather_object(shares, [[np.atleast_1d(tensor.numpy()) for tensor in group] for group in groups])
        whole = [[np.concatenate(parts)[: self.samples_left] for parts in zip(*group)] for group in zip(*shares)]
        self.samples_left -= len(whole[0][0])
        return [as_tensors(group) for group in whole]
