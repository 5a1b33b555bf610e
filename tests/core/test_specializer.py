import numpy as np
import pytest

import oarlock as paddle
from oarlock import nn
from oarlock.core import engine, specialize
from oarlock.core.mutation import store
from oarlock.core.specialize import Specializer
from oarlock.nn import functional as F


@pytest.fixture
def compiled(monkeypatch):
    """The title of each program that is compiled."""
    titles, compile_block = [], engine.compile_block
    monkeypatch.setattr(Specializer, "inputs_vary", False)
    monkeypatch.setattr(engine, "compile_block", lambda *args: titles.append(args[2]) or compile_block(*args))
    return titles


def test_a_size_that_has_varied_is_symbolic_while_its_decisions_hold(compiled):
    halve = Specializer(lambda x, y: [(x + y)[: x.shape[0] // 2] * (2 if x.shape[0] > 8 else 1)], "halve")
    for rows, others, graphs in [(4, 4, 1), (6, 6, 2), (8, 8, 2), (4, 4, 2), (10, 10, 3), (12, 12, 3), (6, 1, 4)]:
        (y,) = halve([paddle.ones([rows]), paddle.ones([others])])
        assert y.tolist() == [4 if rows > 8 else 2] * (rows // 2) and len(compiled) == graphs


def test_a_hot_shape_earns_exact_code(compiled, monkeypatch):
    monkeypatch.setattr(specialize, "_HOT_ELEMENTS", 1)
    double = Specializer(lambda x: [x * 2], "double")
    double([paddle.ones([2])])
    counts = [double([paddle.ones([3])])[0].sum().item() == 6 and len(compiled) for _ in range(20)]
    assert counts == [2] * 15 + [3] * 5


def test_a_float_that_has_varied_is_an_input_unless_python_needs_it(compiled):
    scale = Specializer(lambda x, by: [x * by], "scale", takes_float_inputs=True)
    clip = Specializer(lambda x, by: [x * by if by > 1 else x], "clip", takes_float_inputs=True)
    for by in (0.5, 2.0, 3.0, 4.0):
        assert [f([paddle.ones([])], (("by", by),))[0].item() for f in (scale, clip)] == [by, max(by, 1)]
    assert (compiled.count("scale"), compiled.count("clip")) == (2, 4)


def test_what_is_stored_in_an_operand_reaches_the_caller_but_not_a_copy():
    total = paddle.zeros([2])
    before, count = total.clone(), Specializer(lambda x: store(x, x + 1) or [], "count")
    for _ in range(2):
        count([total])
    assert (total.tolist(), before.tolist()) == ([2, 2], [0, 0])


def test_an_eager_network_stops_compiling_for_new_widths(compiled):
    net = nn.Sequential(nn.Conv2D(2, 5, 3, padding=1), nn.BatchNorm2D(5), nn.ReLU(), nn.Conv2D(5, 1, 1))
    reference = paddle.jit.to_static(lambda x: net(x).square().mean())
    for width in (130, 132, 135, 141):
        x = paddle.randn([2, 2, 16, width]).requires_grad_()
        before, loss = len(compiled), net(x).square().mean()
        (slope,) = paddle.grad(loss, x)
        count = len(compiled) - before
    assert count == 0
    np.testing.assert_allclose(slope.numpy(), paddle.grad(reference(x), x)[0].numpy(), rtol=1e-3, atol=1e-7)


def test_a_scheduled_dropout_rate_compiles_a_bounded_number_of_times(compiled):
    for rate in np.linspace(0.11, 0.59, 30):
        y = F.dropout(paddle.ones([63, 513]), float(rate)).numpy()
        assert (y == 0).mean() == pytest.approx(rate, abs=0.02) and y.max() == pytest.approx(1 / (1 - rate))
    assert len(compiled) <= specialize.SHAPES_OF_AN_OPERATION + 1


def test_a_restored_setting_brings_its_code_back():
    double = paddle.jit.to_static(lambda x: x * 2)
    for _ in range(3):
        double(paddle.ones([1]))
        paddle.set_default_dtype("float64")
        paddle.set_default_dtype("float32")
    assert paddle.jit.stats(double).replays == 2
