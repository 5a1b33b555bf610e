"""Messages from one rank to another, and waiting that ends in an error where it would never end.

Whatever a rank waits for is a numbered contribution of other ranks: their third collective on a group, or their fifth
message to it. A rank that exits, or has waited for a while, tells the others how many contributions it has made and
what it waits for. From that they can tell whether theirs will ever come.
"""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from typing import TYPE_CHECKING, NamedTuple

from oarlock.comm.world import Ranks
from oarlock.core.platform.processes import yield_core

if TYPE_CHECKING:
    from mpi4py.util import pkl5

_SECONDS_TO_SPIN = 2e-4
_LONGEST_SLEEP = 2e-3
_SECONDS_BEFORE_NOTICE = 1.0


class Turn(NamedTuple):
    """The contribution with this number to a stream, from each of these ranks."""

    ranks: Ranks
    stream: Hashable
    number: int


class _Notice(NamedTuple):
    state: str
    made: Counter[Hashable]
    awaited: Turn | None
    """None once the rank has exited."""


def pause(waited: float) -> None:
    """Leave the core to others, for a small part of the time that a wait has taken so far."""
    if waited < _SECONDS_TO_SPIN:
        yield_core()
    else:
        time.sleep(min(waited / 20, _LONGEST_SLEEP))


def out_of_step(rank: int, state: str, other: int, other_state: str) -> RuntimeError:
    return RuntimeError(f"the ranks are out of step: rank {rank} {state}, but rank {other} {other_state}")


class Mailbox:
    def __init__(self, communicator: pkl5.Intracomm) -> None:
        self._communicator, self.rank = communicator, communicator.rank
        self._made: Counter[Hashable] = Counter()
        self._expected: Counter[Hashable] = Counter()
        self._arrived: dict[Turn, object] = {}
        self._notices: dict[int, _Notice] = {}
        self._sending: list[pkl5.Request] = []
        self.is_stuck = False
        """A wait was given up, so MPI has requests that will never complete."""
        self.seconds = 0.0
        """Spent on other ranks so far."""

    def contribute(self, ranks: Ranks, stream: Hashable) -> Turn:
        """Count this rank's next contribution to a stream."""
        self._made[stream] += 1
        return Turn(ranks, stream, self._made[stream])

    def send(self, item: object, destination: int, topic: Hashable) -> None:
        """Returns at once. The item's arrays must not change afterwards."""
        self._collect()
        if self._has_exited(destination):
            raise out_of_step(self.rank, f"sends to rank {destination}", destination, "has exited")
        self._post(self.contribute((self.rank,), (topic, self.rank, destination)), item, [destination])

    def expect(self, source: int, topic: Hashable) -> Turn:
        """Claim the next message on a topic from a rank, for `receive`."""
        stream = topic, source, self.rank
        self._expected[stream] += 1
        return Turn((source,), stream, self._expected[stream])

    def receive(self, turn: Turn, state: str) -> object:
        self.wait(lambda: turn in self._arrived, turn, state)
        return self._arrived.pop(turn)

    def wait(self, is_over: Callable[[], bool], turn: Turn, state: str) -> None:
        """Return once `is_over()`, which takes the other ranks' turn."""
        start, has_told = time.perf_counter(), False
        while not is_over():
            waited = time.perf_counter() - start
            if waited > _SECONDS_BEFORE_NOTICE and not has_told:
                self._post(None, _Notice(state, self._made, turn), turn.ranks)
                has_told = True
            if self._collect() or waited > _SECONDS_TO_SPIN:
                self._expect_to_come(turn, state)
            pause(waited)
        self.seconds += time.perf_counter() - start

    def close(self) -> None:
        """Tell all ranks that this one has exited, and stay until they have too."""
        others = [rank for rank in range(self._communicator.size) if rank != self.rank]
        self._post(None, _Notice("has exited", self._made, None), others)
        start = time.perf_counter()
        while self._sending or not all(map(self._has_exited, others)):
            self._collect()
            pause(time.perf_counter() - start)

    def _post(self, turn: Turn | None, item: object, destinations: Iterable[int]) -> None:
        self._sending += [self._communicator.isend((turn, item), rank) for rank in destinations if rank != self.rank]

    def _collect(self) -> bool:
        """Take in what has arrived, and say whether anything has."""
        from mpi4py import MPI

        self._sending = [request for request in self._sending if not request.test()[0]]
        status, found = MPI.Status(), False
        while (message := self._communicator.improbe(status=status)) is not None:
            turn, item = message.recv()
            found = True
            if turn is None:
                self._notices[status.source] = item
            else:
                self._arrived[turn] = item
        return found

    def _has_exited(self, rank: int) -> bool:
        return rank in self._notices and self._notices[rank].awaited is None

    def _expect_to_come(self, turn: Turn, state: str) -> None:
        """A rank that owes its turn never makes it if it has exited, or waits in turn for what this rank owes."""
        for rank, notice in self._notices.items():
            if rank in turn.ranks and notice.made[turn.stream] < turn.number and self._holds_up(notice.awaited):
                self.is_stuck = True
                raise out_of_step(self.rank, state, rank, notice.state)

    def _holds_up(self, awaited: Turn | None) -> bool:
        return awaited is None or (self.rank in awaited.ranks and self._made[awaited.stream] < awaited.number)
