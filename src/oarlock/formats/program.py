"""A stored program, the same structure for PIR JSON and for legacy ProgramDesc files.

Variables are named by strings. An operation's slots are positions in PIR and names in legacy programs. A PIR
variable is assigned once; a legacy one may be assigned again, also from a sub-block. Inputs, outputs and
weights are listed by the program, and do not appear as operations.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from oarlock.formats import limits
from oarlock.formats.errors import Damage
from oarlock.ir import DType

Slots: TypeAlias = dict[int | str, list[str]]


class StoredTensor(NamedTuple):
    """A tensor's type, with -1 for each size that is not known."""

    dtype: DType
    shape: tuple[int, ...]

    def __str__(self) -> str:
        return f"{self.dtype.label}[{', '.join('?' if size < 0 else str(size) for size in self.shape)}]"


class StoredArray(NamedTuple):
    """A tensor array's type."""

    element: StoredTensor


class StoredList(NamedTuple):
    """The type of a fixed number of tensors, as `builtin.combine` packs them."""

    items: tuple[StoredType, ...]


StoredType: TypeAlias = StoredTensor | StoredArray | StoredList | None


# PIR attributes have widths. A plain int is 32 bits wide, as is a plain float, and a list's items are tagged alike.
class Int64(int):
    pass


class Float64(float):
    pass


class IntArray(list[int]):
    """The attribute type of shapes."""


class StoredPlace(NamedTuple):
    kind: int = 1
    """0 is unset, and 1 the CPU."""
    device: int = 0


class Scalar(NamedTuple):
    dtype: DType
    value: Any


@dataclasses.dataclass
class StoredOp:
    name: str
    """Bare for Paddle's operators (`matmul`, `if`), else with its dialect (`builtin.combine`, `cf.yield`)."""
    inputs: Slots
    outputs: Slots
    attrs: dict[str, Any] = dataclasses.field(default_factory=dict)
    """Numbers, strings, lists, a `DType` (None if undefined), or one of the classes above."""
    blocks: list[StoredBlock] = dataclasses.field(default_factory=list)


@dataclasses.dataclass
class StoredBlock:
    ops: list[StoredOp] = dataclasses.field(default_factory=list)
    arguments: list[str] = dataclasses.field(default_factory=list)

    def walk(self) -> Iterator[StoredOp]:
        for op in self.ops:
            yield op
            for block in op.blocks:
                yield from block.walk()


class Port(NamedTuple):
    """An input or an output: what users call it, and the variable that holds it."""

    name: str
    variable: str


class Weight(NamedTuple):
    name: str
    variable: str
    trainable: bool = True
    persistable: bool = True
    """False for scratch state, which has no record in the weights file."""


@dataclasses.dataclass(kw_only=True)
class Interface:
    """What a program takes and gives."""

    types: dict[str, StoredType] = dataclasses.field(default_factory=dict)
    """Of its variables."""
    inputs: list[Port] = dataclasses.field(default_factory=list)
    outputs: list[Port] = dataclasses.field(default_factory=list)
    weights: list[Weight] = dataclasses.field(default_factory=list)
    is_legacy: bool = False
    source: str = "<program>"

    def tensor_type(self, variable: str) -> StoredTensor:
        found = self.types.get(variable)
        if not isinstance(found, StoredTensor):
            raise Damage(f"an input or a weight, {variable[:80]!r}, is not declared as a tensor")
        return found

    def saved_weights(self) -> list[Weight]:
        """The weights in the order of their records in the weights file."""
        by_name = {weight.name: weight for weight in self.weights if weight.persistable}
        return [by_name[name] for name in sorted(by_name)]


@dataclasses.dataclass(kw_only=True)
class StoredProgram(Interface):
    body: StoredBlock = dataclasses.field(default_factory=StoredBlock)
    version: int = 4
    """PIR's version, or for a legacy program Paddle's, such as 2006002."""

    def interface(self) -> Interface:
        """Without the operations, and the variables that only they use."""
        variables = [port.variable for port in (*self.inputs, *self.outputs)] + [w.variable for w in self.weights]
        types = {variable: self.types.get(variable) for variable in variables}
        return Interface(
            types=types,
            inputs=self.inputs,
            outputs=self.outputs,
            weights=self.weights,
            is_legacy=self.is_legacy,
            source=self.source,
        )


def positional(*variables: str | None) -> Slots:
    """The slots of a PIR operation. None stands for an absent operand or result."""
    return {position: [] if name is None else [name] for position, name in enumerate(variables)}


def are_scalar_and_single(first: Sequence[Any], second: Sequence[Any]) -> bool:
    """Whether one shape is [] and the other [1]. Versions of Paddle differ in which of them one number has."""
    return {tuple(first), tuple(second)} == {(), (1,)}


def checked_shape(sizes: Any, *, allow_unknown: bool = False) -> tuple[int, ...]:
    if not isinstance(sizes, Sequence) or not all(type(size) is int for size in sizes):
        raise Damage("a shape is not a list of integers")
    if len(sizes) > limits.MOST_DIMENSIONS:
        raise Damage(f"a tensor has {len(sizes)} dimensions, and the limit is {limits.MOST_DIMENSIONS}")
    if not allow_unknown and any(size < 0 for size in sizes):
        raise Damage("a tensor has a negative size")
    if math.prod(max(size, 1) for size in sizes) > limits.MOST_ELEMENTS:
        raise Damage(f"a tensor has more elements than the limit of {limits.MOST_ELEMENTS}")
    return tuple(max(size, -1) for size in sizes)
