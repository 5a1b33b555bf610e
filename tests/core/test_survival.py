"""Training goes on after running out of memory, Ctrl-C and a fork, and beside other threads."""

import contextlib
import itertools
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
from support.blocks import compiled
from support.paddle_files import assert_agree, example, program_path
from support.processes import run_alone
from support.systems import needs_fork
from support.trainer import Trainer

import oarlock
from oarlock import inference
from oarlock.compiler.backends.cpu import linker

TOO_MANY = 1 << 24
"""The side of a square that no address space holds."""


def assert_trains_like_a_new_model(trainer, steps_so_far):
    np.testing.assert_allclose(trainer.train(3), Trainer().train(steps_so_far + 3)[-3:], rtol=1e-5)


def as_output(size):
    return oarlock.arange(size).unsqueeze(0) * oarlock.arange(size).unsqueeze(1)


def as_temporary(size):
    return as_output(size).cumsum(0).max()


@pytest.mark.parametrize("size", [TOO_MANY, oarlock.to_tensor(TOO_MANY)], ids=["fixed", "computed"])
@pytest.mark.parametrize("allocate", [as_output, as_temporary])
def test_a_step_that_needs_too_much_memory_leaves_the_weights(allocate, size):
    trainer = Trainer()
    trainer.train(2)
    before = trainer.weights()
    step = oarlock.jit.to_static(lambda x, size: (trainer.update(x), allocate(size)), full_graph=True)
    with pytest.raises(MemoryError):
        step(trainer.x, size)
    np.testing.assert_array_equal(trainer.weights(), before)
    assert_trains_like_a_new_model(trainer, 2)


def test_an_eager_tensor_that_is_too_large():
    with pytest.raises(MemoryError):
        (oarlock.ones([TOO_MANY, 1]) + oarlock.ones([1, TOO_MANY])).numpy()


@pytest.mark.parametrize("convert", [lambda f: f, oarlock.jit.to_static], ids=["eager", "to_static"])
def test_a_tensor_whose_size_overflows(convert):
    with pytest.raises(MemoryError, match="cannot allocate"):
        convert(lambda x: (x + oarlock.zeros([2**40, 2**30])).sum())(oarlock.ones([]))


def test_an_interrupted_compilation_can_be_repeated():
    trainer = Trainer()
    with mock.patch.object(linker, "load_kernels", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        trainer.train(1)
    assert_trains_like_a_new_model(trainer, 0)


def interrupt_an_endless_loop():
    trainer = Trainer()

    @oarlock.jit.to_static(full_graph=True)
    def step(x, count):
        loss = trainer.update(x)
        while count != 0:
            count = count - 1
        return loss + count

    for _ in range(2):
        step(trainer.x, oarlock.to_tensor(3))
    before = trainer.weights()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        step(trainer.x, oarlock.to_tensor(-1))
    np.testing.assert_array_equal(trainer.weights(), before)
    assert_trains_like_a_new_model(trainer, 2)


def calls_in_a_step(trainer, interrupted_at=None):
    """Python looks for signals when it enters a function, so that is where this raises KeyboardInterrupt."""
    calls = itertools.count(1)

    def count(frame, event, argument):
        if event == "call" and next(calls) == interrupted_at:
            raise KeyboardInterrupt

    sys.setprofile(count)
    with contextlib.suppress(KeyboardInterrupt):
        trainer.train(1)
    sys.setprofile(None)
    return next(calls)


def interrupt_at_any_moment():
    """In capture, in compilation or while the cells get their values: a step happens wholly or not at all."""
    twin = Trainer()
    history = np.array([twin.train(1) and twin.weights() for _ in range(2)])
    total = calls_in_a_step(Trainer())
    for moment in [*range(total // 8, total, total // 8), *range(total - 110, total, 10)]:
        trainer = Trainer()
        calls_in_a_step(trainer, interrupted_at=moment)
        trainer.train(1)
        assert np.abs(history - trainer.weights()).max(axis=1).min() < 1e-6, f"at call {moment} of {total}"


def fork_after_training():
    trainer = Trainer(width=256, batch=256)  # large enough to have started the workers
    trainer.train(2)
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        signal.alarm(60)
        doubled = compiled("def main(x: int16[300007]): y: int16[300007] = add(x, x); return y")
        os.write(writing, repr([*trainer.train(3), int(doubled([np.ones(300007, "int16")])[0].sum())]).encode())
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    assert os.read(reading, 1000).decode() == repr([*trainer.train(3), 600014])


@pytest.mark.parametrize(
    "scenario",
    [interrupt_an_endless_loop, interrupt_at_any_moment, pytest.param(fork_after_training, marks=needs_fork)],
)
def test_in_a_process_of_its_own(scenario):
    run_alone(scenario, OMP_NUM_THREADS=3, timeout=200)


def in_eight_threads(work):
    start = threading.Barrier(8)

    def together(number):
        start.wait()
        work(number)

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(together, range(8)))


def test_eight_threads_share_a_converted_function():
    weight = np.random.default_rng(0).normal(size=(128, 128)).astype("float32") / 10

    @oarlock.jit.to_static
    def function(x, w):
        y = oarlock.tanh(x @ w)
        return y.sum() if x.mean() > 0 else -y.sum()

    def work(number):
        for iteration in range(15):
            x = np.random.default_rng([number, iteration]).normal(size=(200 + number % 3, 128)).astype("float32")
            given = oarlock.to_tensor(x, stop_gradient=False)
            result, y, sign = function(given, oarlock.to_tensor(weight)), np.tanh(x @ weight), np.sign(x.mean())
            result.backward()
            np.testing.assert_allclose(float(result), sign * y.sum(), atol=1e-2)
            np.testing.assert_allclose(given.grad.numpy(), sign * (1 - y * y) @ weight.T, atol=1e-4)

    in_eight_threads(work)


def test_eight_threads_run_cloned_predictors():
    path = program_path("pir", "cnn_bn")
    (x,), (expected,) = example(path)
    original = inference.create_predictor(inference.Config(path))

    def work(number):
        predictor = original.clone()
        for iteration in range(15):
            rows = np.random.default_rng([number, iteration]).integers(len(x), size=1 + number)
            predictor.get_input_handle(predictor.get_input_names()[0]).copy_from_cpu(x[rows])
            predictor.run()
            assert_agree([predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu()], [expected[rows]])

    in_eight_threads(work)
