"""The protobuf messages of legacy programs, tensor records and placements, with only the fields that are read."""

from __future__ import annotations

import functools
from typing import Any

from oarlock.formats.errors import Damage
from oarlock.ir import DType, dtypes

DTYPE_CODES = {
    0: dtypes.bool_, 1: dtypes.int16, 2: dtypes.int32, 3: dtypes.int64, 4: dtypes.float16, 5: dtypes.float32,
    6: dtypes.float64, 20: dtypes.uint8, 21: dtypes.int8, 22: dtypes.bfloat16, 23: dtypes.complex64,
    24: dtypes.complex128,
}  # fmt: skip

# Each field is "number name type", with * if it repeats. Text is read as bytes, since it may not be UTF-8.
_SCHEMA = {
    "TensorDesc": "1 dtype int32, 2 dims int64*",
    "Dense": "1 tensor TensorDesc",
    "VarType": "1 kind int32, 3 dense Dense, 4 array Dense",
    "Var": "1 name bytes, 2 type VarType, 3 persistable bool, 5 is_parameter bool, 6 stop_gradient bool",
    "Slot": "1 name bytes, 2 variables bytes*",
    "Complex": "1 real double, 2 imaginary double",
    "Scalar": "1 kind int32, 2 boolean bool, 3 integer int64, 4 real double, 5 complex Complex",
    "Attr": "1 name bytes, 2 type int32, 3 int int32, 4 float float, 5 string bytes, 6 ints int32*, 7 floats float*,"
    " 8 strings bytes*, 10 bool bool, 11 bools bool*, 12 block int32, 13 long int64, 14 blocks int32*,"
    " 15 longs int64*, 16 doubles double*, 17 var bytes, 18 vars bytes*, 19 double double, 20 scalar Scalar,"
    " 21 scalars Scalar*",
    "Op": "1 inputs Slot*, 2 outputs Slot*, 3 type bytes, 4 attrs Attr*",
    "Block": "1 index int32, 2 parent int32, 3 vars Var*, 4 ops Op*",
    "Version": "1 number int64",
    "Program": "1 blocks Block*, 4 version Version",
    "Mesh": "1 shape int64*, 2 ranks int64*, 3 names bytes*",
    "MeshAxes": "1 axes int64*",
    "DistAttr": "1 mesh Mesh, 2 mapping MeshAxes*, 3 batch_dim int64, 4 dynamic_dims bool*, 5 chunk_id int64",
}


@functools.cache
def _classes() -> dict[str, Any]:
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    file = descriptor_pb2.FileDescriptorProto(name="stored.proto", package="stored")
    for name, fields in _SCHEMA.items():
        message = file.message_type.add(name=name)
        for number, label, spelling in map(str.split, fields.split(",")):
            kind, field = spelling.rstrip("*"), message.field.add(name=label, number=int(number))
            field.label = field.LABEL_REPEATED if kind != spelling else field.LABEL_OPTIONAL
            field.type = field.TYPE_MESSAGE if kind in _SCHEMA else getattr(field, f"TYPE_{kind.upper()}")
            if kind in _SCHEMA:
                field.type_name = f".stored.{kind}"
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {name: message_factory.GetMessageClass(pool.FindMessageTypeByName(f"stored.{name}")) for name in _SCHEMA}


def message(kind: str, /, **fields: Any) -> Any:
    return _classes()[kind](**fields)


def decoded(kind: str, data: bytes, problem: str) -> Any:
    from google.protobuf.message import DecodeError

    try:
        return _classes()[kind].FromString(data)
    except DecodeError:
        raise Damage(problem) from None


def dtype_of_code(code: int) -> DType:
    if code not in DTYPE_CODES:
        raise Damage(f"a tensor has the unknown element type {code}")
    return DTYPE_CODES[code]
