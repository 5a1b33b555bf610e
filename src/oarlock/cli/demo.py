"""`oarlock demo`: forward, backward and the optimizer's update, compiled as one native call."""

from __future__ import annotations

import argparse
import importlib.resources
import time
from collections.abc import Callable

import numpy as np
from tqdm import tqdm

import oarlock as paddle
from oarlock import nn
from oarlock.core.tensor import Array, Tensor

BATCH_SIZE = 50
HELD_OUT_EVERY = 5


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"expected a positive whole number, not {text!r}")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--epochs", type=_positive, default=5, help="passes over the training digits (default: 5)")


def load_digits() -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    """The images and labels to train on, and those held out."""
    with (importlib.resources.files("oarlock.cli") / "data" / "mnist_5k.npz").open("rb") as file, np.load(file) as data:
        images, labels = data["images"][:, None].astype("float32") / 255, data["labels"].astype("int64")
    held_out = np.arange(len(labels)) % HELD_OUT_EVERY == 0
    return (images[~held_out], labels[~held_out]), (images[held_out], labels[held_out])


def _stage(inputs: int, outputs: int, kernel: int) -> list[nn.Layer]:
    convolution = nn.Conv2D(inputs, outputs, kernel, padding=kernel // 2, bias_attr=False)
    return [convolution, nn.BatchNorm2D(outputs), nn.ReLU(), nn.MaxPool2D(2)]


def compiled_step(net: nn.Layer, steps: int) -> Callable[[Tensor, Tensor], Tensor]:
    schedule = paddle.optimizer.lr.OneCycleLR(0.005, steps)
    optimizer = paddle.optimizer.Adam(schedule, parameters=net.parameters())

    def step(images: Tensor, labels: Tensor) -> Tensor:
        loss = nn.functional.cross_entropy(net(images), labels)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        schedule.step()
        return loss.detach()

    compiled: Callable[[Tensor, Tensor], Tensor] = paddle.jit.to_static(step, full_graph=True)
    return compiled


def main(options: argparse.Namespace) -> int:
    (images, labels), (test_images, test_labels) = load_digits()
    print(f"Training a CNN on {len(labels):,} MNIST digits (LeCun, Cortes and Burges; CC BY-SA 3.0).", flush=True)
    paddle.seed(0)
    rng = np.random.default_rng(0)
    batches = [batch for _ in range(options.epochs) for batch in rng.permutation(len(labels)).reshape(-1, BATCH_SIZE)]
    net = nn.Sequential(*_stage(1, 16, 5), *_stage(16, 32, 3), nn.Flatten(), nn.Linear(32 * 7 * 7, 10))
    step, started = compiled_step(net, len(batches)), time.perf_counter()
    for batch in (progress := tqdm(batches, unit="step")):
        loss = step(paddle.to_tensor(images[batch]), paddle.to_tensor(labels[batch]))
        progress.set_postfix_str(f"loss {float(loss):.3f}", refresh=False)
    print(f"{len(batches)} steps took {time.perf_counter() - started:.1f} s, compilation included.")

    net.eval()
    with paddle.no_grad():
        scores = paddle.jit.to_static(net, full_graph=True)(paddle.to_tensor(test_images))
    print(f"test accuracy: {np.mean(scores.numpy().argmax(axis=1) == test_labels):.1%}")
    return 0
