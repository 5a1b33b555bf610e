"""The one interface through which the core reaches compiled code. The package wires it up at import."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from oarlock.ir import Block

Executable: TypeAlias = Callable[[Sequence[Any]], list[Any]]
"""Takes an array for each of a block's arguments and returns one for each result."""

Compiler: TypeAlias = Callable[[Block, Mapping[int, int], str], Executable]
"""Takes a block, the arguments that may be overwritten (result number -> argument number), and a title."""

Arrays: TypeAlias = Sequence[NDArray[np.generic]]
Anticipator: TypeAlias = Callable[[Callable[[], Executable], Arrays], Arrays | None]
"""Hears of a likely call: a function that gives the callee, and arrays that are laid out as its inputs will be.

It only saves time. If it has prepared for the call, it gives arrays that are laid out as the results will be.
"""

compile_block: Compiler
anticipate: Anticipator


def install(compiler: Compiler, anticipator: Anticipator) -> None:
    global compile_block, anticipate
    compile_block, anticipate = compiler, anticipator
