"""Attention that is written by hand takes memory linear in its length."""

import numpy as np
import pytest

import oarlock as paddle
import oarlock.nn.functional as F
from oarlock.compiler.backends.cpu.program import Program
from oarlock.core import score_matrices


def plain(q, k, v):
    return F.softmax(paddle.matmul(q, k, transpose_y=True) * 0.3) @ v


def causal(q, k, v):
    hidden = paddle.triu(paddle.full([q.shape[2], k.shape[2]], -1e9, q.dtype), 1)
    return F.softmax(q @ k.transpose([0, 1, 3, 2]) + hidden) @ v


def with_heads_merged(q, k, v):
    scores = paddle.bmm(q.flatten(0, 1), k.flatten(0, 1).transpose([0, 2, 1]))
    return paddle.exp(scores.reshape([*q.shape[:3], -1]) * 0.1) @ v


def over_queries(q, k, v):
    return F.softmax(paddle.matmul(q, k, transpose_y=True), axis=-2) @ v


def two_layers(q, k, v):
    return plain(plain(q, k, v), q, q) + q


def returning_weights(q, k, v):
    weights = F.softmax(paddle.matmul(q, k, transpose_y=True))
    return paddle.concat([weights @ v, weights], -1)


LINEAR = [plain, causal, with_heads_merged, over_queries, two_layers]


def results(attend, arrays, mode):
    inputs = [paddle.to_tensor(array, stop_gradient=False) for array in arrays]

    def step(*inputs):
        out = (paddle.jit.to_static(attend, full_graph=True) if mode == "model" else attend)(*inputs)
        return [out, *paddle.grad(out.sin().sum(), inputs)]

    return (paddle.jit.to_static(step, full_graph=True) if mode == "step" else step)(*inputs)


@pytest.mark.parametrize("mode", ["model", "step"])
@pytest.mark.parametrize("attend", [*LINEAR, returning_weights])
def test_blocks_give_what_eager_code_does(attend, mode, monkeypatch):
    for module, name, value in [
        (score_matrices, "SHORTEST_SIDE", 16),
        (score_matrices, "FEWEST_SCORES", 16),
        (score_matrices, "_FEWEST_ROWS", 8),
    ]:
        monkeypatch.setattr(module, name, value)
    monkeypatch.setattr("oarlock.compiler.cache.schedules.key_of", lambda *_: None)
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal((1, 2, length, 4)) for length in (20, 18, 18)]
    for found, expected in zip(results(attend, arrays, mode), results(attend, arrays, "eager"), strict=True):
        np.testing.assert_allclose(found.numpy(), expected.numpy(), rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize("mode", ["model", "step"])
@pytest.mark.parametrize("attend", [plain, causal])
def test_no_program_holds_a_whole_score_matrix(attend, mode, monkeypatch):
    held, link = [], Program.linked

    def noting(program, title):
        held.append(program.needs.arena_bytes + sum(buffer.nbytes for buffer in program.allocated))
        return link(program, title)

    monkeypatch.setattr(Program, "linked", noting)
    length = 2048
    results(attend, [np.zeros((1, 1, length, 8), "float32")] * 3, mode)
    assert 0 < max(held) < length * length * 4 / 2
