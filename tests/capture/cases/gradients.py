"""Backward through converted code: ordering, several outputs, higher orders, custom rules."""

from support.capture_kit import pinned, snap, take_grads, value_and_grads, wave

import oarlock as paddle
from oarlock import nn


def case_many_forwards_one_backward(convert):
    """Each pending forward keeps its own saved values until one backward uses them all."""
    net = pinned(nn.Sequential(nn.Linear(2, 2), nn.Tanh()))
    f = convert(net)
    xs = [wave(1, 2, phase=p, grad=True) for p in range(4)]
    a, b, c, d = [f(x) for x in xs]
    loss = (3.0 * c + a * d - b).sum()
    loss.backward()
    return [snap(loss), take_grads([*xs, *net.parameters()])]


def case_output_also_feeds_other_output(convert):
    """An intermediate is returned twice, is used further, and sits next to a detached output."""

    def stages(x):
        hidden = paddle.sin(x)
        return hidden, hidden * hidden, hidden, (hidden * 4.0).detach()

    f = convert(stages)
    log = []
    for used in ((0,), (1,), (0, 1, 2), (2, 3)):
        x = wave(3, grad=True)
        outs = f(x)
        sum(outs[i].sum() for i in used).backward()
        log.append([take_grads([x]), [out.stop_gradient for out in outs]])
    return log


def case_second_derivative_from_outside(convert):
    """The caller differentiates the gradient of a converted function."""

    def curve(x):
        return paddle.tanh(x) * x

    f = convert(curve)
    log = []
    for p in range(4):
        x = wave(3, phase=p, grad=True)
        (first,) = paddle.grad(f(x).sum(), x, create_graph=True)
        (second,) = paddle.grad(first.sum(), x)
        log.append(snap([first, second]))
    return log


def case_gradient_penalty_inside(convert):
    """A loss made from an input gradient inside the function trains the weights."""

    class Critic(nn.Layer):
        def __init__(self):
            super().__init__()
            self.fc = nn.Linear(2, 2)

        def forward(self, x):
            score = paddle.tanh(self.fc(x)).sum()
            (slope,) = paddle.grad(score, x, create_graph=True)
            return (slope * slope).sum() + score

    net = pinned(Critic())
    f = convert(net)
    return [value_and_grads(f, wave(2, 2, phase=p, grad=True), also=net.parameters()) for p in range(4)]


def case_pylayer_keeps_its_backward(convert):
    """A custom backward that differs from the true derivative is the one used."""

    class RoundThrough(paddle.autograd.PyLayer):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return paddle.round(x * 3.0)

        @staticmethod
        def backward(ctx, grad):
            (x,) = ctx.saved_tensor()
            return grad * (1.0 + x * x)

    def quantise(x):
        return RoundThrough.apply(x * 2.0) * 0.5

    f = convert(quantise)
    return [value_and_grads(f, wave(3, phase=p, grad=True)) for p in range(4)]


def case_gradient_blockers_inside(convert):
    """no_grad, detach and a stop_gradient assignment each block just their own path."""

    def partly_frozen(x):
        with paddle.no_grad():
            a = x * 2.0
        b = x * 3.0
        b.stop_gradient = True
        return a * x + b * x + x.detach() * x + x * 2.0

    f = convert(partly_frozen)
    return [value_and_grads(f, wave(3, phase=p, grad=True)) for p in range(4)]


def case_closed_over_activation_gets_gradient(convert):
    """A non-leaf tensor reached through a closure carries the gradient to its source."""
    box = {}

    def attend(query):
        return query * box["memory"]

    f = convert(attend)
    log = []
    for p in range(4):
        source = wave(2, phase=p, grad=True)
        box["memory"] = paddle.exp(source)
        log.append(value_and_grads(f, wave(2, phase=9, grad=True), also=[source]))
    return log
