"""Locks that a forked child can always take. The package uses no other kind.

Only the thread that forks lives on in the child, so a plain lock that another thread held would stay held for ever.
"""

from __future__ import annotations

import _thread
import weakref
from collections.abc import Callable
from typing import Generic, Self, TypeVar, overload

from oarlock.core.platform.processes import at_fork

Result = TypeVar("Result")


class Lock(_thread.RLock):  # type: ignore[misc]
    """A reentrant lock that a child finds free, unless the thread that forked holds it.

    If a vanished thread held it, the child calls `repair`, to undo what that thread left half done.
    It extends the built-in lock, since Ctrl-C could strike inside an `__enter__` that was written in Python.
    """

    def __new__(cls, repair: Callable[[], object] | None = None) -> Self:
        return super().__new__(cls)

    def __init__(self, repair: Callable[[], object] | None = None) -> None:
        self.repair = repair
        _locks.add(self)

    def is_held_elsewhere(self) -> bool:
        if not self.acquire(blocking=False):
            return True
        self.release()
        return False


_locks: weakref.WeakSet[Lock] = weakref.WeakSet()


class cached_property(Generic[Result]):
    """`functools.cached_property` without the lock that it holds on Python 3.11.

    Threads that race may each compute a value, but all get the one that was stored first.
    """

    def __init__(self, compute: Callable[..., Result]) -> None:
        self.compute, self.__doc__ = compute, compute.__doc__

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type | None = None) -> Result: ...
    def __get__(self, instance: object, owner: type | None = None) -> Self | Result:
        if instance is None:
            return self
        fields: dict[str, Result] = vars(instance)
        return fields.setdefault(self.compute.__name__, self.compute(instance))


def delaying_forks(lock: Lock) -> Lock:
    """Make every fork wait for a module's lock, which guards state that nothing could repair, such as LLVM's."""
    at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    return lock


def in_forked_child(function: Callable[[], None]) -> Callable[[], None]:
    """Decorates a function that each child calls, once its locks are free."""
    at_fork(after_in_child=function)
    return function


@in_forked_child
def _free_abandoned_locks() -> None:
    abandoned = [lock for lock in _locks if lock.is_held_elsewhere()]
    for lock in abandoned:
        lock._at_fork_reinit()  # type: ignore[attr-defined]
    for lock in abandoned:  # only now, as a repair may take other locks
        if lock.repair is not None:
            lock.repair()
