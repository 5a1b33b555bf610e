"""Layer state: running statistics, modes, buffers, hooks and optimizers."""

from support.capture_kit import floats, pinned, snap, wave

import oarlock as paddle
import oarlock.nn.functional as F
from oarlock import nn


def case_batch_norm_statistics(convert):
    """Running statistics move exactly once per training call and stay put in eval mode."""
    net = pinned(nn.BatchNorm1D(2))
    f = convert(net)
    log = []
    for p, training in enumerate((True, True, False, True, False)):
        if training:
            net.train()
        else:
            net.eval()
        log.append([snap(f(wave(4, 2, phase=p))), snap([net._mean, net._variance])])
    return log


def case_mode_of_layer_behind_function(convert):
    """A plain function calls a layer whose train or eval mode changes between calls."""
    norm = pinned(nn.BatchNorm1D(2))

    def embed(x):
        return norm(x) * 2.0

    f = convert(embed)
    log = []
    for p, switch in enumerate((norm.train, norm.eval, norm.train, norm.eval)):
        switch()
        log.append([snap(f(wave(3, 2, phase=p))), snap(norm._mean)])
    return log


def case_momentum_training(convert):
    """Weights updated outside are the ones that the next call uses."""
    net = pinned(nn.Sequential(nn.Linear(2, 3), nn.Tanh(), nn.Linear(3, 1)))
    optimizer = paddle.optimizer.Momentum(0.1, 0.9, parameters=net.parameters())
    f = convert(net)
    log = []
    for p in range(5):
        loss = F.mse_loss(f(wave(4, 2, phase=p)), wave(4, 1, phase=p + 2))
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        log.append(snap(loss))
    return [log, snap(net.parameters())]


def case_buffer_reassigned_in_forward(convert):
    """A moving average is kept by assigning a new tensor to a buffer."""

    class Average(nn.Layer):
        def __init__(self):
            super().__init__()
            self.register_buffer("level", floats([0, 0]))

        def forward(self, x):
            previous = self.level
            self.level = 0.5 * self.level + 0.5 * x
            return x - previous

    net = Average()
    f = convert(net)
    return [snap([f(wave(2, phase=p)), net.state_dict()["level"]]) for p in range(4)]


def case_hook_added_and_removed(convert):
    """A forward hook on a sublayer is registered after the first call and later removed."""
    net = pinned(nn.Sequential(nn.Linear(2, 2), nn.Tanh()))
    f = convert(net)
    log = [snap(f(wave(1, 2)))]
    handle = net[0].register_forward_post_hook(lambda layer, args, out: out * 0.25)
    log += [snap(f(wave(1, 2))), snap(f(wave(1, 2, phase=1)))]
    handle.remove()
    return [*log, snap(f(wave(1, 2)))]


def case_whole_training_step(convert):
    """Backward and the optimizer step run inside the function, under a changing rate."""
    net = pinned(nn.Linear(2, 1))
    optimizer = paddle.optimizer.SGD(0.2, parameters=net.parameters())

    def step(x, y):
        loss = F.mse_loss(net(x), y)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        return loss

    f = convert(step)
    log = []
    for p, rate in enumerate((0.2, 0.2, 0.05, 0.1)):
        optimizer.set_lr(rate)
        log.append(snap([f(wave(3, 2, phase=p), wave(3, 1)), net.parameters()]))
    return log
