"""Rewrites the composite operations of a program as primitives."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from oarlock.core.settings import settings
from oarlock.core.tensor import Tensor
from oarlock.pir import cleanups
from oarlock.static.body import nested
from oarlock.static.operation_view import OperationView
from oarlock.static.program import Program, checked_program
from oarlock.static.values import value_in
from oarlock.support.missing import module_getattr

__all__ = ["decompose"]
__getattr__ = module_getattr(__name__)


def decompose(
    program: Program,
    src_vars: Sequence[Tensor],
    blacklist: Collection[str] = frozenset(),
    whitelist: Collection[str] = frozenset(),
    start_index: int = 0,
    end_index: int = -1,
) -> list[Tensor]:
    """Decompose in place, if the forward prim switch is on, and give the values that now stand for `src_vars`.

    A `whitelist` names the only operations to decompose, and `blacklist` those to keep. The indices bound a range of
    the global block's operations.
    """
    recording, ops = checked_program(program).recording, program.global_block().ops
    in_range = set(nested(op.ir for op in ops[start_index : None if end_index == -1 else end_index]))

    def is_chosen(op: OperationView) -> bool:
        name = op.identity.name
        is_kept = name in blacklist or op.type in settings.kept_composites
        return op.ir in in_range and not is_kept and (not whitelist or name in whitelist)

    if settings.decompose_forward:
        cleanups.decompose(program, is_chosen)
    return [recording.cell_of(value_in(recording, tensor)) for tensor in src_vars]
