"""A small model with a captured training step, for tests of what training must survive."""

import numpy as np

import oarlock
from oarlock import nn


class Trainer:
    def __init__(self, width=16, batch=8):
        oarlock.seed(0)
        self.model = nn.Sequential(nn.Linear(width, width), nn.Tanh(), nn.Linear(width, 1))
        self.optimizer = oarlock.optimizer.Momentum(0.01, parameters=self.model.parameters())
        self.x = oarlock.to_tensor(np.random.default_rng(0).normal(size=(batch, width)).astype("float32"))
        self.captured_step = oarlock.jit.to_static(self.update)

    def update(self, x):
        loss = ((self.model(x) - 1) ** 2).mean()
        loss.backward()
        self.optimizer.step()
        self.optimizer.clear_grad()
        return loss

    def train(self, steps):
        return [float(self.captured_step(self.x)) for _ in range(steps)]

    def weights(self):
        return np.concatenate([parameter.numpy().ravel() for parameter in self.model.parameters()])
