"""Datasets, and ways to combine and split them."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any, Generic, TypeVar

from oarlock.core.tensor import Tensor
from oarlock.tensor.random import randperm

Sample = TypeVar("Sample")


class Dataset(Generic[Sample]):
    """Samples by index. A subclass defines `__getitem__` and `__len__`."""

    def __getitem__(self, idx: int) -> Sample:
        raise NotImplementedError(f"{type(self).__name__} must define __getitem__")

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} must define __len__")


class IterableDataset(Dataset[Sample]):
    """A stream of samples. Each worker process iterates its own copy; `get_worker_info` lets them share the work."""

    def __iter__(self) -> Iterator[Sample]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__")

    def __getitem__(self, idx: int) -> Sample:
        raise TypeError(f"{type(self).__name__} is an IterableDataset, which cannot be indexed")

    def __len__(self) -> int:
        raise TypeError(f"{type(self).__name__} is an IterableDataset, which has no length")


def _members(owner: object, datasets: Iterable[Any], *, streams: bool) -> list[Any]:
    members, name = list(datasets), type(owner).__name__
    if not members:
        raise ValueError(f"{name} needs at least one dataset")
    if any(isinstance(member, IterableDataset) != streams for member in members):
        raise TypeError(f"{name} takes {'only' if streams else 'no'} IterableDatasets")
    return members


def _check_same_length(lengths: list[int]) -> None:
    if len(set(lengths)) != 1:
        raise ValueError(f"all parts of a dataset must have one length, not {lengths}")


class TensorDataset(Dataset[Any]):
    """Sample i is the tuple of each tensor's row i."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        _check_same_length([tensor.shape[0] for tensor in tensors])
        self.tensors = tensors

    def __getitem__(self, index: int) -> tuple[Tensor, ...]:
        return tuple(tensor[index] for tensor in self.tensors)

    def __len__(self) -> int:
        count: int = self.tensors[0].shape[0]
        return count


class ComposeDataset(Dataset[Any]):
    """Sample i joins the fields of each dataset's sample i."""

    def __init__(self, datasets: Iterable[Dataset[Any]]) -> None:
        self.datasets = _members(self, datasets, streams=False)
        _check_same_length([len(dataset) for dataset in self.datasets])

    def __getitem__(self, idx: int) -> tuple[Any, ...]:
        samples = [dataset[idx] for dataset in self.datasets]
        return tuple(
            field for sample in samples for field in (sample if isinstance(sample, list | tuple) else [sample])
        )

    def __len__(self) -> int:
        return len(self.datasets[0])


class ChainDataset(IterableDataset[Any]):
    """One stream after another."""

    def __init__(self, datasets: Iterable[IterableDataset[Any]]) -> None:
        self.datasets = _members(self, datasets, streams=True)

    def __iter__(self) -> Iterator[Any]:
        return itertools.chain.from_iterable(self.datasets)


class ConcatDataset(Dataset[Sample]):
    """One indexed dataset after another."""

    def __init__(self, datasets: Iterable[Dataset[Any]]) -> None:
        self.datasets = _members(self, datasets, streams=False)
        self.cumulative_sizes = self.cumsum(self.datasets)

    @staticmethod
    def cumsum(sequence: Iterable[Sized]) -> list[int]:
        """The running total of the lengths."""
        return list(itertools.accumulate(map(len, sequence)))

    def __getitem__(self, idx: int) -> Sample:
        if not -len(self) <= idx < len(self):
            raise IndexError(f"index {idx} is out of range for {len(self)} samples")
        idx %= len(self)
        part = bisect.bisect_right(self.cumulative_sizes, idx)
        sample: Sample = self.datasets[part][idx - (self.cumulative_sizes[part - 1] if part else 0)]
        return sample

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]


class Subset(Dataset[Sample]):
    """The samples at `indices`."""

    def __init__(self, dataset: Dataset[Sample], indices: Sequence[int]) -> None:
        self.dataset, self.indices = dataset, indices

    def __getitem__(self, idx: int) -> Sample:
        return self.dataset[self.indices[idx]]

    def __len__(self) -> int:
        return len(self.indices)


def random_split(dataset: Dataset[Sample], lengths: Sequence[float], generator: Any = None) -> list[Subset[Sample]]:
    """Disjoint random subsets with these lengths, or these fractions of the whole. `seed` fixes the choice."""
    if generator is not None:
        raise NotImplementedError("random_split draws from the global generator; call seed() instead")
    total = len(dataset)
    if any(length < 0 for length in lengths):
        raise ValueError(f"lengths must not be negative: {list(lengths)}")
    if math.isclose(sum(lengths), 1):
        floors = [math.floor(total * fraction) for fraction in lengths]
        lengths = [size + (number < total - sum(floors)) for number, size in enumerate(floors)]
    if sum(lengths) != total or any(length != int(length) for length in lengths):
        raise ValueError(f"the lengths {list(lengths)} do not add up to the dataset's {total}, or to 1")
    order = iter(randperm(total).tolist())
    return [Subset(dataset, list(itertools.islice(order, int(length)))) for length in lengths]
