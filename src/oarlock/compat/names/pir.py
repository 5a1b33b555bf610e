"""`paddle.pir`. A value of a program is an ordinary Tensor here."""

from oarlock.core.tensor import Tensor
from oarlock.utils.missing import module_getattr

Value = Tensor

__getattr__ = module_getattr(__name__, {"Program": "oarlock.static"})
