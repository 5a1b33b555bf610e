"""Compile time against the number of operations, and the first training step of a process whose cache is warm.

python benchmarks/compile_time.py
"""

import os
import tempfile
from itertools import pairwise

import numpy as np
from measuring import in_new_process, median_seconds, parser_for, race_workload, seconds_of

import oarlock as paddle

OPS_IN_A_LAYER = 5


def first_call(ops):
    """Capture and compile a chain of layers, of widths that vary so that the kernels are not all alike."""
    widths = np.random.default_rng(0).integers(8, 16, ops // OPS_IN_A_LAYER + 1).tolist()
    layers = [(paddle.randn([inputs, outputs]), paddle.randn([outputs])) for inputs, outputs in pairwise(widths)]

    @paddle.jit.to_static(full_graph=True)
    def chain(x):
        for weight, bias in layers:
            x = x @ weight + bias
            x = paddle.tanh(x) * x - bias
        return x

    x = paddle.randn([8, widths[0]])
    return seconds_of(lambda: chain(x))


def first_and_steady_step(name, touched_bytes):
    workload, adapter = race_workload(name)
    engine = adapter.build(name, workload, "step")
    np.ones(touched_bytes, np.uint8)  # a virtual machine is slow to get memory that it has not used of late
    return seconds_of(lambda: engine.step(0)), median_seconds(lambda: engine.step(0), 0)


def main():
    parser = parser_for(__doc__)
    parser.add_argument("ops", nargs="*", type=int, default=[1_000, 3_000, 10_000])
    parser.add_argument("--workload", default="resnet50", help="the race's workload to start twice")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        print("| Operations | First call, cold cache, s | ms an operation |\n|--:|--:|--:|")
        for ops in options.ops:
            os.environ["OARLOCK_CACHE_DIR"] = tempfile.mkdtemp(dir=folder)
            seconds = in_new_process(first_call, ops)
            print(f"| {ops:,} | {seconds:.2f} | {seconds * 1e3 / ops:.2f} |", flush=True)
        print(f"\n| {options.workload} | First step, s | Steady step, s | Ratio |\n|---|--:|--:|--:|")
        os.environ["OARLOCK_CACHE_DIR"] = tempfile.mkdtemp(dir=folder)
        for cache, touched_bytes in (("Cold cache", 0), ("Warm cache", 0), ("Warm cache and memory", 1 << 30)):
            first, steady = in_new_process(first_and_steady_step, options.workload, touched_bytes)
            print(f"| {cache} | {first:.2f} | {steady:.3g} | {first / steady:.1f}x |", flush=True)


if __name__ == "__main__":
    main()
