"""One step for many parameters as a single pure function: clip, regularize, apply the rule."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from oarlock.core import primitives as P
from oarlock.core.composite import Composite
from oarlock.core.conversion import astype, widened_dtype
from oarlock.core.fused_update import FusedUpdate
from oarlock.core.primitives.row_gradient import RowGradient, recorded_rows, spread_rows
from oarlock.core.state import local
from oarlock.core.tensor import Tensor
from oarlock.ir import Shape, TensorType
from oarlock.nn.clip import ClipGradBase
from oarlock.optimizer.rules import IDLE_WITHOUT_GRADIENT
from oarlock.optimizer.table_rows import TableRows, are_few

Options: TypeAlias = dict[str, Any]
"""The attributes of an update rule, by name."""


class Member(NamedTuple):
    """One parameter's part in a step."""

    cells: list[Tensor]
    """The parameter, its master weight if it has one, then its slots."""
    shape: Shape
    has_master: bool
    may_be_absent: bool
    """Whether its gradient carries a presence bit."""
    is_lazy: bool
    """Whether the rows that have no gradient keep their values and their slots."""
    rate_scale: float
    grad_scale: float
    regularizer: Callable[..., Tensor] | None
    options: Options

    @property
    def settings(self) -> tuple[object, ...]:
        """What tells two updates of one parameter apart, weight decay aside."""
        options = [id(option) if isinstance(option, Tensor) else option for option in self.options.values()]
        return list(map(id, self.cells)), self.may_be_absent, self.is_lazy, self.rate_scale, self.grad_scale, options


class Update:
    """The step for one set of parameters under one configuration."""

    def __init__(
        self, rule: Composite, members: Sequence[Member], clips: Sequence[tuple[ClipGradBase, list[int]]]
    ) -> None:
        """`clips` gives each clipping with the members that it covers."""
        self.rule, self.members, self.clips = rule, members, clips
        self.cells = [cell for member in members for cell in member.cells]
        options = {id(item): item for member in members for item in member.options.values()}
        self.tensor_options = [item for item in options.values() if isinstance(item, Tensor)]
        self.gated = [number for number, member in enumerate(members) if member.may_be_absent]
        self._may_skip_rows = list(map(self._leaves_other_rows, range(len(members))))
        self._fused = FusedUpdate(self.optimizer_step)

    def _leaves_other_rows(self, number: int) -> bool:
        """Whether the step changes nothing in the rows of a member that were not looked up."""
        member = self.members[number]
        is_idle = member.is_lazy or (self.rule in IDLE_WITHOUT_GRADIENT and member.regularizer is None)
        return is_idle and all(clip._keeps_zeros for clip, covered in self.clips if number in covered)

    def __call__(self, rate: Tensor, grads: Sequence[Tensor]) -> None:
        presence: list[Any] = [grads[number].grad_presence for number in self.gated]
        may_have_rows = RowGradient in map(type, grads) or local.state.recording is not None
        parts, as_rows = self._split_into_rows(grads) if may_have_rows else (grads, ())
        self._fused(self.cells, [rate, *parts, *self.tensor_options, *presence], as_rows=as_rows)

    def _split_into_rows(self, grads: Sequence[Tensor]) -> tuple[Sequence[Tensor], tuple[int, ...]]:
        """The gradients with an index and rows in place of some, and the numbers of those."""
        parts, as_rows = list[Tensor](), []
        for number, grad in enumerate(grads):
            rows = grad.index_and_rows(padded=True) if type(grad) is RowGradient else None
            if rows is None and self._may_skip_rows[number]:
                rows = recorded_rows(grad)
            if rows is None:
                parts.append(grad)
            else:
                parts += rows
                as_rows.append(number)
        return parts, tuple(as_rows)

    def optimizer_step(self, cells: Sequence[Tensor], others: Sequence[Tensor], as_rows: Sequence[int]) -> list[Tensor]:
        operands, olds = iter(others), iter(cells)
        rate = next(operands)
        grads, looked_up = self._gradients(operands, as_rows)
        stand_ins = {id(option): next(operands) for option in self.tensor_options}
        for clip, covered in self.clips:
            for number, clipped in zip(covered, clip._clipped([grads[number] for number in covered])):
                grads[number] = clipped
        results = []
        for number, (member, grad) in enumerate(zip(self.members, grads)):
            whole, rows = _take(olds, len(member.cells)), looked_up.get(number)
            old = [rows.taken(cell) if rows and cell.ir_type.shape == member.shape else cell for cell in whole]
            options = {name: stand_ins.get(id(option), option) for name, option in member.options.items()}
            new = self._updated(member, old, grad, rate, options)
            if member.is_lazy:
                new = _in_rows_with_gradient(grad, new, old)
            if member.may_be_absent:
                present = next(operands)
                new = [P.where(present, after, before) for after, before in zip(new, old)]
            results += [(after, None if before is cell else rows) for cell, before, after in zip(whole, old, new)]
        # Last of all, since a table is only written in place once nothing can run out of memory.
        return [rows.put_back(cell, after) if rows else after for cell, (after, rows) in zip(cells, results)]

    def _gradients(
        self, operands: Iterator[Tensor], as_rows: Sequence[int]
    ) -> tuple[list[Tensor], dict[int, TableRows]]:
        """Each member's gradient. For those in the dictionary, it is that of only some rows."""
        grads, looked_up = [], {}
        for number, member in enumerate(self.members):
            grad = next(operands)
            if number in as_rows:
                index, rows = grad, next(operands)
                if self._may_skip_rows[number] and are_few(index.ir_type.shape[0], member.shape):
                    looked_up[number] = TableRows.named_by(index)
                    grad = looked_up[number].summed(rows)
                else:
                    grad = spread_rows(TensorType(rows.dtype, member.shape), index, rows)
            grads.append(grad)
        return grads, looked_up

    def _updated(self, member: Member, old: list[Tensor], grad: Tensor, rate: Tensor, options: Options) -> list[Tensor]:
        dtype = widened_dtype(old[0].dtype)
        param, *slots = [astype(cell, dtype) if cell.dtype.is_inexact else cell for cell in old[member.has_master :]]
        grad = _scaled(astype(grad, dtype), member.grad_scale)
        if member.regularizer is not None:
            grad = grad + member.regularizer(param, grad, None)
        rule = self.rule.function if self.tensor_options else self.rule  # a tensor cannot be an attribute
        new = rule(param, grad, astype(_scaled(rate, member.rate_scale), dtype), *slots, **options)
        return [astype(after, before.dtype) for after, before in zip([*new[: member.has_master], *new], old)]


def _in_rows_with_gradient(grad: Tensor, new: list[Tensor], old: list[Tensor]) -> list[Tensor]:
    """The new values of a table and its slots, where its gradient's row is not all zeros. Step counts always move."""
    has_gradient = (grad != 0).any(axis=1, keepdim=True)
    return [P.where(has_gradient, after, before) if after.ndim == 2 else after for after, before in zip(new, old)]


def _take(items: Iterator[Tensor], count: int) -> list[Tensor]:
    return [next(items) for _ in range(count)]


def _scaled(x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else x * factor
