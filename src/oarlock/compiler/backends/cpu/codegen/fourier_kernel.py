"""The kernel of a fast Fourier transform: Stockham's, with one line in each lane of a vector.

It gathers a vector of lines into its own memory, goes back and forth between two buffers there once for each factor of
the length, and scatters the result. A real line is taken for a complex one.
"""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import numpy as np

from oarlock.compiler.backends.cpu.codegen.emitter import Function, Int, Type, Val
from oarlock.compiler.backends.cpu.codegen.line_kernel import LineKernelBuilder
from oarlock.compiler.backends.cpu.codegen.operations import stored_element
from oarlock.compiler.backends.cpu.codegen.target import Target
from oarlock.compiler.schedule import steps as S
from oarlock.core.primitives.fourier import roots_of_unity

_VECTOR_BYTES = S.FOURIER_VECTOR_BYTES


class FourierKernel(NamedTuple):
    method: S.Fourier

    def emit(self, f: Function, target: Target) -> None:
        _FourierEmitter(f, self.method).run()


class _Complex(NamedTuple):
    re: Val
    im: Val

    def plus(self, other: _Complex) -> _Complex:
        return _Complex(self.re + other.re, self.im + other.im)

    def times(self, re: Val | float, im: Val | float) -> _Complex:
        return _Complex(self.re.intrinsic("fmuladd", re, -self.im * im), self.re.intrinsic("fmuladd", im, self.im * re))

    def turned(self, steps: int, whole_turn: int) -> _Complex:
        """Times a root of unity. A quarter turn takes no multiplication."""
        if 4 * steps % whole_turn:
            root = complex(roots_of_unity(np.array(steps), whole_turn))
            return self.times(root.real, root.imag)
        re, im = self
        for _ in range(4 * steps // whole_turn % 4):
            re, im = -im, re
        return _Complex(re, im)


class _FourierEmitter(LineKernelBuilder):
    def __init__(self, f: Function, method: S.Fourier) -> None:
        super().__init__(f)
        self.method, self.length, self.itemsize = method, math.prod(method.radices), method.dtype.itemsize
        self.vector = Type(stored_element(method.dtype), _VECTOR_BYTES // self.itemsize)
        (self.roots,) = self.further_arguments(1)

    def run(self) -> None:
        f, lanes = self.f, self.vector.lanes
        with f.count(*self.share((self.lines + lanes - 1) // lanes)) as group:
            lines = [f.minimum(group * lanes + lane, self.lines - 1) for lane in range(lanes)]  # the last may repeat
            current, other, done = self.work, self.work + self.work_bytes // 2, 1
            self._gather(lines, current)
            for radix in self.method.radices:
                self._pass(current, other, radix, done)
                current, other, done = other, current, done * radix
            self._scatter(lines, current)

    def _get(self, buffer: Val, position: Int) -> _Complex:
        return _Complex(*[self.f.load(buffer + (2 * position + part) * _VECTOR_BYTES, self.vector) for part in (0, 1)])

    def _put(self, buffer: Val, position: Int, number: _Complex) -> None:
        for part, vector in enumerate(number):
            self.f.store(buffer + (2 * position + part) * _VECTOR_BYTES, vector)

    def _pass(self, source: Val, target: Val, radix: int, done: int) -> None:
        """Cuts each of `done` interleaved transforms into `radix` shorter ones."""
        f, rest, sign = self.f, self.length // done // radix, 1 if self.method.inverse else -1
        with f.count(0, rest) as position:
            twiddles = [self._root(position * done * k) for k in range(1, radix)] if rest > 1 else []
            with f.count(0, done) as which:
                terms = [self._get(source, which + done * (position + j * rest)) for j in range(radix)]
                for k in range(radix):
                    turned = [term.turned(sign * j * k, radix) for j, term in enumerate(terms)]
                    total = functools.reduce(_Complex.plus, turned)
                    total = total.times(*twiddles[k - 1]) if k and twiddles else total
                    self._put(target, which + done * (radix * position + k), total)

    def _root(self, number: Int) -> list[Val]:
        places = [self.roots + (2 * number + part) * self.itemsize for part in (0, 1)]
        return [self.f.load(place, Type(self.vector.element)).splat(self.vector.lanes) for place in places]

    def _gather(self, lines: list[Val], buffer: Val) -> None:
        f, method, zero = self.f, self.method, self.f.constant(0, self.vector)
        count, parts = self.length // 2 + 1 if method.gives_real else self.length, 1 if method.takes_real else 2
        starts = [self.source + self.first_element(line, count) * parts * self.itemsize for line in lines]
        with f.count(0, count) as position:
            offset, vectors = position * self.pitch * parts * self.itemsize, [zero, zero]
            for part in range(parts):
                for lane, start in enumerate(starts):
                    element = f.load(start + offset + part * self.itemsize, Type(self.vector.element))
                    vectors[part] = vectors[part].with_lane(lane, element)
            re, im = vectors
            if method.gives_real:  # the other half of the spectrum mirrors this one
                mirror = (self.length - position) % self.length
                im = f.integer(mirror).equals(position).select(zero, im)
                self._put(buffer, mirror, _Complex(re, -im))
            self._put(buffer, position, _Complex(re, im))

    def _scatter(self, lines: list[Val], buffer: Val) -> None:
        f, method = self.f, self.method
        count, parts = self.length // 2 + 1 if method.takes_real else self.length, 1 if method.gives_real else 2
        starts = [self.target + self.first_element(line, count) * parts * self.itemsize for line in lines]
        with f.count(0, count) as position:
            offset = position * self.pitch * parts * self.itemsize
            for part, vector in enumerate(self._get(buffer, position)[:parts]):
                for lane, start in enumerate(starts):
                    f.store(start + offset + part * self.itemsize, vector.lane(lane))
