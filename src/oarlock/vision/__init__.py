"""Datasets, transforms, models and operators for images."""

from oarlock.support.missing import module_getattr
from oarlock.vision import datasets, models, ops, transforms
from oarlock.vision.datasets import *  # noqa: F403
from oarlock.vision.image import get_image_backend, image_load, set_image_backend
from oarlock.vision.models import *  # noqa: F403
from oarlock.vision.transforms import *  # noqa: F403

__all__ = ["datasets", "get_image_backend", "image_load", "models", "ops", "set_image_backend", "transforms"]


__getattr__ = module_getattr(__name__)
