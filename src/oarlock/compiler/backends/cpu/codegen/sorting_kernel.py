"""The kernel that finds where the first elements of each line in sorted order are.

It collects (key, position) pairs, and merge-sorts them when it runs out of room and at the end. After each sort it
keeps only as many as are wanted, and collects no element that is not below the last of those. So a selection of few
elements is hardly more than one pass, and equal elements always keep their order.
"""

from __future__ import annotations

from typing import NamedTuple

from oarlock.compiler.backends.cpu.codegen.emitter import Function, Local, Type, Val
from oarlock.compiler.backends.cpu.codegen.kernel import read
from oarlock.compiler.backends.cpu.codegen.line_kernel import LineKernelBuilder
from oarlock.compiler.backends.cpu.codegen.operations import cast
from oarlock.compiler.backends.cpu.codegen.target import Target
from oarlock.compiler.schedule import steps as S
from oarlock.ir import dtypes

_PAIR, _PAIR_BYTES = Type("i64", 2), S.SORTED_PAIR_BYTES
_HIGHEST = (1 << 63) - 1


class SortingKernel(NamedTuple):
    method: S.Sorting

    def emit(self, f: Function, target: Target) -> None:
        _SortingEmitter(f, self.method).run()


class _SortingEmitter(LineKernelBuilder):
    def __init__(self, f: Function, method: S.Sorting) -> None:
        super().__init__(f)
        self.method = method
        self.length, self.kept, self.room = self.further_arguments(3)
        self.pairs, self.spare = f.variable(self.work), f.variable(self.work + self.work_bytes // 2)

    def run(self) -> None:
        f, dtype = self.f, self.method.dtype
        with f.count(*self.share(self.lines)) as line:
            source = self.source + self.first_element(line, self.length) * dtype.itemsize
            filled, limit, is_open = f.variable(0), f.variable(0), f.variable(line >= 0)
            with f.count(0, self.length) as position:
                key = self._key(
                    read(self.f, source + position * self.pitch * dtype.itemsize, 0, dtype, 1, None).lane(0)
                )
                with f.when(is_open.value | (key < limit.value)):
                    f.set_word(self.pairs.value, 2 * filled.value, key)
                    f.set_word(self.pairs.value, 2 * filled.value + 1, position)
                    filled.value += 1
                with f.when(filled.value.equals(self.room) | position.equals(self.length - 1)):
                    self._sort(filled.value)
                    filled.value, is_open.value = self.kept, False
                    limit.value = f.word(self.pairs.value, 2 * self.kept - 2)
            target = self.target + self.first_element(line, self.kept) * 8
            with f.count(0, self.kept) as rank:
                f.set_word(target, rank * self.pitch, f.word(self.pairs.value, 2 * rank + 1))

    def _key(self, x: Val) -> Val:
        """An integer that is lower for what comes first. NaN is the largest number, and the two zeros are equal."""
        dtype = self.method.dtype
        if dtype.is_inexact:
            bits = (cast(x, dtype, dtypes.float64) + 0.0).convert("bitcast", "i64")
            key = x.differs(x).select(_HIGHEST, (bits < 0).select(bits ^ _HIGHEST, bits))
        else:
            key = x ^ ~_HIGHEST if dtype is dtypes.uint64 else cast(x, dtype, dtypes.int64)
        return ~key if self.method.descending else key

    def _sort(self, count: Val) -> None:
        f, total, width = self.f, count * _PAIR_BYTES, self.f.variable(_PAIR_BYTES)
        with f.repeat() as stop_if:
            stop_if(width.value >= total)
            pairs, spare, start = self.pairs.value, self.spare.value, f.variable(0)
            with f.repeat() as stop_merging_if:
                middle, end = (f.minimum(start.value + runs * width.value, total) for runs in (1, 2))
                self._merge(f.variable(pairs + start.value), pairs + middle, pairs + end, spare - pairs)
                start.value = end
                stop_merging_if(end >= total)
            self.pairs.value, self.spare.value, width.value = spare, pairs, 2 * width.value

    def _merge(self, left: Local, middle: Val, end: Val, to_spare: Val) -> None:
        """Without a branch that depends on the keys. It reads, but does not use, the pair after a run's end."""
        f, right = self.f, self.f.variable(middle)
        with f.count(left.value, end, _PAIR_BYTES) as place:
            a, b = left.value, right.value
            takes_right = (b < end) & ((a >= middle) | (f.load(b) < f.load(a)))
            mask = f.opaque(takes_right.convert("sext", "i64"))  # LLVM would turn a choice into a branch
            step = mask & _PAIR_BYTES
            f.store(place + to_spare, f.load(a + ((b - a) & mask), _PAIR))
            left.value, right.value = a + _PAIR_BYTES - step, b + step
