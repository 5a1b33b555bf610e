"""Quantized classifiers that real Paddle saved, beside the same models in float32.

    python benchmarks/quantized.py --peers build/peers/bin/python [--size 224] [--batch 1] [--saved FOLDER]

`--peers` is a Python with Paddle. It prints Markdown for docs/libraries.md. The weights are random, and such a deep
network magnifies a value that rounds the other way, so the error is shown beside Paddle's own when each batch norm's
scale changes by one part in a million.
"""

import argparse
import subprocess
import sys
import tempfile

import numpy as np

MODELS = ["resnet18", "mobilenet_v3_small"]


def save_with_paddle(folder, shape):
    import paddle
    from paddle.quantization import PTQ, QuantConfig
    from paddle.quantization.observers import AbsmaxObserver

    paddle.seed(0)
    x, specs = paddle.rand(shape), [paddle.static.InputSpec(shape)]
    config = QuantConfig(None, None)
    config.add_type_config([paddle.nn.Conv2D, paddle.nn.Linear], AbsmaxObserver(), AbsmaxObserver())
    for name in MODELS:
        model = getattr(paddle.vision.models, name)()
        for norm in batch_norms(model):
            norm._momentum = 0.0
        model(paddle.concat([x, paddle.rand([3, *shape[1:]])]))  # gives the batch norms true statistics
        observed = PTQ(config).quantize(model.eval())
        observed(x)
        quantized = PTQ(config).convert(observed)
        expected = quantized(x).numpy()
        nudged = PTQ(config).convert(observed)
        for norm in batch_norms(nudged):
            norm.weight.set_value(norm.weight * (1 + 1e-6))
        np.savez(f"{folder}/{name}", x=x.numpy(), expected=expected, nudged=nudged(x).numpy())
        paddle.jit.save(model, f"{folder}/{name}_float32", specs)
        paddle.jit.save(quantized, f"{folder}/{name}_int8", specs)


def batch_norms(model):
    return [layer for layer in model.sublayers() if hasattr(layer, "_variance")]


def row(folder, name, seconds):
    from measuring import median_seconds

    from oarlock import inference, to_tensor

    saved, times = np.load(f"{folder}/{name}.npz"), []
    inputs = [to_tensor(saved["x"])]
    for precision in ("float32", "int8"):
        predictor = inference.create_predictor(inference.Config(f"{folder}/{name}_{precision}"))
        (found,) = predictor.run(inputs)
        times.append(median_seconds(lambda predictor=predictor: predictor.run(inputs), seconds))
    errors = [abs(y - saved["expected"]).max() / abs(saved["expected"]).max() for y in (found.numpy(), saved["nudged"])]
    return f"| {name} | {times[0] * 1e3:.1f} | {times[1] * 1e3:.1f} | {errors[0]:.1e} | {errors[1]:.1e} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peers", default="build/peers/bin/python")
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=2, help="for each timing")
    parser.add_argument("--save-in", metavar="FOLDER", help="under Paddle: only save the models")
    parser.add_argument("--saved", metavar="FOLDER", help="use what --save-in left there")
    options = parser.parse_args()
    if options.save_in:
        save_with_paddle(options.save_in, [options.batch, 3, options.size, options.size])
        return
    with tempfile.TemporaryDirectory() as folder:
        if not options.saved:
            subprocess.run([options.peers, __file__, *sys.argv[1:], "--save-in", folder], check=True)
        print("| Model | float32, ms | int8, ms | Largest relative error | Paddle's own |\n|---|--:|--:|--:|--:|")
        for name in MODELS:
            print(row(options.saved or folder, name, options.seconds))


if __name__ == "__main__":
    main()
