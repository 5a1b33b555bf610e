"""Forks, and handing over to another program."""

from __future__ import annotations

import ctypes
import os
import signal
import sys
from collections.abc import Callable, Mapping
from typing import NoReturn

from oarlock.core.platform import libraries

START_METHOD = "fork" if sys.platform == "linux" else "spawn"
"""Windows has no fork, and the libraries of macOS do not survive one."""

if sys.platform == "win32":
    import subprocess

    _PROCESS_SET_QUOTA, _PROCESS_TERMINATE = 0x100, 0x1
    _KILL_ON_JOB_CLOSE, _SILENT_BREAKAWAY_OK = 0x2000, 0x1000
    _EXTENDED_LIMIT_INFORMATION = 9

    class _JobLimits(ctypes.Structure):
        _fields_ = (("times", ctypes.c_int64 * 2), ("flags", ctypes.c_uint32), ("others", ctypes.c_int64 * 15))

    def at_fork(**hooks: Callable[[], object]) -> None:
        """No process forks here."""

    def become(command: list[str], environment: Mapping[str, str]) -> NoReturn:
        """Windows cannot replace a process's program, so this one waits for it and passes on its exit status."""
        for interruption in (signal.SIGINT, signal.SIGBREAK):  # the console sends them to the child too
            signal.signal(interruption, lambda number, frame: None)
        child = subprocess.Popen(command, env=environment, close_fds=False)
        _end_with_this_process(child.pid)
        sys.exit(ctypes.c_int32(child.wait()).value)  # `exit` takes a crash's status only as a signed number

    def _end_with_this_process(pid: int) -> None:
        """The child's own children stay free, as they do when a process is killed elsewhere."""
        job = libraries.new_handle("CreateJobObjectW", None, None)
        limits = _JobLimits(flags=_KILL_ON_JOB_CLOSE | _SILENT_BREAKAWAY_OK)
        size = ctypes.sizeof(limits)
        libraries.kernel32.SetInformationJobObject(job, _EXTENDED_LIMIT_INFORMATION, ctypes.byref(limits), size)
        process = libraries.new_handle("OpenProcess", _PROCESS_SET_QUOTA | _PROCESS_TERMINATE, False, pid)
        libraries.kernel32.AssignProcessToJobObject(job, process)

    def yield_core() -> None:
        libraries.kernel32.SwitchToThread()

else:
    at_fork, yield_core = os.register_at_fork, os.sched_yield

    def become(command: list[str], environment: Mapping[str, str]) -> NoReturn:
        os.execve(command[0], command, environment)
