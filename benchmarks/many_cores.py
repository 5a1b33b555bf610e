"""An estimate, not a measurement, of what 16 and 64 cores could give a compiled training step.

    python benchmarks/many_cores.py

It times each kernel of the real schedule on one thread, and asks into how many chunks the kernel would be cut for so
many threads. A kernel then takes as long as the thread with the most chunks, and a barrier. That is measured on this
machine, and taken to grow with the logarithm of the threads. Python's share is left out, memory is taken to keep up,
and small chunks to be as efficient as large ones. So a real machine will give less.
"""

import math
import os
import statistics
import tempfile
from unittest import mock

from measuring import in_new_process, parser_for, race_workload

import oarlock as paddle
from oarlock.compiler.backends.cpu import profile, runtime
from oarlock.compiler.backends.cpu.codegen import contraction_kernel, map_kernel
from oarlock.compiler.backends.cpu.codegen.target import host_target
from oarlock.compiler.schedule import parallelize
from oarlock.compiler.schedule import steps as S
from oarlock.compiler.schedule.tile_rows import goes_tile_by_tile
from oarlock.ir.sizes import estimate

CORES = [16, 64]
WARM_STEPS, ROUNDS, CHAIN = 4, 5, 200
WORKLOADS = ["mnist", "resnet50", "ptb", "word2vec", "transformer", "pinn"]


def kernels_of(action):
    calls = []
    with profile.collecting(calls):
        action()
    return [kernel for call in calls for kernel in call.kernels]


def measure_barrier():
    """The time of a kernel that gives each thread next to nothing to do, and the number of threads."""

    @paddle.jit.to_static(full_graph=True)
    def chain(x):
        for _ in range(CHAIN):
            x = x - x.mean(0)
        return x

    x = paddle.ones([32 * runtime.threads(), 16])
    with mock.patch.object(parallelize, "_WORK_PER_CHUNK", 1 << 9):
        chain(x)
    kernels = [kernel for _ in range(50) for kernel in kernels_of(lambda: chain(x))]
    shared = [kernel.nanoseconds for kernel in kernels if chunks_of(kernel.step, runtime.threads()) > 1]
    return statistics.median(shared) / 1e9, runtime.threads()


def chunks_of(step, threads):
    if isinstance(step, S.Map | S.Contraction):
        generator = map_kernel if isinstance(step, S.Map) else contraction_kernel
        return max(1, estimate(generator.describe(step, host_target(), threads)[2]))
    if isinstance(step, S.Tiled):
        if not goes_tile_by_tile(step, threads):
            return step.count
        return round(statistics.harmonic_mean([chunks_of(inner, threads) for inner in step.body.steps]))
    return max(1, estimate(step.chunks)) if isinstance(step, S.LineCall) else 1


def measure_step(name):
    """The time of a step on one thread; and for each number of cores, its time without barriers and their count."""
    workload, adapter = race_workload(name)
    engine = adapter.build(name, workload, "step")
    for _ in range(WARM_STEPS):
        engine.step(0)
    rounds = [kernels_of(lambda: engine.step(0)) for _ in range(ROUNDS)]
    kernels = [min(same, key=lambda kernel: kernel.nanoseconds) for same in zip(*rounds)]

    def on(cores):
        cut = [(kernel, chunks_of(kernel.step, cores)) for kernel in kernels]
        longest = sum(kernel.nanoseconds * math.ceil(chunks / cores) / chunks for kernel, chunks in cut)
        return longest / 1e9, sum(kernel.runs for kernel, chunks in cut if chunks > 1)

    return on(1)[0], [on(cores) for cores in CORES]


def main():
    parser = parser_for(__doc__)
    parser.add_argument("workloads", nargs="*", default=WORKLOADS)
    names = parser.parse_args().workloads
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, OARLOCK_CACHE_DIR=folder):
        barrier, threads = in_new_process(measure_barrier)  # its schedule must not reach the user's cache
    if threads < 2:
        parser.error("measuring a barrier takes at least two threads")
    print(f"A barrier takes {barrier * 1e6:.2f} us on {threads} threads. All speed-ups are estimates.\n")
    columns = "".join(f" {cores} cores | With free barriers |" for cores in CORES)
    print(f"| Workload | One thread, ms | Barriers |{columns}\n|---|--:|--:|{'--:|--:|' * len(CORES)}")
    os.environ["OMP_NUM_THREADS"] = "1"
    for name in names:
        alone, estimates = in_new_process(measure_step, name)
        cells = "".join(
            f" {alone / (seconds + count * barrier * math.log(cores, threads)):.1f}x | {alone / seconds:.1f}x |"
            for cores, (seconds, count) in zip(CORES, estimates)
        )
        print(f"| {name} | {alone * 1e3:.1f} | {estimates[-1][1]:,} |{cells}", flush=True)


if __name__ == "__main__":
    main()
