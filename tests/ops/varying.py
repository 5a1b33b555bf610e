"""Runs one recording of a row's sample, with every size unknown, on inputs of other sizes, and compares with eager."""

import tempfile
from typing import NamedTuple

import numpy as np
import pytest
from ops import harness

import oarlock as paddle
from oarlock import static
from oarlock.interop.export import ExportError

INPUT_ERRORS = (ValueError, IndexError, ZeroDivisionError, AssertionError, RuntimeError)


def applies_to(sample):
    return any(array.ndim for array in sample.arrays) and sum(array.size for array in sample.arrays) < 5000


def _resized(array, shape):
    """The elements are repeated along each axis, so indices and probabilities stay in their range."""
    if not array.size:
        return np.zeros(shape, array.dtype)
    return array[np.ix_(*[np.arange(new) % old for new, old in zip(shape, array.shape)])] if shape else array


def feeds_like(arrays):
    """The sample; each of its sizes changed wherever it occurs; and each single axis changed, in a shuffled order."""
    own = tuple(array.shape for array in arrays)
    together = [
        tuple(tuple(new if size == old else size for size in shape) for shape in own)
        for old in sorted({size for shape in own for size in shape})
        for new in (0, 1, old + 1)
    ]
    alone = [
        (*own[:number], (*shape[:axis], new, *shape[axis + 1 :]), *own[number + 1 :])
        for number, shape in enumerate(own)
        for axis, old in enumerate(shape)
        for new in (1, old + 1)
    ]
    rng = np.random.default_rng(0)
    for group in (together, alone):
        rng.shuffle(group)
    chosen = [own, *together, *alone] if harness.EXHAUSTIVE else [own, *together[:4], *alone[:2]]
    return [list(map(_resized, arrays, shapes)) for shapes in [*dict.fromkeys(chosen), own]]


def _specs(arrays):
    return [static.InputSpec([None] * array.ndim, array.dtype, f"x{number}") for number, array in enumerate(arrays)]


def _on_arrays(function):
    return lambda arrays: [
        result.host_array() for result in harness.results_of(function(*map(paddle.to_tensor, arrays)))
    ]


def converted(function, arrays):
    return _on_arrays(paddle.jit.to_static(function))


def static_program(function, arrays):
    program, specs = static.Program(), _specs(arrays)
    with static.program_guard(program, static.Program()):
        fetches = function(*[static.data(spec.name, spec.shape, spec.dtype) for spec in specs])

    def run(arrays):
        feed = {spec.name: array for spec, array in zip(specs, arrays)}
        return [result.host_array() for result in static.Executor().run(program, feed, fetches, return_numpy=False)]

    return run


def saved_model(function, arrays):
    with tempfile.TemporaryDirectory() as folder:
        paddle.jit.save(function, f"{folder}/model", _specs(arrays))
        return _on_arrays(paddle.jit.load(f"{folder}/model"))


RECORDERS = [converted, static_program, saved_model]


class Outcome(NamedTuple):
    results: list | None
    error: Exception | None

    @classmethod
    def of(cls, run, arrays):
        paddle.seed(0)
        try:
            return cls(run(arrays), None)
        except INPUT_ERRORS as error:
            return cls(None, error)


def _difference(case, found, expected):
    if expected.error is not None:
        return None if found.error is not None else f"it answers, where eager raises {expected.error!r}"
    if found.error is not None:
        return None if "size was unknown" in str(found.error) else f"it raises {found.error!r}"
    types = [[(array.dtype.name, array.shape) for array in outcome.results] for outcome in (found, expected)]
    if types[0] != types[1]:
        return f"it gives {types[0]}, not {types[1]}"
    for actual, wanted in zip(found.results, expected.results):
        if not harness.are_close(case, actual, wanted):
            return f"it gives {actual.tolist()}, not {wanted.tolist()}"
    return None


def check(case, sample, record):
    def function(*tensors):
        return harness.results_of(sample.apply(case.op, tensors))

    if not all(isinstance(result, paddle.Tensor) for result in function(*map(paddle.to_tensor, sample.arrays))):
        pytest.skip("it does not return tensors")
    try:
        run = record(function, sample.arrays)
    except ExportError as refusal:  # tests/interop lists what cannot be written
        pytest.skip(str(refusal).splitlines()[0])
    differences = []
    for arrays in feeds_like(sample.arrays):
        if difference := _difference(case, Outcome.of(run, arrays), Outcome.of(_on_arrays(function), arrays)):
            differences.append(f"given {[array.shape for array in arrays]}, {difference}")
    assert not differences, "\n".join([repr(sample), *differences])
