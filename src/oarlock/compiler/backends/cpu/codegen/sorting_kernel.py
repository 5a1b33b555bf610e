"""The kernel that puts each line's positions in order: a stable merge sort of (key, position) pairs."""

from __future__ import annotations

from typing import NamedTuple

from oarlock.compiler.backends.cpu.codegen.emitter import Function, Int, Local, Type, Val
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
        SortingEmitter(f, self.method).run()


class SortingEmitter(LineKernelBuilder):
    def __init__(self, f: Function, method: S.Sorting) -> None:
        super().__init__(f)
        self.method = method
        self.length, self.kept = self.further_arguments(2)
        self.pairs, self.spare = f.variable(self.work), f.variable(self.work + self.work_bytes // 2)

    def run(self) -> None:
        f = self.f
        with f.count(*self.share(self.lines)) as line:
            self._put_in_order(self.source + self.first_element(line, self.length) * self.method.dtype.itemsize)
            target = self.target + self.first_element(line, self.kept) * 8
            with f.count(0, self.kept) as rank:
                f.set_word(target, rank * self.pitch, self._pair_at(rank)[1])

    def _put_in_order(self, source: Val) -> None:
        """Leave at least the first `kept` pairs of the line at `source`."""
        self._read_pairs(source, self.length)
        self._sort(self.length)

    def _read_pairs(self, source: Val, count: Val) -> None:
        with self.f.count(0, count) as position:
            self._set_pair(position, self._key_at(source, position), position)

    def _pair_at(self, number: Int) -> tuple[Val, Val]:
        return self.f.word(self.pairs.value, 2 * number), self.f.word(self.pairs.value, 2 * number + 1)

    def _set_pair(self, number: Int, key: Val, position: Val) -> None:
        self.f.set_word(self.pairs.value, 2 * number, key)
        self.f.set_word(self.pairs.value, 2 * number + 1, position)

    def _key_at(self, source: Val, position: Val) -> Val:
        dtype = self.method.dtype
        return self._key(read(self.f, source + position * self.pitch * dtype.itemsize, 0, dtype, 1, None).lane(0))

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
