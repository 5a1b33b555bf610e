"""Writes a stored program as PIR JSON."""

from __future__ import annotations

import itertools
import json
import math
from typing import Any

from oarlock.formats import pir_tags as tags
from oarlock.formats.program import (
    Float64,
    Int64,
    IntArray,
    Scalar,
    StoredArray,
    StoredBlock,
    StoredList,
    StoredOp,
    StoredPlace,
    StoredProgram,
    StoredType,
    Weight,
    positional,
)
from oarlock.ir import DType

_ELEMENT_TAGS = {dtype: tag for tag, dtype in tags.ELEMENTS.items()}
_DIALECT_NUMBERS = {prefix: number for number, prefix in tags.DIALECTS.items()}
_PLAIN_TAGS = {bool: "0.a_bool", int: "0.a_i32", Int64: "0.a_i64", float: "0.a_f32", Float64: "0.a_f64", str: "0.a_str"}


def to_json(program: StoredProgram) -> bytes:
    """The file's contents. The operations for inputs, outputs and weights are added here."""
    if program.is_legacy:
        raise ValueError("a legacy program cannot be written as PIR")
    document = {
        "base_code": {"magic": "pir", "trainable": True, "version": program.version},
        "program": {"regions": [_Writer(program).top_region()]},
    }
    return json.dumps(document, separators=(",", ":"), allow_nan=False).encode()


def _type(type_: StoredType) -> dict[str, Any]:
    if type_ is None:
        return {"#": "NULL"}
    if isinstance(type_, StoredList):
        return {"#": tags.LIST, "D": [_type(item) for item in type_.items]}
    dtype, shape = type_.element if isinstance(type_, StoredArray) else type_
    data = [{"#": _ELEMENT_TAGS[dtype]}, list(shape), "NCHW"]
    return {"#": tags.ARRAY, "D": data} if isinstance(type_, StoredArray) else {"#": tags.TENSOR, "D": [*data, [], 0]}


def _attribute(value: Any) -> dict[str, Any]:
    if type(value) in _PLAIN_TAGS:
        if isinstance(value, float) and not math.isfinite(value):
            # Paddle writes "NaN", but only reads "NAN".
            return {"#": _PLAIN_TAGS[type(value)], "VD": "NAN" if math.isnan(value) else "INF" if value > 0 else "-INF"}
        return {"#": _PLAIN_TAGS[type(value)], "D": value}
    if value is None or isinstance(value, DType):
        return {"#": "1.a_dtype", "D": tags.UNDEFINED_DTYPE if value is None else value.label}
    if isinstance(value, IntArray):
        return {"#": "1.a_intarray", "D": list(value)}
    if isinstance(value, StoredPlace):
        return {"#": "1.a_place", "D": [*value, ""]}
    if isinstance(value, Scalar):
        return {"#": "1.a_scalar", "D": [value.dtype.label, value.value]}
    if isinstance(value, list | tuple):
        return {"#": "0.a_array", "D": [_attribute(item) for item in value]}
    raise TypeError(f"a {type(value).__name__} cannot be a stored attribute")


def _attributes(attrs: dict[str, Any]) -> list[dict[str, Any]]:
    return [{"AT": _attribute(value), "N": name} for name, value in attrs.items()]


class _Writer:
    def __init__(self, program: StoredProgram) -> None:
        self.program, self.types = program, dict(program.types)
        self.ids: dict[str, int] = {}
        self.results, self.arguments, self.regions = itertools.count(1), itertools.count(-1, -1), itertools.count()
        self.trainable = {weight.variable for weight in program.weights if weight.trainable}
        """The variables that gradients flow through when the model is fine-tuned."""

    def top_region(self) -> dict[str, Any]:
        program, feeds, fetches = self.program, [], []
        for name, variable in program.inputs:
            dtype, shape = program.tensor_type(variable)
            attrs = {"name": name, "shape": IntArray(shape), "dtype": dtype, "place": StoredPlace(0)}
            feeds.append(StoredOp("data", {}, positional(variable), attrs))
        for column, (name, variable) in enumerate(program.outputs):
            result = f"{variable}@fetch{column}"
            self.types[result] = self.types[variable]
            fetches.append(StoredOp("fetch", positional(variable), positional(result), {"name": name, "col": column}))
        weights = [self.weight(weight) for weight in program.weights]
        region = self.region(StoredBlock([*feeds, *program.body.ops, *fetches]))
        region["blocks"][0]["ops"][:0] = weights
        return region

    def define(self, variable: str) -> dict[str, Any]:
        self.ids[variable] = next(self.results)
        return {"%": self.ids[variable], "TT": _type(self.types[variable])}

    def weight(self, weight: Weight) -> dict[str, Any]:
        flags = [int(weight.persistable), int(not weight.trainable), int(weight.trainable)]
        return {
            "#": "p",
            "A": [0, 1, 1, weight.name],
            "DA": [],
            "O": self.define(weight.variable),
            "OA": flags,
            "QA": [],
        }

    def region(self, block: StoredBlock) -> dict[str, Any]:
        number = next(self.regions)
        self.ids.update({variable: next(self.arguments) for variable in block.arguments})
        self.trainable.update(block.arguments)
        arguments = [{"#": self.ids[name], "TT": _type(self.types[name])} for name in block.arguments]
        ops = [self.op(op) for op in block.ops]
        return {"#": f"region_{number}", "blocks": [{"#": f"block_{number}", "args": arguments, "ops": ops}]}

    def op(self, op: StoredOp) -> dict[str, Any]:
        dialect, dot, name = op.name.rpartition(".")
        entry: dict[str, Any] = {
            "#": f"{_DIALECT_NUMBERS[dialect + dot]}.{name}",
            "A": _attributes(op.attrs),
            "I": [{"%": self.ids[names[0]] if names else 0} for names in op.inputs.values()],
            "O": [self.define(names[0]) if names else {"%": 0, "TT": _type(None)} for names in op.outputs.values()],
        }
        flows = bool(op.blocks) or any(self.trainable.intersection(names) for names in op.inputs.values())
        if flows:
            self.trainable.update(name for names in op.outputs.values() for name in names if self.is_inexact(name))
        flags = {"stop_gradient": [not self.trainable.intersection(names) for names in op.outputs.values()]}
        if op.name == "fetch":
            flags["persistable"] = [True]
        entry["OA"] = _attributes(flags) if op.outputs else []
        if op.blocks:
            entry["regions"] = [self.region(block) for block in op.blocks]
        return entry

    def is_inexact(self, variable: str) -> bool:
        type_: Any = self.types[variable]
        return type_ is not None and (not hasattr(type_, "dtype") or type_.dtype.is_inexact)
