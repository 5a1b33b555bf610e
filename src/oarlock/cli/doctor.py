"""`oarlock doctor`: what this machine offers, and whether compiled code works on it. Exits with 1 if not."""

from __future__ import annotations

import argparse
import importlib.metadata
import os
import platform
from collections.abc import Callable
from typing import Any

import numpy as np

import oarlock as paddle
from oarlock.core.graph import Graph
from oarlock.core.platform.cores import thread_count
from oarlock.core.platform.files import scratch_path
from oarlock.core.recording import trace

_EXTRAS = {"vision": "pillow", "mpi": "mpi4py", "onnx": "onnx", "xla": "jax"}
_NOTABLE_FEATURES = ("sse4.2", "avx", "avx2", "fma", "f16c", "avx512f", "avx512vl", "avx512bw", "neon", "sve")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def _version(package: str) -> str:
    try:
        return f"{package} {importlib.metadata.version(package)}"
    except importlib.metadata.PackageNotFoundError:
        return ""


def _versions() -> str:
    return ", ".join(filter(None, map(_version, ("oarlock", "numpy", "llvmlite"))))


def _python() -> str:
    return f"{platform.python_version()} on {platform.system()} {platform.machine()}"


def _cpu() -> str:
    from oarlock.compiler.backends.cpu.codegen.target import host_target

    target = host_target()
    features = [name for name in _NOTABLE_FEATURES if f"+{name}" in target.features.split(",")]
    return ", ".join([target.cpu, f"{target.registers} vectors of {8 * target.vector_bytes} bits", *features])


def _threads() -> str:
    return f"{thread_count()} (the machine has {os.cpu_count()} logical cores)"


def _cache() -> str:
    from oarlock.compiler.cache.store import MOST_BYTES, cache_folder

    folder = cache_folder()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        sizes = [path.stat().st_size for path in folder.iterdir()]
        probe = scratch_path(folder)
        probe.touch()
        probe.unlink()
    except OSError as error:
        return f"{folder} cannot be used ({error.strerror}), so each run compiles afresh; set OARLOCK_CACHE_DIR"
    return f"{folder}, {len(sizes)} entries, {sum(sizes) / 2**20:.1f} of at most {MOST_BYTES >> 20} MiB"


def _extras() -> str:
    return "\n".join(
        f"{extra}: {_version(package) or f'not installed (pip install oarlock[{extra}])'}"
        for extra, package in _EXTRAS.items()
    )


def _switches() -> str:
    prefixes = "OARLOCK_", "FLAGS_", "OMP_NUM_THREADS"
    return "\n".join(f"{k}={v}" for k, v in sorted(os.environ.items()) if k.startswith(prefixes)) or "none set"


def _layer(x: Any, w: Any) -> Any:
    return paddle.tanh(x @ w).sum()


def _check_layer(function: Callable[..., Any]) -> str:
    generator = np.random.default_rng(0)
    x, w = (generator.normal(0, 0.1, shape).astype("float32") for shape in ((515, 131), (131, 259)))
    weight = paddle.to_tensor(w, stop_gradient=False)
    total = function(paddle.to_tensor(x), weight)
    total.backward()
    y = np.tanh(x.astype("float64") @ w)
    np.testing.assert_allclose(float(total), y.sum(), atol=1e-2)
    np.testing.assert_allclose(np.asarray(weight.grad), x.T @ (1 - y * y), atol=1e-3)
    return "ok: a layer and its gradient agree with NumPy"


def _halved_below_one(x: Any) -> Any:
    return paddle.static.nn.while_loop(lambda x: x.max() >= 1, lambda x: [x / 2], [x])


def _check_loop() -> str:
    x = paddle.to_tensor([3.0, 40.0])
    (found,) = Graph(trace(_halved_below_one, [x.ir_type]), "doctor")([x])
    np.testing.assert_array_equal(found.numpy(), [3 / 64, 40 / 64])
    return "ok: a compiled loop stops where it should"


_ROWS: dict[str, Callable[[], str]] = {
    "packages": _versions,
    "Python": _python,
    "CPU": _cpu,
    "threads": _threads,
    "cache": _cache,
    "extras": _extras,
    "switches": _switches,
    "eager": lambda: _check_layer(_layer),
    "compiled": lambda: _check_layer(paddle.jit.to_static(_layer, full_graph=True)),
    "control flow": _check_loop,
}


def main(options: argparse.Namespace) -> int:
    width, failures = max(map(len, _ROWS)) + 2, 0
    for name, find in _ROWS.items():
        try:
            text = find()
        except Exception as error:  # whatever is broken, the other rows still help
            text, failures = f"FAILED: {type(error).__name__}: {str(error).strip()}", failures + 1
        print(name.ljust(width) + text.replace("\n", "\n" + " " * width), flush=True)
    print(f"\n{failures} of the checks failed." if failures else "\noarlock works on this machine.")
    return int(failures > 0)
