"""Elementwise mathematics, gathered from the modules that define it."""

from oarlock.tensor import arithmetic, choosing, elementary, special
from oarlock.tensor.arithmetic import *  # noqa: F403
from oarlock.tensor.choosing import *  # noqa: F403
from oarlock.tensor.elementary import *  # noqa: F403
from oarlock.tensor.special import *  # noqa: F403

__all__: list[str] = []
__all__ += arithmetic.__all__
__all__ += choosing.__all__
__all__ += elementary.__all__
__all__ += special.__all__
