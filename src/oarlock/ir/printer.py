"""The text form of a block. It is valid Python syntax, which `parser` reads back."""

from __future__ import annotations

import itertools

import numpy as np

from oarlock.ir.dtypes import DType
from oarlock.ir.graph import Block, Operation, Value
from oarlock.ir.sizes import canonical_names, substitute
from oarlock.ir.types import SequenceType, TensorType

_LONGEST_BRIEF_ARRAY = 8


def to_text(block: Block, name: str = "main", *, locations: bool = False, brief: bool = False) -> str:
    """`locations` adds the user's lines as comments. `brief` cuts long constants, and then does not parse."""
    return "\n".join(_Printer(block, locations, brief).block(block, name))


def print_stage(title: str, stage: str, program: object) -> None:
    """Show a block, or any later form of a program, for `FLAGS_print_ir`."""
    text = to_text(program, locations=True, brief=True) if isinstance(program, Block) else str(program)
    print(f"# ===== {title}: after {stage} =====\n{text}\n", flush=True)


class _Printer:
    def __init__(self, root: Block, locations: bool, brief: bool) -> None:
        self.locations, self.brief = locations, brief
        self.symbols = canonical_names(root.symbols())
        self.names: dict[Value, str] = {}
        self.value_numbers, self.region_numbers = itertools.count(), itertools.count()

    def declare(self, value: Value) -> str:
        self.names[value] = f"v{next(self.value_numbers)}"
        return f"{self.names[value]}: {self.attribute(value.type)}"

    def block(self, block: Block, name: str) -> list[str]:
        header = f"def {name}({', '.join([self.declare(value) for value in block.arguments])}):"
        body = [line for op in block.ops for line in self.operation(op)]
        body.append(f"return {', '.join(self.names[value] for value in block.results)}".rstrip())
        return [header, *(f"    {line}" for line in body)]

    def operation(self, op: Operation) -> list[str]:
        lines: list[str] = []
        arguments = [self.names[value] for value in op.operands]
        arguments += [f"{key}={self.attribute(item)}" for key, item in op.attrs.items()]
        if op.regions and not op.definition.regions_are_implied:
            names = [f"region{next(self.region_numbers)}" for _ in op.regions]
            lines += [line for region, name in zip(op.regions, names) for line in self.block(region, name)]
            arguments.append(f"regions=[{', '.join(names)}]")
        call = f"{op.name}({', '.join(arguments)})"
        declarations = [self.declare(value) for value in op.results]
        if len(declarations) > 1:
            lines.append("; ".join(declarations))
            call = f"{', '.join(self.names[value] for value in op.results)} = {call}"
        elif declarations:
            call = f"{declarations[0]} = {call}"
        return [*lines, f"{call}  # {op.location}" if self.locations and op.location else call]

    def attribute(self, item: object) -> str:
        if isinstance(item, TensorType | SequenceType):
            return repr(substitute(item, self.symbols)).replace("[]", "[()]")
        if isinstance(item, DType):
            return item.label
        if isinstance(item, np.ndarray):
            # Complex numbers are pairs of parts, because Python's literals lose NaN, inf and the signs of zeros.
            flat = np.stack([item.real, item.imag], -1).ravel() if item.dtype.kind == "c" else item.ravel()
            flat = flat if flat.dtype.kind in "biu" else flat.astype(np.float64)
            cut = self.brief and item.size > _LONGEST_BRIEF_ARRAY
            return f"array({'...' if cut else flat.tolist()}, {item.dtype.name}, {item.shape})"
        if isinstance(item, tuple):
            return f"({', '.join(map(self.attribute, item))}{',' * (len(item) == 1)})"
        return repr(substitute(item, self.symbols))
