"""What would abort the process, or fault in generated code, works or raises."""

import itertools
import mmap
import threading
from unittest import mock

import numpy as np
import pytest
from support.blocks import compiled
from support.processes import run_alone

import oarlock
import oarlock.nn.functional as F
from oarlock.compiler.backends.cpu import runtime
from oarlock.core.platform.memory import fresh_pages


def assert_multiplies(rows, depth, columns):
    assert ((oarlock.ones([rows, depth]) + 1) @ (oarlock.ones([depth, columns]) + 2)).numpy().min() == 6 * depth


def compile_with_a_gap_in_the_free_pages():
    x = np.full(100, 0.5, "float32")
    compiled("def main(x: float32[100]): y: float32[100] = tanh(x); return y")([x])
    dataset, pages = fresh_pages(3 << 30), []
    while (page := fresh_pages(mmap.PAGESIZE)).ctypes.data > dataset.ctypes.data and len(pages) < 50_000:
        pages.append(page)
    del pages[-1:]  # the only free page on that side
    (found,) = compiled("def main(x: float32[100]): y: float32[100] = exp(x); return y")([x])
    np.testing.assert_allclose(found, np.exp(0.5), rtol=1e-6)


def compile_and_run_on_a_small_stack():
    def work():
        assert_multiplies(512, 600, 512)
        assert_multiplies(64, 1, 40_000)  # the widest panels
        x, weight = oarlock.ones([2, 48, 16, 16]), oarlock.ones([48, 48, 3, 3])
        weight.stop_gradient = False
        F.conv2d(x, weight).sum().backward()
        found.append(float(weight.grad.mean()))

    found = []
    threading.stack_size(128 << 10)
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
    assert found == [pytest.approx(2 * 14 * 14)]


def run_with_fewer_threads_than_wanted():
    calls, start = itertools.count(), runtime.start_thread
    with mock.patch.object(runtime, "start_thread", lambda *arguments: next(calls) < 1 and start(*arguments)):
        runtime.pool_address()
    assert_multiplies(512, 600, 512)


def all_scenarios():
    run_with_fewer_threads_than_wanted()
    compile_with_a_gap_in_the_free_pages()
    compile_and_run_on_a_small_stack()


def test_in_a_process_of_its_own(tmp_path):
    run_alone(all_scenarios, OMP_NUM_THREADS=4, OARLOCK_CACHE_DIR=tmp_path, timeout=200)


def joined(a, b):
    return oarlock.concat([oarlock.ones([a], "uint8"), oarlock.zeros([b], "uint8")]).flip([0]).cumsum(0, "uint8")


def outer(a, b):
    return (oarlock.ones([a, 1]) * oarlock.ones([1, b])).cumsum(0)


@pytest.mark.parametrize("function", [joined, outer])
def test_sizes_that_overflow_at_run_time(function):
    run = oarlock.jit.to_static(lambda a, b: function(a, b).astype("float32").max(), full_graph=True)
    for a, b in [(1 << 62, 1 << 62), ((1 << 63) - 1, 1), (1 << 60, 8)]:
        with pytest.raises(MemoryError):
            run(oarlock.to_tensor(a), oarlock.to_tensor(b))
    with pytest.raises(ValueError):
        run(oarlock.to_tensor(-2), oarlock.to_tensor(-3))
    assert float(run(oarlock.to_tensor(2), oarlock.to_tensor(3))) == 2
