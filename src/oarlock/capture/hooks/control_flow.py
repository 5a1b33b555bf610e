"""What converted `if`, `while`, `for`, `and`, `or`, `not` and `assert` do."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

from oarlock.capture.hooks.operands import Operands
from oarlock.capture.hooks.slots import Reach, cells_of
from oarlock.capture.rewriting.statements import JUMP, Site
from oarlock.core import primitives as P
from oarlock.core import pytree
from oarlock.core.control import arrays
from oarlock.core.control.arm import as_condition
from oarlock.core.control.branch import branch
from oarlock.core.control.joining import Absence, Box, Slot, sequence_in
from oarlock.core.control.loop import loop
from oarlock.core.control.scan import LONGEST_UNROLLED
from oarlock.core.errors import GraphBreak
from oarlock.core.symbolic import Number, is_placeholder, number_tensor
from oarlock.core.tensor import Tensor
from oarlock.ir import dtypes

Thunk = Callable[[], Any]


@dataclasses.dataclass(frozen=True, slots=True)
class Indexed:
    """What a `for` loops over, where its items can be had by number."""

    length: Thunk
    item: Callable[[Any], Any]
    takes_any_number: bool
    """Its items can be had by a number that only the graph knows."""

    def __iter__(self) -> Iterator[Any]:
        position = 0
        while position < self.length():
            yield self.item(position)
            position += 1


class ControlFlow(Operands):
    def slots_of(self, *functions: Any) -> list[Slot]:
        reach = Reach([*functions, *self.writes.values()], self.is_outside)
        self.iterators = self.iterators + reach.iterators if self.recording.is_speculative else reach.iterators
        return [*reach.slots, *self.attribute_slots]

    # Expressions

    def negation(self, value: Any) -> Any:
        condition = as_condition(value)
        return Number(~condition) if isinstance(condition, Tensor) else not condition

    def choose(self, test: Any, on_true: Thunk, on_false: Thunk) -> Any:
        return branch(test, on_true, on_false, lambda: self.slots_of(on_true, on_false))

    def all_hold(self, first: Thunk, *rest: Thunk) -> Any:
        if not rest:
            return self.as_bool(first())
        return branch(first(), lambda: self.all_hold(*rest), lambda: False, lambda: self.slots_of(*rest))

    def any_holds(self, first: Thunk, *rest: Thunk) -> Any:
        if not rest:
            return self.as_bool(first())
        return branch(first(), lambda: True, lambda: self.any_holds(*rest), lambda: self.slots_of(*rest))

    def short_circuit(self, is_and: bool, first: Thunk, *rest: Thunk) -> Any:
        value = first()
        if not rest:
            return value
        go_on, stop = (lambda: self.short_circuit(is_and, *rest)), (lambda: value)
        on_true, on_false = (go_on, stop) if is_and else (stop, go_on)
        return branch(self.truth(value), on_true, on_false, lambda: self.slots_of(*rest))

    def chain(self, is_test: bool, left: Any, compare: Callable[[Any, Any], Any], right: Thunk, *rest: Any) -> Any:
        """`a < b < c`, as the first operand and then a comparison and an operand in turn."""
        middle = right()
        link = self.as_bool(self.truth(compare(left, middle))) if is_test else compare(left, middle)
        if not rest:
            return link
        return branch(
            link,
            lambda: self.chain(is_test, middle, *rest),
            lambda: False if is_test else link,
            lambda: self.slots_of(*rest),
        )

    def check(self, test: Any, message: Thunk | None) -> None:
        condition = as_condition(test)
        if isinstance(condition, Tensor):
            text = "an assertion on a tensor failed"
            self.guards.unread.expose(message)
            with contextlib.suppress(GraphBreak), self.recording.without_breaks():
                text = text if message is None else str(message())
            P.require(condition, condition, error="AssertionError", problem=text)
        elif not condition:
            raise AssertionError(*([] if message is None else [message()]))

    # Statements

    def irrelevant(self) -> Any:
        return Absence.IRRELEVANT

    def result(self, value: Any) -> Any:
        return None if value is Absence.IRRELEVANT else value

    def has_not_jumped(self, jump: Any) -> Any:
        return False if _is_taken(jump) else jump == 0

    def jump_unless(self, jump: Any, kind: int) -> Any:
        return jump * (jump != kind)

    def _forget_dead(self, block: Any, site: Site, *, has_jumped: bool = False) -> None:
        """Mark the variables that nothing will read, so that a region need not agree on them."""
        cells = cells_of(block)
        jump = cells[JUMP].cell_contents if site.has_jumps else 0
        if has_jumped or _is_taken(jump):
            dead = site.dead_after_jump
        else:
            dead = site.dead if type(jump) is int else site.dead & site.dead_after_jump
        for name in dead:
            cells[name].cell_contents = Absence.IRRELEVANT

    def run_if(self, test: Any, on_true: Thunk, on_false: Thunk, site: Site, skips: bool) -> None:
        """`skips` says that the test is whether no jump has been taken."""
        if type(test) is bool:
            (on_true if test else on_false)()
            return

        jump, jumped = cells_of(on_true)[JUMP], []

        def path(block: Thunk, has_jumped: bool) -> None:
            if skips and not has_jumped:
                jump.cell_contents = 0
            block()
            self._forget_dead(block, site, has_jumped=has_jumped)
            jumped.append(has_jumped or _is_taken(jump.cell_contents))

        branch(
            test, lambda: path(on_true, False), lambda: path(on_false, skips), lambda: self.slots_of(on_true, on_false)
        )
        _note_jump(jump.cell_contents, jumped)

    def run_while(self, test: Thunk, body: Thunk, site: Site, boxes: tuple[Box, ...] = (), block: Any = None) -> None:
        block = block or body
        jump = cells_of(block)[JUMP]

        def goes_on() -> Any:
            return branch(
                self.has_not_jumped(jump.cell_contents),
                lambda: self.as_bool(test()),
                lambda: False,
                lambda: self.slots_of(test),
            )

        def iteration() -> None:
            if site.has_jumps:
                jump.cell_contents = 0
            body()
            self._forget_dead(block, site)

        def slots() -> list[Slot]:
            return [*self.slots_of(test if block is body else None, block), *boxes]

        self._forget_dead(block, site._replace(has_jumps=False))
        loop(goes_on if site.has_jumps else test, iteration, slots)

    def call_for_loop(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if function is range and not kwargs and any(isinstance(a, Tensor) or is_placeholder(a) for a in args):
            return _range(*args)
        sources: list[Any] = [_indexed(item) for item in args[: 1 if function is enumerate else None]]
        if function in (enumerate, zip, reversed) and sources and None not in sources and not kwargs.get("strict"):
            is_general = all(source.takes_any_number for source in sources)
            if function is enumerate:
                start = kwargs.get("start", args[1] if len(args) > 1 else 0)
                return Indexed(sources[0].length, lambda n: (start + n, sources[0].item(n)), is_general)
            if function is reversed:
                length = sources[0].length()
                return Indexed(lambda: length, lambda n: sources[0].item(length - 1 - n), is_general)
            return Indexed(
                lambda: smallest(*[s.length() for s in sources]),
                lambda n: tuple(s.item(n) for s in sources),
                is_general,
            )
        return self.call(function, *[iter(item) if isinstance(item, Indexed) else item for item in args], **kwargs)

    def run_for(self, items: Any, body: Callable[[Any], None], site: Site) -> None:
        jump, indexed = cells_of(body)[JUMP], _indexed(items)
        if indexed is None:
            source = self.iterated(items)
            is_repeatable = source is items and not hasattr(type(items), "__next__")
            for item in source:
                self._iteration_unless_jumped(body, item, site)
                if (
                    site.has_jumps
                    and not (is_repeatable and is_placeholder(jump.cell_contents))
                    and jump.cell_contents != 0
                ):
                    return
            return
        position, may_record = 0, True
        while not (site.has_jumps and _is_taken(jump.cell_contents)):
            length = indexed.length()
            if is_placeholder(length) and not length.is_decidable:
                self._counted_loop(indexed, position, body, site)
                return
            is_long = site.has_jumps and is_placeholder(jump.cell_contents) and length - position > LONGEST_UNROLLED
            # The first iteration stays outside the region, which gives its variables their types.
            if may_record and position and indexed.takes_any_number and (is_placeholder(length) or is_long):
                try:
                    with self.recording.optional_region():
                        self._counted_loop(indexed, position, body, site)
                    return
                except GraphBreak:
                    may_record = False
            if position >= (int(length) if position else length):
                return
            self._iteration_unless_jumped(body, indexed.item(position), site)
            position += 1

    def _iteration_unless_jumped(self, body: Callable[[Any], None], item: Any, site: Site) -> None:
        jump = cells_of(body)[JUMP]
        if not site.has_jumps or type(jump.cell_contents) is int:
            body(item)
            return

        jumped = []

        def iteration() -> None:
            jump.cell_contents = 0
            body(item)
            self._forget_dead(body, site)
            jumped.append(_is_taken(jump.cell_contents))

        branch(
            self.has_not_jumped(jump.cell_contents),
            iteration,
            lambda: self._forget_dead(body, site, has_jumped=True),
            lambda: self.slots_of(body, item),
        )
        _note_jump(jump.cell_contents, jumped)

    def _counted_loop(self, indexed: Indexed, start: int, body: Callable[[Any], None], site: Site) -> None:
        counter = Box("the loop's counter", start)

        def iteration() -> None:
            position, counter.value = counter.value, counter.value + 1
            body(indexed.item(position))

        self.run_while(
            lambda: number_tensor(counter.value) < number_tensor(indexed.length()), iteration, site, (counter,), body
        )


def _is_taken(jump: Any) -> bool:
    """Whether some jump has been taken, whatever the tensors hold."""
    return jump.is_nonzero if type(jump) is Number else type(jump) is int and jump != 0


def _note_jump(jump: Any, paths_jumped: list[bool]) -> None:
    """If every path has jumped, what follows must not be recorded: the variables that it reads are forgotten."""
    if type(jump) is Number and all(paths_jumped):
        jump.is_nonzero = True


def _indexed(items: Any) -> Indexed | None:
    if isinstance(items, Indexed):
        return items
    if type(items) is range:
        return Indexed(items.__len__, lambda n: items.start + n * items.step, True)
    if isinstance(items, Tensor) and items.ndim:
        return Indexed(lambda: items.shape[0], items.__getitem__, True)
    if sequence_in(items) is not None:
        return Indexed(functools.partial(arrays.length, items), functools.partial(arrays.read, items), True)
    return Indexed(items.__len__, items.__getitem__, False) if type(items) in pytree.SEQUENCES else None


def _range(*bounds: Any) -> Indexed:
    def number(bound: Any) -> Any:
        if isinstance(bound, Tensor) and not bound.dtype.is_inexact:
            return Number(P.cast(P.reshape(bound, shape=()), dtype=dtypes.int64))
        if not isinstance(bound, int):
            raise TypeError(f"range() takes integers, not {getattr(bound, 'ir_type', type(bound).__name__)}")
        return bound

    if not 1 <= len(bounds) <= 3:
        raise TypeError(f"range expected 1 to 3 arguments, got {len(bounds)}")
    given = slice(*map(number, bounds))  # which takes its arguments as `range` does
    start, stop, step = 0 if given.start is None else given.start, given.stop, 1 if given.step is None else given.step
    if type(step) is int and step == 0:
        raise ValueError("range() arg 3 must not be zero")
    length = stop - start if type(step) is int and step == 1 else -((start - stop) // step)
    return Indexed(lambda: length, lambda n: start + n * step, True)


def smallest(first: Any, *rest: Any, sign: int = 1) -> Any:
    """Python's `min`, or with a sign of -1 its `max`, of numbers that the graph may have to compare."""
    for other in rest:
        replaces = other < first if sign > 0 else other > first
        if is_placeholder(replaces):
            kind = float if isinstance(first, float) or isinstance(other, float) else int
            first = Number(P.where(replaces.as_tensor(), number_tensor(other, kind), number_tensor(first, kind)))
        elif replaces:
            first = other
    return first
