"""How a DataLoader's workers start, and whether they can."""

from __future__ import annotations

import io
import multiprocessing
import pickle
import re
import sys
import types
from multiprocessing.reduction import ForkingPickler
from pathlib import Path
from typing import Any

from oarlock.core.platform.processes import START_METHOD

_MAIN_GUARD = re.compile(rb"__name__.*__main__|__main__.*__name__")


def start_method() -> str:
    """Fork on Linux unless the user chose otherwise, as Paddle scripts expect: few have a `__main__` guard."""
    chosen = multiprocessing.get_start_method(allow_none=True)
    is_default = chosen == multiprocessing.get_all_start_methods()[0]  # any use of multiprocessing "chooses" that
    return START_METHOD if chosen is None or is_default else chosen


class _Nowhere(io.BytesIO):
    def write(self, data: object) -> int:
        return 0


class _Rehearsal(ForkingPickler):
    """Pickles as a worker's start will, and notes the first class or function that comes from the main module."""

    from_main = ""

    def reducer_override(self, item: object) -> Any:
        if isinstance(item, type | types.FunctionType) and item.__module__ == "__main__":
            self.from_main = self.from_main or item.__qualname__
        return NotImplemented


def _script_that_workers_import() -> Path | None:
    main = sys.modules["__main__"]
    if (spec := getattr(main, "__spec__", None)) and spec.name.rpartition(".")[2] == "__main__":
        return None
    path = Path(getattr(main, "__file__", ""))
    return path if path.is_file() else None


def obstacle_to_workers(*needs: object) -> str | None:
    """Why workers that need these objects cannot start, if so. Only a fork inherits everything."""
    if start_method() == "fork":
        return None
    script = _script_that_workers_import()
    if script and not _MAIN_GUARD.search(script.read_bytes()):
        return f'each would run {script.name} again, which has no `if __name__ == "__main__":`'
    rehearsal = _Rehearsal(_Nowhere(), pickle.HIGHEST_PROTOCOL)
    try:
        rehearsal.dump(needs)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        return f"the dataset and its functions must be pickled for them ({error})"
    except RuntimeError:  # multiprocessing's own locks and queues are pickled only while a process starts
        pass
    if rehearsal.from_main and not script:
        return f"they cannot import {rehearsal.from_main}; define it in a module"
    return None
