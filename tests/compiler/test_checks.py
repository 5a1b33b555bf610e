import numpy as np
import pytest

import oarlock as paddle
from oarlock import extend
from oarlock.compiler import pipeline
from oarlock.compiler.checks.agreement import Disagreement
from oarlock.compiler.schedule import steps as S
from oarlock.core import primitives as P
from oarlock.core.settings import settings
from oarlock.ir import Pass

BOTH_WAYS = pytest.mark.parametrize("convert", [lambda f: f, paddle.jit.to_static], ids=["eager", "compiled"])


@pytest.fixture
def check_nan_inf(change_settings):
    change_settings(flags=settings.flags | {"FLAGS_check_nan_inf": True})


@pytest.fixture
def verify(change_settings):
    change_settings(verifies_results=True, added_passes=())


def logarithm(x):
    shifted = x - 1
    bad = paddle.log(shifted)
    return (bad * 2).sum()


@BOTH_WAYS
def test_the_first_nan_is_named_with_its_line(check_nan_inf, convert):
    function = convert(logarithm)
    assert float(function(paddle.to_tensor([2.0, 2.0]))) == 0
    with pytest.raises(RuntimeError, match=r"(?s)log gave NaN in 1 of the 2 .*bad = paddle.log\(shifted\)"):
        function(paddle.to_tensor([0.0, 2.0]))
    with pytest.raises(RuntimeError, match="log gave an infinity in 1 of"):
        function(paddle.to_tensor([1.0, 2.0]))
    with pytest.raises(RuntimeError, match=r"subtract gave NaN .* an operand already held NaN"):
        function(paddle.to_tensor([np.nan, 2.0]))
    paddle.set_flags({"FLAGS_check_nan_inf": False})
    assert np.isnan(float(function(paddle.to_tensor([0.0, 2.0]))))


@BOTH_WAYS
def test_a_mask_of_infinities_is_no_fault(check_nan_inf, convert):
    def masked(x, mask):
        return x + mask, paddle.nn.functional.softmax(x + mask)

    assert convert(masked)(paddle.ones([2]), paddle.to_tensor([0.0, -np.inf]))[1].tolist() == [1, 0]


def test_a_nan_in_a_compiled_gradient_leaves_the_weights(check_nan_inf):
    weight = paddle.create_parameter([2], "float32", default_initializer=paddle.nn.initializer.Constant(1.0))
    optimizer = paddle.optimizer.SGD(0.1, parameters=[weight])

    @paddle.jit.to_static
    def step(x):
        loss = (weight * x).sqrt().sum()
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()

    with pytest.raises(RuntimeError, match=r"loss = \(weight \* x\).sqrt"):
        step(paddle.to_tensor([0.0, 1.0]))
    assert weight.tolist() == [1, 1]


def chain(x):
    y = x.exp() + 1
    z = y.tanh()
    return (z * x).sum(axis=0)


def test_right_code_passes_verification(verify):
    x = np.linspace(-1, 1, 12, dtype="float32").reshape(4, 3)
    found = paddle.jit.to_static(chain)(paddle.to_tensor(x))
    np.testing.assert_allclose(found.numpy(), (np.tanh(np.exp(x) + 1) * x).sum(0), rtol=1e-5)


def test_rounding_in_a_sum_that_cancels_is_no_disagreement(verify):
    x = paddle.to_tensor(np.random.default_rng(0).normal(0, 1000, (4096, 3)).astype("float32"))
    assert float(paddle.jit.to_static(lambda x: (x - x.mean(0)).sum(0))(x).abs().max()) < 10


def test_a_wrong_pass_is_named(verify):
    rules = extend.RuleSet()
    rules.rewrite(P.tanh)(lambda op, rewriter: op.operands[0])
    extend.add_pass("drop tanh", rules)
    with pytest.raises(Disagreement, match=r"(?s)differs in 3 of 3 elements.*first pass that disagrees is 'drop tanh'"):
        paddle.jit.to_static(chain)(paddle.ones([4, 3]))


@pytest.mark.parametrize(
    "stage, expected",
    [
        ("lowering", r"Before any fusion, the first kernel that disagrees is 'exp', which computes tanh"),
        ("fuse", r"first pass that disagrees is 'fuse'. After it, the first kernel .* computes tanh"),
    ],
)
def test_a_wrong_kernel_is_named(verify, monkeypatch, stage, expected):
    def with_exp_for_tanh(schedule):
        for node in (node for step in schedule.body.steps if isinstance(step, S.Map) for node in step.nodes()):
            node.op = "exp" if node.op == "tanh" else node.op
        return schedule

    def broken(*args, original=pipeline.schedule_passes, **kwargs):
        return [
            Pass(name, lambda program, run=run: with_exp_for_tanh(run(program))) if name == stage else Pass(name, run)
            for name, run in original(*args, **kwargs)
        ]

    monkeypatch.setattr(pipeline, "schedule_passes", broken)
    with pytest.raises(Disagreement, match=rf"(?s){expected}.*z = y.tanh\(\)"):
        paddle.jit.to_static(chain)(paddle.ones([4, 3]))


def test_print_ir_shows_each_stage(change_settings, capsys):
    change_settings(flags=settings.flags | {"FLAGS_print_ir": True})
    paddle.jit.to_static(chain)(paddle.ones([4, 3]))
    text = capsys.readouterr().out
    assert text.index("after capture") < text.index("after simplify") < text.index("after fuse")
