"""Ways to give parameters their first values."""

from oarlock.framework.initializers import *  # noqa: F403
from oarlock.framework.initializers import __all__ as __all__
from oarlock.framework.older_initializers import *  # noqa: F403
from oarlock.support.missing import module_getattr

__getattr__ = module_getattr(__name__)
