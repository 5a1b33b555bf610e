"""Takes a block through the passes to a back end."""

from __future__ import annotations

from collections.abc import Mapping

from oarlock.compiler.backends import reference
from oarlock.core.engine import Executable
from oarlock.ir import Block, verify


def compile_block(block: Block, overwrites: Mapping[int, int], title: str) -> Executable:
    verify(block)
    return reference.compile_block(block)
