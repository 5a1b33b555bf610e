"""ONNX Runtime on the files that `oarlock convert` writes, beside paddle2onnx's files of the same models.

    python benchmarks/onnx_files.py MODEL THEIRS.onnx SHAPE [SHAPE ...] [--seconds 3]

MODEL is a saved Paddle model, and THEIRS.onnx is what `paddle2onnx --save_file` made of it. Give a shape such as
1,3,640,640 for each input. It prints a row of Markdown for docs/files.md, with the nodes that are left once ONNX
Runtime has optimized each file. The differences are from oarlock's predictor. `--seconds 0` leaves out the times.
"""

import statistics
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from measuring import median_seconds, parser_for

from oarlock import cli, inference
from oarlock.core.platform.cores import thread_count

ROUNDS = 3
HEADER = "| Model | Nodes | paddle2onnx's | Largest difference | paddle2onnx's | ms | paddle2onnx's |"


def session_for(path, optimized):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = thread_count(), 3
    options.optimized_model_filepath = str(optimized)
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or an idle session would slow the other
    return onnxruntime.InferenceSession(path, options)


def made_up(shape):
    """An image of blots, or ones for a detector's scale factors."""
    if len(shape) != 4:
        return np.ones(shape, "float32")
    blots = np.random.default_rng(0).uniform(-1, 1, [*shape[:2], *(size // 4 + 1 for size in shape[2:])])
    return blots.repeat(4, 2).repeat(4, 3)[..., : shape[2], : shape[3]].astype("float32")


def difference(found, expected):
    return max(abs(a - b.numpy()).max(initial=0) for a, b in zip(found, expected, strict=True))


def main():
    parser = parser_for(__doc__)
    parser.add_argument("model")
    parser.add_argument("theirs")
    parser.add_argument("shapes", nargs="+", type=lambda text: [int(size) for size in text.split(",")])
    parser.add_argument("--seconds", type=float, default=3, help="for each file")
    options = parser.parse_args()
    predictor = inference.create_predictor(inference.Config(options.model))
    feed = dict(zip(predictor.get_input_names(), map(made_up, options.shapes), strict=True))
    expected = predictor.run(list(feed.values()))
    with tempfile.TemporaryDirectory() as folder:
        ours, optimized = f"{folder}/ours.onnx", [f"{folder}/{number}.onnx" for number in range(2)]
        if cli.main(["convert", options.model, "--to", "onnx", "-o", ours]):
            raise SystemExit(1)
        sessions = list(map(session_for, (ours, options.theirs), optimized))
        cells = [Path(options.model).stem, *(len(onnx.load(path).graph.node) for path in optimized)]
    cells += [f"{difference(session.run(None, feed), expected):.0e}" for session in sessions]
    if options.seconds:
        rounds = [
            [median_seconds(lambda s=s: s.run(None, feed), options.seconds / ROUNDS) for s in sessions]
            for _ in range(ROUNDS)
        ]
        cells += [f"{statistics.median(times) * 1e3:.1f}" for times in zip(*rounds)]
    print(HEADER, "|---" + "|--:" * 6 + "|", "| " + " | ".join(map(str, cells)) + " |", sep="\n")


if __name__ == "__main__":
    main()
