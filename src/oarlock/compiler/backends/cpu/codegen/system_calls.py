"""What generated code asks of the operating system: the time, huge pages, and a thread's sleep."""

from __future__ import annotations

from oarlock.compiler.backends.cpu.codegen.emitter import I32, Function, Val

_NANOSECONDS = 1_000_000_000
_CLOCK_MONOTONIC = 1
_CLOCK_UPTIME_RAW = 8
"""That of macOS, whose monotonic clock counts only microseconds."""
_INFINITE = -1
_MADV_HUGEPAGE, _HUGE_PAGE_BYTES = 14, 2 << 20


def now(f: Function) -> Val:
    """In nanoseconds, from some fixed moment."""
    words, target = f.on_stack(16), f.module.target
    if target.is_windows:
        f.call(I32, "QueryPerformanceCounter", words)
        f.call(I32, "QueryPerformanceFrequency", words + 8)
        ticks, rate = f.word(words, 0), f.word(words, 1)
        seconds, rest = ticks // rate, ticks % rate * _NANOSECONDS // rate
    else:
        f.call(I32, "clock_gettime", f.constant(_CLOCK_UPTIME_RAW if target.is_macos else _CLOCK_MONOTONIC, I32), words)
        seconds, rest = f.word(words, 0), f.word(words, 1)
    return f.integer(seconds * _NANOSECONDS + rest)


def prefer_huge_pages(f: Function, address: Val, nbytes: Val) -> None:
    """As NumPy does for large arrays on Linux. The first touch of small pages can cost more than the work on them."""
    if not f.module.target.is_windows and not f.module.target.is_macos:
        start, end = (address + (_HUGE_PAGE_BYTES - 1)) & -_HUGE_PAGE_BYTES, (address + nbytes) & -_HUGE_PAGE_BYTES
        with f.when(end > start):
            f.call(I32, "madvise", start, end - start, f.constant(_MADV_HUGEPAGE, I32))


def _call(f: Function, posix: str, windows: str, *arguments: Val) -> None:
    f.call(None, windows if f.module.target.is_windows else posix, *arguments)


def lock(f: Function, mutex: Val) -> None:
    _call(f, "pthread_mutex_lock", "AcquireSRWLockExclusive", mutex)


def unlock(f: Function, mutex: Val) -> None:
    _call(f, "pthread_mutex_unlock", "ReleaseSRWLockExclusive", mutex)


def sleep(f: Function, condition: Val, mutex: Val) -> None:
    """Until `wake_all`, or less. The mutex is free meanwhile."""
    if f.module.target.is_windows:
        f.call(None, "SleepConditionVariableSRW", condition, mutex, f.constant(_INFINITE, I32), f.constant(0, I32))
    else:
        f.call(None, "pthread_cond_wait", condition, mutex)


def wake_all(f: Function, condition: Val) -> None:
    _call(f, "pthread_cond_broadcast", "WakeAllConditionVariable", condition)


def yield_core(f: Function) -> None:
    _call(f, "sched_yield", "SwitchToThread")
