"""`paddle.dataset`: the readers that came before `vision.datasets`."""

from oarlock.support.missing import module_getattr

__getattr__ = module_getattr(__name__)
