"""Other processes take a share of LLVM's work, and nothing depends on them."""

import os
import sys
import threading
from unittest import mock

import pytest
from support.processes import run_alone
from support.systems import needs_fork

import oarlock as paddle
from oarlock.compiler.backends.cpu import helper_processes, linker, machine_code
from oarlock.compiler.backends.cpu.codegen.target import host_target

TEXTS = [f"define i64 @f{number}() {{ ret i64 {number} }}" for number in range(200)]


@pytest.fixture(autouse=True)
def hires_at_once(monkeypatch):
    helper_processes.dismiss()
    monkeypatch.setattr(helper_processes, "_WORTH_A_PROCESS", 10)
    yield
    helper_processes.dismiss()


def compiled_here(texts):
    """How many of the texts this process compiled, after checking all the code."""
    machine = tuple(host_target()[:3])
    expected = [machine_code.compiled(text, machine) for text in texts]
    with mock.patch.object(machine_code, "compiled", wraps=machine_code.compiled) as here:
        for text in texts:
            helper_processes.start(text, text.__str__, machine, 2)
        assert helper_processes.finish(texts, "test") == expected
    return here.call_count


def ready_helper():
    compiled_here(TEXTS[:1])
    (helper,) = helper_processes._helpers
    assert helper.is_ready.wait(120)
    return helper


def test_a_helper_takes_a_share():
    ready_helper()
    assert compiled_here(TEXTS) < len(TEXTS)


def test_threads_switch_as_usual_once_the_queue_is_empty():
    usual, helper = sys.getswitchinterval(), ready_helper()
    compiled_here(TEXTS)
    assert helper.is_ready.wait(120)
    assert sys.getswitchinterval() == pytest.approx(usual)


@needs_fork
def test_threads_switch_as_usual_in_a_child_that_is_forked_while_helpers_work():
    usual = sys.getswitchinterval()
    with helper_processes._prompt_thread_switches():
        if (child := os.fork()) == 0:
            os._exit(sys.getswitchinterval() != pytest.approx(usual))
    assert os.waitpid(child, 0)[1] == 0


def test_the_work_of_a_helper_that_dies_is_done_here():
    process = ready_helper().process
    process.kill()
    process.wait()
    with mock.patch.object(process, "poll", return_value=None):
        assert compiled_here(TEXTS[:20]) == 20


def test_no_process_need_be_able_to_start(monkeypatch):
    monkeypatch.setattr(sys, "executable", "no such program")
    assert compiled_here(TEXTS[:4]) == 4


def test_llvm_does_not_run_on_the_stack_of_a_users_thread():
    seen, machine = [], tuple(host_target()[:3])
    helper_processes.start("key", TEXTS[0].__str__, machine, 1)
    thread = threading.Thread(target=lambda: seen.extend(helper_processes.finish(["key"], "test")))
    with mock.patch.object(machine_code, "compiled", lambda text, machine: threading.current_thread()):
        thread.start()
        thread.join()
    assert len(seen) == 1 and seen[0] is not thread and threading.stack_size() == 0


def test_no_thread_need_be_able_to_start():
    ready_helper()
    with mock.patch.object(threading.Thread, "start", side_effect=RuntimeError("can't start new thread")):
        assert compiled_here(TEXTS[:4]) == 4


def test_a_helper_that_has_left_is_not_written_to():
    """That would end a program which has given SIGPIPE its default action."""
    helper = ready_helper()
    with mock.patch.object(helper, "wake") as wake:
        for text in TEXTS[:3]:
            helper_processes.start(text, text.__str__, tuple(host_target()[:3]), 2)
        helper.process.kill()
        helper.process.wait()
        wake.reset_mock()
        assert compiled_here(TEXTS[:3]) == 3
    wake.assert_not_called()


def first_backward():
    """Prints how many kernels a backward has to queue, and whether its gradient is right."""
    helper_processes._WORTH_A_PROCESS = 10
    x, w = paddle.ones([2, 8, 12, 12]), paddle.ones([16, 8, 3, 3]).requires_grad_()
    y = paddle.nn.functional.conv2d(x, w, stride=2)
    with mock.patch.object(linker, "kernel_text", wraps=linker.kernel_text) as written:
        (grad,) = paddle.grad(y, w, y.detach())
    print(written.call_count, bool((grad == 2 * 5 * 5 * 72).all()))


def test_a_backward_is_compiled_while_forward_goes_on(tmp_path):
    def run(threads):
        return run_alone(first_backward, OMP_NUM_THREADS=threads, OARLOCK_CACHE_DIR=tmp_path / threads).split()

    alone, helped = run("1"), run("2")
    assert int(alone[0]) > 0 and helped[0] == "0" and alone[1] == helped[1] == "True"


def test_jobs_that_nobody_asks_for_are_dropped(monkeypatch):
    monkeypatch.setattr(helper_processes, "_MOST_UNCLAIMED", 3)
    for text in TEXTS[:10]:
        helper_processes.start(text, text.__str__, tuple(host_target()[:3]), 1)
    helper_processes.leave_to_helpers()
    assert [job.text for job in helper_processes._waiting][::-1] == list(helper_processes._jobs) == TEXTS[7:10]
    assert compiled_here(TEXTS[:10]) > 0 and not helper_processes._jobs
