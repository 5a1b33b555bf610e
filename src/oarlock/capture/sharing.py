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


class Doubt(NamedTuple):
    """A result may share its data with `other` in a way that no `Share` covers."""

    other: weakref.ref[Tensor]
    applies: Tensor


class Sharing(NamedTuple):
    shares: list[Share]
    doubts: list[Doubt]


class PossibleSharing:
    """The ways in which the outermost regions of a recording may have passed a tensor on."""

    def __init__(self) -> None:
        self._results: dict[int, tuple[weakref.ref[Tensor], list[_Case]]] = {}
        self._parts: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()
        """The results, of inner regions too, that may be only a part of another tensor in eager code."""

    def note_origins(self, result: Tensor, sources: Sequence[object]) -> None:
        if any(isinstance(s, Tensor) and (_is_partial(s) or id(root_of(s)) in self._parts) for s in sources):
            self._parts[id(result)] = result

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

    def living(self) -> list[Tensor]:
        """The results that are still referenced, and whatever they may share their data with."""
        return [tensor for result in self.results() for tensor in (result, *_aliases_of(result).values())]

    def among(self, tensors: Sequence[Tensor], is_outside: Callable[[Tensor], bool]) -> Sharing:
        """Record the tests that tell what these tensors, which the caller gets, share with each other or outside."""
        roots, given = {id(root_of(tensor)) for tensor in tensors}, set(map(id, tensors))
        shares, doubts = [], []
        for result in [result for result in self.results() if id(result) in roots]:
            aliases = _aliases_of(result)
            behind_inputs = {id(root_of(other)) for other in aliases.values() if other.view_link and is_outside(other)}
            seen = roots - behind_inputs
            partners = {key: other for key, other in aliases.items() if key in seen or is_outside(other)}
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
                doubts += [Doubt(weakref.ref(other), is_open & self._may_overlap(result, other)) for other in suspects]
        return Sharing(shares, doubts)

    def _may_overlap(self, a: Tensor, b: Tensor) -> Tensor:
        """Two parts of a third tensor may have any one element in common, which their values cannot rule out."""
        if a.dtype is not b.dtype or (id(a) in self._parts and id(b) in self._parts):
            return P.scalar(True, dtypes.bool_)
        return _may_be_part_of(b, a) if id(b) in self._parts else _may_be_part_of(a, b)


def _is_partial(tensor: Tensor) -> bool:
    """Whether it is a view that may leave out some of its root's elements."""
    view = tensor.view_link
    if view is None or view.parent is None:
        return False
    return any(step not in (P.reshape, P.transpose) for step, _ in view.steps) or _is_partial(view.parent)


def _aliases_of(tensor: Tensor) -> dict[int, Tensor]:
    return {id(other): other for reference, _ in tensor.possible_aliases if (other := reference()) is not None}


def _holds(path: Path) -> Tensor:
    return functools.reduce(operator.and_, [condition if outcome else ~condition for condition, outcome in path])


def _any(flags: Iterable[Tensor]) -> Tensor:
    return functools.reduce(operator.or_, flags)


def _may_be_part_of(part: Tensor, whole: Tensor) -> Tensor:
    """False if the first or the last element of one is not in the other, which rules out any view of it."""
    ours, theirs = (without_gradient(tensor).reshape([-1, 1]) for tensor in (part, whole))
    first, last = (((theirs == end.t()) | (end != end).t()).any() for end in (ours[:1], ours[-1:]))
    return first & last


def share(result: Tensor, source: Tensor, applies: Tensor) -> None:
    """Once the graph has run, make a result a view of the tensor that it turned out to be."""
    if applies.raw_value and result.view_link is None and root_of(source) is not result:
        with grad_mode(True):
            rebind(result, view_of(source))
