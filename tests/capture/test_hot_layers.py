"""Layers are converted by themselves under `--compile`, and when a converted function has to run eagerly."""

import copy
import gc
import subprocess
import sys
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.capture_kit import ints, wave
from support.modes import backend, compiling

import oarlock as paddle
from oarlock import jit, nn


@pytest.fixture(autouse=True)
def interpreter():
    with backend("reference"):
        yield


class Block(nn.Layer):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(3, 3)

    def forward(self, x):
        return x + paddle.tanh(self.fc(x))


class Peeking(nn.Layer):
    """Needs NumPy between two layers that do not."""

    def __init__(self):
        super().__init__()
        self.first, self.second, self.seen = Block(), Block(), []

    def forward(self, x):
        self.seen.append(x.shape[0])
        hidden = self.first(x)
        return self.second(hidden * float(np.median(hidden.numpy())))


def train(net, sizes):
    optimizer, losses = paddle.optimizer.SGD(0.01, parameters=net.parameters()), []
    for phase, size in enumerate(sizes):
        loss = net(wave(size, 3, phase=phase)).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        losses.append(loss.item())
    return losses


def test_changing_shapes_end_in_one_graph():
    net = nn.Sequential(Block(), nn.BatchNorm1D(3), Block())
    expected = train(copy.deepcopy(net), range(2, 12))
    with compiling():
        assert_allclose(train(net, range(2, 12)), expected, rtol=1e-4)
    assert dict(jit.stats(net)) == {"calls": 9, "replays": 8, "retraces": 0, "breaks": 0, "compilations": 2}
    with pytest.raises(TypeError, match="result of to_static"):
        jit.stats(net[0])


def test_a_layer_that_needs_python_stays_eager_and_its_sublayers_replay():
    net = Peeking()
    expected = train(copy.deepcopy(net), [2] * 10)
    with compiling():
        assert_allclose(train(net, [2] * 10), expected, rtol=1e-4)
    assert net.seen == [2] * 10 and jit.stats(net).compilations == 0
    assert jit.stats(net.first).replays == jit.stats(net.second).replays == 7
    assert all(text in jit.explain(net) for text in ("runs eagerly", "hidden.numpy()", "Block.forward"))


def test_a_converted_layer_that_keeps_retracing_runs_eagerly():
    net = Peeking()
    expected = train(copy.deepcopy(net), [2] * 40)
    assert_allclose(train(jit.to_static(net), [2] * 40), expected, rtol=1e-3)
    assert jit.stats(net).retraces == 24 and jit.stats(net.first).replays == 14
    assert "16 eager calls" in jit.explain(net) and "runs eagerly" in jit.explain(net)


def test_a_function_that_stops_needing_python_replays_again():
    f = jit.to_static(lambda x, peeks: x * (x * 2).numpy().max() if peeks else x * 2)
    for call in range(100):
        f(wave(2), call < 30)
    assert jit.stats(f).retraces == 24 and jit.stats(f).replays == 12


def test_a_setting_that_changes_every_few_calls_is_not_recorded_for_ever():
    f = jit.to_static(lambda x, epoch: x * epoch)
    for call in range(1000):
        assert f(wave(2) * 0 + 1, call // 10).tolist() == [call // 10] * 2
    counts = jit.stats(f)
    assert counts.replays < 300 and "runs eagerly" in jit.explain(f) and f.get_traced_count() < 4


def test_what_replays_goes_on_doing_so_beside_what_cannot():
    f = jit.to_static(lambda x, peeks: x * (x * 2).numpy().max() if peeks else x * 2)
    for call in range(80):
        f(wave(2), call % 2 == 1)
    assert jit.stats(f).replays == 39 and jit.stats(f).retraces < 30


def test_hooks_and_errors_are_eagers():
    class Lookup(nn.Layer):
        def forward(self, x, index):
            self.last = index.shape[0]
            return paddle.gather(x * 2 + 1, index)

    net, calls = Lookup(), []
    net.register_forward_post_hook(lambda layer, inputs, out: calls.append(out.tolist()))
    with compiling():
        for index in (0, 1, 0):
            net(paddle.to_tensor([1.0, 2.0]), ints([index]))
        net.last = None
        with pytest.raises(IndexError):
            net(paddle.to_tensor([1.0, 2.0]), ints([9]))
    assert calls == [[3], [5], [3]] and net.last == 1 and jit.stats(net).replays


def test_a_converted_layer_is_not_kept_alive():
    net = Block()
    with compiling():
        train(net, [2] * 3)
    reference = weakref.ref(net)
    del net
    gc.collect()
    assert reference() is None


def test_the_command_converts_an_unchanged_script():
    code = "import paddle as p\nnet = p.nn.TransformerEncoderLayer(4, 1, 4)\nfor _ in range(4): net(p.ones([1, 2, 4]))"
    command = [sys.executable, "-m", "oarlock", "run", "--compile", "--explain", "-c", code]
    done = subprocess.run(command, capture_output=True, text=True)
    assert "TransformerEncoderLayer.forward: 3 calls, 2 replays" in done.stderr, done.stderr
