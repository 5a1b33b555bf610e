import itertools
import multiprocessing
import os
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.modes import backend
from support.systems import needs_fork

import oarlock as paddle
from oarlock.core.state import captures, local


def in_another_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result(60)


def test_other_threads_see_the_old_weights_while_a_step_is_recorded():
    layer = paddle.nn.Linear(2, 1, paddle.nn.initializer.Constant(1.0), False)
    optimizer, row, seen = paddle.optimizer.SGD(1.0, parameters=layer.parameters()), layer.weight.detach()[0], []

    def observe():
        return layer.weight.tolist(), layer(paddle.ones([2])).item(), row.item(), layer.weight.grad

    @paddle.jit.not_to_static
    def pause():
        seen.append(in_another_thread(observe))

    @paddle.jit.to_static(full_graph=True)
    def step(x):
        layer(x).sum().backward()
        optimizer.step()
        pause()
        optimizer.clear_grad(False)

    step(paddle.ones([2]))
    assert seen == [([[1], [1]], 2, 1, None)]
    assert observe() == ([[0], [0]], 0, 0, None)


@needs_fork
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_can_call_a_function_that_another_thread_was_recording():
    entered, may_leave, parent, total = threading.Event(), threading.Event(), os.getpid(), paddle.ones([1])

    @paddle.jit.not_to_static
    def pause():
        if os.getpid() == parent:
            entered.set()
            may_leave.wait(60)

    @paddle.jit.to_static(full_graph=True)
    def double():
        total.scale_(2)
        pause()

    def child():
        double()
        sys.exit(int(total.item()))

    thread, process = threading.Thread(target=double), multiprocessing.get_context("fork").Process(target=child)
    thread.start()
    entered.wait(60)
    process.start()
    may_leave.set()
    thread.join()
    process.join(60)
    process.kill()
    assert (process.exitcode, total.item()) == (2, 2)


may_strike_in_a_finalizer = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")


def interrupted(function, at):
    """Raises KeyboardInterrupt where Python would: on entering a function, or when one written in C returns.

    Gives the exception, whose traceback keeps the frames alive as a notebook does, or None if the function ended first.
    """
    count = 0

    def profiler(frame, event, argument):
        nonlocal count
        count += event in ("call", "c_return")
        if count == at and event in ("call", "c_return"):
            raise KeyboardInterrupt

    try:
        sys.setprofile(profiler)
        function()
    except KeyboardInterrupt as interrupt:
        return interrupt
    finally:
        sys.setprofile(None)
    return None


@may_strike_in_a_finalizer
def test_modes_survive_an_interrupt_anywhere():
    norm, x = paddle.nn.BatchNorm1D(2), paddle.randn([3, 2])

    def work():
        with paddle.no_grad(), paddle.amp.auto_cast():
            x[0] = 1.0
        norm(x).mean().backward()

    for _ in range(20):
        work()
    at = 1
    while interrupted(work, at):
        assert (local.state.grad_enabled, local.state.autocast, local.state.recording, local.state.donated) == (
            True,
            None,
            None,
            None,
        ), at
        at += 1
    assert at > 100


@may_strike_in_a_finalizer
@pytest.mark.parametrize("breaks", [False, True])
def test_an_interrupted_recording_leaves_nothing_behind(breaks):
    x, total, holder = paddle.ones([2]), paddle.zeros([2]), types.SimpleNamespace(last=paddle.zeros([2]))

    def step():
        holder.last = x * 2
        with paddle.no_grad():
            if x.sum() > 0:
                total.add_(x)
        return x.numpy() if breaks else x

    def survives(at):
        interrupt = interrupted(paddle.jit.to_static(step), at)
        assert (local.state.grad_enabled, local.state.recording, captures) == (True, None, {}), at
        assert total.numpy().shape == holder.last.numpy().shape == (2,), at
        return interrupt is not None

    with backend("reference"):
        paddle.jit.to_static(step)()
        end = next(at for at in itertools.count(1, 197) if not survives(at))
        assert end > 1000
        for at in range(end - 300, end, 11):
            survives(at)
