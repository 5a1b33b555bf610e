import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.systems import IS_WINDOWS

from oarlock import distributed as dist

_WHY_NO_MPI = "Windows has no MPICH, so the mpi extra brings no MPI" if IS_WINDOWS else "needs the mpi extra"
needs_mpi = pytest.mark.skipif(not dist.is_available(), reason=_WHY_NO_MPI)

TIMEOUT_SECONDS = 300


def run(*arguments):
    environment = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    environment["PYTHONPATH"] = os.pathsep.join(
        [str(Path(__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
    )
    command = [sys.executable, "-m", "oarlock", "run", *map(str, arguments)]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as job:
        try:
            output, _ = job.communicate(timeout=TIMEOUT_SECONDS)
        finally:
            job.terminate()  # which mpiexec passes on to the ranks
    return job.returncode, output
