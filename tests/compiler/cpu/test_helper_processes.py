"""Other processes take a share of LLVM's work, and nothing depends on them."""

import sys
from unittest import mock

import pytest

from oarlock.compiler.backends.cpu import helper_processes, machine_code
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
        assert helper_processes.all_compiled(texts, machine, 2, "test") == expected
    return here.call_count


def ready_helper():
    compiled_here(TEXTS[:1])
    (helper,) = helper_processes._helpers
    assert helper.is_ready.wait(120)
    return helper


def test_a_helper_takes_a_share():
    ready_helper()
    assert compiled_here(TEXTS) < len(TEXTS)


def test_the_work_of_a_helper_that_dies_is_done_here():
    process = ready_helper().process
    process.kill()
    process.wait()
    with mock.patch.object(process, "poll", return_value=None):
        assert compiled_here(TEXTS[:20]) == 20


def test_no_process_need_be_able_to_start(monkeypatch):
    monkeypatch.setattr(sys, "executable", "no such program")
    assert compiled_here(TEXTS[:4]) == 4
