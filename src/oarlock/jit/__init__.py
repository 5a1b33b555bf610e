"""Compiling Python functions and layers, and saving and loading them."""

from oarlock.capture.report import Stats
from oarlock.core.errors import CaptureError
from oarlock.jit.loading import TranslatedLayer, load
from oarlock.jit.report import explain, set_code_level, set_verbosity, stats
from oarlock.jit.saving import save
from oarlock.jit.static_function import StaticFunction, enable_to_static, ignore_module, not_to_static, to_static
from oarlock.jit.viewing import visualize
from oarlock.support.missing import module_getattr

__all__ = [
    "CaptureError",
    "StaticFunction",
    "Stats",
    "TranslatedLayer",
    "enable_to_static",
    "explain",
    "ignore_module",
    "load",
    "not_to_static",
    "save",
    "set_code_level",
    "set_verbosity",
    "stats",
    "to_static",
    "visualize",
]

_reports_its_effects = True

__getattr__ = module_getattr(__name__)
