"""`python -m paddle.distributed.launch`: Paddle's way to start several ranks on this machine."""

from __future__ import annotations

import argparse
import os
import sys

from oarlock.comm.launcher import on_gpus, on_ranks
from oarlock.core.platform.processes import become

_THIS_MACHINE = ("127.0.0.1", "localhost")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m paddle.distributed.launch",
        description="Run a script as several ranks on this machine. For several machines, use mpiexec or srun.",
        allow_abbrev=False,
    )
    parser.add_argument("--nproc_per_node", type=int, help="how many ranks; by default one for each of --gpus, or one")
    parser.add_argument("--gpus", "--devices", "--selected_gpus", help="the GPUs to use, such as 0,1")
    parser.add_argument("--log_dir", default="", help="a folder for each rank's output, as workerlog.RANK")
    parser.add_argument("--job_id", default="default", help="a name, which the ranks find in PADDLE_JOB_ID")
    parser.add_argument("--nnodes", choices=["1", "1:1"], help="there is one machine")
    parser.add_argument("--ips", "--host", choices=_THIS_MACHINE, help="which is this one")
    parser.add_argument("--rank", type=int, choices=[-1, 0], help="and so the first")
    parser.add_argument("--run_mode", choices=["collective"], help="there are no parameter servers")
    parser.add_argument("--max_restart", type=int, choices=[0], help="a failed job is not started again")
    parser.add_argument("--master", help="not needed: MPI connects the ranks")
    parser.add_argument("--log_level", help="not needed: the launcher reports only failures")
    parser.add_argument("script")
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    return parser


def launch() -> None:
    """Read the command line, and become the launcher of its script."""
    parser = _parser()
    options = parser.parse_args()
    if not os.path.exists(options.script):
        parser.error(f"no such script: {options.script}")
    environment, count = on_gpus(options.gpus, {**os.environ, "PADDLE_JOB_ID": options.job_id})
    count = count if options.nproc_per_node is None else options.nproc_per_node
    rank = [sys.executable, "-u", options.script, *options.arguments]
    try:
        command, environment = on_ranks(count, rank, environment, options.log_dir)
    except (ImportError, ValueError) as error:
        parser.error(str(error))
    become(command, environment)


if __name__ == "__main__":
    launch()
