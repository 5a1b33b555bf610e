"""A group: several of our operations that a program holds as the one of Paddle's that they amount to.

    c = constant(2.0)                   y, c = group[pd_op.scale](x)
    y = multiply(x, c)

Its leading operands and results are Paddle's. Every other value that it reads or computes follows them, unseen, so the
tape can go on using those. Closing a program puts the members back, so the compiler never meets a group.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from oarlock.core.builder import attribute_key
from oarlock.core.dispatch import Op, Tensors
from oarlock.core.evaluate import evaluate
from oarlock.core.tensor import Tensor
from oarlock.ir import Block, Dim, Kind, OpenBlock, Operation, Type, Value
from oarlock.static import boundary


class Facade(NamedTuple):
    """What a group shows."""

    name: str
    operand_names: tuple[str, ...]
    attributes: tuple[tuple[str, object], ...]
    result_names: tuple[str, ...]
    random_state: tuple[int, ...] = ()
    """If it draws numbers: the generator's position among the operands, and then among the results."""


class _Group(Op[Tensors]):
    is_group = True
    result_count = None

    def result_types(
        self, operands: Sequence[Type], attrs: Mapping[str, object], regions: Sequence[Block]
    ) -> list[Type]:
        return [value.type for value in regions[0].results]

    def replay(self, op: Operation, operands: Sequence[Tensor], sizes: Mapping[str, Dim]) -> Sequence[Tensor]:
        return evaluate(op.regions[0], operands, sizes)


def _members(*operands: Tensor) -> None:
    """Runs its region."""


_group = _Group(_members, Kind.COMPOSITE, None, "group")
_sizing_group = _Group(_members, Kind.COMPOSITE, None, "sizing_group")
_sizing_group.defines_sizes = True


def facade_of(op: Operation) -> Facade | None:
    return op.attrs["facade"] if op.definition.is_group else None


def shown_operands(op: Operation) -> Sequence[Value]:
    facade = facade_of(op)
    return op.operands if facade is None else op.operands[: len(facade.operand_names)]


def shown_results(op: Operation) -> Sequence[Value]:
    facade = facade_of(op)
    if op.definition is boundary.fetch and op.attrs["is_shadow"]:
        return ()
    return op.results if facade is None else op.results[: len(facade.result_names)]


def group_of(
    members: Sequence[Operation],
    facade: Facade,
    operands: Sequence[Value],
    results: Sequence[Value],
    state: Value | None = None,
) -> Operation:
    """The group, which takes over the members' results. `state` is the generator's after them.

    One of `results` that no member computes, or that comes twice, gets a new value.
    """
    computed = dict.fromkeys(value for op in members for value in op.results)
    used = dict.fromkeys([*[value for op in members for value in op.operands], *results])
    taken = [*operands, *[value for value in used if value not in computed and value not in operands]]
    given = [*results, *[value for value in computed if value not in results]]
    if state in computed:
        first = state
        while first in computed and first.op is not None:  # each draw adds to the state
            first = first.op.operands[0]
        facade = facade._replace(random_state=(taken.index(first), given.index(state)))
    region, copies = OpenBlock(), dict[Value, Value]()
    for value in taken:
        copies.setdefault(value, region.add_argument(value.type))
    for op in members:
        region.add_copy(op, copies)
    definition = _sizing_group if any(op.definition.defines_sizes for op in members) else _group
    group = Operation(definition, taken, {"facade": facade}, [], [region.closed(copies[value] for value in given)])
    group.results = tuple(
        value if value in computed and given.index(value) == position else Value(value.type)
        for position, value in enumerate(given)
    )
    for value in group.results:
        value.op = group
    return group


def members_of(group: Operation, operands: Sequence[Value]) -> tuple[list[Operation], list[Value]]:
    """Copies of a group's members on these operands, and what stands for each of its results."""
    (region,), block = group.regions, OpenBlock()
    copies = dict(zip(region.arguments, operands, strict=True))
    for op in region.ops:
        block.add_copy(op, copies)
    return block.ops, [copies[value] for value in region.results]


def structure_of(group: Operation) -> Hashable:
    """Equal for groups that compute the same from the same operands."""
    (region,) = group.regions
    values = [*region.arguments, *[value for op in region.ops for value in op.results]]
    numbers = {value: number for number, value in enumerate(values)}
    return tuple(
        (op.definition, attribute_key(op.attrs), *[numbers[value] for value in op.operands]) for op in region.ops
    )
