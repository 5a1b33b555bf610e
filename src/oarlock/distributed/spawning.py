"""Running a function as several ranks on this machine."""

from __future__ import annotations

import multiprocessing.spawn
import os
import pickle
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path

from oarlock.comm.launcher import on_gpus, on_ranks
from oarlock.comm.world import position
from oarlock.core.settings import settings
from oarlock.device import cuda

__all__ = ["spawn"]

_IRRELEVANT_OPTIONS = {"backend", "start_method", "print_config", "use_paddlecloud", "started_port"}
"""They choose among Paddle's ways to start and connect processes."""


class SpawnedRanks:
    """The ranks that `spawn` has started."""

    def __init__(self, launcher: subprocess.Popen[bytes], folder: tempfile.TemporaryDirectory[str]) -> None:
        self._launcher, self._folder = launcher, folder

    def join(self, timeout: float | None = None) -> bool:
        """Whether they have finished within the time. If one has failed, this raises its error's text."""
        try:
            status = self._launcher.wait(timeout)
        except subprocess.TimeoutExpired:
            return False
        reports = sorted(Path(self._folder.name).glob("*.error"), key=os.path.getmtime)
        errors = [path.read_text("utf-8") for path in reports]
        self._folder.cleanup()
        if status != 0:
            raise RuntimeError(errors[0] if errors else f"the ranks ended with status {status}")
        return True


def spawn(
    func: Callable[..., object],
    args: Iterable[object] = (),
    nprocs: int = -1,
    join: bool = True,
    daemon: bool = False,
    **options: str,
) -> SpawnedRanks:
    """Call `func(*args)` in each of `nprocs` new processes: by default one for each GPU in use, or one.

    As with `multiprocessing`, they import the main module, so guard it with `if __name__ == "__main__":`.
    """
    if getattr(multiprocessing.current_process(), "_inheriting", False):
        raise RuntimeError('a rank called spawn while importing the main module; add `if __name__ == "__main__":`')
    if unknown := sorted(options.keys() - _IRRELEVANT_OPTIONS - {"gpus"}) or daemon:
        raise NotImplementedError(f"spawn does not take {'daemon=True' if daemon else unknown}")
    environment, count = on_gpus(options.get("gpus"), os.environ)
    if "gpus" not in options and settings.device.startswith("gpu"):
        environment["OARLOCK_DEVICE"], count = "gpu", cuda.device_count()
    preparation = multiprocessing.spawn.get_preparation_data("rank")
    del preparation["authkey"]
    folder = tempfile.TemporaryDirectory(prefix="oarlock-spawn-")
    Path(folder.name, "call").write_bytes(pickle.dumps(preparation) + pickle.dumps((func, tuple(args))))
    rank = [sys.executable, "-c", f"import {__name__}; {__name__}._run_rank({folder.name!r})"]
    command, environment = on_ranks(count if nprocs == -1 else nprocs, rank, environment)
    ranks = SpawnedRanks(subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL), folder)
    if join:
        ranks.join()
    return ranks


def _run_rank(folder: str) -> None:
    rank, process = position()[0], vars(multiprocessing.current_process())
    try:
        with open(Path(folder, "call"), "rb") as call:
            process["_inheriting"] = True  # multiprocessing's own mark of this phase
            multiprocessing.spawn.prepare(pickle.load(call))
            function, args = pickle.load(call)
            del process["_inheriting"]
        function(*args)
    except Exception:
        Path(folder, f"{rank}.error").write_text(f"rank {rank} failed:\n{traceback.format_exc()}", "utf-8")
        raise
