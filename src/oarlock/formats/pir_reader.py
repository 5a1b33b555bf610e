"""Reads PIR JSON into a stored program."""

from __future__ import annotations

import json
import math
from typing import Any, TypeVar

from oarlock.formats import limits
from oarlock.formats import pir_tags as tags
from oarlock.formats.errors import Damage, quoted
from oarlock.formats.program import (
    Float64,
    Int64,
    IntArray,
    Port,
    Scalar,
    StoredArray,
    StoredBlock,
    StoredList,
    StoredOp,
    StoredPlace,
    StoredProgram,
    StoredTensor,
    StoredType,
    Weight,
    checked_shape,
    positional,
)
from oarlock.ir import dtypes

T = TypeVar("T")
_NON_FINITE = {"INF": math.inf, "-INF": -math.inf, "NaN": math.nan, "NAN": math.nan}
_KIND_NAMES = {dict: "an object", list: "a list", str: "a string", int: "an integer", bool: "true or false"}


def from_json(data: bytes) -> StoredProgram:
    try:
        document = json.loads(data)  # which recognizes UTF-16 and byte-order marks
    except json.JSONDecodeError as error:
        raise Damage(f"the JSON is truncated or corrupt: {error}") from None
    except ValueError:
        raise Damage("the file is not JSON text in UTF-8 or UTF-16") from None
    except RecursionError:
        raise Damage("the JSON is nested too deeply") from None
    header = document.get("base_code") if isinstance(document, dict) else None
    if not isinstance(header, dict) or header.get("magic") != "pir":
        raise Damage("the file is JSON, but not a Paddle program")
    reader = _Reader(_field(header, "version", int))
    program = reader.program
    program.body = reader.region(_field(_field(document, "program", dict), "regions", list), 0)
    program.outputs = [port for _, port in sorted(reader.fetches, key=lambda fetch: fetch[0])]
    return program


def _expect(item: Any, kind: type[T], what: str) -> T:
    if type(item) is not kind or (kind is int and not -(2**63) <= item < 2**63):  # type: ignore[operator]
        raise Damage(f"the program is corrupt: {what} should be {_KIND_NAMES[kind]}, but is {quoted(item)}")
    return item


def _field(holder: Any, key: Any, kind: type[T], default: T | None = None) -> T:
    if isinstance(key, int):
        found = holder[key] if key < len(_expect(holder, list, "an entry")) else default
    else:
        found = _expect(holder, dict, f"what holds {key!r}").get(key, default)
    return _expect(found, kind, f"the field {key!r}")


def _deeper(depth: int) -> int:
    if depth >= limits.MOST_BLOCK_DEPTH:
        raise Damage(f"the program is nested deeper than the limit of {limits.MOST_BLOCK_DEPTH}")
    return depth + 1


def _type(entry: Any, depth: int = 0) -> StoredType:
    tag = _field(entry, "#", str, "")
    if tag == tags.LIST:
        return StoredList(tuple(_type(item, _deeper(depth)) for item in _field(entry, "D", list, [])))
    if tag not in (tags.TENSOR, tags.ARRAY):
        return None
    data = _field(entry, "D", list)
    element = _field(_field(data, 0, dict), "#", str)
    if element == "NULL":
        return None
    if element not in tags.ELEMENTS:
        raise Damage(f"a tensor has the unknown element type {quoted(element)}")
    tensor = StoredTensor(tags.ELEMENTS[element], checked_shape(_field(data, 1, list), allow_unknown=True))
    return tensor if tag == tags.TENSOR else StoredArray(tensor)


def _real(entry: dict[str, Any]) -> float:
    value = entry["D"] if "D" in entry else _NON_FINITE.get(_field(entry, "VD", str))
    return value if type(value) is float else float(_expect(value, int, "a number"))


def _dtype(name: str) -> dtypes.DType | None:
    if name != tags.UNDEFINED_DTYPE and name not in dtypes.BY_LABEL:
        raise Damage(f"an attribute names the unknown dtype {quoted(name)}")
    return dtypes.BY_LABEL.get(name)


def _scalar(data: Any) -> Scalar:
    dtype, parts = _dtype(_field(data, 0, str)), data[1:]
    are_numbers = all(isinstance(part, int | float) for part in parts)
    if dtype is None or len(parts) != (2 if dtype.is_complex else 1) or not are_numbers:
        raise Damage("the program is corrupt: a scalar attribute holds no number")
    return Scalar(dtype, complex(*[_real({"D": part}) for part in parts]) if dtype.is_complex else parts[0])


def _attribute(entry: Any, depth: int = 0) -> Any:
    match _field(entry, "#", str):
        case "0.a_bool":
            return _field(entry, "D", bool)
        case "0.a_i32":
            return _field(entry, "D", int)
        case "0.a_i64" | "0.a_index":
            return Int64(_field(entry, "D", int))
        case "0.a_f32":
            return _real(entry)
        case "0.a_f64":
            return Float64(_real(entry))
        case "0.a_c64" | "0.a_c128":
            return _scalar(["complex128", *_field(entry, "D", list)])
        case "0.a_str":
            return _field(entry, "D", str)
        case "0.a_array":
            return [_attribute(item, _deeper(depth)) for item in _field(entry, "D", list, [])]
        case "1.a_intarray":
            return IntArray(_expect(item, int, "a size") for item in _field(entry, "D", list, []))
        case "1.a_dtype":
            return _dtype(_field(entry, "D", str))
        case "1.a_place":
            return StoredPlace(*[_field(entry.get("D"), position, int) for position in (0, 1)])
        case "1.a_scalar":
            return _scalar(entry.get("D"))
    return entry.get("D")  # of a kind that no operation that we run needs


class _Reader:
    def __init__(self, version: int) -> None:
        self.program = StoredProgram(version=version)
        self.fetches: list[tuple[int, Port]] = []
        self.count = 0

    def region(self, regions: list[Any], depth: int) -> StoredBlock:
        blocks = _field(_field(regions, 0, dict), "blocks", list)
        if len(regions) > 1 or len(blocks) > 1:
            raise Damage("a region has several blocks, which Paddle never saves")
        entry = _field(blocks, 0, dict, {})
        arguments = [self.define(argument, "#") for argument in _field(entry, "args", list, [])]
        ops = [self.op(op, depth) for op in _field(entry, "ops", list, [])]
        return StoredBlock([op for op in ops if op is not None], [name or "" for name in arguments])

    def define(self, entry: Any, key: str = "%") -> str | None:
        number = _field(entry, key, int)
        if not number:
            return None
        if f"%{number}" in self.program.types:
            raise Damage(f"the program is corrupt: value %{number} is defined twice")
        self.program.types[f"%{number}"] = _type(entry.get("TT") or {})
        return f"%{number}"

    def use(self, entry: Any) -> str | None:
        number = _field(entry, "%", int)
        if number and f"%{number}" not in self.program.types:
            raise Damage(f"the program is corrupt: value %{number} is used before it is defined")
        return f"%{number}" if number else None

    def op(self, entry: Any, depth: int) -> StoredOp | None:
        self.count += 1
        if self.count > limits.MOST_OPERATIONS:
            raise Damage(f"the program has more operations than the limit of {limits.MOST_OPERATIONS}")
        tag = _field(entry, "#", str)
        if tag == "p":
            flags, variable = _field(entry, "OA", list, [1, 0, 1]), self.define(_field(entry, "O", dict)) or ""
            name, trainable = _field(_field(entry, "A", list), 3, str), not _field(flags, 1, int, 0)
            self.program.weights.append(Weight(name, variable, trainable, bool(_field(flags, 0, int, 1))))
            return None
        number, _, name = tag.partition(".")
        op = StoredOp(
            tags.DIALECTS[number] + name if number in tags.DIALECTS else tag,
            positional(*[self.use(operand) for operand in _field(entry, "I", list, [])]),
            positional(*[self.define(result) for result in _field(entry, "O", list, [])]),
            self.attributes(entry, "A"),
            [self.region([region], _deeper(depth)) for region in _field(entry, "regions", list, [])],
        )
        if op.name in ("data", "feed"):
            name, variable = _field(op.attrs, "name", str), _field(op.outputs.get(0), 0, str)
            if self.attributes(entry, "OA").get("persistable") == [True]:  # a tensor that the model captured
                self.program.weights.append(Weight(name, variable, trainable=False))
            else:
                self.program.inputs.append(Port(name, variable))
        elif op.name == "fetch":
            port = Port(_field(op.attrs, "name", str), _field(op.inputs.get(0), 0, str))
            self.fetches.append((_field(op.attrs, "col", int, len(self.fetches)), port))
        else:
            return op
        return None

    def attributes(self, entry: Any, key: str) -> dict[str, Any]:
        return {_field(item, "N", str): _attribute(item.get("AT")) for item in _field(entry, key, list, [])}
