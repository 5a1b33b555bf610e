"""Sound: files, spectral features and datasets."""

from oarlock.audio import backends, datasets, features, functional
from oarlock.audio.backends import info, load, save
from oarlock.support.missing import module_getattr

__all__ = ["backends", "datasets", "features", "functional", "info", "load", "save"]

__getattr__ = module_getattr(__name__)
