"""Imports of packages that only some features need."""

from __future__ import annotations

import importlib
from types import ModuleType

_DISTRIBUTIONS = {"cv2": "opencv-python", "PIL": "pillow", "sklearn": "scikit-learn", "yaml": "pyyaml"}


def try_import(module_name: str, err_msg: str | None = None) -> ModuleType:
    """Import a module, or raise an ImportError that says what to install."""
    try:
        return importlib.import_module(module_name)
    except ImportError as error:
        package = module_name.partition(".")[0]
        advice = f"{module_name} is needed here: pip install {_DISTRIBUTIONS.get(package, package)}"
        raise ImportError(err_msg or advice) from error
