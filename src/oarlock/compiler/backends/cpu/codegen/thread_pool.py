"""The thread pool, as LLVM IR.

A job's chunks are dealt out in one run for each thread, which keeps a thread on the same part of consecutive
tensors. A thread that finishes its run claims chunks from others. The caller looks at every run, so it never waits for
a worker that is asleep or has lost its core, only for chunks that have begun. A worker looks only at the runs 1, 2, 4,
... places on, or the traffic between caches would grow with the square of their number.

Nothing relies on x86's order of memory. The caller publishes a job by releasing the runs, which a claim acquires, and
a thread publishes its results by counting down the unfinished chunks, which the caller acquires.
"""

from __future__ import annotations

import enum

from oarlock.compiler.backends.cpu.codegen import system_calls
from oarlock.compiler.backends.cpu.codegen.abi import Register
from oarlock.compiler.backends.cpu.codegen.emitter import I1, I32, I64, Function, Int, Module, Val

CACHE_LINE_WORDS = 16
_SPINS = 20_000
"""How often an idle worker looks for work before it sleeps: about a millisecond, which spans a step's Python."""
_SPINS_BETWEEN_YIELDS = 256
_FULL_SYSTEM = 15


class Pool(enum.IntEnum):
    """The words of the pool's state. Those that threads contend for have a cache line each."""

    THREADS = 0
    IS_CROWDED = 1
    """The threads outnumber the cores. Only then do they yield, as another process would keep the core for long."""
    IS_TAKEN = 1 * CACHE_LINE_WORDS
    EPOCH = 2 * CACHE_LINE_WORDS
    """Changes with each job."""
    SLEEPERS = EPOCH + 1
    ROUTINE = EPOCH + 2
    ARGUMENTS = EPOCH + 3
    FRAME = EPOCH + 4
    UNFINISHED = 3 * CACHE_LINE_WORDS
    MUTEX = 4 * CACHE_LINE_WORDS
    CONDITION = 5 * CACHE_LINE_WORDS
    RUNS = 6 * CACHE_LINE_WORDS
    """A cache line for each thread, whose first word has its run's end above its next chunk."""


class Worker(enum.IntEnum):
    """What a new worker finds in the first words of its scratch memory."""

    POOL = 0
    NUMBER = 1


def _load(f: Function, address: Int) -> Val:
    return f.emit(I64, f"load atomic i64, {f.pointer(address)} seq_cst, align 8")


def _store(f: Function, address: Int, value: Int) -> None:
    f.do(f"store atomic {f.integer(value)}, {f.pointer(address)} release, align 8")


def _add(f: Function, address: Int, amount: Int) -> Val:
    return f.emit(I64, f"atomicrmw add {f.pointer(address)}, {f.integer(amount)} seq_cst")


def _exchange(f: Function, address: Int, old: Int, new: Int) -> Val:
    outcome = f.emit(I64, f"cmpxchg {f.pointer(address)}, {f.integer(old)}, {f.integer(new)} seq_cst seq_cst")
    return f.emit(I1, f"extractvalue {{i64, i1}} {outcome.name}, 1")


def _relax(f: Function, pool: Val, spins: Val) -> None:
    if f.module.target.is_x86:
        f.call(None, "llvm.x86.sse2.pause")
    else:  # Arm's `yield` takes no time on most cores, whereas `isb` waits about as long as `pause`
        f.call(None, "llvm.aarch64.isb", f.constant(_FULL_SYSTEM, I32))
    is_due = (spins % _SPINS_BETWEEN_YIELDS).equals(_SPINS_BETWEEN_YIELDS - 1)
    with f.when(is_due & f.word(pool, Pool.IS_CROWDED).differs(0)):
        system_calls.yield_core(f)


def add_thread_pool(module: Module) -> None:
    _work(module.function("work", 3))
    _worker(module.function("worker", 1))
    _run_chunks(module.function("run_chunks", 5))


def _work(f: Function) -> None:
    """Claim and run chunks until none is left, starting with one thread's own."""
    pool, own, scratch = f.parameters
    threads, finished, distance = f.word(pool, Pool.THREADS), f.variable(0), f.variable(0)
    with f.repeat() as leave_if:
        turn = distance.value
        leave_if(turn >= threads)
        distance.value = turn + own.equals(0).select(f.integer(1), f.maximum(turn, 1))
        run = pool + 8 * (Pool.RUNS + (own + turn) % threads * CACHE_LINE_WORDS)
        with f.repeat() as stop_if:
            state = _load(f, run)
            chunk, end = state & 0xFFFFFFFF, state >> 32
            stop_if(chunk >= end)
            is_own = turn.equals(0)  # a thief takes from the far end
            with f.when(_exchange(f, run, state, is_own.select(state + 1, state - (1 << 32)))):
                # The job cannot end while this chunk is unfinished, so its fields are safe to read.
                routine, arguments, frame = (
                    f.word(pool, field) for field in (Pool.ROUTINE, Pool.ARGUMENTS, Pool.FRAME)
                )
                f.call_address(routine, arguments, is_own.select(chunk, end - 1), frame, scratch)
                finished.value += 1
    with f.when(finished.value > 0):
        _add(f, pool + 8 * Pool.UNFINISHED, -finished.value)


def _worker(f: Function) -> None:
    (scratch,) = f.parameters
    pool, own = f.word(scratch, Worker.POOL), f.word(scratch, Worker.NUMBER)
    epoch, sleepers, mutex = (pool + 8 * field for field in (Pool.EPOCH, Pool.SLEEPERS, Pool.MUTEX))
    with f.repeat():
        seen, spins = _load(f, epoch), f.variable(0)
        f.call(I64, "work", pool, own, scratch)
        with f.repeat() as stop_if:
            stop_if(_load(f, epoch).differs(seen))
            _relax(f, pool, spins.value)
            spins.value += 1
            with f.when(spins.value > _SPINS):
                system_calls.lock(f, mutex)
                _add(f, sleepers, 1)
                with f.when(_load(f, epoch).equals(seen)):
                    system_calls.sleep(f, pool + 8 * Pool.CONDITION, mutex)
                _add(f, sleepers, -1)
                system_calls.unlock(f, mutex)


def _run_chunks(f: Function) -> None:
    pool, routine, arguments, chunks, frame = f.parameters
    scratch, is_shared = f.word(frame, Register.SCRATCH), f.variable(f.constant(0, I1))
    with f.when(pool.differs(0) & (chunks < 1 << 31)), f.when(f.word(pool, Pool.THREADS) > 1):
        is_shared.value = _exchange(f, pool + 8 * Pool.IS_TAKEN, 0, 1)
    with f.when(~is_shared.value):  # another Python thread has the pool, or this is a tile, or there is one thread
        with f.count(0, chunks) as chunk:
            f.call_address(routine, arguments, chunk, frame, scratch)
        f.leave()
    for field, value in {
        Pool.ROUTINE: routine,
        Pool.ARGUMENTS: arguments,
        Pool.FRAME: frame,
        Pool.UNFINISHED: chunks,
    }.items():
        f.set_word(pool, field, value)
    threads = f.word(pool, Pool.THREADS)
    with f.count(0, threads) as thread:
        start, end = ((chunks * n + threads - 1) // threads for n in (thread, thread + 1))
        with f.when(start < end):  # the last job left every run empty
            _store(f, pool + 8 * (Pool.RUNS + thread * CACHE_LINE_WORDS), end << 32 | start)
    _add(f, pool + 8 * Pool.EPOCH, 1)
    with f.when(_load(f, pool + 8 * Pool.SLEEPERS) > 0):
        system_calls.lock(f, pool + 8 * Pool.MUTEX)
        system_calls.wake_all(f, pool + 8 * Pool.CONDITION)
        system_calls.unlock(f, pool + 8 * Pool.MUTEX)
    f.call(I64, "work", pool, 0, scratch)
    spins = f.variable(0)
    with f.repeat() as stop_if:
        stop_if(_load(f, pool + 8 * Pool.UNFINISHED).equals(0))
        _relax(f, pool, spins.value)
        spins.value += 1
    _store(f, pool + 8 * Pool.IS_TAKEN, 0)
