"""Layers, and the functions and initializers that they are made of."""
# ruff: noqa: F403, F405

import re as _re

from oarlock.framework.parameter import Parameter as Parameter
from oarlock.nn import attention as attention
from oarlock.nn import functional as functional
from oarlock.nn import init as init
from oarlock.nn import initializer as initializer
from oarlock.nn import utils as utils
from oarlock.nn.clip import *
from oarlock.nn.layer import *
from oarlock.nn.utils import spectral_norm as spectral_norm
from oarlock.utils.missing import module_getattr as _module_getattr

# Paddle also accepts PyTorch's spellings: Module for Layer, and Conv2d for Conv2D.
Module, ModuleDict, ModuleList, SiLU = Layer, LayerDict, LayerList, Silu
HuberLoss = SmoothL1Loss
_RESPELLED = _re.compile(r"(Conv|\w+Pad|Adaptive\w+|LPPool|MaxUnPool|Upsampling\w+)\dD")
globals().update(
    {name[:-1].replace("UnP", "Unp") + "d": item for name, item in globals().items() if _RESPELLED.fullmatch(name)}
)

__all__ = sorted(name for name, item in globals().items() if callable(item) and not name.startswith("_"))


__getattr__ = _module_getattr(__name__)
