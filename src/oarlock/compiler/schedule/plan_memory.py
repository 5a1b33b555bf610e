"""Gives each buffer a place, reusing memory and turning copies back into in-place updates.

Buffers of known size share one arena. The others get slots, which grow when the program runs. A result is
computed straight into the place where it must end up (an output, an overwritten input, a loop's carry)
whenever what was there is no longer needed.
"""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Collection

from oarlock.compiler.schedule import steps as S
from oarlock.compiler.schedule.memory import Arena, Argument, Buffer, BufferView, GrowingMemory
from oarlock.ir import sizes

ALIGNMENT = 64


def plan_memory(schedule: S.Schedule, *, reuse: bool = True) -> S.Schedule:
    known = sizes.symbols_of(tuple(view.shape for view in schedule.inputs))
    body, kept = schedule.body, []
    body.moves = list(schedule.overwritten.items())
    for buffer in dict.fromkeys(view.buffer for view in schedule.results):
        if buffer.place is not None or buffer in schedule.overwritten:
            continue
        if all(sizes.symbols_of(view.shape) <= known for view in schedule.results if view.buffer is buffer):
            schedule.allocated.append(
                Buffer(buffer.dtype, buffer.size, Argument(len(schedule.inputs) + len(schedule.allocated)))
            )
            body.moves.append((buffer, schedule.allocated[-1]))
        else:
            kept.append(buffer)  # the caller copies it out, once it knows the size
    final = dict(body.moves)
    allocator = _Allocator(reuse)
    _BodyPlan(allocator, body, schedule.overwritten.values(), kept, waits_for_failures=True).run()
    schedule.results = [view._replace(buffer=final.get(view.buffer, view.buffer)) for view in schedule.results]
    schedule.arena_bytes, schedule.slot_count = allocator.peak, allocator.slot_count
    return schedule


def plan_closed_body(body: S.Body) -> int:
    """Place the buffers of a body that gives nothing back and whose sizes are known. Returns its arena's bytes."""
    allocator = _Allocator(reuse=True)
    _BodyPlan(allocator, body, ()).run()
    return allocator.peak


class _Allocator:
    def __init__(self, reuse: bool) -> None:
        self.reuse = reuse
        self.gaps: list[tuple[int, int]] = []
        self.peak = self.slot_count = 0
        self.free_slots: list[int] = []
        self.lengths: dict[Arena, int] = {}

    def take(self, buffer: Buffer) -> Arena | GrowingMemory:
        nbytes = buffer.nbytes
        if not isinstance(nbytes, int):
            self.slot_count += not self.free_slots
            return GrowingMemory(self.free_slots.pop() if self.free_slots else self.slot_count - 1)
        length = max(1, -(-nbytes // ALIGNMENT)) * ALIGNMENT
        fitting = [gap for gap in self.gaps if gap[1] - gap[0] >= length]
        if fitting:
            start, end = min(fitting, key=lambda gap: gap[1] - gap[0])
            self.gaps.remove((start, end))
            if start + length < end:
                bisect.insort(self.gaps, (start + length, end))
        else:
            start = self.gaps.pop()[0] if self.gaps and self.gaps[-1][1] == self.peak else self.peak
            self.peak = start + length
        self.lengths[Arena(start)] = length
        return Arena(start)

    def give_back(self, place: Arena | GrowingMemory) -> None:
        if not self.reuse:
            return
        if isinstance(place, GrowingMemory):
            self.free_slots.append(place.slot)
            return
        start, end = place.offset, place.offset + self.lengths.pop(place)
        at = bisect.bisect(self.gaps, (start, end))
        if at < len(self.gaps) and self.gaps[at][0] == end:
            end = self.gaps.pop(at)[1]
        if at and self.gaps[at - 1][1] == start:
            at -= 1
            start = self.gaps.pop(at)[0]
        self.gaps.insert(at, (start, end))


class _BodyPlan:
    def __init__(
        self,
        allocator: _Allocator,
        body: S.Body,
        occupied: Collection[Buffer],
        kept: Collection[Buffer] = (),
        *,
        waits_for_failures: bool = False,
    ) -> None:
        """`occupied` are the targets of the body's moves that hold something at first. `kept` outlive the body."""
        self.allocator, self.body = allocator, body
        self.steps: list[S.Step] = []
        self.last_use = {b: n for n, step in enumerate(body.steps) for b in (*step.reads(), *step.writes())}
        self.last_use.update(dict.fromkeys([*kept, *(source for source, _ in body.moves)], len(body.steps)))
        self.occupants = {target: target for target in occupied}
        self.owned: set[Buffer] = set()
        self.placement_hints = {source: target for source, target in body.moves if source.place is None}
        for position, step in reversed(list(enumerate(body.steps))):
            source = step.copied_buffer() if isinstance(step, S.Map) else None
            if (
                source is not None
                and self.last_use[source] == position
                and (hint := self.placement_hints.get(next(step.writes())))
            ):
                self.placement_hints.setdefault(source, hint)
        # An input is only overwritten once nothing can fail, so a failed call leaves the weights as they were.
        self.inputs = set(occupied) if waits_for_failures else set()
        self.last_failure = max(
            [n for n, step in enumerate(body.steps) if step.can_fail or _may_reserve(step)], default=-1
        )

    def run(self) -> None:
        dying = defaultdict(list)
        for buffer, position in self.last_use.items():
            dying[position].append(buffer)
        for position, step in enumerate(self.body.steps):
            if not self._elide_copy(step, position):
                for buffer in step.writes():
                    if buffer.place is None:
                        self._place(buffer, step, position)
                for inner in step.bodies():
                    _BodyPlan(self.allocator, inner, step.targets if isinstance(step, S.Loop) else ()).run()
                self.steps.append(step)
            for buffer in dying[position]:
                self._release(buffer)
        for source, target in self.body.moves:
            if source.place is not target.place and source.size != 0:
                self._reserve(target, source)
                whole = [BufferView(buffer, 0, (buffer.size,), (1,)) for buffer in (source, target)]
                self.steps.append(S.Call("copy_bytes", [S.Output(whole[1]), whole[0], source.nbytes]))
        for source, _ in self.body.moves:
            self._release(source)
        self.body.steps, self.body.moves = self.steps, []

    def _release(self, buffer: Buffer) -> None:
        if buffer in self.owned:
            self.owned.remove(buffer)
            self.allocator.give_back(buffer.place)

    def _reserve(self, holder: Buffer, contents: Buffer) -> None:
        if isinstance(holder.place, GrowingMemory):
            self.steps.append(S.Reserve(holder.place.slot, contents.nbytes))

    def _usable_target(self, buffer: Buffer, position: int) -> Buffer | None:
        target = self.placement_hints.get(buffer)
        if target is None or not self.allocator.reuse or (target in self.inputs and position <= self.last_failure):
            return None
        return target if isinstance(target.place, GrowingMemory) or target.size == buffer.size else None

    def _elide_copy(self, step: S.Step, position: int) -> bool:
        source = step.copied_buffer() if isinstance(step, S.Map) and self.allocator.reuse else None
        copy = next(step.writes(), None)
        if source is None or copy is None or copy.place is not None or self.last_use[source] != position:
            return False
        target = self._usable_target(copy, position)
        if target is not None and self.occupants.get(target) is source:
            copy.place, self.occupants[target] = target.place, copy
        elif source in self.owned and (target is None or self._is_needed(target, position)):
            self._hand_over(source, copy)
        return copy.place is not None

    def _is_needed(self, target: Buffer, position: int) -> bool:
        return self.last_use.get(self.occupants.get(target), -1) >= position  # type: ignore[arg-type]

    def _hand_over(self, old: Buffer, new: Buffer) -> None:
        self.owned.remove(old)
        self.owned.add(new)
        new.place = old.place

    def _place(self, buffer: Buffer, step: S.Step, position: int) -> None:
        """Give a step's result the first of three places that will do. For a loop's body `t = exp(w); u = t * 2`:

        1. Where it must end up. If `u` is the next `w`, it goes there, as nothing reads the old `w` any more.
        2. Where an operand dies. Otherwise `u` overwrites `t`, element by element.
        3. Free memory, as for `t`.
        """
        sized_by_step = isinstance(step, S.Branch) and not sizes.symbols_of(buffer.size).isdisjoint(step.arms[0].sizes)
        target = None if sized_by_step else self._usable_target(buffer, position)
        if target is not None:
            is_free = not self._is_needed(target, position)
            if is_free or self._can_replace(step, self.occupants[target], buffer, position):
                buffer.place, self.occupants[target] = target.place, buffer
                if is_free:
                    self._reserve(buffer, buffer)
                return
        for source in step.reads() if self.allocator.reuse else ():
            if source in self.owned and self._can_replace(step, source, buffer, position):
                self._hand_over(source, buffer)
                return
        buffer.place = self.allocator.take(buffer)
        self.owned.add(buffer)
        if not sized_by_step:
            self._reserve(buffer, buffer)

    def _can_replace(self, step: S.Step, old: Buffer, new: Buffer, position: int) -> bool:
        """Whether each iteration reads only the element of `old` that it then writes to `new`."""
        if isinstance(step, S.Contraction) and old not in (step.left.buffer, step.right.buffer):
            step = step.epilogue
        if (
            not isinstance(step, S.Map)
            or self.last_use[old] != position
            or old.nbytes != new.nbytes
            or old in step.writes()
        ):
            return False
        accesses = [*step.loads(), *(store.access for store in step.stores)]
        return (
            all(access.is_sequential(step.count) for access in step.loads() if access.buffer is old)
            and all(step.is_plain(store) for store in step.stores if store.access.buffer is new)
            and not any(access.lookup and access.lookup.source.buffer is old for access in accesses)
        )


def _may_reserve(step: S.Step) -> bool:
    """Whether it needs a slot, which the machine may not have the memory for."""
    return any(not isinstance(buffer.size, int) for buffer in step.writes())
