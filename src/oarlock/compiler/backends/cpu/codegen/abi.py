"""How Python, the runtime and the kernels talk to each other.

A program is an array of i64s that holds instructions: a routine's address, a count of arguments, then one
operand for the number of chunks and one for each argument. An operand is a register and a constant to add
to it. Every routine, kernels included, is called as `routine(arguments, chunk, frame, scratch)`. `frame` is
the array of registers. All state lives there, so a program can return to Python and be resumed. `scratch` is memory
of the calling thread's own, in place of its stack, which may be small.
"""

from __future__ import annotations

import enum

from oarlock.compiler.schedule.memory import MOST_TILE_BYTES

ROUTINE_PARAMETERS = 4
KERNEL_SCRATCH_BYTES = 4 << 20
TILE_FRAME_BYTES = 1 << 16
SCRATCH_BYTES = KERNEL_SCRATCH_BYTES + TILE_FRAME_BYTES + MOST_TILE_BYTES
"""For each thread: a kernel's, then a tile's frame and arena. Only the pages that are touched take memory."""


class Register(enum.IntEnum):
    ZERO = 0
    FRAME = 1
    """The frame's own address, so that an operand can name a register to write."""
    NEXT = 2
    """The position of the next instruction."""
    STATUS = 3
    ERROR_SITE = 4
    """With a status: the number of the operation, input or host step concerned."""
    VALUE = 5
    LIMIT = 6
    """With a failure: the two numbers for its message."""
    ARENA = 7
    SLOTS = 8
    """The address of an array of `SlotEntry`s."""
    ARRAYS = 9
    """The address of the items of the Python tuple of input and output arrays."""
    ARGUMENTS = 10
    """Where the current instruction's arguments are."""
    POOL = 11
    DEADLINE = 12
    """When a loop next lets Python look for signals."""
    TIMES = 13
    """If not zero, where to add each instruction's nanoseconds, by its position."""
    FIRST_BLOCK = 14
    BLOCK = 15
    BLOCK_USED = 16
    """The heap from which sequences are allocated: a list of blocks that lasts from one call to the next."""
    SCRATCH = 17
    """That of the thread which runs the program."""
    PROGRAM = 18
    FIRST_FREE = 19


class SlotEntry(enum.IntEnum):
    ADDRESS = 0
    CAPACITY = 1
    USED = 2
    """The most bytes that were asked for since Python last cleared it."""
    WORDS = 3


class Status(enum.IntEnum):
    RUNNING = 0
    FINISHED = 1
    FAILED = 2
    OUT_OF_MEMORY = 3
    WRONG_ARRAY = 4
    HOST = 5
    POLL = 6
