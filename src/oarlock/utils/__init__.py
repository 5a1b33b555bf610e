"""Utilities: unique names, downloads, DLPack and optional imports."""

import sys

from oarlock.support import download, unique_name
from oarlock.support.missing import module_getattr
from oarlock.support.optional import try_import
from oarlock.support.structures import (
    assert_same_structure,
    flatten,
    is_sequence,
    map_structure,
    pack_sequence_as,
    to_sequence,
)
from oarlock.utils.helpers import deprecated, require_version, run_check

# The modules themselves, as with `os.path`: a program that assigns `download.WEIGHTS_HOME` changes the real one.
sys.modules.update({f"{__name__}.download": download, f"{__name__}.unique_name": unique_name})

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
