"""The order of samples. Like Paddle's, the random samplers draw from NumPy's global generator."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any, Generic, TypeVar

import numpy as np

from oarlock.io.dataset import IterableDataset
from oarlock.tensor.random import randperm

Index = TypeVar("Index")


def positive_count(name: str, value: Any) -> int:
    if not isinstance(value, int | np.integer) or value < 1:
        raise ValueError(f"{name} must be a positive integer, not {value!r}")
    return int(value)


def batched(items: Iterable[Any], size: int, drop_last: bool) -> Iterator[list[Any]]:
    rest = iter(items)
    while len(batch := list(itertools.islice(rest, size))) >= (size if drop_last else 1):
        yield batch


def batch_count(samples: int, size: int, drop_last: bool) -> int:
    return (samples + (0 if drop_last else size - 1)) // size


class Sampler(Generic[Index]):
    """Yields indices into a dataset. A subclass defines `__iter__`, and usually `__len__`."""

    def __init__(self, data_source: Sized | None = None) -> None:
        self.data_source: Any = data_source

    def __iter__(self) -> Iterator[Index]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__")


class SequenceSampler(Sampler[int]):
    """Every index, in order."""

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler[int]):
    """Indices in random order, or the first ones that the iterator `generator` yields."""

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Iterator[int] | None = None,
    ) -> None:
        super().__init__(data_source)
        if not isinstance(replacement, bool):
            raise TypeError(f"replacement must be a bool, not {type(replacement).__name__}")
        self.replacement, self.generator, self._num_samples = replacement, generator, num_samples
        if not len(data_source):
            raise ValueError("cannot shuffle or draw from an empty dataset")
        if positive_count("num_samples", self.num_samples) > len(data_source) and not replacement:
            raise ValueError(f"cannot draw {num_samples} of {len(data_source)} samples without replacement")

    @property
    def num_samples(self) -> int:
        return len(self.data_source) if self._num_samples is None else self._num_samples

    def __iter__(self) -> Iterator[int]:
        if self.generator is not None:
            return itertools.islice(self.generator, len(self))
        order: list[int] = np.random.choice(len(self.data_source), len(self), self.replacement).tolist()
        return iter(order)

    def __len__(self) -> int:
        return self.num_samples


class WeightedRandomSampler(Sampler[int]):
    """Draws index i with a probability in proportion to `weights[i]`."""

    def __init__(self, weights: Any, num_samples: int, replacement: bool = True) -> None:
        self.weights, self.replacement = np.asarray(weights, np.float64), replacement
        self.num_samples = positive_count("num_samples", num_samples)
        if self.weights.ndim != 1 or not (np.isfinite(self.weights) & (self.weights >= 0)).all():
            raise ValueError("weights must be a 1-d sequence of finite numbers, none negative")
        if np.count_nonzero(self.weights) < (1 if replacement else num_samples):
            raise ValueError(f"too few weights are positive to draw {num_samples} samples")

    def __iter__(self) -> Iterator[int]:
        chances = self.weights / self.weights.sum()
        order: list[int] = np.random.choice(len(chances), self.num_samples, self.replacement, chances).tolist()
        return iter(order)

    def __len__(self) -> int:
        return self.num_samples


class SubsetRandomSampler(Sampler[int]):
    """The given indices, in an order that `seed` fixes."""

    def __init__(self, indices: Sequence[int]) -> None:
        if not len(indices):
            raise ValueError("SubsetRandomSampler needs at least one index")
        self.indices = indices

    def __iter__(self) -> Iterator[int]:
        return (self.indices[position] for position in randperm(len(self)).tolist())

    def __len__(self) -> int:
        return len(self.indices)


class BatchSampler(Sampler[Sequence[int]]):
    """Lists of indices, from either a dataset or a sampler."""

    _acc_steps = 1
    """How many batches are yielded as one. Trainers that accumulate gradients set it."""

    def __init__(
        self,
        dataset: Sized | None = None,
        sampler: Iterable[int] | None = None,
        shuffle: bool = False,
        batch_size: int = 1,
        drop_last: bool = False,
    ) -> None:
        if (dataset is None) == (sampler is None):
            raise ValueError("BatchSampler needs either a dataset or a sampler")
        if isinstance(dataset, IterableDataset):
            raise TypeError("an IterableDataset has no indices to sample")
        if dataset is None and shuffle:
            raise ValueError("a sampler sets the order, so shuffle must be False")
        self.sampler: Any = sampler if dataset is None else (RandomSampler if shuffle else SequenceSampler)(dataset)
        self.batch_size, self.shuffle, self.drop_last = positive_count("batch_size", batch_size), shuffle, drop_last

    def __iter__(self) -> Iterator[list[int]]:
        return batched(self.sampler, self.batch_size * self._acc_steps, self.drop_last)

    def __len__(self) -> int:
        return batch_count(len(self.sampler), self.batch_size * self._acc_steps, self.drop_last)


class DistributedBatchSampler(BatchSampler):
    """One process's share of the batches. Samples repeat where that is needed to give each an equal share."""

    def __init__(
        self,
        dataset: Sized,
        batch_size: int,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = False,
        drop_last: bool = False,
    ) -> None:
        if num_replicas is None or rank is None:
            from oarlock.distributed import get_rank, get_world_size

            num_replicas = get_world_size() if num_replicas is None else num_replicas
            rank = get_rank() if rank is None else rank
        self.nranks, self.local_rank = positive_count("num_replicas", num_replicas), rank
        if not 0 <= rank < num_replicas:
            raise ValueError(f"rank {rank} is not among {num_replicas} replicas")
        self.dataset, self.batch_size = dataset, positive_count("batch_size", batch_size)
        self.shuffle, self.drop_last, self.epoch = shuffle, drop_last, 0
        self.num_samples = batch_count(len(dataset), self.nranks, drop_last=False)
        self.total_size = self.num_samples * self.nranks

    def set_epoch(self, epoch: int) -> None:
        """Choose the next shuffle. All processes must agree on it."""
        self.epoch = epoch

    def __iter__(self) -> Iterator[list[int]]:
        order = np.resize(np.arange(len(self.dataset)), self.total_size)
        if self.shuffle:
            np.random.RandomState(self.epoch).shuffle(order)
            self.epoch += 1
        rounds = batched(order, self.batch_size * self.nranks, drop_last=False)
        own = (np.reshape(indices, (self.nranks, -1))[self.local_rank].tolist() for indices in rounds)
        return batched(itertools.chain.from_iterable(own), self.batch_size * self._acc_steps, self.drop_last)

    def __len__(self) -> int:
        return batch_count(self.num_samples, self.batch_size * self._acc_steps, self.drop_last)
