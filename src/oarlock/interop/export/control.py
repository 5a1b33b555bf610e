"""Spellings of branches, loops, checks and tensor arrays."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from oarlock.core.callback import Printer
from oarlock.core.control.scan import without_scan
from oarlock.core.control.scan_op import grouped
from oarlock.core.evaluate import evaluate
from oarlock.core.tensor import Tensor
from oarlock.formats.program import Int64, StoredBlock, StoredOp, positional
from oarlock.interop.export.builder import StoredValue
from oarlock.interop.export.exporter import Exporter, export_rule
from oarlock.ir import SequenceType, TensorType, dtypes

_FLAG = TensorType(dtypes.bool_, ())
_RUN_TIME_VALUE = re.compile(r"\bs\d+\b|\{value\}|\{size\}")


def _copy(out: Exporter, x: StoredValue, type_: Any) -> StoredValue:
    return out.emit("assign_array" if isinstance(x.type, SequenceType) else "assign", [x], type_)


def _yield(out: Exporter, block: StoredBlock, results: Sequence[StoredValue], types: Sequence[Any]) -> None:
    """Paddle takes over the memory of what a region yields, so each tensor must be the region's own."""
    own = {name for op in block.ops for names in op.outputs.values() for name in names}
    names = []
    for result, type_ in zip(results, types, strict=True):
        is_array = isinstance(result.type, SequenceType)
        if result.name not in own or (result.type != type_ and not is_array):
            result = _copy(out, result, type_)
        own.discard(result.name)
        names.append(result.name)
    block.ops.append(StoredOp("cf.yield", positional(*names), {}))


@export_rule("if_else", widens_from=None)
def _if_else(out: Exporter, condition: StoredValue, *captured: StoredValue) -> list[StoredValue]:
    blocks, borrowed = [], [n for n in range(len(captured)) if not out.is_last_use(out.op, n + 1)]
    for region in out.op.regions:
        with out.region() as block:
            _yield(out, block, out.walk(region, captured, borrowed), out.types)
        blocks.append(block)
    return out.emit_many("if", [condition], out.types, blocks)


@export_rule("while_loop", widens_from=None)
def _while_loop(out: Exporter, condition: StoredValue, *operands: StoredValue) -> list[StoredValue]:
    (body,), count = out.op.regions, len(out.types)
    types = [_FLAG, *[value.type for value in body.arguments[:count]]]
    initial = [_copy(out, x, type_) for x, type_ in zip([condition, *operands], types)]
    with out.region() as block:
        carries = [out.variable(type_) for type_ in types[1:]]
        block.arguments = [carry.name for carry in carries]
        _yield(out, block, out.walk(body, [*carries, *operands[count:]], range(count, len(operands))), types)
    return out.emit_many("while", initial, out.types, [block])


@export_rule("scan", widens_from=None)
def _scan(out: Exporter, *operands: StoredValue, reverse: bool, **counts: Any) -> list[StoredValue]:
    (body,) = out.op.regions

    def spelled_out(*tensors: Tensor) -> list[Tensor]:
        starts, sliced, captured = grouped(tensors, counts)

        def step(carries: list[Tensor], slices: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
            results = evaluate(body, [*carries, *slices, *captured])
            return results[: len(carries)], results[len(carries) :]

        finals, stacks = without_scan(step, starts, sliced, reverse)
        return [*finals, *stacks]

    return out.traced_many(spelled_out, *operands)


def _assert(out: Exporter, holds: StoredValue, problem: str) -> None:
    """Paddle ignores `problem`, which is for oarlock to show."""
    if holds.splat is None or not holds.splat:
        shown = _RUN_TIME_VALUE.sub("?", problem)
        everywhere = out.emit("all", [holds], _FLAG, axis=[], keepdim=False) if holds.type.numel != 1 else holds
        out.emit_many("assert", [everywhere, out.packed([everywhere])], [], summarize=Int64(1), problem=shown)


@export_rule("require", widens_from=None)
def _require(out: Exporter, x: StoredValue, holds: StoredValue, *, problem: str, **message: Any) -> StoredValue:
    _assert(out, holds, problem)
    return out.spread(x)[0]


@export_rule("require_size")
def _require_size(out: Exporter, *, size: Any, relation: str, error: str, problem: str) -> list[StoredValue]:
    if relation == ">=":
        out.note_positive(size + 1)
    compare = "equal" if relation == "==" else "less_equal"
    _assert(out, out.emit(compare, [out.size(0), out.size(size)], _FLAG.with_shape((1,))), problem)
    return []


@export_rule("call_python", widens_from=None)
def _print(out: Exporter, *operands: StoredValue, function: object, types: object) -> list[StoredValue] | None:
    if not isinstance(function, Printer):
        return None
    shown = {
        "print_tensor_name": False,
        "print_tensor_type": function.shows_type,
        "print_tensor_shape": function.shows_shape,
    }
    counts = {"first_n": function.first_n, "summarize": function.summarize}
    out.write("print", operands, operands[0].type, message="\n".join(function.heading), **counts, **shown)
    return []


@export_rule("sequence_empty")
def _sequence_empty(out: Exporter, *, type: SequenceType) -> StoredValue:
    return out.emit("create_array", [], type, dtype=type.dtype)


@export_rule("sequence_length", widens_from=None)
def _sequence_length(out: Exporter, items: StoredValue) -> StoredValue:
    return out.reshaped(out.emit("array_length", [items], out.type.with_shape((1,))), ())


@export_rule("sequence_read", widens_from=None)
def _sequence_read(out: Exporter, items: StoredValue, index: StoredValue) -> StoredValue:
    return out.emit("array_read", [items, out.reshaped(index, (1,))], out.type)


@export_rule("sequence_write", widens_from=None)
def _sequence_write(out: Exporter, items: StoredValue, index: StoredValue, item: StoredValue) -> StoredValue:
    if not out.is_last_use(out.op, 0):  # Paddle's arrays change in place
        items = _copy(out, items, items.type)
    return out.emit("array_write_", [items, item, out.reshaped(index, (1,))], out.type)
