"""DataLoader: batches of tensors from a dataset."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from oarlock.core.errors import warn
from oarlock.core.notices import effect
from oarlock.core.state import unrecorded
from oarlock.io.collate import default_collate_fn, default_convert_fn, with_tensors
from oarlock.io.dataset import IterableDataset
from oarlock.io.sampler import BatchSampler, batch_count, batched, positive_count
from oarlock.io.start_methods import obstacle_to_workers
from oarlock.io.worker import Exhausted, WorkerPool


class _Fetcher(NamedTuple):
    """What turns a task into a batch, in this process or a worker. A task is indices, or None for a stream."""

    dataset: Any
    collate: Callable[[Any], Any]
    batch_size: int | None
    drop_last: bool

    def start(self) -> Callable[[Any], Any]:
        if not isinstance(self.dataset, IterableDataset):
            return self._indexed
        samples = self.dataset if self.batch_size is None else batched(self.dataset, self.batch_size, self.drop_last)
        stream = map(self.collate, samples)
        return lambda task: next(stream, Exhausted())

    def _indexed(self, task: Any) -> Any:
        return self.collate(self.dataset[task] if self.batch_size is None else [self.dataset[index] for index in task])


class _Epoch:
    """One pass over a loader."""

    def __init__(self, loader: DataLoader, batches: Iterator[Any]) -> None:
        self._loader, self._batches = loader, batches
        self._dataset, self._batch_sampler = loader.dataset, loader.batch_sampler

    def __iter__(self) -> _Epoch:
        return self

    def __next__(self) -> Any:
        effect("reads from a DataLoader")
        with unrecorded():  # data is real even while a static program is being built
            batch = with_tensors(next(self._batches))
        if self._loader.return_list or not self._loader.feed_list:
            return batch
        fields = batch if isinstance(batch, list) else [batch]
        return [{variable.name: field for variable, field in zip(self._loader.feed_list, fields, strict=True)}]

    next = __next__

    def __len__(self) -> int:
        return len(self._loader)


class DataLoader:
    """Iterates over a dataset in batches, made here or by `num_workers` processes.

    Workers send batches through pipes and keep `prefetch_factor` ready each. So `use_shared_memory`,
    `use_buffer_reader` and `reader_buffer_size` change nothing, and with one device neither does `places`.
    """

    def __init__(
        self,
        dataset: Any,
        feed_list: Sequence[Any] | None = None,
        places: Any = None,
        return_list: bool = True,
        batch_sampler: Iterable[Sequence[int]] | None = None,
        batch_size: int | None = 1,
        shuffle: bool = False,
        drop_last: bool = False,
        collate_fn: Callable[[Any], Any] | None = None,
        num_workers: int = 0,
        use_buffer_reader: bool = True,
        reader_buffer_size: int = 2,
        prefetch_factor: int = 2,
        use_shared_memory: bool = True,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        persistent_workers: bool = False,
    ) -> None:
        if num_workers < 0 or timeout < 0:
            raise ValueError(f"num_workers and timeout must not be negative, but are {num_workers} and {timeout}")
        self._is_stream = isinstance(dataset, IterableDataset)
        if self._is_stream and (shuffle or batch_sampler is not None):
            raise ValueError("an IterableDataset sets its own order, so it takes neither shuffle nor a batch_sampler")
        if batch_sampler is not None and (batch_size != 1 or shuffle or drop_last):
            raise ValueError("a batch_sampler replaces batch_size, shuffle and drop_last")
        if batch_size is None and shuffle:
            raise ValueError("shuffle needs a batch_size")
        self.batch_size = None if batch_size is None else positive_count("batch_size", batch_size)
        if batch_sampler is None and self.batch_size and not self._is_stream:
            batch_sampler = BatchSampler(dataset, shuffle=shuffle, batch_size=self.batch_size, drop_last=drop_last)
        self.batch_sampler: Any = batch_sampler
        self.dataset, self.collate_fn, self.drop_last = dataset, collate_fn, drop_last
        self.feed_list, self.places, self.return_list = feed_list, places, return_list
        self.num_workers, self.timeout, self.worker_init_fn = num_workers, timeout, worker_init_fn
        self.prefetch_factor = positive_count("prefetch_factor", prefetch_factor)
        self.use_shared_memory, self.use_buffer_reader = use_shared_memory, use_buffer_reader
        self.reader_buffer_size, self._persistent_workers = reader_buffer_size, persistent_workers
        self._idle_pools: list[WorkerPool] = []

    def __len__(self) -> int:
        if self.batch_sampler is not None:
            return len(self.batch_sampler)
        return batch_count(len(self.dataset), self.batch_size or 1, self.drop_last)

    def __iter__(self) -> _Epoch:
        collate = self.collate_fn or (default_convert_fn if self.batch_size is None else default_collate_fn)
        fetcher = _Fetcher(self.dataset, collate, self.batch_size, self.drop_last)
        return _Epoch(self, self._from_workers(fetcher) if self._has_workers(fetcher) else self._from_here(fetcher))

    __call__ = __iter__

    def _has_workers(self, fetcher: _Fetcher) -> bool:
        """Paddle starts none on Windows and macOS, so scripts from there need not be fit for them."""
        if self.num_workers and not self._idle_pools and (reason := obstacle_to_workers(fetcher, self.worker_init_fn)):
            warn(f"the DataLoader makes its batches without workers, because {reason}")
            return False
        return self.num_workers > 0

    def _tasks(self) -> Iterator[Any]:
        if self._is_stream:
            return itertools.repeat(None)
        return iter(range(len(self.dataset)) if self.batch_sampler is None else self.batch_sampler)

    def _from_here(self, fetcher: _Fetcher) -> Iterator[Any]:
        fetch = fetcher.start()
        for task in self._tasks():
            if isinstance(batch := fetch(task), Exhausted):
                return
            yield batch

    def _from_workers(self, fetcher: _Fetcher) -> Iterator[Any]:
        tasks, idle, is_reusable = self._tasks(), self._idle_pools, False
        pool = idle.pop() if idle else WorkerPool(fetcher, self.num_workers, self.worker_init_fn, self.timeout)
        try:
            yield from pool.batches(tasks, self.prefetch_factor)
            is_reusable = True
        except GeneratorExit:
            is_reusable = True
            raise
        finally:
            if is_reusable and self._persistent_workers:
                idle.append(pool)
            else:
                pool.close()
