"""Compiles on several cores. llvmlite lets only one thread into LLVM, so the other cores get a process each.

They start once a program has needed some compiling, and leave when it has needed none for a few seconds. Whatever they
fail to do, this process does itself.
"""

from __future__ import annotations

import atexit
import contextlib
import pickle
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from oarlock.compiler import progress
from oarlock.core.locks import in_forked_child

if TYPE_CHECKING:
    from oarlock.compiler.backends.cpu.machine_code import Machine

_WORTH_A_PROCESS = 30_000
"""Characters of LLVM's text, which take about half as long as starting one. More tends to follow."""
_MOST_HELPERS = 7
_MOST_UNCLAIMED = 512
_SWITCH_SECONDS = 1e-4
_LLVM_STACK_BYTES = 8 << 20


class _Job:
    def __init__(self, text: str, machine: Machine) -> None:
        self.text, self.machine, self.code = text, machine, b""
        self.is_over = threading.Event()
        """Set by the helper that took it, whether or not it gave any code."""


_usual_switch_seconds: list[float] = []
"""The interpreter's own interval, while a helper's thread has shortened it."""


@contextlib.contextmanager
def _prompt_thread_switches() -> Iterator[None]:
    """By default a thread waits 5 ms for the interpreter's lock, which is as long as a helper's job takes."""
    usual = sys.getswitchinterval()
    if usual < 2 * _SWITCH_SECONDS:  # another helper's thread has seen to it
        yield
        return
    _usual_switch_seconds[:] = [usual]
    sys.setswitchinterval(_SWITCH_SECONDS)
    try:
        yield
    finally:
        _restore_thread_switches()


@in_forked_child
def _restore_thread_switches() -> None:
    for usual in _usual_switch_seconds[:]:
        if sys.getswitchinterval() < 2 * _SWITCH_SECONDS:
            sys.setswitchinterval(usual)
    _usual_switch_seconds.clear()


class _Helper:
    def __init__(self) -> None:
        command = [sys.executable, "-P", str(Path(__file__).with_name("machine_code.py"))]
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
        self.is_ready = threading.Event()
        """It is clear while the process starts or works, and for good once it has failed."""
        self.wake(is_starting=True)

    def wake(self, *, is_starting: bool = False) -> None:
        self.is_ready.clear()
        with contextlib.suppress(RuntimeError):  # the process may start no more threads, or is exiting
            threading.Thread(target=self._work, args=(is_starting,), daemon=True).start()

    def _work(self, is_starting: bool) -> None:
        """Take jobs until none is left."""
        assert self.process.stdin and self.process.stdout
        with contextlib.suppress(OSError, ValueError, EOFError, pickle.UnpicklingError):
            if is_starting:
                pickle.load(self.process.stdout)
            with _prompt_thread_switches():
                while (job := _next()) is not None:
                    try:
                        pickle.dump((job.text, job.machine), self.process.stdin)
                        self.process.stdin.flush()
                        job.code = pickle.load(self.process.stdout)
                    finally:
                        job.is_over.set()
            self.is_ready.set()

    def end(self) -> None:
        self.process.kill()
        with contextlib.suppress(OSError), self.process:  # which closes the pipes and waits
            pass


_helpers: list[_Helper] = []
_jobs: dict[str, _Job] = {}
"""By key, from `start` until they are asked for."""
_waiting: deque[_Job] = deque()
"""The newest first, as backward needs the last layer's kernels before the first's."""
_unshared_characters = 0


def are_at_work() -> bool:
    return any(helper.process.poll() is None for helper in _helpers)


def hire_one(cores: int) -> None:
    """Start a helper ahead of its work, so that it loads LLVM while this process does."""
    _hire(_WORTH_A_PROCESS, min(cores - 1, 1))


def start(key: str, write: Callable[[], str], machine: Machine, cores: int) -> None:
    """Queue the text that `write` gives, unless that has been done. One thread at a time calls this or `finish`."""
    if key in _jobs:
        return
    _wake_helpers()
    job = _Job(write(), machine)
    _waiting.appendleft(job)
    _jobs[key] = job
    _hire(len(job.text), min(cores - 1, _MOST_HELPERS))


def leave_to_helpers() -> None:
    """Let the queue be worked off while this process does something else."""
    for key in list(_jobs)[:-_MOST_UNCLAIMED]:
        _take(_jobs.pop(key))
    _wake_helpers()


def finish(keys: Sequence[str], title: str) -> list[bytes]:
    """The object code of jobs that were started."""
    jobs = [_jobs.pop(key) for key in keys]
    untaken = sorted([job for job in jobs if _take(job)], key=lambda job: len(job.text), reverse=True)
    _waiting.extendleft(reversed(untaken))  # ahead of what is not needed yet
    for job in progress.slow(untaken, title):
        if _take(job):
            _wake_helpers()
            job.code = _compiled_here(job)
            job.is_over.set()
    for job in jobs:
        job.is_over.wait()
    return [job.code or _compiled_here(job) for job in jobs]


def _compiled_here(job: _Job) -> bytes:
    """A user's thread may have too small a stack for LLVM, so another then stands in for it."""
    from oarlock.compiler.backends.cpu import machine_code  # it loads LLVM, which `hire_one` must not wait for

    if threading.current_thread() is not threading.main_thread():
        from concurrent.futures import ThreadPoolExecutor

        usual = threading.stack_size(_LLVM_STACK_BYTES)
        with ThreadPoolExecutor(1) as stand_in:
            try:
                compiling = stand_in.submit(machine_code.compiled, job.text, job.machine)
            except RuntimeError:  # the process may start no more threads, or is exiting
                compiling = None
            finally:
                threading.stack_size(usual)
        if compiling is not None:
            return compiling.result()
    return machine_code.compiled(job.text, job.machine)


def _wake_helpers() -> None:
    for helper in _helpers:
        if _waiting and helper.is_ready.is_set() and helper.process.poll() is None:
            helper.wake()


def _next() -> _Job | None:
    try:
        return _waiting.popleft()
    except IndexError:
        return None


def _take(job: _Job) -> bool:
    """Whether it was still waiting."""
    try:
        _waiting.remove(job)
    except ValueError:
        return False
    return True


def _hire(characters: int, most: int) -> None:
    global _unshared_characters
    for helper in [helper for helper in _helpers if helper.process.poll() is not None]:
        _helpers.remove(helper)
        helper.end()
    if len(_helpers) >= most or getattr(sys, "frozen", False):  # a bundled application's executable is no Python
        return
    _unshared_characters += characters
    if _unshared_characters >= _WORTH_A_PROCESS * (len(_helpers) + 1):
        _unshared_characters = 0
        with contextlib.suppress(OSError):
            _helpers.append(_Helper())


@atexit.register
def dismiss() -> None:
    while _helpers:
        _helpers.pop().end()


@in_forked_child
def _leave_to_parent() -> None:
    _inherited.extend(_helpers)
    for shared in (_helpers, _jobs, _waiting):
        shared.clear()


_inherited: list[_Helper] = []
"""Kept, since dropping a parent's process would warn that it still runs."""
