"""Layers, and the functions and initializers that they are made of."""
# ruff: noqa: F403, F405

from oarlock.framework.parameter import Parameter as Parameter
from oarlock.nn import attention as attention
from oarlock.nn import functional as functional
from oarlock.nn import init as init
from oarlock.nn import initializer as initializer
from oarlock.nn import utils as utils
from oarlock.nn.clip import *
from oarlock.nn.layer import *
from oarlock.nn.utils import spectral_norm as spectral_norm
from oarlock.support.missing import module_getattr as _module_getattr

_reports_its_effects = True

# Paddle also accepts PyTorch's spellings: Module for Layer, and Conv2d for Conv2D.
Module, ModuleDict, ModuleList, SiLU = Layer, LayerDict, LayerList, Silu
HuberLoss = SmoothL1Loss
_RESPELLED = {
    **dict.fromkeys(["Conv", "AdaptiveAvgPool", "AdaptiveMaxPool", "MaxUnPool"], "123"),
    **dict.fromkeys(["CircularPad", "ConstantPad", "ReflectionPad", "ReplicationPad", "ZeroPad"], "123"),
    **{"LPPool": "12", "UpsamplingBilinear": "2", "UpsamplingNearest": "2"},
}
"""Each family of layers, with its ranks."""
for _family, _ranks in _RESPELLED.items():
    globals().update({f"{_family.replace('UnP', 'Unp')}{rank}d": globals()[f"{_family}{rank}D"] for rank in _ranks})

__all__ = sorted(name for name, item in globals().items() if callable(item) and not name.startswith("_"))


__getattr__ = _module_getattr(__name__)
