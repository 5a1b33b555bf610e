"""A forked child can take every lock, whatever the parent's other threads were doing."""

import contextlib
import os
import signal
import threading

from support.processes import run_alone
from support.systems import needs_fork

import oarlock
from oarlock.core import locks


@contextlib.contextmanager
def held_by_another_thread(*held):
    has_them, may_leave = threading.Event(), threading.Event()

    def hold():
        with contextlib.ExitStack() as stack:
            for lock in held:
                stack.enter_context(lock)
            has_them.set()
            may_leave.wait()

    thread = threading.Thread(target=hold)
    thread.start()
    has_them.wait()
    try:
        yield may_leave
    finally:
        may_leave.set()
        thread.join()


def assert_holds_in_a_child(condition):
    if (child := os.fork()) == 0:
        signal.alarm(60)
        try:
            os._exit(0 if condition() else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


def only_abandoned_locks_are_repaired():
    repaired = []
    abandoned, own, free = (
        locks.Lock(lambda name=name: repaired.append(name)) for name in ("abandoned", "own", "free")
    )

    def child():
        own.release()  # raises unless this thread still holds it
        return abandoned.acquire() and free.acquire() and repaired == ["abandoned"]

    with held_by_another_thread(abandoned), own:
        assert_holds_in_a_child(child)
        assert abandoned.is_held_elsewhere()
    assert not repaired


def a_fork_waits_for_what_cannot_be_repaired():
    repaired = []
    lock = locks.delaying_forks(locks.Lock(lambda: repaired.append(True)))
    with held_by_another_thread(lock) as may_leave:
        threading.Timer(0.1, may_leave.set).start()
        assert_holds_in_a_child(lambda: may_leave.is_set() and not repaired)


def a_child_computes_whichever_locks_were_held():
    from oarlock.compiler.backends.cpu import linker

    def compute(size):
        x = oarlock.rand([size, size]) * 0 + 1
        return float((x @ x).sum()) == size**3

    assert compute(256)
    with held_by_another_thread(*(lock for lock in locks._locks if lock is not linker.lock)):
        assert_holds_in_a_child(lambda: compute(256) and compute(128))


def all_scenarios():
    only_abandoned_locks_are_repaired()
    a_child_computes_whichever_locks_were_held()
    a_fork_waits_for_what_cannot_be_repaired()


@needs_fork
def test_locks_in_a_child():
    run_alone(all_scenarios, OMP_NUM_THREADS=2, timeout=100)
