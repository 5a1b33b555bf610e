"""Collectives among some of the ranks.

The ranks compare what they are about to do before each one. That costs one round of tiny messages, and turns what
would be a hang or a wrong sum into an error.
"""

from __future__ import annotations

import contextlib
import queue
import threading
import time
import zlib
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from oarlock.comm.mailbox import Mailbox, out_of_step, pause
from oarlock.comm.world import Ranks
from oarlock.core.locks import cached_property
from oarlock.core.tensor import Array

if TYPE_CHECKING:
    from mpi4py.util import pkl5

LONGEST_MESSAGE = 1 << 30
"""In bytes. Before version 4, MPI counts in 32 bits."""

_Wait: TypeAlias = Callable[[Callable[[], bool]], None]


def _pieces(array: Array) -> list[Array]:
    flat, step = array.reshape(-1), LONGEST_MESSAGE // array.itemsize
    return [flat[start : start + step] for start in range(0, flat.size, step)]


def _poll(is_over: Callable[[], bool]) -> None:
    start = time.perf_counter()
    while not is_over():
        pause(time.perf_counter() - start)


class Channel:
    """A communicator. Its own ranks are positions in `ranks`."""

    def __init__(self, communicator: pkl5.Intracomm, ranks: Ranks, name: Hashable, mailbox: Mailbox) -> None:
        self.communicator, self.ranks, self._name, self._mailbox = communicator, ranks, name, mailbox

    @contextlib.contextmanager
    def together(self, action: str) -> Iterator[pkl5.Intracomm]:
        """Enter a collective that all ranks must describe alike."""
        turn, state = self._mailbox.contribute(self.ranks, self._name), f"is in {action}"
        self._agree(state, lambda is_over: self._mailbox.wait(is_over, turn, state))
        start = time.perf_counter()
        yield self.communicator
        self._mailbox.seconds += time.perf_counter() - start

    def in_background(self, action: str, collective: Callable[[], None]) -> Callable[[], None]:
        """Start a collective on this channel's thread. Returns the function that waits for it."""
        turn, state = self._mailbox.contribute(self.ranks, self._name), f"is in {action}"
        outcome: Future[None] = Future()

        def run() -> None:
            try:
                self._agree(state, _poll)
                collective()
                outcome.set_result(None)
            except Exception as error:
                outcome.set_exception(error)

        def finish() -> None:
            self._mailbox.wait(outcome.done, turn, state)
            outcome.result()

        self._work.put(run)
        return finish

    def reduce_in_place(self, array: Array, operation: str) -> None:
        from mpi4py import MPI

        for piece in _pieces(array):
            self.communicator.Allreduce(MPI.IN_PLACE, piece, getattr(MPI, operation.upper()))

    def broadcast_in_place(self, array: Array, source: int) -> None:
        for piece in _pieces(array):
            self.communicator.Bcast(piece.view(np.uint8), self.ranks.index(source))

    @cached_property
    def _work(self) -> queue.SimpleQueue[Callable[[], None]]:
        """Its thread is a daemon, unlike an executor's, as it may wait for a rank that never comes."""
        work: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()

        def serve() -> None:
            while True:
                work.get()()

        threading.Thread(target=serve, name="oarlock collectives", daemon=True).start()
        return work

    def _agree(self, state: str, wait: _Wait) -> None:
        from mpi4py import MPI

        checksum = zlib.crc32(state.encode())
        extremes = np.array([checksum, -checksum], np.int64)
        wait(self.communicator.Iallreduce(MPI.IN_PLACE, extremes, MPI.MAX).Test)
        if extremes[0] != -extremes[1]:
            states = zip(self.ranks, self.communicator.allgather(state))
            other, theirs = next((rank, theirs) for rank, theirs in states if theirs != state)
            raise out_of_step(self._mailbox.rank, state, other, theirs)
