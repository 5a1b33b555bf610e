"""Utilities: unique names, downloads, DLPack and optional imports."""

from oarlock.utils.helpers import deprecated, require_version, run_check, try_import
from oarlock.utils.missing import module_getattr
from oarlock.utils.structures import (
    assert_same_structure,
    flatten,
    is_sequence,
    map_structure,
    pack_sequence_as,
    to_sequence,
)

__all__ = [
    "assert_same_structure",
    "deprecated",
    "flatten",
    "is_sequence",
    "map_structure",
    "pack_sequence_as",
    "require_version",
    "run_check",
    "to_sequence",
    "try_import",
]

__getattr__ = module_getattr(__name__)
