"""The reference back end: interprets a block with each primitive's NumPy definition."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from oarlock.core.engine import Executable
from oarlock.core.primitive import primitive_of
from oarlock.core.tensor import Array
from oarlock.ir import Block, Dim, Operation, TensorType, Value
from oarlock.ir.location import located
from oarlock.ir.sizes import substitute
from oarlock.ir.types import bindings


def compile_block(block: Block) -> Executable:
    def run(arrays: Sequence[Array]) -> list[Array]:
        with np.errstate(all="ignore"):
            return interpret(block, arrays, {})

    return run


def interpret(
    block: Block, arguments: Sequence[Any], outer_sizes: Mapping[str, Dim], watch: Callable[..., None] | None = None
) -> list[Any]:
    """`watch` is shown each operation that has no regions, with its operands and its results."""
    sizes = dict(outer_sizes)
    data: dict[Value, Any] = {}

    def bind(values: Sequence[Value], contents: Sequence[Any]) -> None:
        for value, content in zip(values, contents, strict=True):
            data[value] = content
            for name, size in bindings(value.type, content):
                sizes.setdefault(name, size)

    def run_region(region: Block, given: Sequence[Any]) -> list[Any]:
        return interpret(region, given, sizes, watch)

    bind(block.arguments, arguments)
    for op in block.ops:
        operands = [data[value] for value in op.operands]
        if op.regions:
            bind(op.results, op.definition.interpret(op, operands, run_region))
        else:
            bind(op.results, run_reference(op, operands, sizes))
            if watch is not None:
                watch(op, operands, [data[value] for value in op.results])
    return [data[value] for value in block.results]


def run_reference(
    op: Operation, operands: Sequence[Any], sizes: Mapping[str, Dim], as_array: Callable[[Any], Any] = np.asarray
) -> list[Any]:
    """One operation's results. An error names the user's line, which is no longer on the stack."""
    attrs = {key: substitute(item, sizes) for key, item in op.attrs.items()} if sizes else op.attrs
    try:
        output = primitive_of(op).reference(*operands, **attrs)
    except (ArithmeticError, AssertionError, LookupError, ValueError, RuntimeError) as error:
        raise type(error)(located(str(error), op.location)) from None
    outputs = [output] if op.definition.result_count == 1 else output or ()
    return [as_array(item) if isinstance(value.type, TensorType) else item for item, value in zip(outputs, op.results)]
