"""Control flow, and layers as functions."""

from oarlock.framework.parameter import create_parameter
from oarlock.static.callbacks import py_func
from oarlock.static.nn import control_flow, layers
from oarlock.static.nn.control_flow import *  # noqa: F403
from oarlock.static.nn.layers import *  # noqa: F403
from oarlock.support.missing import module_getattr

__all__ = [*control_flow.__all__, *layers.__all__, "create_parameter", "py_func"]
__getattr__ = module_getattr(__name__)
