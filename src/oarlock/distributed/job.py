"""The MPI job: messages between ranks, and its end when one of them fails or leaves.

Ranks compare what they are about to do before each collective, and a rank that exits says so in the same way.
That costs one round of tiny messages, and turns what would be a hang or a wrong sum into an error.
"""

from __future__ import annotations

import atexit
import contextlib
import faulthandler
import os
import sys
import time
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from oarlock.core.tensor import Array
from oarlock.distributed.launcher import MISSING_EXTRA, THREADS_VARIABLE, allowed_cores

_EXITED = "has exited"
_MOST_SECONDS_TO_JOIN = 600
_STANDARD_ERROR = 2
_SECONDS_TO_FORWARD_OUTPUT = 0.2
"""An abort makes `mpiexec` drop the output that it has not read yet."""


def _load_mpi() -> Any:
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
        self.world = self.mpi.COMM_WORLD.Dup()  # so that a script's own messages never meet ours
        self.rank: int = self.world.rank
        self.size: int = self.world.size
        if self.size < launched:
            raise RuntimeError(
                f"{launched} ranks were started, but MPI connects {self.size}:"
                " the launcher belongs to another MPI than the library that mpi4py loaded"
            )
        self.seconds = 0.0
        """Spent in collectives so far, waiting for slower ranks included."""
        machine = self.world.Split_type(self.mpi.COMM_TYPE_SHARED)
        self.local_rank: int = machine.rank
        cores = allowed_cores()
        rivals = sum(not cores.isdisjoint(theirs) for theirs in machine.allgather(cores))
        os.environ.setdefault(THREADS_VARIABLE, str(max(len(cores) // rivals, 1)))
        self._process, self._report = os.getpid(), sys.excepthook
        sys.excepthook = self._abort
        atexit.register(self._leave)

    def _abort(self, *error: Any) -> None:
        try:
            sys.stderr.write(f"Rank {self.rank} of {self.size} failed:\n")
            self._report(*error)
            sys.stdout.flush()
            sys.stderr.flush()
            time.sleep(_SECONDS_TO_FORWARD_OUTPUT)
        finally:
            if os.getpid() == self._process:
                self.mpi.COMM_WORLD.Abort(1)

    def _leave(self) -> None:
        if os.getpid() == self._process and not self.mpi.Is_finalized():
            while self._disagreement(_EXITED):
                pass

    def _disagreement(self, action: str) -> list[str] | None:
        """What each rank is doing, unless all do the same."""
        checksum = zlib.crc32(action.encode())
        extremes = np.array([checksum, -checksum], np.int64)
        self.world.Allreduce(self.mpi.IN_PLACE, extremes, self.mpi.MAX)
        return None if extremes[0] == -extremes[1] else self.world.allgather(action)

    @contextlib.contextmanager
    def together(self, action: str) -> Iterator[None]:
        """Enter a collective that all ranks must describe alike."""
        start, action = time.perf_counter(), f"is in {action}"
        if actions := self._disagreement(action):
            other = next(rank for rank, theirs in enumerate(actions) if theirs != action)
            raise RuntimeError(
                f"the ranks are out of step: rank {self.rank} {action}, but rank {other} {actions[other]}"
            )
        yield
        self.seconds += time.perf_counter() - start

    def reduce_in_place(self, array: Array, operation: str) -> None:
        self.world.Allreduce(self.mpi.IN_PLACE, array.reshape(-1), getattr(self.mpi, operation.upper()))

    def broadcast_in_place(self, array: Array, source: int) -> None:
        self.world.Bcast(_as_bytes(array), source)

    def gathered(self, array: Array) -> Array:
        every = np.empty((self.size, *array.shape), array.dtype)
        self.world.Allgather(_as_bytes(np.ascontiguousarray(array)), _as_bytes(every))
        return every


def _as_bytes(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)
