"""The speed-up of two single-threaded ranks over one, and what follows from it for many machines.

    python benchmarks/data_parallel.py

Each rank has a batch of the same size, so two ranks at best train on twice as many images in a second.
One rank and two take turns, and the best round of each counts.
It prints Markdown for docs/scaling-out.md.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import time

import oarlock as paddle
from oarlock.comm.world import current_job

MACHINES = (8, 64)
NETWORKS = {"10 Gbit/s": (10e9 / 8, 50e-6), "100 Gbit/s": (100e9 / 8, 5e-6)}
"""Bytes a second, and the seconds that a message takes to start."""
CORES, IMAGES_PER_MACHINE = 16, 64
BUCKET_BYTES = 25 << 20


def train(options):
    """One rank's part. Rank 0 prints the medians over the steps."""
    dist = paddle.distributed
    dist.init_parallel_env()
    model = paddle.DataParallel(getattr(paddle.vision.models, options.model)())
    optimizer = paddle.optimizer.Momentum(1e-3, parameters=model.parameters())
    images = paddle.randn([options.batch, 3, options.size, options.size])
    labels = paddle.randint(0, 1000, [options.batch])

    def step(images, labels):
        paddle.nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
        optimizer.clear_grad(set_to_zero=False)

    def clocks():
        return time.perf_counter(), current_job().seconds if dist.is_initialized() else 0.0

    step, times = step if options.eager else paddle.jit.to_static(step, full_graph=True), []
    for _ in range(options.warm_up + options.steps):
        before = clocks()
        step(images, labels)
        times.append([after - start for start, after in zip(before, clocks())])
    dist.all_gather_object(every := [], times[options.warm_up :])
    if dist.get_rank() == 0:
        steps = list(zip(*every))
        figures = {
            "step": statistics.median(max(whole for whole, _ in ranks) for ranks in steps),
            "collectives": statistics.median(statistics.mean(part for _, part in ranks) for ranks in steps),
            "exchange": statistics.median(min(part for _, part in ranks) for ranks in steps),  # the last to arrive
            "bytes": sum(4 * parameter.size for parameter in model.parameters() if parameter.trainable),
        }
        print(json.dumps(figures))


def measure(ranks):
    command = [sys.executable, "-m", "oarlock", "run", "--nproc", str(ranks), __file__, *sys.argv[1:], "--as-rank"]
    done = subprocess.run(command, env=os.environ | {"OMP_NUM_THREADS": "1"}, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def ring_seconds(nbytes, machines, bandwidth, latency):
    """A ring all-reduce sends each bucket round twice, a part at a time."""
    return 2 * (machines - 1) * (nbytes / machines / bandwidth + math.ceil(nbytes / BUCKET_BYTES) * latency)


def report(options, one, two):
    print(f"{options.model}, {options.batch} images of {options.size}x{options.size} per rank, one thread per rank:\n")
    print("| Ranks | Step | Images/s | Speed-up | In collectives | Of that, not waiting |\n|---|---|---|---|---|---|")
    for ranks, found in ((1, one), (2, two)):
        step = found["step"]
        shares = f"{found['collectives'] / step:.1%} | {found['exchange'] / step:.1%}"
        speed = f"{ranks * options.batch / step:.2f} | {ranks * one['step'] / step:.2f}x"
        print(f"| {ranks} | {step * 1e3:.0f} ms | {speed} | {shares} |")
    compute = one["step"] / options.batch * IMAGES_PER_MACHINE / CORES
    overhead = max(two["step"] - one["step"], two["exchange"])
    print(
        f"\n**An estimate, not a measurement.** Each machine is one rank with {CORES} cores and {IMAGES_PER_MACHINE}"
        f" images.\nA step is {compute * 1e3:.0f} ms of computing (the measured rate on each core), plus the"
        f" {overhead * 1e3:.0f} ms that a second rank added,\nplus a ring all-reduce of {one['bytes'] / 1e6:.0f} MB"
        " at the network's full speed.\n"
    )
    print("| Machines | Network | All-reduce | Images/s | Speed-up over one machine |\n|---|---|---|---|---|")
    for machines in MACHINES:
        for name, link in NETWORKS.items():
            ring = ring_seconds(one["bytes"], machines, *link)
            step = compute + overhead + ring
            speed = f"{machines * IMAGES_PER_MACHINE / step:.0f} | {machines * compute / step:.1f}x"
            print(f"| {machines} | {name} | {ring * 1e3:.0f} ms | {speed} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="resnet50", help="a name in paddle.vision.models")
    parser.add_argument("--batch", type=int, default=4, help="images per rank")
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--warm-up", type=int, default=2)
    parser.add_argument("--steps", type=int, default=5)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--eager", action="store_true", help="do not compile the step")
    parser.add_argument("--as-rank", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.as_rank:
        train(options)
    else:
        rounds = [(measure(1), measure(2)) for _ in range(options.rounds)]
        report(options, *(min(runs, key=lambda found: found["step"]) for runs in zip(*rounds)))


if __name__ == "__main__":
    main()
