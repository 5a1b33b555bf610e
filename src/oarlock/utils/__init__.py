"""Utilities: unique names, downloads, DLPack and optional imports."""

from oarlock.utils.helpers import deprecated, require_version, run_check, try_import
from oarlock.utils.missing import module_getattr

__all__ = ["deprecated", "require_version", "run_check", "try_import"]

__getattr__ = module_getattr(__name__)
