"""Train a small CNN, save it in Paddle's model format, and run the saved model in the predictor.

    oarlock run examples/export_and_infer.py

The 5,000 digits come with oarlock. They are by Yann LeCun, Corinna Cortes and Christopher Burges.
"""

import argparse

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import inference, nn

from oarlock.cli.demo import load_digits


def trained_model(images, labels):
    features = nn.Sequential(nn.Conv2D(1, 16, 5), nn.BatchNorm2D(16), nn.ReLU(), nn.MaxPool2D(3))
    model = paddle.jit.to_static(nn.Sequential(features, nn.Flatten(), nn.Linear(16 * 8 * 8, 10)))
    optimizer = paddle.optimizer.Adam(0.005, parameters=model.parameters())
    for batch in np.random.default_rng(0).permutation(len(labels)).reshape(-1, 50):
        F.cross_entropy(model(paddle.to_tensor(images[batch])), paddle.to_tensor(labels[batch])).backward()
        optimizer.step()
        optimizer.clear_grad()
    model.eval()
    return model


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--prefix", default="digits", help="of the files to write (default: digits)")
    prefix = parser.parse_args().prefix

    paddle.seed(0)
    training, (images, labels) = load_digits()
    model = trained_model(*training)
    paddle.jit.save(model, prefix, [paddle.static.InputSpec([None, 1, 28, 28], "float32", "image")])
    print(f"wrote {prefix}.json and {prefix}.pdiparams")

    predictor = inference.create_predictor(inference.Config(f"{prefix}.json", f"{prefix}.pdiparams"))
    predictor.get_input_handle("image").copy_from_cpu(images)
    predictor.run()
    scores = predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu()
    print(f"largest difference from the model: {np.abs(scores - model(paddle.to_tensor(images)).numpy()).max():.6f}")
    print(f"test accuracy: {np.mean(scores.argmax(1) == labels):.1%}")


if __name__ == "__main__":
    main()
