"""Which of a call's results share their data with other tensors, where a tensor condition decides that.

A graph gives each result data of its own. In `x * 2 if c else x`, the caller must get `x` if `c` does not hold, or a
write to one would not show in the other. So the graph also returns which path it took.
"""

from __future__ import annotations

import functools
import operator
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from oarlock.core import primitives as P
from oarlock.core.mutation import rebind
from oarlock.core.state import grad_mode
from oarlock.core.tensor import Tensor, wrap
from oarlock.core.views import root_of, view_of, without_gradient
from oarlock.ir import dtypes

_MOST_PATHS = 16
Path = tuple[tuple[Tensor, bool], ...]
"""Conditions, each with the outcome that it must have."""


class _Case(NamedTuple):
    path: Path
    source: weakref.ref[Tensor] | None
    """The tensor that the result is on this path. None if it is only known that it may be one, or a view of one."""


class Share(NamedTuple):
    result: Tensor
    source: Tensor
    applies: Tensor


class Sharing(NamedTuple):
    shares: list[Share]
    doubt: Tensor | None
    """Whether a result may share its data in a way that `shares` does not cover."""


class PossibleSharing:
    """The ways in which the outermost regions of a recording may have passed a tensor on."""

    def __init__(self) -> None:
        self._results: dict[int, tuple[weakref.ref[Tensor], list[_Case]]] = {}

    def note(self, result: Tensor, condition: Tensor, outcome: bool, source: Tensor | None) -> None:
        path = ((wrap(condition.current_value()), outcome),)
        cases = [_Case(path, None if source is None else weakref.ref(source))]
        earlier = [] if source is None else self._cases_of(source)
        if len(earlier) < _MOST_PATHS:
            cases += [_Case(path + case.path, case.source) for case in earlier]
        else:
            cases.append(_Case(path, None))
        self._results[id(result)] = weakref.ref(result), self._cases_of(result) + cases

    def _cases_of(self, tensor: Tensor) -> list[_Case]:
        reference, cases = self._results.get(id(tensor), (None, []))
        return cases if reference is not None and reference() is tensor else []

    def results(self) -> list[Tensor]:
        """Those that are still referenced, oldest first."""
        return [result for reference, _ in self._results.values() if (result := reference()) is not None]

    def among(self, tensors: Sequence[Tensor], is_outside: Callable[[Tensor], bool]) -> Sharing:
        """Record the tests that tell what these tensors, which the caller gets, share with each other or outside."""
        roots, given = {id(root_of(tensor)) for tensor in tensors}, set(map(id, tensors))
        shares, doubts = [], []
        for result in [result for result in self.results() if id(result) in roots]:
            aliases = {
                id(other): other for reference, _ in result.possible_aliases if (other := reference()) is not None
            }
            partners = {key: other for key, other in aliases.items() if key in roots or is_outside(other)}
            exact, others = [], []
            for case in self._cases_of(result) if partners else ():
                source = None if case.source is None else case.source()
                is_at_hand = source is not None and (id(source) in given or is_outside(source))
                if is_at_hand and id(result) in given and id(source) in partners:
                    exact.append(Share(result, partners[id(source)], _holds(case.path)))
                else:
                    others.append(case)
            shares += exact
            is_traced = id(result) in given and all(case.source for case in others)
            suspects = [other for other in partners.values() if not (is_traced and is_outside(other))]
            if others and suspects:
                is_other_path = _any(_holds(case.path) for case in others)
                is_open = functools.reduce(operator.and_, [~share.applies for share in exact], is_other_path)
                doubts.append(is_open & _any(_may_be_part_of(result, other) for other in suspects))
        return Sharing(shares, _any(doubts) if doubts else None)


def _holds(path: Path) -> Tensor:
    return functools.reduce(operator.and_, [condition if outcome else ~condition for condition, outcome in path])


def _any(flags: Iterable[Tensor]) -> Tensor:
    return functools.reduce(operator.or_, flags)


def _may_be_part_of(part: Tensor, whole: Tensor) -> Tensor:
    """False if the first or the last element of one is not in the other, which rules out any view of it."""
    if part.dtype is not whole.dtype:
        return P.scalar(True, dtypes.bool_)
    ours, theirs = (without_gradient(tensor).reshape([-1, 1]) for tensor in (part, whole))
    first, last = (((theirs == end.t()) | (end != end).t()).any() for end in (ours[:1], ours[-1:]))
    return first & last


def share(result: Tensor, source: Tensor, applies: Tensor) -> None:
    """Once the graph has run, make a result a view of the tensor that it turned out to be."""
    if applies.raw_value and result.view_link is None and root_of(source) is not result:
        with grad_mode(True):
            rebind(result, view_of(source))
