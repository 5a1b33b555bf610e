"""Planned schedules on disk: for a large block, the passes take longer than loading all its kernels.

A key spells out everything that the passes read. A block that cannot be spelled out as plain data is not cached.
"""

from __future__ import annotations

import io
import pickle
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from oarlock.compiler.cache import store
from oarlock.compiler.schedule.steps import Schedule
from oarlock.core.settings import settings
from oarlock.ir import Block, OpDef, Operation, Size, Value
from oarlock.ir.pass_manager import collector_paused

FEWEST_OPS = 64
_LARGEST_CONSTANT_BYTES = 1 << 20
_DATA_MODULES = ("builtins", "numpy", "ml_dtypes", "oarlock")


class _NotPlain(Exception):
    """Its meaning belongs to this process: a size symbol, a Python callback, a user's primitive."""


def _named(name: str) -> OpDef:
    return OpDef.registry[name]


class _Pickler(pickle.Pickler):
    def reducer_override(self, item: Any) -> Any:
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
        if is_large or isinstance(item, Size) or str(owner.__module__).partition(".")[0] not in _DATA_MODULES:
            raise _NotPlain
        return NotImplemented


def _pickled(item: Any) -> bytes | None:
    file = io.BytesIO()
    try:
        _Pickler(file, protocol=4).dump(item)
    except (_NotPlain, pickle.PicklingError, AttributeError, TypeError, RecursionError):
        return None
    return file.getvalue()


def _flattened(block: Block, numbers: dict[Block, int], found: list[Any]) -> int:
    """Append a block's operations as rows, after its regions', and return its number. A shared region comes once.

    Unlike capture's structural key, which finds a graph within a process, this keeps constants and every location.
    """
    if block not in numbers:
        values = {value: number for number, value in enumerate(block.arguments)}
        rows = []
        for op in block.ops:
            regions = [_flattened(region, numbers, found) for region in op.regions]
            operands, types = [values[value] for value in op.operands], [value.type for value in op.results]
            rows.append((op.definition, operands, dict(op.attrs), types, regions, op.location))
            for value in op.results:
                values[value] = len(values)
        numbers[block] = len(found)
        found.append(([value.type for value in block.arguments], rows, [values[value] for value in block.results]))
    return numbers[block]


def key_of(block: Block, donations: Mapping[int, int]) -> str | None:
    """None if the block's schedules are not to be cached."""
    is_watched = settings.flags["FLAGS_print_ir"] or settings.verifies_ir or settings.verifies_results
    if len(block.ops) < FEWEST_OPS or is_watched or settings.added_passes:
        return None
    rows: list[Any] = []
    with collector_paused():
        _flattened(block, {}, rows)
        spelled = _pickled(rows)
    if spelled is None:
        return None
    switches = settings.flags, settings.default_dtype, settings.decompose_forward, sorted(settings.kept_composites)
    return store.key_of(store.source_version(), np.__version__, store.digest(spelled), dict(donations), switches)


def cached(key: str, plan: Callable[[], Schedule]) -> Schedule:
    if (content := store.load(key)) is not None:
        try:
            return pickle.loads(content)  # type: ignore[no-any-return]
        except KeyError:  # it uses a primitive whose module this process has not imported
            pass
    schedule = plan()
    if (content := _pickled(schedule)) is not None:
        store.save(key, content)
    return schedule
