"""`paddle.dataset.mnist`: each sample is 784 pixels in [-1, 1], and a digit."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from oarlock.reader import Reader
from oarlock.vision.datasets import MNIST


def _samples(mode: str) -> Iterator[tuple[Any, int]]:
    digits = MNIST(mode=mode, backend="cv2")
    for image, label in zip(digits.images, digits.labels):
        yield image.reshape(-1).astype(np.float32) / 255 * 2 - 1, label.item()


def train() -> Reader:
    return functools.partial(_samples, "train")


def test() -> Reader:
    return functools.partial(_samples, "test")
