"""The one interface through which the core reaches compiled code. The package wires it up at import."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from oarlock.ir import Block

Executable: TypeAlias = Callable[[Sequence[Any]], list[Any]]
"""Takes an array for each of a block's arguments and returns one for each result."""

Compiler: TypeAlias = Callable[[Block, Mapping[int, int], str], Executable]
"""Takes a block, the arguments that may be overwritten (result number -> argument number), and a title."""

compile_block: Compiler


def install(compiler: Compiler) -> None:
    global compile_block
    compile_block = compiler
