"""Saves the samples of the op table with oarlock, and has real Paddle run the files. It is not part of the tests.

    PYTHONPATH=tests python tools/check_in_paddle.py PADDLE_PYTHON... [--predictor] [--samples N] [--only NAME ...]

Each PADDLE_PYTHON is the interpreter of another environment, which has Paddle. One process of each reads all the files.
The first sample of a row is saved with its first sizes unknown. Results are compared with the row's reference.
"""

import argparse
import faulthandler
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

SAVED_FOR_INFERENCE = ("batch_norm_training",)
"""The rows whose saved form computes something else on purpose."""


def run_model(prefix, arrays, by_predictor):
    import paddle

    if not by_predictor:
        results = paddle.jit.load(prefix)(*map(paddle.to_tensor, arrays))
        return [result.numpy() for result in (results if isinstance(results, list | tuple) else [results])]
    weights = Path(f"{prefix}.pdiparams")
    config = paddle.inference.Config(f"{prefix}.json", str(weights) if weights.exists() else "")
    config.disable_glog_info()
    if '_interp"' in Path(f"{prefix}.json").read_text():  # which fails with oneDNN, also in Paddle's own files
        config.disable_mkldnn()
    predictor = paddle.inference.create_predictor(config)
    for number, array in enumerate(arrays):
        predictor.get_input_handle(f"x{number}").copy_from_cpu(array)
    predictor.run()
    return [predictor.get_output_handle(name).copy_to_cpu() for name in predictor.get_output_names()]


def run_models(folder, engine):
    """In Paddle's process. A model's `.error` file is written first, so that one that crashes is not tried again."""
    for inputs in sorted(Path(folder).glob("*.in.npz")):
        prefix = str(inputs).removesuffix(".in.npz")
        error = Path(f"{prefix}.error")
        if error.exists() or Path(f"{prefix}.out.npz").exists():
            continue
        error.write_text("Paddle crashed or hung")
        faulthandler.dump_traceback_later(20, exit=True)
        try:
            np.savez(f"{prefix}.out.npz", *run_model(prefix, list(np.load(inputs).values()), engine == "predictor"))
            error.unlink()
        except Exception as problem:
            error.write_text(" ".join(str(problem).split())[-300:])
    Path(folder, "finished").touch()


def save(case, sample, prefix):
    """Whether the sample could be saved."""
    from ops import harness

    import oarlock
    from oarlock.core.errors import CaptureError
    from oarlock.interop.export import ExportError

    def function(*tensors):
        return harness.results_of(sample.apply(case.op, tensors))

    if not all(isinstance(result, oarlock.Tensor) for result in function(*map(oarlock.to_tensor, sample.arrays))):
        return False
    for varies in (sample is case.samples[0], False):
        shapes = [[-1 if varies and not axis and n > 1 else n for axis, n in enumerate(x.shape)] for x in sample.arrays]
        specs = [oarlock.static.InputSpec(s, x.dtype, f"x{n}") for n, (s, x) in enumerate(zip(shapes, sample.arrays))]
        try:
            oarlock.jit.save(function, prefix, specs)
        except (CaptureError, ExportError):
            continue
        np.savez(f"{prefix}.in.npz", *sample.arrays)
        return True
    return False


def difference(case, sample, prefix):
    from ops import harness

    import oarlock

    if (error := Path(f"{prefix}.error")).exists():
        return error.read_text()
    try:
        harness.assert_matches(case, sample, list(map(oarlock.to_tensor, np.load(f"{prefix}.out.npz").values())))
    except AssertionError as mismatch:
        if str(case) == "topk" and len(np.unique(sample.arrays[0])) < sample.arrays[0].size:
            return None  # Paddle leaves the order of equal elements open
        return " ".join(str(mismatch).split())[:300]
    return None


def chosen_samples(options):
    from ops import harness

    for file, module in harness.case_modules().items():
        for row, case in enumerate(module.CASES):
            if "interpreted" in case.skip_modes or str(case) in SAVED_FOR_INFERENCE:
                continue
            if options.only and str(case) not in options.only:
                continue
            for number, sample in enumerate(case.samples[: options.samples]):
                if all(array.dtype.name != "bfloat16" for array in sample.arrays):  # NumPy's files cannot hold it
                    yield f"{file}-{row}-{case}-{number}".replace(" ", "_").replace("/", "_"), case, sample


def read_all(python, folder, engine):
    """Paddle is started again after each model that crashes it."""
    for pattern in ("*.out.npz", "*.error", "finished"):
        for stale in Path(folder).glob(pattern):
            stale.unlink()
    while not Path(folder, "finished").exists():
        done = len(list(Path(folder).iterdir()))
        run = subprocess.run([python, __file__, "--run", folder, engine], capture_output=True, check=False)
        if len(list(Path(folder).iterdir())) == done:
            sys.exit(f"Paddle did not start:\n{run.stderr.decode(errors='replace')}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("paddle_python", nargs="+")
    parser.add_argument("--predictor", action="store_true", help="use paddle.inference in place of jit.load")
    parser.add_argument("--samples", type=int, help="how many samples of each row; by default all")
    parser.add_argument("--only", nargs="+", help="the names of the rows to check")
    options, failed = parser.parse_args(), False
    with tempfile.TemporaryDirectory() as folder:
        samples = {f"{folder}/{name}": (case, sample) for name, case, sample in chosen_samples(options)}
        saved = {prefix: pair for prefix, pair in samples.items() if save(*pair, prefix)}
        refused = sorted({str(case) for prefix, (case, _) in samples.items() if prefix not in saved})
        print(f"{len(saved)} of {len(samples)} samples were saved. The others are of: {', '.join(refused)}", flush=True)
        for python in options.paddle_python:
            read_all(python, folder, "predictor" if options.predictor else "jit")
            problems = {prefix: found for prefix, pair in saved.items() if (found := difference(*pair, prefix))}
            for prefix, found in problems.items():
                print(f"{Path(prefix).name} {saved[prefix][1]}: {found}")
            print(f"{python}: {len(saved) - len(problems)} agree, {len(problems)} differ", flush=True)
            failed |= bool(problems)
    return failed


if __name__ == "__main__":
    sys.exit(run_models(*sys.argv[2:]) if sys.argv[1:2] == ["--run"] else main())
