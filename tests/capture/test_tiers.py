"""What replays, what compiles, and what the user is told."""

import copy
import gc
import subprocess
import sys
import traceback
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.capture_kit import floats, wave
from support.modes import backend
from support.systems import INTERRUPTED_STATUS

import oarlock as paddle
from oarlock import jit, nn, static
from oarlock.core.errors import CaptureError

both_modes = pytest.mark.parametrize("full_graph", [False, True], ids=["default", "full_graph"])


class Recurrent(nn.Layer):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(4, 4), nn.Linear(4, 2)

    def forward(self, x):
        return self.head(self.lstm(x)[0][:, -1])


class Gate(nn.Layer):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(2, 2)

    def forward(self, x):
        return self.fc(x) if x.sum() > 0 else -x


def transformer():
    return nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8), 1)


def assert_replayed(converted, replays):
    counts = jit.stats(converted)
    assert (counts.breaks, counts.retraces) == (0, 0) and counts.replays >= replays, jit.explain(converted)


@both_modes
@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: paddle.vision.models.resnet18(num_classes=2), (2, 3, 8, 8)),
        (Recurrent, (2, 3, 4)),
        (transformer, (2, 3, 4)),
    ],
    ids=["resnet", "lstm", "transformer"],
)
def test_models_replay_without_a_break(make, shape, full_graph):
    with backend("reference"):
        net = jit.to_static(make(), full_graph=full_graph)
        for phase in range(3):
            net(wave(*shape, phase=phase))
    assert_replayed(net, 2)


@both_modes
def test_a_training_step_with_a_scheduler_replays(full_graph):
    net, schedule = Gate(), paddle.optimizer.lr.ExponentialDecay(0.1, 0.5)
    optimizer = paddle.optimizer.Adam(schedule, parameters=net.parameters())

    @jit.to_static(full_graph=full_graph)
    def step(x):
        net.fc(x).square().mean().backward()
        optimizer.step()
        optimizer.clear_grad()
        schedule.step()

    for _ in range(8):
        step(wave(3, 2))
    assert_replayed(step, 6)
    assert jit.stats(step).compilations <= 2
    assert optimizer.get_lr() == pytest.approx(0.1 * 0.5**8)


@both_modes
@pytest.mark.parametrize("make", [Recurrent, transformer])
def test_fifty_sizes_cost_at_most_four_compilations(make, full_graph):
    plain = make()
    plain.eval()
    net = jit.to_static(copy.deepcopy(plain), full_graph=full_graph)
    with paddle.no_grad():
        for batch, length in [(batch, length) for batch in range(1, 6) for length in range(1, 11)]:
            x = wave(batch, length, 4)
            assert_allclose(net(x).numpy(), plain(x).numpy(), atol=1e-5)
    assert jit.stats(net).compilations <= 4, jit.explain(net)
    assert_replayed(net, 44)


def test_a_number_that_varies_stops_costing_compilations():
    f = jit.to_static(lambda x, gain: x * gain)
    for gain in np.linspace(2, 3, 30).tolist():
        assert_allclose(f(floats([2]), gain).numpy(), [2 * gain], rtol=1e-6)
    assert jit.stats(f).compilations <= 2


def test_explain_names_the_line_the_reason_and_a_way_out():
    log = []

    @jit.to_static
    def f(x):
        log.append(1)
        return x * (x * 2).numpy().max()

    f(wave(2))
    report = jit.explain(f)
    assert dict(jit.stats(f)) == {"calls": 1, "replays": 0, "retraces": 1, "breaks": 1, "compilations": 2}
    assert all(text in report for text in ("log.append(1)", "(x * 2).numpy()", "test_tiers.py", "hint:"))


def test_repeated_recompilation_warns_once():
    f = jit.to_static(lambda x, n: paddle.concat([x] * n))
    with backend("reference"), pytest.warns(RuntimeWarning, match="compiled again") as caught:
        for n in range(2, 32):
            f(wave(1), n)
    assert len(caught) == 1


def test_run_explains_at_exit(tmp_path):
    script = tmp_path / "script.py"
    script.write_text("import paddle\nf = paddle.jit.to_static(lambda x: (x + 1).numpy())\nf(paddle.ones([1]))\n")
    done = subprocess.run([sys.executable, "-m", "oarlock", "run", "--explain", script], capture_output=True, text=True)
    assert done.returncode == 0 and "graph break at" in done.stderr and "script.py" in done.stderr


@both_modes
def test_tracebacks_show_only_the_users_lines(full_graph):
    def inner(x):
        for _ in range(2):
            if x.ndim == 1:
                x = x + paddle.ones([5])
        return x

    def frames(f):
        with pytest.raises(ValueError) as caught:
            f(wave(3))
        return [(frame.name, frame.line) for frame in traceback.extract_tb(caught.tb) if frame.filename == __file__]

    assert frames(jit.to_static(inner, full_graph=full_graph)) == frames(inner)


def test_a_variable_that_one_branch_defines_is_named():
    def f(x):
        if x.sum() > 0:
            doubled = x * 2
        return doubled

    with pytest.raises(CaptureError, match=r"(?s)`doubled` .* undefined.*if x.sum\(\) > 0"):
        jit.to_static(f, full_graph=True)(wave(2))
    with pytest.raises(NameError, match="doubled"):
        jit.to_static(f)(floats([-1]))


@both_modes
def test_loading_weights_inside_is_refused(full_graph):
    net = Gate()
    with pytest.raises(RuntimeError, match=r"(?s)state dict.*test_tiers.py"):
        jit.to_static(lambda: net.set_state_dict(net.state_dict()), full_graph=full_graph)()


def test_a_deep_copy_has_its_own_weights_and_can_be_rolled_back():
    net = jit.to_static(Gate())
    before = net(floats([1, 2])).numpy()
    twin = copy.deepcopy(net)
    twin.fc.weight.set_value(np.eye(2, dtype="float32"))
    assert_allclose(twin(floats([1, 2])).numpy(), [1, 2])
    assert_allclose(net(floats([1, 2])).numpy(), before)
    assert "run_if" in twin.forward.code or "choose" in twin.forward.code
    assert "pd_op.if" in str(twin.forward.main_program)
    twin.forward.rollback()
    with pytest.raises(TypeError, match="result of to_static"):
        jit.stats(twin)


def test_conversion_can_be_switched_off():
    helper = jit.not_to_static(lambda x: x if x.sum() > 0 else -x)
    f = jit.to_static(lambda x: helper(x + 0))
    assert f(floats([-2])).item() == 2 and jit.stats(f).breaks == 1
    jit.enable_to_static(False)
    try:
        assert f(floats([3])).item() == 3 and jit.stats(f).calls == 1
    finally:
        jit.enable_to_static(True)


def test_a_converted_layer_converts_its_sublayers_in_a_static_program():
    net, main = jit.to_static(nn.Sequential(Gate())), static.Program()
    with static.program_guard(main, static.Program()):
        out = net(static.data("x", [2], "float32"))
    (found,) = static.Executor().run(main, {"x": np.array([-1, -2], "float32")}, [out])
    assert_allclose(found, [1, 2])


def test_threads_share_a_converted_function():
    count = paddle.zeros([])

    @jit.to_static
    def f(x):
        count.add_(paddle.ones([]))
        return x * 2 if x.sum() > 0 else -x

    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda n: f(paddle.full([1 + n % 3], float(n))).tolist(), range(-40, 40)))
    assert found == [[2.0 * n if n > 0 else -n] * (1 + n % 3) for n in range(-40, 40)]
    assert count.item() == 80


def test_caches_keep_no_dead_model_alive():
    f = jit.to_static(lambda net, x: net(x))
    passed, converted = Gate(), jit.to_static(Gate())
    for _ in range(2):
        f(passed, floats([1, 2]))
        converted(floats([1, 2]))
    references = [weakref.ref(item) for item in (passed, passed.fc.weight, converted, converted.fc.weight)]
    del passed, converted
    gc.collect()
    assert [reference() for reference in references] == [None] * 4


def test_ctrl_c_stops_an_endless_native_loop(tmp_path):
    script = tmp_path / "endless.py"
    script.write_text(
        "import signal, threading\n"
        "import oarlock\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "@oarlock.jit.to_static\n"
        "def f(x):\n"
        "    while x > 0:\n"
        "        x = x * 1.0\n"
        "    return x\n"
        "f(-oarlock.ones([]))\n"
        "threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()\n"
        "f(oarlock.ones([]))\n"
    )
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=60)
    assert done.returncode == INTERRUPTED_STATUS and "KeyboardInterrupt" in done.stderr


def test_the_log_switches_print_breaks_and_converted_code(capsys):
    def peeks(x):
        return x + (x * 2).numpy().sum()

    jit.set_verbosity(1)
    jit.set_code_level(also_to_stdout=True)
    try:
        jit.to_static(peeks)(paddle.ones([2]))
    finally:
        jit.set_verbosity(0)
        jit.set_code_level(0)
    out, err = capsys.readouterr()
    assert "def peeks(x)" in out and "def peeks(x)" in err
    assert "graph break at test_tiers.py" in err and "graph break" not in out


def test_a_tensor_listed_in_a_loop_over_a_varying_size_may_be_written_later():
    def function(x):
        v, items = x.sum(0), [x.sum(0)]
        for _ in x:
            items.append(v)
        v.scale_(0.5)
        return paddle.stack(items).sum(0)

    converted = jit.to_static(function)
    for rows in (2, 3, 4, 5):
        assert converted(paddle.ones([rows, 1])).item() == rows + rows * rows / 2


def test_code_that_no_path_reaches_is_not_recorded():
    def function(x):
        total = x
        for iteration in range(2):
            if iteration:
                total = total + 1
                return total
            if x > 0:
                continue
        return total * total

    converted = jit.to_static(function, full_graph=True)
    assert [converted(paddle.to_tensor(x)).item() for x in (3.0, -3.0)] == [4, -2]


@pytest.mark.parametrize("name", ["reference", "cpu"])
@pytest.mark.parametrize(("position", "expected"), [(-1, None), (-2, [2.0])])
def test_an_item_that_is_never_read_gives_no_gradient(name, position, expected):
    x, weight = (paddle.to_tensor([value], stop_gradient=False) for value in (2.0, 3.0))

    def function(count):
        items = [x * 1]
        for _ in range(count):
            items.append(x * weight)
            items.append(x * 2)
        return items[position]

    with backend(name):
        jit.to_static(function, full_graph=True)(paddle.to_tensor(2)).backward()
    assert (None if weight.grad is None else weight.grad.tolist()) == expected
