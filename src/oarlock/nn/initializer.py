"""Ways to give parameters their first values."""

from oarlock.framework.initializers import *  # noqa: F403
from oarlock.framework.initializers import __all__ as __all__
