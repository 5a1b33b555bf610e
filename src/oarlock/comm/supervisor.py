"""The parent of each rank that the launcher starts: `supervisor.py LOG_FOLDER COMMAND...`, where the folder may be "".

It gives the rank Paddle's variables, keeps its log, and ends the job if it fails. MPICH does that for a rank that dies
of a signal, but not for one that fails before it has joined. This file runs as a script, without the package.
"""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

_LAUNCHER_VARIABLES = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "SLURM_NTASKS_PER_NODE"),
)
"""Where Open MPI, MPICH and `srun` put the rank and the number of ranks, in the job and on this machine."""
_SECONDS_TO_DRAIN = 1
"""A rank's children may outlive it, and keep its output open."""


def paddle_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """What an MPI launcher has told a process about its place, under Paddle's names. Empty if none has."""
    for rank, size, local_rank, local_size in _LAUNCHER_VARIABLES:
        if rank in environment and size in environment:
            return {
                **dict.fromkeys(["PADDLE_TRAINER_ID", "PADDLE_GLOBAL_RANK"], environment[rank]),
                **dict.fromkeys(["PADDLE_TRAINERS_NUM", "PADDLE_GLOBAL_SIZE"], environment[size]),
                **dict.fromkeys(
                    ["PADDLE_RANK_IN_NODE", "PADDLE_LOCAL_RANK"], environment.get(local_rank, environment[rank])
                ),
                "PADDLE_LOCAL_SIZE": environment.get(local_size, environment[size]),
            }
    return {}


def _forward(source: IO[bytes], targets: Sequence[IO[bytes]]) -> None:
    while chunk := os.read(source.fileno(), 1 << 16):
        for target in targets:
            target.write(chunk)
            target.flush()


def _run_logged(command: Sequence[str], path: Path, shows_output: bool) -> int:
    """Errors always reach the terminal too, so that it shows why a job ended."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as log:
        rank = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, close_fds=False)
        routes = [
            (rank.stdout, [log, sys.stdout.buffer] if shows_output else [log]),
            (rank.stderr, [log, sys.stderr.buffer]),
        ]
        threads = [threading.Thread(target=_forward, args=route, daemon=True) for route in routes]
        for thread in threads:
            thread.start()
        status = rank.wait()
        for thread in threads:
            thread.join(_SECONDS_TO_DRAIN)
    return status


def supervise(log_folder: str, *command: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.environ.update(paddle_variables(os.environ), PADDLE_NNODES="1")
    rank = os.environ.get("PADDLE_TRAINER_ID", "0")
    if log_folder:
        status = _run_logged(command, Path(log_folder, f"workerlog.{rank}"), shows_output=rank == "0")
    else:
        status = subprocess.call(command, close_fds=False)  # the rank inherits its line to the launcher
    if status != 0:
        status = status if status > 0 else 128 - status  # as a shell reports a signal
        print(f"Rank {rank} ended with status {status}, so the job ends.", file=sys.stderr, flush=True)
        signal.raise_signal(signal.SIGTERM)


if __name__ == "__main__":
    supervise(*sys.argv[1:])
