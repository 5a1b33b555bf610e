"""Shares the cores among calls that ask for a fair part, as those of predictors do.

Each such call has a team of workers to itself while it runs. Other calls use the process's one common team.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import NamedTuple

from oarlock.core.locks import Lock, in_forked_child
from oarlock.core.platform.cores import thread_count, usable_cores


class Team:
    def __init__(self, size: int) -> None:
        self.size = size
        """The calling thread counts as one."""
        self.pool_address = 0
        """Zero until a program has something to share out, which starts the workers."""


class CoreShare(NamedTuple):
    team: Team
    most_threads: int
    """What the call would have if it ran alone. Its kernels are cut into chunks for so many."""


_lock = Lock()
_running: dict[int, CoreShare] = {}
"""By the calling thread."""
_idle: dict[int, list[Team]] = collections.defaultdict(list)
"""By size."""
_cores = functools.cache(usable_cores)
_common: list[CoreShare] = []


def _common_share() -> CoreShare:
    if not _common:
        with _lock:
            size = thread_count()
            _common[:] = _common or [CoreShare(Team(size), size)]
    return _common[0]


def current_share() -> CoreShare:
    return _running.get(threading.get_ident()) or _common_share()


@contextlib.contextmanager
def fair_share(most_threads: int | None) -> Iterator[None]:
    """Within it, this thread's programs use an equal part of the cores, by how many calls run when it begins.

    With None, the calls share the process's own number of threads instead.
    """
    caller, common = threading.get_ident(), _common_share().team
    available = common.size if most_threads is None else _cores()
    alone = min(available, most_threads or available)
    try:
        with _lock:
            size = max(1, min(alone, available // (len(_running) + 1)))
            if size == common.size and all(share.team is not common for share in _running.values()):
                team = common
            else:
                team = _idle[size].pop() if _idle[size] else Team(size)
            _running[caller] = CoreShare(team, alone)
        yield
    finally:
        with _lock:
            if (share := _running.pop(caller, None)) and share.team is not common:
                _idle[share.team.size].append(share.team)


@in_forked_child
def _forget_workers() -> None:
    for table in (_running, _idle, _common):
        table.clear()
    _cores.cache_clear()
