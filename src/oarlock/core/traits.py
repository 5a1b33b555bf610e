"""What the library's code declares about itself, for capture, which does not see into it."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import TypeVar

from oarlock.core.modules import namespace_of

Function = TypeVar("Function", bound=Callable[..., object])


def takes_sequences(function: Function) -> Function:
    """Declare that it accepts a list whose length a tensor decides, which holds one sequence in place of its items."""
    vars(function)["_takes_sequences"] = True
    return function


def accepts_sequences(function: object) -> bool:
    return getattr(function, "_takes_sequences", False)


def passes_arguments_on(function: Function) -> Function:
    """Declare that it never looks into its arguments, and gives them only to what it calls through `core.state`."""
    vars(function)["_passes_arguments_on"] = True
    return function


def only_passes_arguments_on(function: object) -> bool:
    return getattr(function, "_passes_arguments_on", False)


@functools.cache
def reports_its_effects(module_name: str) -> bool:
    """Whether a module's code tells a recording of all that it reads and changes, through `core.state`.

    A module says so with `_reports_its_effects`, or else has the word of the nearest package that does.
    """
    while module_name in sys.modules:
        declared = namespace_of(sys.modules[module_name]).get("_reports_its_effects")
        if declared is not None:
            return bool(declared)
        module_name = module_name.rpartition(".")[0]
    return False
