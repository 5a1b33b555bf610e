"""The operations through which values enter and leave a program or a region. Closing a program removes them all."""

from __future__ import annotations

from oarlock.ir import Kind, OpDef


class _Boundary(OpDef):
    kind = Kind.CONTROL

    def __init__(self, name: str, result_count: int, *, defines_sizes: bool = False) -> None:
        super().__init__(name)
        self.result_count, self.defines_sizes = result_count, defines_sizes


feed = _Boundary("feed", 1, defines_sizes=True)
"""The input called `name`. With `is_keyword`, it is shown as a keyword argument of the block."""
read_variable = _Boundary("read_variable", 1)
"""What the cell `variable` holds when a run starts."""
write_variable = _Boundary("write_variable", 0)
"""Gives the cell `variable` a value. The last such operation decides what it holds after the run."""
fetch = _Boundary("fetch", 1)
"""Passes its operand on, as the output called `name`. With `is_shadow`, a run leaves that in the scope."""
yield_ = _Boundary("yield", 0)
"""Ends a region, with its results."""

INPUTS = (feed, read_variable)
ALL = (*INPUTS, write_variable, fetch, yield_)
