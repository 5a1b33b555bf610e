import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from support.modes import MODES

import oarlock as paddle
from oarlock import extend
from oarlock.ir.verifier import VerificationError

calls = []


@extend.primitive(lambda x: x, {"x": lambda grad, x: grad * 3 * x * x})
def cube_on_host(x):
    calls.append(x.shape)
    return x**3


@extend.primitive(lambda x: x, {"x": lambda grad, x: grad * 3 * x * x}, lowering=lambda x: x * x * x)
def cube_lowered(x):
    calls.append(x.shape)
    return x**3


@extend.primitive(lambda x: [x, x], result_count=2)
def whole_and_fraction(x):
    return np.modf(x)[::-1]


@extend.primitive(lambda x: x)
def breaks_its_type_rule(x):
    return x[:1]


@pytest.mark.parametrize("mode", MODES, ids=str)
@pytest.mark.parametrize("cube", [cube_on_host, cube_lowered], ids=str)
def test_a_primitive_has_values_and_two_derivatives(mode, cube):
    x = paddle.to_tensor([1.0, 2.0, -3.0], stop_gradient=False)
    with mode as convert:
        y = convert(lambda x: cube(x) + 1)(x)
        (first,) = paddle.grad(y.sum(), x, create_graph=True)
        (second,) = paddle.grad(first.sum(), x)
    assert (y.tolist(), first.tolist(), second.tolist()) == ([2, 9, -26], [3, 12, 27], [6, 12, -18])


@pytest.mark.parametrize("cube, expected", [(cube_on_host, [(2,), (2,)]), (cube_lowered, [])], ids=str)
def test_only_a_primitive_without_a_lowering_calls_back(cube, expected):
    function = paddle.jit.to_static(lambda x: cube(x), full_graph=True)
    calls.clear()
    assert [function(paddle.full([2], n)).tolist() for n in (2.0, 3.0)] == [[8, 8], [27, 27]]
    assert calls == expected and paddle.jit.stats(function).replays == 1


@pytest.mark.parametrize("convert", [lambda f: f, paddle.jit.to_static], ids=["eager", "compiled"])
def test_results_are_held_to_the_type_rule(convert):
    x = paddle.to_tensor([1.5, 2.25])
    assert [part.tolist() for part in convert(lambda x: whole_and_fraction(x))(x)] == [[1, 2], [0.5, 0.25]]
    with pytest.raises(TypeError, match=r"returned float32\[1\], but its type rule says float32\[2\]"):
        convert(lambda x: breaks_its_type_rule(x))(x)


def test_bad_passes_are_refused(change_settings):
    change_settings(added_passes=())
    extend.add_pass("forgetful", lambda block: extend.Block(block.arguments, block.ops, []))
    with pytest.raises(VerificationError, match="'forgetful' changed the types"):
        paddle.jit.to_static(lambda x: x + 1)(paddle.ones([2]))
    with pytest.raises(ValueError, match="already added"):
        extend.add_pass("forgetful", extend.RuleSet())
    with pytest.raises(ValueError, match="no pass named"):
        extend.remove_pass("other")


def test_the_examples_of_the_manual(tmp_path, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs" / "inspecting.md").read_text()
    monkeypatch.chdir(tmp_path)
    Path("manual.py").write_text("\n".join(re.findall(r"```python\n(.*?)```", manual, re.DOTALL)))
    names = runpy.run_path(str(tmp_path / "manual.py"))
    assert names["same"].tolist() == [1000]
    assert paddle.jit.to_static(lambda x: x.exp().log())(paddle.to_tensor([1000.0])).tolist() == [np.inf]
    x, clipped = paddle.to_tensor([0.5, 9.0], stop_gradient=False), np.tanh([0.25, 4.5])
    y = paddle.jit.to_static(lambda x, clip=names["soft_clip"]: clip(x, width=2.0))(x)
    np.testing.assert_allclose([y.numpy(), names["y"].numpy()], [2 * clipped] * 2, rtol=1e-6)
    np.testing.assert_allclose(paddle.grad(y.sum(), x)[0].numpy(), 1 - clipped**2, atol=1e-6)
    assert Path("net.html").exists() and len(list(Path("traces").iterdir())) == 1


def test_primitives_keep_their_older_names():
    x = paddle.to_tensor([-1.0, 2.0])
    assert extend.primitives.positive_part(x).tolist() == [0, 2]
    assert extend.primitives.matrix_product is extend.primitives.matmul


def test_a_primitive_may_have_the_name_of_one_of_ours():
    @extend.primitive(lambda x: x)
    def relu(x):
        return np.minimum(x, 0)

    x = paddle.to_tensor([-1.0, 2.0])
    assert paddle.jit.to_static(lambda x: relu(x) * 10 + paddle.nn.functional.relu(x))(x).tolist() == [-10, 2]


def test_a_pass_may_build_its_block_by_appending():
    def negated(block):
        result = extend.Block(block.arguments, block.ops)
        result.ops.append(extend.Operation(extend.primitives.negative, block.results, {}, [block.results[0].type]))
        result.results = list(result.ops[-1].results)
        return result

    extend.add_pass("negated", negated)
    try:
        assert paddle.jit.to_static(lambda x: x * 2)(paddle.ones([2])).tolist() == [-2, -2]
    finally:
        extend.remove_pass("negated")
