"""Transforms of Pillow images, channels-last arrays and channels-first tensors."""

from oarlock.support.missing import module_getattr
from oarlock.vision.transforms import functional, transforms
from oarlock.vision.transforms.functional import *  # noqa: F403
from oarlock.vision.transforms.transforms import *  # noqa: F403

__all__: list[str] = []
__all__ += functional.__all__
__all__ += transforms.__all__


__getattr__ = module_getattr(__name__)
