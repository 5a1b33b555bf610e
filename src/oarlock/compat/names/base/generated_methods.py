"""Paddle defines some tensor functions in a generated module, with an underscore before their names."""

import oarlock
from oarlock.nn import functional


def __getattr__(name: str) -> object:
    for module in (oarlock.tensor, functional):
        if name.startswith("_") and name[1:] in vars(module):
            return vars(module)[name[1:]]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
