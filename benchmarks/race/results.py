"""The race's results: for each workload and engine, either `step`, `warm_up` and `peak_mb`, or a `failure`."""

import json
import re
import statistics

PADDLES = ["paddle-eager", "paddle-static", "paddle-onednn"]
EAGER_TORCHES = ["torch-eager", "torch-nchw"]
PEERS = [*EAGER_TORCHES, "torch-compile", "jax-jit", *PADDLES]
OURS = ["oarlock-eager", "oarlock-compile", "oarlock-static", "oarlock-step"]
CONTESTS = [
    ("oarlock-step", "the best peer", PEERS),
    ("oarlock-static", "Paddle's best", PADDLES),
    ("oarlock-eager", "Paddle eager", ["paddle-eager"]),
    ("oarlock-eager", "PyTorch eager", EAGER_TORCHES),
    ("oarlock-compile", "PyTorch eager", EAGER_TORCHES),
]
ROW = re.compile(r"^(\w+) +(\w+-\w+) +(?:fails: (.*)|([\d.]+) ms +warm-up +([\d.]+) s +(\d+) MB)", re.MULTILINE)


def row(workload, engine, result):
    """One line of the printed table, which `parse` reads back."""
    if "failure" in result:
        return f"{workload:12} {engine:15} fails: {result['failure']}"
    figures = f"{result['step'] * 1e3:10.3f} ms  warm-up {result['warm_up']:6.2f} s  {result['peak_mb']:5.0f} MB"
    return f"{workload:12} {engine:15} {figures}"


def parse(text):
    """The results in the race's JSON, or in its printed table."""
    if text.lstrip().startswith("{"):
        return json.loads(text)
    results = {}
    for workload, engine, failure, step, warm_up, peak in ROW.findall(text):
        results.setdefault(workload, {})[engine] = (
            {"step": float(step) / 1e3, "warm_up": float(warm_up), "peak_mb": float(peak)}
            if step
            else {"failure": failure}
        )
    return results


def fastest(engines, names):
    """The shortest step among those of the named engines that finished, or None."""
    return min((engines[name]["step"] for name in names if "step" in engines.get(name, {})), default=None)


def verdicts(results):
    """A sentence for each contest. A workload that oarlock failed counts as zero; one with no rival is left out."""
    for ours, title, rivals in CONTESTS:
        ratios = [
            best / engines[ours].get("step", float("inf"))
            for engines in results.values()
            if ours in engines and (best := fastest(engines, rivals))
        ]
        if ratios:
            yield verdict(f"{ours} over {title}", ratios)


def verdict(title, ratios):
    mean = statistics.geometric_mean(ratios) if all(ratios) else 0.0
    return f"{title}: geometric mean {mean:.2f}x, worst {min(ratios):.2f}x, of {len(ratios)}"
