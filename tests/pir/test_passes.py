import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.static_programs import data, names_in

import oarlock as paddle
import oarlock.nn.functional as F
from oarlock import nn, pir, static

IMAGE = np.random.default_rng(0).normal(size=(2, 3, 3, 3)).astype("float32")


def weight(*shape):
    return static.create_parameter(shape, "float32", default_initializer=nn.initializer.Uniform(0.5, 1.5))


def normalized(x):
    return F.batch_norm(F.conv2d(x, weight(3, 3, 1, 1), weight(3)), *[weight(3) for _ in range(4)])


def swapped(x):
    return x.transpose([0, 1, 3, 2])


REWRITES = [
    (
        "common_subexpression_elimination_pass",
        lambda x: (x * 2).sin() + (x * 2).sin() + x * 3,
        "scale sin add scale add",
    ),
    ("constant_folding_pass", lambda x: x + (paddle.full([3], 2.0) * 3).exp(), "assign_value add"),
    ("conv2d_add_fuse_pass", lambda x: F.conv2d(x, weight(3, 3, 1, 1)) + weight(3, 1, 1), "reshape conv2d"),
    ("conv2d_add_act_fuse_pass", lambda x: F.relu(nn.Conv2D(3, 2, 1)(x)), "fused_conv2d_add_act"),
    ("conv2d_bn_fuse_pass", normalized, "scale sqrt divide subtract multiply reshape multiply add conv2d"),
    ("dead_code_elimination_pass", lambda x: [F.dropout(x.cos()), x.sin()][1], "sin"),
    ("identity_op_clean_pass", lambda x: F.dropout(x * 1 + 0, training=False).reshape([-1, 3, 3, 3]).sin(), "sin"),
    ("identity_op_clean_pass", lambda x: ((x * 2 + 1) / 4).astype("float64").astype("float32"), "scale"),
    ("common_subexpression_elimination_pass", lambda x: (x + x.sin()) * (x.sin() + x), "sin add multiply"),
    ("decompose_pass", F.relu, "less_equal where"),
    ("inplace_pass", lambda x: F.relu(x.exp()) + x, "exp relu_ add_"),
    ("matmul_add_act_fuse_pass", lambda x: F.relu(nn.Linear(3, 2)(x)), "fc"),
    ("matmul_scale_fuse_pass", lambda x: (x @ weight(3, 2)) * 2, "scale matmul"),
    ("matmul_transpose_fuse_pass", lambda x: swapped(swapped(x) @ x.sin()), "sin matmul"),
    ("remove_redundant_transpose_pass", lambda x: swapped(x).transpose([1, 0, 2, 3]), "transpose"),
    ("rms_norm_fuse_pass", lambda x: x * (x.pow(2).mean(-1, keepdim=True) + 0.1).rsqrt() * weight(3), "rms_norm"),
    ("silu_fuse_pass", lambda x: F.sigmoid(x) * x, "swish"),
]


@pytest.mark.parametrize(("name", "function", "expected"), REWRITES, ids=[row[0] for row in REWRITES])
def test_a_pass_rewrites_and_keeps_values_and_gradients(main, run, name, function, expected):
    x = data(shape=[None, 3, 3, 3])
    y = function(x)
    pir.append_shadow_output(main, y, "y")
    untouched, passes = main.clone(), pir.PassManager()
    passes.add_pass(name, {})
    passes.run(main)
    assert names_in(main) == [*expected.split(), "shadow_output"]
    assert passes.statistics[name] > 0
    results = []
    for program in (untouched, main):
        with static.program_guard(program):
            results.append(run([y, *static.gradients(y.sin(), x)], program, x=IMAGE))
    for before, after in zip(*results, strict=True):
        assert_allclose(after, before, rtol=1e-4, atol=1e-4)


def test_the_manager(main, capsys):
    data().sin()
    passes = pir.PassManager(opt_level=3)
    assert passes.empty()
    passes.add_pass("dead_code_elimination_pass", {})
    passes.enable_print_statistics()
    passes.enable_ir_printing()
    passes.run(main)
    assert passes.passes() == ["dead_code_elimination_pass"]
    printed = capsys.readouterr().out
    assert "dead_code_elimination_pass: 1 matches" in printed
    assert str(main) in printed
    passes.clear()
    assert passes.empty()
    with pytest.raises(NotImplementedError, match="does not take"):
        passes.add_pass("inplace_pass", {"depth": 2})


def test_what_a_pass_removed_can_still_be_fetched(main, run):
    y = data(shape=[None]).sin() * 2
    passes = pir.PassManager()
    passes.add_pass("dead_code_elimination_pass")
    passes.run(main)
    assert names_in(main) == []
    assert_allclose(run([y], x=IMAGE.ravel())[0], 2 * np.sin(IMAGE.ravel()), rtol=1e-6)


def test_folding_takes_a_scopes_weights_for_constants(main, run):
    factor = weight(3)
    y = data(shape=[3]) * factor.exp()
    (before,) = run([y], x=IMAGE[0, 0, 0])
    passes = pir.PassManager()
    passes.add_pass("constant_folding_pass", {"__param_scope__": static.global_scope()})
    passes.run(main)
    assert names_in(main) == ["assign_value", "multiply"]
    assert_allclose(run([y], x=IMAGE[0, 0, 0])[0], before, rtol=1e-6)


def rewritten(program, rule):
    passes = pir.PassManager()
    passes.register_pass("rule", rule)
    passes.run(program)
    return passes.statistics["rule"]


def scale_moves_to_the_weight():
    rule = pir.DrrPatternContext()
    source = rule.SourcePattern()
    flags = {name: source.Attr(name) for name in ("transpose_x", "transpose_y")}
    constant = {name: source.Attr(name) for name in ("shape", "value", "dtype", "place")}
    source.Op("pd_op.matmul", flags)([source.Tensor("x"), source.Tensor("w")], [source.Tensor("product")])
    source.Op("pd_op.full", constant)([], [source.Tensor("factor")])
    scale = source.Op("pd_op.scale", {"bias": source.Attr("bias")})
    scale([source.Tensor("product"), source.Tensor("factor")], [source.Tensor("out")])
    source.AddConstraint(lambda match: pir.value_is_persistable(match.Tensor("w")) and match.Attr("bias") == 0)
    result = source.ResultPattern()
    result.Op("pd_op.full", constant)([], [result.Tensor("same factor")])
    scale = result.Op("pd_op.scale", {"bias": result.ComputeAttr(lambda match: (0.0, "float"))})
    scale([result.Tensor("w"), result.Tensor("same factor")], [result.Tensor("scaled")])
    result.Op("pd_op.matmul", flags)([result.Tensor("x"), result.Tensor("scaled")], [result.Tensor("out")])
    return rule


def test_a_pattern_with_attributes_and_a_constraint(main, run):
    x, w, matrix = data(shape=[None, 3]), weight(3, 3), IMAGE[0, 0]
    matched, shifted = paddle.matmul(x, w, transpose_y=True) * 2, (x @ w) + 1
    shared = x @ w
    outputs = [matched, shifted, shared * 2 + shared]
    assert rewritten(main, scale_moves_to_the_weight()) == 1
    assert names_in(main)[:2] == ["scale", "matmul"]
    w, *results = run([w, *outputs], x=matrix)
    assert_allclose(results, [2 * matrix @ w.T, matrix @ w + 1, 3 * matrix @ w], atol=1e-5)


def test_a_pattern_that_cannot_work_is_refused():
    rule = pir.DrrPatternContext()
    source = rule.SourcePattern()
    source.Op("pd_op.sin")([source.Tensor("x")], [source.Tensor("y")])
    source.ResultPattern().Op("pd_op.cos")([source.Tensor("z")], [source.Tensor("y")])
    with pytest.raises(ValueError, match="'z' before anything defines it"):
        rewritten(static.Program(), rule)
