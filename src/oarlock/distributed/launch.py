"""`python -m paddle.distributed.launch`: Paddle's way to start several ranks on this machine."""

from __future__ import annotations

import argparse
import os
import sys

from oarlock.distributed.launcher import on_ranks


def launch() -> None:
    """Read the command line, and become the launcher of its script."""
    parser = argparse.ArgumentParser(
        prog="python -m paddle.distributed.launch",
        description="Run a script as several ranks on this machine. For several machines, use mpiexec or srun.",
        allow_abbrev=False,
    )
    parser.add_argument("--nproc_per_node", type=int, help="how many ranks; by default one for each of --gpus, or one")
    parser.add_argument("--gpus", "--devices", help="the GPUs to use, such as 0,1")
    parser.add_argument("--nnodes", type=int, choices=[1], default=1)
    parser.add_argument("script")
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    if not os.path.exists(options.script):
        parser.error(f"no such script: {options.script}")
    environment, count = dict(os.environ), options.nproc_per_node
    if options.gpus:
        environment |= {"CUDA_VISIBLE_DEVICES": options.gpus, "OARLOCK_DEVICE": "gpu"}
    if count is None:
        count = (options.gpus or "").count(",") + 1
    try:
        command, environment = on_ranks(count, [sys.executable, options.script, *options.arguments], environment)
    except (ImportError, ValueError) as error:
        parser.error(str(error))
    os.execve(command[0], command, environment)


if __name__ == "__main__":
    launch()
