import numpy as np
import pytest
from scipy import optimize

import oarlock as paddle
from oarlock import nn
from oarlock.incubate import nn as fused
from oarlock.incubate import offload
from oarlock.incubate.optimizer.functional import minimize_bfgs, minimize_lbfgs

X = np.random.default_rng(0).standard_normal((2, 3, 8)).astype("float32")


def close(actual, expected, tolerance=1e-5):
    np.testing.assert_allclose(np.asarray(actual), np.asarray(expected), rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("before", [False, True])
def test_the_fused_encoder_layer_is_the_plain_one_with_joint_weights(before):
    plain = nn.TransformerEncoderLayer(8, 2, 16, normalize_before=before).eval()
    layer = fused.FusedTransformerEncoderLayer(8, 2, 16, normalize_before=before).eval()
    attention = plain.self_attn
    weights = [part.weight.t().reshape([2, 4, 8]) for part in (attention.q_proj, attention.k_proj, attention.v_proj)]
    layer.fused_attn.qkv_weight.set_value(paddle.stack(weights))
    layer.fused_attn.linear_weight.set_value(attention.out_proj.weight)
    layer.ffn._linear1_weight.set_value(plain.linear1.weight)
    layer.ffn._linear2_weight.set_value(plain.linear2.weight)
    x, mask = paddle.to_tensor(X), paddle.ones([3, 3], "bool").tril()
    close(layer(x, mask), plain(x, mask))
    close(paddle.jit.to_static(layer, full_graph=True)(x, mask), plain(x, mask))


def test_an_encoder_stacks_fused_layers_that_keep_a_cache():
    encoder = nn.TransformerEncoder(fused.FusedTransformerEncoderLayer(8, 2, 16), 2)
    out, cache = encoder.layers[1](paddle.to_tensor(X), cache=paddle.zeros([2, 2, 2, 1, 4]))
    assert (len(encoder.parameters()), out.shape, cache.shape) == (24, [2, 3, 8], [2, 2, 2, 4, 4])


def test_dropout_applies_only_in_training_and_spares_the_residual():
    ones = paddle.ones([4, 50])
    assert set(fused.FusedDropoutAdd(0.5)(ones, ones).flatten().tolist()) == {1, 3}
    assert set(fused.FusedDropoutAdd(0.5).eval()(ones, ones).flatten().tolist()) == {2}
    out = fused.FusedBiasDropoutResidualLayerNorm(8).eval()(paddle.to_tensor(X), paddle.to_tensor(X))
    close(out, (X - X.mean(-1, keepdims=True)) / X.std(-1, keepdims=True), 1e-4)


def test_what_is_not_built_is_refused():
    with pytest.raises(NotImplementedError, match="nranks, ring_id"):
        fused.FusedFeedForward(8, 16, nranks=2, ring_id=0)
    with pytest.raises(NotImplementedError, match="self-attention"):
        fused.FusedMultiHeadAttention(8, 2)(paddle.to_tensor(X), paddle.to_tensor(X))


def test_norms_that_return_statistics_have_gradients():
    x, scale = paddle.to_tensor(X[0], stop_gradient=False), paddle.ones([8])
    (grad,) = paddle.grad(fused.functional.fused_rms_norm_ext(x, scale)[0].sum(), x)
    root = np.sqrt((X[0] ** 2).mean(1, keepdims=True) + 1e-5)
    close(grad, 1 / root - X[0] * X[0].mean(1, keepdims=True) / root**3)


LOOKED_AHEAD = [-1, -2, -1.5, -2.5, -3.5, -2.25, -3.25]
"""Steps of -1. The slow weight starts after the first, and goes a quarter of the way at every third."""


@pytest.mark.parametrize("convert", [lambda function: function, paddle.jit.to_static])
def test_lookahead(convert):
    weight = paddle.create_parameter([1], "float32", is_bias=True)
    optimizer = paddle.incubate.LookAhead(paddle.optimizer.SGD(1.0, [weight]), alpha=0.25, k=3)

    @convert
    def step():
        weight.sum().backward()
        optimizer.step()
        optimizer.clear_grad()
        return weight + 0

    assert [step().item() for _ in LOOKED_AHEAD] == LOOKED_AHEAD


def test_lookahead_in_a_static_program():
    main, startup = paddle.static.Program(), paddle.static.Program()
    paddle.enable_static()
    try:
        with paddle.static.program_guard(main, startup):
            loss = paddle.create_parameter([1], "float32", is_bias=True).sum()
            paddle.incubate.LookAhead(paddle.optimizer.SGD(1.0), alpha=0.25, k=3).minimize(loss)
        executor = paddle.static.Executor()
        executor.run(startup)
        assert [executor.run(main, fetch_list=[loss])[0].item() for _ in range(8)] == [0, *LOOKED_AHEAD]
    finally:
        paddle.disable_static()


def rosenbrock(x):
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


@pytest.mark.parametrize("minimize", [minimize_bfgs, minimize_lbfgs])
def test_quasi_newton_methods_find_the_minimum(minimize):
    def solve(start):
        return minimize(rosenbrock, start, max_iters=80, dtype="float64")

    start = paddle.to_tensor([-1.2, 1.0, 0.5], "float64")
    for function in (solve, paddle.jit.to_static(solve, full_graph=True)):
        converged, _, position, value, gradient, *_ = function(start)
        assert converged.tolist() == [True]
        close(position, [1, 1, 1])
        close(value, optimize.rosen(position.numpy()), 1e-12)
        close(gradient, optimize.rosen_der(position.numpy()), 1e-9)


def test_an_exact_inverse_hessian_needs_one_trial():
    matrix, start = paddle.to_tensor([[2.0, 0.0], [0.0, 8.0]]), paddle.ones([2])
    found = minimize_lbfgs(lambda x: x.dot(matrix @ x) / 2, start, initial_inverse_hessian_estimate=matrix.inverse())
    assert [part.tolist() for part in found[:3]] == [[True], [2], [0, 0]]
    with pytest.raises(ValueError, match="positive definite"):
        minimize_bfgs(rosenbrock, start, initial_inverse_hessian_estimate=-matrix)


def test_forward_grad():
    x = paddle.to_tensor([1.0, 2.0], stop_gradient=False)
    close(paddle.incubate.autograd.forward_grad(x**3, x, paddle.to_tensor([1.0, 0.5])), [3, 6])


def test_offloading_copies():
    loader, source, target = offload.create_async_load(), paddle.arange(4.0), paddle.zeros([4])
    copy, task = offload.async_offload(source, loader)
    offload.async_offload_with_offset(source, target, 2, 1, 2, loader).cpu_wait()
    source.zero_()
    assert task.is_completed()
    assert (offload.async_reload(copy, loader)[0].tolist(), target.tolist()) == ([0, 1, 2, 3], [0, 2, 3, 0])


def test_the_names_from_pytorch():
    assert [part.tolist() for part in paddle.functional.split(paddle.arange(5), 2)] == [[0, 1], [2, 3], [4]]
    assert (paddle.special.softmax, paddle.special.expm1) == (paddle.softmax, paddle.expm1)
    paddle.seed(7)
    assert paddle.random.initial_seed() == 7


@pytest.mark.parametrize("before", [False, True])
def test_a_multi_transformer_is_its_halves_in_turn(before):
    stack, x = fused.FusedMultiTransformer(8, 2, 16, normalize_before=before, num_layers=2), paddle.to_tensor(X)
    expected, options = x, {"pre_layer_norm": before, "training": False}
    for qkv, out, first, second in zip(stack.qkv_weights, stack.linear_weights, stack.ffn1_weights, stack.ffn2_weights):
        expected = fused.functional.fused_multi_head_attention(expected, qkv, out, **options)
        expected = fused.functional.fused_feedforward(expected, first, second, activation="gelu", **options)
    close(stack(x), expected)


@pytest.mark.parametrize("convert", [lambda layer: layer, paddle.jit.to_static(full_graph=True)])
def test_decoding_from_the_cache_gives_what_the_whole_sequence_does(convert):
    options = {"activation": "swiglu", "norm_type": "rmsnorm", "gqa_group_size": 1, "trans_qkvw": False}
    stack = fused.FusedMultiTransformer(8, 2, 16, num_layers=2, qkv_bias_attrs=nn.initializer.Normal(), **options)
    x, causal = paddle.to_tensor(X), paddle.full([3, 3], -1e9).triu(1)
    whole, caches = stack(x, causal), [paddle.zeros([2, 2, 1, 5, 4]) for _ in range(2)]
    stack = convert(stack)
    stack(x[:, :2], causal[:2, :2], caches)
    close(stack(x[:, 2:], None, caches, time_step=paddle.to_tensor([2], "int32"))[0], whole[:, 2:])


def test_lookahead_moves_the_master_weights():
    weight = paddle.create_parameter([1], "float16", is_bias=True)
    optimizer, seen = paddle.incubate.LookAhead(paddle.optimizer.SGD(1.0, [weight], multi_precision=True), 0.25, 3), []
    for _ in LOOKED_AHEAD:
        weight.sum().backward()
        optimizer.step()
        optimizer.clear_grad()
        seen.append(weight.item())
    assert seen == LOOKED_AHEAD
