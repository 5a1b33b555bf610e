"""Reads pickles as data.

A restricted `pickle.Unpickler` is not enough: it sizes its buffers and its memo as the file says, and NumPy's
own constructors can be made to read arbitrary memory. So the opcodes are decoded by `pickletools` and carried
out here, where the only things that can be built are the plain data of `pickled_types`.
"""

from __future__ import annotations

import collections
import copy
import math
import pickle
import pickletools
import re
import struct
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from oarlock.formats import limits
from oarlock.formats.errors import Damage, FormatError, quoted, reading
from oarlock.formats.pickled_types import (
    BUILDERS,
    FROM_STATE,
    MAPPINGS,
    NAMESPACES,
    PLAIN_TYPES,
    checked_key,
    expect,
    plain_dtype,
    raw_bytes,
    standard_name,
)
from oarlock.formats.program import checked_shape
from oarlock.formats.records import BoundedReader
from oarlock.ir import dtypes

TRUST_VARIABLE = "OARLOCK_TRUST_PICKLES"
_OPCODES = {opcode.code.encode("latin1"): opcode for opcode in pickletools.opcodes}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_EMPTY = {"EMPTY_LIST": list, "EMPTY_DICT": dict, "EMPTY_SET": set}
_LITERALS = ("INT", "LONG", "LONG1", "LONG4", "FLOAT", "STRING", "UNICODE", "UNICODE8", "BYTES", "BYTES8", "BYTEARRAY8")
_IS_LITERAL = {name for opcode in pickletools.opcodes if re.sub("^(SHORT_)?BIN", "", name := opcode.name) in _LITERALS}
_IS_LITERAL |= {"BININT1", "BININT2"}
_SIGNS_OF_DAMAGE = (pickle.UnpicklingError, struct.error, EOFError, ValueError, TypeError, LookupError, ArithmeticError)


class UntrustedPickle(FormatError, pickle.UnpicklingError):
    """Loading the file would run code that it names."""


class _Global(NamedTuple):
    name: str


class _Unfinished:
    """One of Paddle's own objects, until its state has been read."""

    finish: Callable[[Any], Any]
    memo_index: int | None = None

    def __new__(cls, *arguments: object) -> _Unfinished:
        return super().__new__(cls)


_UNFINISHED = {
    path: type("Unfinished", (_Unfinished,), {"finish": staticmethod(finish)}) for path, finish in FROM_STATE.items()
}
_NAMED = {**PLAIN_TYPES, **_UNFINISHED, "oarlock.ir.dtypes.uint16": dtypes.uint16}
"""What a name in a file stands for as it is."""
_OUTER_CLASS = "paddle.base.libpaddle.VarDesc"
"""Before protocol 4, a class inside it is reached by `getattr`."""


class _TrustingUnpickler(pickle._Unpickler):
    """Unpickles anything, but reads Paddle's own classes as data. The unpickler in C could not replace an object."""

    stack: list[Any]
    memo: dict[int, Any]

    def find_class(self, module: str, name: str) -> Any:
        path = standard_name(module, name)
        if path == _OUTER_CLASS:
            return SimpleNamespace(VarType=_UNFINISHED[f"{path}.VarType"])
        if path.startswith("paddle.") and (found := _UNFINISHED.get(path) or BUILDERS.get(path)):
            return found
        return super().find_class(module, name)

    def load_build(self) -> None:
        target = self.stack[-2]
        if not isinstance(target, _Unfinished):
            return super().load_build()  # type: ignore[misc, no-any-return]
        result = target.finish(self.stack.pop())
        self.stack[-1] = result
        self.memo.update({index: result for index, item in self.memo.items() if item is target})

    dispatch = pickle._Unpickler.dispatch | {pickle.BUILD[0]: load_build}  # type: ignore[assignment]


def read_pickle(stream: BinaryIO, source: str, *, trusted: bool = False) -> Any:
    """The object that starts at the stream's position. Only a `trusted` file may hold objects of other classes."""
    with reading(source):
        reader = BoundedReader(stream)
        try:
            if trusted:
                return _TrustingUnpickler(stream, encoding="latin1").load()
            return _Machine(reader, source).run()
        except FormatError:
            raise
        except _SIGNS_OF_DAMAGE as error:
            position = "" if trusted else f" near byte {reader.length - reader.left}"
            cause = ascii(str(error)[:100])[1:-1]
            raise Damage(f"the file is truncated or corrupt{position}, or is not a checkpoint ({cause})") from None


class _Machine:
    def __init__(self, reader: BoundedReader, source: str) -> None:
        self.reader, self.source = reader, source
        self.stack: list[Any] = []
        self.marked: list[list[Any]] = []
        self.memo: dict[int, Any] = {}
        self.last_memoized = 0
        self.budget = 4 * reader.length + 2**20
        """Items that may still be copied. Without it, a file could have one memoized string copied again and again."""

    def run(self) -> Any:
        while True:
            code = self.reader.read(1)
            if code not in _OPCODES:
                raise ValueError(f"{code!r} is no pickle opcode")
            opcode = _OPCODES[code]
            argument = opcode.arg.reader(self.reader) if opcode.arg else None  # type: ignore[arg-type]
            if opcode.name == "STOP":
                return self.stack.pop()
            self.step(opcode.name, argument)

    def since_mark(self) -> list[Any]:
        items, self.stack = self.stack, self.marked.pop()
        return items

    def take(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def step(self, name: str, argument: Any) -> None:
        match name:
            case "MEMOIZE" | "PUT" | "BINPUT" | "LONG_BINPUT":
                self.last_memoized = len(self.memo) if argument is None else argument
                self.memo[self.last_memoized] = self.stack[-1]
                if isinstance(self.stack[-1], _Unfinished):
                    self.stack[-1].memo_index = self.last_memoized
            case "MARK":
                self.marked.append(self.stack)
                self.stack = []
            case "APPEND" | "APPENDS":
                items = self.take(1) if name == "APPEND" else self.since_mark()
                expect(self.stack[-1], list, collections.deque).extend(items)
            case "SETITEM" | "SETITEMS":
                items = self.take(2) if name == "SETITEM" else self.since_mark()
                expect(self.stack[-1], dict, collections.OrderedDict, collections.defaultdict).update(_pairs(items))
            case "ADDITEMS":
                items = self.since_mark()
                expect(self.stack[-1], set).update(map(checked_key, items))
            case "POP":
                self.take(1) if self.stack else self.since_mark()
            case "POP_MARK":
                self.since_mark()
            case "BUILD":
                self.build(self.stack.pop())
            case "PROTO" | "FRAME":
                pass
            case _:
                item = self.value(name, argument)
                self.stack.append(item)

    def value(self, name: str, argument: Any) -> Any:
        if name in _IS_LITERAL:
            return argument
        if name in _CONSTANTS:
            return _CONSTANTS[name]
        if name in _EMPTY:
            return _EMPTY[name]()
        match name:
            case "GET" | "BINGET" | "LONG_BINGET":
                return self.memo[argument]
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                return tuple(self.take(int(name[-1])))
            case "TUPLE":
                return tuple(self.since_mark())
            case "LIST":
                return self.since_mark()
            case "DICT":
                return dict(_pairs(self.since_mark()))
            case "FROZENSET":
                return frozenset(map(checked_key, self.since_mark()))
            case "READONLY_BUFFER":
                return self.stack.pop()
            case "GLOBAL" | "INST":
                return self.find(*argument.split(" ", 1))
            case "STACK_GLOBAL":
                return self.find(*[expect(part, str) for part in self.take(2)])
            case "REDUCE" | "NEWOBJ":
                function, arguments = self.take(2)
                return self.call(function, expect(arguments, tuple))
        raise ValueError(f"checkpoints have no use for the opcode {name}")

    def call(self, function: Any, arguments: tuple[Any, ...]) -> Any:
        if isinstance(function, type) and issubclass(function, _Unfinished):
            return function()
        is_type = isinstance(function, type)
        name = f"{function.__module__}.{function.__name__}" if is_type else expect(function, _Global).name
        if name == "builtins.getattr":
            owner, attribute = arguments
            return self.find(expect(owner, _Global).name, expect(attribute, str))
        builder = BUILDERS.get(name)
        if builder is None:
            raise ValueError(f"{name} is called")
        self.spend(*arguments)
        return builder(*arguments)

    def spend(self, *items: Any) -> None:
        self.budget -= sum(
            len(item) for item in items if isinstance(item, str | bytes | bytearray | list | tuple | dict)
        )
        if self.budget < 0:
            raise Damage("the file expands to far more data than it holds")

    def find(self, module: str, name: str) -> Any:
        path = standard_name(module, name)
        if path in _NAMED:
            return _NAMED[path]
        if path not in BUILDERS and path not in (_OUTER_CLASS, "builtins.getattr"):
            raise UntrustedPickle(
                self.source,
                f"the file holds an object of {quoted(path)}, and loading that could run any code. If you trust its"
                f" author, use paddle.load(path, trusted=True), or set {TRUST_VARIABLE}=1",
            )
        return _Global(path)

    def build(self, state: Any) -> None:
        target = self.stack[-1]
        if isinstance(target, _Unfinished):
            self.spend(*(state if type(state) is tuple else ()))
            self.stack[-1] = target.finish(state)
            if target.memo_index is not None:
                self.memo[target.memo_index] = self.stack[-1]
        elif type(target) in NAMESPACES:
            self.spend(state)
            vars(target).update({expect(key, str): value for key, value in expect(state, dict).items()})
        elif isinstance(target, np.dtype):
            if expect(expect(state, tuple)[1], str) == ">":
                self.stack[-1] = self.memo[self.last_memoized] = target.newbyteorder(">")
        elif type(target) is np.ndarray and target.shape == (0,):
            shape, dtype, is_fortran, data = expect(state, tuple)[-4:]
            shape = checked_shape(expect(shape, tuple))
            holds_objects = isinstance(dtype, np.dtype) and dtype.hasobject
            data = expect(data, list) if holds_objects else raw_bytes(data)
            if len(data) != math.prod(shape) * (1 if holds_objects else max(plain_dtype(dtype).itemsize, 1)):
                raise ValueError(f"an array of shape {list(shape)} comes with {len(data)} bytes")
            self.spend(data)
            checked: Any = 1, shape, dtype, bool(expect(is_fortran, bool, int)), data
            target.__setstate__(checked)
        elif type(target) is not collections.OrderedDict:  # whose attributes are dropped
            raise TypeError(f"a {type(target).__name__} is given a state")


def _pairs(items: list[Any]) -> Any:
    return zip(map(checked_key, items[::2]), items[1::2], strict=True)


def _with_parts(item: Any, convert: Callable[[Any], Any]) -> Any:
    kind = type(item)
    if kind in (list, tuple):
        return kind(map(convert, item))
    if kind is collections.deque:
        return kind(map(convert, item), item.maxlen)
    if kind in NAMESPACES:
        result = kind()
        vars(result).update(_with_parts(vars(item), convert))
        return result
    if kind in MAPPINGS:
        result = copy.copy(item)
        for key, value in item.items():
            result[key] = convert(value)
        return result
    return item


def mapped(item: Any, convert: Callable[[Any], Any]) -> Any:
    """A copy of nested containers and namespaces, in which what `convert` changes is replaced. Sharing is kept."""
    done: dict[int, Any] = {}

    def visit(item: Any, depth: int) -> Any:
        if id(item) in done:
            return done[id(item)]
        if depth > limits.MOST_OBJECT_DEPTH:
            raise Damage(f"objects contain themselves, or nest deeper than the limit of {limits.MOST_OBJECT_DEPTH}")
        result = convert(item)
        if result is item:
            result = _with_parts(item, lambda part: visit(part, depth + 1))
        done[id(item)] = result
        return result

    return visit(item, 0)
