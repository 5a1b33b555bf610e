"""Applies a rewrite to the operations of a program, in place, until it matches no more."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

from oarlock.core import primitives as P
from oarlock.core.primitives.known_values import known_contents
from oarlock.core.tensor import Array, Tensor
from oarlock.static.edits import substitute
from oarlock.static.operation_view import OperationView
from oarlock.static.program import Program
from oarlock.static.values import checked_value

Rewrite: TypeAlias = Callable[[OperationView], bool]
"""Is offered an operation, and says whether it changed the program."""
Rule: TypeAlias = Callable[[OperationView], Tensor | Sequence[Tensor] | None]
"""Records and gives what replaces an operation's results, or gives None, having recorded nothing."""

_MOST_SWEEPS = 10
"""A pattern whose result matches it again would never end."""


def apply_rewrites(program: Program, *rewrites: Rewrite) -> int:
    """Gives the number of matches."""
    body, total = program.recording.body, 0
    for _ in range(_MOST_SWEEPS):
        count = 0
        for op in map(program.view_of, body.walk()):
            count += any(op.ir in body and may_be_rewritten(op) and rewrite(op) for rewrite in rewrites)
        total += count
        if not count:
            break
    return total


def may_be_rewritten(op: OperationView) -> bool:
    """A value at which gradients start must stay what it is, and so must an operand at which they stop."""
    members = op.ir.regions[0].ops if op.ir.definition.is_group else ()
    is_plain = not any(member.definition is P.detach and member.operands[0].op is None for member in members)
    return is_plain and not any(map(op.recording.is_leaf, op.ir.results))


def replacing(*names: str) -> Callable[[Rule], Rewrite]:
    """Make a rewrite from a rule for the operations of these names, or for all if none is given."""

    def rewrite_of(rule: Rule) -> Rewrite:
        @functools.wraps(rule)
        def rewrite(op: OperationView) -> bool:
            if names and op.identity.name not in names:
                return False
            recording = op.recording
            with recording.inserting(recording.body.before(op.ir)):
                found = rule(op)
                if found is not None:
                    values = [recording.operand(x) for x in ([found] if isinstance(found, Tensor) else found)]
                    substitute(recording, dict(zip(op.ir.results, values)))
            return found is not None

        return rewrite

    return rewrite_of


def producer(tensor: Tensor, *names: str, is_only_use: bool = True) -> OperationView | None:
    """The operation that defines a tensor, if it has one of these names and may be fused into the tensor's user."""
    value = checked_value(tensor)
    op = value.get_defining_op()
    if op is None or op.identity.name not in names or not may_be_rewritten(op):
        return None
    return op if value.has_one_use() or not is_only_use else None


def constant_of(tensor: Tensor) -> Array | None:
    """The elements of a small tensor that follow from constants, unless gradients start at it."""
    recording = checked_value(tensor).recording
    contents = None if tensor.grad_edge else known_contents(recording, tensor)
    return None if contents is None or contents.dtype == object else contents
