"""Transforms of Pillow images, channels-last arrays and channels-first tensors."""

from oarlock.vision.transforms import functional, transforms
from oarlock.vision.transforms.functional import *  # noqa: F403
from oarlock.vision.transforms.transforms import *  # noqa: F403

__all__: list[str] = []
__all__ += functional.__all__
__all__ += transforms.__all__
