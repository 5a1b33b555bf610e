"""Functions that combine elements along axes, gathered from the modules that define them."""

from oarlock.tensor import folds, scans, statistics
from oarlock.tensor.folds import *  # noqa: F403
from oarlock.tensor.scans import *  # noqa: F403
from oarlock.tensor.statistics import *  # noqa: F403

__all__: list[str] = []
__all__ += folds.__all__
__all__ += scans.__all__
__all__ += statistics.__all__
