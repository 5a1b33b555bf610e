"""A native program: the array of instructions that `abi` describes, and what its caller has to know.

Nothing here imports the code generator, so neither does a process that finds its programs on disk.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from oarlock.compiler.backends.cpu import linker, runtime
from oarlock.compiler.backends.cpu.workspace import Needs
from oarlock.compiler.schedule.memory import Buffer, BufferView, ConstantMemory
from oarlock.ir import Operation

if TYPE_CHECKING:
    from oarlock.compiler.schedule.steps import Step


class HostStop(NamedTuple):
    """Where a program returns to Python: for an operation's reference, or with no `op` to take that one's results."""

    op: Operation | None
    views: Sequence[BufferView]
    defines: Collection[str] = ()
    """The symbols to which the results give their values."""


@dataclasses.dataclass(eq=False, repr=False)
class Program:
    """Until it is linked it holds no addresses, so that it can be cached on disk."""

    words: NDArray[np.int64]
    relocations: Mapping[str | linker.Kernel | ConstantMemory, Sequence[int]]
    """For each routine's name, kernel and constant, the positions of the words that need its address."""
    inputs: Sequence[BufferView]
    results: Sequence[BufferView]
    allocated: Sequence[Buffer]
    """The outputs that the caller allocates, and passes after the inputs."""
    needs: Needs
    is_parallel: bool
    symbols: Mapping[str, int]
    """Each symbol's register."""
    error_sites: Sequence[Operation]
    host_stops: Sequence[HostStop]
    """Instructions name both by number."""
    steps: Mapping[int, Step]
    """By position, for the profiler. They would slow the disk cache, which leaves them out."""

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "steps": {}}

    def kernels(self) -> list[linker.Kernel]:
        return [target for target in self.relocations if isinstance(target, linker.Kernel)]

    def linked(self, title: str) -> Program:
        """Load or compile the kernels, and fill in the addresses."""
        if not runtime.is_loaded():  # so that a helper compiles them meanwhile
            linker.anticipate_kernels(self.kernels())
        routines = {name: runtime.routine(name) for name in self.relocations if isinstance(name, str)}
        self.title, self._loaded_kernels = title, linker.load_kernels(self.kernels(), title)
        for target, positions in self.relocations.items():
            if isinstance(target, ConstantMemory):
                self.words[positions] += target.array.ctypes.data
            else:
                code = routines[target] if isinstance(target, str) else self._loaded_kernels[target]
                self.words[positions] += code.address
        self.address: int = self.words.ctypes.data
        return self
