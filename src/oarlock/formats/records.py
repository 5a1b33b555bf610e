"""Tensor records, back to back and without names: the `.pdiparams` format."""

from __future__ import annotations

import ctypes
import functools
import io
import math
import re
import struct
from collections.abc import Iterable, Iterator
from typing import BinaryIO

import numpy as np

from oarlock.core.platform.huge_pages import huge_pages
from oarlock.core.tensor import Array
from oarlock.formats.errors import HEAD_BYTES, Damage, reject_impostor
from oarlock.formats.messages import DTYPE_CODES, dtype_of_code, message
from oarlock.formats.program import StoredTensor, checked_shape
from oarlock.ir import dtypes

_CODE_OF = {dtype.numpy: code for code, dtype in DTYPE_CODES.items()}
_VARINT = rb"[\x80-\xff]{0,9}[\x00-\x7f]"
_DESCRIPTION = re.compile(rb"\x08%s(?:\x10%s)*+" % (_VARINT, _VARINT))
"""The element type, then each size."""


class BoundedReader:
    """A seekable stream that refuses to read, or make room for, more than it has left."""

    def __init__(self, stream: BinaryIO) -> None:
        self.stream, start = stream, stream.tell()
        self.length = self.left = stream.seek(0, io.SEEK_END) - start
        stream.seek(start)
        self.head = stream.read(HEAD_BYTES)
        stream.seek(start)
        reject_impostor(self.head)

    def claim(self, count: int) -> int:
        if not 0 <= count <= self.left:
            raise Damage(
                f"the file is truncated or corrupt: at byte {self.length - self.left} it declares {count} more bytes,"
                f" but has {self.left}"
            )
        self.left -= count
        return count

    def read(self, count: int) -> bytes:
        return self.stream.read(self.claim(count))

    def readline(self) -> bytes:
        line = self.stream.readline()
        self.claim(len(line))
        return line

    def number(self, layout: str) -> int:
        number: int = struct.unpack(layout, self.read(struct.calcsize(layout)))[0]
        return number


def _header(reader: BoundedReader) -> StoredTensor:
    problem = f"the file is corrupt, or holds no tensors: no record starts at byte {reader.length - reader.left}"
    if reader.number("<I") != 0:
        raise Damage(problem)
    for _ in range(reader.number("<Q")):  # sequence offsets, which mean nothing for weights
        reader.read(reader.number("<Q"))
    if reader.number("<I") != 0:
        raise Damage(problem)
    description = reader.read(reader.number("<i"))
    if not _DESCRIPTION.fullmatch(description):
        raise Damage(problem)
    return _described(description)


@functools.lru_cache(maxsize=256)
def _described(description: bytes) -> StoredTensor:
    """A `TensorDesc` is varints alone, keys and values in turn. Importing protobuf would take longer than the file."""
    code, *shape = map(_int64, re.findall(_VARINT, description)[1::2])
    return StoredTensor(dtype_of_code(code), checked_shape(shape))


def _int64(varint: bytes) -> int:
    return ctypes.c_int64(sum([(byte & 0x7F) << 7 * position for position, byte in enumerate(varint)])).value


def read_records(stream: BinaryIO) -> Iterator[Array]:
    reader = BoundedReader(stream)
    with huge_pages(reader.left) as allocate:
        while reader.left:
            dtype, shape = _header(reader)
            data = allocate(reader.claim(math.prod(shape) * dtype.itemsize))
            if stream.readinto(data.data) != data.size:  # type: ignore[attr-defined]
                raise Damage("the file shrank while it was read")
            yield (data != 0 if dtype is dtypes.bool_ else data.view(dtype.numpy)).reshape(shape)


def write_records(stream: BinaryIO, arrays: Iterable[Array]) -> None:
    for array in arrays:
        description = message("TensorDesc", dtype=_CODE_OF[array.dtype], dims=array.shape).SerializeToString()
        stream.write(struct.pack("<IQIi", 0, 0, 0, len(description)) + description)
        stream.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
