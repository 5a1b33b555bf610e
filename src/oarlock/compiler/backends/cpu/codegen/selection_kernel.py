"""The kernel of `topk`. It takes the steps of `core/primitives/selection.py`, so that ties fall alike."""

from __future__ import annotations

from typing import NamedTuple

from oarlock.compiler.backends.cpu.codegen.emitter import Function, Int, Local, Val
from oarlock.compiler.backends.cpu.codegen.sorting_kernel import SortingEmitter
from oarlock.compiler.backends.cpu.codegen.target import Target
from oarlock.compiler.schedule import steps as S
from oarlock.core.primitives.selection import HEAP_RATIO, MOST_PASSES, SELECTED_RANGE, SORTED_RANGE


class SelectionKernel(NamedTuple):
    method: S.Sorting

    def emit(self, f: Function, target: Target) -> None:
        _SelectionEmitter(f, self.method).run()


class _SelectionEmitter(SortingEmitter):
    def _put_in_order(self, source: Val) -> None:
        keeps_few = self.length > self.kept * HEAP_RATIO
        with self.f.when(keeps_few):
            self._by_heap(source)
        with self.f.when(~keeps_few):
            self._by_partitions(source)

    def _by_heap(self, source: Val) -> None:
        """The heap has the highest key on top."""
        f, kept = self.f, self.kept
        self._read_pairs(source, kept)
        with f.count(0, kept // 2) as done:
            parent = kept // 2 - 1 - done
            self._sift(parent, kept, *self._pair_at(parent))
        with f.count(kept, self.length) as position:
            key = self._key_at(source, position)
            with f.when(key < self._pair_at(0)[0]):
                self._sift(0, kept, key, position)
        with f.count(1, kept) as done:
            last = kept - done
            displaced = self._pair_at(last)
            self._set_pair(last, *self._pair_at(0))
            self._sift(0, last, *displaced)

    def _sift(self, top: Int, size: Val, key: Val, position: Val) -> None:
        """Put a pair in the place of the one at `top`: the hole sinks to a leaf, and the pair rises from there."""
        f, hole = self.f, self.f.variable(top)
        with f.repeat() as stop_if:
            left = 2 * hole.value + 1
            stop_if(left >= size)
            right = f.minimum(left + 1, size - 1)
            child = (self._pair_at(right)[0] < self._pair_at(left)[0]).select(left, right)
            self._set_pair(hole.value, *self._pair_at(child))
            hole.value = child
        with f.repeat() as stop_if:
            stop_if(hole.value <= top)
            parent = (hole.value - 1) // 2
            above = self._pair_at(parent)
            stop_if(above[0] >= key)
            self._set_pair(hole.value, *above)
            hole.value = parent
        self._set_pair(hole.value, key, position)

    def _by_partitions(self, source: Val) -> None:
        f = self.f
        self._read_pairs(source, self.length)
        start, end, budget = f.variable(0), f.variable(self.length), f.variable(MOST_PASSES * self.length)
        with f.repeat() as stop_if:
            stop_if((end.value - start.value <= SELECTED_RANGE) | (budget.value <= 0))
            cut = self._partition(start.value, end.value, budget)
            is_before = cut < self.kept
            start.value, end.value = is_before.select(cut, start.value), is_before.select(end.value, cut)
        with f.when(budget.value > 0):
            self._sort_few(start.value, end.value)
        self._partition_all(self.kept - 1, budget)
        self._sort(end.value)

    def _sort_few(self, start: Val, end: Val) -> None:
        f = self.f
        with f.count(start + 1, end), f.count(start + 1, end) as place:  # noqa: SIM117
            with f.when(self._pair_at(place)[0] < self._pair_at(place - 1)[0]):
                self._swap(place, place - 1)

    def _partition_all(self, count: Val, budget: Local) -> None:
        """Quicksort's passes, from the end. The spare memory is a stack of where the waiting ranges start."""
        f, stack = self.f, self.spare.value
        end, depth = f.variable(count), f.variable(0)
        f.set_word(stack, 0, 0)
        with f.repeat() as stop_if:
            stop_if((depth.value < 0) | (budget.value <= 0))
            start = f.word(stack, depth.value)
            is_long = end.value - start > SORTED_RANGE
            with f.when(is_long):
                depth.value += 1
                f.set_word(stack, depth.value, self._partition(start, end.value, budget))
            with f.when(~is_long):
                end.value, depth.value = start, depth.value - 1

    def _partition(self, start: Val, end: Val, budget: Local) -> Val:
        f = self.f
        budget.value -= end - start
        second, middle, last = start + 1, (start + end) // 2, end - 1
        a, b, c = (self._pair_at(place)[0] for place in (second, middle, last))
        is_middle, is_second = (a < b).select(b < c, b >= c), (a < b).select(a >= c, a < c)
        self._swap(start, is_middle.select(middle, is_second.select(second, last)))
        pivot, low, high = self._pair_at(start)[0], f.variable(second), f.variable(last)
        with f.repeat() as stop_if:
            with f.repeat() as stop_rising_if:
                stop_rising_if(self._pair_at(low.value)[0] >= pivot)
                low.value += 1
            with f.repeat() as stop_falling_if:
                stop_falling_if(self._pair_at(high.value)[0] <= pivot)
                high.value -= 1
            stop_if(low.value >= high.value)
            self._swap(low.value, high.value)
            low.value, high.value = low.value + 1, high.value - 1
        cut: Val = low.value
        return cut

    def _swap(self, one: Val, other: Val) -> None:
        first, second = self._pair_at(one), self._pair_at(other)
        self._set_pair(one, *second)
        self._set_pair(other, *first)
