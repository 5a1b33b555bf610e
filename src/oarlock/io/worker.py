"""Worker processes for the DataLoader. Whatever goes wrong in one is raised where the batch was expected."""

from __future__ import annotations

import collections
import contextlib
import multiprocessing
import pickle
import queue
import random
import signal
import sys
import threading
import traceback
import weakref
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple

import numpy as np

from oarlock.core.state import unrecorded
from oarlock.device import set_device
from oarlock.io.collate import default_convert_fn
from oarlock.io.start_methods import start_method
from oarlock.tensor.random import seed as seed_tensors

_GRACE_SECONDS = 1.0


class WorkerInfo(NamedTuple):
    id: int
    num_workers: int
    dataset: Any
    seed: int


_info: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """In a DataLoader's worker: its `id`, `num_workers`, `dataset` and `seed`. Elsewhere None."""
    return _info


class Exhausted:
    """Stands for a batch when a stream has no more."""


class _WorkerTraceback(Exception):
    """The cause shown above a worker's error."""


class _Failure:
    def __init__(self, error: BaseException) -> None:
        self.text = "".join(traceback.format_exception(error))
        try:
            self.error = pickle.loads(pickle.dumps(error))
        except Exception:
            self.error = RuntimeError(f"{type(error).__name__}: {error}")


def _send_all(replies: queue.SimpleQueue[bytes], link: Connection) -> None:
    with contextlib.suppress(OSError):
        while True:
            link.send_bytes(replies.get())


def _seed_generators(info: WorkerInfo) -> None:
    """As Paddle does, so that a dataset's random augmentations are the same for the same seed."""
    random.seed(info.seed)
    seed_tensors(info.seed)
    high, low = divmod(info.seed - info.id, 2**32)
    np.random.seed(np.random.SeedSequence([info.id, low, high, 0]).generate_state(4))


def _serve(link: Connection, info: WorkerInfo, fetcher: Any, prepare: Callable[[int], None] | None) -> None:
    global _info
    _info = info
    set_device("cpu")  # XLA does not survive a fork
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the main process's to handle
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    parent: Any = multiprocessing.parent_process()
    replies: queue.SimpleQueue[bytes] = queue.SimpleQueue()  # so that the next batch is made while one waits to be read
    threading.Thread(target=_send_all, args=(replies, link), daemon=True).start()
    with unrecorded(), contextlib.suppress(EOFError, ConnectionError):
        _seed_generators(info)
        current_epoch = None
        while parent.sentinel not in wait([link, parent.sentinel]) and (message := link.recv()) is not None:
            epoch, task = message
            try:
                if current_epoch is None and prepare is not None:
                    prepare(info.id)
                if epoch != current_epoch:
                    fetch, current_epoch = fetcher.start(), epoch
                replies.put(pickle.dumps(default_convert_fn(fetch(task)), pickle.HIGHEST_PROTOCOL))
            except Exception as error:
                replies.put(pickle.dumps(_Failure(error)))


def _stop(processes: list[Any], links: list[Connection], pending: collections.deque[int], owner: Any) -> None:
    if multiprocessing.current_process() is not owner:  # a later fork's copy of the pool
        return
    for number, (process, link) in enumerate(zip(processes, links)):
        if number in pending:
            process.terminate()
        with contextlib.suppress(OSError):
            link.send(None)
    for process, link in zip(processes, links):
        process.join(_GRACE_SECONDS)
        process.kill()
        process.join()
        link.close()


class WorkerPool:
    """Deals tasks to the workers in turn and reads their replies in that order, so batches keep theirs."""

    def __init__(self, fetcher: Any, count: int, prepare: Callable[[int], None] | None, timeout: float) -> None:
        self.processes: list[Any] = []
        self.links: list[Connection] = []
        self.pending: collections.deque[int] = collections.deque()
        """The worker of each unanswered task, oldest first."""
        self.timeout, self.epoch = timeout, 0
        self.close = weakref.finalize(
            self, _stop, self.processes, self.links, self.pending, multiprocessing.current_process()
        )
        context: Any = multiprocessing.get_context(start_method())
        first_seed = int(np.random.randint(sys.maxsize, dtype=np.int64))
        for number in range(count):
            ours, theirs = context.Pipe()
            info = WorkerInfo(number, count, fetcher.dataset, first_seed + number)
            process = context.Process(target=_serve, args=(theirs, info, fetcher, prepare), daemon=True)
            process.start()
            theirs.close()
            self.processes.append(process)
            self.links.append(ours)

    def batches(self, tasks: Iterator[Any], prefetch: int) -> Iterator[Any]:
        while self.pending:  # left by an epoch that was abandoned
            self._receive()
        self.epoch += 1
        for worker in list(range(len(self.links))) * prefetch:
            self._assign(worker, tasks)
        while self.pending:
            worker, batch = self.pending[0], self._receive()
            if isinstance(batch, _Failure):
                raise batch.error from _WorkerTraceback(f"in DataLoader worker {worker}:\n{batch.text}")
            if not isinstance(batch, Exhausted):
                self._assign(worker, tasks)
                yield batch

    def _assign(self, worker: int, tasks: Iterator[Any]) -> None:
        if (task := next(tasks, Exhausted)) is not Exhausted:
            self.pending.append(worker)
            with contextlib.suppress(ConnectionError):  # the death is reported when the batch is due
                self.links[worker].send((self.epoch, task))

    def _receive(self) -> Any:
        worker = self.pending[0]
        sentinels = [process.sentinel for process in self.processes]
        ready = wait([self.links[worker], *sentinels], self.timeout or None)
        if not ready:
            raise RuntimeError(f"DataLoader worker {worker} gave no batch within the timeout of {self.timeout} s")
        if self.links[worker] not in ready:
            raise self._death(sentinels.index(ready[0]))
        try:
            reply = self.links[worker].recv_bytes()
        except (EOFError, OSError):
            raise self._death(worker) from None
        self.pending.popleft()
        return pickle.loads(reply)

    def _death(self, worker: int) -> RuntimeError:
        process = self.processes[worker]
        process.join(_GRACE_SECONDS)
        status = process.exitcode
        how = f"was killed by signal {-status}" if status and status < 0 else f"exited with status {status}"
        hint = "the system may be out of memory" if status == -9 else "num_workers=0 runs the dataset in this process"
        return RuntimeError(f"DataLoader worker {worker} (pid {process.pid}) {how}; {hint}")
