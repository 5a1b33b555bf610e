"""`oarlock run --profile`: records from `import oarlock` until the process exits."""

from __future__ import annotations

import atexit
import os
import sys

from oarlock.profiler.collection import Collection
from oarlock.profiler.tables import summarize

VARIABLE = "OARLOCK_PROFILE"
"""Holds the trace's path. Child processes are profiled too if it has `{pid}` in it, to tell their files apart."""
_MOST_ROWS = 25


def start() -> None:
    path, process = os.environ[VARIABLE], os.getpid()
    if "{pid}" not in path:
        del os.environ[VARIABLE]
    path, collection = os.path.abspath(path.replace("{pid}", str(process))), Collection()
    collection.open()

    @atexit.register
    def report() -> None:
        if os.getpid() != process:
            return
        collection.close()
        print(f"\n{summarize(collection, most_rows=_MOST_ROWS)}\n", file=sys.stderr)
        try:
            collection.write_chrome_trace(path)
        except OSError as error:
            print(f"The trace could not be written: {error}", file=sys.stderr)
        else:
            cut = f" (without the last {collection.dropped:,} events)" if collection.dropped else ""
            print(f"Chrome trace: {path}{cut}", file=sys.stderr)
