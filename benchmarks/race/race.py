"""Time one training step of oarlock beside Paddle, PyTorch and JAX, in alternating rounds.

    python benchmarks/race/race.py --peers PEERS/bin/python [WORKLOAD or SET ...]

PEERS holds requirements.txt; `make bench` sets it up.
An engine counts only if its losses, and how far each weight and buffer moved, agree with the first peer's.
Speed-ups are peer time / oarlock time.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from results import OURS, PEERS, row, verdicts
from sets import SETS, WORKLOADS

HERE = Path(__file__).resolve().parent
ROUNDS = 5
# Without these Paddle cannot differentiate a third derivative under to_static.
PADDLE_PRIM = {"FLAGS_prim_all": "1", "FLAGS_prim_enable_dynamic": "1", "FLAGS_prim_vjp_skip_default_ops": "0"}
DEVICES = {
    "cpu": {"OARLOCK_DEVICE": "cpu", "TORCH_DEVICE": "cpu", "JAX_PLATFORMS": "cpu"},
    "xla:cpu": {"OARLOCK_DEVICE": "xla:cpu", "TORCH_DEVICE": "cpu", "JAX_PLATFORMS": "cpu"},
    "gpu": {
        "OARLOCK_DEVICE": "gpu",
        "FLAGS_cudnn_allow_tf32": "0",
        "TORCH_DEVICE": "cuda",
        "JAX_PLATFORMS": "cuda,cpu",
        "JAX_DEFAULT_MATMUL_PRECISION": "highest",  # float32 for all, so that they do the same arithmetic
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    },
}
# PyTorch's guide advises an allocator that keeps freed memory. This makes glibc's one, so that none need be installed.
KEEPING_MALLOC = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 34)}


def environment(engine):
    env = os.environ | {"OMP_NUM_THREADS": str(len(os.sched_getaffinity(0))), "PYTHONDONTWRITEBYTECODE": "1"}
    env |= {} if engine.startswith("oarlock") else KEEPING_MALLOC
    return {key: value for key, value in env.items() if key not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")}


def add_pythons(parser):
    parser.add_argument("--peers", required=True, help="a Python that has the peers")
    parser.add_argument("--oarlock", default=sys.executable, help="a Python that has oarlock (default: this one)")


class Runner:
    """A worker process. `failure` says why it dropped out, if it did."""

    def __init__(self, engine, workload, options):
        family, mode = engine.split("-")
        launcher = [options.oarlock, "-m", "oarlock", "run"] if family == "oarlock" else [options.peers]
        adapter = "on_paddle" if family == "oarlock" else f"on_{family}"
        env = environment(engine) | DEVICES[options.device]
        if engine == "oarlock-compile":
            env, mode = env | {"OARLOCK_COMPILE": "1"}, "eager"
        if family == "paddle" and workload == "pinn" and mode != "eager":
            env |= PADDLE_PRIM
        if options.cold:
            self.cache = tempfile.TemporaryDirectory()
            env |= {"OARLOCK_CACHE_DIR": self.cache.name, "TORCHINDUCTOR_CACHE_DIR": self.cache.name}
        self.log = tempfile.TemporaryFile("w+")  # noqa: SIM115 - it lives as long as the worker
        self.steps, self.failure, self.peak_mb = [], None, 0.0
        command = [*launcher, str(HERE / "worker.py"), workload, adapter, mode]
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self.log, text=True, env=env
        )
        self.start = self.answer()
        self.is_entered = "not_entered" not in (self.start or {})
        self.failure = self.failure if self.is_entered else self.start["not_entered"]

    def answer(self):
        if line := self.process.stdout.readline():
            return json.loads(line)
        self.log.seek(0)
        errors = [line for line in self.log.read().splitlines() if "Error" in line or "No module" in line]
        self.failure = (errors[-1].strip() if errors else f"exit status {self.process.wait()}")[:100]
        return None

    def race(self):
        time.sleep(0.25)  # lets the previous engine's threads stop spinning
        print(file=self.process.stdin, flush=True)
        if result := self.answer():
            self.steps.append(result["step"])
            self.peak_mb = result["peak_mb"]
            if not math.isclose(result["first_loss"], self.start["losses"][0], rel_tol=1e-4):
                self.failure = "the first loss is different after the weights were reset"

    def result(self):
        if self.failure:
            return {"failure": self.failure}
        return {"step": statistics.median(self.steps), "warm_up": self.start["warm_up"], "peak_mb": self.peak_mb}


def disagreement(start, reference):
    if not all(math.isclose(a, b, rel_tol=1e-3) for a, b in zip(start["losses"], reference["losses"], strict=True)):
        return f"losses {start['losses']} differ from {reference['losses']}"
    for name, distance in reference["moved"].items():
        if not math.isclose(start["moved"][name], distance, rel_tol=0.05):
            return f"{name} moved {start['moved'][name]:.3g}, not {distance:.3g}"
    return None


def measure(workload, options):
    """Print a row for each engine; return the results by engine."""
    runners = {engine: Runner(engine, workload, options) for engine in options.engines}
    reference = next((r.start for e, r in runners.items() if e in PEERS and not r.failure), None)
    for runner in runners.values():
        if reference and not runner.failure:
            runner.failure = disagreement(runner.start, reference)
    for _ in range(ROUNDS):
        for runner in runners.values():
            if not runner.failure:
                runner.race()
    results = {}
    for engine, runner in runners.items():
        runner.process.kill()
        runner.process.wait()
        if runner.is_entered:
            results[engine] = runner.result()
            print(row(workload, engine, results[engine]), flush=True)
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help=", ".join([*SETS, *WORKLOADS]))
    add_pythons(parser)
    parser.add_argument(
        "--engines", type=lambda text: text.split(","), default=PEERS + OURS, help=",".join(PEERS + OURS)
    )
    parser.add_argument("--device", choices=DEVICES, default="cpu", help="a GPU needs the peers' builds for it")
    parser.add_argument("--cold", action="store_true", help="start from empty compile caches")
    parser.add_argument("--json", type=Path, help="also write the results here")
    options = parser.parse_args()
    options.workloads = [name for word in options.workloads for name in SETS.get(word, [word])]
    if unknown := {*options.workloads} - {*WORKLOADS} | {*options.engines} - {*PEERS, *OURS}:
        parser.error(f"no such workload or engine: {', '.join(sorted(unknown))}")
    results = {workload: measure(workload, options) for workload in options.workloads}
    if options.json:
        options.json.parent.mkdir(parents=True, exist_ok=True)
        options.json.write_text(json.dumps(results, indent=1))
    print(*verdicts(results), sep="\n")


if __name__ == "__main__":
    main()
