"""Functions as layers, so that quantization, which sees only layers, can reach their results."""

from __future__ import annotations

from oarlock import tensor as T
from oarlock.nn.layer.layers import Layer


class FloatFunctionalLayer(Layer):
    """Its `forward` is a function of tensors."""


class add(FloatFunctionalLayer):
    forward = staticmethod(T.add)


class subtract(FloatFunctionalLayer):
    forward = staticmethod(T.subtract)


class multiply(FloatFunctionalLayer):
    forward = staticmethod(T.multiply)


class divide(FloatFunctionalLayer):
    forward = staticmethod(T.divide)


class matmul(FloatFunctionalLayer):
    forward = staticmethod(T.matmul)


class reshape(FloatFunctionalLayer):
    forward = staticmethod(T.reshape)


class transpose(FloatFunctionalLayer):
    forward = staticmethod(T.transpose)


class concat(FloatFunctionalLayer):
    forward = staticmethod(T.concat)


class flatten(FloatFunctionalLayer):
    forward = staticmethod(T.flatten)
