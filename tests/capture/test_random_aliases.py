"""Random programs in which conditions and loops decide which tensors share their data. NumPy's views say what is right.

OARLOCK_TEST_PROGRAMS and OARLOCK_TEST_FIRST_SEED choose the seeds.
"""

import itertools
import linecache
import os
import random
import warnings

import numpy as np
import pytest
from support.modes import backend

import oarlock as paddle
from oarlock.capture.restarts import DIFFERS
from oarlock.core.errors import CaptureError

FIRST_SEED = int(os.environ.get("OARLOCK_TEST_FIRST_SEED", 0))
SEEDS = range(FIRST_SEED, FIRST_SEED + int(os.environ.get("OARLOCK_TEST_PROGRAMS", 40)))
NAMES = "abd"


class Writer:
    def __init__(self, seed):
        self.random, self.loops = random.Random(seed), itertools.count()

    def flag(self):
        return f"c[{self.random.randrange(3)}]"

    def expression(self, depth=0):
        kind, pick = self.random.random(), self.random.choice
        if kind < 0.3 or depth > 2:
            return pick([*NAMES, *NAMES, "x", "part"])
        if kind < 0.5:
            return f"({pick(NAMES)} * {pick([2, 3])})"
        if kind < 0.8:
            return self.expression(depth + 1) + pick([".detach()"] * 6 + [".reshape([2])", "[:]", "[::-1]"])
        return f"({self.expression(depth + 1)} if {self.flag()} > 0 else {self.expression(depth + 1)})"

    def statement(self, depth):
        kind = self.random.random()
        if kind < 0.5 or depth > 2:
            return [f"{self.random.choice(NAMES)} = {self.expression()}"]
        if kind < 0.58:
            return [f"{self.expression(1)}.add_(y)"]
        body = self.block(self.random.randint(1, 2), depth + 1)
        if kind < 0.87:
            otherwise = ["else:", *self.block(1, depth + 1)] if self.random.random() < 0.4 else []
            return [f"if {self.flag()} > 0:", *body, *otherwise]
        left = f"left{next(self.loops)}"
        return [f"{left} = {self.flag()} * 1", f"while {left} > 0:", *body, f"    {left} = {left} - 1"]

    def block(self, count, depth):
        return ["    " + line for _ in range(count) for line in self.statement(depth)]

    def program(self):
        body = self.block(self.random.randint(2, 4), 1)
        results = ", ".join(self.random.sample(NAMES, self.random.randint(2, 3)))
        return ["def f(x, part, y, c):", "    a, b, d = x * 5, y * 7, x + y", *body, f"    return {results}"]


class Array(np.ndarray):
    def detach(self):
        return self.view()

    def add_(self, other):
        self += other


def as_array(numbers):
    return np.array(numbers, "float64").view(Array)


def as_tensor(numbers):
    return paddle.to_tensor(numbers, "float64")


def observed(function, make, flags):
    """The values of the results and of the inputs, before and after a write to each."""
    x, whole = make([1, 2]), make([3, 4, 5])
    tensors = [*function(x, whole[1:], make([30, 50]), make(flags)), x, whole[1:]]
    before = [tensor.tolist() for tensor in tensors]
    for number, tensor in enumerate(tensors):
        tensor.detach().add_(make([1000 * 10**number, 3000 * 10**number]))
    return before, [tensor.tolist() for tensor in tensors]


def function_of(lines, name):
    source, scope = "\n".join([*lines, ""]), {}
    print(source)
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    exec(compile(source, name, "exec"), scope)
    return scope["f"]


def assert_shares_as_numpy(f, calls, *, full_graph):
    converted = paddle.jit.to_static(f, full_graph=full_graph)
    for flags in calls:
        expected = observed(f, as_array, flags)
        assert observed(f, as_tensor, flags) == expected, f"in eager code, with {flags}"
        with backend("reference"), warnings.catch_warnings():
            warnings.filterwarnings("error", DIFFERS)
            try:
                assert observed(converted, as_tensor, flags) == expected, f"with {flags}"
            except RuntimeWarning:
                return
            except CaptureError:
                assert full_graph
                return


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_program(seed):
    writer = Writer(seed)
    f = function_of(writer.program(), f"<aliases {seed}>")
    assert_shares_as_numpy(f, [writer.random.choices([-1, 1, 2], k=3) for _ in range(5)], full_graph=seed % 2 == 0)


def detached_from_an_inner_choice(x, part, y, c):
    a, b = x * 1, y * 1
    d = (a if c[0] > 0 else b).detach() if c[1] > 0 else x * 1
    a.add_(y)
    return d, a, b


def detached_again_and_again(x, part, y, c):
    d = x + y
    for _ in range(3):
        b = d.detach()
        d = b[:].detach()
    return b, d


def detached_before_a_break_and_written_after(x, part, y, c):
    a = x * 5
    b = (y if c[1] > 0 else a).detach() if c[2] > 0 else a.reshape([2]).detach()
    d = x.detach() if c[0] > 0 else (b if c[1] > 0 else b).detach()  # noqa: RUF034
    a.add_(y)
    return d, b, a


@pytest.mark.parametrize("full_graph", [False, True])
@pytest.mark.parametrize(
    "f", [detached_from_an_inner_choice, detached_again_and_again, detached_before_a_break_and_written_after]
)
def test_a_detached_view_outlives_its_parent(f, full_graph):
    assert_shares_as_numpy(f, list(itertools.product([-1, 1], repeat=3)), full_graph=full_graph)
