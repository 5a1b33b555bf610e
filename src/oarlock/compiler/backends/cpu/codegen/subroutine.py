"""The parts that kernels have in common, which are compiled once and called by address.

Products of different forms differ mostly in how they find their operands and what their epilogues do. Their innermost
loops are alike, and take half of the time that compiling them does.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from oarlock.compiler.backends.cpu.codegen.emitter import Function, Int
from oarlock.compiler.backends.cpu.codegen.kernel import KernelArguments
from oarlock.compiler.backends.cpu.codegen.target import Target


class Subroutine(Protocol):
    """A description, as a kernel has one."""

    @property
    def word_count(self) -> int: ...

    def inline(self, f: Function, *words: Int) -> None: ...

    def emit(self, f: Function, target: Target) -> None:
        """As a function of its own: `emit_apart`."""


def emit_apart(subroutine: Subroutine, f: Function) -> None:
    subroutine.inline(f, *[f.word(f.parameters[0], number) for number in range(subroutine.word_count)])


class Callee(NamedTuple):
    """A subroutine, as one kernel reaches it."""

    subroutine: Subroutine
    argument: int | None
    """The one that holds its address. An exact kernel has a copy of its own instead, with the sizes built in."""

    def bound(self, f: Function, first: Sequence[Int]) -> Callable[..., None]:
        """A function that emits a call, given the remaining words. The `first` ones are stored only here."""
        if self.argument is None:
            return functools.partial(self.subroutine.inline, f, *first)
        address, words = f.word(f.parameters[0], self.argument), f.on_stack(8 * self.subroutine.word_count)
        for number, word in enumerate(first):
            f.set_word(words, number, word)

        def call(*remaining: Int) -> None:
            assert len(first) + len(remaining) == self.subroutine.word_count
            for number, word in enumerate(remaining, len(first)):
                f.set_word(words, number, word)
            f.call_address(address, words, 0, 0, 0)

        return call


def callee(subroutine: Subroutine, arguments: KernelArguments) -> Callee:
    return Callee(subroutine, None if arguments.is_exact else arguments.add(EntryPoint(subroutine)))


class EntryPoint(NamedTuple):
    """An argument that is the address of a subroutine's code."""

    subroutine: Subroutine
