"""The memory in which a program runs."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from oarlock.compiler.backends.cpu.codegen.abi import SCRATCH_BYTES, Register, SlotEntry
from oarlock.compiler.backends.cpu.codegen.sequences import BlockField
from oarlock.compiler.backends.cpu.shrinking import shrinker
from oarlock.core.locks import in_forked_child
from oarlock.core.platform import memory

_MOST_REMEMBERED_NEEDS = 4096
_word = ctypes.c_int64.from_address


class Needs(NamedTuple):
    registers: int = int(Register.FIRST_FREE)
    arguments: int = 0
    arena_bytes: int = 0
    slots: int = 0


class Workspace:
    """The registers, arena, slots, heap and scratch memory of one running program. Programs share them, one at a time.

    Ctrl-C can strike between any two lines, so an address is always forgotten before its memory is freed.
    """

    def __init__(self) -> None:
        self.room = Needs()
        self.fits: set[Needs] = set()
        """Those that `make_room` has served."""
        self.frame = np.zeros(Register.FIRST_FREE, np.int64).data
        """The registers, as a memoryview, which is quicker to index than an array."""
        self.address = 0
        self.arena_used = 0
        """The most that a call has needed in this period."""
        self._heap_used = self._heap_bytes = 0
        self._arena = memory.aligned_bytes(0)
        self._slots = np.zeros((0, SlotEntry.WORDS), np.int64)
        self._scratch = memory.fresh_pages(SCRATCH_BYTES)
        shrinker.reserves.append(self)

    def make_room(self, needs: Needs) -> None:
        fits, self.fits = self.fits, set()
        if needs.arena_bytes > len(self._arena):
            self._arena = memory.aligned_bytes(0)  # first, so that the two are never held together
            self._arena = memory.aligned_bytes(needs.arena_bytes, 4096)
        if needs.slots > len(self._slots):
            self._slots = np.pad(self._slots, [(0, needs.slots - len(self._slots)), (0, 0)])
        self.room = room = Needs(*map(max, self.room, needs))
        words = np.zeros(room.registers + room.arguments, np.int64)
        words[: Register.FIRST_FREE] = self.frame[: Register.FIRST_FREE]
        self.frame, self.address = words.data, words.ctypes.data
        words[[Register.FRAME, Register.ARGUMENTS]] = self.address, self.address + 8 * room.registers
        words[[Register.ARENA, Register.SLOTS]] = self._arena.ctypes.data, self._slots.ctypes.data
        words[Register.SCRATCH] = self._scratch.ctypes.data
        self.fits = fits if len(fits) < _MOST_REMEMBERED_NEEDS else set()
        self.fits.add(needs)

    def arguments(self, count: int) -> list[int]:
        """Those of the instruction that stopped the program."""
        return self.frame[self.room.registers : self.room.registers + count].tolist()

    def reset_heap(self) -> None:
        """Forget the last call's sequences, keeping their memory for the next."""
        last_used, total = self.frame[Register.BLOCK], 0
        self.frame[Register.BLOCK] = 0
        for block in self._heap_blocks():
            total += _word(block + 8 * BlockField.CAPACITY).value
            if block == last_used:
                self._heap_used = max(self._heap_used, total)
        self._heap_bytes = total

    def _heap_blocks(self) -> Iterator[int]:
        block = self.frame[Register.FIRST_BLOCK]
        while block:
            yield block
            block = _word(block + 8 * BlockField.NEXT).value

    # As a `shrinking.KeptMemory`

    def held_bytes(self) -> int:
        return len(self._arena) + self._heap_bytes + sum(self._slots[:, SlotEntry.CAPACITY].tolist())

    def unused_bytes(self) -> int:
        slots = sum([_excess(capacity, used) for _, capacity, used in self._slots.tolist()])
        return slots + _excess(len(self._arena), self.arena_used) + _excess(self._heap_bytes, self._heap_used)

    def release_unused(self) -> None:
        try:
            idle_workspaces.remove(self)
        except ValueError:  # a program is running in it
            return
        try:
            self._release_arena()
            self._release_slots()
            self._release_heap()
        finally:
            idle_workspaces.append(self)

    def start_period(self) -> None:
        self.arena_used = self._heap_used = 0
        self._slots[:, SlotEntry.USED] = 0

    def _release_arena(self) -> None:
        if _excess(len(self._arena), self.arena_used):
            self.fits = set()
            self._arena = memory.aligned_bytes(0)

    def _release_slots(self) -> None:
        for number, (address, capacity, used) in enumerate(self._slots.tolist()):
            if _excess(capacity, used):
                self._slots[number] = 0
                memory.free(address)

    def _release_heap(self) -> None:
        if _excess(self._heap_bytes, self._heap_used):
            blocks = list(self._heap_blocks())
            self.frame[Register.FIRST_BLOCK] = self._heap_bytes = 0
            for block in blocks:
                memory.free(block)


def _excess(held: int, used: int) -> int:
    """A block can only be freed whole, which is not worth it for the room that it was given to grow."""
    return held - used if 2 * held > 3 * used else 0


idle_workspaces: list[Workspace] = []


@in_forked_child
def _forget_busy_workspaces() -> None:
    """Their threads are gone, so they could never be released."""
    shrinker.reserves = [r for r in shrinker.reserves if not isinstance(r, Workspace) or r in idle_workspaces]
