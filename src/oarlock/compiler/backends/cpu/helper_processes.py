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
from collections.abc import Sequence

from oarlock.compiler import progress
from oarlock.compiler.backends.cpu import machine_code
from oarlock.compiler.backends.cpu.machine_code import Machine
from oarlock.core.locks import in_forked_child

_WORTH_A_PROCESS = 150_000
"""Characters of LLVM's text, which take about twice as long as starting one."""
_MOST_HELPERS = 7


class _Helper:
    def __init__(self) -> None:
        command = [sys.executable, "-P", machine_code.__file__]
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
        self.is_ready = threading.Event()
        """It is clear while the process starts or works, and for good once it has failed."""
        threading.Thread(target=self.work, args=(None, deque(), {}), daemon=True).start()

    def work(self, machine: Machine | None, waiting: deque[str], done: dict[str, bytes]) -> None:
        """Take texts until none is left. Without a machine, only wait for the process's greeting."""
        assert self.process.stdin and self.process.stdout
        with contextlib.suppress(OSError, ValueError, EOFError, pickle.UnpicklingError):
            if machine is None:
                pickle.load(self.process.stdout)
            while (text := _next(waiting)) is not None:
                pickle.dump((text, machine), self.process.stdin)
                self.process.stdin.flush()
                done[text] = pickle.load(self.process.stdout)
            self.is_ready.set()

    def end(self) -> None:
        self.process.kill()
        with contextlib.suppress(OSError), self.process:  # which closes the pipes and waits
            pass


_helpers: list[_Helper] = []
_unshared_characters = 0


def all_compiled(texts: Sequence[str], machine: Machine, cores: int, title: str) -> list[bytes]:
    """The object code of each text. One thread calls this at a time."""
    waiting, done, threads = deque(sorted(texts, key=len, reverse=True)), dict[str, bytes](), []
    _hire(sum(map(len, texts)), min(cores - 1, _MOST_HELPERS))
    try:
        for _ in progress.slow(texts, title):
            if (text := _next(waiting)) is None:
                break
            for helper in _helpers:
                if waiting and helper.is_ready.is_set():
                    helper.is_ready.clear()
                    threads.append(threading.Thread(target=helper.work, args=(machine, waiting, done), daemon=True))
                    threads[-1].start()
            done[text] = machine_code.compiled(text, machine)
    finally:
        waiting.clear()
    for thread in threads:
        thread.join()
    return [done.get(text) or machine_code.compiled(text, machine) for text in texts]


def _next(waiting: deque[str]) -> str | None:
    try:
        return waiting.popleft()
    except IndexError:
        return None


def _hire(characters: int, most: int) -> None:
    global _unshared_characters
    for helper in [helper for helper in _helpers if helper.process.poll() is not None]:
        _helpers.remove(helper)
        helper.end()
    _unshared_characters += characters
    if getattr(sys, "frozen", False):  # a bundled application's executable is no Python
        return
    while len(_helpers) < most and _unshared_characters >= _WORTH_A_PROCESS:
        _unshared_characters -= _WORTH_A_PROCESS
        with contextlib.suppress(OSError, RuntimeError):
            _helpers.append(_Helper())
    _unshared_characters %= _WORTH_A_PROCESS


@atexit.register
def dismiss() -> None:
    while _helpers:
        _helpers.pop().end()


@in_forked_child
def _leave_to_parent() -> None:
    _inherited.extend(_helpers)
    _helpers.clear()


_inherited: list[_Helper] = []
"""Kept, since dropping a parent's process would warn that it still runs."""
