"""Functions that move and resample pixels."""

from oarlock.nn.functional import rearranging, resizing, sampling
from oarlock.nn.functional.rearranging import *  # noqa: F403
from oarlock.nn.functional.resizing import *  # noqa: F403
from oarlock.nn.functional.sampling import *  # noqa: F403

__all__: list[str] = []
__all__ += rearranging.__all__
__all__ += resizing.__all__
__all__ += sampling.__all__
