"""The runtime, as LLVM IR: the loop that runs a program, and the instructions that are not kernels."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from oarlock.compiler.backends.cpu.codegen import system_calls
from oarlock.compiler.backends.cpu.codegen.abi import (
    KERNEL_SCRATCH_BYTES,
    ROUTINE_PARAMETERS,
    TILE_FRAME_BYTES,
    Register,
    SlotEntry,
    Status,
)
from oarlock.compiler.backends.cpu.codegen.emitter import I32, I64, Function, Int, Module, Val, floor_divide

_POLL_NANOSECONDS = 20_000_000
_WORD = 8
_LARGEST_SIZE = (1 << 63) - 1
_ARRAY_FIELDS = object.__basicsize__
"""NumPy's array struct starts, after the object header, with: data, ndim, shape, strides. That is its C ABI."""
_DATA, _NDIM, _SHAPE, _STRIDES = (_ARRAY_FIELDS + _WORD * number for number in range(4))


class Routine:
    """An instruction's function under construction."""

    def __init__(self, f: Function) -> None:
        self.f = f
        self.arguments, self.chunk, self.frame, self.scratch = f.parameters

    def get(self, register: Register) -> Val:
        return self.f.word(self.frame, register)

    def set(self, register: Register, value: Int) -> None:
        self.f.set_word(self.frame, register, value)

    def stop_if(
        self, condition: Val | bool, status: Status, error_site: Int = 0, value: Int = 0, limit: Int = 0
    ) -> None:
        with self.f.when(condition):
            for register, word in zip(
                (Register.STATUS, Register.ERROR_SITE, Register.VALUE, Register.LIMIT),
                (status, error_site, value, limit),
            ):
                self.set(register, word)
            self.f.leave()


Definition = Callable[..., None]


class Routines(dict[str, Definition]):
    """Instructions that are compiled together, by name."""

    def __call__(self, definition: Definition) -> Definition:
        """Define one. The parameters after the first receive its arguments."""
        self[definition.__name__] = definition
        return definition

    def add_to(self, module: Module) -> None:
        for name, definition in self.items():
            r = Routine(module.function(name, ROUTINE_PARAMETERS))
            definition(r, *[r.f.word(r.arguments, number) for number in range(definition.__code__.co_argcount - 1)])


routine = Routines()


def add_routines(module: Module) -> None:
    _run_program(module.function("run_program", 2))
    routine.add_to(module)


def _run_program(f: Function) -> None:
    """Run instructions from the frame's next one until one sets a status, and return that."""
    program, frame = f.parameters
    arguments, pool, times, scratch = (
        f.word(frame, register) for register in (Register.ARGUMENTS, Register.POOL, Register.TIMES, Register.SCRATCH)
    )
    f.set_word(frame, Register.STATUS, Status.RUNNING)
    f.set_word(frame, Register.PROGRAM, program)
    started = f.variable(0)
    with f.repeat():
        position = f.word(frame, Register.NEXT)
        instruction = program + position * _WORD

        def operand(number: Int) -> Any:
            return f.word(frame, f.word(instruction, 2 + 2 * number)) + f.word(instruction, 3 + 2 * number)

        count = f.word(instruction, 1)
        with f.count(0, count) as number:
            f.set_word(arguments, number, operand(number + 1))
        f.set_word(frame, Register.NEXT, position + 4 + 2 * count)
        with f.when(times.differs(0)):
            started.value = system_calls.now(f)
        chunks = operand(0)
        with f.when(chunks.equals(1)):
            f.call_address(f.word(instruction, 0), arguments, 0, frame, scratch)
        with f.when(chunks > 1):
            f.call(I64, "run_chunks", pool, f.word(instruction, 0), arguments, chunks, frame)
        with f.when(times.differs(0)):
            f.set_word(times, position, f.word(times, position) + system_calls.now(f) - started.value)
            f.set_word(times, position + 1, f.word(times, position + 1) + 1)
        status = f.word(frame, Register.STATUS)
        with f.when(status.differs(Status.RUNNING)):
            f.leave(status)


# Control


@routine
def stop(r: Routine, status: Val, error_site: Val) -> None:
    """Return to Python, which can read any further arguments."""
    r.set(Register.STATUS, status)
    r.set(Register.ERROR_SITE, error_site)


@routine
def jump(r: Routine, target: Val) -> None:
    r.set(Register.NEXT, target)


@routine
def jump_unless(r: Routine, target: Val, flag: Val) -> None:
    with r.f.when(r.f.load(flag, I64._replace(element="i8")).equals(0)):
        r.set(Register.NEXT, target)


@routine
def jump_back(r: Routine, target: Val) -> None:
    """The end of a loop's iteration, where Python now and then gets to see Ctrl-C."""
    r.set(Register.NEXT, target)
    now, deadline = system_calls.now(r.f), r.get(Register.DEADLINE)
    with r.f.when(now > deadline):
        r.set(Register.DEADLINE, now + _POLL_NANOSECONDS)
        r.stop_if(True, Status.POLL)


@routine
def run_tiles(r: Routine, first: Val, registers: Val, count: Val, tiles: Val) -> None:
    """Run the instructions from `first` for each of this chunk's `tiles`, in a frame of the thread's own.

    Its free registers start with the tile's number and `count` addresses. Each of those follows as two arguments: the
    first tile's address, and the distance to the next. If a chunk has several tiles, their kernels get the pool.
    """
    f, frame = r.f, r.scratch + KERNEL_SCRATCH_BYTES
    known: dict[int, Int] = {
        Register.ZERO: 0,
        Register.FRAME: frame,
        Register.NEXT: first,
        Register.ARENA: frame + TILE_FRAME_BYTES,
        Register.ARGUMENTS: frame + registers * _WORD,
        Register.POOL: (tiles > 1).select(r.get(Register.POOL), 0),
        Register.TIMES: 0,
        Register.SCRATCH: r.scratch,
    }
    with f.count(r.chunk * tiles, (r.chunk + 1) * tiles) as tile:
        for register, value in {**known, Register.FIRST_FREE: tile}.items():
            f.set_word(frame, register, value)
        with f.count(0, count) as number:
            start, distance = (f.word(r.arguments, 2 * number + place) for place in (4, 5))
            f.set_word(frame, number + Register.FIRST_FREE + 1, start + tile * distance)
        f.call(I64, "run_program", r.get(Register.PROGRAM), frame)


# Sizes


@routine
def size_add(r: Routine, out: Val, a: Val, b: Val) -> None:
    total = a + b
    r.stop_if((total ^ a) & (total ^ b) < 0, Status.OUT_OF_MEMORY, value=_LARGEST_SIZE)
    r.f.store(out, total)


@routine
def size_multiply(r: Routine, out: Val, a: Val, b: Val) -> None:
    product = a * b
    r.stop_if(b.differs(0) & floor_divide(r.f, product, b).differs(a), Status.OUT_OF_MEMORY, value=_LARGEST_SIZE)
    r.f.store(out, product)


@routine
def size_floordiv(r: Routine, out: Val, a: Val, b: Val) -> None:
    r.f.store(out, floor_divide(r.f, a, b))


@routine
def size_min(r: Routine, out: Val, a: Val, b: Val) -> None:
    r.f.store(out, r.f.minimum(a, b))


@routine
def size_max(r: Routine, out: Val, a: Val, b: Val) -> None:
    r.f.store(out, r.f.maximum(a, b))


@routine
def size_broadcast(r: Routine, out: Val, a: Val, b: Val) -> None:
    r.f.store(out, a.equals(1).select(b, a))


@routine
def load_size(r: Routine, address: Val, out: Val) -> None:
    r.f.store(out, r.f.maximum(r.f.load(address), 0))


@routine
def require_size(r: Routine, size: Val, must_be_zero: Val, error_site: Val) -> None:
    r.stop_if((size < 0) | (must_be_zero.differs(0) & size.differs(0)), Status.FAILED, error_site)


# Memory


@routine
def copy_bytes(r: Routine, target: Val, source: Val, nbytes: Val) -> None:
    r.f.call(I64, "memmove", target, source, r.f.maximum(nbytes, 0))


@routine
def reserve(r: Routine, slot: Val, nbytes: Val, out: Val) -> None:
    f, entry = r.f, r.get(Register.SLOTS) + slot * SlotEntry.WORDS * _WORD
    f.set_word(entry, SlotEntry.USED, f.maximum(f.word(entry, SlotEntry.USED), nbytes))
    with f.when((nbytes > f.word(entry, SlotEntry.CAPACITY)) | f.word(entry, SlotEntry.ADDRESS).equals(0)):
        capacity = f.maximum(nbytes, 0) + f.minimum(nbytes // 4, 1 << 26) + 64  # room to grow a little, and to align
        f.call(None, "free", f.word(entry, SlotEntry.ADDRESS))
        address = f.call(I64, "malloc", capacity)
        f.set_word(entry, SlotEntry.ADDRESS, address)
        f.set_word(entry, SlotEntry.CAPACITY, address.equals(0).select(0, capacity - 64))
        r.stop_if(address.equals(0), Status.OUT_OF_MEMORY, value=nbytes)
        system_calls.prefer_huge_pages(f, address, capacity)
    f.store(out, (f.word(entry, SlotEntry.ADDRESS) + 63) & -64)


@routine
def array_size(r: Routine, number: Val, axis: Val, out: Val) -> None:
    f, array = r.f, r.f.word(r.get(Register.ARRAYS), number)
    r.stop_if(f.load(array + _NDIM, I32).convert("sext", "i64") <= axis, Status.WRONG_ARRAY, number)
    f.store(out, f.word(f.load(array + _SHAPE), axis))


@routine
def bind_array(r: Routine, number: Val, out: Val, ndim: Val) -> None:
    """Take an array's address, once its sizes and byte strides match the pairs that follow as arguments."""
    f, array = r.f, r.f.word(r.get(Register.ARRAYS), number)
    r.stop_if(f.load(array + _NDIM, I32).convert("sext", "i64").differs(ndim), Status.WRONG_ARRAY, number)
    is_empty, is_strided_otherwise = f.variable(ndim < 0), f.variable(ndim < 0)
    with f.count(0, ndim) as axis:
        size, stride = (f.word(f.load(array + field), axis) for field in (_SHAPE, _STRIDES))
        r.stop_if(size.differs(f.word(r.arguments, 3 + 2 * axis)), Status.WRONG_ARRAY, number)
        is_empty.value |= size.equals(0)
        is_strided_otherwise.value |= (size > 1) & stride.differs(f.word(r.arguments, 4 + 2 * axis))
    r.stop_if(is_strided_otherwise.value & ~is_empty.value, Status.WRONG_ARRAY, number)
    f.store(out, f.load(array + _DATA))


@routine
def bind_output(r: Routine, number: Val, out: Val) -> None:
    r.f.store(out, r.f.load(r.f.word(r.get(Register.ARRAYS), number) + _DATA))
