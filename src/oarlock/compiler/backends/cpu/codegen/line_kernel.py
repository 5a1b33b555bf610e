"""What the kernels of a `LineCall` share."""

from __future__ import annotations

from oarlock.compiler.backends.cpu.codegen.emitter import Function, Int, Val
from oarlock.compiler.backends.cpu.codegen.kernel import KernelBuilder

_SHARED_ARGUMENTS = 7


class LineKernelBuilder(KernelBuilder):
    def __init__(self, f: Function) -> None:
        super().__init__(f, ())
        shared = map(self.argument, range(_SHARED_ARGUMENTS))
        self.source, self.target, work, self.work_bytes, self.lines, self.pitch, self.chunks = shared
        self.work: Val = work + self.chunk * self.work_bytes

    def further_arguments(self, count: int) -> list[Val]:
        return [self.argument(_SHARED_ARGUMENTS + number) for number in range(count)]

    def share(self, total: Val) -> tuple[Val, Val]:
        """This chunk's part of a range."""
        return self.chunk * total // self.chunks, (self.chunk + 1) * total // self.chunks

    def first_element(self, line: Val, length: Int) -> Val:
        """Where a line starts, in elements, in a tensor whose lines have this length."""
        first: Val = line // self.pitch * self.pitch * length + line % self.pitch
        return first
