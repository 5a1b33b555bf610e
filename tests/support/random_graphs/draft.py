"""A program under construction: its inputs and weights, and the values that it has at each of three sizes."""

import math
import random

import numpy as np

import oarlock as paddle
import oarlock.nn.functional as F
from oarlock.core.control.scan import scan

SIDES = [1, 2, 3, 5, 7, 8, 12, 15, 16, 17, 23, 31, 33, 48, 65, 127, 130]
CHANNELS = [1, 3, 4, 6, 8, 17, 24, 32, 48, 64, 72]
MOST_ELEMENTS = 150_000


class Unsuitable(Exception):
    """What chance picked does not fit together."""


class Draft:
    def __init__(self, seed, modes):
        self.seed, self.random = seed, random.Random(seed)
        self.mode, self.varies = self.pick(modes), self.chance(0.6)
        self.leaves = {}
        """For each input `x` and weight `w`: its three shapes, its scale, and for integers their three limits."""
        self.scopes = [{"paddle": paddle, "F": F, "scan": scan} for _ in range(3)]
        self.pool = [self.first_input()]
        """The values that a statement may read."""

    def pick(self, choices):
        return self.random.choice(choices)

    def chance(self, probability):
        return self.random.random() < probability

    def first_input(self):
        match self.pick(["image", "image", "wide image", "sequence", "any"]):
            case "image":
                axes = [[1, 2, 3, 5], CHANNELS, SIDES[3:13], SIDES[3:13]]
            case "wide image":
                axes = [[2, 3], [48, 64, 72], [14, 17, 23], [15, 16, 26]]
            case "sequence":
                axes = [[1, 2, 3, 5], SIDES, SIDES[4:]]
            case _:
                rank = self.random.randint(2, 5)
                axes = [SIDES[: 27 - 4 * rank]] * rank
        fixed = 1 if len(axes) == 4 else len(axes) - 1
        varying = [self.varies and axis != fixed and self.chance(0.6) for axis in range(len(axes))]
        sizes = [
            [self.pick(among) for _ in range(3)] if varies else [self.pick(among)] * 3
            for among, varies in zip(axes, varying)
        ]
        try:
            return self.leaf("x", list(zip(*sizes)))
        except Unsuitable:
            return self.first_input()

    def leaf(self, kind, shapes, scale=1.0, limits=None):
        if max(map(math.prod, shapes)) > MOST_ELEMENTS:
            raise Unsuitable
        name = f"{kind}{len(self.leaves)}"
        self.leaves[name] = [tuple(shape) for shape in shapes], scale, limits
        for size, scope in enumerate(self.scopes):
            scope[name] = paddle.to_tensor(self.data(name, size, 0, "float32"))
        return name

    def data(self, name, size, draw, dtype):
        shapes, scale, limits = self.leaves[name]
        numbers = np.random.default_rng([self.seed, int(name[1:]), draw])
        if limits:
            return numbers.integers(0, limits[size], shapes[size])
        return np.asarray(numbers.standard_normal(shapes[size], "float32") * np.float32(scale), dtype)

    def weight(self, *shape, fan_in=1):
        return self.leaf("w", [shape] * 3, fan_in**-0.5)

    def shapes(self, name):
        return [scope[name].shape for scope in self.scopes]

    def size(self, name, axis):
        """The length of an axis that does not vary."""
        sizes = {shape[axis] for shape in self.shapes(name)}
        if len(sizes) > 1:
            raise Unsuitable
        return sizes.pop()

    def like(self, x, may_broadcast=True):
        alike = [name for name in self.pool if self.shapes(name) == self.shapes(x)]
        if self.chance(0.5):
            return self.pick(alike)
        kept = [not may_broadcast or self.chance(0.6) for _ in self.shapes(x)[0]]
        shapes = [[size if keep else 1 for size, keep in zip(shape, kept)] for shape in self.shapes(x)]
        return self.leaf("w" if shapes[0] == shapes[1] == shapes[2] and self.chance(0.7) else "x", shapes)

    def key(self, rank):
        parts = [":", ":", ":", "1:", ":-1", "::2", "1::3", "::-1", "-2::-2", "1:-1", "0", "-1", ":4"]
        return ", ".join(self.pick(parts) for _ in range(self.random.randint(1, rank)))
