"""A whole training step under to_static does what it does in eager."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import oarlock as paddle
from oarlock import nn
from oarlock.core import engine


def train(convert, scales):
    paddle.seed(0)
    net, schedule = (
        nn.Linear(2, 1),
        paddle.optimizer.lr.LinearWarmup(paddle.optimizer.lr.StepDecay(0.1, 2), 2, 0.01, 0.1),
    )
    optimizer = paddle.optimizer.AdamW(schedule, parameters=net.parameters(), grad_clip=nn.ClipGradByGlobalNorm(1.0))
    scaler = paddle.amp.GradScaler(scales, 8.0, incr_every_n_steps=2)

    def step(x):
        loss = net(x).square().mean()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.clear_grad()
        schedule.step()

    step = convert(step)
    for size in (1, 2, 3, np.inf if scales else 4, 5, 6, 7, 8):
        step(paddle.full([3, 2], float(size)))
    return [*net.weight.numpy().ravel(), optimizer.get_lr(), float(scaler.scale(paddle.ones([])))]


@pytest.mark.parametrize("scales", [False, True])
def test_a_whole_step(scales, monkeypatch):
    expected, titles, compile_block = train(lambda step: step, scales), [], engine.compile_block
    monkeypatch.setattr(engine, "compile_block", lambda *args: titles.append(args[2]) or compile_block(*args))
    assert_allclose(train(lambda step: paddle.jit.to_static(step, full_graph=True), scales), expected, rtol=1e-5)
    assert 1 <= len(titles) <= 2  # the first call finds no gradients, and the others cleared ones
