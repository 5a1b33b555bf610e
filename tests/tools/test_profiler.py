import json
import os
import subprocess
import sys

import pytest

import oarlock as paddle
from oarlock import profiler
from oarlock.profiler import ProfilerState as State


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def layer(x, w):
    return x @ w


def events_of(p, tmp_path, category):
    p.export(tmp_path / "trace.json")
    return [e for e in profiler.load_profiler_result(tmp_path / "trace.json")["traceEvents"] if e["cat"] == category]


def test_kernels_have_their_line_and_rates_and_nothing_is_compiled_again(tmp_path, capsys):
    compiled, x, w = paddle.jit.to_static(layer), paddle.ones([64, 48]), paddle.ones([48, 32])
    compiled(x, w)
    with profiler.Profiler() as p:
        for _ in range(3):
            compiled(x, w)
            p.step()
    assert paddle.jit.stats(compiled).compilations == 1
    line = layer.__code__.co_firstlineno + 1
    products = [e for e in events_of(p, tmp_path, "kernel") if e["name"].startswith("contraction")]
    assert [e["args"]["line"] for e in products] == [f"{__file__}:{line}"] * 3
    work = [products[0]["args"][rate] * products[0]["dur"] * 1000 for rate in ("GFLOP/s", "GB/s")]
    assert work == pytest.approx([2 * 64 * 48 * 32, 4 * (64 * 48 + 48 * 32 + 64 * 32)], rel=0.3)
    assert len(events_of(p, tmp_path, "step")) == 3
    p.summary(time_unit="us", views=profiler.SummaryView.KernelView)
    text = capsys.readouterr().out
    assert f"test_profiler.py:{line}" in text and "total us" in text and "Steps" not in text


def test_eager_operations_and_ranges_are_recorded_only_while_it_runs(tmp_path):
    x = paddle.ones([3])

    @profiler.RecordEvent("decorated")
    def work():
        return x.exp()

    work()
    with profiler.Profiler(record_shapes=True) as p, profiler.RecordEvent("outer"):
        work()
    work()
    assert [e["name"] for e in events_of(p, tmp_path, "eager operation")] == ["exp [[3]]"]
    assert [e["name"] for e in events_of(p, tmp_path, "range")] == ["decorated", "outer"]


def test_the_scheduler_gives_the_states_that_paddle_gives():
    scheduler = profiler.make_scheduler(closed=1, ready=1, record=2, repeat=2, skip_first=1)
    cycle = [State.CLOSED, State.READY, State.RECORD, State.RECORD_AND_RETURN]
    assert [scheduler(step) for step in range(11)] == [State.CLOSED, *cycle, *cycle, State.CLOSED, State.CLOSED]


@pytest.mark.parametrize(
    "scheduler, expected",
    [
        ((2, 5), [["2", "3", "4"]]),
        ((0, 1), [["0"]]),
        (profiler.make_scheduler(closed=1, ready=0, record=2, repeat=2), [["1", "2"], ["4", "5"]]),
    ],
)
def test_each_run_of_recorded_steps_gives_one_trace(tmp_path, scheduler, expected):
    with profiler.Profiler(scheduler=scheduler, on_trace_ready=profiler.export_chrome_tracing(tmp_path, "w")) as p:
        for step in range(7):
            with profiler.RecordEvent(str(step)):
                pass
            p.step()
    traces = [json.loads(path.read_text())["traceEvents"] for path in sorted(tmp_path.iterdir())]
    assert [[e["name"] for e in events if e["cat"] == "range"] for events in traces] == expected


def test_by_default_the_trace_goes_where_paddle_puts_it(tmp_path):
    with profiler.Profiler():
        paddle.ones([2]).exp()
    (trace,) = (tmp_path / "profiler_log").glob("*.paddle_trace.json")
    assert "exp" in [event["name"] for event in json.loads(trace.read_text())["traceEvents"]]


def test_timer_only(tmp_path):
    with profiler.Profiler(timer_only=True) as p:
        paddle.ones([2]).exp()
        p.step(8)
        assert p.step_info("images").endswith(" images/s") and p.step_info() == ""
    assert events_of(p, tmp_path, "eager operation") == []


def test_bad_requests():
    with pytest.raises(ValueError, match="at least one step"):
        profiler.Profiler(scheduler=(3, 3))
    with pytest.raises(NotImplementedError, match="profile_memory"):
        profiler.Profiler(profile_memory=True)
    with pytest.raises(RuntimeError, match="start the profiler"):
        profiler.Profiler().step()
    with pytest.raises(ValueError, match="time_unit"):
        profiler.Profiler().summary(time_unit="h")


def test_run_with_profile(tmp_path):
    source = "import paddle\n@paddle.jit.to_static\ndef f(x):\n    return x.tanh() + 1\nf(paddle.ones([99]))\n"
    (tmp_path / "script.py").write_text(source)
    command = [sys.executable, "-m", "oarlock", "run", "--profile", "script.py"]
    done = subprocess.run(command, cwd=tmp_path, env=os.environ, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0 and done.stdout == ""
    assert any("tanh+add" in line and "script.py:4" in line for line in done.stderr.splitlines())
    assert "tanh+add" in [e["name"] for e in json.loads((tmp_path / "oarlock-trace.json").read_text())["traceEvents"]]


def test_a_protobuf_trace_holds_the_same_events(tmp_path):
    with profiler.Profiler(on_trace_ready=profiler.export_protobuf("traces", "me")) as p, profiler.RecordEvent("mine"):
        paddle.ones([2]) + 1
    (path,) = (tmp_path / "traces").glob("me_*.paddle_trace.pb")
    expected = events_of(p, tmp_path, "range") + events_of(p, tmp_path, "eager operation")
    found = profiler.load_profiler_result(path)["traceEvents"]
    fields = ("name", "cat", "tid", "ts", "dur")
    assert [[e[key] for key in fields] for e in found] == [[e[key] for key in fields] for e in expected]
    path.write_bytes(b"no trace")
    with pytest.raises(ValueError, match="is not a trace"):
        profiler.load_profiler_result(path)
