"""`paddle.common_ops_import`: what projects import to write an operation in Paddle's own style."""

from oarlock.compat.names.base import core
from oarlock.compat.names.base.data_feeder import check_dtype, check_type, check_variable_and_dtype, convert_dtype
from oarlock.compat.names.base.framework import convert_np_dtype_to_dtype_, dygraph_only, in_dygraph_mode
from oarlock.compat.names.base.layer_helper import LayerHelper
from oarlock.core.tensor import Tensor as Variable

__all__ = [
    "LayerHelper",
    "Variable",
    "check_dtype",
    "check_type",
    "check_variable_and_dtype",
    "convert_dtype",
    "convert_np_dtype_to_dtype_",
    "core",
    "dygraph_only",
    "in_dygraph_mode",
]
