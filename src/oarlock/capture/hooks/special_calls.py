"""Built-in functions that must see placeholders for what they stand for, or that read attributes by name."""

from __future__ import annotations

import abc
import functools
import math
import types
import typing
from collections.abc import Callable
from typing import Any

import numpy as np

from oarlock.capture import purity
from oarlock.capture.guards import MISSING
from oarlock.capture.hooks.control_flow import smallest
from oarlock.capture.hooks.operands import Operands
from oarlock.core import primitives as P
from oarlock.core import pytree
from oarlock.core.control import arrays
from oarlock.core.control.branch import branch
from oarlock.core.control.joining import sequence_in
from oarlock.core.symbolic import PYTHON_DTYPES, Number, is_placeholder
from oarlock.core.tensor import Tensor

UNDECIDED = object()
"""The answer for a call that is an ordinary one."""


def _length(tracer: Operands, item: Any = MISSING) -> Any:
    if isinstance(item, Tensor):
        return item.shape[0] if item.ndim else len(item)
    if sequence_in(item) is not None:
        return arrays.length(item)
    method = tracer.special_method(item, "__len__")
    if method is None and not isinstance(item, purity.DATA) and not hasattr(type(item), "_fingerprint"):
        return UNDECIDED
    return tracer.call(method, item) if method else len(item)


def _conversion(kind: type) -> Callable[..., Any]:
    def convert(tracer: Operands, item: Any = None, *rest: Any) -> Any:
        if rest:
            return UNDECIDED
        if is_placeholder(item) and item.python_type is kind:
            return item
        if is_placeholder(item) and (not item.is_decidable or kind is float):
            return item * 1.0 if kind is float else Number(P.cast(item.as_tensor(), dtype=PYTHON_DTYPES[kind]))
        if (number := tracer.number_in(item, kind)) is not None:
            return number
        return bool(tracer.truth(item)) if kind is bool else UNDECIDED

    return convert


def _extreme(sign: int) -> Callable[..., Any]:
    def extreme(tracer: Operands, *numbers: Any) -> Any:
        if len(numbers) > 1 and all(isinstance(number, int | float) for number in numbers):
            return smallest(*numbers, sign=sign)
        if len(numbers) > 1 and all(isinstance(number, int | float | Tensor) for number in numbers):
            return functools.reduce(better, numbers)
        return UNDECIDED

    def better(best: Any, other: Any) -> Any:
        return branch(other < best if sign > 0 else other > best, lambda: other, lambda: best)

    return extreme


def _quantifier(decisive: bool) -> Callable[..., Any]:
    """`any` or `all`. Only of a list or tuple, as a generator must not run past the item that decides."""

    def quantify(tracer: Operands, items: Any = None, *rest: Any) -> Any:
        if rest or type(items) not in pytree.SEQUENCES or sequence_in(items) is not None:
            return UNDECIDED
        result: Any = not decisive
        for item in items:
            holds = tracer.as_bool(tracer.truth(item))
            if holds is decisive:
                return decisive
            result = result | holds if decisive else result & holds
        return result

    return quantify


def _sum(tracer: Operands, items: Any = None, start: Any = 0) -> Any:
    sequence = sequence_in(items)
    return UNDECIDED if sequence is None or tracer.may_break_here() else arrays.total(sequence, start)


def _product(tracer: Operands, items: Any = None, *rest: Any) -> Any:
    """`np.prod(x.shape)`, which NumPy would need the numbers for."""
    is_shape = type(items) in pytree.SEQUENCES and all(isinstance(item, int) for item in items)
    return math.prod(items) if is_shape and not rest and any(map(is_placeholder, items)) else UNDECIDED


def _get_attribute(tracer: Operands, owner: Any, name: str, default: Any = MISSING) -> Any:
    try:
        return tracer.attribute(owner, name)
    except AttributeError:
        if default is MISSING:
            raise
        return default


def _type_of(tracer: Operands, item: Any, *rest: Any) -> Any:
    if rest:
        return UNDECIDED
    return item.python_type if is_placeholder(item) else type(item)


def _identity(tracer: Operands, item: Any) -> int:
    tracer.guards.pin(item)
    return id(item)


def _is_instance(tracer: Operands, item: Any = MISSING, kinds: Any = MISSING) -> Any:
    """An abstract class or a protocol decides by more than the classes' identity."""
    if kinds is MISSING:
        return UNDECIDED
    for kind in pytree.leaves(typing.get_args(kinds) if isinstance(kinds, types.UnionType) else kinds):
        if type(kind) is not type and item in tracer.guards:
            tracer.guards.watch_answer(isinstance, item, kind)
        elif type(kind) is abc.ABCMeta:
            tracer.guards.watch_answer(issubclass, type(item), kind)
    return isinstance(item, kinds)


def _text(function: Callable[..., str]) -> Callable[..., Any]:
    def text(tracer: Operands, *items: Any) -> str:
        return function(*map(tracer.formatted, items))

    return text


def _filter(tracer: Operands, test: Any = MISSING, *sources: Any) -> Any:
    return filter(tracer.truth, *map(tracer.iterated, sources)) if test is None else UNDECIDED


def _fields(tracer: Operands, owner: Any = None) -> Any:
    return tracer.attribute(owner, "__dict__") if purity.is_plain_object(owner) else UNDECIDED


SPECIAL_CALLS: dict[Any, Callable[..., Any]] = {
    len: _length,
    int: _conversion(int),
    float: _conversion(float),
    bool: _conversion(bool),
    min: _extreme(1),
    max: _extreme(-1),
    any: _quantifier(True),
    all: _quantifier(False),
    sum: _sum,
    np.prod: _product,
    math.sqrt: lambda _, x: x**0.5 if is_placeholder(x) else UNDECIDED,
    type: _type_of,
    callable: lambda _, item: False if is_placeholder(item) and not hasattr(item, "shape") else UNDECIDED,
    id: _identity,
    isinstance: _is_instance,
    str: _text(str),
    repr: _text(repr),
    format: _text(format),
    filter: _filter,
    vars: _fields,
    getattr: _get_attribute,
    hasattr: lambda tracer, owner, name: _get_attribute(tracer, owner, name, UNDECIDED) is not UNDECIDED,
    setattr: lambda tracer, owner, name, value: tracer.set_attribute(owner, name, value),
    delattr: lambda tracer, owner, name: tracer.set_attribute(owner, name),
}
