"""What a pickle may hold without being trusted, and how each is made from checked parts."""

from __future__ import annotations

import argparse
import collections
import datetime
import decimal
import hashlib
import pathlib
import re
from collections.abc import Callable
from types import NoneType, SimpleNamespace
from typing import Any

import numpy as np

from oarlock.formats.errors import Damage, quoted
from oarlock.formats.messages import dtype_of_code
from oarlock.formats.program import checked_shape
from oarlock.ir import DType, as_dtype, dtypes

_MOST_KEY_PARTS = 1000

NAMESPACES = (argparse.Namespace, SimpleNamespace)
MAPPINGS = (dict, collections.OrderedDict, collections.defaultdict, collections.Counter)


def expect(item: Any, *kinds: type) -> Any:
    if type(item) not in kinds:
        raise TypeError(f"expected a {kinds[0].__name__}, not a {type(item).__name__}")
    return item


def checked_key(item: Any) -> Any:
    """Hashing a deep or much-shared tuple would overflow the stack, or never end."""
    parts = [item]
    for part in parts:
        if isinstance(part, tuple):
            parts.extend(part)
            if len(parts) > _MOST_KEY_PARTS:
                raise ValueError("a key is too large")
    return item


def _dtype(code: Any, *flags: Any) -> np.dtype[Any]:
    if not re.fullmatch(r"[biufcUSO]\d{1,6}", expect(code, str)):
        raise ValueError(f"arrays of type {quoted(code)} are not supported")
    return np.dtype("O" if code[0] == "O" else code)


def raw_bytes(data: Any) -> bytes:
    return data.encode("latin1") if type(data) is str else bytes(expect(data, bytes, bytearray))


def plain_dtype(dtype: Any) -> np.dtype[Any]:
    if not isinstance(dtype, np.dtype) or dtype.hasobject:
        raise TypeError("expected the type of a number or a string")
    return dtype


def _stored_data(expression: Any, names: Any) -> Any:
    """Stands in for `eval`, through which Paddle stores a static graph's tensors."""
    if expect(expression, str) != "data":
        raise Damage("the file asks to evaluate Python code, which is never done")
    return expect(names, dict)["data"]


def _from_buffer(data: Any, dtype: Any, shape: Any, order: Any) -> Any:
    return np.frombuffer(bytearray(raw_bytes(data)), plain_dtype(dtype)).reshape(checked_shape(shape), order=order)


def _default_dict(factory: Any = None) -> collections.defaultdict[Any, Any]:
    if factory is not None and not any(factory is kind for kind in PLAIN_TYPES.values()):
        raise TypeError("a defaultdict's factory must be a plain type, such as list")
    return collections.defaultdict(factory)


def _deque(items: Any = (), maxlen: Any = None) -> collections.deque[Any]:
    return collections.deque(expect(items, tuple, list), expect(maxlen, int, NoneType))


def _from_fields(kind: Callable[..., Any], *allowed: type) -> Callable[..., Any]:
    """For a class that only stores what it is given, and checks that itself."""
    return lambda *fields: kind(*[expect(field, *allowed) for field in fields])


def _moment(kind: Callable[..., Any]) -> Callable[..., Any]:
    return lambda data, *zone: kind(raw_bytes(data), *[expect(item, datetime.timezone) for item in zone])


def _windows_path(*parts: str) -> pathlib.PureWindowsPath:
    """Only on Windows can it be one that opens files."""
    path = pathlib.Path(*parts)
    return path if isinstance(path, pathlib.WindowsPath) else pathlib.PureWindowsPath(*parts)


PLAIN_TYPES: dict[str, type] = {
    f"{kind.__module__}.{kind.__name__}": kind
    for kind in (bool, int, float, str, list, dict, set, tuple, collections.OrderedDict, collections.Counter)
}
"""Classes that a file may hold as values, as a defaultdict does. Nothing calls them while it is read."""

BUILDERS: dict[str, Callable[..., Any] | None] = {
    **dict.fromkeys(PLAIN_TYPES),
    "numpy.ndarray": None,
    "numpy.dtype": _dtype,
    "numpy.core.multiarray._reconstruct": lambda *_: np.empty(0),
    "numpy.core.multiarray.scalar": lambda dtype, data: np.frombuffer(raw_bytes(data), plain_dtype(dtype))[0],
    "numpy.core.numeric._frombuffer": _from_buffer,
    "collections.OrderedDict": lambda items=(): collections.OrderedDict(
        (checked_key(key), value) for key, value in expect(items, list, tuple)
    ),
    "_codecs.encode": lambda text, encoding: raw_bytes(text),
    "builtins.tuple": lambda items: tuple(expect(items, tuple, list)),
    "builtins.bytes": lambda: b"",
    "builtins.set": lambda items=(): set(map(checked_key, expect(items, list, tuple))),
    "builtins.frozenset": lambda items=(): frozenset(map(checked_key, expect(items, list, tuple))),
    "builtins.complex": lambda real, imaginary: complex(expect(real, float), expect(imaginary, float)),
    "builtins.eval": _stored_data,
    "builtins.list": lambda items=(): list(expect(items, tuple, list)),
    "builtins.int": lambda number: expect(number, int),
    "builtins.bytearray": lambda data=b"", *encoding: bytearray(raw_bytes(data)),
    "builtins.range": _from_fields(range, int),
    "builtins.slice": _from_fields(slice, int, NoneType),
    "collections.Counter": lambda counts: collections.Counter(expect(counts, dict)),
    "collections.defaultdict": _default_dict,
    "collections.deque": _deque,
    "argparse.Namespace": lambda: argparse.Namespace(),
    "types.SimpleNamespace": lambda: SimpleNamespace(),
    "datetime.date": _moment(datetime.date),
    "datetime.time": _moment(datetime.time),
    "datetime.datetime": _moment(datetime.datetime),
    "datetime.timedelta": _from_fields(datetime.timedelta, int),
    "datetime.timezone": _from_fields(datetime.timezone, datetime.timedelta, str),
    "decimal.Decimal": _from_fields(decimal.Decimal, str),
    "pathlib.PosixPath": _from_fields(pathlib.Path, str),
    "pathlib.PurePosixPath": _from_fields(pathlib.PurePosixPath, str),
    "pathlib.WindowsPath": _from_fields(_windows_path, str),
    "pathlib.PureWindowsPath": _from_fields(pathlib.PureWindowsPath, str),
    "oarlock.ir.dtypes.as_dtype": lambda label: as_dtype(expect(label, str)),
    "oarlock.device.selection.Device": lambda name: expect(name, str),
    "paddle.base.libpaddle.Size": lambda sizes: list(expect(sizes, tuple, list)),
}
"""By the name in the file, what makes an object from the arguments in the file. None may be named but not called."""

_DATA_TYPES = {
    1: "bool", 2: "uint8", 3: "int8", 4: "uint16", 5: "int16", 6: "uint32", 7: "int32", 8: "uint64", 9: "int64",
    10: "float32", 11: "float64", 12: "complex64", 13: "complex128", 15: "float16", 16: "bfloat16",
    17: "float8_e4m3fn", 18: "float8_e5m2",
}  # fmt: skip


def _data_type(code: Any) -> DType:
    return dtypes.BY_LABEL[_DATA_TYPES[expect(code, int)]]


def _generator_state(state: Any) -> Any:
    """Paddle's stream cannot be continued, as our generator is another. Each state gives one of ours, repeatably."""
    _, seed, offset, engine = expect(state, tuple)
    digest = hashlib.sha256(f"{expect(seed, int)} {expect(offset, int)} ".encode() + bytes(expect(engine, list)))
    return np.array(int.from_bytes(digest.digest()[:8], "little", signed=True), np.int64)


FROM_STATE: dict[str, Callable[[Any], Any]] = {
    "paddle.dtype": _data_type,
    "paddle.base.libpaddle.DataType": _data_type,
    "paddle.base.libpaddle.VarDesc.VarType": lambda code: dtype_of_code(expect(code, int)),
    "paddle.base.libpaddle.GeneratorState": _generator_state,
    "paddle.device.Device": lambda state: _device_name(**expect(state, dict)),
}
"""Paddle's own classes, which are made empty and then given a state, and what each state becomes."""


def _device_name(_dev_type: Any, _index: Any) -> str:
    kind = expect(_dev_type, str)
    return kind if _index is None else f"{kind}:{expect(_index, int)}"


_SPELLINGS = {
    "numpy._core": "numpy.core",
    "__builtin__": "builtins",
    "builtins.xrange": "builtins.range",
    "builtins.long": "builtins.int",
    "builtins.unicode": "builtins.str",
    "pathlib._local": "pathlib",
    "paddle.fluid": "paddle.base",
    "paddle.base.core_avx": "paddle.base.libpaddle",
}


def standard_name(module: str, name: str) -> str:
    """One name for a class, whichever version of Python, NumPy or Paddle wrote it."""
    path = f"{module}.{name}"
    for old, new in _SPELLINGS.items():
        if f"{path}.".startswith(f"{old}."):
            path = new + path.removeprefix(old)
    return path
