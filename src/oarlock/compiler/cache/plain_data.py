"""Blocks and schedules as bytes that mean the same in every process."""

from __future__ import annotations

import functools
import io
import pickle
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast

import numpy as np

from oarlock.compiler.cache import store
from oarlock.compiler.cache.sources import source_version
from oarlock.core.settings import settings
from oarlock.ir import Block, Dim, OpDef, Operation, Size, Value, sizes
from oarlock.ir.pass_manager import collector_paused

T = TypeVar("T")

_LARGEST_CONSTANT_BYTES = 1 << 20
_DATA_MODULES = ("builtins", "numpy", "ml_dtypes", "oarlock")


class _NotPlain(Exception):
    """Its meaning belongs to this process: a Python callback, a user's primitive."""


@functools.cache
def _is_data_module(name: str) -> bool:
    return name.partition(".")[0] in _DATA_MODULES


def _named(name: str) -> OpDef:
    return OpDef.registry[name]


class _Pickler(pickle.Pickler):
    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, tuple) and _is_data_module(type(item).__module__):  # most items
            return NotImplemented
        if self.fast and type(item) is Size:  # for a key, which is never read back
            return Size, (item.text,)
        if isinstance(item, OpDef):
            if not item.is_built_in:
                raise _NotPlain
            return _named, (item.name,)
        if isinstance(item, Operation):  # a step keeps one to run or to blame, and needs none of its neighbours
            types = [value.type for value in item.results]
            operands = [Value(value.type) for value in item.operands]
            return Operation, (item.definition, operands, dict(item.attrs), types, (), item.location)
        owner = item if callable(item) else type(item)
        is_large = isinstance(item, np.ndarray) and item.nbytes > _LARGEST_CONSTANT_BYTES
        if is_large or not _is_data_module(str(owner.__module__)):
            raise _NotPlain
        return NotImplemented


def _pickled(item: object, *, keeps_identity: bool) -> bytes | None:
    file = io.BytesIO()
    pickler = _Pickler(file, protocol=4)
    pickler.fast = not keeps_identity
    try:
        with collector_paused():
            pickler.dump(item)
    except (_NotPlain, pickle.PicklingError, AttributeError, LookupError, TypeError, ValueError, RecursionError):
        return None
    return file.getvalue()


def digest_of(item: object) -> bytes | None:
    """None if it is not plain data. Equal items get one digest, whichever of their parts are one object."""
    spelled = _pickled(item, keeps_identity=False)
    return None if spelled is None else store.digest(spelled)


def key_of(*parts: object) -> str | None:
    """A key for what the passes make of these parts, as things are set now. None if that is not to be cached."""
    if settings.flags["FLAGS_print_ir"] or settings.verifies_ir or settings.verifies_results or settings.added_passes:
        return None
    if (digest := digest_of(parts)) is None:
        return None
    switches = settings.flags, settings.default_dtype, settings.decompose_forward, sorted(settings.kept_composites)
    return store.key_of(source_version(), np.__version__, digest, switches)


def save(key: str, item: object) -> None:
    if (content := _pickled(item, keeps_identity=True)) is not None:
        store.save(key, content)


def load(key: str) -> object | None:
    if (content := store.load(key)) is None:
        return None
    try:
        with collector_paused():
            return cast(object, pickle.loads(content))
    except KeyError:  # it uses an operation whose module this process has not imported
        return None


def cached(key: str | None, make: Callable[[], T]) -> T:
    item = None if key is None else load(key)
    if item is None:
        item = make()
        if key is not None:
            save(key, item)
    return cast(T, item)


class Renaming:
    """Names symbols in the order in which it meets them, since their own names tell what else a process has done."""

    def __init__(self) -> None:
        self._names: dict[str, Dim] = {}

    def __call__(self, item: T) -> T:
        symbols = sizes.symbols_of(item)
        if not symbols:
            return item
        for name in sorted(symbols - self._names.keys(), key=sizes.age_of):
            _, mark, typical = name.partition("_")
            self._names[name] = sizes.symbol(f"n{len(self._names)}{mark}{typical}")
        return cast(T, sizes.substitute(item, self._names))


_Row: TypeAlias = tuple[int, list[int], dict[str, object], list[int], list[int], int]
"""An operation's definition, operands, attributes, result types, regions and location."""


class FlatBlock(NamedTuple):
    """A block as rows of numbers, which pickle quickly and without recursion.

    Unlike capture's structural key, which finds a graph within a process, this keeps constants and every location.
    """

    shared: list[Any]
    """The types, definitions and locations that the rows name by number."""
    blocks: list[tuple[list[int], list[_Row], list[int]]]
    """The argument types, rows and results of each region, and last of the block itself."""

    def rebuilt(self) -> Block:
        shared, built = self.shared, list[Block]()
        for argument_types, rows, results in self.blocks:
            values, ops = [Value(shared[number]) for number in argument_types], []
            for definition, operands, attrs, types, regions, location in rows:
                given, inner = [values[number] for number in operands], [built[number] for number in regions]
                ops.append(
                    Operation(shared[definition], given, attrs, [shared[n] for n in types], inner, shared[location])
                )
                values += ops[-1].results
            built.append(Block(values[: len(argument_types)], ops, [values[number] for number in results]))
        return built[-1]


def flattened(root: Block, rename: Renaming) -> FlatBlock:
    flat = FlatBlock([], [])
    numbers: dict[Hashable, int] = {}
    positions: dict[Block, int] = {}

    def number_of(item: Hashable) -> int:
        if item not in numbers:
            numbers[item] = len(numbers)
            flat.shared.append(rename(item))
        return numbers[item]

    def add(block: Block) -> int:
        if block not in positions:
            argument_types = [number_of(value.type) for value in block.arguments]
            values, rows = {value: number for number, value in enumerate(block.arguments)}, list[_Row]()
            for op in block.ops:
                operands, attrs = [values[value] for value in op.operands], {k: rename(v) for k, v in op.attrs.items()}
                types, regions = [number_of(value.type) for value in op.results], [add(region) for region in op.regions]
                rows.append((number_of(op.definition), operands, attrs, types, regions, number_of(op.location)))
                for value in op.results:
                    values[value] = len(values)
            positions[block] = len(flat.blocks)
            flat.blocks.append((argument_types, rows, [values[value] for value in block.results]))
        return positions[block]

    with collector_paused():
        add(root)
    return flat
