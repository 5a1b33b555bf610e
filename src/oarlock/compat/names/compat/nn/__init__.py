"""`paddle.compat.nn`: layers with PyTorch's parameters and weights."""

from oarlock.compat.names.compat.nn import functional as functional
from oarlock.compat.names.compat.nn.attention import MultiheadAttention
from oarlock.compat.names.compat.nn.layers import AvgPool1D, AvgPool2D, AvgPool3D, Linear, Softmax, Unfold

__all__ = [
    "AvgPool1D",
    "AvgPool1d",
    "AvgPool2D",
    "AvgPool2d",
    "AvgPool3D",
    "AvgPool3d",
    "Linear",
    "MultiheadAttention",
    "Softmax",
    "Unfold",
]

AvgPool1d, AvgPool2d, AvgPool3d = AvgPool1D, AvgPool2D, AvgPool3D
