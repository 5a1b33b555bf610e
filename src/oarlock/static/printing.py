"""PIR's text form, for people to read."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from oarlock.ir import DType, Size, Value
from oarlock.static.groups import shown_operands
from oarlock.static.values import ValueType

if TYPE_CHECKING:
    from oarlock.static.block_view import BlockView
    from oarlock.static.operation_view import OperationView

_LONGEST_LIST = 16


def text_of_block(block: BlockView, *, with_locations: bool = False) -> str:
    return "\n".join(["{", *_Printer(with_locations).block(block), "}"])


def text_of_operation(op: OperationView) -> str:
    return "\n".join(_Printer(with_locations=False).operation(op))


class _Printer:
    def __init__(self, with_locations: bool) -> None:
        self.with_locations = with_locations
        self.names: dict[Value, str] = {}

    def values(self, values: Iterable[Value]) -> str:
        return ", ".join([self.names.setdefault(value, f"%{len(self.names)}") for value in values])

    def block(self, block: BlockView) -> list[str]:
        keywords = [f"{name}={self.values([cell.raw_value])}" for name, cell in block.kwargs().items()]
        arguments = ", ".join(filter(None, [self.values(block.ir.arguments), *keywords]))
        lines = [f"    {line}" for op in block.ops for line in self.operation(op)]
        return [f"^{arguments}", *lines] if arguments else lines

    def operation(self, op: OperationView) -> list[str]:
        operands, count = shown_operands(op.ir), op.num_results()
        results = [*op.ir.results[:count], *[value for value in op.ir.results[count:] if _has_shown_use(op, value)]]
        attributes = ",".join(f"{name}:{_attribute(value)}" for name, value in sorted(op.attrs().items()))
        line = f'({self.values(results)}) = "{op.name()}" ({self.values(operands)}) {{{attributes}}}'
        line = f"{line} : ({_types(operands)}) -> {_types(results)}".rstrip()
        comment = f"  // {op.ir.location}" if self.with_locations and op.ir.location else ""
        if not op.blocks():
            return [line + comment]
        first, *others = map(self.block, op.blocks())
        return [f"{line} {{{comment}", *first, *[text for lines in others for text in ("} else {", *lines)], "}"]


def _has_shown_use(owner: OperationView, value: Value) -> bool:
    """The backward part may use what a group computes along the way."""
    uses = owner.recording.body.uses(value)
    return any(owner.recording.is_shown(op) and position < len(shown_operands(op)) for op, position in uses)


def _types(values: Iterable[Value]) -> str:
    return ", ".join(str(ValueType(value.type)) for value in values)


def _attribute(value: object) -> str:
    if isinstance(value, list | tuple):
        shown = [*map(_attribute, value[:_LONGEST_LIST]), *["..."] * (len(value) > _LONGEST_LIST)]
        return f"[{','.join(shown)}]"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str):
        return f'"{value}"'
    if isinstance(value, DType):
        return value.label
    if isinstance(value, float):
        return f"{value:g}"
    return "-1" if isinstance(value, Size) else str(value)
