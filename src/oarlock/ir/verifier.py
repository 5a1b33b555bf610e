"""Checks that a block is well formed."""

from __future__ import annotations

from collections.abc import Iterable

from oarlock.ir.graph import Block, Operation, Value
from oarlock.ir.location import located
from oarlock.ir.sizes import symbols_of
from oarlock.ir.types import SequenceType, TensorType, Type, bindings


class VerificationError(Exception):
    """A block breaks a rule of the IR, which is a fault in whatever built it."""


def compatible(a: Type, b: Type) -> bool:
    """Whether two types can describe the same value. Sizes conflict only if both are known."""
    if a.dtype is not b.dtype:
        return False
    if isinstance(a, TensorType) and isinstance(b, TensorType):
        pairs = zip(a.shape, b.shape)
        return a.ndim == b.ndim and all(m == n or type(m) is not int or type(n) is not int for m, n in pairs)
    if isinstance(a, SequenceType) and isinstance(b, SequenceType):
        return a.element is None or b.element is None or compatible(a.element, b.element)
    return False


def verify(block: Block, symbols: frozenset[str] = frozenset()) -> None:
    """Raise unless values and symbols are defined before use and each operation obeys its type rule."""
    defined: set[Value] = set(block.arguments)
    symbols |= _bound_by(block.arguments)
    if unknown := symbols_of(tuple(value.type for value in block.arguments)) - symbols:
        raise VerificationError(f"the block's arguments do not determine {sorted(unknown)}")
    for op in block.ops:
        if not defined.issuperset(op.operands):
            raise _fault(op, "uses a value that is not defined before it in its block")
        if not defined.isdisjoint(op.results):
            raise _fault(op, "appears twice")
        for region in op.regions:
            verify(region, symbols)
        if op.definition.defines_sizes:
            symbols |= _bound_by(op.results)
        if unknown := symbols_of((*op.attrs.values(), *[value.type for value in op.results])) - symbols:
            raise _fault(op, f"mentions {sorted(unknown)}, which nothing has defined")
        _check_types(op)
        defined.update(op.results)
    if not defined.issuperset(block.results):
        raise VerificationError("the block returns a value that it does not define")


def _bound_by(values: Iterable[Value]) -> frozenset[str]:
    return frozenset(
        name for value in values if isinstance(value.type, TensorType) for name, _ in bindings(value.type, value.type)
    )


def _check_types(op: Operation) -> None:
    declared = [value.type for value in op.results]
    try:
        inferred = op.definition.result_types([value.type for value in op.operands], op.attrs, op.regions)
    except (TypeError, ValueError, IndexError) as error:
        raise _fault(op, f"breaks its type rule: {error}") from error
    if len(inferred) != len(declared) or not all(map(compatible, inferred, declared)):
        raise _fault(op, f"declares {declared} but its type rule gives {inferred}")


def _fault(op: Operation, problem: str) -> VerificationError:
    return VerificationError(located(f"{op.name} {problem}", op.location))
