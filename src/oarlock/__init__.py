"""A deep-learning framework and optimizing compiler with PaddlePaddle's programming model."""

from oarlock.compiler import driver as _driver
from oarlock.core import engine as _engine
from oarlock.core.tensor import Tensor as Tensor

_engine.install(_driver.compile_block)
