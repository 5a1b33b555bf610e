"""Immutable sequences in the runtime, at O(1) for each read or write in the orders that loops use.

They are Baker's persistent arrays ("Shallow binding makes functional arrays fast", 1991). All versions of a
sequence share one table, which holds the items of the version used last. Every other version is one changed
item away from a neighbour, and using it first walks the table back to it. So a write never copies, and a
loop's backward, which visits old versions in reverse, takes one step for each.

The empty sequence and a missing item are both address zero. Nothing is freed until the call ends.
"""

from __future__ import annotations

import enum

from oarlock.compiler.backends.cpu.codegen import operations
from oarlock.compiler.backends.cpu.codegen.abi import Register, Status
from oarlock.compiler.backends.cpu.codegen.emitter import I32, I64, Function, Module, Type, Val
from oarlock.compiler.backends.cpu.codegen.routines import Routine, Routines
from oarlock.compiler.schedule.memory import SUMMABLE
from oarlock.ir import dtypes

_BLOCK_BYTES = 1 << 18


class BlockField(enum.IntEnum):
    NEXT = 0
    CAPACITY = 1
    WORDS = 2


class Version(enum.IntEnum):
    LENGTH = 0
    TABLE = 1
    NEIGHBOUR = 2
    """Zero for the version that the table holds."""
    INDEX = 3
    ITEM = 4
    WORDS = 5


class TableField(enum.IntEnum):
    CAPACITY = 0
    ITEMS = 1
    WORDS = 2


class Item(enum.IntEnum):
    """Then come the sizes, then the data."""

    NBYTES = 0
    NDIM = 1
    WORDS = 2


routine = Routines()


def add_routines(module: Module) -> None:
    """The helpers take the frame first. Those that allocate return zero, with a status set, if they cannot."""
    _allocate(module.function("allocate", 2))
    _item_at(module.function("item_at", 2))
    _with_item(module.function("with_item", 4))
    _summed(module.function("summed", 5))
    routine.add_to(module)


def _new(f: Function, frame: Val, nbytes: Val | int) -> Val:
    address: Val = f.call(I64, "allocate", frame, nbytes)
    with f.when(address.equals(0)):
        f.leave()
    return address


def _data_of(f: Function, item: Val) -> Val:
    return item + 8 * (f.word(item, Item.NDIM) + Item.WORDS)  # type: ignore[no-any-return]


def _allocate(f: Function) -> None:
    frame, asked = f.parameters
    nbytes, block, used = (asked + 15) & -16, f.word(frame, Register.BLOCK), f.word(frame, Register.BLOCK_USED)
    with f.when(block.differs(0)), f.when(used + nbytes <= f.word(block, BlockField.CAPACITY)):
        f.set_word(frame, Register.BLOCK_USED, used + nbytes)
        f.leave(block + 8 * BlockField.WORDS + used)
    link = block.equals(0).select(frame + 8 * Register.FIRST_BLOCK, block + 8 * BlockField.NEXT)
    following, capacity = f.load(link), f.variable(0)
    with f.when(following.differs(0)):
        capacity.value = f.word(following, BlockField.CAPACITY)
    with f.when(capacity.value < f.maximum(nbytes, 1)):
        size = f.maximum(nbytes, _BLOCK_BYTES)
        fresh = f.call(I64, "malloc", size + 8 * BlockField.WORDS)
        with f.when(fresh.equals(0)):
            f.set_word(frame, Register.STATUS, Status.OUT_OF_MEMORY)
            f.set_word(frame, Register.VALUE, size)
            f.leave()
        f.set_word(fresh, BlockField.NEXT, following)
        f.set_word(fresh, BlockField.CAPACITY, size)
        f.store(link, fresh)
    f.set_word(frame, Register.BLOCK, f.load(link))
    f.set_word(frame, Register.BLOCK_USED, nbytes)
    f.leave(f.load(link) + 8 * BlockField.WORDS)


def _item_at(f: Function) -> None:
    """Make the table hold a version, and return one of its items."""
    version, index = f.parameters
    with f.when(version.equals(0)):
        f.leave()
    items = f.word(f.word(version, Version.TABLE), TableField.ITEMS)
    # Reverse the chain from the version to the table's owner, then undo each change on the way back.
    behind, current = f.variable(0), f.variable(version)
    with f.repeat() as stop_if:
        ahead = f.word(current.value, Version.NEIGHBOUR)
        f.set_word(current.value, Version.NEIGHBOUR, behind.value)
        stop_if(ahead.equals(0))
        behind.value, current.value = current.value, ahead
    with f.repeat() as stop_if:
        owner = current.value
        heir = f.word(owner, Version.NEIGHBOUR)
        stop_if(heir.equals(0))
        changed = f.word(heir, Version.INDEX)
        f.set_word(owner, Version.INDEX, changed)
        f.set_word(owner, Version.ITEM, f.word(items, changed))
        f.set_word(items, changed, f.word(heir, Version.ITEM))
        current.value = heir
    with f.when(index.compare("ult", "", f.word(version, Version.LENGTH))):
        f.leave(f.word(items, index))


def _with_item(f: Function) -> None:
    frame, old, index, item = f.parameters
    previous, new = f.call(I64, "item_at", old, index), _new(f, frame, 8 * (Version.WORDS + TableField.WORDS))
    table, length = f.variable(new + 8 * Version.WORDS), f.variable(0)
    f.set_word(table.value, TableField.CAPACITY, 0)
    f.set_word(table.value, TableField.ITEMS, new)
    with f.when(old.differs(0)):
        table.value, length.value = f.word(old, Version.TABLE), f.word(old, Version.LENGTH)
    capacity = f.word(table.value, TableField.CAPACITY)
    with f.when(index >= capacity):
        grown = f.maximum(2 * f.minimum(index, 1 << 56), 8)
        items = _new(f, frame, 8 * grown)
        f.call(I64, "memset", items, f.constant(0, I32), 8 * grown)
        f.call(I64, "memmove", items, f.word(table.value, TableField.ITEMS), 8 * capacity)
        f.set_word(table.value, TableField.CAPACITY, grown)
        f.set_word(table.value, TableField.ITEMS, items)
    f.set_word(f.word(table.value, TableField.ITEMS), index, item)
    for field, value in {
        Version.LENGTH: f.maximum(length.value, index + 1),
        Version.TABLE: table.value,
        Version.NEIGHBOUR: 0,
    }.items():
        f.set_word(new, field, value)
    with f.when(old.differs(0)):
        for field, value in {Version.NEIGHBOUR: new, Version.INDEX: index, Version.ITEM: previous}.items():
            f.set_word(old, field, value)
    f.leave(new)


def _summed(f: Function) -> None:
    """Two sequences added item by item. `depth` counts the levels of sequences inside them."""
    frame, a, b, depth, kind = f.parameters
    with f.when(a.equals(0) | b.equals(0)):
        f.leave(a | b)
    total = f.variable(a)
    addends = _new(f, frame, 8 * f.word(b, Version.LENGTH))  # read first, in case the two share a table
    with f.count(0, f.word(b, Version.LENGTH)) as index:
        f.set_word(addends, index, f.call(I64, "item_at", b, index))
    with f.count(0, f.word(b, Version.LENGTH)) as index:
        second = f.word(addends, index)
        with f.when(second.differs(0)):
            first, item = f.call(I64, "item_at", total.value, index), f.variable(second)
            with f.when(first.differs(0)):
                size = _data_of(f, second) - second + f.word(second, Item.NBYTES)
                item.value = _new(f, frame, size)
                f.call(I64, "memmove", item.value, second, size)
                target, source = _data_of(f, item.value), _data_of(f, first)
                with f.when(depth > 0):
                    f.store(target, f.call(I64, "summed", frame, f.load(source), f.load(target), depth - 1, kind))
                for number, dtype in enumerate(SUMMABLE):
                    nbytes = f.minimum(f.word(first, Item.NBYTES), f.word(second, Item.NBYTES))
                    with f.when(depth.equals(0) & kind.equals(number)), f.count(0, nbytes, dtype.itemsize) as at:
                        stored = Type(operations.stored_element(dtype), 1)
                        x, y = (
                            operations.cast(f.load(base + at, stored), dtype, dtypes.float64)
                            for base in (target, source)
                        )
                        f.store(target + at, operations.cast(x + y, dtypes.float64, dtype))
            total.value = f.call(I64, "with_item", frame, total.value, index, item.value)
    f.leave(total.value)


@routine
def sequence_length(r: Routine, out: Val, sequence: Val) -> None:
    f, version = r.f, r.f.load(sequence)
    f.store(out, 0)
    with f.when(version.differs(0)):
        f.store(out, f.word(version, Version.LENGTH))


@routine
def sequence_write(r: Routine, out: Val, sequence: Val, index: Val, data: Val, nbytes: Val, ndim: Val) -> None:
    """The item's sizes follow as arguments."""
    f = r.f
    item = _new(f, r.frame, 8 * (ndim + Item.WORDS) + nbytes)
    f.set_word(item, Item.NBYTES, nbytes)
    f.set_word(item, Item.NDIM, ndim)
    with f.count(0, ndim) as axis:
        f.set_word(item, axis + Item.WORDS, f.word(r.arguments, axis + 6))
    f.call(I64, "memmove", _data_of(f, item), data, nbytes)
    f.store(out, f.call(I64, "with_item", r.frame, f.load(sequence), f.maximum(f.load(index), 0), item))


@routine
def sequence_drop(r: Routine, out: Val, sequence: Val, index: Val, drops: Val) -> None:
    f, version, position = r.f, r.f.load(sequence), r.f.load(index)
    is_held = f.call(I64, "item_at", version, position).differs(0)
    with f.when(is_held & f.load(drops, Type("i8")).differs(0)):
        f.store(out, f.call(I64, "with_item", r.frame, version, position, 0))
        f.leave()
    f.store(out, version)


@routine
def sequence_find(r: Routine, out: Val, sequence: Val, index: Val, must_exist: Val, error_site: Val) -> None:
    f, version = r.f, r.f.load(sequence)
    item, length = f.call(I64, "item_at", version, f.load(index)), f.variable(0)
    with f.when(version.differs(0)):
        length.value = f.word(version, Version.LENGTH)
    r.stop_if(item.equals(0) & must_exist.differs(0), Status.FAILED, error_site, f.load(index), length.value)
    f.store(out, item)


@routine
def item_exists(r: Routine, found: Val, out: Val) -> None:
    r.f.store(out, r.f.load(found).differs(0).convert("zext", "i8"))


@routine
def item_size(r: Routine, found: Val, axis: Val, out: Val) -> None:
    r.f.store(out, r.f.word(r.f.load(found), axis + Item.WORDS))


@routine
def item_copy(r: Routine, found: Val, out: Val, nbytes: Val) -> None:
    """Copy out an item's data, or zeros if there is none."""
    f, item = r.f, r.f.load(found)
    with f.when(item.differs(0)), f.when(f.word(item, Item.NBYTES).equals(nbytes)):
        f.call(I64, "memmove", out, _data_of(f, item), nbytes)
        f.leave()
    f.call(I64, "memset", out, f.constant(0, I32), nbytes)


@routine
def sequence_add(r: Routine, out: Val, a: Val, b: Val, depth: Val, kind: Val) -> None:
    r.f.store(out, r.f.call(I64, "summed", r.frame, r.f.load(a), r.f.load(b), depth, kind))
