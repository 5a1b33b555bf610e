"""Utilities: unique names, downloads, DLPack and optional imports."""

from oarlock.utils.helpers import deprecated, require_version, run_check, try_import
from oarlock.utils.missing import module_getattr
from oarlock.utils.structures import flatten, map_structure, pack_sequence_as

__all__ = ["deprecated", "flatten", "map_structure", "pack_sequence_as", "require_version", "run_check", "try_import"]

__getattr__ = module_getattr(__name__)
