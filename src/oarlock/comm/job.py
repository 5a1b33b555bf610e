"""The MPI job: its communicators, and its end when a rank fails or leaves."""

from __future__ import annotations

import atexit
import faulthandler
import itertools
import os
import sys
import time
from collections.abc import Callable, Hashable
from types import ModuleType, TracebackType

from oarlock.comm.channel import Channel
from oarlock.comm.launcher import MISSING_EXTRA
from oarlock.comm.mailbox import Mailbox
from oarlock.comm.world import Ranks
from oarlock.core.platform.cores import THREADS_VARIABLE, allowance
from oarlock.core.tensor import Array

_MOST_SECONDS_TO_JOIN = 600
_STANDARD_ERROR = 2
_SECONDS_TO_FORWARD_OUTPUT = 0.2
"""An abort makes `mpiexec` drop the output that it has not read yet."""


def _load_mpi() -> ModuleType:
    # Importing it waits for every rank, even for one that has exited without joining.
    faulthandler.dump_traceback_later(_MOST_SECONDS_TO_JOIN, exit=True, file=_STANDARD_ERROR)
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:  # mpi4py raises the latter if it finds no MPI library
        raise ImportError(MISSING_EXTRA) from error
    finally:
        faulthandler.cancel_dump_traceback_later()
    return MPI


class Job:
    def __init__(self, launched: int) -> None:
        self.mpi = _load_mpi()
        from mpi4py.util import pkl5

        self.world = self.mpi.COMM_WORLD.Dup()  # so that a script's own messages never meet ours
        self.rank: int = self.world.rank
        self.size: int = self.world.size
        if self.size < launched:
            raise RuntimeError(
                f"{launched} ranks were started, but MPI connects {self.size}:"
                " the launcher belongs to another MPI than the library that mpi4py loaded"
            )
        self.mailbox = Mailbox(pkl5.Intracomm(self.world.Dup()))
        self._channels: dict[tuple[Ranks, str], Channel] = {}
        self._unfinished: dict[int, Callable[[], Array]] = {}
        self._tickets = itertools.count()
        machine = self.world.Split_type(self.mpi.COMM_TYPE_SHARED)
        self.local_rank: int = machine.rank
        self.machines: int = self.world.allreduce(int(machine.rank == 0))
        own = allowance()
        os.environ.setdefault(THREADS_VARIABLE, str(own.share(machine.allgather(own))))
        self._process, self._report = os.getpid(), sys.excepthook
        sys.excepthook = self._abort
        atexit.register(self._leave)

    @property
    def seconds(self) -> float:
        """Spent in collectives so far, waiting for slower ranks included."""
        return self.mailbox.seconds

    def channel(self, ranks: Ranks, purpose: str = "collectives") -> Channel:
        """It is made at its first use, so only its members need to know of it."""
        name = ranks, purpose
        if name not in self._channels:
            from mpi4py.util import pkl5

            self._meet(ranks, name)
            communicator = pkl5.Intracomm(self.world.Create_group(self.world.group.Incl(ranks)))
            self._channels[name] = Channel(communicator, ranks, name, self.mailbox)
        return self._channels[name]

    def ticket_for(self, finish: Callable[[], Array]) -> int:
        """A number that stands for an exchange under way, so that a program can hold it."""
        ticket = next(self._tickets)
        self._unfinished[ticket] = finish
        return ticket

    def redeem(self, ticket: int) -> Array:
        return self._unfinished.pop(ticket)()

    def _meet(self, ranks: Ranks, topic: Hashable) -> None:
        """Making a communicator blocks, so first see that all its members have come."""
        others = [rank for rank in ranks if rank != self.rank]
        for rank in others:
            self.mailbox.send(None, rank, topic)
        for rank in others:
            self.mailbox.receive(self.mailbox.expect(rank, topic), f"is in a collective of ranks {list(ranks)}")

    def _abort(self, kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        try:
            sys.stderr.write(f"Rank {self.rank} of {self.size} failed:\n")
            self._report(kind, error, traceback)
            sys.stdout.flush()
            sys.stderr.flush()
            time.sleep(_SECONDS_TO_FORWARD_OUTPUT)
        finally:
            if os.getpid() == self._process:
                self.mpi.COMM_WORLD.Abort(1)

    def _leave(self) -> None:
        if os.getpid() != self._process or self.mpi.Is_finalized():
            return
        if self.mailbox.is_stuck:
            self._abort(RuntimeError, RuntimeError("it exits after the ranks got out of step"), None)
        self.mailbox.close()
