"""Reads pickles as data.

A restricted `pickle.Unpickler` is not enough: it sizes its buffers and its memo as the file says, and NumPy's
own constructors can be made to read arbitrary memory. So the opcodes are decoded by `pickletools` and carried
out here, where the only things that can be built are containers, numbers, strings and checked arrays.
"""

from __future__ import annotations

import collections
import math
import pickle
import pickletools
import re
from collections.abc import Callable
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from oarlock.formats import limits
from oarlock.formats.errors import Damage, FormatError, quoted, reading
from oarlock.formats.program import checked_shape
from oarlock.formats.records import BoundedReader
from oarlock.ir import as_dtype

TRUST_VARIABLE = "OARLOCK_TRUST_PICKLES"
_OPCODES = {opcode.code.encode("latin1"): opcode for opcode in pickletools.opcodes}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_EMPTY = {"EMPTY_LIST": list, "EMPTY_DICT": dict, "EMPTY_SET": set}
_LITERALS = ("INT", "LONG", "LONG1", "LONG4", "FLOAT", "STRING", "UNICODE", "UNICODE8", "BYTES", "BYTES8", "BYTEARRAY8")
_IS_LITERAL = {name for opcode in pickletools.opcodes if re.sub("^(SHORT_)?BIN", "", name := opcode.name) in _LITERALS}
_IS_LITERAL |= {"BININT1", "BININT2"}
_MOST_KEY_PARTS = 1000


class UntrustedPickle(FormatError, pickle.UnpicklingError):
    """Loading the file would run code that it names."""


class _Global(NamedTuple):
    name: str


def read_pickle(stream: BinaryIO, source: str, *, trusted: bool = False) -> Any:
    """The object that starts at the stream's position. Only a `trusted` file may hold objects of other classes."""
    with reading(source):
        reader = BoundedReader(stream)
        try:
            if trusted:
                return pickle.load(stream, encoding="latin1")
            return _Machine(reader, source).run()
        except FormatError:
            raise
        except (pickle.UnpicklingError, EOFError, ValueError, TypeError, LookupError, OverflowError) as error:
            position = "" if trusted else f" near byte {reader.length - reader.left}"
            cause = ascii(str(error)[:100])[1:-1]
            raise Damage(f"the file is truncated or corrupt{position}, or is not a checkpoint ({cause})") from None


def _expect(item: Any, *kinds: type) -> Any:
    if type(item) not in kinds:
        raise TypeError(f"expected a {kinds[0].__name__}, not a {type(item).__name__}")
    return item


def _key(item: Any) -> Any:
    """Hashing a deep or much-shared tuple would overflow the stack, or never end."""
    parts = [item]
    for part in parts:
        if isinstance(part, tuple):
            parts.extend(part)
            if len(parts) > _MOST_KEY_PARTS:
                raise ValueError("a key is too large")
    return item


def _dtype(code: Any, *flags: Any) -> np.dtype[Any]:
    if not re.fullmatch(r"[biufcUSO]\d{1,6}", _expect(code, str)):
        raise ValueError(f"arrays of type {quoted(code)} are not supported")
    return np.dtype("O" if code[0] == "O" else code)


def _raw(data: Any) -> bytes:
    return data.encode("latin1") if type(data) is str else bytes(_expect(data, bytes, bytearray))


def _plain(dtype: Any) -> np.dtype[Any]:
    if not isinstance(dtype, np.dtype) or dtype.hasobject:
        raise TypeError("expected the type of a number or a string")
    return dtype


def _stored_data(expression: Any, names: Any) -> Any:
    """Stands in for `eval`, through which Paddle stores a static graph's tensors."""
    if _expect(expression, str) != "data":
        raise Damage("the file asks to evaluate Python code, which is never done")
    return _expect(names, dict)["data"]


def _from_buffer(data: Any, dtype: Any, shape: Any, order: Any) -> Any:
    return np.frombuffer(bytearray(_raw(data)), _plain(dtype)).reshape(checked_shape(shape), order=order)


_BUILDERS: dict[str, Callable[..., Any] | None] = {
    "numpy.ndarray": None,
    "numpy.dtype": _dtype,
    "numpy.core.multiarray._reconstruct": lambda *_: np.empty(0),
    "numpy.core.multiarray.scalar": lambda dtype, data: np.frombuffer(_raw(data), _plain(dtype))[0],
    "numpy.core.numeric._frombuffer": _from_buffer,
    "collections.OrderedDict": lambda items=(): collections.OrderedDict(
        (_key(key), value) for key, value in _expect(items, list, tuple)
    ),
    "_codecs.encode": lambda text, encoding: _raw(text),
    "builtins.tuple": lambda items: tuple(_expect(items, tuple, list)),
    "builtins.bytes": lambda: b"",
    "builtins.set": lambda items=(): set(map(_key, _expect(items, list, tuple))),
    "builtins.frozenset": lambda items=(): frozenset(map(_key, _expect(items, list, tuple))),
    "builtins.complex": lambda real, imaginary: complex(_expect(real, float), _expect(imaginary, float)),
    "builtins.eval": _stored_data,
    "oarlock.ir.dtypes.as_dtype": lambda label: as_dtype(_expect(label, str)),
}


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
            case "MARK":
                self.marked.append(self.stack)
                self.stack = []
            case "APPEND" | "APPENDS":
                items = self.take(1) if name == "APPEND" else self.since_mark()
                _expect(self.stack[-1], list).extend(items)
            case "SETITEM" | "SETITEMS":
                items = self.take(2) if name == "SETITEM" else self.since_mark()
                _expect(self.stack[-1], dict, collections.OrderedDict).update(_pairs(items))
            case "ADDITEMS":
                items = self.since_mark()
                _expect(self.stack[-1], set).update(map(_key, items))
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
                return frozenset(map(_key, self.since_mark()))
            case "READONLY_BUFFER":
                return self.stack.pop()
            case "GLOBAL" | "INST":
                return self.find(*argument.split(" ", 1))
            case "STACK_GLOBAL":
                return self.find(*[_expect(part, str) for part in self.take(2)])
            case "REDUCE":
                function, arguments = self.take(2)
                builder = _BUILDERS[_expect(function, _Global).name]
                if builder is None:
                    raise ValueError(f"{function.name} is called")
                self.spend(*_expect(arguments, tuple))
                return builder(*arguments)
        raise ValueError(f"checkpoints have no use for the opcode {name}")

    def spend(self, *items: Any) -> None:
        self.budget -= sum(len(item) for item in items if isinstance(item, str | bytes | bytearray | list | tuple))
        if self.budget < 0:
            raise Damage("the file expands to far more data than it holds")

    def find(self, module: str, name: str) -> _Global:
        path = f"{module.replace('numpy._core', 'numpy.core').replace('__builtin__', 'builtins')}.{name}"
        if path not in _BUILDERS:
            raise UntrustedPickle(
                self.source,
                f"the file holds an object of {quoted(path)}, and loading that could run any code. If you trust its"
                f" author, use paddle.load(path, trusted=True), or set {TRUST_VARIABLE}=1",
            )
        return _Global(path)

    def build(self, state: Any) -> None:
        target = self.stack[-1]
        if isinstance(target, np.dtype):
            if _expect(_expect(state, tuple)[1], str) == ">":
                self.stack[-1] = self.memo[self.last_memoized] = target.newbyteorder(">")
        elif type(target) is np.ndarray and target.shape == (0,):
            shape, dtype, is_fortran, data = _expect(state, tuple)[-4:]
            shape = checked_shape(_expect(shape, tuple))
            holds_objects = isinstance(dtype, np.dtype) and dtype.hasobject
            data = _expect(data, list) if holds_objects else _raw(data)
            if len(data) != math.prod(shape) * (1 if holds_objects else max(_plain(dtype).itemsize, 1)):
                raise ValueError(f"an array of shape {list(shape)} comes with {len(data)} bytes")
            self.spend(data)
            checked: Any = 1, shape, dtype, bool(_expect(is_fortran, bool, int)), data
            target.__setstate__(checked)
        elif type(target) is not collections.OrderedDict:  # whose attributes are dropped
            raise TypeError(f"a {type(target).__name__} is given a state")


def _pairs(items: list[Any]) -> Any:
    return zip(map(_key, items[::2]), items[1::2], strict=True)


def mapped(item: Any, convert: Callable[[Any], Any]) -> Any:
    """A copy of nested dicts, lists and tuples, in which what `convert` changes is replaced. Sharing is kept."""
    done: dict[int, Any] = {}

    def visit(item: Any, depth: int) -> Any:
        if id(item) in done:
            return done[id(item)]
        if depth > limits.MOST_OBJECT_DEPTH:
            raise Damage(f"objects contain themselves, or nest deeper than the limit of {limits.MOST_OBJECT_DEPTH}")
        result = convert(item)
        if result is item and type(item) in (dict, collections.OrderedDict):
            result = type(item)((key, visit(value, depth + 1)) for key, value in item.items())
        elif result is item and type(item) in (list, tuple):
            result = type(item)(visit(value, depth + 1) for value in item)
        done[id(item)] = result
        return result

    return visit(item, 0)
