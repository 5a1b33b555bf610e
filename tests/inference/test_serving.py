"""Threads, the example server, and compiling ahead of time."""

import contextlib
import http.client
import io
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from support.paddle_files import assert_agree, copied, example, program_path
from support.scripts import ROOT

import oarlock as paddle
from oarlock import inference, nn
from oarlock.cli import main
from oarlock.compiler import pipeline
from oarlock.compiler.backends.cpu import executable, linker, machine_code, runtime, teams
from oarlock.compiler.backends.cpu.codegen.target import host_target
from oarlock.interop.translation import Translator
from oarlock.static import InputSpec

CNN = program_path("pir", "cnn_bn")


@pytest.fixture
def cores(monkeypatch):
    def pretend(count):
        monkeypatch.setattr(teams, "_cores", lambda: count)
        monkeypatch.setattr(teams, "_common", [teams.CoreShare(teams.Team(count), count)])

    return pretend


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("OARLOCK_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(linker, "_loaded", {})


def test_threads_that_share_a_predictor_get_their_own_answers_and_compile_once():
    (x,), (expected,) = example(CNN)
    start = threading.Barrier(8)

    def work(seed):
        draws = np.random.default_rng(seed)
        start.wait()
        for _ in range(30):
            rows = draws.integers(0, 3, seed + 1)
            assert_agree(predictor.run([x[rows]]), [expected[rows]])

    with (
        mock.patch("oarlock.core.specialize.STEADY_CALLS", 0),  # one thread may run ahead with its one shape
        mock.patch.object(executable, "Variant", wraps=executable.Variant) as programs,
    ):
        predictor = inference.create_predictor(inference.Config(CNN))
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(work, range(8)))
    assert programs.call_count == 1


def test_each_predictor_has_the_threads_that_its_config_asks_for(tmp_path, cores, monkeypatch):
    layer, x = nn.Linear(256, 256), np.ones((256, 256), "float32")
    paddle.jit.save(layer, str(tmp_path / "model"), [InputSpec([256, 256])])
    cores(3)
    monkeypatch.setattr(teams, "_idle", type(teams._idle)(list))
    for wanted, workers in [(1, 0), (2, 1), (10, 2)]:
        config = inference.Config(tmp_path / "model")
        config.set_cpu_math_library_num_threads(wanted)
        with mock.patch.object(runtime, "_start_worker", wraps=runtime._start_worker) as start:
            assert_agree(inference.create_predictor(config).run([x]), [x @ layer.weight.numpy() + layer.bias.numpy()])
        assert start.call_count == workers


def test_calls_that_run_together_share_the_cores(cores):
    def teams_of(wishes):
        """Each call begins in a new thread while those before it still run."""
        if not wishes:
            return []
        with teams.fair_share(wishes[0]), ThreadPoolExecutor(1) as thread:
            return [teams.current_share().team, *thread.submit(teams_of, wishes[1:]).result()]

    cores(8)
    found = teams_of([None, None, 2, 100, None])
    assert [team.size for team in found] == [8, 4, 2, 2, 1]
    assert len(set(found)) == 5
    assert teams_of([None, None]) == found[:2]


def work_of_a_new_process(path, x):
    """Whether a predictor's first calls have to translate, to plan, and to generate code."""
    with (
        mock.patch.object(linker, "_loaded", {}),
        mock.patch.object(Translator, "__call__", autospec=True, side_effect=Translator.__call__) as translate,
        mock.patch.object(pipeline, "schedule_passes", wraps=pipeline.schedule_passes) as plan,
        mock.patch.object(machine_code, "compiled", wraps=machine_code.compiled) as generate,
    ):
        (y,) = inference.create_predictor(inference.Config(path)).run([x])
    return y, (translate.called, plan.called, generate.called)


def test_a_model_that_was_compiled_ahead_starts_with_no_work_but_not_on_another_cpu(empty_cache, capsys, monkeypatch):
    (x,), expected = example(CNN)
    assert main(["compile", str(CNN)]) == 0
    assert "Compiled" in capsys.readouterr().out
    y, work = work_of_a_new_process(CNN, x)
    assert work == (False, False, False)
    assert_agree([y], expected)
    if host_target().triple.startswith("x86") and host_target().cpu != "x86-64":
        with contextlib.ExitStack() as stack:
            stack.callback(host_target.cache_clear)
            stack.enter_context(monkeypatch.context()).setenv("OARLOCK_CPU", "x86-64")
            host_target.cache_clear()
            y, work = work_of_a_new_process(CNN, x)
        assert work == (False, True, True)
        assert_agree([y], expected)


@pytest.mark.parametrize(
    ("old", "shape", "words"), [("1.relu", "1,3,12,12", "'novelty'"), ("absent", "1,4,12,12", "operation 'conv2d'")]
)
def test_a_model_that_cannot_be_compiled_gets_an_error_that_names_the_operation(tmp_path, capsys, old, shape, words):
    path = copied("pir", "cnn_bn", tmp_path)
    path.write_text(path.read_text().replace(old, "1.novelty"))
    assert main(["compile", str(path), "--shape", shape]) == 1
    assert words in capsys.readouterr().err


@pytest.fixture(scope="module")
def server():
    command = [sys.executable, "-m", "oarlock", "run", ROOT / "examples/server.py", CNN, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.pid, int(process.stdout.readline().rpartition(":")[2])
        finally:
            process.kill()


def post(port, array):
    body = io.BytesIO()
    np.save(body, array)
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
        connection.request("POST", "/", body.getvalue())
        reply = connection.getresponse()
        return reply.status, reply.read()


def ask_with_eight_clients(port, first_seed):
    (x,), (expected,) = example(CNN)

    def client(seed):
        draws = np.random.default_rng(seed)
        for _ in range(15):
            rows = draws.integers(0, 3, draws.integers(1, 200))
            status, reply = post(port, x[rows])
            assert status == 200
            assert_agree([np.load(io.BytesIO(reply))], [expected[rows]])

    with ThreadPoolExecutor(8) as clients:
        list(clients.map(client, range(first_seed, first_seed + 8)))


def test_the_server_gives_eight_clients_right_answers_after_a_bad_request(server):
    (_, port), ((x,), _) = server, example(CNN)
    status, reply = post(port, x.astype("float64"))
    assert (status, b"must be float32" in reply) == (400, True)
    ask_with_eight_clients(port, 0)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has /proc, where the server's memory is read")
def test_the_servers_memory_stays_flat(server):
    pid, port = server

    def megabytes_after_a_round(number):
        ask_with_eight_clients(port, 8 * number)
        return int(Path(f"/proc/{pid}/status").read_text().partition("VmRSS:")[2].split()[0]) >> 10

    _, settled, _, last = map(megabytes_after_a_round, range(4))
    assert last - settled < 20  # the requests between the two hold 40 MB
