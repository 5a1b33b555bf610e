"""The transforms as functions."""

from oarlock.vision.transforms import geometry, values
from oarlock.vision.transforms.geometry import *  # noqa: F403
from oarlock.vision.transforms.values import *  # noqa: F403

__all__: list[str] = []
__all__ += geometry.__all__
__all__ += values.__all__
