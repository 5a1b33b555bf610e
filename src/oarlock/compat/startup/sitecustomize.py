"""Python runs this at start-up when its folder is on PYTHONPATH, which is how child processes inherit the alias."""

import importlib.machinery
import importlib.util
import os
import sys
from typing import Any


def _load(spec: Any) -> Any:
    module = importlib.util.module_from_spec(spec)
    sys.modules[spec.name] = module
    spec.loader.exec_module(module)
    return module


def _start() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [path for path in sys.path if os.path.abspath(path) != here]
    # By path, so that a script can still set NumPy's environment variables before NumPy loads.
    _load(importlib.util.spec_from_file_location("_oarlock_alias", os.path.join(here, os.pardir, "alias.py"))).install()
    hidden = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if hidden is not None:
        _load(hidden)


_start()
