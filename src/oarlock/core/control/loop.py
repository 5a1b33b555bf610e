"""`while`: a region that runs as long as the condition that it returns holds.

The operation takes the first condition, the carries, then the captured values. Its region takes the carries
and the captured values, and returns the next condition and the next carries.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from oarlock.core import primitives as P
from oarlock.core.autodiff.region_node import RegionNode
from oarlock.core.autodiff.tape import Carried, next_number
from oarlock.core.control.arm import (
    Arm,
    Family,
    Generalizer,
    as_condition,
    cell_value,
    close_over,
    family_of,
    note_possible_aliases,
    set_cell,
)
from oarlock.core.control.branch import check_region_signatures
from oarlock.core.control.joining import (
    Box,
    Builder,
    Join,
    PairKind,
    Slot,
    Unjoinable,
    adapted_tensor,
    in_dtype_of,
    own_tensor,
    tensor_in,
)
from oarlock.core.dispatch import Op, Tensors
from oarlock.core.errors import GraphBreak
from oarlock.core.evaluate import evaluate
from oarlock.core.recording import Recording, RegionOutput
from oarlock.core.state import grad_mode, local
from oarlock.core.tensor import Tensor
from oarlock.core.views import root_of
from oarlock.ir import Block, Kind, Operation, Type, dtypes, sizes

_PATHS = ("before the loop", "after an iteration")
_MOST_RECORDINGS = 24


def loop(test: Callable[[], Any], body: Callable[[], Any], slots: Callable[[], Sequence[Slot]]) -> None:
    """`while test(): body()`. Python runs the iterations that it can decide; the rest become a region.

    `slots` lists the Python state that the two may change, which the region then carries.
    """

    def next_condition() -> bool | Tensor:
        return as_condition(test(), folds_true=False)

    def iteration() -> bool | Tensor:
        body()
        return next_condition()

    def region(recording: Recording, condition: Tensor) -> None:
        try:
            _Loop(recording, slots(), iteration).record(condition)
        except Unjoinable as problem:
            if recording.may_break or recording.is_trying or not (may_peel and problem.first_is_unset):
                raise
            unset.append(problem)

    condition, may_peel, unset = next_condition(), True, list[Unjoinable]()
    while condition is not False:
        recording = local.state.recording
        if isinstance(condition, Tensor) and recording is not None:
            if not recording.attempt(functools.partial(region, recording, condition)):
                if not condition:
                    return
            elif unset:  # the first iteration gives the variable a value, so one graph will do if there is one
                problem = f"the loop made no iteration, and {unset.pop().reason}"
                P.require(condition, condition, error="RuntimeError", problem=problem)
                may_peel = False
            else:
                return
        condition = iteration()


def carry(test: Callable[..., Any], step: Callable[..., Sequence[Any]], state: Sequence[Any]) -> list[Any]:
    """`while test(*state): state = step(*state)`, for functions without Python effects."""
    boxes = [Box(f"loop variable {number}", value) for number, value in enumerate(state)]

    def body() -> None:
        for box, value in zip(boxes, step(*[box.value for box in boxes]), strict=True):
            box.value = value

    loop(lambda: test(*[box.value for box in boxes]), body, lambda: boxes)
    return [box.value for box in boxes]


def _unchanged(value: Any) -> Builder:
    return lambda tensors: value


class _Carry(NamedTuple):
    name: str
    kind: PairKind
    type: Type
    tracked: bool
    initial: Any


class _Loop:
    """Records the body again and again, carrying more or wider values each time, until nothing changes."""

    def __init__(self, recording: Recording, slots: Sequence[Slot], iteration: Callable[[], bool | Tensor]) -> None:
        self.recording, self.slots, self.iteration = recording, slots, iteration
        self.mark, self.started = sizes.fresh_symbol(), next_number()
        self.carries: list[_Carry] = []
        self.cells: dict[int, tuple[Tensor, bool]] = {}
        self.builders: list[Builder] = [_unchanged(slot.get()) for slot in slots]
        self.contents = {id(slot.container): slot.get() for slot in slots if slot.container is not None}
        self.guards_aliases = recording.checks_writes and not recording.trusts_sizes

    def record(self, condition: Tensor) -> None:
        for _ in range(_MOST_RECORDINGS):
            arguments: list[Tensor] = []
            arm = Arm(self.recording, self.slots, functools.partial(self._enter, arguments))
            before = self._signature()
            updates, sources = self._widen(arm, arguments)
            if self._signature() == before:
                self._check_numbers(condition, sources)
                families = self._families(arguments, sources) if self.guards_aliases else []
                node, results = self._emit(condition, arm, updates, families)
                self._report(node, arm, zip(self.carries, arguments, sources, updates, results))
                if self.guards_aliases:
                    self._note_listed(arguments, results, families)
                    self._note_passed_on(condition, arm, results, sources)
                    self._note_origins(arguments, sources, families, results)
                return
        raise GraphBreak("the types of a loop's variables never settle")

    def _enter(self, arguments: list[Tensor]) -> Tensor:
        frame = self.recording.frame
        for carried in self.carries:
            arguments.append(frame.argument(carried.type, tracked=carried.tracked))
            arguments[-1].grad_edge = (Carried(self.started), 0) if carried.tracked else None
        self._install(arguments)
        if self.guards_aliases:
            note_possible_aliases(
                arguments, [[root_of(c.initial)] if isinstance(c.initial, Tensor) else [] for c in self.carries]
            )
        condition = self.iteration()
        return condition if isinstance(condition, Tensor) else P.scalar(condition, dtypes.bool_)

    def _install(self, tensors: Sequence[Tensor]) -> None:
        values = [build(tensors) for build in self.builders]
        for slot, value in zip(self.slots, values):
            slot.set(value)
        for (cell, keeps_gradient), value in zip(self.cells.values(), values[len(self.slots) :]):
            set_cell(cell, keeps_gradient, value)

    def _signature(self) -> Any:
        numbers: dict[str, Any] = {}
        for carried in self.carries:
            for name in sorted(sizes.symbols_of(carried.type)):
                if sizes.is_newer(name, self.mark):
                    numbers.setdefault(name, sizes.symbol(f"n{len(numbers)}"))
        carries = [(c.kind, sizes.substitute(c.type, numbers), c.tracked) for c in self.carries]
        return carries, [keeps for _, keeps in self.cells.values()]

    def _widen(self, arm: Arm, arguments: list[Tensor]) -> tuple[list[Tensor], list[Any]]:
        """Carry whatever this recording changed. Returns each carry's next value, as a tensor and as it was left.

        With `x: float32[1]` and `n = 0` before `while ...: x, n = concat([x, x]), n + 1`, the recordings give:

            first:   no carries                      ->  x: float32[s], n: int64[]
            second:  x: float32[s], n: int64[]       ->  the same, so the types have settled
        """
        known = {id(argument): carried for argument, carried in zip(arguments, self.carries)}
        entry = [build(arguments) for build in self.builders]
        for key, (cell, keeps_gradient) in arm.written_cells().items():
            if key not in self.cells:
                entry.append(cell_value(cell, keeps_gradient))
            elif self.cells[key][1] and not keeps_gradient:
                entry[len(self.slots) + list(self.cells).index(key)] = cell.new_cell()
            self.cells[key] = cell, keeps_gradient and self.cells.get(key, (cell, True))[1]
        join = Join([self.contents, arm.contents], paths=_PATHS, carried=known.keys())
        names = [slot.name for slot in self.slots] + ["a tensor that is changed in place"] * len(self.cells)
        with arm.resumed():
            exit_values = arm.values + [cell_value(*cell) for cell in self.cells.values()]
            self.builders = list(map(join.join, names, entry, exit_values))
            updates: list[Any] = [own_tensor(pair, 1) for pair in join.pairs]
        generalizer, self.carries = Generalizer(self.recording, self.mark, _PATHS), []
        for number, pair in enumerate(join.pairs):
            old, new = known.get(id(tensor_in(pair.sides[0]))), updates[number]
            if old is not None:
                first_type = old.type if old.kind is pair.kind and old.kind is not PairKind.NUMBER else None
                tracked, initial = old.tracked, old.initial
            else:
                first = own_tensor(pair, 0)
                first_type = None if first is None else first.ir_type
                tracked, initial = first is not None and first.grad_edge is not None, pair.sides[0]
            if new is None:
                like = first_type if old is None else first_type or old.type
                with arm.resumed():
                    new = updates[number] = adapted_tensor(pair.name, pair.sides[1], like, lambda size: False)
            type_ = generalizer.common(pair.name, first_type or new.ir_type, new.ir_type)
            with arm.resumed(), grad_mode(True):
                updates[number] = in_dtype_of(new, type_)
            self.carries.append(_Carry(pair.name, pair.kind, type_, tracked or new.grad_edge is not None, initial))
        return updates, [pair.sides[1] for pair in join.pairs]

    def _families(self, arguments: list[Tensor], sources: list[Any]) -> list[Family]:
        """For each carry, the cells whose data it may share after any number of iterations."""
        families = [family_of(carried.initial) | family_of(source) for carried, source in zip(self.carries, sources)]
        for _ in arguments:
            for family in families:
                for argument, passed_on in zip(arguments, families):
                    if id(weakref.ref(argument)) in family:
                        family.update(passed_on)
        return families

    def _emit(
        self, condition: Tensor, arm: Arm, updates: list[Tensor], families: list[Family]
    ) -> tuple[RegionNode, list[Tensor]]:
        recording, partners = self.recording, [arm.outside_cells(family) for family in families]
        if any(id(cell) in self.cells for cells in partners for cell in cells):
            raise GraphBreak("a loop writes in place to a tensor that one of its variables may share", "clone() it")
        arm.finish([arm.result, *updates])
        regions, captured = close_over([arm], len(self.carries))
        is_hidden = Generalizer(recording, self.mark, _PATHS).is_hidden
        operands = [condition, *[adapted_tensor(c.name, c.initial, c.type, is_hidden) for c in self.carries], *captured]
        tracked = [carried.tracked for carried in self.carries]
        with grad_mode(True):
            op, results = recording.emit(while_loop, operands, {}, [c.type for c in self.carries], regions)
        node = RegionNode(op, operands, results, tracked, lambda *arguments: _derive(tracked, *arguments))
        recording.track(results)
        self._install(results)
        for number, family in enumerate(families):
            partners[number] += [result for result, other in zip(results, families[:number]) if other.keys() & family]
        note_possible_aliases(results, partners)
        return node, results

    def _report(
        self, node: RegionNode, arm: Arm, variables: Iterable[tuple[_Carry, Tensor, object, Tensor, Tensor]]
    ) -> None:
        outputs = [
            RegionOutput(result, (carried.initial, source), [False, arm.has_made(source)], [update.grad_edge], argument)
            for carried, argument, source, update, result in variables
        ]
        self.recording.joined(node.op, node, outputs, self.started)

    def _check_numbers(self, condition: Tensor, sources: list[Any]) -> None:
        """Where Python could decide, a variable such as `total = 0` must not become a tensor unless eager's does."""
        for carried, source in zip(self.carries, sources) if self.recording.may_break else ():
            is_widened = carried.kind is PairKind.TENSOR and isinstance(carried.initial, int | float)
            is_narrowed = carried.kind is PairKind.TENSOR and isinstance(source, int | float)
            reason = f"{carried.name} is a tensor or a Python number, depending on how often a loop runs"
            if is_narrowed or (is_widened and not self.recording.assume(condition, reason)):
                raise Unjoinable(reason, "start it as a tensor")

    def _note_listed(self, arguments: list[Tensor], results: list[Tensor], families: list[Family]) -> None:
        """What one iteration leaves in a variable, the next may put in a list, and the last leaves in the result."""
        for argument, family in zip(arguments, families):
            self.recording.inherit_listing(family.values(), [weakref.ref(argument)])
        for result, family in zip(results, families):
            self.recording.inherit_listing([weakref.ref(result)], family.values())

    def _note_origins(
        self, arguments: list[Tensor], sources: list[Any], families: list[Family], results: list[Tensor]
    ) -> None:
        """A carry may end as anything that it, or a carry that is passed on to it, has been."""
        for result, family in zip(results, families):
            for carried, argument, source, other in zip(self.carries, arguments, sources, results):
                if other is result or id(weakref.ref(argument)) in family:
                    self.recording.comes_from(result, (carried.initial, source))

    def _note_passed_on(self, condition: Tensor, arm: Arm, results: list[Tensor], sources: list[Any]) -> None:
        families = [family_of(source) for source in sources]
        for number, (carried, family) in enumerate(zip(self.carries, families)):
            if isinstance(carried.initial, Tensor):
                self.recording.passes_on(results[number], condition, False, arm.passed_on(carried.initial))
            if (
                len(family) > 1
                or arm.outside_cells(family)
                or any(other.keys() & family for other in families[:number])
            ):
                self.recording.passes_on(results[number], condition, True, None)


def _derive(*arguments: Any) -> Any:
    from oarlock.core.control.loop_gradient import derive

    return derive(*arguments)


class _While(Op[Tensors]):
    defines_sizes = True
    result_count = None

    def result_types(self, operands: Sequence[Any], attrs: Mapping[str, Any], regions: Sequence[Block]) -> list[Type]:
        check_region_signatures(operands, regions, count=1)
        condition, *updates = regions[0].results
        carries = regions[0].arguments[: len(updates)]
        if condition.type != operands[0] or [v.type.dtype for v in updates] != [v.type.dtype for v in carries]:
            raise TypeError("the region must return a condition, then a value for each carry")
        return [value.type for value in carries]

    def interpret(self, op: Operation, operands: Sequence[Any], run: Callable[..., list[Any]]) -> list[Any]:
        condition, carries, captured = operands[0], operands[1 : 1 + len(op.results)], operands[1 + len(op.results) :]
        while condition:
            condition, *carries = run(op.regions[0], [*carries, *captured])
        return list(carries)

    def replay(self, op: Operation, operands: Sequence[Tensor], sizes: Mapping[str, Any]) -> Sequence[Tensor]:
        state, captured = operands[: 1 + len(op.results)], operands[1 + len(op.results) :]

        def step(condition: Tensor, *carries: Tensor) -> list[Tensor]:
            return evaluate(op.regions[0], [*carries, *captured], sizes)

        return carry(lambda condition, *carries: condition, step, state)[1:]


def _while_loop(condition: Tensor, *carries_and_captured: Tensor) -> None:
    """Runs its region on the carries until the condition fails."""


while_loop = _While(_while_loop, Kind.CONTROL, None, "while_loop")
