"""A compiled training step with a busy process on each core, against the same step on an idle machine.

    python benchmarks/busy_machine.py

A fair share of the cores would make it 2x. Threads that spin while they wait for each other would make it far more.
"""

import contextlib
import multiprocessing
import os
import statistics
import time

from measuring import parser_for, race_workload

WARM_STEPS, ROUNDS = 4, 5


def spin(core, started):
    os.sched_setaffinity(0, {core})
    started.wait()
    while multiprocessing.parent_process().is_alive():
        sum(range(1_000_000))


@contextlib.contextmanager
def busy_cores():
    context, cores = multiprocessing.get_context("spawn"), os.sched_getaffinity(0)
    started = context.Barrier(len(cores) + 1)
    processes = [context.Process(target=spin, args=(core, started), daemon=True) for core in cores]
    for process in processes:
        process.start()
    try:
        started.wait(timeout=60)
        yield
    finally:
        for process in processes:
            process.kill()
            process.join()


def mean_step(engine, duration):
    """The mean, as a median would hide the steps that lost their core."""
    start, steps = time.perf_counter(), 0
    while not steps or time.perf_counter() < start + duration:
        engine.step(0)
        steps += 1
    return (time.perf_counter() - start) / steps


def main():
    parser = parser_for(__doc__)
    parser.add_argument("workloads", nargs="*", default=["regression", "mnist", "transformer", "pinn"])
    parser.add_argument("--seconds", type=float, default=1.0, help="for each timing")
    options = parser.parse_args()
    print("| Workload | Idle, ms | Busy, ms | Ratio |\n|---|--:|--:|--:|")
    for name in options.workloads:
        workload, adapter = race_workload(name)
        engine = adapter.build(name, workload, "step")
        for _ in range(WARM_STEPS):
            engine.step(0)
        idle, busy = [], []
        for _ in range(ROUNDS):  # in turns, as a machine's speed drifts
            idle.append(mean_step(engine, options.seconds))
            with busy_cores():
                busy.append(mean_step(engine, options.seconds))
        idle, busy = statistics.mean(idle), statistics.mean(busy)
        print(f"| {name} | {idle * 1e3:.3f} | {busy * 1e3:.3f} | {busy / idle:.2f}x |", flush=True)


if __name__ == "__main__":
    main()
