"""Shows an observer every primitive that runs, with its data: eager ones as they run, compiled ones interpreted."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from oarlock.compiler.backends.reference import interpret
from oarlock.compiler.passes.dead_code import remove_dead_code
from oarlock.compiler.passes.decompose import decomposition_to
from oarlock.core import instruments
from oarlock.core.devices import on_host
from oarlock.core.dispatch import Op
from oarlock.core.primitive import primitive_of
from oarlock.core.settings import settings
from oarlock.core.tensor import Array
from oarlock.ir import Block, Kind, Location, Operation
from oarlock.ir.location import user_location


class Execution(NamedTuple):
    """One run of a primitive."""

    op: Op
    operands: Sequence[Array]
    results: Sequence[Array]
    location: Location | None


Observer = Callable[[Execution], None]

_observers: list[Observer] = []
_decompose = decomposition_to(takes_halves=set(Kind))


class _Nesting(threading.local):
    is_in_eager_op = False
    """Then a compiled call is that operation's kernel, which must not be shown a second time."""


_nesting = _Nesting()


def add_observer(observer: Observer) -> None:
    if not _observers:
        instruments.install(_instrument)
        settings.change(on_compiled_call=_interpret_call)
    _observers.append(observer)


def remove_observer(observer: Observer) -> None:
    _observers.remove(observer)
    if not _observers:
        instruments.remove(_instrument)
        settings.change(on_compiled_call=None)


def _show(execution: Execution) -> None:
    with np.errstate(all="ignore"):
        for observer in _observers:
            observer(execution)


def _instrument(op: Op, run: instruments.Runner) -> instruments.Runner:
    def observed(*arrays: Array, **attrs: object) -> Any:
        before, _nesting.is_in_eager_op = _nesting.is_in_eager_op, True
        try:
            output = run(*arrays, **attrs)
        finally:
            _nesting.is_in_eager_op = before
        _show(Execution(op, arrays, [output] if op.result_count == 1 else output or (), user_location()))
        return output

    return observed


def _interpret_call(block: Block, overwrites: Mapping[int, int], title: str, arrays: Sequence[Array]) -> None:
    if not _observers or _nesting.is_in_eager_op:
        return
    primitives = remove_dead_code(_decompose(block))
    if any(op.definition.communicates for op in primitives.walk()):
        return  # other processes would not take part in a second run

    def show(op: Operation, operands: Sequence[Array], results: Sequence[Array]) -> None:
        _show(Execution(primitive_of(op), operands, results, op.location or user_location()))

    with np.errstate(all="ignore"):
        interpret(primitives, [on_host(array) for array in arrays], {}, show)
